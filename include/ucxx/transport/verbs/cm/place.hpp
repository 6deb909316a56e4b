// IP addresses and ports, in the forms that librdmacm and the resolver use.
#pragma once

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/in.h>

#include <cstring>
#include <memory>
#include <vector>

#include <ucxx/base/spelling.hpp>
#include <ucxx/transport/verbs/port.hpp>

namespace ucxx::impl::verbs::cm {

/// An IP address, with IPv4 mapped as in a GID, and a port.
struct place {
  gid address{};
  std::uint16_t port = 0;

  /// From a sockaddr_in or a sockaddr_in6.
  static place of(const sockaddr& raw) noexcept {
    place read;
    if (raw.sa_family == AF_INET) {
      sockaddr_in four{};
      std::memcpy(&four, &raw, sizeof four);
      read.address[10] = read.address[11] = 0xFF;
      std::memcpy(&read.address[12], &four.sin_addr, sizeof four.sin_addr);
      read.port = ntohs(four.sin_port);
    } else {
      sockaddr_in6 six{};
      std::memcpy(&six, &raw, sizeof six);
      read = {std::bit_cast<gid>(six.sin6_addr), ntohs(six.sin6_port)};
    }
    return read;
  }

  [[nodiscard]] bool is_v4() const noexcept { return kind_of(address) == gid_kind::ipv4; }

  [[nodiscard]] std::string spelled() const {
    std::array<char, INET6_ADDRSTRLEN> digits{};
    ::inet_ntop(is_v4() ? AF_INET : AF_INET6, &address[is_v4() ? 12 : 0], digits.data(), digits.size());
    return is_v4() ? text("%s:%u", digits.data(), port) : text("[%s]:%u", digits.data(), port);
  }
};

/// A place as librdmacm takes it.
class socket_address {
 public:
  explicit socket_address(const place& at) noexcept
      : size_(at.is_v4() ? sizeof(sockaddr_in) : sizeof(sockaddr_in6)) {
    sockaddr_in four{AF_INET, htons(at.port), {}, {}};
    std::memcpy(&four.sin_addr, &at.address[12], sizeof four.sin_addr);
    const sockaddr_in6 six{AF_INET6, htons(at.port), 0, std::bit_cast<in6_addr>(at.address), 0};
    std::memcpy(&storage_, at.is_v4() ? static_cast<const void*>(&four) : &six, size_);
  }

  [[nodiscard]] sockaddr* get() noexcept { return reinterpret_cast<sockaddr*>(&storage_); }
  [[nodiscard]] socklen_t size() const noexcept { return size_; }

 private:
  sockaddr_storage storage_{};
  socklen_t size_;
};

/// An empty host is every address of this one, for a listener. Throws errc::unreachable. It may wait for DNS.
inline std::vector<place> resolve(std::string_view host, std::uint16_t port) {
  if (host.empty()) return {{{}, port}};  // IPv6's wildcard takes IPv4 too.
  host = bare_host(host);
  const std::string name(host);
  addrinfo wanted{};
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  if (const int error = ::getaddrinfo(name.c_str(), nullptr, &wanted, &first); error != 0)
    raise(errc::unreachable, "looking up \"" + name + "\": " + ::gai_strerror(error));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> list(first, ::freeaddrinfo);
  std::vector<place> places;
  for (const addrinfo* each = first; each != nullptr; each = each->ai_next)
    places.push_back({place::of(*each->ai_addr).address, port});
  return places;
}

}  // namespace ucxx::impl::verbs::cm
