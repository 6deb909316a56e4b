// The cost model's figures, from measured times.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include <ucxx/proto/select/measured.hpp>

namespace ucxx::perf {

/// One way, in seconds.
struct timed_size {
  std::uint64_t size = 0;
  double in_frames = 0;
  double by_copy = 0;  ///< 0 if the transport makes no direct copies.
};

struct link_times {
  double small_alone = 0;
  double small_in_burst = 0;
  std::uint64_t segment_size = 0;   ///< Of the fragments of a large message, if it is known.
  unsigned copiers = 1;             ///< How many processors shared each direct copy.
  bool by_adapter = false;          ///< Or whether an RDMA adapter made it.
  std::vector<timed_size> large{};  ///< At least two, by rising size.
};

struct link_fit {
  impl::measured_costs costs{};
  std::uint64_t cached_size = 0;
  double uncached_bandwidth = 0;
};

/// Every figure is above 0, however noisy the times.
inline link_fit fit(const link_times& times) {
  constexpr double least_time = 1e-9;
  link_fit found;
  // A burst pays one side's overhead for each frame. A lone frame pays both, and the latency.
  found.costs.overhead = std::max(std::min(times.small_in_burst, times.small_alone / 2), least_time);
  found.costs.latency = std::max(times.small_alone - 2 * found.costs.overhead, least_time);

  const auto per_byte = [&](const timed_size& at) {
    // The model adds each further fragment's overhead itself.
    const std::uint64_t further = times.segment_size != 0 ? (at.size - 1) / times.segment_size : 0;
    const double fixed = times.small_alone + static_cast<double>(further) * found.costs.overhead;
    return std::max(at.in_frames - fixed, at.in_frames / 2) / static_cast<double>(at.size);
  };
  const timed_size& smallest = times.large.front();
  const timed_size& largest = times.large.back();
  const double best = per_byte(std::ranges::min(times.large, {}, per_byte));
  found.costs.bandwidth = 1 / best;

  // The model has one step where the machine has a slope, so the step goes half way up.
  const double extra = std::max(per_byte(largest) - best, best / 100);
  found.uncached_bandwidth = 1 / extra;
  for (const timed_size& each : times.large) {
    if (per_byte(each) <= best + extra / 2) found.cached_size = each.size;
  }

  if (largest.by_copy == 0) return found;
  const double slope = std::max(largest.by_copy - smallest.by_copy, largest.by_copy / 2) /
                       static_cast<double>(largest.size - smallest.size);
  if (times.by_adapter) {
    // The model prices an adapter's copies at the link's bandwidth, which frames may not have reached.
    found.costs.bandwidth = std::max(found.costs.bandwidth, 1 / slope);
    return found;
  }
  found.costs.copy_bandwidth = 1 / (slope * times.copiers);
  // The model adds the handshake itself: the offer and the answer, and two more frames to share a copy.
  const double handshake = 2 * times.copiers * times.small_alone;
  found.costs.copy_overhead =
      std::max(smallest.by_copy - slope * static_cast<double>(smallest.size) - handshake, least_time);
  return found;
}

}  // namespace ucxx::perf
