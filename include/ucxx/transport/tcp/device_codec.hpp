// How a worker's address names a network device.
#pragma once

#include <string_view>
#include <vector>

#include <ucxx/base/host.hpp>
#include <ucxx/transport/tcp/devices.hpp>

namespace ucxx::impl::tcp {

/// Writes and reads UCX's device addresses. That of a loopback device holds no IP address, but says which
/// kernel and network namespace it is in.
class device_codec {
 public:
  static constexpr std::size_t max_size = 18;

  [[nodiscard]] std::vector<std::byte> pack(const ip_address& address) const {
    const bool loopback = address.is_loopback();
    std::vector<std::byte> bytes = octets_of(address);
    if (loopback) bytes.assign(bytes_of(here_).begin(), bytes_of(here_).end());
    bytes.insert(bytes.begin(), {std::byte{loopback}, std::byte(address.is_v4() ? AF_INET : AF_INET6)});
    return bytes;
  }

  struct unpacked {
    ip_endpoint place;
    std::string_view why_not;  ///< Empty if `place` means something on this host.
  };

  [[nodiscard]] unpacked unpack(const interface_address& remote) const noexcept {
    constexpr std::string_view malformed = "the peer's device address is malformed";
    if (remote.device.size() < 2 || remote.address.size() < 2) return {{}, malformed};
    const auto family = static_cast<int>(remote.device[1]);
    const const_bytes body = remote.device.subspan(2);
    const std::uint16_t port = ntohs(load<std::uint16_t>(remote.address));
    if (family != AF_INET && family != AF_INET6) return {{}, malformed};
    if (remote.device[0] != std::byte{}) {
      if (body.size() < 12) return {{}, malformed};
      if (family == AF_INET) return {{asio::ip::address_v4::loopback(), port}, why_not_here(body)};
      return {{asio::ip::address_v6::loopback(), port}, why_not_here(body)};
    }
    if (body.size() < (family == AF_INET ? 4 : 16)) return {{}, malformed};
    if (family == AF_INET)
      return {{asio::ip::address_v4(load<asio::ip::address_v4::bytes_type>(body)), port}, {}};
    return {{asio::ip::address_v6(load<asio::ip::address_v6::bytes_type>(body)), port}, {}};
  }

 private:
  struct location {
    std::uint64_t host;
    std::uint64_t network;
  };

  static constexpr std::uint64_t in_namespace = std::uint64_t{1} << 63;

  static location locate() {
    constexpr std::uint64_t usual_namespace = 0xF0000080;
    const std::uint64_t network = network_namespace();
    return {(host_id() & ~in_namespace) | (network != usual_namespace ? in_namespace : 0), network};
  }

  /// UCX 1.22 writes only four bytes of the namespace.
  [[nodiscard]] std::string_view why_not_here(const_bytes body) const noexcept {
    const auto host = load<std::uint64_t>(body);
    if (((host ^ here_.host) & ~in_namespace) != 0)
      return "the peer is on another host, and offers only loopback";
    const bool same = host == here_.host &&
                      ((host & in_namespace) == 0 || load<std::uint32_t>(body.subspan(8)) == here_.network);
    return same ? "" : "the peer is in another network namespace, and offers only loopback";
  }

  location here_ = locate();
};

}  // namespace ucxx::impl::tcp
