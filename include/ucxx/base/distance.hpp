// Whether this core shares a cache with a peer's.
//
// Between the chiplets of an AMD processor, lines move from one core's cache to the other's at about a third
// of the speed of going through memory; within a chiplet the caches are faster. The topology that the kernel
// reports cannot tell which case holds, since a hypervisor moves its guest's cores around. So this measures
// it.
#pragma once

#include <algorithm>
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
  // Relaxed: its value is not used.
  static_cast<void>(neighbour.load(std::memory_order_relaxed));
  // It orders nothing that we need. It waits for earlier stores, behind which reading the clock would stall.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  const time_point first = clock::now();
  const time_point before = clock::now();
  // Always 0, but the processor cannot know that, and so cannot start the load before it has read the clock.
  const std::uint64_t zero = static_cast<std::uint64_t>(before.time_since_epoch().count()) >> 63;
  // Acquire: it stands in for the caller's own load of the word.
  const std::uint64_t value = (&word)[zero].load(std::memory_order_acquire);
  return {value, (clock::now() - before) - (before - first)};
}

class distance_gauge {
 public:
  [[nodiscard]] UCXX_TRIVIAL bool far() const noexcept { return votes_ > max_votes / 2; }

  /// Takes how long it took to read a line that the other end had just written.
  void record(duration miss) noexcept {
    if (miss > threshold) votes_ = std::min(votes_ + far_weight, max_votes);
    if (miss <= threshold && votes_ > 0) --votes_;
  }

 private:
  /// Within a chiplet it takes about 25 ns, and between two 130.
  static constexpr duration threshold = std::chrono::nanoseconds(50);
  /// A prefetcher hides up to half of the long misses, while only an interrupt lengthens a short one.
  static constexpr unsigned far_weight = 3;
  /// So that one interrupted reading changes nothing.
  static constexpr unsigned max_votes = 5 * far_weight;

  unsigned votes_ = 0;
};

}  // namespace ucxx::impl
