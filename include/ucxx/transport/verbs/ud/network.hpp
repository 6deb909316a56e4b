// What the protocol of ucxx::ud asks of the network beneath it, and all that it knows of that.
#pragma once

#include <concepts>
#include <string>

#include <ucxx/base/clock.hpp>
#include <ucxx/transport/verbs/cm/verdict.hpp>
#include <ucxx/transport/verbs/ud/packet.hpp>

namespace ucxx::impl::ud {

using verbs::cm::verdict;

/// Carries datagrams, which it may lose, repeat or reorder, but does not damage. A `route` is a value with
/// the `from` of its interface and an `mtu` of at least `least_mtu`, and is good while the network lasts.
template <class T>
concept datagram_network =
    std::constructible_from<T, const transport_context&> &&
    sizeof(header) + sizeof(greeting) + T::max_device_address + T::max_interface_address <= least_mtu &&
    requires(T& network, const typename T::route& route, std::size_t from, const_bytes bytes,
             void (*arrived)(std::size_t, const_bytes), void (*judged)(std::uint64_t, verdict)) {
      { network.interfaces() } -> std::same_as<std::span<const interface_address>>;
      /// These two take a peer's device address and interface address.
      { network.why_unreachable(from, bytes, bytes) } -> std::same_as<std::string_view>;
      { network.route_to(from, bytes, bytes) } -> std::same_as<typename T::route>;
      { network.describe(route) } -> std::same_as<std::string>;
      /// False if it has no room until a later `poll`.
      { network.send(route, bytes) } -> std::same_as<bool>;
      { network.poll(arrived) } -> std::same_as<unsigned>;
      /// Whether all that it was given has left. If not, polling gets it there.
      { network.drain() } -> std::same_as<bool>;
      /// Asks the peer's host about it. `service` may bring a verdict under that id.
      network.inquire(route, std::uint64_t{});
      network.service(judged);
      { network.descriptor() } -> std::same_as<int>;
      /// Makes the next datagram or verdict signal the descriptor. False if there is work already.
      { network.arm() } -> std::same_as<bool>;
      { network.now() } -> std::same_as<time_point>;
    };

}  // namespace ucxx::impl::ud
