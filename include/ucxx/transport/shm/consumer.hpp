// The reading end of a ring. It trusts nothing that it finds there.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>

#include <ucxx/base/inlining.hpp>
#include <ucxx/transport/shm/ring.hpp>
#include <ucxx/transport/shm/tuning.hpp>
#include <ucxx/transport/types.hpp>

namespace ucxx::impl::shm {

class consumer {
 public:
  enum class state : std::uint8_t { empty, ready, corrupt };

  struct item {
    std::uint8_t id;
    std::uint32_t cells;  ///< How many its body lies in. 0 for one in a bulk area.
    const_bytes body;
  };

  explicit consumer(ring& shared, annex* more = nullptr, processor kind = this_processor()) noexcept
      : ring_(&shared), annex_(more), tuned_(tuning_for(kind)) {
    // Relaxed: they guard no data, and a producer that sees them late only does without for longer.
    shared.takes_wide.store(1, std::memory_order_relaxed);
    shared.takes_lone_wide.store(1, std::memory_order_relaxed);
    shared.takes_halves.store(1, std::memory_order_relaxed);
    if (more != nullptr) shared.annex_mapped.store(1, std::memory_order_relaxed);
  }

  [[nodiscard]] bool has_frame() const noexcept {
    // Acquire: a baton that was passed before the frame is then seen too.
    return has_second_cell() || is_published(cells_ + 1, std::memory_order_acquire);
  }

  [[nodiscard]] bool has_second_cell() const noexcept {
    // Acquire: as in `has_frame`.
    return is_between_cells() && slot_at(cells_).second.word.load(std::memory_order_acquire) != 0;
  }

  /// The frame stays in the ring until `release`.
  UCXX_FLATTENED state pop(item& out) noexcept {
    if (is_between_cells()) [[unlikely]] {
      // Acquire: a frame in the second cell was written before the next slot's turn, so we cannot miss it.
      const bool passed = is_published(cells_ + 1, std::memory_order_acquire);
      cell& second = slot_at(cells_).second;
      // Acquire: the frame's bytes were written before its word.
      const std::uint64_t word = second.word.load(std::memory_order_acquire);
      if (word != 0) return pop_half(second, word, out);
      if (!passed) return state::empty;
      ++cells_;
    }
    cell& first = slot_at(cells_).first;
    // Acquire: the frame's bytes were written before its turn.
    const std::uint64_t word = first.word.load(std::memory_order_acquire);
    if (static_cast<std::uint32_t>(word) != turn_at(cells_)) return state::empty;
    const auto size_and_area = static_cast<std::uint32_t>(word >> 40);
    out = {static_cast<std::uint8_t>(word >> 32), 2, {first.body(), size_and_area}};
    if (size_and_area > slot::capacity) [[unlikely]] {
      const std::uint32_t size = size_and_area & 0xFFFF;
      const std::uint32_t area = size_and_area >> 16;
      if (area == slot::half) return pop_half(first, word, out);
      out.cells = area == slot::wide ? 2 * slot::width_for(size) : 0;
      out.body = area == slot::wide ? widen(size) : locate(size, area);
      if (out.body.empty()) return state::corrupt;
    }
    cells_ += 2;
    return state::ready;
  }

  /// The next frames, for as long as they are like `last`, which lies in slots. `skip` pops them.
  [[nodiscard]] frame_run peek_run(const item& last) const noexcept {
    cell* const from = &slot_at(cells_).first;
    const std::uint32_t step = last.cells;
    const std::uint32_t start = cells_ % 2;
    // It stops before the ring's last slot, where the turn may start again from 0.
    const std::uint32_t end = std::min(max_run * std::max(step, 2U), 2 * (slots_to_wrap() - 1));
    const std::uint64_t word =
        slot::word_for(turn_at(cells_), last.id, last.body.size(), slot::mark_for(step));
    std::uint32_t count = 0;
    const cell* next = from + start;
    // Acquire: the frame's bytes were written before its turn.
    for (std::uint64_t at = start;
         at + step <= end && next->word.load(std::memory_order_acquire) == word + at / 2;
         at += step, next += step)
      ++count;
    return {last.id, {from[start].body(), last.body.size()}, step * sizeof(cell), count};
  }

  void skip(const item& last, std::uint32_t count) noexcept { cells_ += std::uint64_t{count} * last.cells; }

  /// Makes the last frame the next again. No `release` may come before it is popped.
  void unpop(const item& last) noexcept { cells_ -= last.cells != 0 ? last.cells : 2; }

  /// For a consumer that is catching up with a burst.
  void look_ahead() const noexcept { __builtin_prefetch(&slot_at(cells_ + 8)); }

  /// Gives back the frames popped so far, if they make a step. Says whether to ring the producer's doorbell.
  [[nodiscard]] bool release() noexcept {
    const bool due = slots_done() - released_slots_ >= slot_count / release_fraction ||
                     bytes_ - released_bytes_ >= bulk_size / release_fraction;
    return due && release_now();
  }

  [[nodiscard]] bool request_wake() const noexcept { return raise_wake_request(ring_->consumer_parked); }

  void withdraw_wake_request() const noexcept {
    // Relaxed: a producer that sees it late only rings once too often.
    ring_->consumer_parked.store(0, std::memory_order_relaxed);
  }

  [[nodiscard]] UCXX_TRIVIAL std::uint64_t cells_passed() const noexcept { return cells_; }
  [[nodiscard]] UCXX_TRIVIAL std::uint32_t slots_begun() const noexcept {
    return static_cast<std::uint32_t>((cells_ + 1) / 2);
  }
  [[nodiscard]] UCXX_TRIVIAL std::size_t max_batch() const noexcept { return tuned_.max_batch; }
  [[nodiscard]] UCXX_TRIVIAL ring& shared() const noexcept { return *ring_; }

 private:
  /// About as many cache misses as a core can wait for at once. With more, none overlaps with handling them.
  static constexpr std::uint32_t max_run = 8;

  state pop_half(cell& source, std::uint64_t word, item& out) noexcept {
    const std::uint32_t size = static_cast<std::uint32_t>(word >> 40) ^ slot::half << 16;
    if (size > cell::capacity) [[unlikely]]
      return state::corrupt;
    out = {static_cast<std::uint8_t>(word >> 32), 1, {source.body(), size}};
    ++cells_;
    return state::ready;
  }

  [[gnu::noinline]] bool release_now() noexcept {
    released_slots_ = slots_done();
    released_bytes_ = bytes_;
    // Release: our reads of those frames end before the producer overwrites them.
    ring_->released.store(released_slots_ | std::uint64_t{bytes_} << 32, std::memory_order_release);
    return take_wake_request(ring_->producer_waiting);
  }

  /// Takes the slots after the first. Empty if the frame cannot lie in them.
  [[gnu::noinline]] const_bytes widen(std::uint32_t size) noexcept {
    slot& source = slot_at(cells_);
    const std::uint32_t width = slot::width_for(size);
    if (size <= slot::capacity || size > slot::max_lone_wide || width > slots_to_wrap()) return {};
    for (std::uint32_t at = 1; at < width; ++at) __builtin_prefetch(&source + at);
    cells_ += std::uint64_t{2} * (width - 1);
    return {source.first.body(), size};
  }

  /// Empty if the slot points outside the bulk areas.
  [[gnu::noinline]] const_bytes locate(std::uint32_t size, std::uint32_t area) noexcept {
    std::uint32_t position = 0;
    std::memcpy(&position, slot_at(cells_).first.body(), sizeof position);
    const std::uint32_t offset = position % bulk_size;
    if (size <= slot::capacity || size > max_frame || offset + size > bulk_size ||
        area >= (annex_ != nullptr ? area_count : 1))
      return {};
    bytes_ = whole_lines(position + size);
    const std::byte* const bulk = bulk_area(*ring_, annex_, area);
    const std::byte* const first = bulk + (offset & ~std::uint32_t{cache_line - 1});
    if (size < tuned_.prefetch_below) fetch(first, bulk + offset + size);
    // In a burst, the next frames are likely to be like this one.
    if (tuned_.fetches_ahead && size <= max_small_frame && is_published(cells_ + 4)) {
      const std::size_t length = whole_lines(size);
      if (offset + 3 * length <= bulk_size) fetch(first + 2 * length, first + 3 * length);
    }
    return {bulk + offset, size};
  }

  static void fetch(const std::byte* line, const std::byte* end) noexcept {
    for (; line < end; line += cache_line) __builtin_prefetch(line);
  }

  // These take the number of a cell, counted from the ring's first use, and are about its slot.

  /// Relaxed by default: `pop` acquires the word again before the frame is read.
  [[nodiscard]] UCXX_TRIVIAL bool is_published(
      std::uint64_t at, std::memory_order order = std::memory_order_relaxed) const noexcept {
    return static_cast<std::uint32_t>(slot_at(at).first.word.load(order)) == turn_at(at);
  }
  [[nodiscard]] UCXX_TRIVIAL slot& slot_at(std::uint64_t at) const noexcept {
    return ring_->slots[at / 2 % slot_count];
  }
  UCXX_TRIVIAL static std::uint32_t turn_at(std::uint64_t at) noexcept {
    return static_cast<std::uint32_t>(at / 2 + 1);
  }

  /// The next frame may then come in a slot's second cell, or in the slot after.
  [[nodiscard]] UCXX_TRIVIAL bool is_between_cells() const noexcept { return cells_ % 2 != 0; }
  [[nodiscard]] UCXX_TRIVIAL std::uint32_t slots_done() const noexcept {
    return static_cast<std::uint32_t>(cells_ / 2);
  }
  [[nodiscard]] UCXX_TRIVIAL std::uint32_t slots_to_wrap() const noexcept {
    return slot_count - slots_done() % slot_count;
  }

  ring* ring_;
  std::uint64_t cells_ = 0;
  std::uint32_t bytes_ = 0;

  std::uint32_t released_slots_ = 0;
  std::uint32_t released_bytes_ = 0;
  annex* annex_;
  tuning tuned_;
};

}  // namespace ucxx::impl::shm
