// The writing end of a ring: where each frame goes, and which lines are made ready for the next.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>

#include <ucxx/base/distance.hpp>
#include <ucxx/base/inlining.hpp>
#include <ucxx/base/record.hpp>
#include <ucxx/base/replace.hpp>
#include <ucxx/transport/shm/areas.hpp>
#include <ucxx/transport/shm/baton.hpp>
#include <ucxx/transport/shm/burst.hpp>
#include <ucxx/transport/shm/slot_writer.hpp>

namespace ucxx::impl::shm {

class producer {
 public:
  explicit producer(ring& shared, processor kind = this_processor()) noexcept
      : slots_(shared, tuning_for(kind)), areas_(shared, tuned().least_annexed) {}

  /// While it is closed there is no room.
  void set_open(bool open) noexcept {
    slots_.set_open(open);
    baton_ = nullptr;
  }
  [[nodiscard]] UCXX_TRIVIAL bool is_open() const noexcept { return slots_.is_open(); }

  /// False if there is no room. The caller then checks `must_wake`.
  UCXX_FAST_PATH bool push(const frame& out) noexcept {
    if (baton_ != nullptr && out.size() <= slot::capacity) [[unlikely]]
      return pass_baton(load_separately(out));
    if (slots_.push_beside(out)) return true;
    if (out.size() > slot::capacity || !slots_.has_room()) [[unlikely]]
      return push_aside(out);
    slots_.push_short(out);
    return true;
  }

  [[nodiscard]] UCXX_FAST_PATH bool must_wake() const noexcept {
    return take_wake_request(shared().consumer_parked);
  }

  /// The next short frame goes in this baton, which must be held. With null, it takes a slot.
  void offer(baton* held) noexcept { baton_ = is_open() ? held : nullptr; }

  void set_far(bool far) noexcept { slots_.set_far(far); }

  /// For a send that is likely soon, and to be short.
  void expect_short_push() const noexcept {
    if (baton_ == nullptr) slots_.prefetch_next();
  }

  /// For a send of about that size that is likely soon: its lines then come back from the consumer while the
  /// frame is being made. Where short answers follow longer requests, the last send is the better guide.
  UCXX_FLATTENED void expect_push(std::size_t size) noexcept {
    if (last_small_size_ != 0) [[unlikely]]
      size = std::max<std::size_t>(size, impl::replace(last_small_size_, 0));
    slots_at_receive_ = slots_.turn();
    size <= slot::capacity ? expect_short_push() : slots_.prefetch_next();
    if (!slots_.expect_push(size)) prefetch_bulk(bytes_, whole_lines(size));
  }

  /// The same for a longer one. In an exchange no poll is idle, and so none has prepared its place.
  void expect_long_push(std::size_t size) noexcept {
    if (burst_.frames != 0 && size >= tuned().claim_below) begin_burst();
  }

  /// For a poll that has found nothing to do.
  UCXX_FAST_PATH void use_idle_time() noexcept {
    slots_.use_idle_time();
    if ((burst_.frames | burst_.to_prepare) != 0) [[unlikely]]
      prepare();
  }

  [[nodiscard]] bool request_wake() const noexcept { return raise_wake_request(shared().producer_waiting); }

  /// Whether the consumer has made room since `push` last looked.
  [[nodiscard]] bool has_news() const noexcept {
    // Relaxed: `refresh` acquires it again before any space is reused.
    return shared().released.load(std::memory_order_relaxed) != slots_.released();
  }

  /// Whether the consumer can read an annex, and enough has been sent to repay touching its pages.
  [[nodiscard]] bool merits_annex() const noexcept {
    // Relaxed: it guards no data.
    return !uses_annex() && bytes_ >= 2 * sizeof(annex) &&
           shared().annex_mapped.load(std::memory_order_relaxed) != 0;
  }
  void use(annex& more) noexcept { areas_.use(more); }
  [[nodiscard]] UCXX_TRIVIAL bool uses_annex() const noexcept { return areas_.uses_annex(); }

  [[nodiscard]] UCXX_TRIVIAL std::uint32_t slots_used() const noexcept { return slots_.turn(); }
  [[nodiscard]] std::uint32_t slots_since_receive() const noexcept {
    return slots_.turn() - slots_at_receive_;
  }
  [[nodiscard]] UCXX_TRIVIAL const distance_gauge& distance() const noexcept { return distance_; }
  [[nodiscard]] UCXX_TRIVIAL ring& shared() const noexcept { return slots_.shared(); }
  [[nodiscard]] UCXX_TRIVIAL const tuning& tuned() const noexcept { return slots_.tuned(); }

 private:
  /// The consumer's prefetcher reads this far past even the shortest frame.
  static constexpr std::uint32_t least_gap = 512;
  /// Enough for the fragments of one message. In a stream the consumer's prefetcher would undo the work.
  static constexpr std::uint32_t max_prepared_frames = 5;
  /// Beyond this, going around the caches is faster.
  static constexpr std::uint32_t max_prepared_far = 12 * 1024;
  /// Taking this much lasts about as long as a short round trip.
  static constexpr std::uint32_t max_step = 12 * 1024;
  /// How many frames ahead `push_pipelined` asks for lines. More gain nothing.
  static constexpr std::uint32_t pipeline_depth = 3;

  [[nodiscard]] bool has_room(std::uint32_t bulk_end) const noexcept {
    return slots_.has_room() && bulk_end - static_cast<std::uint32_t>(slots_.released() >> 32) <= bulk_size;
  }

  bool find_room(std::uint32_t bulk_end) noexcept { return has_room(bulk_end) || refresh_timed(bulk_end); }

  [[gnu::noinline, gnu::flatten]] bool pass_baton(const frame& out) noexcept {
    impl::replace(baton_, nullptr)->pass(out, slots_.close_slot());
    return true;
  }

  UCXX_FAST_PATH bool push_aside(const frame& out) noexcept {
    std::uint64_t word = 0;
    if (out.header.size() != sizeof word || !out.trailer.empty())
      return push_in_general(load_separately(out));
    std::memcpy(&word, out.header.data(), sizeof word);
    return push_with_word(out.id, word, out.payload, out.continued);
  }

  /// For the commonest shape, a tag and its data. Knowing it makes a stream up to a fifth faster.
  [[gnu::noinline, gnu::flatten]] bool push_with_word(std::uint8_t id, std::uint64_t word,
                                                      const_bytes payload, bool continued) noexcept {
    return push_by_size({.id = id, .header = bytes_of(word), .payload = payload, .continued = continued});
  }

  [[gnu::noinline, gnu::flatten]] bool push_in_general(const frame& out) noexcept {
    return push_by_size(out);
  }

  bool push_by_size(const frame& out) noexcept {
    if (out.size() > slot::max_wide && streams_far(out.size()) && !slots_.would_go_wide(out.size()))
      return push_pipelined(out);
    if (out.size() > max_small_frame) return push_long(out);
    if (out.size() > slot::capacity) {
      last_small_size_ = static_cast<std::uint32_t>(out.size());
      return slots_.push_wide(out) || push_small(out);
    }
    if (!slots_.find_room(1)) return false;
    slots_.push_short(out);
    return true;
  }

  /// Whether a frame of that size continues a burst to another chiplet, past any lines taken while idle.
  [[nodiscard]] bool streams_far(std::size_t size) const noexcept {
    return distance_.far() && burst_.last_was_small && size <= tuned().max_pipelined &&
           !burst_.is_prepared(bytes_) && uses_annex();
  }

  /// Where that many bytes lie in one piece.
  [[nodiscard]] std::uint32_t start_for(std::uint32_t length) const noexcept {
    const std::uint32_t to_wrap = bulk_size - bytes_ % bulk_size;
    return length <= to_wrap ? bytes_ : bytes_ + to_wrap;
  }

  void publish_bulk(const frame& out, std::uint32_t position, area in) noexcept {
    burst_.frames += tuned().has_chiplets ? 1U : 0U;
    burst_.last_was_small = out.size() <= tuned().max_pipelined;
    bytes_ = whole_lines(position + out.size());
    slots_.push_position(out, position, in.number);
  }

  UCXX_FLATTENED bool push_small(const frame& out) noexcept {
    const std::uint32_t length = whole_lines(out.size());
    const std::uint32_t start = start_for(length);
    if (!find_room(start + length)) return false;
    prefetch_bulk(start, length);
    out.copy_to(areas_.own().at(start));
    publish_bulk(out, start, areas_.own());
    claim_next_frame(length);
    return true;
  }

  UCXX_FLATTENED bool push_long(const frame& out) noexcept {
    // The payload starts on a line boundary, where both copies are fastest, with the header before it.
    const auto padding = static_cast<std::uint32_t>(whole_lines(out.header.size()) - out.header.size());
    const std::uint32_t length = whole_lines(padding + out.size());
    const std::uint32_t start = start_for(length);
    if (!find_room(start + length)) return false;

    areas_.note_frame(start, length);
    const bool prepared = burst_.is_prepared(start + length / 2);
    const bool uncached = !prepared && out.payload.size() >= tuned().least_uncached && distance_.far();
    const bool usual = !prepared && !uncached;
    const bool claimed = usual && length < tuned().claim_below;
    area target = prepared ? prepared_area(start, length) : areas_.pick(start, length);
    if (usual && out.continued && length >= tuned().own_area_from) target = areas_.own();

    if (claimed && !tuned().claims_by_stores) target.prefetch(start, length);
    uncached ? target.write_around_cache(out, start + padding) : target.write(out, start + padding);
    publish_bulk(out, start + padding, target);
    if (usual && length < tuned().spread_below && (claimed || !areas_.consumer_lags())) areas_.spread();
    claimed ? claim_next_frame(length) : slots_.prefetch_next();
    return true;
  }

  /// A line takes longer to come from another chiplet than such a frame takes to write. Each frame goes to
  /// another area, or the consumer's prefetcher would take back the lines that come early.
  UCXX_FLATTENED bool push_pipelined(const frame& out) noexcept {
    const std::uint32_t length = whole_lines(out.size());
    const std::uint32_t start = start_for(length);
    if (!find_room(start + length)) return false;
    areas_.note_frame(start, length);
    const area target = areas_.in_turn(start);
    target.prefetch(start, length);  // The processor drops some of so many prefetches.
    target.write(out, start);
    publish_bulk(out, start, target);
    const std::uint32_t later = start + pipeline_depth * length;
    areas_.in_turn(later, pipeline_depth).prefetch(later, length);
    areas_.spread();
    return true;
  }

  /// Returns the length that it is likely to have, or 0 if it is not worth preparing.
  [[gnu::noinline]] std::uint32_t begin_burst() noexcept {
    const burst last = impl::replace(burst_, {.start = bytes_});
    const std::uint32_t length = bytes_ - last.start;
    const std::uint32_t most = distance_.far() ? max_prepared_far : tuned().max_prepared_near;
    if (length > most || last.frames > max_prepared_frames) return 0;
    // Without a gap, the consumer's prefetcher would take the lines as they are written.
    const std::uint32_t start = bytes_ + std::min(std::max(length, least_gap), max_gap);
    // A consumer that lags needs the room more.
    if (!find_room(start + length + bulk_size / 2)) return 0;
    burst_.start = bytes_ = start;
    return length;
  }

  /// Writing to the next burst's lines now takes them from the consumer's cache while nobody waits for that.
  /// An AMD processor would drop most of so many prefetches. Each poll takes a step, as an answer may come.
  [[gnu::noinline]] void prepare() noexcept {
    if (burst_.frames != 0) burst_.to_prepare = begin_burst();
    const std::uint32_t start = burst_.start + burst_.prepared;
    const std::uint32_t to_wrap = std::min(burst_.to_prepare, bulk_size - start % bulk_size);
    const std::uint32_t step = std::min(to_wrap, max_step);
    take_lines(prepared_area(start, burst_.prepared + burst_.to_prepare), start, step);
    burst_.prepared += step;
    burst_.to_prepare -= step;
  }

  /// The bytes must not wrap.
  void take_lines(area in, std::uint32_t start, std::uint32_t length) const noexcept {
    length < tuned().least_cleared ? in.touch(start, length) : in.clear(start, length);
  }

  [[nodiscard]] area prepared_area(std::uint32_t start, std::uint32_t length) const noexcept {
    return tuned().spread_below != 0 ? areas_.pick(start, length) : areas_.own();
  }

  void prefetch_bulk(std::uint32_t start, std::uint32_t length) const noexcept {
    areas_.pick(start, length).prefetch(start, length);
  }

  /// It is likely to be as long as the last.
  void claim_next_frame(std::uint32_t length) noexcept {
    const std::uint32_t start = bytes_;
    if (!has_room(start + length)) return;
    if (!tuned().claims_by_stores) return prefetch_bulk(start, length);
    slots_.touch_next();
    areas_.pick(start, length).touch(start, length);
  }

  void note_distance(duration miss) noexcept {
    const bool was_far = distance_.far();
    distance_.record(miss);
    // Relaxed: it guards no data.
    if (distance_.far() != was_far) shared().producer_far.store(was_far ? 0 : 1, std::memory_order_relaxed);
  }

  /// If the consumer has released space, this read is a miss on a line that it wrote.
  [[gnu::noinline]] bool refresh_timed(std::uint32_t bulk_end) noexcept {
    // Without chiplets, going around the caches has not been seen to pay.
    if (tuned().has_chiplets) {
      const timed_word seen = timed_load(shared().released, shared().producer_closed);
      if (seen.value != slots_.released()) note_distance(seen.took);
      // The processor could run a second load ahead of the timed one, and so hide the miss.
      slots_.note_released(seen.value);
      areas_.note_lag(bytes_ - static_cast<std::uint32_t>(seen.value >> 32));
    } else {
      slots_.refresh();
    }
    return has_room(bulk_end);
  }

  baton* baton_ = nullptr;
  slot_writer slots_;
  area_picker areas_;
  std::uint32_t bytes_ = 0;
  std::uint32_t slots_at_receive_ = 0;  ///< The last short one.
  std::uint32_t last_small_size_ = 0;   ///< Of one too long for a slot, if sent since the last short receive.
  burst burst_;
  distance_gauge distance_;
};

}  // namespace ucxx::impl::shm
