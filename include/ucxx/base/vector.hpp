// A growable array with only what the library uses. Each std::vector<T> brings some 200 functions into every
// translation unit, and the library's fifteen of them took longer to compile than all the rest of it.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <memory>
#include <type_traits>
#include <utility>

namespace ucxx::impl {

/// Iterators are pointers. If growing throws, nothing has changed.
template <class T>
class vector {
 public:
  using value_type = T;

  constexpr vector() = default;
  constexpr explicit vector(std::size_t count, const T& value = {}) : vector() { resize(count, value); }
  constexpr vector(std::initializer_list<T> items) : vector() {
    for (const T& item : items) push_back(item);
  }
  constexpr vector(const vector& other) : vector() {
    for (const T& item : other) push_back(item);
  }
  constexpr vector(vector&& other) noexcept
      : data_(other.data_), size_(other.size_), capacity_(other.capacity_) {
    other.data_ = nullptr;
    other.size_ = other.capacity_ = 0;
  }
  constexpr vector& operator=(vector other) noexcept {
    swap(other);
    return *this;
  }
  constexpr ~vector() {
    clear();
    if (data_ != nullptr) std::allocator<T>().deallocate(data_, capacity_);
  }

  constexpr void swap(vector& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(capacity_, other.capacity_);
  }

  [[nodiscard]] constexpr std::size_t size() const noexcept { return size_; }
  [[nodiscard]] constexpr bool empty() const noexcept { return size_ == 0; }
  [[nodiscard]] constexpr T* data() noexcept { return data_; }
  [[nodiscard]] constexpr const T* data() const noexcept { return data_; }
  [[nodiscard]] constexpr T* begin() noexcept { return data_; }
  [[nodiscard]] constexpr const T* begin() const noexcept { return data_; }
  [[nodiscard]] constexpr T* end() noexcept { return data_ + size_; }
  [[nodiscard]] constexpr const T* end() const noexcept { return data_ + size_; }
  [[nodiscard]] constexpr T& front() noexcept { return data_[0]; }
  [[nodiscard]] constexpr const T& front() const noexcept { return data_[0]; }
  [[nodiscard]] constexpr T& back() noexcept { return data_[size_ - 1]; }
  [[nodiscard]] constexpr const T& back() const noexcept { return data_[size_ - 1]; }
  constexpr T& operator[](std::size_t index) noexcept { return data_[index]; }
  constexpr const T& operator[](std::size_t index) const noexcept { return data_[index]; }

  /// After this, that many more elements fit without throwing.
  constexpr void make_room(std::size_t more) {
    if (capacity_ - size_ < more) grow(size_ + (more > size_ ? more : size_));
  }

  constexpr T& push_back(T item) {
    make_room(1);
    return *std::construct_at(data_ + size_++, static_cast<T&&>(item));
  }

  constexpr void pop_back() noexcept { data_[--size_].~T(); }

  constexpr void clear() noexcept {
    if constexpr (std::is_trivially_destructible_v<T>) size_ = 0;
    while (size_ != 0) data_[--size_].~T();
  }

  /// It only ever lengthens.
  constexpr void resize(std::size_t count, const T& value = {}) {
    if (count > size_) make_room(count - size_);
    while (size_ < count) push_back(value);
  }

  constexpr void insert(std::size_t index, T item) {
    push_back(item);
    for (std::size_t at = size_ - 1; at > index; --at) data_[at] = data_[at - 1];
    data_[index] = item;
  }

  constexpr void erase(std::size_t index) noexcept {
    for (; index + 1 < size_; ++index) data_[index] = static_cast<T&&>(data_[index + 1]);
    pop_back();
  }

 private:
  [[gnu::noinline]] constexpr void grow(std::size_t capacity) {
    T* larger = std::allocator<T>().allocate(capacity);
    for (std::size_t index = 0; index < size_; ++index) {
      std::construct_at(larger + index, static_cast<T&&>(data_[index]));
      data_[index].~T();
    }
    if (data_ != nullptr) std::allocator<T>().deallocate(data_, capacity_);
    data_ = larger;
    capacity_ = capacity;
  }

  T* data_ = nullptr;
  std::size_t size_ = 0;
  std::size_t capacity_ = 0;
};

}  // namespace ucxx::impl
