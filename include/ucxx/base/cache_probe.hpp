// Finding out whether a buffer is in this core's caches, which depends on what the program does with it and
// on who else wants them.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include <ucxx/base/distance.hpp>
#include <ucxx/base/far_copy.hpp>

namespace ucxx::impl {

class cache_probe {
 public:
  /// For each stretch that is about to be written. Most get the answer of an earlier one.
  bool finds_cached(const std::byte* stretch, std::size_t size) noexcept {
    passed_ += size;
    if (passed_ < interval || size < 2 * page) return cached_;
    passed_ = 0;
    // In the middle, as a prefetcher may have run on from the previous stretch.
    const std::byte* const middle = stretch + size / 2;
    const auto* bytes = reinterpret_cast<const std::atomic<std::byte>*>(
        middle - reinterpret_cast<std::uintptr_t>(middle) % page);
    return cached_ = timed_load(bytes[page / 8], bytes[page - page / 8]).took < longest_hit;
  }

 private:
  static constexpr std::size_t page = 4096;
  /// A look takes about a hundredth of the time that copying this much does.
  static constexpr std::size_t interval = std::size_t{512} << 10;

  std::size_t passed_ = interval;
  bool cached_ = false;
};

/// Storing around the cache saves reading the destination, but evicts what is there already, and a program
/// that has just read a buffer will soon read it again.
inline void copy_to_where_it_is(std::byte* to, const std::byte* from, std::size_t size) noexcept {
  thread_local cache_probe probe;
  (probe.finds_cached(to, size) ? copy_to_cached : copy_around_cache)(to, from, size);
}

}  // namespace ucxx::impl
