// What names a worker, and what lets a dialer in.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace ucxx::inline v1 {

/// Names a worker: the random number in the header of its address.
enum class worker_id : std::uint64_t {};

/// The secret in a worker's address, which a dialer must quote to be let in.
using admission_token = std::array<std::byte, 16>;

}  // namespace ucxx::inline v1

namespace ucxx::impl {

/// It takes as long wherever they differ.
[[nodiscard]] inline bool same_token(const admission_token& quoted, const admission_token& own) noexcept {
  std::byte difference{};
  for (std::size_t at = 0; at < own.size(); ++at) difference |= quoted[at] ^ own[at];
  return difference == std::byte{};
}

}  // namespace ucxx::impl
