// The memory list whose "kernels" are CPU threads. It needs no CUDA.
#pragma once

#include <cstddef>
#include <new>

#include <ucxx/device/basic_mem_list.hpp>

namespace ucxx::impl {

struct region_access {
  static std::byte* mapped_on_host(const remote_region& region) noexcept {
    return region.is_mapped() ? region.memory_.block.bytes().data() : nullptr;
  }
};

}  // namespace ucxx::impl

namespace ucxx::impl::kernel {

inline owned_memory allocate_on_host(std::size_t size) {
  static constexpr std::align_val_t alignment{alignof(channel)};
  return {static_cast<std::byte*>(::operator new(size, alignment)),
          [](std::byte* memory) { ::operator delete(memory, alignment); }};
}

inline constexpr memory_space host_space{
    .allocate_near = allocate_on_host,
    .allocate_shared = allocate_on_host,
    .upload = [](std::byte* near, const_bytes image) { copy_bytes(near, image.data(), image.size()); },
    .map = region_access::mapped_on_host,
    .carrier_for = [](const void*) -> carrier { return put_from_host; }};

}  // namespace ucxx::impl::kernel

namespace ucxx::inline v1::device {

/// Its view is for any thread of this process, each of which is a whole grid. The direct entries are those
/// in regions from `allocate` on this host.
using host_mem_list = impl::kernel::basic_mem_list<impl::kernel::host_space>;

}  // namespace ucxx::inline v1::device
