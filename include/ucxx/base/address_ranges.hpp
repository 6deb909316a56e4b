// Addresses as numbers, and tables of their ranges.
#pragma once

#include <cstddef>
#include <cstdint>

#include <ucxx/base/inlining.hpp>
#include <ucxx/base/vector.hpp>

namespace ucxx::impl {

UCXX_TRIVIAL inline std::uint64_t number_of(const void* place) noexcept {
  return reinterpret_cast<std::uintptr_t>(place);
}

template <class T>
concept address_range = requires(const T& range) {
  std::uint64_t{range.start};
  std::uint64_t{range.size};
};

/// The position of the first of `sorted` whose `start` is above `address`.
template <address_range T>
[[nodiscard]] std::size_t first_after(const vector<T>& sorted, std::uint64_t address) noexcept {
  std::size_t low = 0;
  for (std::size_t high = sorted.size(); low < high;) {
    const std::size_t middle = low + (high - low) / 2;
    if (sorted[middle].start <= address) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

/// The one of `sorted` that holds all those bytes, or null. No two may overlap.
template <address_range T>
[[nodiscard]] const T* range_around(const vector<T>& sorted, std::uint64_t address,
                                    std::uint64_t size) noexcept {
  const std::size_t next = first_after(sorted, address);
  if (next == 0) return nullptr;
  const T& found = sorted[next - 1];
  const std::uint64_t offset = address - found.start;
  return offset <= found.size && size <= found.size - offset ? &found : nullptr;
}

}  // namespace ucxx::impl
