// Whether the long messages of a peer make a one-way stream. The receives cannot tell: a loop posts one at a
// time, as a ping-pong does.
#pragma once

#include <algorithm>
#include <cstdint>

#include <ucxx/base/replace.hpp>

namespace ucxx::impl {

class traffic_balance {
 public:
  /// For each such message. `sent` counts all the bytes that this worker has sent.
  [[nodiscard]] bool is_one_way(std::uint64_t size, std::uint64_t sent) noexcept {
    const std::uint64_t credit = std::min(credit_ + (sent - impl::replace(sent_, sent)), max_credit);
    credit_ = credit - std::min(credit, size);
    return credit == 0;
  }

 private:
  /// Streams both ways take turns of up to about this much.
  static constexpr std::uint64_t max_credit = std::uint64_t{1} << 20;

  std::uint64_t sent_ = 0;
  std::uint64_t credit_ = 0;  ///< What has been sent and not yet matched by what has come.
};

}  // namespace ucxx::impl
