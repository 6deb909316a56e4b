// Finding out whether a buffer is in this core's caches, which depends on what the program does with it and
// on who else wants them.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include <ucxx/base/distance.hpp>
#include <ucxx/base/far_copy.hpp>

namespace ucxx::impl {

/// For what comes from one sender.
class cache_probe {
 public:
  using timer = duration (*)(const std::byte* stretch, std::size_t size) noexcept;

  /// For each stretch that is about to be written. Most get the answer of an earlier one. Going around the
  /// cache saves reading the destination, but evicts what is there already, and a program that has just read
  /// a buffer will soon read it again.
  copy_function choose(const std::byte* to, std::size_t size, timer time = time_read) noexcept {
    passed_ += size;
    if (passed_ >= interval && size >= 2 * page) {
      passed_ = 0;
      stays_ = time(to, size) < longest_hit;
    }
    return stays_ ? copy_to_cached : copy_around_cache;
  }

 private:
  static constexpr std::size_t page = 4096;
  /// A look takes about a hundredth of the time that copying this much does.
  static constexpr std::size_t interval = std::size_t{512} << 10;

  /// In the middle, as a prefetcher may have run on from the previous stretch.
  static duration time_read(const std::byte* stretch, std::size_t size) noexcept {
    const std::byte* const middle = stretch + size / 2;
    const auto* bytes = reinterpret_cast<const std::atomic<std::byte>*>(
        middle - reinterpret_cast<std::uintptr_t>(middle) % page);
    return timed_load(bytes[page / 8], bytes[page - page / 8]).took;
  }

  std::size_t passed_ = interval;
  bool stays_ = false;
};

}  // namespace ucxx::impl
