// Tells a burst of sends on one connection from a lone one, and so which frames may wait for the next poll.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include <ucxx/base/clock.hpp>
#include <ucxx/transport/tcp/agenda.hpp>

namespace ucxx::impl::tcp {

class burst_gauge {
 public:
  /// One write takes this much at most of held frames.
  static constexpr std::size_t batch_size = std::size_t{256} << 10;

  [[nodiscard]] bool may_hold(const frame& out, std::size_t held, const agenda& worker) noexcept {
    const bool same_poll = std::exchange(poll_, worker.polls) == worker.polls;
    if (!same_poll) last_count_ = std::exchange(count_, 0);
    const bool is_deep = std::max(count_++, last_count_) >= least_deep;
    if (out.size() > (is_deep ? max_held_in_deep_burst : max_held_frame)) return false;
    if (held + out.size() > batch_size) return false;
    if (worker.delivering) return true;
    if (!out.awaited || !same_poll) return false;
    const time_point now = clock::now();
    return now - std::exchange(last_send_, now) < gap;
  }

  /// After a write, which may itself take as long as the gap.
  void note_write() noexcept { last_send_ = clock::now(); }

 private:
  /// Copying a longer frame pays only if several others share its write.
  static constexpr std::size_t max_held_frame = std::size_t{16} << 10;
  static constexpr std::size_t max_held_in_deep_burst = batch_size / 3;
  static constexpr std::uint64_t least_deep = 3;
  static constexpr duration gap = std::chrono::microseconds(10);

  std::uint64_t poll_ = UINT64_MAX;
  std::uint64_t count_ = 0;       ///< Frames since that poll.
  std::uint64_t last_count_ = 0;  ///< In the burst before, which the next is likely to resemble.
  time_point last_send_;
};

}  // namespace ucxx::impl::tcp
