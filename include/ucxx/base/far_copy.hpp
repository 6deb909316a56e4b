// Copying bytes that are not in this core's cache, or should not end up there.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <span>

#include <ucxx/base/array.hpp>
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

#if defined(__x86_64__)
// These two take whole lines of the destination, and store them around the cache.

inline void stream_quarters(std::byte* to, const std::byte* from, std::size_t size) noexcept {
  using part = long long __attribute__((vector_size(cache_line / 4)));
  for (std::size_t line = 0; line < size; line += cache_line) {
    for (std::size_t at = line; at < line + cache_line; at += sizeof(part)) {
      part value;
      std::memcpy(&value, from + at, sizeof value);
      asm volatile("movntdq %1, %0" : "=m"(*reinterpret_cast<part*>(to + at)) : "x"(value));
    }
  }
}

[[gnu::target("avx512f")]] inline void stream_lines(std::byte* to, const std::byte* from,
                                                    std::size_t size) noexcept {
  for (std::size_t at = 0; at < size; at += cache_line) {
    whole_line value;
    std::memcpy(&value, from + at, sizeof value);
    asm volatile("vmovntdq %1, %0" : "=m"(*reinterpret_cast<whole_line*>(to + at)) : "v"(value));
  }
}
#endif

/// For whole lines of the destination. `end_streaming` must follow.
inline void stream_out(std::byte* to, const std::byte* from, std::size_t size) noexcept {
#if defined(__x86_64__)
  (this_processor() >= processor::zen5 ? stream_lines : stream_quarters)(to, from, size);
#else
  copy_bytes(to, from, size);
#endif
}

inline void end_streaming() noexcept {
#if defined(__x86_64__)
  // Those stores are weakly ordered, and must come before whichever store tells another core of the bytes.
  asm volatile("sfence" : : : "memory");
#endif
}

/// memcpy by way of memory, and not of this core's cache.
[[gnu::noinline]] inline void copy_around_cache(std::byte* to, const std::byte* from,
                                                std::size_t size) noexcept {
  const std::size_t head = std::min(-reinterpret_cast<std::uintptr_t>(to) % cache_line, size);
  const std::size_t end = size - (size - head) % cache_line;
  copy_bytes(to, from, head);
  stream_out(to + head, from + head, end - head);
  end_streaming();
  copy_bytes(to + end, from + end, size - end);
}

/// The same for several parts in a row. It overwrites the rest of their first and last lines, as an ordinary
/// store to either would have to wait for the line.
[[gnu::noinline]] inline void gather_around_cache(
    std::byte* to, std::initializer_list<std::span<const std::byte>> parts) noexcept {
  std::size_t filled = reinterpret_cast<std::uintptr_t>(to) % cache_line;
  alignas(cache_line) array<std::byte, cache_line> line{};
  to -= filled;
  for (const std::span<const std::byte>& part : parts) {
    const std::size_t head = std::min(-filled % cache_line, part.size());
    copy_bytes(line.data() + filled, part.data(), head);
    filled += head;
    if (filled % cache_line != 0) continue;
    stream_out(to, line.data(), filled);
    const std::size_t end = part.size() - (part.size() - head) % cache_line;
    stream_out(to + filled, part.data() + head, end - head);
    to += filled + end - head;
    filled = part.size() - end;
    copy_bytes(line.data(), part.data() + end, filled);
  }
  stream_out(to, line.data(), filled != 0 ? cache_line : 0);
  end_streaming();
}

inline constexpr std::uint64_t least_overflowing = std::uint64_t{8} << 20;
/// Below this, a Zen 5 gains little, and takes a third longer if the bytes are then read.
inline constexpr std::uint64_t least_overflowing_zen5 = std::uint64_t{12} << 20;

/// Whether the two buffers of so many bytes would take so much of a chiplet's cache that the first byte will
/// have left before the last has come. Writing around the cache then saves reading the destination.
inline bool overflows_cache(std::uint64_t size) noexcept {
  return size >= least_overflowing && is_amd() &&
         (this_processor() < processor::zen5 || size >= least_overflowing_zen5);
}

}  // namespace ucxx::impl
