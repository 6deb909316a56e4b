// Turns the checksum in an address back into a transport's name, for people to read.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include <ucxx/address/checksum.hpp>

namespace ucxx::impl {

inline constexpr std::array known_transports{
    "tcp",      "self",      "sysv",     "posix",   "cma",       "knem",     "xpmem",     "rc_verbs",
    "ud_verbs", "rc_mlx5",   "ud_mlx5",  "dc_mlx5", "gga_mlx5",  "srd",      "cuda_copy", "cuda_ipc",
    "gdr_copy", "rocm_copy", "rocm_ipc", "ze_copy", "ucxx_self", "ucxx_shm", "ucxx_rc",   "ucxx_ud"};

/// Empty for a transport that neither UCX nor ucxx ships.
constexpr std::string_view transport_name(std::uint16_t checksum) noexcept {
  for (const std::string_view name : known_transports) {
    if (name_checksum(name) == checksum) return name;
  }
  return {};
}

}  // namespace ucxx::impl
