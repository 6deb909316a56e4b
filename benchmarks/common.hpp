// What every benchmark needs: a clock, a median and a core of its own.
#pragma once

#include <sched.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <span>
#include <stdexcept>
#include <vector>

namespace bench {

inline double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

inline void require(bool condition, const char* what) {
  if (!condition) throw std::runtime_error(what);
}

/// Reads a byte of each line. Inlined, it took up to 8% of a workload more in one program than in another.
[[gnu::noinline, gnu::aligned(64)]] inline bool is_stamped(std::span<const std::byte> payload,
                                                           std::byte stamp) {
  for (std::size_t at = 0; at < payload.size(); at += 64) {
    if (payload[at] != stamp) return false;
  }
  return true;
}

inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

inline std::vector<std::size_t> usable_cores() {
  cpu_set_t set{};
  ::sched_getaffinity(0, sizeof set, &set);
  std::vector<std::size_t> cores;
  for (std::size_t core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &set)) cores.push_back(core);
  }
  return cores;
}

/// To the n-th of the cores that the thread may use, counting round.
inline void pin(int nth) {
  const std::vector<std::size_t> cores = usable_cores();
  cpu_set_t set{};
  CPU_SET(cores[static_cast<std::size_t>(nth) % cores.size()], &set);
  ::sched_setaffinity(0, sizeof set, &set);
}

}  // namespace bench
