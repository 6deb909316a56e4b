// The slots of a ring, as its producer fills them and takes their lines from the consumer's cache.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>

#include <ucxx/base/inlining.hpp>
#include <ucxx/base/replace.hpp>
#include <ucxx/transport/shm/ring.hpp>
#include <ucxx/transport/shm/tuning.hpp>
#include <ucxx/transport/types.hpp>

namespace ucxx::impl::shm {

class slot_writer {
 public:
  slot_writer(ring& shared, const tuning& chosen) noexcept : ring_(&shared), tuned_(chosen) {}

  [[nodiscard]] UCXX_TRIVIAL ring& shared() const noexcept { return *ring_; }
  [[nodiscard]] UCXX_TRIVIAL const tuning& tuned() const noexcept { return tuned_; }

  [[nodiscard]] UCXX_TRIVIAL std::uint32_t turn() const noexcept { return turn_; }

  /// While it is closed there is no room.
  void set_open(bool open) noexcept {
    open_ = open;
    end_ = turn_;
    vacant_ = nullptr;
  }
  [[nodiscard]] UCXX_TRIVIAL bool is_open() const noexcept { return open_; }

  // What the consumer had released at the last `refresh`.
  [[nodiscard]] UCXX_TRIVIAL bool has_room() const noexcept { return turn_ != end_; }
  [[nodiscard]] UCXX_TRIVIAL std::uint64_t released() const noexcept { return released_; }

  void refresh() noexcept {
    // Acquire: the consumer has finished reading the space that we are about to overwrite.
    note_released(ring_->released.load(std::memory_order_acquire));
  }

  /// For a value of `ring::released` that the caller has acquired.
  void note_released(std::uint64_t value) noexcept {
    if (!open_) return;
    released_ = value;
    allow_halves();
    const std::uint32_t in_use = turn_ - static_cast<std::uint32_t>(released_);
    end_ = turn_ + (slot_count - std::min(in_use, slot_count));
  }

  bool find_room(std::uint32_t count) noexcept {
    if (end_ - turn_ < count) refresh();
    return end_ - turn_ >= count;
  }

  /// False unless the frame fits the second cell of the last slot, and that is free.
  UCXX_FAST_PATH bool push_beside(const frame& out) noexcept {
    cell* const target = vacant_;
    if (target == nullptr || out.size() > cell::capacity) return false;
    vacant_ = nullptr;
    const std::uint64_t word = slot::word_for(turn_, out.id, out.size(), slot::half);
    out.copy_to(target->body());
    publish(*target, word);
    return true;
  }

  /// For a frame that goes outside the ring, which no later one may precede. Returns the turn that it
  /// follows.
  std::uint32_t close_slot() noexcept {
    vacant_ = nullptr;
    return turn_;
  }

  /// There must be room.
  UCXX_FAST_PATH void push_short(const frame& out) noexcept {
    // Copies, since the stores below could alias the members as far as the compiler knows.
    ring& shared = *ring_;
    const std::uint32_t turn = turn_++;
    slot& target = shared.slot_of(turn);
    std::uint64_t word = slot::word_for(turn + 1, out.id, out.size());
    std::uint32_t distance = prefetch_distance;
    vacant_ = nullptr;
    if (out.size() < half_limit_) {
      vacant_ = &target.second;
      // Relaxed: the consumer looks here only after the `publish` below.
      target.second.word.store(0, std::memory_order_relaxed);
      word |= slot::word_for(0, 0, 0, slot::half);
      distance /= 2;
    }
    out.copy_to(target.first.body());
    publish(target.first, word);
    // In a burst, this has the next lines arrive side by side.
    const std::uint32_t to_batch = next_batch_ - turn;
    if (to_batch > max_batch) {
      prefetch(shared.slot_of(turn + distance));
    } else if (to_batch == 0) {
      claim_batch(out.size());
    } else if (exchanges_far_) {
      prefetch(shared.slot_of(turn + 1));
    }
  }

  /// For a frame too long for one slot. False leaves it to the bulk area.
  UCXX_FLATTENED bool push_wide(const frame& out) noexcept {
    const std::uint32_t turn = turn_;
    const std::uint32_t width = slot::width_for(out.size());
    const bool is_lone = impl::replace(expects_wide_, false);
    if (!goes_wide(out.size(), is_lone) || turn % slot_count + width > slot_count || !find_room(width))
      return false;
    slot& start = ring_->slot_of(turn);
    out.copy_to(start.first.body());
    if (fakes_a_turn(out, &start, width)) [[unlikely]] {
      restore_turns(&start, width);
      return false;
    }
    turn_ += width;
    vacant_ = nullptr;
    publish(start.first, slot::word_for(turn + 1, out.id, out.size(), slot::wide));
    if (!tuned_.claims_by_stores) {
      next_batch_ += width;
      if (!is_lone) prefetch_slots(turn + wide_distance(width), width);
    } else if (next_batch_ - turn < width) {
      claim_batch(out.size());
    }
    return true;
  }

  /// For a frame that has been written to a bulk area. There must be room.
  void push_position(const frame& out, std::uint32_t position, std::uint32_t area) noexcept {
    cell& target = ring_->slot_of(turn_).first;
    const std::uint32_t turn = ++turn_;
    vacant_ = nullptr;
    ++next_batch_;
    std::memcpy(target.body(), &position, sizeof position);
    publish(target, slot::word_for(turn, out.id, out.size(), area));
  }

  /// For a push of about that size that is likely soon, as the first of a burst. False if it will need the
  /// bulk area.
  bool expect_push(std::size_t size) noexcept {
    // Prefetches for a burst would get in the way of an exchange. Stores speed up the next one.
    next_batch_ = turn_ + (tuned_.claims_by_stores ? 0 : 1);
    claimed_ = 0;
    // A lone frame gains nothing from a cell, and its consumer would have two places to poll.
    half_limit_ = 0;
    vacant_ = nullptr;
    if (size <= slot::capacity) [[likely]]
      return true;
    if (!goes_wide(size, tuned_.widens_lone_frames)) return false;
    expects_wide_ = tuned_.widens_lone_frames;
    prefetch_slots(turn_ + 1, slot::width_for(size) - 1);
    return true;
  }

  [[nodiscard]] bool would_go_wide(std::size_t size) const noexcept { return goes_wide(size, expects_wide_); }

  /// In an exchange with another chiplet, the next slot then comes before the consumer begins to poll it.
  void set_far(bool far) noexcept { exchanges_far_ = far; }

  /// For a poll that has found nothing to do.
  UCXX_FAST_PATH void use_idle_time() noexcept {
    if (claimed_ > max_batch) [[unlikely]]
      prepare();
  }

  void prefetch_next() const noexcept { prefetch(ring_->slot_of(turn_)); }
  /// There must be room.
  void touch_next() const noexcept { touch(ring_->slot_of(turn_)); }

 private:
  static constexpr std::uint32_t prefetch_distance = 7;
  // Slots for a whole number of frames. With more at a time, the consumer's prefetcher takes them back
  // before they are used.
  static constexpr std::uint32_t least_batch = 6;
  static constexpr std::uint32_t max_batch = 8;
  /// The first frame after a receive is often the only one, and in an exchange the next would wait for these.
  static constexpr std::uint32_t first_batch = 4;
  static constexpr std::uint32_t max_prepared = 48;

  static void prefetch(const slot& line) noexcept { prefetch_for_write(line.first.bytes.data()); }
  static void touch(slot& line) noexcept { line.first.bytes[0] = {}; }

  void allow_halves() noexcept {
    // Relaxed: it guards no data.
    half_limit_ = ring_->takes_halves.load(std::memory_order_relaxed) != 0 ? cell::capacity + 1 : 0;
  }

  UCXX_FAST_PATH static void publish(cell& target, std::uint64_t word) noexcept {
    // Release: the consumer that sees this turn sees the frame's bytes.
    target.word.store(word, std::memory_order_release);
  }

  /// Whole frames. With 7 slots, a Zen 3's stream to another chiplet takes up to twice as long.
  [[nodiscard]] std::uint32_t wide_distance(std::uint32_t width) const noexcept {
    return (width == 2 ? tuned_.narrowest_lead : 2U) * width;
  }

  [[nodiscard]] bool goes_wide(std::size_t size, bool is_lone) const noexcept {
    // Relaxed: they guard no data.
    if (size <= slot::max_wide) return ring_->takes_wide.load(std::memory_order_relaxed) != 0;
    return is_lone && size <= slot::max_lone_wide &&
           ring_->takes_lone_wide.load(std::memory_order_relaxed) != 0;
  }

  /// The bytes that cover the later slots' words stay there, and the consumer may poll them on its next lap.
  [[nodiscard]] bool fakes_a_turn(const frame& out, slot* start, std::uint32_t width) const noexcept {
    for (std::uint32_t at = 1; at < width; ++at) {
      const std::uint32_t fake = turn_ + at + 1 + slot_count;
      // Reading the ring would wait for its line, and the lowest byte nearly always settles it. That byte is
      // stored again, as the source of a get's reply may have changed since the copy.
      const std::size_t offset = at * sizeof(slot) - sizeof(cell::word);
      const std::byte lowest = byte_of(out, offset);
      start->first.body()[offset] = lowest;
      if (lowest != static_cast<std::byte>(fake)) [[likely]]
        continue;
      // Relaxed: only this side writes it.
      if (static_cast<std::uint32_t>(start[at].first.word.load(std::memory_order_relaxed)) == fake)
        return true;
    }
    return false;
  }

  static std::byte byte_of(const frame& out, std::size_t at) noexcept {
    if (at < out.header.size()) return out.header[at];
    at -= out.header.size();
    return at < out.payload.size() || out.trailer.empty() ? out.payload[at]
                                                          : out.trailer[at - out.payload.size()];
  }

  void restore_turns(slot* start, std::uint32_t width) const noexcept {
    // Relaxed: the consumer comes to these slots only after the `publish` of the first.
    for (std::uint32_t at = 1; at < width; ++at)
      start[at].first.word.store(turn_ + at + 1 - slot_count, std::memory_order_relaxed);
  }

  void prefetch_slots(std::uint32_t from, std::uint32_t count) const noexcept {
    for (std::uint32_t at = 0; at < count; ++at) prefetch(ring_->slot_of(from + at));
  }

  /// Prefetches then go on a slot at a time. Stores leave the core in order, so their misses overlap only
  /// when they come together.
  [[gnu::noinline]] void claim_batch(std::size_t size) noexcept {
    allow_halves();
    if (!tuned_.claims_by_stores)
      return prefetch_slots(turn_, size < half_limit_ ? prefetch_distance / 2 : prefetch_distance);
    const std::uint32_t width = slot::width_for(size);
    const std::uint32_t usual = width == 4 ? max_batch : least_batch;
    const std::uint32_t count = claimed_ == 0 ? first_batch : usual;
    ring& shared = *ring_;
    const std::uint32_t first = turn_;
    next_batch_ = first + count - 1;
    claimed_ += count;
    if (!find_room(count)) return;
    for (std::uint32_t at = 0; at < count; ++at) touch(shared.slot_of(first + at));
  }

  /// What follows a wait is likely to be like the burst before it. The consumer is polling the next slot, so
  /// there is no use in taking that one.
  [[gnu::noinline]] void prepare() noexcept {
    const std::uint32_t count = std::min(impl::replace(claimed_, 0), max_prepared);
    if (!find_room(count)) return;
    ring& shared = *ring_;
    const std::uint32_t first = turn_;
    for (std::uint32_t at = count - 1; at != 0; --at) touch(shared.slot_of(first + at));
  }

  ring* ring_;
  cell* vacant_ = nullptr;      ///< The second of the last slot, if the next frame may go there.
  std::size_t half_limit_ = 0;  ///< A shorter frame takes one cell.
  std::uint32_t turn_ = 0;
  std::uint32_t end_ = 0;         ///< The first turn whose slot is not known to be free.
  std::uint32_t next_batch_ = 1;  ///< The turn after which to call `claim_batch`.
  std::uint32_t claimed_ = 0;     ///< By stores, since the burst began.
  bool open_ = true;
  bool exchanges_far_ = false;
  bool expects_wide_ = false;  ///< The next wide frame is the first since a receive.
  tuning tuned_;
  std::uint64_t released_ = 0;
};

}  // namespace ucxx::impl::shm
