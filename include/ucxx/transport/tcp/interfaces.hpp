// The addresses at which a worker listens, and which of a peer's it should try, in what order.
#pragma once

#include <algorithm>
#include <map>
#include <span>
#include <tuple>
#include <vector>

#include <ucxx/transport/tcp/device_codec.hpp>
#include <ucxx/transport/tcp/devices.hpp>
#include <ucxx/transport/tcp/socket.hpp>

namespace ucxx::impl::tcp {

/// What a listening address is known by, where no worker id is to be had.
inline worker_id name_of(const ip_endpoint& place) {
  std::uint64_t hash = place.port();
  for (const std::byte each : octets_of(place.address()))
    hash = (hash ^ static_cast<std::uint64_t>(each) << 16) * 0x9e3779b97f4a7c15;
  return worker_id{hash};
}

/// UCX's order: by IP address, and then by port.
inline bool precedes(const ip_endpoint& left, const ip_endpoint& right) {
  return std::tuple(left.address(), left.port()) < std::tuple(right.address(), right.port());
}

class interfaces {
 public:
  /// Keeps a worker's address well within its limit.
  static constexpr std::size_t max_count = 16;

  struct own {
    device card;
    ip_endpoint place;
    std::vector<std::byte> packed_device;
    std::uint16_t packed_port;
  };

  interfaces(std::string_view setting, const interface_attributes& nominal)
      : present_(host_devices()), chosen_(choose_devices(present_, setting)), nominal_(nominal) {
    own_.reserve(max_count);  // The published views point into it.
  }

  /// Opens a listening socket for each subnet of each chosen device.
  std::vector<socket> listen(const std::shared_ptr<hub>& owner) {
    std::vector<socket> listening;
    std::string trouble;
    for (const device& each : by_precedence(chosen_)) {
      if (own_.size() == max_count || is_redundant(each)) continue;
      const ip_endpoint anywhere(each.address, 0);
      socket opened(owner, anywhere.protocol());
      try {
        opened.listen(anywhere);
      } catch (const std::system_error& error) {
        if (error.code() == errc::out_of_resources) throw;
        trouble = error.what();  // As for an IPv6 address that is still being checked for duplicates.
        continue;
      }
      publish(each, opened.local());
      listening.push_back(std::move(opened));
    }
    if (own_.empty()) raise(errc::unsupported, trouble);
    return listening;
  }

  [[nodiscard]] std::span<const interface_address> published() const noexcept { return published_; }

  [[nodiscard]] device_codec::unpacked locate(const interface_address& remote) const noexcept {
    device_codec::unpacked found = codec_.unpack(remote);
    if (found.why_not.empty() && like(found.place.address()) == own_.end()) {
      found.why_not = "no device in UCXX_NET_DEVICES has an address like the peer's (IPv4, IPv6 or loopback)";
    }
    return found;
  }

  /// The places worth dialing, the likeliest first, and of those the fastest.
  [[nodiscard]] std::vector<ip_endpoint> candidates(std::span<const interface_address> offered) const {
    std::multimap<std::pair<int, double>, ip_endpoint> ranked;
    for (const interface_address& each : offered) {
      const auto [place, why_not] = locate(each);
      if (!why_not.empty()) continue;
      if (place.address().is_loopback()) return {place};
      ranked.emplace(std::pair(doubt(place), -each.attributes.bandwidth), place);
    }
    std::vector<ip_endpoint> places;
    for (const auto& [rank, place] : ranked) places.push_back(place);
    return places;
  }

  /// The name of the chosen device that has that address of ours. Empty if none has.
  [[nodiscard]] std::string_view device_with(const ip_address& address) const noexcept {
    auto found = std::ranges::find(chosen_, address, &device::address);
    if (found != chosen_.end()) return found->name;
    try {
      // It may have gained the address since, and Linux prefers to dial from a new one.
      for (const device& each : host_devices()) {
        if (each.address == address) found = std::ranges::find(chosen_, each.name, &device::name);
      }
    } catch (const std::exception&) {
      return {};
    }
    return found != chosen_.end() ? found->name : std::string_view();
  }

  /// The position of the interface at that address of ours, or else of one of its device or its kind, or else
  /// 0.
  [[nodiscard]] std::size_t nearest(const ip_address& address) const noexcept {
    auto found = std::ranges::find(own_, address, [](const own& each) { return each.place.address(); });
    if (found == own_.end()) {
      found = std::ranges::find_if(own_, [&, name = device_with(address)](const own& each) {
        return each.card.name == name && each.card.address.is_v4() == address.is_v4();
      });
    }
    if (found == own_.end()) found = like(address);
    return found != own_.end() ? static_cast<std::size_t>(found - own_.begin()) : 0;
  }

  /// The same, but the first of its device: two families on one wire are not two rails.
  [[nodiscard]] std::uint8_t card_at(const ip_address& address) const noexcept {
    const std::string& name = own_[nearest(address)].card.name;
    const auto first = std::ranges::find(own_, name, [](const own& each) -> auto& { return each.card.name; });
    return static_cast<std::uint8_t>(first - own_.begin());
  }

  /// A rail joins two devices on one subnet. Beyond it, routing would decide which device carries it.
  [[nodiscard]] bool can_have_rail(std::size_t from, const ip_endpoint& place) const {
    const device& card = own_[from].card;
    return card_at(card.address) == from && card.is_neighbour_of(place.address()) &&
           !card.address.is_loopback() && doubt(place) == 0;
  }

  [[nodiscard]] const own& operator[](std::size_t position) const noexcept { return own_[position]; }

 private:
  /// The first lasting address of each family of each device comes before all others, as there is room for
  /// few.
  static std::vector<device> by_precedence(const std::vector<device>& all) {
    const fleeting_addresses going;
    std::vector<device> first;
    std::vector<device> further;
    std::vector<device> fleeting;
    for (const device& each : all) {
      const auto is_alike = [&](const device& other) {
        return other.name == each.name && other.address.is_v4() == each.address.is_v4();
      };
      if (going.contains(each.address)) {
        fleeting.push_back(each);
      } else {
        (std::ranges::any_of(first, is_alike) ? further : first).push_back(each);
      }
    }
    first.insert(first.end(), further.begin(), further.end());
    first.insert(first.end(), fleeting.begin(), fleeting.end());
    return first;
  }

  [[nodiscard]] bool is_redundant(const device& candidate) const {
    return std::ranges::any_of(own_, [&](const own& each) {
      if (each.card.address.is_loopback() != candidate.address.is_loopback()) return false;
      return candidate.address.is_loopback() ||
             (each.card.name == candidate.name && each.card.is_neighbour_of(candidate.address));
    });
  }

  [[nodiscard]] std::vector<own>::const_iterator like(const ip_address& address) const noexcept {
    return std::ranges::find_if(own_, [&](const own& each) {
      return each.card.address.is_loopback() == address.is_loopback() &&
             each.card.address.is_v4() == address.is_v4();
    });
  }

  /// An address that this host has too is most likely that of a container bridge, and would lead back here.
  [[nodiscard]] int doubt(const ip_endpoint& place) const {
    const ip_address address = place.address();
    if (std::ranges::any_of(present_, [&](const device& each) { return each.address == address; })) return 2;
    return std::ranges::any_of(chosen_, [&](const device& each) { return each.is_neighbour_of(address); })
               ? 0
               : 1;
  }

  void publish(const device& card, const ip_endpoint& place) {
    const own& added = own_.emplace_back(own{card, place, codec_.pack(card.address), htons(place.port())});
    interface_attributes attributes = nominal_;
    // Both libraries then prefer loopback for a peer on the same host.
    if (!card.address.is_loopback()) attributes.latency *= 4;
    if (const double speed = card.speed(); speed > 0) attributes.bandwidth = speed;
    published_.push_back({attributes, added.packed_device, bytes_of(added.packed_port)});
  }

  std::vector<device> present_;
  std::vector<device> chosen_;
  interface_attributes nominal_;
  device_codec codec_;
  std::vector<own> own_;
  std::vector<interface_address> published_;
};

}  // namespace ucxx::impl::tcp
