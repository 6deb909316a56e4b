// What a memory list is made from.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>

namespace ucxx::inline v1::device {

/// A local buffer and a range of a peer's region, both `length` bytes long. The key says which peer.
struct entry {
  const void* local = nullptr;
  std::span<const std::byte> key{};  ///< Read only while the list is being made.
  std::size_t remote_offset = 0;
  std::size_t length = 0;
  bool counters_only = false;  ///< It needs no local buffer, and no put may name it.
};

/// An entry for `count` counters in a row.
[[nodiscard]] constexpr entry counter_entry(std::span<const std::byte> key, std::size_t remote_offset = 0,
                                            std::uint32_t count = 1) noexcept {
  return {nullptr, key, remote_offset, count * sizeof(std::uint64_t), true};
}

struct list_options {
  unsigned channels = 1;        ///< From 1 to 256.
  unsigned queue_depth = 1024;  ///< Descriptors in each channel's queue: a power of two.
  unsigned max_blocks = 8192;   ///< In a grid that makes grid-level calls. Each takes 8 bytes a channel.
  /// The longest that a kernel waits for room in a queue, for a request, or for a counter with `limit()`.
  std::chrono::nanoseconds timeout = std::chrono::seconds(30);
  bool direct = true;  ///< False relays even the entries that are mapped.
};

}  // namespace ucxx::inline v1::device
