// Running a test's body in real processes, each with a worker over shared memory.
#pragma once

#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <functional>
#include <random>
#include <source_location>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include <ucxx/ucxx.hpp>

#include "support/catch.hpp"

namespace processes {

using stack = ucxx::worker<ucxx::shm>;
using bytes = std::vector<char>;

inline constexpr std::size_t kib = 1024;
inline constexpr std::size_t mib = 1024 * kib;

/// Catch2's assertions are lost in a forked process. This fails the rank, and spawn prints where.
inline void expect(bool holds, const std::source_location& where = std::source_location::current()) {
  if (!holds) throw std::logic_error(std::string(where.file_name()) + ":" + std::to_string(where.line()));
}

inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

/// The address with some of its fields changed.
inline std::vector<std::byte> altered(ucxx::const_bytes address,
                                      const std::function<void(ucxx::worker_address&)>& change) {
  ucxx::worker_address fields = ucxx::impl::unpack_worker_address(address, {});
  change(fields);
  const auto packed = ucxx::impl::pack_worker_address(fields);
  return {packed.begin(), packed.end()};
}

template <std::invocable Action>
void expect_error(ucxx::errc code, std::string_view cause, Action action,
                  const std::source_location& where = std::source_location::current()) {
  try {
    action();
  } catch (const std::system_error& error) {
    if (error.code() == code && contains(error.what(), cause)) return;
    std::fprintf(stderr, "the wrong error: %s\n", error.what());
  }
  expect(false, where);
}

/// Different for each seed. Its period is a prime, so a piece that lands in the wrong place shows.
inline bytes pattern(std::size_t size, std::uint64_t seed) {
  constexpr std::size_t period = 4093;
  bytes result(size);
  std::minstd_rand random(seed + 1);
  for (std::size_t at = 0; at < std::min(size, period); ++at) result[at] = static_cast<char>(random() >> 8);
  for (std::size_t at = period; at < size; at *= 2) {
    std::memcpy(&result[at], result.data(), std::min(at, size - at));
  }
  return result;
}

template <ucxx::transport... Transports>
struct basic_rank {
  basic_rank(ucxx::forked_bootstrap& ranks, const ucxx::config& chosen)
      : bootstrap(ranks), worker(chosen), job(ucxx::join(worker, ranks)), index(ranks.rank()) {}

  /// In a job of two.
  [[nodiscard]] const ucxx::basic_endpoint<Transports...>& peer() const { return job[1 - index]; }

  /// A barrier during which the worker makes no call.
  void meet() const { bootstrap.allgather({}); }

  [[nodiscard]] std::vector<std::byte> bytes_of(int other, ucxx::const_bytes own) const {
    return bootstrap.allgather(own)[static_cast<std::size_t>(other)];
  }

  [[nodiscard]] pid_t pid_of(int other) const {
    pid_t pid = ::getpid();
    std::memcpy(&pid, bytes_of(other, std::as_bytes(std::span(&pid, 1))).data(), sizeof pid);
    return pid;
  }

  /// Every rank calls it with a region of its own, and gets that of `owner`.
  [[nodiscard]] ucxx::remote_region attach(int owner, const ucxx::region& own) const {
    return job[owner].attach(bytes_of(owner, own.key()));
  }

  ucxx::forked_bootstrap& bootstrap;
  ucxx::worker<Transports...> worker;
  ucxx::job<Transports...> job;
  int index;
};

using rank = basic_rank<ucxx::shm>;

/// Whether every rank succeeded. An alarm kills one that hangs.
template <std::invocable<ucxx::forked_bootstrap&> Body>
bool succeeds(int ranks, Body body) {
  return ucxx::spawn(ranks, [&](ucxx::forked_bootstrap& bootstrap) {
           ::alarm(200);
           body(bootstrap);
         }) == 0;
}

/// The check is here because inside a macro's argument every `expect` would report the same line.
template <std::invocable<ucxx::forked_bootstrap&> Body>
void run_bare(int ranks, Body body) {
  CHECK(succeeds(ranks, body));
}

template <std::invocable<rank&> Body>
void run(int ranks, const ucxx::config& chosen, Body body) {
  run_bare(ranks, [&](ucxx::forked_bootstrap& bootstrap) {
    rank self(bootstrap, chosen);
    body(self);
  });
}

inline constexpr const char* no_cross_process_copy = "this system forbids copies between processes";

/// Asks the kernel and not the library, whose probe is under test.
inline bool ranks_may_copy() {
  static const bool allowed = succeeds(2, [](ucxx::forked_bootstrap& bootstrap) {
    const rank self(bootstrap, {});
    char byte = 0;
    const iovec place{&byte, 1};
    expect(::process_vm_readv(self.pid_of(0), &place, 1, &place, 1, 0) == 1);
    self.meet();
  });
  return allowed;
}

}  // namespace processes
