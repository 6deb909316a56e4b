// When a poll makes the system calls that find new and parked connections, and takes what other threads post.
#pragma once

#include <chrono>

#include <ucxx/base/clock.hpp>
#include <ucxx/base/inlining.hpp>

namespace ucxx::impl {

/// It counts polls, as a tight loop cannot afford the clock. Callers who may poll seldom add the time.
class service_timer {
 public:
  /// A worker that has not looked for this long was not in a tight loop.
  static constexpr duration long_absence = std::chrono::milliseconds(1);

  /// True if this poll is to service.
  [[nodiscard]] UCXX_TRIVIAL bool count_poll() noexcept { return --polls_left_ == 0; }
  void note_service() noexcept { polls_left_ = polls_per_service; }
  void expire() noexcept { polls_left_ = 1; }

  /// Returns whether the clock last called for a service that long ago, and so does again.
  bool expire_after(duration interval) noexcept {
    const time_point now = clock::now();
    if (now < latest_ + interval) return false;
    latest_ = now;
    expire();
    return true;
  }

  /// A wait that ends at once makes one poll. With work between such waits, the count would run down slowly.
  UCXX_FAST_PATH void count_wait() noexcept {
    if (--waits_left_ == 0) [[unlikely]]
      look_at_clock();
  }

 private:
  static constexpr unsigned polls_per_service = 2048;
  static constexpr unsigned brisk_waits_per_look = 16;

  [[gnu::noinline]] void look_at_clock() noexcept {
    waits_left_ = expire_after(long_absence) ? 1 : brisk_waits_per_look;
  }

  unsigned polls_left_ = 1;
  unsigned waits_left_ = 1;
  time_point latest_;
};

}  // namespace ucxx::impl
