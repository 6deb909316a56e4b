// Finding out whether a buffer is in this core's caches, which depends on what the program does with it and
// on who else wants them.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include <ucxx/base/distance.hpp>
#include <ucxx/base/far_copy.hpp>

namespace ucxx::impl {

/// For what comes from one sender.
class cache_probe {
 public:
  using timer = duration (*)(const std::byte* stretch, std::size_t size) noexcept;

  /// For each stretch that is about to be copied. Most get the answer of an earlier one. Going around the
  /// cache saves reading the destination, but evicts what is there already, and a program that has just read
  /// a buffer will soon read it again. In a stream, though, a sender that shares the cache needs the room.
  copy_function choose(const std::byte* to, std::span<const std::byte> from, bool in_stream,
                       timer time = time_read) noexcept {
    passed_ += from.size();
    // A look leaves its line in the cache. By looking at the same lines, a stream finds out that its buffers
    // come round again, even if nobody reads them. Else it would go around the cache for ever once it had.
    const bool due =
        in_stream ? -reinterpret_cast<std::uintptr_t>(to) % interval < from.size() : passed_ >= interval;
    if (due && from.size() >= 2 * page) {
      passed_ = 0;
      if (in_stream) sender_.record(time(from.data(), from.size()));
      stays_ = (!in_stream || sender_.far()) && time(to, from.size()) < longest_hit;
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
  distance_gauge sender_;
  bool stays_ = false;
};

}  // namespace ucxx::impl
