// The numbers that a field of a config may hold, whether it was set in code or by a variable.
#pragma once

#include <chrono>
#include <concepts>
#include <optional>
#include <type_traits>

#include <ucxx/config.hpp>

namespace ucxx::impl {

struct field_range {
  static constexpr double unbounded = 0x1p64;  ///< Beyond any count or time.

  /// The greatest number below a positive `limit`.
  static constexpr double below(double limit) noexcept { return limit * (1 - 0x1p-53); }

  const char* field = nullptr;  ///< Null if any value will do.
  double (*read)(const config&) = nullptr;
  double least = 0;
  double most = 0;
  const char* accepted = nullptr;  ///< Completes "expected ...", for a value from code.
  bool zero_is_automatic = false;

  /// A NaN is in no range.
  [[nodiscard]] bool admits(const config& chosen) const noexcept {
    if (field == nullptr) return true;
    const double value = read(chosen);
    return (value >= least && value <= most) || (zero_is_automatic && value == 0);
  }
};

/// A time is in seconds, and an empty field counts as 0.
template <auto Field>
double read_field(const config& from) noexcept {
  using type = std::remove_cvref_t<decltype(from.*Field)>;
  if constexpr (std::same_as<type, std::chrono::nanoseconds>) {
    return static_cast<double>((from.*Field).count()) / 1e9;
  } else if constexpr (std::same_as<type, std::optional<unsigned>>) {
    return (from.*Field).value_or(0);
  } else {
    return static_cast<double>(from.*Field);
  }
}

}  // namespace ucxx::impl
