// An address as text for people.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <ostream>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <ucxx/address/transport_names.hpp>
#include <ucxx/address/worker_address.hpp>
#include <ucxx/base/text.hpp>

#include "../json.hpp"
#include "hex.hpp"

namespace ucxx::info {

namespace json = tools::json;

inline void print_field(std::ostream& out, int depth, const char* label, const std::string& value) {
  out << impl::text("%*s%-*s", 2 * depth, "", 20 - 2 * depth, label) << value << '\n';
}

inline std::string bytes_text(std::span<const std::byte> bytes) {
  return bytes.empty() ? "none" : to_hex(bytes);
}

inline std::string time_text(double seconds) {
  return seconds < 1e-6 ? impl::text("%.4g ns", seconds * 1e9) : impl::text("%.4g us", seconds * 1e6);
}

inline std::string capabilities_text(std::uint16_t flags) {
  static constexpr std::array<std::pair<std::uint16_t, const char*>, 10> names{{
      {capability::connect_to_interface, "connect_to_interface"},
      {capability::messages, "messages"},
      {capability::async_callbacks, "async_callbacks"},
      {capability::put, "put"},
      {capability::get, "get"},
      {capability::tag_eager, "tag_eager"},
      {capability::tag_rendezvous, "tag_rendezvous"},
      {capability::wake_up, "wake_up"},
      {capability::atomic32, "atomic32"},
      {capability::atomic64, "atomic64"},
  }};
  std::string line = impl::text("0x%03x", flags);
  for (const auto& [flag, name] : names) {
    if ((flags & flag) != 0) line += impl::text(" %s", name);
  }
  return line;
}

inline void print_interface(std::ostream& out, const interface_entry& entry, const address_records& records) {
  const std::string_view known = impl::transport_name(entry.checksum);
  const interface_attributes& attributes = entry.attributes;
  print_field(out, 1, "interface",
              std::string(known.empty() ? "unknown transport" : known) +
                  impl::text(" (checksum 0x%04x)", entry.checksum));
  if (entry.resource_index) print_field(out, 2, "resource index", std::to_string(*entry.resource_index));
  print_field(out, 2, "address", bytes_text(entry.address));
  print_field(out, 2, "latency", time_text(attributes.latency));
  // The rest of a unified record would only repeat the command line.
  if (records.unified) {
    print_field(out, 2, "atomics", entry.packed.as_unified.atomics ? "yes" : "no");
  } else {
    print_field(out, 2, "overhead", time_text(attributes.overhead));
    print_field(out, 2, "bandwidth", impl::text("%.6g MB/s", attributes.bandwidth / 1e6));
    print_field(out, 2, "priority", std::to_string(attributes.priority));
    if (records.header.version == address_v2) {
      print_field(out, 2, "segment size", impl::text("%u bytes", attributes.segment_size));
    }
    print_field(out, 2, "capabilities", capabilities_text(attributes.flags));
  }
  for (const endpoint_entry& endpoint : entry.endpoints) {
    print_field(out, 2, "endpoint",
                impl::text("lane %u, address ", endpoint.lane) + bytes_text(endpoint.address));
  }
}

inline void print_device(std::ostream& out, const device_entry& device, const address_records& records) {
  std::string summary = impl::text("memory domain %u", device.memory_domain);
  if (device.paths > 1) summary += impl::text(", %u paths", device.paths);
  if (device.system_device != unknown_system_device)
    summary += impl::text(", system device %u", device.system_device);
  if (device.interfaces.empty()) summary += ", no interfaces";
  out << '\n';
  print_field(out, 0, "device", summary);
  print_field(out, 1, "address", bytes_text(device.address));
  for (const interface_entry& entry : device.interfaces) print_interface(out, entry, records);
}

inline std::string sender_text(const impl::opened_address& address) {
  if (address.has_trailer) {
    return impl::text("ucxx, wire version %u, with an admission token (not shown)",
                      address.trailer.wire_version);
  }
  const address_header& header = address.records.header;
  if (!header.release_nibble) return "UCX, release not stated";
  // Before 1.16 this nibble of a v2 header was always 0.
  const bool ambiguous = header.version == address_v2 && header.release_nibble == 0;
  return impl::text("UCX 1.%u%s", header.release(), ambiguous ? " or earlier" : "");
}

inline void print_text(std::ostream& out, const impl::opened_address& address, std::size_t size) {
  const address_records& records = address.records;
  const address_header& header = records.header;
  print_field(out, 0, "format",
              impl::text("v%u%s, %zu bytes", static_cast<unsigned>(header.version),
                         records.unified ? ", unified" : "", size));
  print_field(out, 0, "sender", sender_text(address));
  if (header.id) print_field(out, 0, "worker id", to_hex(static_cast<std::uint64_t>(*header.id)));
  if (header.client_id) print_field(out, 0, "client id", to_hex(*header.client_id));
  // Quoted as in JSON, so that a name cannot send control codes to the terminal.
  if (header.name) print_field(out, 0, "name", json::string(impl::name_of(header)));
  if (header.am_only()) print_field(out, 0, "lanes", "active messages only");
  if (records.devices.empty()) print_field(out, 0, "devices", "none");
  for (const device_entry& device : records.devices) print_device(out, device, records);
}

}  // namespace ucxx::info
