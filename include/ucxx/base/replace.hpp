// std::exchange and std::swap without their type traits, which take six times as long to compile as the rest.
#pragma once

#include <type_traits>

#include <ucxx/base/inlining.hpp>

namespace ucxx::impl {

/// Returns what `place` held. For pointers, numbers and views.
template <class T>
UCXX_TRIVIAL constexpr T replace(T& place, std::type_identity_t<T> value) noexcept {
  const T old = place;
  place = value;
  return old;
}

template <class T>
UCXX_TRIVIAL constexpr void swap_values(T& a, T& b) noexcept {
  T old = static_cast<T&&>(a);
  a = static_cast<T&&>(b);
  b = static_cast<T&&>(old);
}

}  // namespace ucxx::impl
