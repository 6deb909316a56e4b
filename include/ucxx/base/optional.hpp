// Filling and emptying a std::optional by copying a constant. Each of its own constructors and assignments
// makes an unoptimised build emit about ten functions, for each type.
#pragma once

#include <optional>

#include <ucxx/base/inlining.hpp>

namespace ucxx::impl {

template <class T>
inline constexpr std::optional<T> none{};

template <class T>
UCXX_TRIVIAL constexpr std::optional<T> some(const T& value) noexcept {
  constexpr std::optional<T> blank(std::in_place);
  std::optional<T> filled = blank;
  *filled = value;
  return filled;
}

}  // namespace ucxx::impl
