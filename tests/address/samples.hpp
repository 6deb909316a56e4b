// The vectors, and small helpers that the address tests share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <fstream>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include <ucxx/address/checksum.hpp>
#include <ucxx/address/decode.hpp>
#include <ucxx/base/text.hpp>

#include "json.hpp"

namespace address_test {

using bytes = std::vector<std::byte>;

inline bytes from_hex(const std::string& digits) {
  bytes result;
  for (std::size_t i = 0; i < digits.size(); i += 2) {
    result.push_back(static_cast<std::byte>(std::stoul(digits.substr(i, 2), nullptr, 16)));
  }
  return result;
}

inline std::string to_hex(std::span<const std::byte> data) {
  std::string digits;
  for (const std::byte byte : data) digits += ucxx::impl::text("%02x", std::to_integer<unsigned>(byte));
  return digits;
}

/// An allocation of exactly `size` bytes, so that AddressSanitizer sees a read past them.
inline bytes prefix(const bytes& data, std::size_t size) { return {data.data(), data.data() + size}; }

struct failure {
  std::error_code code;
  std::string message;

  [[nodiscard]] bool is(ucxx::errc expected, std::string_view words) const {
    return code == expected && message.find(words) != std::string::npos;
  }
};

template <class Call>
failure failure_of(Call call) {
  try {
    static_cast<void>(call());
  } catch (const std::system_error& error) {
    return {error.code(), error.what()};
  }
  return {};
}

inline std::vector<std::string> vector_lines(const std::string& name) {
  std::ifstream file(UCXX_SOURCE_DIR "/tests/address/vectors/" + name);
  if (!file) throw std::runtime_error("cannot open the vectors in " + name);
  std::vector<std::string> lines;
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  return lines;
}

/// One line of addresses.jsonl.
struct sample {
  explicit sample(std::string_view line) : fields(line), address(from_hex(fields["hex"].text())) {
    if (!fields["unified"].is_true()) return;
    for (const json& own : fields["local_ifaces"].items()) {
      local.push_back({.index = own["rsc_index"].number<std::uint8_t>(),
                       .checksum = ucxx::impl::name_checksum(own["transport"].text()),
                       .address_size = own["iface_addr_len"].number<std::size_t>(),
                       .endpoint_address_size = own["ep_addr_len"].number<std::size_t>(),
                       .attributes = {.overhead = own["overhead"].number(),
                                      .bandwidth = own["bandwidth"].number(),
                                      .priority = own["priority"].number<std::uint8_t>(),
                                      .flags = own["flags"].number<std::uint16_t>(),
                                      .segment_size = own["seg_size"].number<std::uint32_t>()}});
    }
  }

  [[nodiscard]] ucxx::decode_options options() const {
    return {fields["pack_flags"].number<unsigned>(), fields["unified"].is_true(), local};
  }

  json fields;
  bytes address;
  std::vector<ucxx::local_interface> local;
};

inline const std::vector<sample>& samples() {
  static const std::vector<sample> all = [] {
    const std::vector<std::string> lines = vector_lines("addresses.jsonl");
    return std::vector<sample>(lines.begin(), lines.end());
  }();
  return all;
}

}  // namespace address_test
