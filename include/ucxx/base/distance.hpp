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

/// A read within a chiplet takes about 25 ns, and one from another or from memory 130.
inline constexpr duration longest_hit = std::chrono::nanoseconds(50);

template <class Word>
struct timed_word {
  Word value;
  duration took;
};

/// Always 0, but the processor cannot know that, and so cannot start a load from that offset before `moment`.
inline std::uint64_t zero_after(time_point moment) noexcept {
  return static_cast<std::uint64_t>(moment.time_since_epoch().count()) >> 63;
}

/// `neighbour` lies on another line of the same page. Reading it first takes a TLB miss out of the timing.
template <class Word, class T>
timed_word<Word> timed_load(const std::atomic<Word>& word, const std::atomic<T>& neighbour) noexcept {
  // It orders nothing that we need. It waits for earlier stores, behind which reading the clock would stall.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  // Only now, as this may set off a prefetch of the word, which would finish during that wait.
  // Relaxed: its value is not used.
  static_cast<void>((&neighbour)[zero_after(clock::now())].load(std::memory_order_relaxed));
  const time_point first = clock::now();
  const time_point before = clock::now();
  // Acquire: it stands in for the caller's own load of the word.
  const Word value = (&word)[zero_after(before)].load(std::memory_order_acquire);
  return {value, (clock::now() - before) - (before - first)};
}

class distance_gauge {
 public:
  [[nodiscard]] UCXX_TRIVIAL bool far() const noexcept { return votes_ > max_votes / 2; }

  /// Takes how long it took to read a line that the other end had just written.
  void record(duration miss) noexcept {
    if (miss > longest_hit) {
      votes_ = std::min(votes_ + far_weight, max_votes);
    } else {
      votes_ -= std::min(votes_, miss < shortest_miss ? hidden_weight : near_weight);
    }
  }

 private:
  /// A faster read found the line in this core's own cache.
  static constexpr duration shortest_miss = std::chrono::nanoseconds(15);
  /// Either the other end is a thread of this core, or a prefetcher has brought the line. In an exchange that
  /// happens to as many as 49 reads in 50, however far the line has come.
  static constexpr unsigned hidden_weight = 1;
  static constexpr unsigned near_weight = 32;
  /// A prefetch that is under way shortens a long miss, while only an interrupt lengthens a short one.
  static constexpr unsigned far_weight = 3 * near_weight;
  /// So that one interrupted reading changes nothing.
  static constexpr unsigned max_votes = 5 * far_weight;

  unsigned votes_ = 0;
};

}  // namespace ucxx::impl
