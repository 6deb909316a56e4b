// The small value types of the device API.
#pragma once

#include <cstdint>

#include <ucxx/base/concepts.hpp>
#include <ucxx/device/machine.hpp>

namespace ucxx::inline v1::device {

/// The threads that make a call together, all with the same arguments.
enum class level : std::uint8_t { thread, warp, block, grid };

enum class flags : std::uint8_t {
  none = 0,
  /// The relay finishes this call without first gathering later posts into the same batch.
  no_delay = 1,
};

enum class status : std::uint8_t {
  done,
  pending,  ///< Started. A request tells how it ends.

  // With these, nothing has been written.
  invalid_list,
  invalid_entry,  ///< There is no such entry, or a put names one that has only counters.
  invalid_channel,
  invalid_argument,
  out_of_range,
  misaligned,
  too_many_blocks,

  timed_out,
  peer_lost,
  invalid_key,  ///< The peer has released the region.
  closed,       ///< The list or its worker has been destroyed.
  host_error,   ///< Any other failure of the relay. The list's `flush` on the host has the cause.
};

[[nodiscard]] UCXX_HOST_DEVICE constexpr bool failed(status outcome) noexcept {
  return outcome > status::pending;
}

[[nodiscard]] UCXX_HOST_DEVICE constexpr const char* name_of(status outcome) noexcept {
  switch (outcome) {
    case status::done: return "done";
    case status::pending: return "pending";
    case status::invalid_list: return "invalid_list";
    case status::invalid_entry: return "invalid_entry";
    case status::invalid_channel: return "invalid_channel";
    case status::invalid_argument: return "invalid_argument";
    case status::out_of_range: return "out_of_range";
    case status::misaligned: return "misaligned";
    case status::too_many_blocks: return "too_many_blocks";
    case status::timed_out: return "timed_out";
    case status::peer_lost: return "peer_lost";
    case status::invalid_key: return "invalid_key";
    case status::closed: return "closed";
    case status::host_error: return "host_error";
  }
  return "unknown";
}

/// What ends a wait for a counter that does not move. `list_view::limit` gives one that also watches peers.
struct wait_limit {
  std::int64_t nanoseconds = 30'000'000'000;
  const std::uint64_t* failure = nullptr;  ///< Where the host stores a status once waiting is in vain.
};

}  // namespace ucxx::inline v1::device

namespace ucxx::impl::kernel {

using device::level;
using device::status;

/// Calls `poll` until it returns anything but `pending`. It has one last call after the time is up, as a
/// kernel may lose the GPU to another process for all of it.
template <callable Poll>
UCXX_HOST_DEVICE status poll_for(std::int64_t nanoseconds, Poll poll) noexcept {
  const std::int64_t start = nanoseconds_now();
  for (bool late = false;; late = nanoseconds_now() - start >= nanoseconds) {
    const status outcome = poll();
    if (outcome != status::pending) return outcome;
    if (late) return status::timed_out;
    give_way();
  }
}

/// A status and a number below 2^56 in one word, so that one store or one broadcast carries both.
struct verdict {
  word bits = 0;

  UCXX_HOST_DEVICE static verdict of(status outcome, word number = 0) noexcept {
    return {number << 8 | static_cast<word>(outcome)};
  }
  [[nodiscard]] UCXX_HOST_DEVICE status outcome() const noexcept { return static_cast<status>(bits & 0xff); }
  [[nodiscard]] UCXX_HOST_DEVICE word number() const noexcept { return bits >> 8; }
};

}  // namespace ucxx::impl::kernel
