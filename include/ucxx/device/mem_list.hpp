// The host's side of the device API on a GPU: memory lists, counters, and waiting for a kernel.
#pragma once

#include <sched.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>

#include <ucxx/device/host_mem_list.hpp>
#include <ucxx/transport/cuda.hpp>

namespace ucxx::impl::kernel {

inline void copy_and_wait(void* to, const void* from, std::size_t size, cudaStream_t stream) {
  cuda::check(::cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, stream), "cudaMemcpyAsync");
  cuda::check(::cudaStreamSynchronize(stream), "cudaStreamSynchronize");
}

inline owned_memory allocate_on_gpu(std::size_t size) {
  void* memory = nullptr;
  cuda::check(::cudaMalloc(&memory, size), "cudaMalloc");
  return {static_cast<std::byte*>(memory), [](std::byte* spent) { cuda::succeeded(::cudaFree(spent)); }};
}

/// With unified addressing, which every 64-bit process has, a kernel uses the host's pointer.
inline owned_memory allocate_pinned(std::size_t size) {
  void* memory = nullptr;
  cuda::check(::cudaHostAlloc(&memory, size, cudaHostAllocMapped | cudaHostAllocPortable), "cudaHostAlloc");
  return {static_cast<std::byte*>(memory), [](std::byte* spent) { cuda::succeeded(::cudaFreeHost(spent)); }};
}

/// cudaMemcpy would wait for the application's streams, and might return before the bytes had landed.
inline void upload_to_gpu(std::byte* near, const_bytes image) {
  cudaStream_t stream = nullptr;
  cuda::check(::cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreate");
  const std::unique_ptr<std::remove_pointer_t<cudaStream_t>, cudaError_t (*)(cudaStream_t)> owner(
      stream, ::cudaStreamDestroy);
  copy_and_wait(near, image.data(), image.size(), stream);
}

inline cudaPointerAttributes attributes_of(const void* pointer) {
  cudaPointerAttributes found{};
  cuda::check(::cudaPointerGetAttributes(&found, pointer), "cudaPointerGetAttributes");
  return found;
}

/// Between two GPUs on PCIe, stores work but increments are not atomic.
inline std::byte* mapped_on_gpu(const remote_region& region) {
  std::byte* const mapped = region.device_pointer();
  if (mapped == nullptr) return nullptr;
  int current = 0;
  cuda::check(::cudaGetDevice(&current), "cudaGetDevice");
  const int owner = attributes_of(mapped).device;
  int has_atomics = 1;
  if (owner != current && !cuda::succeeded(::cudaDeviceGetP2PAttribute(
                              &has_atomics, cudaDevP2PAttrNativeAtomicSupported, current, owner)))
    return nullptr;
  return has_atomics != 0 ? mapped : nullptr;
}

/// It waits for no stream: the kernel that asked for it is still running on one.
inline request put_from_gpu(const remote_region& to, std::size_t offset, const_bytes source) {
  return to.put(offset, cuda_span(source.data(), source.size(), cuda_ready));
}

inline carrier carrier_on_gpu(const void* local) {
  const cudaPointerAttributes found = attributes_of(local);
  // Where kernels can read pageable memory it may have a device pointer, but the relay could not locate it.
  if (found.type == cudaMemoryTypeUnregistered || found.devicePointer != local) return nullptr;
  return found.type == cudaMemoryTypeHost ? put_from_host : put_from_gpu;
}

inline constexpr memory_space cuda_space{allocate_on_gpu, allocate_pinned, upload_to_gpu, mapped_on_gpu,
                                         carrier_on_gpu};

}  // namespace ucxx::impl::kernel

namespace ucxx::inline v1::device {

/// For kernels on the device that is current when it is made. Its local buffers are device, managed or pinned
/// memory. Making or destroying one allocates or frees device memory, which may wait for running kernels.
using mem_list = impl::kernel::basic_mem_list<impl::kernel::cuda_space>;

/// cudaStreamSynchronize that makes progress meanwhile, which relayed puts need at both ends. Throws what
/// the stream has failed with.
template <bool PerThread = impl::cuda::per_thread_default, worker_traits Traits, transport... Transports>
void synchronize(basic_worker<Traits, Transports...>& worker, cudaStream_t stream = nullptr) {
  const impl::engine_ref driven(impl::worker_access::engine_of(worker));
  if (driven->in_callback) impl::raise(errc::wait_in_callback, "device::synchronize");
  auto& relays = driven->install<impl::kernel::relay_service>();
  const impl::kernel::unmapping_pause pause(*driven);
  while (!impl::cuda::is_done(::cudaStreamQuery(impl::cuda::named(stream, PerThread)), "cudaStreamQuery")) {
    relays.hurry();
    impl::progress(*driven);
    ::sched_yield();
  }
}

// For a counter in device memory. Each comes after the work on `stream`, and waits for that.

template <bool PerThread = impl::cuda::per_thread_default>
[[nodiscard]] std::uint64_t counter_read(const std::uint64_t* counter, cudaStream_t stream) {
  std::uint64_t value = 0;
  impl::kernel::copy_and_wait(&value, counter, sizeof value, impl::cuda::named(stream, PerThread));
  return value;
}

template <bool PerThread = impl::cuda::per_thread_default>
void counter_write(std::uint64_t* counter, std::uint64_t value, cudaStream_t stream) {
  impl::kernel::copy_and_wait(counter, &value, sizeof value, impl::cuda::named(stream, PerThread));
}

template <bool PerThread = impl::cuda::per_thread_default>
void counter_init(std::uint64_t* counter, cudaStream_t stream) {
  counter_write<PerThread>(counter, 0, stream);
}

}  // namespace ucxx::inline v1::device
