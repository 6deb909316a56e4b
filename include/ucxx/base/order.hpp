// Searching a table of address ranges.
#pragma once

#include <cstddef>
#include <cstdint>

#include <ucxx/base/vector.hpp>

namespace ucxx::impl {

/// The position of the first of `sorted` whose `start` is above `address`.
template <class T>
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

}  // namespace ucxx::impl
