// Which processor this is, and the few of its instructions that the standard library does not offer.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ucxx::impl {

inline constexpr std::size_t cache_line = 64;

inline bool is_amd() noexcept {
#if defined(__x86_64__)
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

/// The kinds of processor that are tuned for differently, with AMD's in order of age.
enum class processor : std::uint8_t {
  other,
  zen3,  ///< And AMD's earlier ones.
  zen4,  ///< Its `prefetch_for_write` does not take a line that another core has read.
  zen5,  ///< And AMD's later ones. They move a whole line at a time.
};

inline processor this_processor() noexcept {
#if defined(__x86_64__)
  if (!is_amd()) return processor::other;
  // g++ 12 does not know their names, only the instructions that came with each.
  if (!__builtin_cpu_supports("avx512f")) return processor::zen3;
  return __builtin_cpu_supports("avx512vp2intersect") ? processor::zen5 : processor::zen4;
#else
  return processor::other;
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
