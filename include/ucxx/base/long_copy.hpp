// Copying kilobytes, on the processors where memcpy is not the fastest way.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include <ucxx/base/cpu.hpp>

namespace ucxx::impl {

using copy_function = void (*)(std::byte* to, const std::byte* from, std::size_t size) noexcept;

/// Between these sizes glibc's memcpy may be `rep movsb`.
inline constexpr std::size_t least_long_copy = 2048;
inline constexpr std::size_t max_vector_copy = std::size_t{1} << 20;

/// From this size, what `rep movsb` saves on a Zen 5 outweighs the time that it takes to start.
inline constexpr std::size_t least_string_copy = std::size_t{5} << 10;

#if defined(__x86_64__)
using half_line = long long __attribute__((vector_size(cache_line / 2)));
using whole_line = long long __attribute__((vector_size(cache_line)));

template <class T>
concept line_vector = std::same_as<T, half_line> || std::same_as<T, whole_line>;

/// All loads come before the stores. Alternating them is as fast on a Zen 5, but half as fast under QEMU.
template <line_vector Part>
[[gnu::always_inline]] inline void copy_two_lines(std::byte* to, const std::byte* from) noexcept {
  struct [[gnu::packed, gnu::may_alias]] unaligned {
    Part value;
  };
  constexpr bool halves = sizeof(Part) < cache_line;
  const auto* in = reinterpret_cast<const unaligned*>(from);
  const Part first = in[0].value;
  const Part second = in[1].value;
  const Part third = halves ? in[2].value : Part{};
  const Part fourth = halves ? in[3].value : Part{};
  // Keeps the compiler from making one memcpy of it all.
  asm volatile("" : : : "memory");
  auto* out = reinterpret_cast<unaligned*>(to);
  out[0].value = first;
  out[1].value = second;
  if constexpr (halves) {
    out[2].value = third;
    out[3].value = fourth;
  }
}

/// For two lines or more. The first and last steps overlap the others, which write whole lines.
template <line_vector Part>
[[gnu::always_inline]] inline void copy_in_steps(std::byte* to, const std::byte* from,
                                                 std::size_t size) noexcept {
  constexpr std::size_t step = 2 * cache_line;
  copy_two_lines<Part>(to, from);
  for (std::size_t at = step - reinterpret_cast<std::uintptr_t>(to) % cache_line; at + step < size;
       at += step)
    copy_two_lines<Part>(to + at, from + at);
  copy_two_lines<Part>(to + size - step, from + size - step);
}

[[gnu::target("avx2")]] inline void copy_in_halves(std::byte* to, const std::byte* from,
                                                   std::size_t size) noexcept {
  copy_in_steps<half_line>(to, from, size);
}

[[gnu::target("avx512f")]] inline void copy_in_lines(std::byte* to, const std::byte* from,
                                                     std::size_t size) noexcept {
  copy_in_steps<whole_line>(to, from, size);
}

/// glibc chooses this instruction or a loop, depending on its version.
inline void copy_as_string(std::byte* to, const std::byte* from, std::size_t size) noexcept {
  asm volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
}
#endif

/// An AMD processor takes up to twice as long with `rep movsb` when the bytes are not in its caches. Whole
/// lines are slower than halves for such bytes too, so only short copies use them.
[[gnu::noinline]] inline void copy_long(std::byte* to, const std::byte* from, std::size_t size) noexcept {
#if defined(__x86_64__) && defined(__OPTIMIZE__)
  if (size < least_string_copy && this_processor() >= processor::zen5) return copy_in_lines(to, from, size);
  if (size <= max_vector_copy && is_amd() && __builtin_cpu_supports("avx2"))
    return copy_in_halves(to, from, size);
#endif
  std::memcpy(to, from, size);
}

}  // namespace ucxx::impl
