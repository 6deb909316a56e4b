// One cache line that two peers hand back and forth, with a short frame in it each time.
//
// Between chiplets, a frame in a slot costs two crossings: the producer takes the line from the consumer that
// polls it, and the consumer takes it back. A reply in the line that has just brought the request costs one.
//
// A frame here takes no turn of its ring. It names the turn that it follows, and the consumer looks here
// between seeing a frame in the ring and popping it, so neither can overtake the other.
#pragma once

#include <atomic>
#include <cstdint>
#include <cstring>

#include <ucxx/base/inlining.hpp>
#include <ucxx/base/replace.hpp>
#include <ucxx/transport/shm/consumer.hpp>
#include <ucxx/transport/shm/turnaround.hpp>

namespace ucxx::impl::shm {

/// Its word is a slot's, but for two fields. In place of the area is the side that the frame is for. In place
/// of the turn are the low halves of two: the slots that its sender had filled, and above them those it had
/// read.
class baton {
 public:
  /// The first holds it at the start.
  enum class side : std::uint8_t { first = 1, second = 2 };

  /// Its frames go between those of that ring.
  explicit baton(consumer& in) noexcept : in_(in) {}

  turnaround replies;

  void bind(slot& line, side own) noexcept {
    line_ = &line.first;
    own_ = own;
    is_held_ = own == side::first;
    is_awaited_ = !is_held_;
  }

  [[nodiscard]] UCXX_TRIVIAL bool is_held() const noexcept { return is_held_; }
  /// The peer holds it, or a frame has been put back. Only then can there be one to `pop`.
  [[nodiscard]] UCXX_TRIVIAL bool is_awaited() const noexcept { return is_awaited_; }
  [[nodiscard]] UCXX_TRIVIAL std::uint64_t frames_taken() const noexcept { return taken_; }

  /// It must be held, and the frame must fit a slot.
  void pass(const frame& out, std::uint32_t slots_filled) noexcept {
    replies.note_reply();
    cell& line = *line_;
    const side other = own_ == side::first ? side::second : side::first;
    const std::uint64_t word = slot::word_for(low_half(slots_filled) | in_.slots_begun() << 16, out.id,
                                              out.size(), static_cast<std::uint64_t>(other));
    is_held_ = false;
    is_awaited_ = true;
    out.copy_to(line.body());
    // Release: whoever sees this word sees the frame's bytes, and all that the ring had before it.
    line.word.store(word, std::memory_order_release);
  }

  /// Frames of the ring may be due before it. If none is, `pop` is not empty.
  [[nodiscard]] bool has_come() const noexcept { return is_awaited_ && arrival() != 0; }

  /// Empty unless its frame is the next. It is then `last`.
  consumer::state pop() noexcept {
    const std::uint64_t word = arrival();
    if (word == 0) return consumer::state::empty;
    if (!is_next(word)) return is_early(word) ? consumer::state::empty : consumer::state::corrupt;
    if (low_half(word >> 40) > slot::capacity) [[unlikely]]
      return consumer::state::corrupt;
    if (!impl::replace(is_put_back_, false)) [[likely]] {
      std::memcpy(body_.data(), line_->body(), body_.size());
      word_ = word;
      is_held_ = true;
    }
    is_awaited_ = !is_held_;
    ++taken_;
    return consumer::state::ready;
  }

  /// It is a copy, so that its handler can pass the baton on.
  [[nodiscard]] UCXX_TRIVIAL consumer::item last() const noexcept {
    return {static_cast<std::uint8_t>(word_ >> 32), 0, {body_.data(), low_half(word_ >> 40)}};
  }

  /// Whether the last frame's sender had read that many of our slots. If not, their frames have crossed.
  [[nodiscard]] bool answers(std::uint32_t slots_filled) const noexcept {
    return low_half(word_ >> 16) == low_half(slots_filled);
  }

  [[nodiscard]] bool brought(const consumer::item& popped) const noexcept {
    return popped.body.data() == body_.data();
  }

  /// Makes the last frame the next again.
  void unpop() noexcept {
    is_put_back_ = is_awaited_ = true;
    --taken_;
  }

 private:
  static_assert(slot_count < UINT16_MAX, "half a turn must tell apart the slots in flight");
  UCXX_TRIVIAL static std::uint32_t low_half(std::uint64_t value) noexcept { return value & UINT16_MAX; }

  /// The word of the frame that has come, or 0.
  [[nodiscard]] std::uint64_t arrival() const noexcept {
    if (is_put_back_) [[unlikely]]
      return word_;
    // A plain read would leave the peer a copy, and taking that away would be a second crossing.
    prefetch_for_write(line_->body());
    // Acquire: the frame's bytes were written before its word.
    const std::uint64_t word = line_->word.load(std::memory_order_acquire);
    return word >> 56 == static_cast<std::uint64_t>(own_) ? word : 0;
  }

  [[nodiscard]] bool is_next(std::uint64_t word) const noexcept {
    return low_half(word) == low_half(in_.slots_begun()) && !in_.has_second_cell();
  }

  /// Whether the ring may hold the frames that it follows, which were published before it. If not, its turn
  /// is damaged, and to wait for that would lose its frame without a report.
  [[nodiscard]] bool is_early(std::uint64_t word) const noexcept {
    return low_half(word - in_.slots_begun()) <= slot_count && in_.has_frame();
  }

  bool is_awaited_ = false;
  bool is_held_ = false;
  bool is_put_back_ = false;
  side own_ = side::first;
  cell* line_ = nullptr;
  consumer& in_;
  std::uint64_t taken_ = 0;
  std::uint64_t word_ = 0;
  array<std::byte, slot::capacity> body_{};
};

}  // namespace ucxx::impl::shm
