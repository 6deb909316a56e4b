// Making a sender poll. One whose sends all complete at once never has to, and so would never hear "slow
// down" or notice a death.
#pragma once

#include <cstddef>
#include <cstdint>

#include <ucxx/base/copy.hpp>
#include <ucxx/base/inlining.hpp>

namespace ucxx::impl {

/// Each frame counts a cache line extra.
class send_pacer {
 public:
  /// A poll is due after this much.
  static constexpr std::ptrdiff_t poll_interval = 256 << 10;
  /// One call sends no more than this, however long the message and however fast the receiver.
  static constexpr std::ptrdiff_t burst_limit = 4 * poll_interval;

  [[nodiscard]] UCXX_TRIVIAL bool must_poll() const noexcept { return overdue_ >= 0; }
  void note_poll() noexcept {
    sent_ += sent_since_poll();
    overdue_ = -poll_interval;
  }
  /// Up to the latest poll.
  [[nodiscard]] UCXX_TRIVIAL std::uint64_t bytes_sent() const noexcept { return sent_; }
  /// A poll may stop at the frame that its caller wanted, with a "slow down" far behind that. Only one that
  /// finds nothing is sure to have heard all.
  [[nodiscard]] bool must_catch_up(bool found_frames) noexcept {
    if (found_frames && sent_ - sent_when_heard_ < max_unheard) return false;
    sent_when_heard_ = sent_;
    return found_frames;
  }
  [[nodiscard]] UCXX_TRIVIAL std::size_t sent_since_poll() const noexcept {
    return static_cast<std::size_t>(overdue_ + poll_interval);
  }
  void demand_poll() noexcept { overdue_ = 0; }
  /// Counts a frame that is about to be sent. False if a poll must come first.
  UCXX_FAST_PATH bool allows(std::size_t size) noexcept {
    note_frame(size);
    return !must_poll();
  }
  /// Counts a send that would only join a queue. True if a poll must come first, so that the queue moves
  /// while the program is making its next messages.
  [[nodiscard]] bool must_move_queue(std::uint64_t size) noexcept {
    queued_ += size + cache_line;
    if (queued_ < std::uint64_t{poll_interval}) return false;
    queued_ = 0;
    return true;
  }

 protected:
  UCXX_TRIVIAL void note_frame(std::size_t size) noexcept {
    overdue_ += static_cast<std::ptrdiff_t>(size + cache_line);
  }
  [[nodiscard]] UCXX_TRIVIAL bool is_burst_over() const noexcept {
    return overdue_ > burst_limit - poll_interval;
  }

 private:
  /// In a stream both ways, catching up takes in messages just before their receives are posted. To do so at
  /// every `poll_interval` would slow that by a sixth.
  static constexpr std::uint64_t max_unheard = 8 * poll_interval;

  /// What has been sent since the latest poll, less `poll_interval`, so that a short send tests only its
  /// sign.
  std::ptrdiff_t overdue_ = -poll_interval;
  std::uint64_t sent_ = 0;
  std::uint64_t sent_when_heard_ = 0;
  std::uint64_t queued_ = 0;
};

}  // namespace ucxx::impl
