// The receiving side's view of a counter: an aligned 64-bit word in a region.
#pragma once

#include <cstdint>

#include <ucxx/device/team.hpp>

namespace ucxx::inline v1::device {

// These three work in a kernel, and on the host for host memory. mem_list.hpp has the host's calls for
// counters in device memory.

/// Whoever sees an increment also sees the data that was put before it.
[[nodiscard]] UCXX_HOST_DEVICE inline std::uint64_t counter_read(const std::uint64_t* counter) noexcept {
  return impl::kernel::load_acquire<impl::kernel::scope::system>(counter);
}

/// An increment that is on its way meanwhile may be lost.
UCXX_HOST_DEVICE inline void counter_write(std::uint64_t* counter, std::uint64_t value) noexcept {
  // Release: whoever reads this value also sees the caller's earlier stores.
  impl::kernel::store_release<impl::kernel::scope::system>(counter, value);
}

UCXX_HOST_DEVICE inline void counter_init(std::uint64_t* counter) noexcept { counter_write(counter, 0); }

/// Waits until the counter is at least `value`. One thread polls, and all of the level then see the data.
template <level Level = level::thread>
[[nodiscard]] UCXX_HOST_DEVICE status counter_wait(const std::uint64_t* counter, std::uint64_t value,
                                                   const wait_limit& limit = {}) noexcept {
  using namespace impl::kernel;
  const auto look = [&](bool also_at_peers) {
    const bool watches = also_at_peers && limit.failure != nullptr;
    // In this order, as a peer may raise the counter and then leave.
    const word failure = watches ? load_acquire<scope::system>(limit.failure) : 0;
    if (counter_read(counter) >= value) return status::done;
    return failure != 0 ? static_cast<status>(failure) : status::pending;
  };
  const auto await = [&] {
    // The word for failures is across the bus, and reading it each time would delay the sight of the counter.
    unsigned polls = 0;
    const status outcome = poll_for(limit.nanoseconds, [&] { return look(++polls % 32 == 0); });
    const status last = outcome == status::timed_out ? look(true) : outcome;
    return verdict::of(last == status::pending ? status::timed_out : last);
  };
  return team<Level>::follow(await).outcome();
}

}  // namespace ucxx::inline v1::device
