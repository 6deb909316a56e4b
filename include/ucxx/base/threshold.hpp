// A message size from which a protocol is to be used.
#pragma once

#include <cstdint>

namespace ucxx::inline v1 {

struct threshold {
  std::uint64_t bytes = UINT64_MAX - 1;

  constexpr threshold() = default;
  constexpr threshold(std::uint64_t size) noexcept : bytes(size) {}

  static const threshold automatic;  ///< Left to the cost model.
  static const threshold infinite;   ///< Only where nothing else can carry the message.

  friend constexpr bool operator==(threshold, threshold) = default;
};

inline constexpr threshold threshold::automatic{UINT64_MAX - 1};
inline constexpr threshold threshold::infinite{UINT64_MAX};

}  // namespace ucxx::inline v1
