// Copying a message's bytes, for the sizes at which memcpy is not the fastest way.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include <ucxx/base/cpu.hpp>
#include <ucxx/base/inlining.hpp>

namespace ucxx::impl {

/// Between these sizes glibc's memcpy is `rep movsb`.
inline constexpr std::size_t least_long_copy = 2048;
inline constexpr std::size_t max_vector_copy = std::size_t{1} << 20;

#if defined(__x86_64__)
using half_line = long long __attribute__((vector_size(cache_line / 2)));

[[gnu::target("avx2")]] inline half_line load_half_line(const std::byte* from) noexcept {
  half_line value;
  std::memcpy(&value, from, sizeof value);
  // Keeps the compiler from making one memcpy of it all, and from moving the load.
  asm volatile("" : "+x"(value) : : "memory");
  return value;
}

/// All loads come before the stores. Taking turns is as fast on a Zen 5, but takes twice as long under QEMU.
[[gnu::target("avx2")]] inline void copy_two_lines(std::byte* to, const std::byte* from) noexcept {
  constexpr std::size_t half = sizeof(half_line);
  const std::array parts{load_half_line(from), load_half_line(from + half), load_half_line(from + 2 * half),
                         load_half_line(from + 3 * half)};
#pragma GCC unroll 4
  for (const half_line part : parts) {
    std::memcpy(to, &part, half);
    to += half;
  }
}

/// For two lines or more. The first and last steps overlap the others, which write whole lines.
[[gnu::target("avx2")]] inline void copy_in_vectors(std::byte* to, const std::byte* from,
                                                    std::size_t size) noexcept {
  constexpr std::size_t step = 2 * cache_line;
  copy_two_lines(to, from);
  for (std::size_t at = step - reinterpret_cast<std::uintptr_t>(to) % cache_line; at + step < size;
       at += step)
    copy_two_lines(to + at, from + at);
  copy_two_lines(to + size - step, from + size - step);
}
#endif

/// A Zen 3 takes up to twice as long with `rep movsb` when the bytes are not in its core's cache.
[[gnu::noinline]] inline void copy_long(std::byte* to, const std::byte* from, std::size_t size) noexcept {
#if defined(__x86_64__) && defined(__OPTIMIZE__)
  if (size <= max_vector_copy && is_amd() && __builtin_cpu_supports("avx2"))
    return copy_in_vectors(to, from, size);
#endif
  std::memcpy(to, from, size);
}

template <std::size_t Width>
UCXX_TRIVIAL inline void copy_ends(std::byte* to, const std::byte* from, std::size_t size) noexcept {
  std::memcpy(to, from, Width);
  std::memcpy(to + size - Width, from + size - Width, Width);
}

/// memcpy that takes null with a size of 0, and makes no call for the sizes of short messages.
UCXX_FAST_PATH inline void copy_bytes(std::byte* to, const std::byte* from, std::size_t size) noexcept {
  // Hides the buffers' lengths. GCC would warn of each branch that is too long for one, though none is taken.
  if (!__builtin_constant_p(size)) asm("" : "+r"(to), "+r"(from));
  if (size >= 8 && size <= 16) [[likely]] {
    copy_ends<8>(to, from, size);
  } else if (size > cache_line) {
    size >= least_long_copy ? copy_long(to, from, size) : void(std::memcpy(to, from, size));
  } else if (size > 16) {
    size > 32 ? copy_ends<32>(to, from, size) : copy_ends<16>(to, from, size);
  } else if (size >= 4) {
    copy_ends<4>(to, from, size);
  } else if (size != 0) {
    copy_ends<1>(to, from, size);
    to[size / 2] = from[size / 2];
  }
}

}  // namespace ucxx::impl
