// What the TCP tests share: a plain socket that plays a peer, and workers with the default fragment size.
#pragma once

#include <arpa/inet.h>
#include <poll.h>
#include <sys/socket.h>

#include <filesystem>
#include <string>

#include "support/harness.hpp"

#include <ucxx/address/codec.hpp>

namespace tcp_tests {

namespace wire = ucxx::impl::tcp;

inline constexpr support::setup plain_tcp{.name = "tcp", .transports = "tcp"};

inline std::size_t open_descriptors() {
  using std::filesystem::directory_iterator;
  return static_cast<std::size_t>(std::distance(directory_iterator("/proc/self/fd"), directory_iterator()));
}

inline ucxx::worker_address unpack(const support::worker& listening) {
  return ucxx::address_codec<ucxx::address_v2>::unpack(listening.address());
}

inline std::uint16_t port_of(const ucxx::interface_record& record) {
  return ntohs(ucxx::impl::load<std::uint16_t>(record.interface_address));
}

inline std::uint16_t port_of(const support::worker& listening) {
  return port_of(unpack(listening).interfaces.back());
}

/// This process's socket that is connected to that port.
inline int socket_that_dialed(std::uint16_t port) {
  for (int fd = 0; fd < 1024; ++fd) {
    wire::ip_endpoint far_end;
    auto size = static_cast<socklen_t>(far_end.capacity());
    if (::getpeername(fd, far_end.data(), &size) == 0 && far_end.port() == port) return fd;
  }
  return -1;
}

/// This process's socket that listens at that port.
inline int socket_that_listens(std::uint16_t port) {
  for (int fd = 0; fd < 1024; ++fd) {
    int listens = 0;
    socklen_t size = sizeof listens;
    if (::getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size) != 0 || listens == 0) continue;
    wire::ip_endpoint place;
    size = static_cast<socklen_t>(place.capacity());
    if (::getsockname(fd, place.data(), &size) == 0 && place.port() == port) return fd;
  }
  return -1;
}

/// What a ucxx worker with that id would say first.
inline std::string greeting_for(const support::worker& to, std::uint64_t from = 77) {
  const wire::greeting words{
      .introduction = wire::hello{.from = ucxx::worker_id{from}, .to = to.id(), .token = *unpack(to).token}};
  return support::text_of(words.pack());
}

inline std::string framed(std::uint8_t id, const std::string& body) {
  return support::text_of(ucxx::impl::bytes_of(wire::prefix{id, static_cast<std::uint32_t>(body.size())})) +
         body;
}

inline std::string tagged(std::uint64_t tag, const std::string& data) {
  return framed(ucxx::impl::wire::eager_only, support::text_of(ucxx::impl::bytes_of(tag)) + data);
}

/// Connected to a port of the loopback device.
class raw_socket {
 public:
  explicit raw_socket(std::uint16_t port) {
    const wire::ip_endpoint place(boost::asio::ip::address_v4::loopback(), port);
    const int on = 1;
    ::setsockopt(fd_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    REQUIRE(::connect(fd_.get(), place.data(), static_cast<socklen_t>(place.size())) == 0);
  }

  void write(std::string_view bytes) const {
    REQUIRE(::send(fd_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) ==
            static_cast<ssize_t>(bytes.size()));
  }

  /// Some of what has arrived.
  [[nodiscard]] std::string read() const {
    std::string bytes(4096, '\0');
    bytes.resize(static_cast<std::size_t>(
        std::max<ssize_t>(::recv(fd_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT), 0)));
    return bytes;
  }

  void discard() const { ::recv(fd_.get(), nullptr, INT_MAX, MSG_TRUNC | MSG_DONTWAIT); }

  [[nodiscard]] bool was_dropped() const {
    pollfd entry{fd_.get(), POLLRDHUP, 0};
    return ::poll(&entry, 1, 0) == 1;
  }

 private:
  ucxx::impl::descriptor fd_{::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"};
};

}  // namespace tcp_tests
