// Whether a ring's two ends share a cache.
//
// Between the chiplets of an AMD processor, lines move from one core's cache to the other's at about a third
// of the speed of going through memory; within a chiplet the caches are faster. The topology that the kernel
// reports cannot tell which case holds, since a hypervisor moves its guest's cores around. So this measures
// it.
#pragma once

#include <chrono>
#include <cstdint>

#include <ucxx/base/clock.hpp>
#include <ucxx/base/inlining.hpp>

namespace ucxx::impl::shm {

class distance_gauge {
 public:
  [[nodiscard]] UCXX_TRIVIAL bool far() const noexcept { return votes_ > max_votes / 2; }

  /// Takes how long it took to read a line that the other end had just written.
  void record(duration miss) noexcept {
    if (miss > threshold && votes_ < max_votes) ++votes_;
    if (miss <= threshold && votes_ > 0) --votes_;
  }

 private:
  /// Within a chiplet it takes about 20 ns. Between two it takes 130, but part of that is often hidden.
  static constexpr duration threshold = std::chrono::nanoseconds(40);
  /// So that one interrupted reading changes nothing.
  static constexpr std::uint8_t max_votes = 7;

  std::uint8_t votes_ = 0;
};

}  // namespace ucxx::impl::shm
