// An address as JSON. The keys are UCX's names for the fields, and docs/formats.md lists them.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include <ucxx/address/transport_names.hpp>
#include <ucxx/address/worker_address.hpp>

#include "../json.hpp"
#include "hex.hpp"

namespace ucxx::info {

namespace json = tools::json;

inline std::string endpoint_json(const endpoint_entry& endpoint) {
  return json::object()
      .add("lane", json::integer(endpoint.lane))
      .add("addr", json::string(to_hex(endpoint.address)))
      .text();
}

/// The fields that unpacking loses, without which the address could not be written again.
inline void add_packed(json::object& object, const packed_attributes& packed,
                       const address_records& records) {
  if (records.unified) {
    object.add("atomics", json::boolean(packed.as_unified.atomics));
  } else if (records.header.version == address_v1) {
    object.add("v1_word", json::integer(packed.as_v1.word));
  } else {
    const std::array codes{packed.as_v2.overhead, packed.as_v2.bandwidth, packed.as_v2.latency};
    object.add("fp8", json::array(codes, json::integer));
  }
}

inline std::string interface_json(const interface_entry& entry, const address_records& records) {
  const std::string_view transport = impl::transport_name(entry.checksum);
  json::object object;
  object.add("csum", json::integer(entry.checksum))
      .add("transport", transport.empty() ? json::null : json::string(transport));
  add_packed(object, entry.packed, records);
  return object.add("overhead", json::real(entry.attributes.overhead))
      .add("bandwidth", json::real(entry.attributes.bandwidth))
      .add("latency", json::real(entry.attributes.latency))
      .add("priority", json::integer(entry.attributes.priority))
      .add("flags", json::integer(entry.attributes.flags))
      .add("seg_size", json::integer(entry.attributes.segment_size))
      .add("rsc_index", json::integer(entry.resource_index))
      .add("iface_addr", json::string(to_hex(entry.address)))
      .add("eps", json::array(entry.endpoints, endpoint_json))
      .text();
}

inline std::string device_json(const device_entry& device, const address_records& records) {
  const auto interface = [&](const interface_entry& entry) { return interface_json(entry, records); };
  return json::object()
      .add("md_index", json::integer(device.memory_domain))
      .add("md_legacy_bits", json::integer(device.legacy_bits))
      .add("num_paths", json::integer(device.paths))
      .add("sys_dev",
           device.system_device == unknown_system_device ? json::null : json::integer(device.system_device))
      .add("dev_addr", json::string(to_hex(device.address)))
      .add("ifaces", json::array(device.interfaces, interface))
      .text();
}

inline std::string to_json(const impl::opened_address& address) {
  const address_header& header = address.records.header;
  const auto device = [&](const device_entry& entry) { return device_json(entry, address.records); };
  json::object object;
  object.add("version", json::integer(static_cast<unsigned>(header.version)))
      .add("header_flags", json::integer(header.flags))
      .add("release_nibble", json::integer(header.release_nibble))
      .add("uuid", header.id ? json::string(to_hex(static_cast<std::uint64_t>(*header.id))) : json::null)
      .add("client_id", header.client_id ? json::string(to_hex(*header.client_id)) : json::null)
      .add("name", header.name ? json::string(impl::name_of(header)) : json::null)
      .add("devices", json::array(address.records.devices, device))
      .add("peer_release", json::integer(header.release()));
  if (address.has_trailer) {
    // The token is left out: this output ends up in logs and bug reports.
    object.add("ucxx", json::object()
                           .add("wire_version", json::integer(address.trailer.wire_version))
                           .add("unified", json::boolean(address.trailer.unified))
                           .text());
  }
  return object.text();
}

}  // namespace ucxx::info
