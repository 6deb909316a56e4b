// What an address says about one interface, whichever format carried it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace ucxx::inline v1 {

/// The bits of interface_attributes::flags. The values are those of address format v2.
namespace capability {
inline constexpr std::uint16_t connect_to_interface = 0x001;
inline constexpr std::uint16_t messages = 0x002;
inline constexpr std::uint16_t async_callbacks = 0x004;
inline constexpr std::uint16_t put = 0x008;
inline constexpr std::uint16_t get = 0x010;
inline constexpr std::uint16_t tag_eager = 0x020;
inline constexpr std::uint16_t tag_rendezvous = 0x040;
inline constexpr std::uint16_t wake_up = 0x080;
inline constexpr std::uint16_t atomic32 = 0x100;
inline constexpr std::uint16_t atomic64 = 0x200;
}  // namespace capability

struct interface_attributes {
  double overhead = 0;   ///< Seconds of CPU time to post one frame.
  double bandwidth = 0;  ///< Bytes per second.
  double latency = 0;    ///< Seconds, one way.
  std::uint8_t priority = 0;
  std::uint16_t flags = capability::connect_to_interface | capability::messages;
  std::uint32_t segment_size = 0;  ///< Payload bytes in one fragment of a longer message.

  friend constexpr bool operator==(const interface_attributes&, const interface_attributes&) = default;
};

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
