// The direct route's copy: aligned 16-byte loads and stores, whatever the alignment of the two buffers.
#pragma once

#include <cstddef>
#include <cstdint>

#include <ucxx/device/team.hpp>

namespace ucxx::impl::kernel {

struct alignas(16) chunk {
  word low;
  word high;
};

/// How a copy divides: `head` bytes, whole chunks that are aligned at the target, and then `tail` bytes.
struct cut {
  std::size_t head = 0;
  std::size_t chunks = 0;
  std::size_t tail = 0;
  unsigned skew = 0;  ///< How far each chunk's source lies past an aligned address.
};

/// A skewed chunk is put together from the two aligned ones around it. The head and the tail are long enough
/// to hold what those reach beyond the body, so no load leaves the source.
UCXX_HOST_DEVICE constexpr cut cut_for(std::uintptr_t to, std::uintptr_t from, std::size_t length) noexcept {
  constexpr std::size_t width = sizeof(chunk);
  std::size_t head = (width - to % width) % width;
  const auto skew = static_cast<unsigned>((from + head) % width);
  if (head < skew) head += width;
  const std::size_t reach = (width - skew) % width;
  if (length < head + width + reach) return {.head = length};
  const std::size_t chunks = (length - head - reach) / width;
  return {head, chunks, length - head - chunks * width, skew};
}

/// The 16 bytes that start `skew` bytes into `first`, on a little-endian machine. `skew` is from 1 to 15.
UCXX_HOST_DEVICE constexpr chunk splice(const chunk& first, const chunk& second, unsigned skew) noexcept {
  const word low = skew < 8 ? first.low : first.high;
  const word middle = skew < 8 ? first.high : second.low;
  const word high = skew < 8 ? second.low : second.high;
  const unsigned bits = skew % 8 * 8;
  // In two steps, because a shift by 64 is undefined.
  return {low >> bits | middle << 1 << (63 - bits), middle >> bits | high << 1 << (63 - bits)};
}

template <class T>
UCXX_HOST_DEVICE T load_aligned(const std::byte* from) noexcept {
#ifdef __CUDA_ARCH__
  return *reinterpret_cast<const T*>(from);
#else
  T value{};
  __builtin_memcpy(&value, reinterpret_cast<const T*>(from), sizeof value);
  return value;
#endif
}

template <class T>
UCXX_HOST_DEVICE void store_aligned(std::byte* to, const T& value) noexcept {
#ifdef __CUDA_ARCH__
  *reinterpret_cast<T*>(to) = value;
#else
  __builtin_memcpy(reinterpret_cast<T*>(to), &value, sizeof value);
#endif
}

/// One thread's part of the copies of one call. Tiles are dealt to the warps in turn, carrying on from one
/// copy to the next, so many short copies spread over the warps as one long one does.
class copier {
 public:
  /// Each thread has this many loads in flight before its first store: latency is what bounds one block.
  static constexpr unsigned depth = 4;
  static constexpr unsigned tile_chunks = 32 * depth;

  UCXX_HOST_DEVICE explicit copier(const share& mine) noexcept : mine_(mine), tile_(mine.warp) {}

  UCXX_HOST_DEVICE void copy(std::byte* to, const std::byte* from, std::size_t length) noexcept {
    const cut parts =
        cut_for(reinterpret_cast<std::uintptr_t>(to), reinterpret_cast<std::uintptr_t>(from), length);
    if (tile_ == 0) {
      copy_edge(to, from, static_cast<unsigned>(parts.head));
      copy_edge(to + length - parts.tail, from + length - parts.tail, static_cast<unsigned>(parts.tail));
    }
    const word tiles = parts.chunks == 0 ? 1 : (parts.chunks - 1) / tile_chunks + 1;
    for (; tile_ < tiles; tile_ += mine_.warps) {
      const std::size_t left = parts.chunks - tile_ * tile_chunks;
      const auto count = static_cast<unsigned>(left < tile_chunks ? left : tile_chunks);
      const std::size_t start = parts.head + tile_ * tile_chunks * sizeof(chunk);
      if (parts.skew == 0) {
        copy_tile<false>(to + start, from + start, count, 0);
      } else {
        copy_tile<true>(to + start, from + start - parts.skew, count, parts.skew);
      }
    }
    tile_ -= tiles;
  }

 private:
  UCXX_HOST_DEVICE void copy_edge(std::byte* to, const std::byte* from, unsigned length) const noexcept {
    if ((reinterpret_cast<std::uintptr_t>(to) | reinterpret_cast<std::uintptr_t>(from) | length) % 4 == 0) {
      for (unsigned at = 4 * mine_.lane; at < length; at += 4 * mine_.lanes)
        store_aligned(to + at, load_aligned<std::uint32_t>(from + at));
    } else {
      for (unsigned at = mine_.lane; at < length; at += mine_.lanes) to[at] = from[at];
    }
  }

  /// A skewed chunk takes two loads, so half as many chunks keep as many in flight in as many registers.
  template <bool Skewed>
  UCXX_HOST_DEVICE void copy_tile(std::byte* to, const std::byte* from, unsigned count,
                                  unsigned skew) const noexcept {
    constexpr unsigned loads_each = Skewed ? 2 : 1;
    constexpr unsigned at_once = depth / loads_each;
    for (unsigned first = mine_.lane; first < count; first += at_once * mine_.lanes) {
      // NOLINTNEXTLINE(modernize-avoid-c-arrays): a kernel cannot index std::array
      chunk held[at_once][loads_each]{};
      for (unsigned step = 0; step < at_once; ++step) {
        const std::size_t index = first + step * mine_.lanes;
        for (unsigned part = 0; part < loads_each; ++part) {
          if (index < count) held[step][part] = load_aligned<chunk>(from + (index + part) * sizeof(chunk));
        }
      }
      for (unsigned step = 0; step < at_once; ++step) {
        const std::size_t index = first + step * mine_.lanes;
        if constexpr (Skewed) held[step][0] = splice(held[step][0], held[step][1], skew);
        if (index < count) store_aligned(to + index * sizeof(chunk), held[step][0]);
      }
    }
  }

  share mine_;
  word tile_;  ///< This warp's next, counted from the start of the next copy.
};

}  // namespace ucxx::impl::kernel
