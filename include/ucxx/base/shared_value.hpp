// A value that all copies of an object share, without the compile time of <memory>.
#pragma once

#include <cstddef>

#include <ucxx/base/concepts.hpp>
#include <ucxx/base/replace.hpp>

namespace ucxx::impl {

/// For one thread at a time.
template <made_from<> T>
class shared_value {
 public:
  shared_value() = default;
  shared_value(const shared_value& other) noexcept : cell_(other.cell_) { ++cell_->owners; }
  shared_value& operator=(shared_value other) noexcept {
    impl::swap_values(cell_, other.cell_);
    return *this;
  }
  // Out of line, or GCC takes the destructor of a second copy for a use after free.
  [[gnu::noinline]] ~shared_value() {
    if (--cell_->owners == 0) delete cell_;
  }

  T* operator->() const noexcept { return &cell_->value; }

 private:
  struct cell {
    T value{};
    std::size_t owners = 1;
  };

  cell* cell_ = new cell;
};

}  // namespace ucxx::impl
