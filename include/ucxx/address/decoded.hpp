// The result of decoding: a value, or where and why the bytes are wrong.
#pragma once

#include <cstddef>
#include <utility>

#include <ucxx/base/error.hpp>
#include <ucxx/base/text.hpp>

namespace ucxx::inline v1 {

struct address_error {
  errc code = errc::invalid_address;
  std::size_t offset = 0;  ///< Of the first byte of the field at fault.
  const char* reason = "";

  /// Throws this as a std::system_error.
  [[noreturn, gnu::cold, gnu::noinline]] void raise() const {
    impl::raise(code, impl::text("at offset %zu, %s", offset, reason));
  }
};

/// Decoding reports failure as a value, because constant evaluation cannot catch an exception.
template <class T>
class [[nodiscard]] decoded {
 public:
  // Implicit, so that a decoder returns either, as with std::expected.
  constexpr decoded(T value) : value_(std::move(value)), ok_(true) {}
  constexpr decoded(address_error error) : error_(error) {}

  constexpr explicit operator bool() const noexcept { return ok_; }

  /// Meaningful only when there is no value.
  [[nodiscard]] constexpr const address_error& error() const noexcept { return error_; }

  /// Throws the error, if there is one.
  [[nodiscard]] constexpr const T& value() const& {
    if (!ok_) error_.raise();
    return value_;
  }
  [[nodiscard]] constexpr T value() && {
    if (!ok_) error_.raise();
    return std::move(value_);
  }

 private:
  T value_{};
  address_error error_{};
  bool ok_ = false;
};

}  // namespace ucxx::inline v1
