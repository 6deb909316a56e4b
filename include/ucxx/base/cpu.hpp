// The few processor instructions that the fast paths want and the standard library does not offer.
#pragma once

#include <cstddef>

namespace ucxx::impl {

inline constexpr std::size_t cache_line = 64;

inline bool is_amd() noexcept {
#if defined(__x86_64__)
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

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

}  // namespace ucxx::impl
