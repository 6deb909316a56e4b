// A growable array with only what the library uses. Each std::vector<T> brings some 200 functions into every
// translation unit, and the library's fifteen of them would take longer to compile than all the rest of it.
#pragma once

#include <cstddef>
#include <initializer_list>

#include <ucxx/base/concepts.hpp>
#include <ucxx/base/inlining.hpp>

namespace ucxx::impl {

/// Its spare places hold default-initialized elements, and its iterators are pointers. If growing throws,
/// nothing has changed.
template <class T>
class vector {
 public:
  using value_type = T;

  UCXX_TRIVIAL constexpr vector() = default;
  UCXX_TRIVIAL constexpr explicit vector(std::size_t count, const T& value = {}) : vector() {
    resize(count, value);
  }
  constexpr vector(std::initializer_list<T> items) : vector() {
    for (const T& item : items) push_back(item);
  }
  constexpr vector(const vector& other) : vector() {
    for (const T& item : other) push_back(item);
  }
  UCXX_TRIVIAL constexpr vector(vector&& other) noexcept { *this = static_cast<vector&&>(other); }
  constexpr vector& operator=(const vector& other) {
    if (this != &other) *this = vector(other);
    return *this;
  }
  constexpr vector& operator=(vector&& other) noexcept {
    if (this == &other) return *this;
    delete[] data_;
    data_ = other.data_;
    size_ = other.size_;
    capacity_ = other.capacity_;
    other.data_ = nullptr;
    other.size_ = other.capacity_ = 0;
    return *this;
  }
  constexpr ~vector() { delete[] data_; }

  [[nodiscard]] UCXX_TRIVIAL constexpr std::size_t size() const noexcept { return size_; }
  [[nodiscard]] UCXX_TRIVIAL constexpr bool empty() const noexcept { return size_ == 0; }
  [[nodiscard]] UCXX_TRIVIAL constexpr T* data() const noexcept { return data_; }
  [[nodiscard]] UCXX_TRIVIAL constexpr T* begin() const noexcept { return data_; }
  [[nodiscard]] UCXX_TRIVIAL constexpr T* end() const noexcept { return data_ + size_; }
  [[nodiscard]] UCXX_TRIVIAL constexpr T& front() const noexcept { return data_[0]; }
  [[nodiscard]] UCXX_TRIVIAL constexpr T& back() const noexcept { return data_[size_ - 1]; }
  UCXX_TRIVIAL constexpr T& operator[](std::size_t index) const noexcept { return data_[index]; }

  /// After this, one more element fits without throwing.
  UCXX_TRIVIAL constexpr void make_room() {
    if (size_ == capacity_) reallocate(2 * size_ + 4);
  }

  UCXX_TRIVIAL constexpr T& push_back(T item) {
    make_room();
    return data_[size_++] = static_cast<T&&>(item);
  }

  UCXX_TRIVIAL constexpr void pop_back() noexcept {
    --size_;
    if constexpr (!needs_no_destructor<T>) data_[size_] = T();
  }

  UCXX_TRIVIAL constexpr void clear() noexcept {
    while (size_ != 0) pop_back();
  }

  // NOLINTNEXTLINE(performance-unnecessary-value-param): it may be one of the elements, which growing frees
  constexpr void resize(std::size_t count, T value = {}) {
    if (count > capacity_) reallocate(count > 2 * size_ ? count : 2 * size_);
    while (size_ > count) pop_back();
    while (size_ < count) push_back(value);
  }

  constexpr void insert(std::size_t index, T item) {
    push_back(item);
    for (std::size_t at = size_ - 1; at > index; --at) data_[at] = data_[at - 1];
    data_[index] = static_cast<T&&>(item);
  }

  constexpr void erase(std::size_t index) noexcept {
    for (; index + 1 < size_; ++index) data_[index] = static_cast<T&&>(data_[index + 1]);
    pop_back();
  }

 private:
  constexpr void reallocate(std::size_t capacity) {
    T* larger = new T[capacity];
    for (std::size_t index = 0; index < size_; ++index) larger[index] = static_cast<T&&>(data_[index]);
    delete[] data_;
    data_ = larger;
    capacity_ = capacity;
  }

  T* data_ = nullptr;
  std::size_t size_ = 0;
  std::size_t capacity_ = 0;
};

}  // namespace ucxx::impl
