// WIREUP, the frame by which two UCX endpoints tell each other their ids.
#pragma once

#include <cstdint>

#include <ucxx/address/worker_address.hpp>
#include <ucxx/proto/core/transport_set.hpp>
#include <ucxx/proto/wire.hpp>

namespace ucxx::impl::ucx {

enum class wireup_type : std::uint8_t {
  pre_request,
  request,
  reply,
  ack,
  check,
  removed,
  reply_wanting_ack,
};

#pragma pack(push, 1)

/// A worker's address follows.
struct wireup_header {
  /// In place of a number: the endpoint takes no turn in pairing.
  static constexpr std::uint16_t unpaired = 0xFFFF;

  wireup_type type = wireup_type::request;
  std::uint8_t error_mode = 0;
  std::uint16_t number = unpaired;
  std::uint64_t source = 0;
  std::uint64_t destination = 0;  ///< 0 if it is not known yet.
};

#pragma pack(pop)

inline constexpr unsigned wireup_pack_flags = pack_flag::worker_address | pack_flag::resource_index;

inline vector<std::byte> pack_wireup_address(const address_records& records) {
  vector<std::byte> bytes;
  address_encoder(bytes, records, wireup_pack_flags & ~pack_flag::v1_release).write();
  return bytes;
}

/// The worker's address, cut down to one transport. Stock UCX chooses its lanes again from this one, and
/// cannot change them, so the format and the indices are those that it has seen before.
inline vector<std::byte> pack_wireup_address(const transport_set& transports, std::uint16_t checksum) {
  const address_header published = decode_address_header(transports.address()).value();
  address_records records{.header = {.version = published.version,
                                     .release_nibble = published.release_nibble,
                                     .id = published.id}};
  for (const interface_record& own : transports.records()) {
    if (own.checksum != checksum) continue;
    const auto position = static_cast<std::uint8_t>(records.devices.size());
    records.devices.push_back(device_of(own)).interfaces[0].resource_index = position;
  }
  return pack_wireup_address(records);
}

/// Nothing else in a stock address matters here: its sender dials for itself.
inline worker_id sender_of(const_bytes wireup_address) {
  const decoded<address_header> header = decode_address_header(wireup_address);
  wire::require(header && header.value().id, "a wire-up names no worker");
  return *header.value().id;
}

}  // namespace ucxx::impl::ucx
