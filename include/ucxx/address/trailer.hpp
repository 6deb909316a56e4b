// What ucxx appends to a UCX address. Stock UCX stops reading before it.
//
//   marker:5  wire_version:1  flags:1  token:16  [fields of later releases]  crc:2  size:2
//
// It is found from the end, because it says whether the UCX part is unified, and so how to read that.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include <ucxx/address/checksum.hpp>
#include <ucxx/address/decode.hpp>
#include <ucxx/address/encode.hpp>
#include <ucxx/base/array.hpp>
#include <ucxx/base/bytes.hpp>
#include <ucxx/base/vector.hpp>

namespace ucxx::inline v1 {

/// No ucxx worker address is longer.
inline constexpr std::size_t max_address_size = 2048;

/// The version of ucxx's extensions to the wire protocol that this release speaks. 2 added rails, and 3 the
/// stamps of broadcasts.
inline constexpr std::uint8_t current_wire_version = 3;

}  // namespace ucxx::inline v1

namespace ucxx::impl {

struct address_trailer {
  std::uint8_t wire_version = current_wire_version;
  bool unified = false;
  admission_token token{};
};

namespace trailer_layout {
// The first byte occurs in no UTF-8 text, so a worker's name is not mistaken for the marker.
inline constexpr array<std::uint8_t, 5> marker{0xFE, 'u', 'c', 'x', 'x'};
inline constexpr std::uint8_t unified = 0x01;
inline constexpr std::size_t tail_size = 4;  // The CRC and the size.
inline constexpr std::size_t size = marker.size() + 2 + sizeof(admission_token) + tail_size;
}  // namespace trailer_layout

constexpr void append_trailer(vector<std::byte>& address, const address_trailer& trailer) {
  if (trailer.wire_version == 0) raise(errc::invalid_argument, "wire versions start at 1");
  require_at_most("the address's length", address.size() + trailer_layout::size, max_address_size);
  byte_writer out(address);
  for (const std::uint8_t byte : trailer_layout::marker) out.write(byte);
  out.write(trailer.wire_version);
  out.write(trailer.unified ? trailer_layout::unified : std::uint8_t{0});
  out.append(trailer.token);
  out.write(crc16(address));
  out.write(static_cast<std::uint16_t>(trailer_layout::size));
}

constexpr bool starts_with_marker(std::span<const std::byte> bytes) noexcept {
  byte_reader in(bytes);
  for (const std::uint8_t byte : trailer_layout::marker) {
    if (in.read<std::uint8_t>() != byte) return false;
  }
  return true;
}

/// 0 if `address` does not end in a trailer.
constexpr std::size_t trailer_size(std::span<const std::byte> address) noexcept {
  if (address.size() < trailer_layout::size) return 0;
  const std::size_t size = byte_reader(address.last(2)).read<std::uint16_t>();
  const bool fits = size >= trailer_layout::size && size <= address.size();
  return fits && starts_with_marker(address.last(size)) ? size : 0;
}

/// Checks nothing.
constexpr address_trailer fields_of_trailer(std::span<const std::byte> bytes) noexcept {
  byte_reader in(bytes.subspan(trailer_layout::marker.size()));
  address_trailer trailer{.wire_version = in.read<std::uint8_t>(),
                          .unified = (in.read<std::uint8_t>() & trailer_layout::unified) != 0};
  for (std::byte& byte : trailer.token) byte = std::byte{in.read<std::uint8_t>()};
  return trailer;
}

constexpr decoded<address_trailer> read_trailer(std::span<const std::byte> address, std::size_t start) {
  if (address.size() > max_address_size) {
    return address_error{.offset = max_address_size, .reason = "a ucxx address is longer than 2048 bytes"};
  }
  const std::size_t crc_offset = address.size() - trailer_layout::tail_size;
  if (byte_reader(address.subspan(crc_offset)).read<std::uint16_t>() != crc16(address.first(crc_offset))) {
    return address_error{.offset = crc_offset, .reason = "the CRC does not match, so some byte is corrupt"};
  }
  const address_trailer trailer = fields_of_trailer(address.subspan(start));
  if (trailer.wire_version == 0)
    return address_error{.offset = start + trailer_layout::marker.size(), .reason = "the wire version is 0"};
  return trailer;
}

/// Of an address that is known to be sound, which spares `join` a second CRC of each. 0 for one of stock UCX.
constexpr std::uint8_t wire_version_of(std::span<const std::byte> address) noexcept {
  const std::size_t size = trailer_size(address);
  return size != 0 ? fields_of_trailer(address.last(size)).wire_version : 0;
}

/// The offset of the first marker, or the size of `address` if there is none.
constexpr std::size_t find_marker(std::span<const std::byte> address) noexcept {
  std::size_t offset = 0;
  while (offset < address.size() && !starts_with_marker(address.subspan(offset))) ++offset;
  return offset;
}

struct opened_address {
  address_records records{};
  bool has_trailer = false;  ///< A stock UCX address has none.
  address_trailer trailer{};
};

/// Decodes a UCX or a ucxx address. A trailer overrides `options.unified`.
constexpr decoded<opened_address> open_address(std::span<const std::byte> address, reading_options options) {
  opened_address opened;
  const std::size_t ucx_size = address.size() - trailer_size(address);
  if (ucx_size != address.size()) {
    const decoded<address_trailer> trailer = read_trailer(address, ucx_size);
    if (!trailer) return trailer.error();
    opened.has_trailer = true;
    opened.trailer = trailer.value();
    options.unified = trailer.value().unified;
  }
  decoded<address_records> records = address_decoder(address.first(ucx_size), options).records();
  if (!records) {
    // A ucxx address that was cut or padded fails as a UCX one, for a reason that would mislead.
    const std::size_t marker = find_marker(address);
    if (opened.has_trailer || marker == address.size()) return records.error();
    return address_error{.offset = marker,
                         .reason = "the ucxx trailer is cut short, damaged or followed by other bytes"};
  }
  opened.records = std::move(records).value();
  return opened;
}

}  // namespace ucxx::impl
