// ucxx's worker address: the typed codec, unified mode and the trailer.
#include <algorithm>
#include <array>
#include <limits>

#include <ucxx/address/codec.hpp>

#include "samples.hpp"
#include "support/catch.hpp"

namespace address_test {
namespace {

using namespace ucxx;

struct near_link {
  static constexpr std::string_view name = "ucxx_shm";
  static constexpr interface_attributes attributes{
      .overhead = 1e-8, .bandwidth = 12e9, .latency = 8e-8, .flags = 0x39B, .segment_size = 8200};
  static constexpr std::size_t max_device_address = 31;
  static constexpr std::size_t max_interface_address = 63;
};

struct far_link {
  static constexpr std::string_view name = "tcp";
  static constexpr interface_attributes attributes{.overhead = 2e-6,
                                                   .bandwidth = 1.2e9,
                                                   .latency = 1e-5,
                                                   .priority = 1,
                                                   .flags = 0x83,
                                                   .segment_size = 65536};
  static constexpr std::size_t max_device_address = 18;
  static constexpr std::size_t max_interface_address = 2;
};

template <address_version Version>
using codec = address_codec<Version, near_link, far_link>;

template <std::size_t Size>
constexpr std::array<std::byte, Size> count_from(std::size_t first) {
  std::array<std::byte, Size> counting{};
  for (std::byte& byte : counting) byte = static_cast<std::byte>(first++);
  return counting;
}

constexpr worker_id id{0x0123456789ABCDEF};
constexpr admission_token token = count_from<16>(0xA0);
constexpr auto filler = count_from<255>(1);

constexpr std::span<const std::byte> some(std::size_t size) { return std::span(filler).first(size); }

constexpr std::array<transport_address, 2> own{{{some(4), some(8)}, {some(6), some(2)}}};

template <address_version Version>
constexpr bool round_trips(bool unified) {
  const bytes packed = codec<Version>::pack(id, token, own, {.name = "node:1", .unified = unified});
  const worker_address read = codec<Version>::unpack(packed, own);
  const interface_record& far = read.interfaces[1];
  return read.version == Version && read.unified == unified && read.id == id && read.token == token &&
         read.interfaces.size() == 2 && far.index == 1 && far.checksum == codec<Version>::checksums[1] &&
         std::ranges::equal(far.device_address, some(6)) &&
         std::ranges::equal(far.interface_address, some(2)) &&
         (unified || far.attributes == codec<Version>::attributes[1]);
}

static_assert(addressable<near_link> && !addressable<int>);
static_assert(round_trips<address_v1>(false) && round_trips<address_v1>(true));
static_assert(round_trips<address_v2>(false) && round_trips<address_v2>(true));
static_assert(codec<address_v2>::checksums[1] == 0x19CF);
static_assert(codec<address_v2>::attributes[0].segment_size == 8192);
static_assert(codec<address_v1>::attributes[0].latency == double{8e-8F});

// Addresses of wire version 1. Every later release must go on opening these bytes.
constexpr std::array golden{
    "30efcdab8967452301066e6f64653a310004010203042f2077cc2b325ed0325077ccab33009323c08801020304050607"
    "080186010203040506cf19bd370636180d8f4eacc5273701032300820102fe756378780100a0a1a2a3a4a5a6a7a8a9aa"
    "abacadaeaf41021b00",
    "6103efcdab8967452301066e6f64653a310004010203042f204465430080009b03880102030405060708018601020304"
    "0506cf19fb123a0100048300820102fe756378780100a0a1a2a3a4a5a6a7a8a9aaabacadaeaff2a51b00",
    "6103efcdab8967452301066e6f64653a310004010203042f208077ccabb301020304050607080186010203040506cf19"
    "81acc527370102fe756378780101a0a1a2a3a4a5a6a7a8a9aaabacadaeaf0ab01b00"};

failure unpack_failure(const bytes& address) {
  return failure_of([&] { return codec<address_v2>::unpack(address, own); });
}

bytes packed(const worker_address& address) {
  const impl::vector<std::byte> result = impl::pack_worker_address(address);
  return {result.begin(), result.end()};
}

/// Rewrites the end of an edited address as its sender would have.
bytes resealed(bytes address, std::size_t trailer_size = impl::trailer_layout::size) {
  address.resize(address.size() - 4);
  for (const std::size_t field : {std::size_t{impl::crc16<std::byte>(address)}, trailer_size}) {
    address.push_back(static_cast<std::byte>(field));
    address.push_back(static_cast<std::byte>(field >> 8));
  }
  return address;
}

TEST_CASE("addresses of the first release still open", "[address]") {
  for (const char* digits : golden) {
    const bytes address = from_hex(digits);
    const worker_address read = codec<address_v2>::unpack(address, own);
    CHECK(read.id == id);
    CHECK(std::string(read.name) == "node:1");
    CHECK((read.token == token));
    CHECK(read.wire_version == 1);
    REQUIRE(read.interfaces.size() == 2);
    CHECK(read.interfaces[0].checksum == impl::name_checksum("ucxx_shm"));
    CHECK(read.interfaces[0].attributes.flags == near_link::attributes.flags);
    CHECK(to_hex(read.interfaces[0].interface_address) == "0102030405060708");
    CHECK(to_hex(read.interfaces[1].device_address) == "010203040506");
  }
}

TEST_CASE("a worker address keeps its id, name, priorities and system devices", "[address][W1]") {
  worker_address sent{.version = GENERATE(address_v1, address_v2),
                      .unified = GENERATE(false, true),
                      .id = id,
                      .name = "host.example:4242",
                      .token = token};
  for (std::uint8_t index = 0; index < 8; ++index) {
    interface_attributes attributes = near_link::attributes;
    attributes.priority = static_cast<std::uint8_t>(10 * index);
    sent.interfaces.push_back(
        {index, index, attributes, some(31), some(63), index == 0 ? unknown_system_device : index, 2});
  }
  const bytes address = packed(sent);
  CHECK(address.size() <= 2048);
  const worker_address read = impl::unpack_worker_address(address, sent.interfaces);
  CHECK(read.id == id);
  CHECK(std::string(read.name) == "host.example:4242");
  CHECK(read.ucx_release == (sent.version == address_v1 ? 0 : 22));
  CHECK(std::ranges::equal(read.interfaces, sent.interfaces, [](const auto& a, const auto& b) {
    return a.index == b.index && a.attributes.priority == b.attributes.priority &&
           a.system_device == b.system_device && a.paths == b.paths;
  }));
}

TEST_CASE("no ucxx address is longer than 2048 bytes", "[address][W1]") {
  worker_address large{.token = token};
  for (std::uint8_t index = 0; index < 4; ++index) {
    large.interfaces.push_back({1, index, far_link::attributes, some(255), some(255)});
  }
  CHECK(failure_of([&] { return impl::pack_worker_address(large); }).is(errc::out_of_range, "2048"));
  bytes padded = from_hex(golden[1]);
  padded.resize(padded.size() + 2048);
  CHECK(
      unpack_failure(resealed(padded, impl::trailer_layout::size + 2048)).is(errc::invalid_address, "2048"));
}

TEST_CASE("the limit of 2048 bytes counts the trailer", "[address][W1]") {
  std::size_t longest = 0;
  for (std::size_t size = 0; size <= 255; ++size) {
    worker_address large{.token = token};
    for (std::uint8_t index = 0; index < 4; ++index)
      large.interfaces.push_back({1, index, far_link::attributes, some(255), some(index == 0 ? size : 255)});
    if (failure_of([&] { return longest = packed(large).size(); }).is(errc::out_of_range, "2048")) break;
  }
  CHECK(longest == 2048);
}

TEST_CASE("max_size is reached by the longest addresses and name", "[address]") {
  const std::array<transport_address, 2> longest{{{some(31), some(63)}, {some(18), some(2)}}};
  const std::string name(40, 'n');
  const bytes address = codec<address_v2>::pack(id, token, longest, {.name = name});
  CHECK(address.size() == codec<address_v2>::max_size);
  CHECK(std::string(codec<address_v2>::unpack(address).name) == name.substr(0, 31));
  CHECK(codec<address_v1>::pack(id, token, longest, {.name = name}).size() == codec<address_v1>::max_size);
  CHECK(address_codec<address_v2>::pack(id, token, {}, {.name = name}).size() ==
        address_codec<address_v2>::max_size);
  const std::array<transport_address, 2> too_long{{{}, {some(18), some(3)}}};
  CHECK(failure_of([&] { return codec<address_v2>::pack(id, token, too_long); }).code == errc::out_of_range);
}

TEST_CASE("a ucxx address is a plain UCX address and then the trailer", "[address]") {
  worker_address address{.version = GENERATE(address_v1, address_v2), .id = id};
  address.interfaces.push_back({1, 0, far_link::attributes, some(6), some(2)});
  const bytes plain = packed(address);
  CHECK(decode_address(plain));
  address.token = token;
  const bytes full = packed(address);
  CHECK(to_hex(prefix(full, full.size() - impl::trailer_layout::size)) == to_hex(plain));
}

TEST_CASE("unified mode needs the same transports on both sides", "[address]") {
  const bytes address = codec<address_v2>::pack(id, token, own, {.unified = true});
  CHECK(address.size() < codec<address_v2>::pack(id, token, own).size());
  const auto swapped = [&] {
    return address_codec<address_v2, far_link, near_link>::unpack(address, {own[1], own[0]});
  };
  const auto fewer = [&] { return address_codec<address_v2, near_link>::unpack(address, {own[0]}); };
  CHECK(failure_of(swapped).is(errc::invalid_address, "same transports on both sides"));
  CHECK(failure_of(fewer).is(errc::invalid_address, "same transports on both sides"));
}

TEST_CASE("a later release may raise the wire version and add flags and fields", "[address]") {
  bytes address = from_hex(golden[1]);
  const std::size_t version_offset = address.size() - impl::trailer_layout::size + 5;
  address[version_offset] = std::byte{7};
  address[version_offset + 1] = std::byte{0xF0};
  address.resize(address.size() + 300, std::byte{0x55});
  address = resealed(address, impl::trailer_layout::size + 300);
  const worker_address read = codec<address_v2>::unpack(address);
  CHECK(read.wire_version == 7);
  CHECK((read.token == token));
  CHECK(read.interfaces.size() == 2);

  address[version_offset] = std::byte{0};
  CHECK(unpack_failure(resealed(address, impl::trailer_layout::size + 300))
            .is(errc::invalid_address, "wire version"));
}

TEST_CASE("every flipped bit of a ucxx address is caught", "[address]") {
  for (const char* digits : golden) {
    const bytes address = from_hex(digits);
    for (std::size_t bit = 0; bit < 8 * address.size(); ++bit) {
      CAPTURE(digits, bit);
      bytes damaged = address;
      damaged[bit / 8] ^= std::byte{1} << bit % 8;
      REQUIRE(unpack_failure(damaged).is(errc::invalid_address, "at offset"));
    }
  }
}

TEST_CASE("a cut or padded ucxx address is rejected", "[address]") {
  for (const char* digits : golden) {
    bytes address = from_hex(digits);
    const bool unified = codec<address_v2>::unpack(address, own).unified;
    for (std::size_t size = 0; size < address.size(); ++size) {
      CAPTURE(digits, size);
      const bytes cut = prefix(address, size);
      if (!unified && size == address.size() - impl::trailer_layout::size) {
        REQUIRE_FALSE(codec<address_v2>::unpack(cut).token);  // What is left is a whole UCX address.
      } else {
        REQUIRE(unpack_failure(cut).code == errc::invalid_address);
      }
    }
    address.resize(address.size() + 9);
    CHECK(unpack_failure(address).is(errc::invalid_address, "followed by other bytes"));
  }
}

TEST_CASE("a well-formed address is still refused if no worker could use it", "[address]") {
  CHECK(unpack_failure(from_hex("6100ff")).is(errc::invalid_address, "no worker id"));
  const bytes address = from_hex(golden[0]);
  address_records records = impl::open_address(address, {}).value().records;
  records.devices[0].interfaces[0].packed.as_v1.latency =
      GENERATE(-1.0F, std::numeric_limits<float>::infinity(), std::numeric_limits<float>::quiet_NaN());
  CHECK(unpack_failure(encode_address(records)).is(errc::invalid_address, "offset 22, an interface's costs"));
}

}  // namespace
}  // namespace address_test
