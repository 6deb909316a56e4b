// This host's network devices, and those of them that a worker may use.
#pragma once

#include <ifaddrs.h>
#include <net/if.h>
#include <unistd.h>

#include <fstream>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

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

/// The temporary and the deprecated IPv6 addresses of this host, which will go before the others.
class fleeting_addresses {
 public:
  fleeting_addresses() {
    constexpr unsigned temporary = 0x01;
    constexpr unsigned deprecated = 0x20;
    std::ifstream table("/proc/thread-self/net/if_inet6");
    std::string digits;
    std::string unused;
    for (unsigned flags = 0; table >> digits >> unused >> unused >> unused >> std::hex >> flags >> unused;) {
      is_fleeting_.emplace(digits, (flags & (temporary | deprecated)) != 0);
    }
  }

  [[nodiscard]] bool contains(const ip_address& address) const {
    std::string digits;
    for (const std::byte each : octets_of(address)) digits += text("%02x", static_cast<unsigned>(each));
    const auto found = is_fleeting_.find(digits);
    return found != is_fleeting_.end() && found->second;
  }

 private:
  /// By the address as the kernel's table spells it.
  std::map<std::string, bool> is_fleeting_;
};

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

}  // namespace ucxx::impl::tcp
