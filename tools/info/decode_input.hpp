// Parses the arguments of ucxx-info decode. Mistakes throw std::invalid_argument.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include <ucxx/address/checksum.hpp>
#include <ucxx/address/decode.hpp>
#include <ucxx/base/spelling.hpp>
#include <ucxx/base/text.hpp>

namespace ucxx::info {

inline bool has_hex_prefix(std::string_view text) { return text.starts_with("0x") || text.starts_with("0X"); }

/// Whether all of `text` is a number.
template <class T, std::same_as<int>... Base>
  requires std::is_arithmetic_v<T>
bool parse_whole(std::string_view text, T& value, Base... base) {
  const auto result = std::from_chars(text.data(), text.data() + text.size(), value, base...);
  return result.ec == std::errc{} && result.ptr == text.data() + text.size();
}

/// Separators may fall anywhere, since a terminal wraps lines in the middle of a byte.
inline std::vector<std::byte> parse_hex(std::string_view text) {
  constexpr std::string_view separators = " \t\r\n:,";
  std::vector<std::byte> bytes;
  bool half = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (separators.find(text[i]) != std::string_view::npos) continue;
    std::uint8_t digit = 0;
    if (!half && has_hex_prefix(text.substr(i))) {
      ++i;
    } else if (!parse_whole(text.substr(i, 1), digit, 16)) {
      throw std::invalid_argument(impl::text("character %zu of the address is not a hex digit", i + 1));
    } else {
      if (!half) bytes.emplace_back();
      bytes.back() = bytes.back() << 4 | std::byte{digit};
      half = !half;
    }
  }
  if (half) throw std::invalid_argument("the address has an odd number of hex digits");
  return bytes;
}

template <std::unsigned_integral T>
T parse_integer(std::string_view what, std::string_view text, T max = std::numeric_limits<T>::max()) {
  T value = 0;
  const bool parsed =
      has_hex_prefix(text) ? parse_whole(text.substr(2), value, 16) : parse_whole(text, value, 10);
  if (!parsed || value > max) {
    throw std::invalid_argument(std::string(what) + " takes a number from 0 to " + std::to_string(max) +
                                ", in decimal or 0x hex, not '" + std::string(text) + "'");
  }
  return value;
}

inline double parse_real(std::string_view what, std::string_view text) {
  double value = 0;
  if (!parse_whole(text, value)) {
    throw std::invalid_argument(std::string(what) + " takes a number, not '" + std::string(text) + "'");
  }
  return value;
}

inline void set_local(local_interface& local, std::string_view key, std::string_view value) {
  if (key == "rsc_index") {
    local.index = parse_integer<std::uint8_t>(key, value, impl::address_layout::resource_mask);
  } else if (key == "transport") {
    local.checksum = impl::name_checksum(value);
  } else if (key == "iface_addr_len") {
    local.address_size = parse_integer<std::uint8_t>(key, value);
  } else if (key == "ep_addr_len") {
    local.endpoint_address_size = parse_integer<std::uint8_t>(key, value);
  } else if (key == "overhead") {
    local.attributes.overhead = parse_real(key, value);
  } else if (key == "bandwidth") {
    local.attributes.bandwidth = parse_real(key, value);
  } else if (key == "priority") {
    local.attributes.priority = parse_integer<std::uint8_t>(key, value);
  } else if (key == "flags") {
    local.attributes.flags = parse_integer<std::uint16_t>(key, value);
  } else if (key == "seg_size") {
    local.attributes.segment_size = parse_integer<std::uint32_t>(key, value);
  } else {
    throw std::invalid_argument("--local has no key '" + std::string(key) + "'; decode --help lists them");
  }
}

/// One --local argument. Attributes that it leaves out are zero.
inline local_interface parse_local(std::string_view text) {
  local_interface local{.attributes = {.flags = 0}};
  std::vector<std::string_view> keys;
  while (!text.empty()) {
    const std::string_view pair = impl::take_item(text);
    const std::size_t equals = pair.find('=');
    if (equals == std::string_view::npos) {
      throw std::invalid_argument("--local takes KEY=VALUE pairs, not '" + std::string(pair) + "'");
    }
    set_local(local, keys.emplace_back(pair.substr(0, equals)), pair.substr(equals + 1));
  }
  for (const char* required : {"rsc_index", "transport", "iface_addr_len"}) {
    if (std::ranges::find(keys, required) == keys.end()) {
      throw std::invalid_argument(std::string("--local needs ") + required);
    }
  }
  return local;
}

}  // namespace ucxx::info
