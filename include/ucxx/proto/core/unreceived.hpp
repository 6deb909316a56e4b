// Names on stderr what a worker drops unreceived when it is destroyed: a wrong tag shows nowhere else.
#pragma once

#include <cstdint>
#include <cstdio>

#include <ucxx/address/attributes.hpp>

namespace ucxx::impl {

class unreceived_log {
 public:
  /// `what` ends in the name of `number`, as "a message with tag" does.
  [[gnu::cold, gnu::noinline]] void note(const char* what, std::uint64_t number, std::uint64_t size,
                                         worker_id from) noexcept {
    if (++count_ > max_lines) return;
    static_cast<void>(std::fprintf(stderr,
                                   "ucxx: warning: never received: %s 0x%lx, %lu bytes from worker %016lx\n",
                                   what, number, size, static_cast<std::uint64_t>(from)));
  }

  void conclude() const noexcept {
    if (count_ > max_lines)
      static_cast<void>(
          std::fprintf(stderr, "ucxx: warning: never received: %lu more\n", count_ - max_lines));
  }

 private:
  static constexpr std::uint64_t max_lines = 8;

  std::uint64_t count_ = 0;
};

}  // namespace ucxx::impl
