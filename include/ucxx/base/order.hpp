// The little of <algorithm> that the core needs. That header would add 2 % to every program's compile time.
#pragma once

#include <cstddef>
#include <cstdint>

#include <ucxx/base/inlining.hpp>
#include <ucxx/base/vector.hpp>

namespace ucxx::impl {

// Call these by qualified names: with a std::chrono argument, lookup would find those of std as well.

template <class T>
[[nodiscard]] UCXX_TRIVIAL constexpr T min(T a, T b) noexcept {
  return b < a ? b : a;
}

template <class T>
[[nodiscard]] UCXX_TRIVIAL constexpr T max(T a, T b) noexcept {
  return a < b ? b : a;
}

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
