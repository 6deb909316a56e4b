// A vector with its capacity in its type: unlike std::vector, it can be the value of a constexpr variable.
#pragma once

#include <cstddef>
#include <initializer_list>

#include <ucxx/base/error.hpp>
#include <ucxx/base/inlining.hpp>

namespace ucxx::impl {

template <class T, std::size_t Capacity>
class static_vector {
 public:
  using value_type = T;

  UCXX_TRIVIAL constexpr static_vector() = default;
  constexpr static_vector(std::initializer_list<T> items) {
    for (const T& item : items) push_back(item);
  }

  UCXX_TRIVIAL constexpr T& push_back(const T& item) {
    if (size_ == Capacity) raise(errc::out_of_range, "a fixed-size table is full");
    return items_[size_++] = item;
  }
  UCXX_TRIVIAL constexpr void pop_back() noexcept { --size_; }
  UCXX_TRIVIAL constexpr void clear() noexcept { size_ = 0; }

  [[nodiscard]] UCXX_TRIVIAL constexpr std::size_t size() const noexcept { return size_; }
  [[nodiscard]] UCXX_TRIVIAL constexpr bool empty() const noexcept { return size_ == 0; }
  [[nodiscard]] UCXX_TRIVIAL constexpr T* data() noexcept { return items_; }
  [[nodiscard]] UCXX_TRIVIAL constexpr const T* data() const noexcept { return items_; }
  [[nodiscard]] UCXX_TRIVIAL constexpr T* begin() noexcept { return data(); }
  [[nodiscard]] UCXX_TRIVIAL constexpr const T* begin() const noexcept { return data(); }
  [[nodiscard]] UCXX_TRIVIAL constexpr T* end() noexcept { return data() + size_; }
  [[nodiscard]] UCXX_TRIVIAL constexpr const T* end() const noexcept { return data() + size_; }
  [[nodiscard]] UCXX_TRIVIAL constexpr T& back() noexcept { return items_[size_ - 1]; }
  [[nodiscard]] UCXX_TRIVIAL constexpr const T& back() const noexcept { return items_[size_ - 1]; }
  UCXX_TRIVIAL constexpr T& operator[](std::size_t index) noexcept { return items_[index]; }
  UCXX_TRIVIAL constexpr const T& operator[](std::size_t index) const noexcept { return items_[index]; }

 private:
  T items_[Capacity]{};  // NOLINT(modernize-avoid-c-arrays): std::array would double what each use compiles
  std::size_t size_ = 0;
};

}  // namespace ucxx::impl
