// The writing end of a ring.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>

#include <ucxx/base/distance.hpp>
#include <ucxx/base/far_copy.hpp>
#include <ucxx/base/inlining.hpp>
#include <ucxx/base/replace.hpp>
#include <ucxx/transport/shm/ring.hpp>
#include <ucxx/transport/types.hpp>

namespace ucxx::impl::shm {

class producer {
 public:
  explicit producer(ring& shared, bool on_amd = is_amd()) noexcept : ring_(&shared), on_amd_(on_amd) {}

  /// While it is closed there is no room.
  void set_open(bool open) noexcept {
    open_ = open;
    slots_end_ = slots_;
  }
  [[nodiscard]] UCXX_TRIVIAL bool is_open() const noexcept { return open_; }

  /// False if there is no room. The caller then checks `must_wake`.
  UCXX_FAST_PATH bool push(const frame& out) noexcept {
    if (out.size() > slot::capacity || !has_slot()) [[unlikely]]
      return push_in_general(out);
    push_short(out);
    return true;
  }

  [[nodiscard]] UCXX_FAST_PATH bool must_wake() const noexcept {
    return take_wake_request(ring_->consumer_parked);
  }

  void claim_next_slot() const noexcept { claim(next_slot()); }

  /// For a send of about that size that is likely soon: its lines then come back from the consumer while the
  /// frame is being made.
  void expect_push(std::size_t size) noexcept {
    claim_next_slot();
    if (size > slot::capacity) claim_bulk(bytes_, whole_lines(size));
    burst_start_ = slots_;
  }

  /// For a poll that has found nothing to do.
  UCXX_FAST_PATH void use_idle_time() noexcept {
    if (bulk_frames_ != 0) [[unlikely]]
      prepare();
  }

  [[nodiscard]] bool request_wake() const noexcept { return raise_wake_request(ring_->producer_waiting); }

  /// Whether the consumer has made room since `push` last looked.
  [[nodiscard]] bool has_news() const noexcept {
    // Relaxed: `refresh` acquires it again before any space is reused.
    return ring_->released.load(std::memory_order_relaxed) != released_;
  }

  /// Whether the consumer can read an annex, and enough has been sent to repay touching its pages.
  [[nodiscard]] bool merits_annex() const noexcept {
    // Relaxed: it guards no data.
    return annex_ == nullptr && bytes_ >= 2 * sizeof(annex) &&
           ring_->annex_mapped.load(std::memory_order_relaxed) != 0;
  }
  void use(annex& more) noexcept { annex_ = &more; }
  [[nodiscard]] UCXX_TRIVIAL bool uses_annex() const noexcept { return annex_ != nullptr; }

  [[nodiscard]] UCXX_TRIVIAL const distance_gauge& distance() const noexcept { return distance_; }
  [[nodiscard]] UCXX_TRIVIAL ring& shared() const noexcept { return *ring_; }

 private:
  /// From this size, a payload for a distant consumer goes around the caches.
  static constexpr std::uint32_t least_uncached = 2048;
  /// A shorter frame loses more to the annex's TLB misses than it gains.
  static constexpr std::uint32_t least_annexed = 1024;
  static constexpr std::uint32_t prefetch_distance = 7;
  /// The consumer's prefetcher reads this far past even the shortest frame.
  static constexpr std::uint32_t least_gap = 512;
  /// Enough for the fragments of one message. In a stream the consumer's prefetcher would undo the work.
  static constexpr std::uint32_t max_prepared_frames = 5;
  static constexpr std::uint32_t max_prepared_near = 72 * 1024;
  /// Beyond this, going around the caches is faster.
  static constexpr std::uint32_t max_prepared_far = 12 * 1024;

  [[nodiscard]] UCXX_TRIVIAL slot& next_slot() const noexcept { return ring_->slot_of(slots_); }

  static void claim(const slot& line) noexcept { prefetch_for_write(line.bytes.data()); }

  [[nodiscard]] UCXX_TRIVIAL bool has_slot() const noexcept { return slots_ != slots_end_; }

  [[nodiscard]] bool has_room(std::uint32_t bulk_end) const noexcept {
    return has_slot() && bulk_end - static_cast<std::uint32_t>(released_ >> 32) <= bulk_size;
  }

  bool refresh(std::uint32_t bulk_end) noexcept {
    if (!open_) return false;
    // Acquire: the consumer has finished reading the space that we are about to overwrite.
    released_ = ring_->released.load(std::memory_order_acquire);
    const std::uint32_t in_use = slots_ - static_cast<std::uint32_t>(released_);
    slots_end_ = slots_ + (slot_count - std::min(in_use, slot_count));
    return has_room(bulk_end);
  }

  UCXX_FAST_PATH static void publish(slot& target, std::uint64_t word) noexcept {
    // Release: the consumer that sees this turn sees the frame's bytes.
    target.word.store(word, std::memory_order_release);
  }

  UCXX_FAST_PATH void push_short(const frame& out) noexcept {
    // Copies, since the stores below could alias the members as far as the compiler knows.
    ring& shared = *ring_;
    const std::uint32_t turn = slots_++;
    slot& target = shared.slot_of(turn);
    out.copy_to(target.bytes.data());
    publish(target, slot::word_for(turn + 1, out.id, out.size()));
    // In a burst, this has the next lines arrive side by side. In an exchange it would only get in the way.
    const std::uint32_t in_burst = turn - burst_start_;
    if (in_burst > 1) [[likely]] {
      claim(shared.slot_of(turn + prefetch_distance));
    } else if (in_burst == 1) {
      claim_slots_after(turn);
    }
  }

  [[gnu::noinline]] void claim_slots_after(std::uint32_t turn) const noexcept {
    for (std::uint32_t ahead = 1; ahead <= prefetch_distance; ++ahead) claim(ring_->slot_of(turn + ahead));
  }

  /// By value, so that the short path need not lay a frame out in memory for it.
  [[gnu::noinline, gnu::flatten]] bool push_in_general(const frame out) noexcept {
    if (out.size() > slot::capacity) return out.size() > max_small_frame ? push_long(out) : push_small(out);
    if (!refresh(bytes_)) return false;
    push_short(out);
    return true;
  }

  /// Where that many bytes lie in one piece.
  [[nodiscard]] std::uint32_t start_for(std::uint32_t length) const noexcept {
    const std::uint32_t to_wrap = bulk_size - bytes_ % bulk_size;
    return length <= to_wrap ? bytes_ : bytes_ + to_wrap;
  }

  void publish_bulk(const frame& out, std::uint32_t position, std::uint32_t area) noexcept {
    slot& target = next_slot();
    const std::uint32_t turn = ++slots_;
    ++burst_start_;
    bulk_frames_ += on_amd_ ? 1 : 0;
    bytes_ = whole_lines(position + out.size());
    std::memcpy(target.bytes.data(), &position, sizeof position);
    publish(target, slot::word_for(turn, out.id, out.size(), area));
  }

  bool push_small(const frame& out) noexcept {
    const std::uint32_t length = whole_lines(out.size());
    const std::uint32_t start = start_for(length);
    if (!has_room(start + length) && !refresh_timed(start + length)) return false;
    claim_bulk(start, length);
    out.copy_to(ring_->bulk.data() + start % bulk_size);
    publish_bulk(out, start, 0);
    // The next frame is likely to be like this one.
    if (has_room(bytes_ + length)) claim_bulk(bytes_, length);
    return true;
  }

  bool push_long(const frame& out) noexcept {
    // The payload starts on a line boundary, where both copies are fastest, with the header before it.
    const auto padding = static_cast<std::uint32_t>(whole_lines(out.header.size()) - out.header.size());
    const std::uint32_t length = whole_lines(padding + out.size());
    const std::uint32_t start = start_for(length);
    if (!has_room(start + length) && !refresh_timed(start + length)) return false;

    const std::uint32_t position = start + padding;
    const bool prepared = start + length / 2 - prepared_from_ < prepared_length_;
    const std::uint32_t area = prepared ? 0 : area_for(start, length);
    std::byte* const target = bulk_area(*ring_, annex_, area) + position % bulk_size;
    const bool uncached = !prepared && out.payload.size() >= least_uncached && distance_.far();
    const bool medium = !prepared && !uncached && length < least_unclaimed();
    if (uncached) {
      copy_bytes(target, out.header.data(), out.header.size());
      copy_around_cache(target + out.header.size(), out.payload.data(), out.payload.size());
      copy_bytes(target + out.size() - out.trailer.size(), out.trailer.data(), out.trailer.size());
    } else {
      if (medium) claim_bulk(start, length);
      out.copy_to(target);
    }
    publish_bulk(out, position, area);
    // The next frame is likely to be like this one.
    if (medium && has_room(bytes_ + length)) claim_bulk(bytes_, length);
    if (!medium) claim_next_slot();
    return true;
  }

  /// What follows a wait is likely to be like what went before it. Writing to its lines now takes them from
  /// the consumer's cache while nobody waits for that. An AMD processor would drop most of so many
  /// prefetches.
  [[gnu::noinline]] void prepare() noexcept {
    const std::uint32_t length = bytes_ - impl::replace(prepared_from_, bytes_);
    const std::uint32_t frames = impl::replace(bulk_frames_, 0);
    prepared_length_ = 0;
    const std::uint32_t most = distance_.far() ? max_prepared_far : max_prepared_near;
    if (length > most || frames > max_prepared_frames) return;
    // Without a gap, the consumer's prefetcher would take the lines back.
    const std::uint32_t start = bytes_ + std::min(std::max(length, least_gap), max_gap);
    // A consumer that lags needs the room more.
    const std::uint32_t end = start + length + bulk_size / 2;
    if (!has_room(end) && !refresh_timed(end)) return;
    prepared_from_ = bytes_ = start;
    prepared_length_ = length;
    std::byte* const bulk = ring_->bulk.data();
    for (std::uint32_t at = 0; at < length; at += cache_line) bulk[(start + at) % bulk_size] = {};
  }

  /// From this length, asking for a frame's lines beforehand costs more than it saves.
  [[nodiscard]] std::uint32_t least_unclaimed() const noexcept {
    return on_amd_ ? least_long_copy : least_long_frame;
  }

  [[nodiscard]] std::uint32_t area_for(std::uint32_t start, std::uint32_t length) const noexcept {
    return annex_ != nullptr && length >= least_annexed ? start / bulk_size % area_count : 0;
  }

  void claim_bulk(std::uint32_t start, std::uint32_t length) const noexcept {
    const std::byte* const bulk = bulk_area(*ring_, annex_, area_for(start, length));
    for (std::uint32_t at = 0; at < length; at += cache_line)
      prefetch_for_write(bulk + (start + at) % bulk_size);
  }

  /// If the consumer has released space, this read is a miss on a line that it wrote.
  [[gnu::noinline]] bool refresh_timed(std::uint32_t bulk_end) noexcept {
    // On other processors, going around the caches has not been seen to pay.
    if (on_amd_) {
      const timed_word seen = timed_load(ring_->released, ring_->producer_closed);
      if (seen.value != released_) distance_.record(seen.took);
    }
    return refresh(bulk_end);
  }

  ring* ring_;
  std::uint32_t slots_ = 0;
  std::uint32_t slots_end_ = 0;  ///< The first turn whose slot is not known to be free.
  std::uint32_t bytes_ = 0;
  bool open_ = true;
  bool on_amd_;
  std::uint64_t released_ = 0;
  /// `slots_` is ahead of it by the short frames pushed since a small one last came from the peer.
  std::uint32_t burst_start_ = 0;
  std::uint32_t bulk_frames_ = 0;    ///< Since the last idle poll. Only AMD processors count them.
  std::uint32_t prepared_from_ = 0;  ///< `bytes_` as that poll left it.
  std::uint32_t prepared_length_ = 0;
  distance_gauge distance_;
  annex* annex_ = nullptr;
};

}  // namespace ucxx::impl::shm
