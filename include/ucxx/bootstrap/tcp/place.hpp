// Where a rendezvous is: listening there, and dialing it.
#pragma once

#include <netdb.h>

#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>

#include <ucxx/base/spelling.hpp>
#include <ucxx/base/text.hpp>
#include <ucxx/bootstrap/tcp/channel.hpp>

namespace ucxx::impl::tcp_meeting {

class place {
 public:
  place(std::string_view host, std::uint16_t port) : host_(bare_host(host)), port_(std::to_string(port)) {
    if (host == "localhost") host_ = "127.0.0.1";
  }

  [[nodiscard]] std::string name() const {
    return (host_.find(':') != std::string::npos ? "[" + host_ + "]" : host_) + ":" + port_;
  }

  /// Listens at the address, if it is one of this host's. Otherwise at all of them: a name may stand for
  /// loopback here and for something else elsewhere, and an address may be that of a gateway.
  [[nodiscard]] channel listen() const {
    int error = EADDRNOTAVAIL;
    for (const char* host : {host_.c_str(), "::", "0.0.0.0"}) {
      int status = 0;
      const addresses found = look_up(host, AI_NUMERICHOST, status);
      if (!found) continue;
      channel door = open(*found);
      if (!door) continue;
      door.set(SOL_SOCKET, SO_REUSEADDR, 1);
      door.set(IPPROTO_IPV6, IPV6_V6ONLY, 0);
      if (::bind(door.fd(), found->ai_addr, found->ai_addrlen) == 0 && ::listen(door.fd(), INT32_MAX) == 0)
        return door;
      error = errno;
      if (error != EADDRNOTAVAIL) break;
    }
    if (error != EADDRINUSE)
      throw std::system_error(error, std::generic_category(), "listening at " + name());
    raise(errc::rejected, text("rank 0 cannot listen at %s, because another rank 0 or another program does; "
                               "choose a free port, or set UCXX_BOOTSTRAP_PORT",
                               name().c_str()));
  }

  /// Tries each of the host's addresses once. If none answers it is empty, and `trouble` says why.
  [[nodiscard]] channel dial(time_point deadline, std::string& trouble) const {
    int status = 0;
    const addresses found = look_up(host_.c_str(), 0, status);
    if (!found) trouble = ::gai_strerror(status);
    for (const addrinfo* each = found.get(); each != nullptr; each = each->ai_next) {
      channel line = open(*each);
      // An address that drops everything must leave time for the others.
      const time_point limit = each == found.get() && each->ai_next == nullptr
                                   ? deadline
                                   : std::min(deadline, after(std::chrono::seconds{4}));
      const int error = line ? connect(line, *each, limit) : EAFNOSUPPORT;
      if (error == 0) return line;
      trouble = std::generic_category().message(error);
    }
    return {};
  }

 private:
  using addresses = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

  addresses look_up(const char* host, int flags, int& status) const {
    addrinfo wanted{};
    wanted.ai_flags = flags | AI_NUMERICSERV;
    wanted.ai_socktype = SOCK_STREAM;
    addrinfo* found = nullptr;
    status = ::getaddrinfo(host, port_.c_str(), &wanted, &found);
    return {status == 0 ? found : nullptr, ::freeaddrinfo};
  }

  /// Empty if this host lacks the address's family.
  static channel open(const addrinfo& address) {
    const int fd = ::socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    return fd < 0 && errno == EAFNOSUPPORT ? channel() : channel(descriptor(fd, "socket"));
  }

  /// Returns 0 or an errno.
  static int connect(const channel& line, const addrinfo& address, time_point deadline) {
    // The kernel may give this end the very port that rank 0 is about to ask for.
    line.set(SOL_SOCKET, SO_REUSEADDR, 1);
    if (::connect(line.fd(), address.ai_addr, address.ai_addrlen) != 0 && errno != EINPROGRESS) return errno;
    if (!line.await(POLLOUT, deadline)) return ETIMEDOUT;
    int error = 0;
    socklen_t size = sizeof error;
    ::getsockopt(line.fd(), SOL_SOCKET, SO_ERROR, &error, &size);
    return error == 0 && is_connected_to_itself(line) ? ECONNREFUSED : error;
  }

  /// TCP allows that, when it happens to dial from the port that it dials.
  static bool is_connected_to_itself(const channel& line) noexcept {
    sockaddr_storage near{};
    sockaddr_storage far{};
    socklen_t size = sizeof near;
    return ::getsockname(line.fd(), reinterpret_cast<sockaddr*>(&near), &size) == 0 &&
           ::getpeername(line.fd(), reinterpret_cast<sockaddr*>(&far), &size) == 0 &&
           std::memcmp(&near, &far, size) == 0;
  }

  std::string host_;
  std::string port_;
};

/// What a rank knows before it has met the others.
struct terms {
  place where;
  int rank;
  int size;
  std::string job_name;
  duration timeout;
};

}  // namespace ucxx::impl::tcp_meeting
