// The few processor instructions that the fast paths want and the standard library does not offer.
#pragma once

#include <cstddef>
#include <cstring>

#include <ucxx/base/inlining.hpp>

namespace ucxx::impl {

inline constexpr std::size_t cache_line = 64;

/// Between two polls: without it, leaving the loop throws away a pipeline full of speculative loads.
inline void relax() noexcept {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Takes a line away from other cores ahead of a write.
inline void prefetch_for_write(const std::byte* line) noexcept {
#if defined(__x86_64__)
  // The builtin becomes a prefetch for reading unless the program is built with -mprfchw.
  asm volatile("prefetchw %0" : : "m"(*line));
#else
  __builtin_prefetch(line, 1);
#endif
}

template <std::size_t Width>
UCXX_FAST_PATH inline void copy_ends(std::byte* to, const std::byte* from, std::size_t size) noexcept {
  std::memcpy(to, from, Width);
  std::memcpy(to + size - Width, from + size - Width, Width);
}

/// memcpy that takes null with a size of 0, and makes no call for the sizes of short messages.
UCXX_FAST_PATH inline void copy_bytes(std::byte* to, const std::byte* from, std::size_t size) noexcept {
  if (size >= 8 && size <= 16) {
    copy_ends<8>(to, from, size);
  } else if (size != 0) {
    std::memcpy(to, from, size);
  }
}

}  // namespace ucxx::impl
