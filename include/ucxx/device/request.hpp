// How a kernel learns that a call has ended.
#pragma once

#include <cstdint>

#include <ucxx/device/channel.hpp>

namespace ucxx::inline v1::device {

class list_view;

/// Each thread of a call has its own, as a local variable. It may be dropped or given to another call at any
/// time. A new one counts as done.
class request {
 public:
  /// Looks once: `done`, `pending` or an error. The threads of the level call it together; those of a block
  /// agree.
  template <level Level = level::thread>
  [[nodiscard]] UCXX_HOST_DEVICE status progress() noexcept {
    return status_ = impl::kernel::team<Level>::follow([&] { return verdict::of(poll()); }).outcome();
  }

  /// Waits for up to the list's timeout.
  template <level Level = level::thread>
  [[nodiscard]] UCXX_HOST_DEVICE status wait() noexcept {
    return wait<Level>(status_ == status::pending ? channel_->timeout : 0);
  }

  /// If the time runs out, the call goes on and can be waited for again.
  template <level Level = level::thread>
  [[nodiscard]] UCXX_HOST_DEVICE status wait(std::int64_t nanoseconds) noexcept {
    const auto await = [&] {
      return verdict::of(impl::kernel::poll_for(nanoseconds, [&] { return poll(); }));
    };
    const status outcome = impl::kernel::team<Level>::follow(await).outcome();
    if (outcome != status::timed_out) status_ = outcome;
    return outcome;
  }

 private:
  friend list_view;
  using verdict = impl::kernel::verdict;

  UCXX_HOST_DEVICE status poll() noexcept {
    if (status_ != status::pending) return status_;
    if (grid_calls_ != 0) {
      const status all_blocks = channel_->grid_reached(grid_calls_);
      if (all_blocks != status::done) return all_blocks;
      // Only the last block knows which tickets the call took, but they are among these.
      tickets_ = peers_ != 0 ? channel_->tickets_given() : 0;
      grid_calls_ = 0;
    }
    return channel_->outcome(tickets_, peers_);
  }

  const impl::kernel::channel* channel_ = nullptr;
  impl::kernel::word grid_calls_ = 0;  ///< It waits for this many of the channel's grid-level calls,
  impl::kernel::word tickets_ = 0;     ///< and then for this many of its posts,
  impl::kernel::peer_set peers_ = 0;   ///< which must not have failed with these.
  status status_ = status::done;
};

}  // namespace ucxx::inline v1::device
