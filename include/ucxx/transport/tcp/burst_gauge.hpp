// Tells a burst of sends on one connection from a lone one, and so which frames may wait for the next poll.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include <ucxx/base/clock.hpp>
#include <ucxx/transport/tcp/poll_state.hpp>

namespace ucxx::impl::tcp {

class burst_gauge {
 public:
  /// One write takes this much at most of held frames.
  static constexpr std::size_t batch_size = std::size_t{256} << 10;

  [[nodiscard]] bool may_hold(const frame& out, std::size_t held, const poll_state& worker) noexcept {
    const bool same_poll = std::exchange(poll_, worker.polls) == worker.polls;
    if (!same_poll) in_poll_.restart();
    if (in_burst_.current + in_burst_.last != 0) notice_pause();
    if (out.size() > max_held_frame && !may_hold_long(out.size(), worker)) return false;
    if (held + out.size() > batch_size) return false;
    if (worker.delivering) return true;
    if (!out.awaited || !same_poll) return false;
    const time_point now = clock::now();
    return now - std::exchange(last_send_, now) < gap;
  }

  /// Whether a write of held frames belongs to their burst. A wait for room does not end that.
  [[nodiscard]] bool goes_on(bool was_blocked) const noexcept { return was_blocked || silence() < pause; }

  /// After a write, which may itself take as long as the gap.
  void note_write() noexcept { last_send_ = clock::now(); }

 private:
  /// Copying a longer frame pays only if several others share its write.
  static constexpr std::size_t max_held_frame = std::size_t{16} << 10;
  static constexpr std::size_t max_held_in_stream = batch_size / 3;
  static constexpr std::uint64_t least_sharing = 3;
  /// A shorter burst of long frames is likely to be a halo, which should travel while its sender computes.
  static constexpr std::uint64_t least_stream = 3 * batch_size;
  static constexpr duration gap = std::chrono::microseconds(10);
  /// What ends a stream. Its sender may also have to read.
  static constexpr duration pause = 10 * gap;
  /// After this, the last burst says nothing of the next.
  static constexpr duration long_pause = 20 * pause;

  /// A count that begins again now and then. The next is likely to resemble the last.
  struct tally {
    std::uint64_t current = 0;
    std::uint64_t last = 0;

    void restart() noexcept { last = std::exchange(current, 0); }
    std::uint64_t add(std::uint64_t more) noexcept { return std::max(current += more, last); }
  };

  [[nodiscard]] duration silence() const noexcept { return clock::now() - last_send_; }

  void notice_pause() noexcept {
    const duration passed = silence();
    if (passed >= pause) in_burst_.restart();
    if (passed >= long_pause) in_burst_ = {};
  }

  bool may_hold_long(std::size_t size, const poll_state& worker) noexcept {
    if (size > max_held_in_stream) return false;
    const bool is_stream = in_burst_.add(size) > least_stream;
    return in_poll_.add(1) >= least_sharing && (is_stream || worker.delivering);
  }

  std::uint64_t poll_ = UINT64_MAX;
  tally in_poll_;   ///< Long frames.
  tally in_burst_;  ///< Their bytes.
  time_point last_send_;
};

}  // namespace ucxx::impl::tcp
