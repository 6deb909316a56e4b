// Reads sizes, times, bandwidths and switches from trimmed text. Each parser stores its result and returns
// true, or returns false for text that is malformed, negative or too large.
#pragma once

#include <charconv>
#include <chrono>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include <ucxx/base/spelling.hpp>

namespace ucxx::impl {

/// Removes a leading number, and the blanks after it, from `text`.
inline bool take_number(std::string_view& text, double& value) noexcept {
  // from_chars, which no locale affects, would also take a minus sign, "nan" and "inf".
  if (text.find_first_of(".0123456789") != 0) return false;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  text = trim(text.substr(static_cast<std::size_t>(end - text.data())));
  return error == std::errc{};
}

/// Removes a leading K, M, G, T or P (or Ki, Mi, ...) from `unit`, and returns that power of 1024, else 1.
constexpr double take_multiplier(std::string_view& unit) noexcept {
  double multiplier = 1;
  for (const char prefix : std::string_view("kmgtp")) {
    multiplier *= 1024;
    if (unit.empty() || lower_case(unit[0]) != prefix) continue;
    unit.remove_prefix(unit.size() > 1 && lower_case(unit[1]) == 'i' ? 2 : 1);
    return multiplier;
  }
  return 1;
}

/// 8192, 8k, 8KB, 8 KiB, 1.5M.
inline bool parse_size(std::string_view text, std::uint64_t& bytes) noexcept {
  double value = 0;
  if (!take_number(text, value)) return false;
  const double multiplier = take_multiplier(text);
  value *= multiplier;
  if (!(text.empty() || same_word(text, "b")) || value >= 0x1p64) return false;
  bytes = static_cast<std::uint64_t>(value);
  // 0.1K is rounded down, but 1.5 bytes has surely lost its unit.
  return multiplier > 1 || static_cast<double>(bytes) == value;
}

/// 5800MBs, 12GB/s, 100Gbps. As in UCX, B is bytes, b is bits, and the prefixes are powers of 1024.
inline bool parse_bandwidth(std::string_view text, double& bytes_per_second) noexcept {
  double value = 0;
  if (!take_number(text, value)) return false;
  value *= take_multiplier(text);
  if (!one_of(text, "bs, b/s, bps") || value >= 0x1p64) return false;
  bytes_per_second = text[0] == 'b' ? value / 8 : value;
  return true;
}

/// 500ms, 2s, 1.5m, inf. A bare number is seconds.
inline bool parse_time(std::string_view text, std::chrono::nanoseconds& time) noexcept {
  if (same_word(text, "inf")) {
    time = std::chrono::nanoseconds::max();
    return true;
  }
  double value = 0;
  if (!take_number(text, value)) return false;
  if (text.empty() || one_of(text, "s, sec"))
    value *= 1e9;
  else if (one_of(text, "m, min"))
    value *= 60e9;
  else if (same_word(text, "h"))
    value *= 3600e9;
  else if (same_word(text, "ms"))
    value *= 1e6;
  else if (same_word(text, "us"))
    value *= 1e3;
  else if (!same_word(text, "ns"))
    return false;
  if (value >= 0x1p63) return false;
  time = std::chrono::nanoseconds(static_cast<std::int64_t>(value));
  return true;
}

/// 1, 2.5, 2.5%.
inline bool parse_percentage(std::string_view text, double& percent) noexcept {
  return take_number(text, percent) && (text.empty() || text == "%");
}

inline bool parse_count(std::string_view text, unsigned& count) noexcept {
  double value = 0;
  if (text.find_first_not_of("0123456789") != std::string_view::npos || !take_number(text, value))
    return false;
  if (value > UINT_MAX) return false;
  count = static_cast<unsigned>(value);
  return true;
}

constexpr bool parse_switch(std::string_view text, bool& on) noexcept {
  on = one_of(text, "y, yes, on, true, 1");
  return on || one_of(text, "n, no, off, false, 0");
}

}  // namespace ucxx::impl
