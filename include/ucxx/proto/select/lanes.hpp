// Which pair of a local and a remote interface is to carry a peer's frames.
#pragma once

#include <algorithm>

#include <ucxx/address/attributes.hpp>

namespace ucxx::impl {

struct lane_score {
  double speed = 0;  ///< UCX's score for an active-message lane: higher is better, 0 is no lane.
  double bandwidth = 0;
  unsigned priority = 0;
  bool scalable = true;  ///< Its transport suits as many endpoints as the worker expects.

  constexpr lane_score() = default;

  /// Both sets of attributes are as an address carries them, so that the two ends reach the same verdict.
  constexpr lane_score(const interface_attributes& local, const interface_attributes& remote) noexcept
      : speed(1e-3 /
              std::max((local.latency + remote.latency) / 2 + local.overhead + remote.overhead, 1e-12)),
        bandwidth(std::min(local.bandwidth, remote.bandwidth)),
        priority(unsigned{local.priority} + remote.priority) {}

  /// Of two equal lanes neither beats the other, so the first one found stays.
  [[nodiscard]] constexpr bool beats(const lane_score& other) const noexcept {
    if (scalable != other.scalable && speed != 0 && other.speed != 0) return scalable;
    if (differ(speed, other.speed)) return speed > other.speed;
    if (differ(bandwidth, other.bandwidth)) return bandwidth > other.bandwidth;
    return priority > other.priority;
  }

 private:
  static constexpr bool differ(double a, double b) noexcept {
    return (a > b ? a - b : b - a) > 1e-6 * (a + b);
  }
};

/// The score of a lane for puts and gets, which are taken to be of 4 KiB, or for atomics, of no size.
constexpr lane_score access_score(const interface_attributes& local, const interface_attributes& remote,
                                  double size) noexcept {
  lane_score score(local, remote);
  score.speed = 1e-3 / std::max((local.latency + remote.latency) / 2 + local.overhead +
                                    size / std::max(score.bandwidth, 1.0),
                                1e-12);
  return score;
}

/// The attributes of a lane, from those of its two ends.
constexpr interface_attributes combine(interface_attributes local,
                                       const interface_attributes& remote) noexcept {
  local.latency = (local.latency + remote.latency) / 2;
  local.bandwidth = std::min(local.bandwidth, remote.bandwidth);
  if (remote.segment_size != 0) local.segment_size = std::min(local.segment_size, remote.segment_size);
  return local;
}

}  // namespace ucxx::impl
