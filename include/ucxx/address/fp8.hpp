// The one-byte floating-point numbers of address format v2.
#pragma once

#include <bit>
#include <cstdint>

namespace ucxx::inline v1 {

/// A code is four bits of fraction above four bits of exponent, with no sign, and covers the values from
/// 2^min_log2 up to 2^max_log2. Both directions work on a double's bits, because constant evaluation
/// refuses arithmetic on infinities and NaNs.
class fp8_range {
 public:
  constexpr fp8_range(unsigned min_log2, unsigned max_log2) noexcept
      : offset_(double_bias + min_log2 - 1), max_exponent_(max_log2 - min_log2) {}

  /// Truncates. Smaller values become the minimum and, as in UCX, larger ones half the maximum.
  [[nodiscard]] constexpr std::uint8_t pack(double value) const noexcept {
    const std::uint64_t magnitude = std::bit_cast<std::uint64_t>(value) << 1 >> 1;
    const std::uint64_t exponent = magnitude >> exponent_shift;
    const std::uint64_t fraction = (magnitude >> fraction_shift) & nibble;
    if (magnitude == 0) return code(0, 0);
    if (exponent == double_special) return code(fraction, special);
    if (exponent <= offset_) return code(0, 1);
    if (exponent - offset_ > max_exponent_) return code(0, max_exponent_);
    return code(fraction, exponent - offset_);
  }

  [[nodiscard]] constexpr double unpack(std::uint8_t packed) const noexcept {
    const std::uint64_t fraction = packed >> 4;
    std::uint64_t exponent = packed & nibble;
    if (exponent == special) {
      exponent = double_special;
    } else if (exponent != 0) {
      exponent += offset_;
    }
    return std::bit_cast<double>(exponent << exponent_shift | fraction << fraction_shift);
  }

 private:
  static constexpr std::uint64_t nibble = 0xF;
  static constexpr std::uint64_t special = 0xF;  // The exponent of infinity and NaN.
  static constexpr std::uint64_t double_special = 0x7FF;
  static constexpr std::uint64_t double_bias = 1023;
  static constexpr int exponent_shift = 52;
  static constexpr int fraction_shift = 48;

  static constexpr std::uint8_t code(std::uint64_t fraction, std::uint64_t exponent) noexcept {
    return static_cast<std::uint8_t>(fraction << 4 | exponent);
  }

  std::uint64_t offset_;  // A double's exponent field minus the code's.
  std::uint64_t max_exponent_;
};

inline constexpr fp8_range fp8_overhead{0, 12};    ///< Nanoseconds.
inline constexpr fp8_range fp8_latency{4, 17};     ///< Nanoseconds.
inline constexpr fp8_range fp8_bandwidth{29, 42};  ///< Bytes per second.

}  // namespace ucxx::inline v1
