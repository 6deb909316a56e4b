// What an address says about one interface, whichever format carried it.
#pragma once

#include <cstdint>

#include <ucxx/address/identity.hpp>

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

}  // namespace ucxx::inline v1
