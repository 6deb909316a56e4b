// What a launcher must offer for its processes to find each other.
#pragma once

#include <concepts>
#include <cstddef>
#include <span>
#include <vector>

namespace ucxx::inline v1 {

/// Every rank calls allgather with its own bytes, and gets those of all ranks, in rank order.
template <class B>
concept bootstrap = requires(B& b, std::span<const std::byte> mine) {
  { b.rank() } -> std::same_as<int>;
  { b.size() } -> std::same_as<int>;
  { b.allgather(mine) } -> std::same_as<std::vector<std::vector<std::byte>>>;
};

}  // namespace ucxx::inline v1
