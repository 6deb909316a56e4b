// From a host's name and a port to the places where a client calls, or a server listens.
#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include <ucxx/base/spelling.hpp>
#include <ucxx/transport/tcp/socket.hpp>

namespace ucxx::impl::tcp {

/// An empty host is every address of this one, for a listener. Throws errc::unreachable. It may wait for DNS.
inline std::vector<ip_endpoint> resolve(hub& owner, std::string_view host, std::uint16_t port) {
  using resolver = asio::ip::tcp::resolver;
  host = bare_host(host);
  asio_error error;
  std::vector<ip_endpoint> places;
  for (const auto& found : resolver(owner.io).resolve(host, std::to_string(port), resolver::passive, error)) {
    if (std::ranges::find(places, found.endpoint()) == places.end()) places.push_back(found.endpoint());
  }
  if (error) raise(errc::unreachable, "looking up \"" + std::string(host) + "\": " + error.message());
  return places;
}

/// Listens at all that this host has of them, on one port.
inline std::vector<socket> listen_at(const std::shared_ptr<hub>& owner, std::vector<ip_endpoint> places) {
  const bool any_port = places.front().port() == 0;
  std::vector<socket> listening;
  for (ip_endpoint& place : places) {
    try {
      socket opened(owner, place.protocol());
      if (place.address().is_v6() && places.size() > 1) opened.refuse_ipv4();
      if (!listening.empty()) place.port(listening.front().local().port());
      opened.listen(place);
      listening.push_back(std::move(opened));
    } catch (const std::system_error& error) {
      const bool dispensable = error.code() == std::errc::address_family_not_supported ||
                               error.code() == std::errc::address_not_available ||
                               (error.code() == std::errc::address_in_use && any_port);
      if (!dispensable || (listening.empty() && &place == &places.back())) throw;
    }
  }
  return listening;
}

}  // namespace ucxx::impl::tcp
