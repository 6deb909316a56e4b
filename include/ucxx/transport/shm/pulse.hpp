// How far away a peer is, whatever its frames are like: each side counts in a word, and times the other's.
#pragma once

#include <atomic>
#include <cstdint>

#include <ucxx/base/distance.hpp>
#include <ucxx/base/replace.hpp>
#include <ucxx/transport/shm/ring.hpp>

namespace ucxx::impl::shm {

class pulse {
 public:
  [[nodiscard]] UCXX_TRIVIAL bool far() const noexcept { return distance_.far(); }

  /// `traffic` grows with each frame received.
  [[nodiscard]] bool is_due(std::uint64_t traffic) const noexcept {
    return traffic - traffic_at_beat_ >= least_traffic;
  }

  void beat(const ring& in, ring& out, std::uint64_t traffic) noexcept {
    traffic_at_beat_ = traffic;
    const timed_word seen = timed_load(in.pulse, in.producer_closed);
    if (impl::replace(heard_, seen.value) != seen.value) distance_.record(seen.took);
    // Relaxed: it guards no data.
    out.pulse.store(traffic, std::memory_order_relaxed);
  }

 private:
  static constexpr std::uint64_t least_traffic = 128;

  std::uint64_t traffic_at_beat_ = 0;
  std::uint64_t heard_ = 0;
  distance_gauge distance_;
};

}  // namespace ucxx::impl::shm
