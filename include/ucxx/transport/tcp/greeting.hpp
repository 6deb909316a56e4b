// The first words on a connection between workers: the magic, a request and, for a ucxx worker, a hello.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include <ucxx/base/bytes.hpp>
#include <ucxx/transport/tcp/devices.hpp>
#include <ucxx/transport/tcp/wire.hpp>

namespace ucxx::impl::tcp {

struct greeting {
  /// Leaves room for the hello to grow.
  static constexpr std::size_t max_size = 512;

  conn_request request{};
  ip_endpoint listens_at{};
  std::optional<hello> introduction{};  ///< Absent from stock UCX, and towards it.

  [[nodiscard]] std::vector<std::byte> pack() const {
    std::vector<std::byte> bytes;
    const auto add = [&](const_bytes part) { bytes.insert(bytes.end(), part.begin(), part.end()); };
    add(bytes_of(magic));
    add(bytes_of(prefix{conn, static_cast<std::uint32_t>(sizeof request + listens_at.size())}));
    add(bytes_of(request));
    add({reinterpret_cast<const std::byte*>(listens_at.data()), listens_at.size()});
    if (introduction) {
      add(bytes_of(prefix{keepalive, sizeof(hello)}));
      add(bytes_of(*introduction));
    }
    return bytes;
  }
};

struct heard_greeting {
  enum class verdict : std::uint8_t { unfinished, junk, whole };

  verdict found = verdict::unfinished;
  greeting content{};
  std::size_t size = 0;
};

/// Reads the start of what a caller has sent.
inline heard_greeting read_greeting(const_bytes bytes) noexcept {
  using enum heard_greeting::verdict;
  byte_reader in(bytes);
  bool wrong = in.read<std::uint64_t>() != magic && in.ok();
  const auto next_frame = [&](frame_id id, std::size_t least) {
    const auto found = in.read<std::uint8_t>();
    const auto length = in.read<std::uint32_t>();
    wrong = wrong || (in.ok() && (found != id || length < least || length > greeting::max_size / 4));
    return in.take(length);
  };

  const const_bytes request = next_frame(conn, sizeof(conn_request));
  if (wrong || !in.ok()) return {wrong ? junk : unfinished};
  const std::optional<ip_endpoint> place = from_sockaddr(request.subspan(sizeof(conn_request)));
  greeting content{load<conn_request>(request), place.value_or(ip_endpoint())};
  if (!place || content.request.event != conn_event::request) return {junk};

  if (content.request.keyed == 0 && content.request.number == private_number) {
    const const_bytes introduction = next_frame(keepalive, sizeof(hello));
    if (wrong || !in.ok()) return {wrong ? junk : unfinished};
    content.introduction = load<hello>(introduction);
  }
  return {whole, content, in.offset()};
}

}  // namespace ucxx::impl::tcp
