// What two rc transports tell each other. Records travel as they lie in memory, little-endian.
#pragma once

#include <arpa/inet.h>

#include <optional>

#include <ucxx/base/record.hpp>
#include <ucxx/transport/verbs/cm/place.hpp>

namespace ucxx::impl::verbs::rc {

/// Covers the constants and the layouts of this file.
inline constexpr std::uint8_t wire_version = 1;

inline constexpr std::uint32_t segment_size = 8192;
inline constexpr std::size_t max_frame = segment_size + 128;
/// How many frames a sender may have that the receiver has not given back as credits.
inline constexpr unsigned window = 64;

/// The immediate data of each send, so that a frame needs no header. A send without a frame takes no credit.
struct label {
  std::uint8_t id = 0;
  std::uint8_t credits = 0;
  std::uint8_t has_frame = 0;
  std::uint8_t zero = 0;
};

/// The interface address: where a port of a worker takes wire-up notes.
struct doorway {
  std::uint8_t version = wire_version;
  std::uint8_t zero = 0;
  cm::place beacon{};
  std::uint32_t queue_pair = 0;
  std::uint32_t queue_key = 0;  ///< Random, so the adapter drops what was meant for an earlier worker.
  std::uint32_t max_message = 0;

  [[nodiscard]] constexpr bool is_sound() const noexcept {
    return is_addressable(queue_pair, queue_key) && max_message >= max_frame;
  }
};

/// One end of a connection.
struct endpoint_record {
  std::uint64_t anchor_address = 0;  ///< A word that the peer may read, to flush its writes.
  std::uint32_t anchor_key = 0;
  std::uint32_t queue_pair = 0;
  std::uint32_t read_depth = 0;  ///< How many reads and atomics it serves at once.
  std::uint32_t flags = 0;

  static constexpr std::uint32_t no_flush_read = 1;  ///< An acknowledged write needs no read to be visible.
};

enum class note_kind : std::uint8_t {
  request,  ///< Repeated until it is answered.
  answer,   ///< The dialer's first send then tells the acceptor that it may send too.
  closed,
  refused,  ///< The id or the token is not this worker's.
  unable,   ///< The acceptor could not make its queue pair.
};

/// A wire-up datagram.
struct note {
  std::uint8_t version = wire_version;
  note_kind kind = note_kind::request;
  std::uint8_t interface = 0;  ///< The sender's.
  std::uint8_t path = 0;
  std::uint32_t auxiliary = 0;
  /// Names the connection at the receiver. It is random, and odd at the acceptor and even at the dialer.
  std::uint64_t cookie = 0;
  std::uint64_t frames_received = 0;  ///< By the sender, before it closed.
  worker_id from{};                   ///< This and the next two are set in a request.
  worker_id to{};
  admission_token token{};
  std::array<std::byte, port_address::packed_size> device{};
  doorway door{};
  endpoint_record endpoint{};
};

static_assert(std::endian::native == std::endian::little);
static_assert(sizeof(label) == 4 && sizeof(doorway) == 32 && sizeof(note) == 136);

/// Empty unless the bytes begin with a doorway or a note of this version.
template <class Record>
  requires std::same_as<Record, doorway> || std::same_as<Record, note>
std::optional<Record> read_record(const_bytes bytes) noexcept {
  if (bytes.size() < sizeof(Record) || bytes[0] != std::byte{wire_version}) return std::nullopt;
  return load<Record>(bytes);
}

}  // namespace ucxx::impl::verbs::rc
