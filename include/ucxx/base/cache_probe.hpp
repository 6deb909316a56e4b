// Finding out whether a buffer is in this core's caches, which depends on what the program does with it and
// on who else wants them.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include <ucxx/base/cpu.hpp>
#include <ucxx/base/distance.hpp>

namespace ucxx::impl {

/// A page of which one line is timed.
class probed_page {
 public:
  using timer = duration (*)(const probed_page&) noexcept;

  static constexpr std::size_t size = 4096;
  /// A look takes about a hundredth of the time that copying this much does.
  static constexpr std::size_t interval = std::size_t{512} << 10;

  explicit probed_page(const std::byte* start) noexcept : start_(start) {}

  [[nodiscard]] const std::byte* start() const noexcept { return start_; }
  /// The offset of that line, which is the same each time.
  [[nodiscard]] std::size_t line() const noexcept { return (8 + scatter() % 16) * cache_line; }

  static duration time_read(const probed_page& page) noexcept {
    const auto* bytes = reinterpret_cast<const std::atomic<std::byte>*>(page.start());
    return timed_load(bytes[page.line()], bytes[(44 + page.scatter() / 16) * cache_line]).took;
  }

 private:
  /// Eight bits. With the same two lines in each page, a prefetcher learns to fetch one for the other.
  [[nodiscard]] std::size_t scatter() const noexcept {
    return reinterpret_cast<std::uintptr_t>(start_) / size * 0x9e3779b97f4a7c15 >> 56;
  }

  const std::byte* start_;
};

/// For one kind of buffer of one sender's.
class cache_probe {
 public:
  /// For each stretch that is about to be copied. Most get the answer of an earlier one.
  bool finds(const std::byte* stretch, std::size_t size,
             probed_page::timer time = probed_page::time_read) noexcept {
    passed_ = static_cast<std::uint32_t>(std::min(passed_ + size, probed_page::interval));
    if (passed_ == probed_page::interval && size >= 2 * probed_page::size) {
      passed_ = 0;
      // In the middle, as a prefetcher may have run on from the previous stretch.
      const std::byte* const middle = stretch + size / 2;
      const probed_page page(middle - reinterpret_cast<std::uintptr_t>(middle) % probed_page::size);
      found_ = time(page) < longest_hit;
    }
    return found_;
  }

 private:
  std::uint32_t passed_ = probed_page::interval;
  bool found_ = false;
};

}  // namespace ucxx::impl
