// Keeps a forked child from holding a socket open, which would hide its parent's death from the far end.
#pragma once

#include <fcntl.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <atomic>
#include <cstddef>
#include <cstdint>

#include <ucxx/base/array.hpp>
#include <ucxx/base/replace.hpp>

namespace ucxx::impl {

/// While it lives, a child of `fork` finds an inert descriptor at that number. Destroy it before closing the
/// socket. Linux has close-on-exec but no close-on-fork.
class fork_guard {
 public:
  fork_guard() = default;
  explicit fork_guard(int fd) noexcept {
    [[maybe_unused]] static const int installed = ::pthread_atfork(nullptr, nullptr, disarm_in_child);
    const auto number = static_cast<std::size_t>(fd);
    if (number >= capacity) return;
    word_ = &marks[number / word_bits];
    bit_ = bit_of(number);
    // Relaxed, here and below: the only reader is a child, which has a copy of this memory and one thread.
    word_->fetch_or(bit_, std::memory_order_relaxed);
    extent.fetch_or(number, std::memory_order_relaxed);
  }
  fork_guard(fork_guard&& other) noexcept : word_(impl::replace(other.word_, nullptr)), bit_(other.bit_) {}
  fork_guard& operator=(fork_guard other) noexcept {
    impl::swap_values(word_, other.word_);
    impl::swap_values(bit_, other.bit_);
    return *this;
  }
  ~fork_guard() {
    if (word_ != nullptr) word_->fetch_and(~bit_, std::memory_order_relaxed);
  }

 private:
  /// The kernel's default ceiling, fs.nr_open. Only the pages of the table that are used take memory.
  static constexpr std::size_t capacity = std::size_t{1} << 20;
  static constexpr std::size_t word_bits = 64;

  static constexpr std::uint64_t bit_of(std::size_t fd) noexcept {
    return std::uint64_t{1} << fd % word_bits;
  }

  static bool is_marked(std::size_t fd) noexcept {
    return fd < capacity && (marks[fd / word_bits].load(std::memory_order_relaxed) & bit_of(fd)) != 0;
  }

  /// The numbers stay taken, because the child's copies of their owners may yet close them.
  static void disarm_in_child() noexcept {
    int inert = -1;
    for (int fd = 0; fd <= static_cast<int>(extent.load(std::memory_order_relaxed)); ++fd) {
      if (!is_marked(static_cast<std::size_t>(fd))) continue;
      if (inert < 0) {
        ::close(fd);  // First, as no other number may be free.
        inert = ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
      }
      if (inert != fd) ::dup3(inert, fd, O_CLOEXEC);
    }
    if (!is_marked(static_cast<std::size_t>(inert))) ::close(inert);
    for (std::size_t word = 0; word <= extent.load(std::memory_order_relaxed) / word_bits; ++word)
      marks[word].store(0, std::memory_order_relaxed);
  }

  static inline array<std::atomic<std::uint64_t>, capacity / word_bits> marks{};
  static inline std::atomic<std::size_t> extent{0};  ///< No marked descriptor is above it.

  /// A shared library that hides its symbols has a table of its own, and may hand its guards to another.
  std::atomic<std::uint64_t>* word_ = nullptr;
  std::uint64_t bit_ = 0;
};

}  // namespace ucxx::impl
