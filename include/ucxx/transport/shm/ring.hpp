// A single-producer, single-consumer ring of frames in memory that two processes share.
//
// Each frame takes one slot: a cache line whose first word says whose turn it is, how long the frame is and
// what its id is. A short frame lies in the same line, so it costs the consumer one cache miss. A longer one
// lies in the bulk area, and the slot holds its position.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <chrono>

#include <ucxx/base/cpu.hpp>
#include <ucxx/transport/types.hpp>

namespace ucxx::impl::shm {

inline constexpr std::uint32_t slot_count = 1024;
inline constexpr std::uint32_t bulk_size = 256 * 1024;
inline constexpr std::uint32_t max_frame = 60 * 1024;
/// The consumer hands space back in steps, which keeps the line that holds the count mostly still.
inline constexpr std::uint32_t release_fraction = 8;

/// A thousand times what a store takes to leave a processor. An interrupt or a context switch only hastens it.
inline constexpr std::chrono::nanoseconds store_delay = std::chrono::microseconds(250);

// A frame can waste its own length at the wrap. Even so it fits once the consumer has caught up.
static_assert(2 * (max_frame + 2 * cache_line) <= bulk_size - bulk_size / release_fraction);

struct alignas(cache_line) slot {
  static constexpr std::uint32_t capacity = cache_line - sizeof(std::uint64_t);

  std::atomic<std::uint64_t> word;  ///< Turn in bits 0-31, frame id in 32-39, frame size in 40-63.
  std::array<std::byte, capacity> bytes;
};

/// All zeros is the initial state. Processors fetch lines in pairs, hence 128 bytes between writers.
struct ring {
  alignas(128) std::atomic<std::uint32_t> consumer_parked;   ///< It wants the doorbell for the next frame.
  alignas(128) std::atomic<std::uint32_t> producer_waiting;  ///< It wants the doorbell when there is room.
  alignas(128) std::atomic<std::uint64_t> released;          ///< Slots in bits 0-31, bulk bytes in 32-63.
  alignas(128) std::atomic<std::uint32_t> producer_closed;
  alignas(128) std::array<std::atomic<std::uint64_t>, 256> claims;
  alignas(4096) std::array<slot, slot_count> slots;
  alignas(4096) std::array<std::byte, bulk_size> bulk;
};

static_assert(sizeof(slot) == cache_line && sizeof(ring) == 4096 + slot_count * cache_line + bulk_size);
static_assert(std::atomic<std::uint64_t>::is_always_lock_free, "another process cannot share a lock");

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
/// which halves the message rate. So both sides can miss each other while that store is still on its way out
/// of the processor. The sleeper covers that moment by looking again after `store_delay`.
UCXX_FAST_PATH inline bool take_wake_request(std::atomic<std::uint32_t>& flag) noexcept {
  // Keeps the compiler from loading the flag first, which would leave a gap as long as any preemption.
  std::atomic_signal_fence(std::memory_order_seq_cst);
  // The exchange makes one doorbell serve one sleep. Release: whoever it wakes sees what we published.
  return flag.load(std::memory_order_relaxed) != 0 && flag.exchange(0, std::memory_order_release) != 0;
}

class producer {
 public:
  explicit producer(ring& shared) noexcept : ring_(&shared) {}

  /// False if there is no room. The caller then checks `must_wake`.
  UCXX_FAST_PATH bool push(const frame& out) noexcept {
    if (out.size() > slot::capacity) return push_bulk(out);
    if (!has_slot() && !refresh(bytes_)) [[unlikely]]
      return false;
    slot& target = next_slot();
    out.copy_to(target.bytes.data());
    publish(target, out);
// In a burst, this has the next lines arrive side by side and not one after the other.
claim_slot(slots_ + prefetch_distance);
return true;
  }

  [[nodiscard]] UCXX_FAST_PATH bool must_wake() const noexcept {
    return take_wake_request(ring_->consumer_parked);
  }

  /// For a send that is likely soon: the line then comes back from the consumer while the frame is being made.
  void expect_push() const noexcept { claim_slot(slots_); }

  [[nodiscard]] bool request_wake() const noexcept { return raise_wake_request(ring_->producer_waiting); }

/// Whether the consumer has made room since `push` last looked.
  [[nodiscard]] bool has_news() const noexcept {
    // Relaxed: `refresh` acquires it again before any space is reused.
    return ring_->released.load(std::memory_order_relaxed) != released_;
  }

  [[nodiscard]] ring& shared() const noexcept { return *ring_; }

 private:
  /// Frames up to this size are mostly latency, which owning their lines in advance cuts by a third.
  static constexpr std::uint32_t prefetch_limit = 1024;

  static constexpr std::uint32_t prefetch_distance = 4;

static constexpr std::uint32_t whole_lines(std::size_t size) noexcept {
    return static_cast<std::uint32_t>((size + cache_line - 1) & ~(cache_line - 1));
  }

  [[nodiscard]] slot& next_slot() const noexcept { return ring_->slots[slots_ % slot_count]; }

  void claim_slot(std::uint32_t turn) const noexcept {
    prefetch_for_write(ring_->slots[turn % slot_count].bytes.data());
  }

  [[nodiscard]] bool has_slot() const noexcept {
    return slots_ - static_cast<std::uint32_t>(released_) < slot_count;
  }

  [[nodiscard]] bool has_room(std::uint32_t bulk_end) const noexcept {
    return has_slot() && bulk_end - static_cast<std::uint32_t>(released_ >> 32) <= bulk_size;
  }

  bool refresh(std::uint32_t bulk_end) noexcept {
    // Acquire: the consumer has finished reading the space that we are about to overwrite.
    released_ = ring_->released.load(std::memory_order_acquire);
    return has_room(bulk_end);
  }

  UCXX_FAST_PATH void publish(slot& target, const frame& out) noexcept {
    // Release: the consumer that sees this turn sees the frame's bytes.
    target.word.store(++slots_ | std::uint64_t{out.id} << 32 | out.size() << 40, std::memory_order_release);
  }

  /// By value, so that the short path need not lay a frame out in memory for it.
  [[gnu::noinline, gnu::flatten]] bool push_bulk(const frame out) noexcept {
    // The payload starts on a line boundary, where both copies are fastest, and the header just before it.
    const auto padding = static_cast<std::uint32_t>(whole_lines(out.header.size()) - out.header.size());
    const std::uint32_t length = whole_lines(padding + out.size());
    const std::uint32_t to_wrap = bulk_size - bytes_ % bulk_size;
    const std::uint32_t start = length <= to_wrap ? bytes_ : bytes_ + to_wrap;
    if (!has_room(start + length) && !refresh(start + length)) return false;

    const std::uint32_t position = start + padding;
    out.copy_to(&ring_->bulk[position % bulk_size]);
    std::memcpy(next_slot().bytes.data(), &position, sizeof position);
    publish(next_slot(), out);
    bytes_ = start + length;

    if (length <= prefetch_limit && has_room(bytes_ + length)) {
      for (std::uint32_t at = 0; at < length; at += cache_line) {
        prefetch_for_write(&ring_->bulk[(bytes_ + at) % bulk_size]);
      }
    }
    return true;
  }

  ring* ring_;
  std::uint32_t slots_ = 0;
  std::uint32_t bytes_ = 0;
  std::uint64_t released_ = 0;
};

class consumer {
 public:
  enum class state : std::uint8_t { empty, ready, corrupt };

  struct item {
    std::uint8_t id;
    const_bytes body;
  };

  explicit consumer(ring& shared) noexcept : ring_(&shared) {}

  [[nodiscard]] bool has_frame() const noexcept {
    // Relaxed: `pop` acquires the word again before the frame is read.
    return static_cast<std::uint32_t>(next_slot().word.load(std::memory_order_relaxed)) == slots_ + 1;
  }

  /// The frame stays in the ring until `release`.
  state pop(item& out) noexcept {
    const slot& source = next_slot();
    // Acquire: the frame's bytes were written before its turn.
    const std::uint64_t word = source.word.load(std::memory_order_acquire);
    if (static_cast<std::uint32_t>(word) != slots_ + 1) return state::empty;
    const auto size = static_cast<std::uint32_t>(word >> 40);
    out = {static_cast<std::uint8_t>(word >> 32), {source.bytes.data(), size}};
    if (size > slot::capacity) {
      std::uint32_t position = 0;
      std::memcpy(&position, source.bytes.data(), sizeof position);
      if (size > max_frame || position % bulk_size + size > bulk_size) [[unlikely]]
        return state::corrupt;
      out.body = {&ring_->bulk[position % bulk_size], size};
      bytes_ = position + size;
    }
    ++slots_;
    return state::ready;
  }

  /// Gives back the frames popped so far, if they make a step. Says whether to ring the producer's doorbell.
  [[nodiscard]] bool release() noexcept {
    if (slots_ - released_slots_ < slot_count / release_fraction &&
        bytes_ - released_bytes_ < bulk_size / release_fraction) {
      return false;
    }
    released_slots_ = slots_;
    released_bytes_ = bytes_;
    // Release: our reads of those frames end before the producer overwrites them.
    ring_->released.store(slots_ | std::uint64_t{bytes_} << 32, std::memory_order_release);
    return take_wake_request(ring_->producer_waiting);
  }

  [[nodiscard]] bool request_wake() const noexcept { return raise_wake_request(ring_->consumer_parked); }

  void withdraw_wake_request() const noexcept {
    // Relaxed: a producer that sees it late only rings once too often.
    ring_->consumer_parked.store(0, std::memory_order_relaxed);
  }

  [[nodiscard]] std::uint32_t frames_popped() const noexcept { return slots_; }
  [[nodiscard]] ring& shared() const noexcept { return *ring_; }

 private:
  [[nodiscard]] const slot& next_slot() const noexcept { return ring_->slots[slots_ % slot_count]; }

  ring* ring_;
  std::uint32_t slots_ = 0;
  std::uint32_t bytes_ = 0;
  std::uint32_t released_slots_ = 0;
  std::uint32_t released_bytes_ = 0;
};

}  // namespace ucxx::impl::shm
