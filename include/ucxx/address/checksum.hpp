// CRC-16/X-25, which stands for a transport's name in an address and guards a ucxx address as a whole.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include <ucxx/base/slice.hpp>

namespace ucxx::impl {

template <class Byte = std::byte>
  requires(sizeof(Byte) == 1)
constexpr std::uint16_t crc16(slice<std::type_identity_t<Byte>> bytes) noexcept {
  constexpr unsigned reflected_polynomial = 0x8408;
  unsigned crc = 0xFFFF;
  for (const Byte byte : bytes) {
    crc ^= static_cast<std::uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) != 0 ? reflected_polynomial : 0);
  }
  return static_cast<std::uint16_t>(~crc);
}

constexpr std::uint16_t name_checksum(std::string_view name) noexcept { return crc16<char>(name); }

}  // namespace ucxx::impl
