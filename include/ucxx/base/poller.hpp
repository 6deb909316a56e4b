// A set of descriptors that is itself one descriptor.
#pragma once

#include <sys/epoll.h>

#include <array>
#include <cstddef>
#include <cstdint>

#include <ucxx/base/descriptor.hpp>
#include <ucxx/base/inlining.hpp>
#include <ucxx/base/slice.hpp>

namespace ucxx::impl {

class poller {
 public:
  poller() : set_(::epoll_create1(EPOLL_CLOEXEC), "epoll_create1") {}

  /// False if the kernel is out of memory for it.
  [[nodiscard]] bool try_watch(int fd, std::uint32_t events, void* owner) const noexcept {
    epoll_event event{.events = events, .data = {.ptr = owner}};
    return ::epoll_ctl(set_.get(), EPOLL_CTL_ADD, fd, &event) == 0;
  }

  void watch(int fd, std::uint32_t events, void* owner = nullptr) const {
    if (!try_watch(fd, events, owner)) raise_errno("epoll_ctl");
  }

  /// Closing is not enough: a forked child's copy would keep the descriptor in the set.
  void forget(int fd) const noexcept { ::epoll_ctl(set_.get(), EPOLL_CTL_DEL, fd, nullptr); }

  /// Fills the front of `space` with what is ready now.
  template <std::size_t Size>
  [[nodiscard]] slice<epoll_event> ready(std::array<epoll_event, Size>& space) const noexcept {
    const int count = ::epoll_wait(set_.get(), space.data(), int{Size}, 0);
    return {space.data(), count > 0 ? static_cast<std::size_t>(count) : 0};
  }

  [[nodiscard]] UCXX_TRIVIAL int fd() const noexcept { return set_.get(); }

 private:
  descriptor set_;
};

}  // namespace ucxx::impl
