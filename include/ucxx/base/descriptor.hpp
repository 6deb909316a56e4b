// Ownership of a file descriptor.
#pragma once

#include <unistd.h>

#include <ucxx/base/error.hpp>
#include <ucxx/base/inlining.hpp>
#include <ucxx/base/replace.hpp>

namespace ucxx::impl {

class descriptor {
 public:
  descriptor() = default;
  explicit descriptor(int fd) noexcept : fd_(fd) {}
  /// Takes the result of the system call named `call`, and throws if that failed.
  descriptor(int fd, const char* call) : fd_(fd) {
    if (fd < 0) raise_errno(call);
  }
  descriptor(descriptor&& other) noexcept : fd_(impl::replace(other.fd_, -1)) {}
  descriptor& operator=(descriptor other) noexcept {
    impl::swap_values(fd_, other.fd_);
    return *this;
  }
  ~descriptor() {
    if (fd_ >= 0) ::close(fd_);
  }

  [[nodiscard]] UCXX_TRIVIAL int get() const noexcept { return fd_; }
  [[nodiscard]] int release() noexcept { return impl::replace(fd_, -1); }
  UCXX_TRIVIAL explicit operator bool() const noexcept { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

}  // namespace ucxx::impl
