// Ends the process when the other side falls silent. ucxx itself waits for ever for a peer that is only
// stopped.
#pragma once

#include <sys/time.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <string_view>

namespace ucxx::perf {

/// A signal, so that the measured loops need no deadline.
class watchdog {
 public:
  watchdog(std::chrono::nanoseconds patience, bool quiet) {
    std::signal(SIGALRM, quiet ? leave : complain);
    if (patience == std::chrono::nanoseconds::max()) return;
    const auto microseconds = std::chrono::ceil<std::chrono::microseconds>(patience).count();
    timer_.it_value = {microseconds / std::micro::den, microseconds % std::micro::den};
    rewind();
  }

  void rewind() const { ::setitimer(ITIMER_REAL, &timer_, nullptr); }

  /// Until the next `rewind`, for a delay that is this side's own.
  static void pause() {
    const itimerval stopped{};
    ::setitimer(ITIMER_REAL, &stopped, nullptr);
  }

 private:
  static void leave(int /*signal*/) { ::_exit(EXIT_FAILURE); }

  static void complain(int signal) {
    constexpr std::string_view words = "ucxx-perf: the other side has not answered within --timeout\n";
    [[maybe_unused]] const ssize_t written = ::write(STDERR_FILENO, words.data(), words.size());
    leave(signal);
  }

  itimerval timer_{};
};

}  // namespace ucxx::perf
