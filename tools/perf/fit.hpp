// The cost model's figures, from measured times.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <vector>

#include <ucxx/proto/select/cost.hpp>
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

/// The line through the times of the direct copies with the least squares of its relative errors. By absolute
/// ones the largest size would decide alone, and it is the one that has left the cache.
inline line fit_copies(const std::vector<timed_size>& large) {
  const auto mean = [&](std::invocable<double, double> auto term) {
    double sum = 0;
    double weights = 0;
    for (const timed_size& each : large) {
      const double weight = 1 / (each.by_copy * each.by_copy);
      sum += weight * term(static_cast<double>(each.size), each.by_copy);
      weights += weight;
    }
    return sum / weights;
  };
  const double mid_size = mean([](double size, double /*time*/) { return size; });
  const double mid_time = mean([](double /*size*/, double time) { return time; });
  const double slope =
      mean([&](double size, double time) { return (size - mid_size) * (time - mid_time); }) /
      mean([&](double size, double /*time*/) { return (size - mid_size) * (size - mid_size); });

  // Noise can tilt the line any way.
  const auto per_byte = [](const timed_size& at) { return at.by_copy / static_cast<double>(at.size); };
  const double kept = std::max(slope, per_byte(std::ranges::min(large, {}, per_byte)) / 2);
  return {mid_time - kept * mid_size, kept};
}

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
  const line copy = fit_copies(times.large);
  if (times.by_adapter) {
    // The model prices an adapter's copies at the link's bandwidth, which frames may not have reached.
    found.costs.bandwidth = std::max(found.costs.bandwidth, 1 / copy.per_byte);
    return found;
  }
  found.costs.copy_bandwidth = 1 / (copy.per_byte * times.copiers);
  // The model adds the handshake itself: the offer and the answer, and two more frames to share a copy.
  const double handshake = 2 * times.copiers * times.small_alone;
  found.costs.copy_overhead = std::max(copy.constant - handshake, least_time);

  // The model has no step for copies. So frames pay only for what they lose beyond a copy's own loss, or
  // copies would win the largest sizes on paper.
  const double copy_extra =
      (largest.by_copy - copy.constant) / static_cast<double>(largest.size) - copy.per_byte;
  found.uncached_bandwidth = 1 / std::max(extra - std::max(copy_extra, 0.0), best / 100);
  return found;
}

}  // namespace ucxx::perf
