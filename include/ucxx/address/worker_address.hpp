// A worker's address as the rest of the library sees it: an id, a token and a flat list of interfaces.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>

#include <ucxx/address/attributes.hpp>
#include <ucxx/address/trailer.hpp>
#include <ucxx/address/version.hpp>
#include <ucxx/base/array.hpp>
#include <ucxx/base/slice.hpp>
#include <ucxx/base/static_vector.hpp>
#include <ucxx/base/vector.hpp>

namespace ucxx::inline v1 {

struct interface_record {
  std::uint16_t checksum = 0;
  /// The transport's position in its worker's type list. From stock UCX, the memory domain.
  std::uint8_t index = 0;
  interface_attributes attributes{};
  std::span<const std::byte> device_address{};
  std::span<const std::byte> interface_address{};
  std::uint8_t system_device = unknown_system_device;
  std::uint8_t paths = 1;
};

/// The name and the transports' addresses are views, of the packed bytes after unpacking.
struct worker_address {
  address_version version = address_v2;
  bool unified = false;
  worker_id id{};
  /// Empty for none. As in UCX, only the first 31 bytes travel. Constant evaluation cannot view bytes as
  /// characters, so unpacking leaves this empty there; decode_address_header gives the bytes.
  std::string_view name{};
  std::optional<admission_token> token = impl::none<admission_token>;  ///< Absent from a stock UCX address.
  std::uint8_t wire_version = current_wire_version;  ///< Unpacks as 0 from a stock UCX address.
  impl::static_vector<interface_record, impl::address_layout::max_interfaces> interfaces{};
  /// The minor UCX release that the address claims, or 0 if it claims none. Packing v2 takes 0 for 22.
  unsigned ucx_release = 0;
};

}  // namespace ucxx::inline v1

namespace ucxx::impl {

// UCX 1.22. A v2 header must name a release. v1 need not, and then a stock peer leaves its newer protocols
// off.
inline constexpr std::uint8_t advertised_release_nibble = 6;

constexpr device_entry device_of(const interface_record& record) {
  device_entry device{.memory_domain = record.index,
                      .paths = record.paths,
                      .system_device = record.system_device,
                      .address = record.device_address};
  device.interfaces.push_back({}) = {.checksum = record.checksum,
                                     .packed = pack_attributes(record.attributes),
                                     .resource_index = some(record.index),
                                     .address = record.interface_address};
  return device;
}

/// Without a token the result is a plain UCX address. Throws as encode_address does.
constexpr vector<std::byte> pack_worker_address(const worker_address& address) {
  const auto release_nibble = address.ucx_release != 0 ? static_cast<std::uint8_t>(address.ucx_release % 16)
                                                       : advertised_release_nibble;
  address_records records{
      .header = {.version = address.version, .release_nibble = some(release_nibble), .id = some(address.id)},
      .unified = address.unified};
  array<std::byte, address_layout::max_name_size> name{};
  const std::string_view kept = address.name.substr(0, name.size());
  for (std::size_t i = 0; i < kept.size(); ++i) name[i] = static_cast<std::byte>(kept[i]);
  if (!kept.empty()) records.header.name = some(std::span<const std::byte>(name.data(), kept.size()));
  for (const interface_record& record : address.interfaces) records.devices.push_back(device_of(record));

  vector<std::byte> bytes;
  address_encoder(bytes, records, pack_flag::worker_address & ~pack_flag::v1_release).write();
  if (address.token) append_trailer(bytes, {address.wire_version, address.unified, *address.token});
  return bytes;
}

constexpr std::string_view name_of(const address_header& header) noexcept {
  if (!header.name || std::is_constant_evaluated()) return {};
  const std::string_view name(reinterpret_cast<const char*>(header.name->data()), header.name->size());
  return name.substr(0, address_layout::max_name_size);
}

constexpr interface_record record_of(const device_entry& device, const interface_entry& entry) {
  // The format can carry infinities and NaNs, which must not reach the cost model.
  if (!has_usable_costs(entry.attributes)) {
    address_error{.offset = entry.offset, .reason = "an interface's costs are negative or not finite"}
        .raise();
  }
  return {.checksum = entry.checksum,
          .index = device.memory_domain,
          .attributes = entry.attributes,
          .device_address = device.address,
          .interface_address = entry.address,
          .system_device = device.system_device,
          .paths = device.paths};
}

/// Reads a ucxx or a stock UCX worker address, or throws errc::invalid_address with the offset and the
/// reason. `local` lists the reader's own interfaces, which complete a unified address.
constexpr worker_address unpack_worker_address(std::span<const std::byte> bytes,
                                               slice<interface_record> local) {
  static_vector<local_interface, address_layout::max_interfaces> table;
  for (const interface_record& own : local) {
    table.push_back({.index = own.index,
                     .checksum = own.checksum,
                     .address_size = own.interface_address.size(),
                     .attributes = own.attributes});
  }
  const opened_address opened = open_address(bytes, {.local = table}).value();
  const address_header& header = opened.records.header;
  if (!header.id) address_error{.reason = "there is no worker id, so this is not a worker's address"}.raise();

  worker_address address{.version = header.version,
                         .unified = opened.records.unified,
                         .id = *header.id,
                         .name = name_of(header),
                         .wire_version = 0,
                         .ucx_release = header.release()};
  if (opened.has_trailer) {
    address.token = some(opened.trailer.token);
    address.wire_version = opened.trailer.wire_version;
  }
  for (const device_entry& device : opened.records.devices) {
    for (const interface_entry& entry : device.interfaces)
      address.interfaces.push_back(record_of(device, entry));
  }
  return address;
}

}  // namespace ucxx::impl
