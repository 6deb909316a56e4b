// The little of std::unique_ptr that the core needs, without <memory> in every program's build.
#pragma once

#include <ucxx/base/replace.hpp>

namespace ucxx::impl {

template <class T>
class owned {
 public:
  owned() = default;
  explicit owned(T* object) noexcept : object_(object) {}
  owned(owned&& other) noexcept : object_(impl::replace(other.object_, nullptr)) {}
  owned& operator=(owned other) noexcept {
    impl::swap_values(object_, other.object_);
    return *this;
  }
  ~owned() { delete object_; }

  [[nodiscard]] T* get() const noexcept { return object_; }
  T* operator->() const noexcept { return object_; }

 private:
  T* object_ = nullptr;
};

}  // namespace ucxx::impl
