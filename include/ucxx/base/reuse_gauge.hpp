// Finding out whether a program reads a stream, and receives into the same buffers while they are cached.
//
// That a buffer is cached does not tell, as the previous copy may have left it there. So each copy leaves
// one line in every 512 KiB out of the caches, and only the program can bring that back.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include <ucxx/base/cache_probe.hpp>
#include <ucxx/base/far_copy.hpp>

namespace ucxx::impl {

/// For the streams of one sender.
class reuse_gauge {
 public:
  [[nodiscard]] bool finds_reuse() const noexcept { return votes_ > max_votes / 2; }

  /// Before a stretch is written.
  void look(const std::byte* to, std::size_t size,
            probed_page::timer time = probed_page::time_read) noexcept {
    const std::size_t page = page_in(to);
    if (page + probed_page::size > size) return;
    if (time(probed_page(to + page)) < longest_hit) {
      votes_ = std::min(votes_ + found_weight, max_votes);
    } else if (votes_ > 0) {
      --votes_;
    }
  }

  /// After it has been written. It stores that line once more.
  static void mark(std::byte* to, const std::byte* from, std::size_t size) noexcept {
    const std::size_t page = page_in(to);
    if (page + probed_page::size > size) return;
    const std::size_t line = page + probed_page(to + page).line();
    copy_around_cache(to + line, from + line, cache_line);
  }

 private:
  /// Buffers that only just fit the cache lose lines to other work. Finding a third of them is enough.
  static constexpr unsigned found_weight = 2;
  /// The misses come in runs, which should not change the answer.
  static constexpr unsigned max_votes = 63;

  /// It goes by the address, so that a look finds the line that was marked.
  static std::size_t page_in(const std::byte* stretch) noexcept {
    return -reinterpret_cast<std::uintptr_t>(stretch) % probed_page::interval;
  }

  unsigned votes_ = 0;
};

}  // namespace ucxx::impl
