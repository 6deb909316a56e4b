// What the TCP transport itself puts on a socket. It is UCX's framing; docs/formats.md has the layouts.
#pragma once

#include <array>
#include <cstdint>

#include <ucxx/address/trailer.hpp>
#include <ucxx/base/record.hpp>
#include <ucxx/transport/types.hpp>

namespace ucxx::impl::tcp {

/// The first bytes from whoever dials.
inline constexpr std::uint64_t magic = 0xcafebabe12345678;

/// The longest frame between ucxx workers: a fragment and its headers.
inline constexpr std::size_t max_frame = (std::size_t{1} << 20) + 128;
/// Stock UCX sends frames as long as its own receive limit, which its users raise.
inline constexpr std::size_t max_stock_frame = std::size_t{16} << 20;

/// The ids that never reach the worker.
enum frame_id : std::uint8_t {
  conn = 32,
  put = 33,  ///< Only ever an empty one, which asks for a `put_ack`.
  put_ack = 34,
  keepalive = 35,  ///< Stock UCX skips its body, so it also carries the `hello`, and padding.
};

enum class conn_event : std::uint32_t {
  request = 1,
  ack = 2,
  ack_and_send = 3,
  finished = 4,
  // Only between ucxx workers; see merger.hpp.
  invite = 16,
  leave = 17,
  follow = 18
};

/// Stock UCX counts its connections from 0, so it never dials with this number too.
inline constexpr std::uint64_t private_number = std::uint64_t{1} << 62;

#pragma pack(push, 1)

struct prefix {
  std::uint8_t id;
  std::uint32_t length;
};

/// The dialer's listening address follows, as a sockaddr.
struct conn_request {
  conn_event event = conn_event::request;
  std::uint8_t keyed = 0;  ///< `number` is a key that was given out through a listener.
  std::uint64_t number = private_number;
};

/// Follows the request of a dialer that wants a ucxx worker. Later versions may add fields.
struct hello {
  static constexpr std::uint8_t wants_answer =
      1;  ///< It has other addresses to try, if this one is not that worker's.
  static constexpr std::uint8_t auxiliary = 2;  ///< Only to a worker of wire version 2 or later.
  std::uint8_t wire_version = current_wire_version;
  worker_id from{};
  worker_id to{};
  admission_token token{};
  std::uint8_t flags = 0;
};

struct put_header {
  std::uint64_t address;
  std::uint64_t length;
  std::uint32_t serial;
};

/// Starts each message on a socket to a listener.
struct envelope {
  std::uint64_t length;
  std::int8_t status;
  std::array<std::byte, 7> padding;
};

/// Where a client or a server awaits the data connection of a stock peer.
struct endpoint_record {
  std::array<std::byte, 2> port;
  std::uint64_t key;
};

#pragma pack(pop)

}  // namespace ucxx::impl::tcp
