// What is known of a peer's region, and by which means it can be reached.
#pragma once

#include <atomic>

#include <ucxx/proto/core/devices.hpp>
#include <ucxx/proto/rma/access.hpp>

namespace ucxx::impl {

/// A peer's region, as its key describes it.
struct remote_memory {
  endpoint_state* endpoint = nullptr;
  std::uint64_t base = 0;
  std::uint64_t size = 0;
  shared_block block;           ///< Empty unless it is mapped.
  owned<device_window> window;  ///< The same, for device memory.
  shared_block::handle name;    ///< The owner's for `block`, if that is mapped.
  region_gates gates;
  bool adapter_atomics = false;

  [[nodiscard]] bool needs_adapter(std::size_t width) const noexcept { return width == 8 && adapter_atomics; }

  [[nodiscard]] errc check(std::uint64_t offset, std::uint64_t count) const noexcept {
    return offset <= size && count <= size - offset ? success : errc::out_of_range;
  }

  [[nodiscard]] errc check_atomic(std::uint64_t offset, std::uint64_t width) const noexcept {
    if (check(offset, width) != success) return errc::out_of_range;
    return (base + offset) % width == 0 ? success : errc::misaligned;
  }

  /// The region's bytes, if they can be accessed in place at this moment; else null.
  [[nodiscard]] UCXX_FAST_PATH std::byte* in_place() const noexcept {
    const bool usable =
        block.alive() && endpoint->open && endpoint->fenced.empty() && endpoint->remote.failure == success;
    return usable ? block.bytes().data() : nullptr;
  }

  /// Whether an access that is not made in place has no fence to wait for, and no error to report.
  [[nodiscard]] bool can_send_now() const noexcept {
    return block.bytes().empty() && endpoint->open && endpoint->fenced.empty() &&
           endpoint->remote.failure == success;
  }

  /// Whether one of that many bytes would go in one frame at once.
  [[nodiscard]] bool takes_short_store(std::size_t count) const noexcept {
    return count < endpoint->remote.short_active && !gates.data.open && !adapter_atomics && can_send_now();
  }

  /// After reading in place: a region that is released meanwhile reads as zeros, which must not pass for
  /// data.
  [[nodiscard]] bool is_still_there() const noexcept {
    // Keeps the loads of the data ahead of that of the stamp.
    std::atomic_thread_fence(std::memory_order_acquire);
    return block.alive();
  }
};

}  // namespace ucxx::impl
