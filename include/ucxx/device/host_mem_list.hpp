// The host's handle to a memory list, and the list whose "kernels" are CPU threads. Neither needs CUDA.
#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <new>
#include <span>
#include <vector>

#include <ucxx/device/list_state.hpp>
#include <ucxx/worker.hpp>

namespace ucxx::impl::kernel {

/// For use on its worker's thread, whose `progress` and waits carry the relayed entries. The local buffers
/// must outlive it, and it must outlive the kernels that have its view. Its destructor waits up to
/// config::linger for what they have posted. A moved-from list can only be destroyed or assigned to.
template <const memory_space& Space>
class basic_mem_list {
 public:
  /// The worker must have had an endpoint to each key's owner. Throws std::system_error, naming the entry.
  template <worker_traits Traits, transport... Transports>
  basic_mem_list(basic_worker<Traits, Transports...>& worker, const std::vector<device::entry>& entries,
                 const device::list_options& chosen = {})
      : state_(std::make_unique<list_state>(worker_access::engine_of(worker), Space, entries, chosen)) {}

  [[nodiscard]] device::list_view view() const noexcept { return state_->view(); }
  [[nodiscard]] std::size_t size() const noexcept { return state_->size(); }

  /// Whether kernels store into that entry themselves. If not, the worker relays it.
  [[nodiscard]] bool is_direct(std::size_t index) const noexcept {
    return index < size() && state_->is_direct(index);
  }

  /// Makes progress until all that kernels have posted has arrived. Throws a failure of the relay that no
  /// earlier flush has, or errc::timed_out.
  void flush(std::chrono::steady_clock::time_point deadline = never) { state_->flush(deadline); }

 private:
  std::unique_ptr<list_state> state_;
};

}  // namespace ucxx::impl::kernel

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
