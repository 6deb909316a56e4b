// A number that all copies of an object share, without the compile time of <memory>.
#pragma once

#include <cstdint>

#include <ucxx/base/replace.hpp>

namespace ucxx::impl {

/// For one thread at a time.
class shared_count {
 public:
  shared_count() = default;
  shared_count(const shared_count& other) noexcept : cell_(other.cell_) { ++cell_->owners; }
  shared_count& operator=(shared_count other) noexcept {
    impl::swap_values(cell_, other.cell_);
    return *this;
  }
  // Out of line, or GCC takes the destructor of a second copy for a use after free.
  [[gnu::noinline]] ~shared_count() {
    if (--cell_->owners == 0) delete cell_;
  }

  /// 1 the first time.
  [[nodiscard]] std::uint32_t next() const noexcept { return ++cell_->value; }

 private:
  struct cell {
    std::uint32_t value = 0;
    std::uint32_t owners = 1;
  };

  cell* cell_ = new cell;
};

}  // namespace ucxx::impl
