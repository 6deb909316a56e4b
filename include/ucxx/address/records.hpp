// Everything that a UCX address holds, record by record. Byte strings are views: decoding copies none.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include <ucxx/address/attributes.hpp>
#include <ucxx/address/packed_attributes.hpp>
#include <ucxx/address/version.hpp>
#include <ucxx/base/optional.hpp>
#include <ucxx/base/vector.hpp>

namespace ucxx::inline v1 {

/// Which parts a sender writes. The bytes do not show worker_name or resource_index, so a reader must be
/// given the sender's flags.
namespace pack_flag {
inline constexpr unsigned worker_id = 0x001;
inline constexpr unsigned worker_name = 0x002;
inline constexpr unsigned device_address = 0x004;
inline constexpr unsigned interface_address = 0x008;
inline constexpr unsigned endpoint_address = 0x010;
inline constexpr unsigned resource_index = 0x020;
inline constexpr unsigned system_device = 0x040;
inline constexpr unsigned client_id = 0x080;
inline constexpr unsigned am_only = 0x100;
inline constexpr unsigned v1_release = 0x200;
inline constexpr unsigned all = 0x3FF;

/// The flags of the address that an application gets from a UCX worker.
inline constexpr unsigned worker_address = all & ~(resource_index | client_id | am_only);
}  // namespace pack_flag

/// The bits of address_header::flags.
namespace header_flag {
inline constexpr std::uint8_t debug_info = 0x1;  ///< With pack_flag::worker_name, a name follows.
inline constexpr std::uint8_t worker_id = 0x2;
inline constexpr std::uint8_t client_id = 0x4;
inline constexpr std::uint8_t am_only = 0x8;
}  // namespace header_flag

inline constexpr std::uint8_t unknown_system_device = 255;

struct address_header {
  address_version version = address_v1;
  std::uint8_t flags = 0;
  /// The sender's minor UCX release modulo 16. v1 keeps it after the last device, if at all.
  std::optional<std::uint8_t> release_nibble = impl::none<std::uint8_t>;
  std::optional<worker_id> id = impl::none<worker_id>;
  std::optional<std::uint64_t> client_id = impl::none<std::uint64_t>;
  std::optional<std::span<const std::byte>> name = impl::none<std::span<const std::byte>>;

  [[nodiscard]] constexpr bool am_only() const noexcept { return (flags & header_flag::am_only) != 0; }

  /// The minor release that the nibble stands for, taking the one nearest to 1.22. 0 if there is none.
  [[nodiscard]] constexpr unsigned release() const noexcept {
    if (!release_nibble) return 0;
    return *release_nibble >= 14 ? *release_nibble : *release_nibble + 16U;
  }
};

struct endpoint_entry {
  std::uint8_t lane = 0;
  std::span<const std::byte> address{};
};

struct interface_entry {
  std::uint16_t checksum = 0;
  packed_attributes packed{};
  std::optional<std::uint8_t> resource_index = impl::none<std::uint8_t>;
  std::span<const std::byte> address{};
  impl::vector<endpoint_entry> endpoints{};

  // Decoding fills these in, and encoding does not look at them.
  interface_attributes attributes{};
  std::size_t offset = 0;

#ifdef __NVCC__
  // Unprompted, nvcc does not take the destructor of a class that holds a std::span for constexpr.
  constexpr ~interface_entry() = default;
#endif
};

struct device_entry {
  std::uint8_t memory_domain = 0;
  std::uint8_t legacy_bits = 0;  ///< v1 before UCX 1.19: the domain can allocate (0x40) or register (0x20).
  std::uint8_t paths = 1;
  std::uint8_t system_device = unknown_system_device;
  std::span<const std::byte> address{};
  impl::vector<interface_entry> interfaces{};

#ifdef __NVCC__
  constexpr ~device_entry() = default;
#endif
};

struct address_records {
  address_header header{};
  bool unified = false;
  impl::vector<device_entry> devices{};
};

}  // namespace ucxx::inline v1

/// The bits and limits that the encoder and the decoder share.
namespace ucxx::impl::address_layout {

inline constexpr unsigned nibble = 0x0F;
inline constexpr unsigned no_devices = 0xFF;  // In place of the first device.
inline constexpr unsigned last = 0x80;        // Of a device's length, an interface's length, or a lane.

inline constexpr unsigned empty_device = 0x80;
inline constexpr unsigned domain_mask = 0x7F;
inline constexpr unsigned legacy_domain_bits = 0x60;

inline constexpr unsigned has_paths = 0x40;
inline constexpr unsigned has_system_device = 0x20;
inline constexpr unsigned device_size_mask = 0x1F;

inline constexpr unsigned has_endpoints = 0x40;
inline constexpr unsigned interface_size_mask = 0x3F;
inline constexpr unsigned resource_mask = 0x3F;
inline constexpr unsigned lane_mask = 0x3F;

inline constexpr std::size_t max_interfaces = 128;
inline constexpr std::size_t max_endpoints = 64;
inline constexpr std::size_t max_name_size = 31;  // UCX skips the rest of a longer name.

constexpr bool has_legacy_domains(const address_header& header) noexcept {
  return header.version == address_v1 && header.release() < 19;
}

}  // namespace ucxx::impl::address_layout
