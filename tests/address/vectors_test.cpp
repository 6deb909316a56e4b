// The codec against what UCX itself wrote and read.
#include <array>
#include <cmath>
#include <cstdlib>
#include <optional>
#include <random>
#include <sstream>

#include <ucxx/address/transport_names.hpp>
#include <ucxx/address/worker_address.hpp>

#include "samples.hpp"
#include "support/catch.hpp"

namespace address_test {
namespace {

using namespace ucxx;

static_assert(impl::name_checksum("123456789") == 0x906E);
static_assert(fp8_latency.unpack(fp8_latency.pack(700)) == 672);
static_assert(fp8_overhead.pack(fp8_overhead.unpack(0x8F)) == 0x8F, "NaN survives constant evaluation");
static_assert(
    !impl::is_finite(impl::unpack_attributes(v2_attributes{.overhead = 0x8F, .latency = 0x10}).overhead));

std::optional<std::uint8_t> optional_byte(const json& field) {
  return field.is_null() ? std::nullopt : std::optional(field.number<std::uint8_t>());
}

std::optional<std::uint64_t> optional_id(const json& field) {
  return field.is_null() ? std::nullopt
                         : std::optional<std::uint64_t>(std::stoull(field.text(), nullptr, 16));
}

void check_header(const address_header& header, const json& expected) {
  CHECK(static_cast<int>(header.version) == expected["version"].number<int>());
  CHECK(header.flags == expected["header_flags"].number<std::uint8_t>());
  CHECK(header.am_only() == (expected["header_flags"].number() >= 8));
  CHECK(header.id.has_value() == !expected["uuid"].is_null());
  if (header.id) CHECK(static_cast<std::uint64_t>(*header.id) == optional_id(expected["uuid"]));
  CHECK(header.client_id == optional_id(expected["client_id"]));
}

void check_packed(const packed_attributes& packed, const json& expected, const address_records& records) {
  if (records.unified) {
    CHECK(packed.as_unified.atomics == expected["atomics"].is_true());
  } else if (records.header.version == address_v1) {
    CHECK(packed.as_v1.word == expected["v1_word"].number<std::uint32_t>());
  } else {
    CHECK(packed.as_v2.overhead == expected["fp8"].items().at(0).number());
    CHECK(packed.as_v2.bandwidth == expected["fp8"].items().at(1).number());
    CHECK(packed.as_v2.latency == expected["fp8"].items().at(2).number());
  }
}

void check_interface(const interface_entry& entry, const json& expected) {
  CHECK(entry.checksum == expected["csum"].number());
  CHECK(std::string(impl::transport_name(entry.checksum)) == expected["transport"].text());
  CHECK(entry.attributes.overhead == expected["overhead"].number());
  CHECK(entry.attributes.bandwidth == expected["bandwidth"].number());
  CHECK(entry.attributes.latency == expected["latency"].number());
  CHECK(entry.attributes.priority == expected["priority"].number());
  CHECK(entry.attributes.flags == expected["flags"].number());
  CHECK(entry.attributes.segment_size == expected["seg_size"].number());
  CHECK(entry.resource_index == optional_byte(expected["rsc_index"]));
  CHECK(to_hex(entry.address) == expected["iface_addr"].text());
  REQUIRE(entry.endpoints.size() == expected["eps"].items().size());
  for (std::size_t i = 0; i < entry.endpoints.size(); ++i) {
    CHECK(entry.endpoints[i].lane == expected["eps"].items()[i]["lane"].number());
    CHECK(to_hex(entry.endpoints[i].address) == expected["eps"].items()[i]["addr"].text());
  }
}

void check_device(const device_entry& device, const json& expected, const address_records& records) {
  CHECK(device.memory_domain == expected["md_index"].number());
  CHECK(device.legacy_bits == expected["md_legacy_bits"].number());
  CHECK(device.paths == expected["num_paths"].number());
  CHECK(device.system_device == optional_byte(expected["sys_dev"]).value_or(unknown_system_device));
  CHECK(to_hex(device.address) == expected["dev_addr"].text());
  REQUIRE(device.interfaces.size() == expected["ifaces"].items().size());
  for (std::size_t i = 0; i < device.interfaces.size(); ++i) {
    check_interface(device.interfaces[i], expected["ifaces"].items()[i]);
    check_packed(device.interfaces[i].packed, expected["ifaces"].items()[i], records);
  }
}

TEST_CASE("every vector decodes to its fields and encodes to its bytes", "[address]") {
  REQUIRE(samples().size() == 67);
  for (const sample& vector : samples()) {
    INFO(vector.fields["id"].text());
    const json& expected = vector.fields["decoded"];
    const address_records records = decode_address(vector.address, vector.options()).value();
    check_header(records.header, expected);
    CHECK(records.header.release_nibble == optional_byte(expected["release_nibble"]));
    CHECK(records.header.release() == expected["peer_release"].number());
    CHECK(std::string(records.header.name ? impl::name_of(records.header) : "null") ==
          expected["name"].text());
    REQUIRE(records.devices.size() == expected["devices"].items().size());
    for (std::size_t i = 0; i < records.devices.size(); ++i) {
      check_device(records.devices[i], expected["devices"].items()[i], records);
    }
    CHECK(to_hex(encode_address(records, vector.options().pack_flags)) == vector.fields["hex"].text());
  }
}

TEST_CASE("the ids and the AM-only flag are read from the header alone", "[address]") {
  for (const sample& vector : samples()) {
    INFO(vector.fields["id"].text());
    const json& expected = vector.fields["decoded"];
    const std::size_t size = expected["version"].number<std::size_t>() +
                             (expected["uuid"].is_null() ? 0 : 8) + (expected["client_id"].is_null() ? 0 : 8);
    check_header(decode_address_header(prefix(vector.address, size)).value(), expected);
    CHECK_FALSE(decode_address_header(prefix(vector.address, size - 1)));
  }
}

TEST_CASE("a vector is rejected with any bytes missing or one more", "[address]") {
  for (const sample& vector : samples()) {
    INFO(vector.fields["id"].text());
    for (std::size_t size = 0; size < vector.address.size(); ++size) {
      const auto result = decode_address(prefix(vector.address, size), vector.options());
      REQUIRE_FALSE(result);
      REQUIRE(result.error().offset <= size);
    }
    bytes longer = vector.address;
    longer.emplace_back();
    const auto result = decode_address(longer, vector.options());
    REQUIRE_FALSE(result);
    CHECK(result.error().offset == vector.address.size());
  }
}

TEST_CASE("a mutated vector is rejected, or else encodes to an address that is stable", "[address]") {
  std::mt19937 random(1);
  int accepted = 0;
  int rejected = 0;
  for (std::size_t round = 0; round < 20000; ++round) {
    const sample& vector = samples()[round % samples().size()];
    bytes mutated = vector.address;
    for (auto changes = 1 + random() % 3; changes != 0; --changes) {
      mutated[random() % mutated.size()] = static_cast<std::byte>(random());
    }
    decode_options options = vector.options();
    const auto result = decode_address(mutated, options);
    if (!result) {
      ++rejected;
      REQUIRE(result.error().offset <= mutated.size());
      continue;
    }
    ++accepted;
    // A mutation may have added a part that the vector's flags would leave out again.
    options.pack_flags |= pack_flag::device_address | pack_flag::v1_release;
    const bytes again = encode_address(result.value(), options.pack_flags);
    REQUIRE((encode_address(decode_address(again, options).value(), options.pack_flags) == again));
  }
  CHECK(accepted > 1000);
  CHECK(rejected > 1000);
}

TEST_CASE("a stock worker address unpacks without a token", "[address]") {
  for (const sample& vector : samples()) {
    if (vector.fields["kind"].text() != "worker" || vector.options().unified) continue;
    INFO(vector.fields["id"].text());
    const json& expected = vector.fields["decoded"];
    const worker_address address = impl::unpack_worker_address(vector.address, {});
    CHECK_FALSE(address.token);
    CHECK(address.wire_version == 0);
    CHECK(static_cast<std::uint64_t>(address.id) == optional_id(expected["uuid"]));
    CHECK(address.ucx_release == expected["peer_release"].number());
    std::string listed;
    for (const json& device : expected["devices"].items()) {
      for (const json& entry : device["ifaces"].items())
        listed += device["dev_addr"].text() + entry["iface_addr"].text();
    }
    std::string unpacked;
    for (const auto& record : address.interfaces)
      unpacked += to_hex(record.device_address) + to_hex(record.interface_address);
    CHECK(unpacked == listed);
  }
}

TEST_CASE("every fp8 vector", "[address]") {
  const std::vector<std::string> lines = vector_lines("fp8.csv");
  REQUIRE(lines.size() == 1 + 768 + 210);
  for (const std::string& line : std::span(lines).subspan(1)) {
    INFO(line);
    std::istringstream row(line);
    std::array<std::string, 5> columns;
    for (std::string& column : columns) std::getline(row, column, ',');
    const auto& [operation, name, code_text, decimal, exact] = columns;
    fp8_range range = fp8_bandwidth;
    if (name == "overhead") range = fp8_overhead;
    if (name == "latency") range = fp8_latency;
    const auto code = static_cast<std::uint8_t>(std::stoul(code_text, nullptr, 16));
    const double value = std::strtod(exact.c_str(), nullptr);
    if (operation == "pack") {
      CHECK(range.pack(value) == code);
    } else if (std::isnan(value)) {
      CHECK(std::isnan(range.unpack(code)));
    } else {
      CHECK(range.unpack(code) == value);
    }
  }
}

TEST_CASE("no two known transports share a checksum", "[address]") {
  for (const char* name : impl::known_transports) {
    CHECK(std::string(impl::transport_name(impl::name_checksum(name))) == name);
  }
  CHECK(impl::transport_name(impl::name_checksum("carrier_pigeon")).empty());
}

}  // namespace
}  // namespace address_test
