// Sharing out the pieces of one copy between two processes, through a single compare-and-swap word.
#pragma once

#include <atomic>
#include <cstdint>

#include <ucxx/base/inlining.hpp>

namespace ucxx::impl {

/// The two sides take pieces from opposite ends, until they meet. A side that is busy elsewhere just takes
/// none. Every access is relaxed: the word only decides who copies a piece, and the frames that follow (ATP,
/// ATS) publish the bytes.
class claim {
 public:
  enum class side : std::uint8_t { front, back };

  static constexpr std::uint64_t max_pieces = (1U << 20) - 1;

  static constexpr std::uint64_t none = UINT64_MAX;

  claim() = default;
  claim(std::atomic<std::uint64_t>& word, std::uint32_t generation, side end) noexcept
      : word_(&word), generation_(generation), in_front_(end == side::front) {}

  /// Starts a new copy, unless the word's previous one has pieces left. The generation keeps a late sender
  /// of that one from taking pieces of this one.
  static claim open(std::atomic<std::uint64_t>& word, std::uint64_t pieces, side end) noexcept {
    std::uint64_t seen = word.load(std::memory_order_relaxed);
    const state old = unpack(seen);
    if (old.front < old.back) return {};
    const state fresh{0, pieces, (old.generation + 1) & generation_mask};
    if (!word.compare_exchange_strong(seen, pack(fresh), std::memory_order_relaxed)) return {};
    return {word, fresh.generation, end};
  }

  UCXX_TRIVIAL explicit operator bool() const noexcept { return word_ != nullptr; }
  [[nodiscard]] UCXX_TRIVIAL std::uint32_t generation() const noexcept { return generation_; }
  /// True also of an empty one, whose holder copies from the start.
  [[nodiscard]] UCXX_TRIVIAL bool is_in_front() const noexcept { return in_front_; }

  /// The index of a piece that is now this side's, or `none`.
  [[nodiscard]] std::uint64_t take() const noexcept {
    std::uint64_t seen = word_->load(std::memory_order_relaxed);
    for (;;) {
      state next = unpack(seen);
      if (next.generation != generation_ || next.front >= next.back) return none;
      const std::uint64_t piece = in_front_ ? next.front++ : --next.back;
      if (word_->compare_exchange_weak(seen, pack(next), std::memory_order_relaxed)) return piece;
    }
  }

  /// Returns the piece last taken. False if the word has moved on to another copy meanwhile.
  [[nodiscard]] bool give_back() const noexcept {
    std::uint64_t seen = word_->load(std::memory_order_relaxed);
    for (;;) {
      state next = unpack(seen);
      if (next.generation != generation_) return false;
      in_front_ ? --next.front : ++next.back;
      if (word_->compare_exchange_weak(seen, pack(next), std::memory_order_relaxed)) return true;
    }
  }

 private:
  struct state {
    std::uint64_t front;
    std::uint64_t back;
    std::uint32_t generation;
  };

  static constexpr std::uint32_t generation_mask = (1U << 24) - 1;

  static constexpr std::uint64_t pack(state now) noexcept {
    return (now.front & max_pieces) | (now.back & max_pieces) << 20 | std::uint64_t{now.generation} << 40;
  }
  static constexpr state unpack(std::uint64_t word) noexcept {
    return {word & max_pieces, word >> 20 & max_pieces, static_cast<std::uint32_t>(word >> 40)};
  }

  std::atomic<std::uint64_t>* word_ = nullptr;
  std::uint32_t generation_ = 0;
  bool in_front_ = true;
};

}  // namespace ucxx::impl
