// A fixed-size array for the library's own use. Each std::array<T, N> takes several times as long to compile.
#pragma once

#include <cstddef>

#include <ucxx/base/inlining.hpp>

namespace ucxx::impl {

template <class T, std::size_t Size>
struct array {
  using value_type = T;

  T items[Size];  // NOLINT(modernize-avoid-c-arrays)

  [[nodiscard]] UCXX_TRIVIAL constexpr std::size_t size() const noexcept { return Size; }
  [[nodiscard]] UCXX_TRIVIAL constexpr T* data() noexcept { return items; }
  [[nodiscard]] UCXX_TRIVIAL constexpr const T* data() const noexcept { return items; }
  [[nodiscard]] UCXX_TRIVIAL constexpr T* begin() noexcept { return items; }
  [[nodiscard]] UCXX_TRIVIAL constexpr const T* begin() const noexcept { return items; }
  [[nodiscard]] UCXX_TRIVIAL constexpr T* end() noexcept { return items + Size; }
  [[nodiscard]] UCXX_TRIVIAL constexpr const T* end() const noexcept { return items + Size; }
  UCXX_TRIVIAL constexpr T& operator[](std::size_t index) noexcept { return items[index]; }
  UCXX_TRIVIAL constexpr const T& operator[](std::size_t index) const noexcept { return items[index]; }
};

}  // namespace ucxx::impl
