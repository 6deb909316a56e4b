// Bytes and ids in hex.
#pragma once

#include <cinttypes>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include <ucxx/base/text.hpp>

namespace ucxx::info {

inline std::string to_hex(std::span<const std::byte> bytes) {
  std::string digits;
  for (const std::byte byte : bytes) digits += impl::text("%02x", std::to_integer<unsigned>(byte));
  return digits;
}

inline std::string to_hex(std::uint64_t id) { return impl::text("%016" PRIx64, id); }

}  // namespace ucxx::info
