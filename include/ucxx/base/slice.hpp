// A read-only view of consecutive elements. Each std::span<T> that is built and looped over checks the range
// and iterator concepts anew, which takes as long as compiling fifty small functions.
#pragma once

#include <concepts>
#include <cstddef>

#include <ucxx/base/inlining.hpp>

namespace ucxx::impl {

template <class T>
class slice {
 public:
  UCXX_TRIVIAL constexpr slice() = default;
  UCXX_TRIVIAL constexpr slice(const T* data, std::size_t size) noexcept : data_(data), size_(size) {}

  template <class Container>
    requires std::same_as<typename Container::value_type, T>
  UCXX_TRIVIAL constexpr slice(const Container& all) noexcept : data_(all.data()), size_(all.size()) {}

  [[nodiscard]] UCXX_TRIVIAL constexpr std::size_t size() const noexcept { return size_; }
  [[nodiscard]] UCXX_TRIVIAL constexpr bool empty() const noexcept { return size_ == 0; }
  [[nodiscard]] UCXX_TRIVIAL constexpr const T* data() const noexcept { return data_; }
  [[nodiscard]] UCXX_TRIVIAL constexpr const T* begin() const noexcept { return data_; }
  [[nodiscard]] UCXX_TRIVIAL constexpr const T* end() const noexcept { return data_ + size_; }
  [[nodiscard]] UCXX_TRIVIAL constexpr const T& back() const noexcept { return data_[size_ - 1]; }
  UCXX_TRIVIAL constexpr const T& operator[](std::size_t index) const noexcept { return data_[index]; }

 private:
  const T* data_ = nullptr;
  std::size_t size_ = 0;
};

template <class Container>
slice(const Container&) -> slice<typename Container::value_type>;

}  // namespace ucxx::impl
