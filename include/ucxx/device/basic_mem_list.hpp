// The host's handle to a memory list, in whichever memory its kernels run.
#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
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
