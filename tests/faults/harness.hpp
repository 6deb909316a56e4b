// One worker type for every fault test, with the transport chosen at run time.
#pragma once

#include <sys/resource.h>

#include <chrono>
#include <csignal>
#include <ctime>
#include <functional>
#include <optional>
#include <thread>

#include <ucxx/transport/tcp.hpp>

#include "processes/child.hpp"
#include "processes/ranks.hpp"
#include "processes/system.hpp"
#include "support/capture.hpp"
#include "support/catch.hpp"
#include "support/skip.hpp"

namespace faults {

using namespace std::chrono_literals;
using processes::altered;
using processes::bytes;
using processes::child;
using processes::contains;
using processes::expect;
using processes::expect_error;
using processes::kib;
using processes::mib;
using processes::pattern;
using ucxx::errc;
using ucxx::tag;

using stack = ucxx::worker<ucxx::self, ucxx::shm, ucxx::tcp>;
using rank = processes::basic_rank<ucxx::self, ucxx::shm, ucxx::tcp>;
using endpoint = stack::endpoint;
using clock = std::chrono::steady_clock;

/// A sanitized process is slow, above all to fork and to end, so the longest tests make fewer rounds.
#ifdef UCXX_ADDRESS_SANITIZER
inline constexpr bool sanitized = true;
#else
inline constexpr bool sanitized = false;
#endif

inline constexpr std::array transports{"shm", "tcp"};

/// The default settings, but for the transports, and with network traffic kept on loopback.
inline ucxx::config over(const char* names) {
  return {.transports = names, .net_devices = "lo", .read_environment = false};
}

/// Checks that every rank succeeds, and returns what they wrote to stderr.
inline std::string run_ranks(int ranks, const std::function<void(ucxx::forked_bootstrap&)>& body) {
  bool passed = false;
  std::string errors = support::capture(STDERR_FILENO, [&] { passed = processes::succeeds(ranks, body); });
  const std::string last_errors = errors.substr(errors.size() - std::min(errors.size(), 8 * kib));
  CAPTURE(last_errors);
  CHECK(passed);
  return errors;
}

inline void on_each_transport(int ranks,
                              const std::function<void(ucxx::forked_bootstrap&, const ucxx::config&)>& body) {
  for (const char* transport : transports) {
    CAPTURE(transport);
    run_ranks(ranks, [&](ucxx::forked_bootstrap& bootstrap) { body(bootstrap, over(transport)); });
  }
}

inline void on_each_transport(int ranks, const std::function<void(rank&, const ucxx::config&)>& body) {
  on_each_transport(ranks, [&](ucxx::forked_bootstrap& bootstrap, const ucxx::config& chosen) {
    rank self(bootstrap, chosen);
    body(self, chosen);
  });
}

/// Both sides call it: each sends a message, and checks the other's.
inline void converse(const endpoint& peer, std::size_t size = mib) {
  constexpr tag label{0xc0};
  const bytes out = pattern(size, size);
  bytes in(size);
  std::array both{peer.recv(label, in), peer.send(label, out)};
  ucxx::wait_all(both);
  expect(in == out);
}

/// Both ends of the line call it.
inline endpoint connect_along(const child& line, stack& worker) {
  line.tell(worker.address());
  return worker.connect(line.hear());
}

/// Makes progress until the peer is lost, which is all that can end this receive.
inline void await_loss(const endpoint& peer, std::string_view cause = "",
                       const std::source_location& where = std::source_location::current()) {
  expect_error(errc::peer_lost, cause, [&] { peer.recv(tag{0xdead}, {}).wait(); }, where);
}

/// Has the kernel send the signal to this process after `delay`, and then at each `interval`.
inline void signal_self(int number, std::chrono::nanoseconds delay, std::chrono::nanoseconds interval = {}) {
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = number;
  timer_t timer{};
  const itimerspec when{.it_interval = {0, interval.count()}, .it_value = {0, delay.count()}};
  expect(::timer_create(CLOCK_MONOTONIC, &event, &timer) == 0 &&
         ::timer_settime(timer, 0, &when, nullptr) == 0);
}

inline long times_asleep() {
  rusage usage{};
  ::getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw;
}

/// Waits with nothing to do, and counts the polls that follow the first sleep. Spinning makes thousands.
inline int polls_while_idle(stack& worker, std::chrono::milliseconds span) {
  const long before = times_asleep();
  int polls = 0;
  const auto count = [&] {
    polls += times_asleep() != before ? 1 : 0;
    return false;
  };
  // On a slow machine the spin that begins a wait may take all of `span`.
  for (int tries = 0; tries < 5 && polls == 0; ++tries, span *= 2)
    worker.progress_until(count, clock::now() + span);
  expect(polls != 0);
  return polls;
}

inline int polls_before_sleep(stack& worker) {
  const long before = times_asleep();
  int polls = 0;
  worker.progress_until([&] { return ++polls, times_asleep() != before; }, clock::now() + 30s);
  return polls;
}

/// Any of three waits will do, since a late doorbell or a page fault makes one spin again.
inline bool sleeps_when_idle(stack& worker, int most_polls) {
  for (int tries = 0; tries < 3; ++tries) {
    if (polls_while_idle(worker, 200ms) <= most_polls) return true;
  }
  return false;
}

/// Forks a process that says on `line` that it is there, and stays until it is told to go.
inline void fork_lingerer(const child& line) {
  if (::fork() != 0) return;
  line.nudge();
  line.hear();
  ::_exit(0);
}

}  // namespace faults
