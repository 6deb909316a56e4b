// Whether the long messages of a peer make a one-way stream. The receives cannot tell: a loop posts one at a
// time, as a ping-pong does.
#pragma once

#include <algorithm>
#include <cstdint>

namespace ucxx::impl {

class traffic_balance {
 public:
  /// For each such message. `sent` counts all the bytes that this worker has sent.
  [[nodiscard]] bool is_one_way(std::uint64_t size, std::uint64_t sent) noexcept {
    const std::uint32_t credit = std::min(static_cast<std::uint32_t>(sent - matched_), max_credit);
    matched_ = static_cast<std::uint32_t>(sent - credit + std::min<std::uint64_t>(credit, size));
    return credit == 0;
  }

 private:
  /// Streams both ways take turns of up to about this much.
  static constexpr std::uint32_t max_credit = 1 << 20;

  /// How much of `sent` the messages have matched. It wraps, which at worst misjudges a few of them.
  std::uint32_t matched_ = 0;
};

}  // namespace ucxx::impl
