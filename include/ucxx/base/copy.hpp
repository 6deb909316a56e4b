// Copying a message's bytes, for the sizes at which memcpy is not the fastest way.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include <ucxx/base/cpu.hpp>
#include <ucxx/base/inlining.hpp>
#include <ucxx/base/long_copy.hpp>

namespace ucxx::impl {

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

/// One load and one store, which the compiler neither repeats nor joins with a neighbour's.
template <std::unsigned_integral Word>
UCXX_TRIVIAL inline void copy_word(std::byte* to, const std::byte* from) noexcept {
  Word value;
  std::memcpy(&value, from, sizeof value);
  asm("" : "+r"(value));
  std::memcpy(to, &value, sizeof value);
}

/// For memory that others may be changing. A word takes one load and one store, where `copy_bytes` would make
/// two, and the second could undo another's write.
UCXX_FAST_PATH inline void copy_shared(std::byte* to, const std::byte* from, std::size_t size) noexcept {
  if (!__builtin_constant_p(size)) asm("" : "+r"(to), "+r"(from));  // As in `copy_bytes`.
  if (size == 8) return copy_word<std::uint64_t>(to, from);
  if (size > 8) return copy_bytes(to, from, size);
  if (size == 4) return copy_word<std::uint32_t>(to, from);
  if (size == 2) return copy_word<std::uint16_t>(to, from);
  size == 1 ? copy_word<std::uint8_t>(to, from) : copy_bytes(to, from, size);
}

/// For a destination that is, or should end up, in one of the caches. A Zen 5 is up to a quarter faster with
/// `rep movsb`, but see proto/copy_choice.hpp.
inline void copy_to_cached(std::byte* to, const std::byte* from, std::size_t size) noexcept {
#if defined(__x86_64__) && defined(__OPTIMIZE__)
  if (size >= least_string_copy && this_processor() >= processor::zen5) return copy_as_string(to, from, size);
#endif
  copy_bytes(to, from, size);
}

}  // namespace ucxx::impl
