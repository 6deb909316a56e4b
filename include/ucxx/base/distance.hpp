// Whether this core shares a cache with a peer's.
//
// Between the chiplets of an AMD processor, lines move from one core's cache to the other's at about a third
// of the speed of going through memory; within a chiplet the caches are faster. The topology that the kernel
// reports cannot tell which case holds, since a hypervisor moves its guest's cores around. So this measures
// it.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

#include <ucxx/base/clock.hpp>
#include <ucxx/base/inlining.hpp>

namespace ucxx::impl {

struct timed_word {
  std::uint64_t value;
  duration took;
};

/// `neighbour` lies on another line of the same page. Reading it first takes a TLB miss out of the timing.
template <class T>
timed_word timed_load(const std::atomic<std::uint64_t>& word, const std::atomic<T>& neighbour) noexcept {
  // Relaxed: nothing is read on the strength of either value.
  static_cast<void>(neighbour.load(std::memory_order_relaxed));
  const time_point first = clock::now();
  const time_point before = clock::now();
  const std::uint64_t value = word.load(std::memory_order_relaxed);
  return {value, (clock::now() - before) - (before - first)};
}

class distance_gauge {
 public:
  [[nodiscard]] UCXX_TRIVIAL bool far() const noexcept { return votes_ > max_votes / 2; }
  /// Until there have been enough readings, neither holds.
  [[nodiscard]] bool near() const noexcept { return readings_ == max_votes && !far(); }

  /// Takes how long it took to read a line that the other end had just written.
  void record(duration miss) noexcept {
    if (readings_ < max_votes) ++readings_;
    if (miss > threshold && votes_ < max_votes) ++votes_;
    if (miss <= threshold && votes_ > 0) --votes_;
  }

 private:
  /// Within a chiplet it takes about 20 ns. Between two it takes 130, but part of that is often hidden.
  static constexpr duration threshold = std::chrono::nanoseconds(40);
  /// So that one interrupted reading changes nothing.
  static constexpr std::uint8_t max_votes = 7;

  std::uint8_t votes_ = 0;
  std::uint8_t readings_ = 0;
};

}  // namespace ucxx::impl
