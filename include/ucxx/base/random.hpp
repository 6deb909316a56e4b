// Unguessable ids and tokens.
#pragma once

#include <unistd.h>

#include <type_traits>

#include <ucxx/base/error.hpp>

namespace ucxx::impl {

template <class T>
  requires std::is_trivially_copyable_v<T>
T random_value() {
  T value{};
  if (::getentropy(&value, sizeof value) != 0) raise_errno("getentropy");
  return value;
}

}  // namespace ucxx::impl
