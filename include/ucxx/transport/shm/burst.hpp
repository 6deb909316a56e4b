// The bulk frames that a producer has sent since it was last idle. The next burst is likely to be alike.
#pragma once

#include <cstdint>

namespace ucxx::impl::shm {

/// Positions count bytes from the ring's first use.
struct burst {
  std::uint32_t start = 0;
  std::uint32_t prepared = 0;    ///< The bytes from `start` whose lines were taken while idle.
  std::uint32_t to_prepare = 0;  ///< Those that follow, and are still to be taken.
  std::uint32_t frames = 0;      ///< Counted only where bursts are prepared for.
  bool last_was_small = false;   ///< Enough to be pipelined.

  [[nodiscard]] bool is_prepared(std::uint32_t position) const noexcept {
    return position - start < prepared;
  }
};

}  // namespace ucxx::impl::shm
