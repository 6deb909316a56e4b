// A block of GPU memory.
#pragma once

#include <cstddef>
#include <memory>

#include <ucxx/transport/cuda.hpp>

#include "../stack.hpp"

namespace ucxx::perf {

class gpu_memory {
 public:
  /// On the current device.
  explicit gpu_memory(const_bytes contents) {
    void* block = nullptr;
    impl::cuda::check(::cudaMalloc(&block, contents.size()), "-m cuda: cudaMalloc");
    block_.reset(static_cast<std::byte*>(block));
    upload(contents);
  }

  [[nodiscard]] cuda_span<std::byte> span(std::size_t offset, std::size_t size) const {
    return {block_.get() + offset, size, cuda_ready};
  }

  void upload(const_bytes from) const {
    impl::cuda::check(::cudaMemcpy(block_.get(), from.data(), from.size(), cudaMemcpyHostToDevice),
                      "cudaMemcpy");
    impl::cuda::check(::cudaDeviceSynchronize(),
                      "cudaDeviceSynchronize");  // The copy returns before it has landed.
  }

  void download(mutable_bytes to) const {
    impl::cuda::check(::cudaMemcpy(to.data(), block_.get(), to.size(), cudaMemcpyDeviceToHost), "cudaMemcpy");
  }

  const_bytes share(tools::stack& worker, std::size_t size) {
    return (region_ = worker.expose(span(0, size))).key();
  }

 private:
  struct release {
    void operator()(std::byte* block) const { ::cudaFree(block); }
  };

  std::unique_ptr<std::byte, release> block_;
  device_region region_;
};

}  // namespace ucxx::perf
