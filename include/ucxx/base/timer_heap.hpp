// Deadlines in order of expiry. A timer knows its place in the heap, so removing one leaves nothing behind.
#pragma once

#include <cstddef>

#include <ucxx/base/clock.hpp>
#include <ucxx/base/inlining.hpp>
#include <ucxx/base/vector.hpp>

namespace ucxx::impl {

struct timer {
  time_point expiry = never;
  std::size_t position = 0;
};

class timer_heap {
 public:
  [[nodiscard]] UCXX_TRIVIAL bool empty() const noexcept { return heap_.empty(); }
  [[nodiscard]] UCXX_TRIVIAL timer& earliest() const noexcept { return *heap_.front(); }
  [[nodiscard]] time_point next_expiry() const noexcept { return empty() ? never : earliest().expiry; }

  /// Starts or moves a timer; `never` stops it. Only starting one can throw.
  void set(timer& entry, time_point expiry) {
    if (expiry == never) return stop(entry);
    if (entry.expiry == never) {
      heap_.push_back(&entry);
      entry.position = heap_.size() - 1;
    }
    entry.expiry = expiry;
    sift(entry, entry.position);
  }

  void stop(timer& entry) noexcept {
    if (entry.expiry == never) return;
    entry.expiry = never;
    timer& last = *heap_.back();
    heap_.pop_back();
    if (&last != &entry) sift(last, entry.position);
  }

 private:
  void place(timer& entry, std::size_t position) noexcept {
    heap_[position] = &entry;
    entry.position = position;
  }

  void sift(timer& entry, std::size_t hole) noexcept {
    for (; hole > 0 && entry.expiry < heap_[(hole - 1) / 2]->expiry; hole = (hole - 1) / 2) {
      place(*heap_[(hole - 1) / 2], hole);
    }
    for (std::size_t child = 2 * hole + 1; child < heap_.size(); child = 2 * hole + 1) {
      if (child + 1 < heap_.size() && heap_[child + 1]->expiry < heap_[child]->expiry) ++child;
      if (entry.expiry <= heap_[child]->expiry) break;
      place(*heap_[child], hole);
      hole = child;
    }
    place(entry, hole);
  }

  vector<timer*> heap_;
};

}  // namespace ucxx::impl
