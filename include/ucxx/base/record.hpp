// Structs that travel as they lie in memory.
#pragma once

#include <cstddef>
#include <cstring>
#include <span>

#include <ucxx/base/inlining.hpp>

namespace ucxx::impl {

/// It has no padding, through which this process's memory could leak.
template <class T>
concept plain_record = __has_unique_object_representations(T);

template <plain_record T>
UCXX_TRIVIAL inline std::span<const std::byte> bytes_of(const T& value) noexcept {
  return {reinterpret_cast<const std::byte*>(&value), sizeof value};
}

/// The caller has checked that the bytes are there.
template <plain_record T>
UCXX_TRIVIAL inline T load(std::span<const std::byte> bytes) noexcept {
  T value;
  std::memcpy(static_cast<void*>(&value), bytes.data(), sizeof value);
  return value;
}

}  // namespace ucxx::impl
