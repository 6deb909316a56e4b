// What the ranks of a TCP rendezvous say to each other. docs/launching.md describes the exchange.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <ucxx/base/error.hpp>

namespace ucxx::impl::tcp_meeting {

/// Rank 0 speaks first, so a rank that has dialed some other server by mistake sends it nothing.
inline constexpr std::string_view banner = "ucxx rendezvous 1\n";
inline constexpr std::size_t max_job_name = 1024;

enum class kind : std::uint8_t {
  hello = 1,  ///< To rank 0: the caller's rank and size, 32 bits each, and its job's name.
  welcome,    ///< From rank 0: all have come.
  part,       ///< To rank 0: the caller's bytes.
  whole,      ///< From rank 0: each rank's bytes, after their 64-bit size.
  give_up,    ///< To rank 0: the caller's time is up, so say who is missing.
  failure,    ///< From rank 0: an errc in one byte, and the cause in words.
};

struct message {
  kind what;
  std::string body;
};

/// A kind and the 64-bit size of the body.
inline constexpr std::size_t header_size = 9;

/// Little-endian, like every host that ucxx runs on.
template <std::integral T>
std::string encode(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

/// Removes a value from the front of `bytes`, if they are long enough.
template <std::integral T>
std::optional<T> decode(std::string_view& bytes) noexcept {
  T value{};
  if (bytes.size() < sizeof value) return std::nullopt;
  bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(&value), sizeof value));
  return value;
}

inline std::string framed(kind what, std::string_view body = {}) {
  return static_cast<char>(what) + encode<std::uint64_t>(body.size()).append(body);
}

inline std::string framed_failure(errc code, const std::string& cause) {
  return framed(kind::failure, static_cast<char>(code) + cause);
}

[[noreturn, gnu::cold]] inline void raise_broken_protocol() {
  raise(errc::peer_lost, "rank 0 broke the protocol of the rendezvous");
}

/// Adds the next rank's bytes to the body of a kind::whole.
inline void append_part(std::string& whole, std::string_view part) {
  whole.append(encode<std::uint64_t>(part.size())).append(part);
}

inline std::vector<std::vector<std::byte>> split_whole(std::string_view whole, int ranks) {
  std::vector<std::vector<std::byte>> parts(static_cast<std::size_t>(ranks));
  for (std::vector<std::byte>& part : parts) {
    const std::optional<std::uint64_t> size = decode<std::uint64_t>(whole);
    if (!size || *size > whole.size()) raise_broken_protocol();
    const auto* first = reinterpret_cast<const std::byte*>(whole.data());
    part.assign(first, first + *size);
    whole.remove_prefix(*size);
  }
  return parts;
}

}  // namespace ucxx::impl::tcp_meeting
