// A single-producer, single-consumer ring of frames in memory that two processes share.
//
// Each frame has a slot: a cache line whose first word says whose turn it is, how long the frame is and
// what its id is. A short frame lies in the same line, so it costs the consumer one cache miss, and two of
// the shortest may share a slot. A wide one runs on over the next few slots, and takes their turns. Any other
// lies in a bulk area, and the slot holds its position. baton.hpp has a way round the ring for short replies.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>

#include <ucxx/base/array.hpp>
#include <ucxx/base/cpu.hpp>

namespace ucxx::impl::shm {

inline constexpr std::uint32_t slot_count = 1024;
inline constexpr std::uint32_t bulk_size = 256 * 1024;
inline constexpr std::uint32_t area_count = 8;  ///< The ring's own, and those of an annex.
inline constexpr std::uint32_t max_frame = 60 * 1024;
/// The consumer hands space back in steps, which keeps the line that holds the count mostly still.
inline constexpr std::uint32_t release_fraction = 8;

/// A thousand times what a store takes to leave a processor. An interrupt or a context switch only hastens
/// it.
inline constexpr std::chrono::nanoseconds store_delay = std::chrono::microseconds(250);

/// A frame up to this long costs cache misses rather than copying, so its receiver claims the lines for a
/// reply like it at once.
inline constexpr std::uint32_t max_small_frame = 512;
/// A frame shorter than this is over before the processor's prefetcher has got going, so its lines are
/// asked for all at once.
inline constexpr std::uint32_t least_long_frame = 8192;

/// How far the consumer's prefetcher reads on past a frame, and so the longest gap left before the next.
inline constexpr std::uint32_t max_gap = 4096;

// A frame can waste its own length at the wrap. Even so it fits once the consumer has caught up.
static_assert(max_gap + 2 * (max_frame + 2 * cache_line) <= bulk_size - bulk_size / release_fraction);

/// Half of a slot. Only the first half of a slot is sure to begin with a word.
struct alignas(cache_line / 2) cell {
  static constexpr std::uint32_t capacity = cache_line / 2 - sizeof(std::uint64_t);

  /// Turn in bits 0-31, frame id in 32-39, frame size in 40-55, bulk area in 56-63.
  std::atomic<std::uint64_t> word;
  array<std::byte, capacity> bytes;

  /// `bytes`, but as the start of a frame that may run on past them.
  UCXX_TRIVIAL std::byte* body() noexcept { return reinterpret_cast<std::byte*>(this) + sizeof word; }
};

struct alignas(cache_line) slot {
  static constexpr std::uint32_t capacity = cache_line - sizeof(std::uint64_t);

  UCXX_TRIVIAL static constexpr std::uint64_t word_for(std::uint32_t turn, std::uint8_t id, std::size_t size,
                                                       std::uint64_t area = 0) noexcept {
    return turn | std::uint64_t{id} << 32 | size << 40 | area << 56;
  }

  /// In place of an area, for a frame that takes one cell. If that is the first, the second's word is 0 until
  /// the next frame comes there, with the same turn. It stays 0 if that frame goes to the next slot.
  static constexpr std::uint32_t half = 0xFE;
  /// In place of an area, for a wide frame.
  static constexpr std::uint32_t wide = 0xFF;
  /// Beyond four slots, the bulk area is faster for a stream.
  static constexpr std::uint32_t max_wide = 4 * cache_line - sizeof(std::uint64_t);
  /// For the first frame after a receive, whose later lines the consumer then fetches along with its first.
  static constexpr std::uint32_t max_lone_wide = 8 * cache_line - sizeof(std::uint64_t);

  UCXX_TRIVIAL static constexpr std::uint32_t width_for(std::size_t size) noexcept {
    return static_cast<std::uint32_t>((sizeof(std::uint64_t) + size + cache_line - 1) / cache_line);
  }

  /// What stands in place of an area, for a frame that lies in so many cells.
  UCXX_TRIVIAL static constexpr std::uint32_t mark_for(std::uint32_t cells) noexcept {
    if (cells == 1) return half;
    return cells > 2 ? wide : 0;
  }

  cell first;
  cell second;
};

/// All zeros is the initial state. Processors fetch lines in pairs, hence 128 bytes between writers.
struct ring {
  alignas(128) std::atomic<std::uint32_t> consumer_parked;   ///< It wants the doorbell for the next frame.
  alignas(128) std::atomic<std::uint32_t> producer_waiting;  ///< It wants the doorbell when there is room.
  alignas(128) std::atomic<std::uint64_t> released;          ///< Slots in bits 0-31, bulk bytes in 32-63.
  alignas(128) std::atomic<std::uint32_t> producer_closed;
  alignas(128) array<std::atomic<std::uint64_t>, 256> claims;
  alignas(128) std::atomic<std::uint32_t> annex_mapped;  ///< By the consumer. An older one leaves it 0.
  std::atomic<std::uint32_t> takes_wide;                 ///< Likewise.
  std::atomic<std::uint32_t> takes_halves;               ///< Likewise.
  std::atomic<std::uint32_t> takes_lone_wide;            ///< Likewise.
  std::atomic<std::uint64_t> baton_file;                 ///< Likewise: the file whose baton it watches.
  std::atomic<std::uint32_t> producer_far;  ///< Its long frames bypass the caches. An older one leaves it 0.
  alignas(128) std::atomic<std::uint64_t> pulse;  ///< The producer changes it now and then.
  alignas(128) slot baton;                        ///< Used only in a file's first ring.
  alignas(4096) array<slot, slot_count> slots;
  alignas(4096) array<std::byte, bulk_size> bulk;

  UCXX_TRIVIAL slot& slot_of(std::uint32_t turn) noexcept {
    // In bytes, so that the compiler finds a later slot with one addition and one mask.
    constexpr std::uint32_t slot_size = sizeof(slot);
    const std::uint32_t offset = turn * slot_size % (slot_count * slot_size);
    return *reinterpret_cast<slot*>(reinterpret_cast<std::byte*>(slots.data()) + offset);
  }
};

/// More bulk areas, for a producer to take in turn. On AMD processors a write costs more while the consumer's
/// own cache still holds the line, and together these are larger than that cache. Positions run on as in one
/// area, so no more is in flight.
struct annex {
  alignas(4096) array<array<std::byte, bulk_size>, area_count - 1> areas;
};

/// `more` may be null for area 0.
inline std::byte* bulk_area(ring& own, annex* more, std::uint32_t area) noexcept {
  return area == 0 ? own.bulk.data() : more->areas[area - 1].data();
}

static_assert(sizeof(slot) == cache_line && sizeof(ring) == 4096 + slot_count * cache_line + bulk_size);
static_assert(std::atomic<std::uint64_t>::is_always_lock_free, "another process cannot share a lock");

constexpr std::uint32_t whole_lines(std::size_t size) noexcept {
  return static_cast<std::uint32_t>((size + cache_line - 1) & ~(cache_line - 1));
}

/// Returns false if the flag was up already. The caller then looks for work once more.
inline bool raise_wake_request(std::atomic<std::uint32_t>& flag) noexcept {
  const bool raised = flag.exchange(1, std::memory_order_relaxed) == 0;
  // The flag is visible to the other side before we look for what that has published.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  return raised;
}

/// Lowers a flag that the other side raised before it slept, and says whether to ring its doorbell.
///
/// No fence comes between the caller's store and this load: it would make each send wait for its cache line,
/// which costs up to half the message rate. So both sides can miss each other while that store is still on
/// its way out of the processor. The sleeper covers that moment by looking again after `store_delay`.
UCXX_FAST_PATH inline bool take_wake_request(std::atomic<std::uint32_t>& flag) noexcept {
  // Keeps the compiler from loading the flag first, which would leave a gap as long as any preemption.
  std::atomic_signal_fence(std::memory_order_seq_cst);
  // The exchange makes one doorbell serve one sleep. Release: whoever it wakes sees what we published.
  return flag.load(std::memory_order_relaxed) != 0 && flag.exchange(0, std::memory_order_release) != 0;
}

}  // namespace ucxx::impl::shm
