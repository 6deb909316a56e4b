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
    std::uint32_t width;  ///< How many slots its body lies in. 0 for one in a bulk area.
    const_bytes body;
  };

  explicit consumer(ring& shared, annex* more = nullptr, processor kind = this_processor()) noexcept
      : ring_(&shared), annex_(more), tuned_(tuning_for(kind)) {
    // Relaxed: they guard no data, and a producer that sees them late only does without for longer.
    shared.takes_wide.store(1, std::memory_order_relaxed);
    if (more != nullptr) shared.annex_mapped.store(1, std::memory_order_relaxed);
  }

  [[nodiscard]] bool has_frame() const noexcept { return is_published(slots_); }

  /// The frame stays in the ring until `release`.
  state pop(item& out) noexcept {
    const slot& source = next_slot();
    // Acquire: the frame's bytes were written before its turn.
    const std::uint64_t word = source.word.load(std::memory_order_acquire);
    if (static_cast<std::uint32_t>(word) != slots_ + 1) return state::empty;
    const auto size_and_area = static_cast<std::uint32_t>(word >> 40);
    out = {static_cast<std::uint8_t>(word >> 32), 1, {source.bytes.data(), size_and_area}};
    if (size_and_area > slot::capacity) [[unlikely]] {
      const std::uint32_t size = size_and_area & 0xFFFF;
      const std::uint32_t area = size_and_area >> 16;
      out.width = area == slot::wide ? slot::width_for(size) : 0;
      out.body = area == slot::wide ? widen(size, out.width) : locate(source, size, area);
      if (out.body.empty()) return state::corrupt;
    }
    ++slots_;
    return state::ready;
  }

  /// The next frames, for as long as they are like `last`, which lies in slots. `skip` pops them.
  [[nodiscard]] frame_run peek_run(const item& last) const noexcept {
    slot* const first = &next_slot();
    const std::uint32_t width = last.width;
    // It stops before the ring's last slot, where the turn may start again from 0.
    const std::uint32_t end = std::min(max_run * width, slot_count - 1 - slots_ % slot_count);
    const std::uint64_t word =
        slot::word_for(slots_ + 1, last.id, last.body.size(), width > 1 ? slot::wide : 0);
    std::uint32_t count = 0;
    // Acquire: the frame's bytes were written before its turn.
    for (std::uint32_t at = 0;
         at + width <= end && first[at].word.load(std::memory_order_acquire) == word + at; at += width)
      ++count;
    return {last.id, {first->wide_bytes(), last.body.size()}, width * sizeof(slot), count};
  }

  void skip(const item& last, std::uint32_t count) noexcept { slots_ += count * last.width; }

  /// Makes the last frame the next again. No `release` may come before it is popped.
  void unpop(const item& last) noexcept { slots_ -= std::max(last.width, 1U); }

  /// For a consumer that is catching up with a burst.
  void look_ahead() const noexcept { __builtin_prefetch(&ring_->slots[(slots_ + 4) % slot_count]); }

  /// Gives back the frames popped so far, if they make a step. Says whether to ring the producer's doorbell.
  [[nodiscard]] bool release() noexcept {
    const bool due = slots_ - released_slots_ >= slot_count / release_fraction ||
                     bytes_ - released_bytes_ >= bulk_size / release_fraction;
    return due && release_now();
  }

  [[nodiscard]] bool request_wake() const noexcept { return raise_wake_request(ring_->consumer_parked); }

  void withdraw_wake_request() const noexcept {
    // Relaxed: a producer that sees it late only rings once too often.
    ring_->consumer_parked.store(0, std::memory_order_relaxed);
  }

  [[nodiscard]] UCXX_TRIVIAL std::uint32_t slots_popped() const noexcept { return slots_; }
  [[nodiscard]] UCXX_TRIVIAL ring& shared() const noexcept { return *ring_; }

 private:
  /// About as many cache misses as a core can wait for at once. With more, none overlaps with handling them.
  static constexpr std::uint32_t max_run = 8;

  [[gnu::noinline]] bool release_now() noexcept {
    released_slots_ = slots_;
    released_bytes_ = bytes_;
    // Release: our reads of those frames end before the producer overwrites them.
    ring_->released.store(slots_ | std::uint64_t{bytes_} << 32, std::memory_order_release);
    return take_wake_request(ring_->producer_waiting);
  }

  /// Takes the slots after the first. Empty if the frame cannot lie in them.
  [[gnu::noinline]] const_bytes widen(std::uint32_t size, std::uint32_t width) noexcept {
    slot& source = next_slot();
    if (size <= slot::capacity || size > slot::max_wide || slots_ % slot_count + width > slot_count)
      return {};
    for (std::uint32_t at = 1; at < width; ++at) __builtin_prefetch(&source + at);
    slots_ += width - 1;
    return {source.wide_bytes(), size};
  }

  /// Empty if the slot points outside the bulk areas.
  [[gnu::noinline]] const_bytes locate(const slot& source, std::uint32_t size, std::uint32_t area) noexcept {
    std::uint32_t position = 0;
    std::memcpy(&position, source.bytes.data(), sizeof position);
    const std::uint32_t offset = position % bulk_size;
    if (size <= slot::capacity || size > max_frame || offset + size > bulk_size ||
        area >= (annex_ != nullptr ? area_count : 1))
      return {};
    bytes_ = whole_lines(position + size);
    const std::byte* const bulk = bulk_area(*ring_, annex_, area);
    const std::uint32_t start = position & ~std::uint32_t{cache_line - 1};
    const std::uint32_t length = bytes_ - start;
    if (size < tuned_.least_unfetched) fetch(bulk, start, length);
    // In a burst, the next frames are likely to be like this one.
    if (size <= max_small_frame && tuned_.fetches_ahead && is_published(slots_ + 2))
      fetch(bulk, start + 2 * length, length);
    return {bulk + offset, size};
  }

  static void fetch(const std::byte* bulk, std::uint32_t start, std::uint32_t length) noexcept {
    for (std::uint32_t at = 0; at < length; at += cache_line)
      __builtin_prefetch(bulk + (start + at) % bulk_size);
  }

  [[nodiscard]] bool is_published(std::uint32_t turn) const noexcept {
    // Relaxed: `pop` acquires the word again before the frame is read.
    return static_cast<std::uint32_t>(ring_->slots[turn % slot_count].word.load(std::memory_order_relaxed)) ==
           turn + 1;
  }

  [[nodiscard]] slot& next_slot() const noexcept { return ring_->slots[slots_ % slot_count]; }

  ring* ring_;
  std::uint32_t slots_ = 0;
  std::uint32_t bytes_ = 0;

  std::uint32_t released_slots_ = 0;
  std::uint32_t released_bytes_ = 0;
  annex* annex_;
  tuning tuned_;
};

}  // namespace ucxx::impl::shm
