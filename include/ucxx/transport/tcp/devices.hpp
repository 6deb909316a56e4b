// This host's network devices, and how a worker's address names one.
#pragma once

#include <ifaddrs.h>
#include <net/if.h>
#include <unistd.h>

#include <fstream>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <ucxx/base/host.hpp>
#include <ucxx/base/spelling.hpp>
#include <ucxx/base/text.hpp>
#include <ucxx/transport/tcp/hub.hpp>
#include <ucxx/transport/tcp/wire.hpp>

namespace ucxx::impl::tcp {

/// The bytes of an IP address, in network order.
inline std::vector<std::byte> octets_of(const ip_address& address) {
  const auto copy = [](const auto& octets) {
    const const_bytes bytes = std::as_bytes(std::span(octets));
    return std::vector<std::byte>(bytes.begin(), bytes.end());
  };
  return address.is_v4() ? copy(address.to_v4().to_bytes()) : copy(address.to_v6().to_bytes());
}

/// One address of one device.
struct device {
  std::string name;
  ip_address address;
  ip_address mask;

  /// Bytes per second; not above 0 if the driver does not say.
  [[nodiscard]] double speed() const {
    double megabits = 0;
    std::ifstream("/sys/class/net/" + name + "/speed") >> megabits;
    return megabits * 1e6 / 8;
  }

  [[nodiscard]] bool is_neighbour_of(const ip_address& other) const {
    if (other.is_v4() != address.is_v4()) return false;
    const std::vector<std::byte> ours = octets_of(address);
    const std::vector<std::byte> theirs = octets_of(other);
    const std::vector<std::byte> bits = octets_of(mask);
    for (std::size_t at = 0; at < ours.size(); ++at) {
      if (((ours[at] ^ theirs[at]) & bits[at]) != std::byte{}) return false;
    }
    return true;
  }
};

/// Empty unless the bytes are a whole sockaddr_in or sockaddr_in6.
inline std::optional<ip_endpoint> from_sockaddr(const_bytes bytes) noexcept {
  const sa_family_t family = bytes.size() < sizeof(sockaddr_in) ? AF_UNSPEC : load<sa_family_t>(bytes);
  if (family != AF_INET && (family != AF_INET6 || bytes.size() < sizeof(sockaddr_in6))) return std::nullopt;
  ip_endpoint place(family == AF_INET ? asio::ip::tcp::v4() : asio::ip::tcp::v6(), 0);
  std::memcpy(place.data(), bytes.data(), place.size());
  return place;
}

/// Every address of every device that is up. Link-local IPv6 addresses mean nothing without their scope.
inline std::vector<device> host_devices() {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) raise_errno("getifaddrs");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list(first, ::freeifaddrs);
  const auto read = [](const sockaddr* raw) {
    return from_sockaddr(
        {reinterpret_cast<const std::byte*>(raw), raw != nullptr ? sizeof(sockaddr_in6) : 0});
  };
  std::vector<device> found;
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    const std::optional<ip_endpoint> place = read(each->ifa_addr);
    const std::optional<ip_endpoint> mask = read(each->ifa_netmask);
    if (!place || !mask || (each->ifa_flags & IFF_UP) == 0) continue;
    if (place->address().is_v6() && place->address().to_v6().is_link_local()) continue;
    found.push_back({each->ifa_name, place->address(), mask->address()});
  }
  return found;
}

/// Those that config::net_devices names. Throws errc::unsupported if there is none.
inline std::vector<device> choose_devices(const std::vector<device>& present, std::string_view setting) {
  const choice_list list(setting);
  std::string names;
  std::vector<device> chosen;
  for (const device& each : present) {
    if (!one_of(each.name, names)) names.append(names.empty() ? "" : ", ").append(each.name);
    if (list.chooses(each.name)) chosen.push_back(each);
  }
  const std::string mistake = text("UCXX_NET_DEVICES is \"%s\", and the devices with an address are: %s",
                                   std::string(setting).c_str(), names.empty() ? "none" : names.c_str());
  if (chosen.empty()) raise(errc::unsupported, mistake);
  for (std::string_view rest = list.excludes ? "" : list.names; !rest.empty();) {
    const std::string_view name = take_item(rest);
    const bool of_rdma = name.find(':') != std::string_view::npos ||
                         ::access(("/sys/class/infiniband/" + std::string(name)).c_str(), F_OK) == 0;
    if (name.empty() || of_rdma || same_word(name, "all") || one_of(name, names)) continue;
    warn(text("there is no network device %s", std::string(name).c_str()).c_str(), mistake.c_str());
  }
  return chosen;
}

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
