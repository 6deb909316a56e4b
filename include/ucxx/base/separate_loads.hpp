// Reading what has only just been written. A load that spans two such stores waits until every earlier store
// has reached the cache, and after a send those include stores to lines that the peer holds.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

#include <ucxx/base/copy.hpp>

namespace ucxx::impl {

template <class T>
concept scalar = std::is_scalar_v<T>;

/// Keeps the compiler from loading the value together with its neighbour.
template <scalar T>
UCXX_TRIVIAL inline T load_separately(T value) noexcept {
  asm("" : "+r"(value));
  return value;
}

UCXX_FAST_PATH inline std::span<const std::byte> load_separately(
    const std::span<const std::byte>& bytes) noexcept {
  return {load_separately(bytes.data()), load_separately(bytes.size())};
}

/// Copies a header whose fields are in order of falling width, with no load that spans two of them.
UCXX_FAST_PATH inline void copy_header(std::byte* to, std::span<const std::byte> header) noexcept {
  const std::byte* const from = header.data();
  const std::size_t size = header.size();
  if (size <= 16 || size > cache_line) return copy_bytes(to, from, size);
  std::size_t at = 0;
  for (; at + 8 <= size; at += 8) copy_word<std::uint64_t>(to + at, from + at);
  if (size % 8 >= 4) {
    copy_word<std::uint32_t>(to + at, from + at);
    at += 4;
  }
  for (; at < size; at = load_separately(at + 1)) to[at] = from[at];
}

}  // namespace ucxx::impl
