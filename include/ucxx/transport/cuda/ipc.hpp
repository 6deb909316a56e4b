// Exporting GPU allocations to other processes, and mapping theirs.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include <ucxx/transport/cuda/runtime.hpp>

namespace ucxx::inline v1 {

/// With cuda_copy: moves device buffers by one copy on the GPU, to and from peers that shm or self reaches.
class cuda_ipc final : public impl::device_sharer {
 public:
  static constexpr std::string_view name = "ucxx_cuda_ipc";
  static constexpr interface_attributes attributes{
      .overhead = 2e-6, .bandwidth = 1.9e12, .latency = 8e-6, .segment_size = 256 << 10};

  explicit cuda_ipc(const transport_context& /*context*/) {}

  const impl::device_handle* handle_of(const impl::device_allocation& exportable) noexcept override {
    // By id, which unlike an address is not reused.
    exported& known = recent_[exportable.id % recent_.size()];
    if (!known.filled || known.id != exportable.id) {
      const scope within(driver_, exportable.device);
      cudaIpcMemHandle_t handle{};
      auto* base = reinterpret_cast<void*>(exportable.base);  // NOLINT(performance-no-int-to-ptr)
      const bool made = within.entered() && impl::cuda::succeeded(::cudaIpcGetMemHandle(&handle, base));
      known = {exportable.id, true, made, std::bit_cast<impl::device_handle>(handle)};
    }
    return known.made ? &known.handle : nullptr;
  }

  std::byte* map(int device, const impl::device_handle& handle) noexcept override {
    const scope within(driver_, device);
    void* mapped = nullptr;
    const bool opened = within.entered() && impl::cuda::succeeded(::cudaIpcOpenMemHandle(
                                                &mapped, std::bit_cast<cudaIpcMemHandle_t>(handle),
                                                cudaIpcMemLazyEnablePeerAccess));
    return opened ? static_cast<std::byte*>(mapped) : nullptr;
  }

  void unmap(int device, std::byte* mapped) noexcept override {
    const scope within(driver_, device);
    impl::cuda::succeeded(::cudaIpcCloseMemHandle(mapped));
  }

  int current_device() noexcept override {
    int device = 0;
    return impl::cuda::succeeded(::cudaGetDevice(&device)) ? device : -1;
  }

 private:
  using scope = impl::cuda::driver::scope;

  struct exported {
    std::uint64_t id = 0;
    bool filled = false;
    bool made = false;
    impl::device_handle handle{};
  };

  impl::cuda::driver driver_;
  std::array<exported, 64> recent_{};
};

}  // namespace ucxx::inline v1
