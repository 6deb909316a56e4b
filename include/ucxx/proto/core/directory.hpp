// The peers that a worker knows: connecting to them on first use, and noting their failure.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <ucxx/base/pointer_map.hpp>
#include <ucxx/proto/core/peer.hpp>
#include <ucxx/proto/core/selector.hpp>
#include <ucxx/proto/core/transport_set.hpp>
#include <ucxx/proto/wire.hpp>

namespace ucxx::impl {

class directory {
 public:
  directory(transport_set& transports, selector& protocols) noexcept
      : transports_(transports), protocols_(protocols) {}

  pointer_map<peer> known;
  bool any_failing = false;  ///< Some peer is doomed or has failed, and is not yet buried.

  [[nodiscard]] peer* find(worker_id id) const noexcept { return known.find(static_cast<std::uint64_t>(id)); }

  /// Checks that the address is sound and within reach, but makes no connection.
  [[gnu::noinline]] peer& learn(const_bytes address) {
    const worker_address remote = transports_.unpack(address);
    if (!remote.token) raise(errc::unreachable, "the address is that of a stock UCX worker");
    static_cast<void>(transports_.best_towards(remote));
    peer& found = find_or_add(remote.id);
    if (found.address.empty()) {
      found.address.resize(address.size());
      copy_bytes(found.address.data(), address.data(), address.size());
    }
    return found;
  }

  [[gnu::noinline]] void dial(peer& to) {
    const transport_set::offer best = transports_.best_towards(transports_.unpack(to.address));
    port& transport = *transports_.members()[best.position].open;
    connection_base& connection = transport.connect(best.remote);
    try {
      add_link(to, best.position, connection, best.attributes);
    } catch (...) {
      transport.close(connection);
      throw;
    }
  }

  void accept(std::size_t position, connection_base& connection, worker_id from) {
    add_link(find_or_add(from), position, connection, transports_.own_attributes(position));
  }

  /// Picks the route again, after the lane has lost a capability.
  [[gnu::noinline]] void reroute(peer& to) { set_route(to, route_over(to.lane, to.path->link.frames)); }

  /// What it had sent is still delivered. Then it fails.
  [[gnu::cold, gnu::noinline]] void doom(peer& lost, std::string_view reason) noexcept {
    if (lost.doomed || lost.failure != success) return;
    lost.doomed = any_failing = true;
    explain(lost, reason, {});
  }

  /// Nothing more is taken from it or sent to it. The next poll ends its operations.
  [[gnu::cold, gnu::noinline]] void fail(peer& lost, std::string_view reason, std::string_view detail = {},
                                         errc status = errc::peer_lost) noexcept {
    if (lost.failure != success) return;
    if (!lost.doomed) explain(lost, reason, detail);
    lost.failure = status;
    lost.refresh_short_limits();
    any_failing = true;
  }

  /// For the exception being handled, which arose from this peer's traffic.
  [[gnu::cold, gnu::noinline]] void fail_for_exception(peer& lost) noexcept {
    try {
      throw;
    } catch (const wire::violation& fault) {
      fail(lost, "it broke the protocol: ", fault.what());
    } catch (const std::exception& error) {
      fail(lost, "this worker could not take its traffic: ", error.what(), errc::out_of_resources);
    }
  }

  static void disconnect(peer& from) noexcept {
    for (const link& each : from.links) each.transport->close(*each.connection);
    from.links.clear();
    from.mapped.clear();
    from.lane_holds = false;
    from.lane = {};
    from.path = nullptr;
  }

 private:
  peer& find_or_add(worker_id id) {
    peer* found = find(id);
    return found != nullptr ? *found : known.emplace(static_cast<std::uint64_t>(id), id);
  }

  [[gnu::noinline]] void add_link(peer& to, std::size_t position, connection_base& connection,
                                  const interface_attributes& attributes) {
    const link added{&to, transports_.members()[position].open, &connection,
                     static_cast<std::uint8_t>(position)};
    route& path = route_over(added, attributes);
    connection.owner = &to.links.emplace(reinterpret_cast<std::uintptr_t>(&connection), added);
    if (to.failure != success) {
      // Burying it again closes this link too, which is how the peer learns that it is not welcome back.
      to.buried = false;
      any_failing = true;
    } else if (!to.connected()) {
      to.lane = added;
      set_route(to, path);
    }
  }

  static void set_route(peer& to, route& path) noexcept {
    to.path = &path;
    to.refresh_short_limits();
  }

  route& route_over(const link& lane, const interface_attributes& attributes) {
    link_attributes over = lane.transport->nominal();
    over.frames = attributes;
    over.frames.segment_size = fit_segment(attributes.segment_size, over.max_frame);
    over.can_copy = lane.transport->why_no_copy(*lane.connection).empty();
    return protocols_.route_for(over);
  }

  static void explain(peer& lost, std::string_view reason, std::string_view detail) noexcept {
    try {
      lost.reason.assign(reason).append(detail);
    } catch (const std::bad_alloc&) {
      lost.reason.clear();  // The error code alone must do.
    }
  }

  transport_set& transports_;
  selector& protocols_;
};

}  // namespace ucxx::impl
