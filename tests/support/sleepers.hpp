// For tests in which workers sleep, on threads of their own or in an event loop.
#pragma once

#include <array>
#include <chrono>
#include <concepts>
#include <ctime>
#include <future>
#include <stdexcept>
#include <utility>

#include "support/harness.hpp"

namespace support {

/// The transports that join two workers and can wake them.
inline constexpr std::array waking{"shm", "tcp"};

/// Without direct copies, every transfer needs both of its ends.
inline ucxx::config only(const char* transports, ucxx::config chosen = patient()) {
  chosen.transports = transports;
  chosen.cross_process_copy = false;
  return chosen;
}

/// For other threads, where Catch2's assertions may not be used.
inline void ensure(bool condition, const char* what) {
  if (!condition) throw std::runtime_error(what);
}

/// `wait`, but bounded. It takes a request or a shared_request.
template <class Request>
ucxx::completion settle(Request&& pending) {
  // After a lost wake-up it would still end, in the poll that follows the timeout.
  const auto limit = now() + patience;
  ensure(pending.wait_for(patience) && now() < limit, "a request does not end");
  return pending.wait();
}

template <std::invocable Body>
auto on_thread(Body body) {
  return std::async(std::launch::async, std::move(body));
}

/// Whether the whole process uses under 1% of a processor while `rest` passes the time that it is given. One
/// that spins would use all that it could get.
template <std::invocable<std::chrono::milliseconds> Rest>
bool stays_idle(Rest rest) {
  // The first periods may still see earlier work end.
  for (int period = 0; period < 10; ++period) {
    const std::clock_t before = std::clock();
    rest(std::chrono::milliseconds(300));  // Long beside the spinning with which each wait begins.
    if (std::clock() - before < 3 * CLOCKS_PER_SEC / 1000) return true;
  }
  return false;
}

}  // namespace support
