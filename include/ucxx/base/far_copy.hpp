// Copying bytes that are not in this core's cache.
#pragma once

#include <cstddef>
#include <cstring>

#include <ucxx/base/copy.hpp>
#include <ucxx/base/cpu.hpp>

namespace ucxx::impl {

/// Below this, a copy is over before asking ahead has paid.
inline constexpr std::size_t least_far_copy = std::size_t{64} << 10;

/// memcpy that asks for the lines of both sides well ahead.
inline void copy_with_prefetch(std::byte* to, const std::byte* from, std::size_t size) noexcept {
  constexpr std::size_t ahead = 2048;
  std::size_t done = 0;
  for (; done + ahead < size; done += cache_line) {
    __builtin_prefetch(from + done + ahead);
    prefetch_for_write(to + done + ahead);
    std::memcpy(to + done, from + done, cache_line);
  }
  std::memcpy(to + done, from + done, size - done);
}

/// For bytes in memory or in another core's cache. A Skylake server copies those a quarter faster with
/// prefetching than with memcpy, and those in its own cache a third slower. On other processors it has not
/// been measured.
inline void copy_far(std::byte* to, const std::byte* from, std::size_t size) noexcept {
#if defined(__x86_64__)
  if (size >= least_far_copy && (__builtin_cpu_is("skylake-avx512") || __builtin_cpu_is("cascadelake")))
    return copy_with_prefetch(to, from, size);
#endif
  copy_bytes(to, from, size);
}

}  // namespace ucxx::impl
