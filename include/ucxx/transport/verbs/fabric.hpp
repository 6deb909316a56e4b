// The rules of InfiniBand and RoCE as pure functions: which address a port uses, whom it reaches, and how
// fast.
#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include <ucxx/base/bytes.hpp>
#include <ucxx/base/spelling.hpp>
#include <ucxx/base/text.hpp>
#include <ucxx/transport/types.hpp>

namespace ucxx::impl::verbs {

/// Whether config::net_devices lets this port be used.
inline bool is_chosen(std::string_view setting, const char* device, unsigned port) {
  return choice_list(setting).chooses(device, text("%s:%u", device, port));
}

using gid = std::array<std::uint8_t, 16>;

/// In order of preference. RoCE needs the same kind at both ends.
enum class gid_kind : std::uint8_t { ipv4, ipv6, link_local };

constexpr gid_kind kind_of(const gid& address) noexcept {
  constexpr std::array<std::uint8_t, 12> mapped{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xFF, 0xFF};
  if (std::equal(mapped.begin(), mapped.end(), address.begin())) return gid_kind::ipv4;
  return address[0] == 0xFE && (address[1] & 0xC0) == 0x80 ? gid_kind::link_local : gid_kind::ipv6;
}

/// The entry at `wanted` if that is set. Otherwise RoCE v2 before v1, then by kind, then the lowest index.
inline std::optional<ibv_gid_entry> choose_gid(std::span<const ibv_gid_entry> table,
                                               std::optional<unsigned> wanted) noexcept {
  const auto rank = [](const ibv_gid_entry& entry) {
    if (entry.gid_type == IBV_GID_TYPE_IB) return std::array{0U, 0U, entry.gid_index};
    return std::array{entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? 0U : 1U,
                      static_cast<unsigned>(kind_of(std::bit_cast<gid>(entry.gid))), entry.gid_index};
  };
  std::optional<ibv_gid_entry> best;
  for (const ibv_gid_entry& entry : table) {
    if (std::bit_cast<gid>(entry.gid) == gid{} || (wanted && entry.gid_index != *wanted)) continue;
    if (!best || rank(entry) < rank(*best)) best = entry;
  }
  return best;
}

inline constexpr std::uint16_t full_member = 0x8000;

/// The first partition of which the port is a full member, or else the first at all. Keys are in host order.
constexpr std::uint16_t choose_partition(std::span<const std::uint16_t> keys) noexcept {
  auto found = std::ranges::find_if(keys, [](std::uint16_t key) { return key > full_member; });
  if (found == keys.end())
    found = std::ranges::find_if(keys, [](std::uint16_t key) { return key % full_member != 0; });
  return found == keys.end() ? 0 : static_cast<std::uint16_t>(found - keys.begin());
}

/// Whether a peer's datagram queue pair can have that number and key. Numbers have 24 bits: the first two are
/// for management, and the last for multicast. A key with its top bit set would stand for the sender's own.
constexpr bool is_addressable(std::uint32_t queue_pair, std::uint32_t queue_key) noexcept {
  return queue_pair >= 2 && queue_pair < 0xFF'FFFF && queue_key >> 31 == 0;
}

enum class fabric : std::uint8_t { infiniband, roce_v1, roce_v2 };

/// What a peer must know of a port to reach it. Packed, it is the port's device address.
struct port_address {
  static constexpr std::size_t packed_size = 24;

  verbs::fabric fabric = fabric::infiniband;
  bool needs_global_route = false;  ///< An InfiniBand port with IBV_QPF_GRH_REQUIRED.
  ibv_mtu mtu = IBV_MTU_256;
  std::uint8_t lid_mask_bits = 0;  ///< It answers to 2 to this power LIDs, which may be routed apart.
  std::uint16_t lid = 0;
  std::uint16_t partition = 0xFFFF;
  verbs::gid gid{};

  friend constexpr bool operator==(const port_address&, const port_address&) = default;

  [[nodiscard]] constexpr std::array<std::byte, packed_size> pack() const noexcept {
    std::array<std::byte, packed_size> bytes{
        std::byte(fabric),           std::byte{needs_global_route}, std::byte(mtu),
        std::byte{lid_mask_bits},    std::byte(lid & 0xFF),         std::byte(lid >> 8),
        std::byte(partition & 0xFF), std::byte(partition >> 8)};
    std::ranges::transform(gid, bytes.begin() + 8, [](std::uint8_t octet) { return std::byte{octet}; });
    return bytes;
  }

  /// Empty if the bytes are malformed. Any beyond `packed_size` are left for later versions.
  [[nodiscard]] static constexpr std::optional<port_address> unpack(const_bytes bytes) noexcept {
    byte_reader in(bytes);
    port_address read;
    read.fabric = verbs::fabric{in.read<std::uint8_t>()};
    read.needs_global_route = in.read<std::uint8_t>() != 0;
    const auto mtu = in.read<std::uint8_t>();
    read.lid_mask_bits = in.read<std::uint8_t>();
    read.lid = in.read<std::uint16_t>();
    read.partition = in.read<std::uint16_t>();
    for (std::uint8_t& octet : read.gid) octet = in.read<std::uint8_t>();
    if (!in.ok() || read.fabric > fabric::roce_v2 || read.lid_mask_bits > 7) return std::nullopt;
    if (mtu < IBV_MTU_256 || mtu > IBV_MTU_4096) return std::nullopt;
    read.mtu = static_cast<ibv_mtu>(mtu);
    return read;
  }
};

constexpr port_address address_of(const ibv_port_attr& port, const ibv_gid_entry& chosen,
                                  std::uint16_t partition) noexcept {
  const verbs::fabric roce = chosen.gid_type == IBV_GID_TYPE_ROCE_V2 ? fabric::roce_v2 : fabric::roce_v1;
  port_address address{.fabric = port.link_layer == IBV_LINK_LAYER_ETHERNET ? roce : fabric::infiniband,
                       .needs_global_route = (port.flags & IBV_QPF_GRH_REQUIRED) != 0,
                       .mtu = port.active_mtu,
                       .lid_mask_bits = port.lmc,
                       .lid = port.lid,
                       .partition = partition};
  std::ranges::copy(chosen.gid.raw, address.gid.begin());
  return address;
}

constexpr std::uint32_t bytes_in(ibv_mtu mtu) noexcept { return 128U << mtu; }

constexpr ibv_mtu path_mtu(const port_address& own, const port_address& theirs) noexcept {
  return std::min(own.mtu, theirs.mtu);
}

/// Empty if nothing in the two addresses rules a path out. RoCE v2 is routed, so IP subnets may differ.
constexpr std::string_view why_no_path(const port_address& own, const port_address& theirs) noexcept {
  if ((own.fabric == fabric::infiniband) != (theirs.fabric == fabric::infiniband))
    return "one port is InfiniBand and the other Ethernet";
  if (own.fabric != theirs.fabric) return "one port uses RoCE v1 and the other v2; see UCXX_IB_GID_INDEX";
  if ((own.partition ^ theirs.partition) % full_member != 0) return "the ports are in different partitions";
  if ((own.partition | theirs.partition) < full_member)
    return "neither port is a full member of the partition";
  if (own.fabric == fabric::infiniband) {
    const bool same_prefix = std::equal(own.gid.begin(), own.gid.begin() + 8, theirs.gid.begin());
    return same_prefix ? "" : "the ports are in different InfiniBand subnets";
  }
  if (kind_of(own.gid) == kind_of(theirs.gid)) return "";
  return "the ports' GIDs are of different kinds (IPv4, IPv6, link-local); see UCXX_IB_GID_INDEX";
}

/// For an address handle or a queue pair. On InfiniBand each `path` takes another LID while there are any.
/// RoCE v2 needs no help: the kernel derives the UDP source port from the two queue pairs' numbers.
inline ibv_ah_attr route_between(const port_address& own, std::uint8_t port, std::uint8_t gid_index,
                                 const port_address& theirs, unsigned path = 0) noexcept {
  ibv_ah_attr route{};
  route.port_num = port;
  if (own.fabric == fabric::infiniband) {
    route.dlid = static_cast<std::uint16_t>(theirs.lid | path % (1U << theirs.lid_mask_bits));
    route.src_path_bits = static_cast<std::uint8_t>(path % (1U << own.lid_mask_bits));
  }
  if (own.fabric != fabric::infiniband || own.needs_global_route || theirs.needs_global_route) {
    route.is_global = 1;
    route.grh.dgid = std::bit_cast<ibv_gid>(theirs.gid);
    route.grh.sgid_index = gid_index;
    route.grh.hop_limit = 255;
  }
  return route;
}

/// How often an RC queue pair repeats a packet. Seven would mean for ever to Soft-RoCE.
inline constexpr std::uint8_t retry_count = 6;

struct link_speed {
  double bandwidth = 0;  ///< Payload bytes per second.
  double latency = 0;    ///< Seconds: an estimate for adapters of that generation.
};

/// From ibv_port_attr's `active_width` and `active_speed`. A code that is not known counts as the least.
constexpr link_speed speed_of(std::uint8_t width, std::uint8_t speed, const port_address& port) noexcept {
  struct generation {
    double gigabits;  ///< On one lane, less the line code.
    double latency;
  };
  // SDR, DDR, QDR, FDR10, FDR, EDR, HDR and NDR: one bit of `speed` each. Likewise the widths.
  constexpr std::array<generation, 8> generations{
      {{2, 5e-6}, {4, 2.5e-6}, {8, 1.3e-6}, {10, 7e-7}, {13.64, 7e-7}, {25, 6e-7}, {50, 6e-7}, {100, 6e-7}}};
  constexpr std::array<double, 8> lanes{1, 4, 8, 12, 2, 1, 1, 1};
  const auto bit = [](std::uint8_t code) { return static_cast<std::size_t>(std::countr_zero(code)) % 8; };

  const bool ethernet = port.fabric != fabric::infiniband;
  // A packet's headers and checksums. Ethernet's include the preamble and the gap between frames.
  const double roce_framing = kind_of(port.gid) == gid_kind::ipv4 ? 82 : 102;
  const double framing = ethernet ? roce_framing : 26;
  const double payload = bytes_in(port.mtu);
  const generation& lane = generations[bit(speed)];
  return {lanes[bit(width)] * lane.gigabits * 1e9 / 8 * payload / (payload + framing),
          lane.latency + (ethernet ? 2e-7 : 0)};
}

}  // namespace ucxx::impl::verbs
