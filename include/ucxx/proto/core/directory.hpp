// Connecting to the peers that a worker knows: on first use, or when they dial.
#pragma once

#include <cstddef>
#include <cstdint>

#include <ucxx/base/address_ranges.hpp>
#include <ucxx/proto/core/dialect.hpp>
#include <ucxx/proto/core/peer_records.hpp>
#include <ucxx/proto/core/selector.hpp>
#include <ucxx/proto/core/transport_set.hpp>

namespace ucxx::impl {

class directory : public peer_records {
 public:
  directory(transport_set& transports, selector& protocols) noexcept
      : transports_(transports), protocols_(protocols) {}

  dialect* stock = nullptr;
  /// While this worker waits at a listener, the id of the endpoint that it will get; otherwise 0. The server
  /// may dial, and write to that, before its answer has been read.
  std::uint64_t calling = 0;
  // False if the user has chosen the size of fragments, between hosts and within one.
  bool long_frames = true;
  bool growing_frames = true;

  /// Checks that the address is sound and within reach, but makes no connection.
  [[gnu::noinline]] peer& learn(const_bytes address) {
    const worker_address remote = transports_.unpack(address);
    if (!remote.token && stock == nullptr) {
      raise(errc::unreachable,
            "the address is that of a stock UCX worker, which takes ucxx::tcp and UCXX_UCX_PEERS=y "
            "(config::ucx_peers)");
    }
    static_cast<void>(transports_.best_towards(remote));
    return remember(remote.token ? find_or_add(remote.id) : stock->recognise(remote), address);
  }

  static peer& remember(peer& known_as, const_bytes address) {
    if (known_as.address.empty()) {
      known_as.address.resize(address.size());
      copy_bytes(known_as.address.data(), address.data(), address.size());
    }
    return known_as;
  }

  /// A transport that finds only now that it cannot serve gives way to the next best.
  [[gnu::noinline]] void dial(peer& to) {
    const worker_address remote = transports_.unpack(to.address);
    transport_set::offers offers = transports_.towards(remote);
    to.reason.clear();
    to.may_be_calling = true;
    for (;;) {
      transport_set::offer& best = transport_set::best_of(offers);
      if (best.score.speed == 0) raise(errc::unreachable, to.reason);
      try {
        return adopt(to, best.position, transports_.connect(best, remote), best.attributes);
      } catch (const std::system_error& error) {
        if (error.code() != errc::unreachable) throw;
        to.reason = error.what();
        best.score = {};
      }
    }
  }

  /// Takes charge of a new connection, or closes it.
  void adopt(peer& to, std::size_t position, connection_base& connection,
             const interface_attributes& attributes) {
    try {
      add_link(to, position, connection, attributes);
    } catch (...) {
      transports_.members()[position].open->close(connection);
      throw;
    }
  }

  /// Makes an auxiliary connection. Null if its transport finds that it cannot.
  link* dial_beside(peer& to, const transport_set::pair& over, unsigned path, link_user& user) {
    remote_interface far_end = over.remote;
    far_end.path = path;
    connection_base* connection = nullptr;
    try {
      connection = &transports_.members()[over.position].open->connect(far_end);
    } catch (const std::system_error& error) {
      if (error.code() != errc::unreachable)
        warn("a further connection to a peer cannot be made", error.what());
      return nullptr;
    }
    adopt(to, over.position, *connection, over.attributes);
    auto* added = static_cast<link*>(connection->owner);
    added->user = &user;
    return added;
  }

  static void close_spent_links(peer& with) noexcept {
    for (const link& each : with.links) {
      if (!each.spent) continue;
      const auto key = number_of(each.connection);
      close_link(each);
      with.links.erase(key);
    }
    with.has_spent_links = false;
  }

  peer& accept(std::size_t position, connection_base& connection, worker_id from) {
    peer& caller = connection.stock ? stock->recognise(from)
                                    : newcomer(from, *transports_.members()[position].open, connection);
    add_link(caller, position, connection, transports_.own_attributes(position, connection.own_interface));
    if (!connection.auxiliary) caller.may_be_calling = false;
    return caller;
  }

  /// The endpoint to hand out for answers to what came through `origin`.
  [[nodiscard]] endpoint_state& for_replies(endpoint_state& origin) const noexcept {
    return origin.remote.stock && &origin == origin.remote.implicit ? stock->for_replies(origin) : origin;
  }

  /// Picks the route again, after the lane has lost a capability.
  [[gnu::noinline]] void reroute(peer& to) {
    interface_attributes attributes = to.path->link.frames;
    attributes.bandwidth = to.path->declared_bandwidth;
    set_route(to, route_over(to.lane, attributes));
  }

  static void disconnect(peer& from) noexcept {
    from.lost_data = from.lost_data || (!from.links.empty() && !from.confirm());
    for (const link& each : from.links) close_link(each);
    from.links.clear();
    from.mapped.clear();
    from.holding = 0;
    from.lane_buffers = from.has_rails = from.in_run = false;
    from.lane = {};
    from.path = nullptr;
  }

 private:
  /// A goodbye vouches for the writes that went to the adapter from which it came.
  static void close_link(const link& closing) noexcept {
    const connection_base& connection = *closing.connection;
    if (connection.peer_said_goodbye) {
      for (endpoint_state& each : closing.remote->endpoints) {
        if (each.written_through.peer_interface == connection.peer_interface)
          each.writes_visible = each.writes_done;
      }
    }
    closing.transport->close(*closing.connection);
  }

  peer& newcomer(worker_id id, any_transport& over, connection_base& connection) {
    peer* const old = calling != 0 ? find(id) : nullptr;
    if (old == nullptr) return find_or_add(id);
    // A worker that has closed all its links, but not this one, has started afresh.
    bool is_afresh = !old->links.empty() && !over.closed_by_peer(connection);
    for (const link& each : old->links)
      is_afresh = is_afresh && each.transport->closed_by_peer(*each.connection);
    if (is_afresh) doom(*old, "it had lost this worker");
    return is_afresh || old->buried ? readmit(id) : *old;
  }

  [[gnu::noinline]] void add_link(peer& to, std::size_t position, connection_base& connection,
                                  const interface_attributes& attributes) {
    to.need_implicit();
    const link added{&to, transports_.members()[position].open, &connection,
                     static_cast<std::uint8_t>(position), connection.auxiliary ? link_set{} : link::lane_bit};
    route& path = route_over(added, attributes);
    connection.owner = &to.links.emplace(number_of(&connection), added);
    if (!connection.auxiliary) note_link(to);
    if (to.failure != success) {
      // Burying it again closes this link too, which is how the peer learns that it is not welcome back.
      bury_again(to);
    } else if (!to.connected()) {
      to.intercepted = connection.auxiliary;  // Every handler counts on a lane.
      if (connection.auxiliary) return;
      to.lane = added;
      to.lane_buffers = added.transport->buffers();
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
    lane.transport->measured.apply_to(over);
    over.stock = lane.remote->stock;
    // Its v2 address names the size of the frames that it sends, and not of those that it takes.
    if (over.stock) over.max_frame = over.frames.segment_size = dialect::max_frame;
    over.frames.segment_size = fit_segment(over.frames.segment_size, over.max_frame);
    const bool is_nominal = over.frames.segment_size == lane.transport->nominal().frames.segment_size;
    over.long_frames = over.long_frames && long_frames && is_nominal && !over.stock;
    over.growing_frames = growing_frames && is_nominal && over.can_claim;
    over.can_copy = lane.transport->why_no_copy(*lane.connection).empty();
    return protocols_.route_for(over, attributes.bandwidth);
  }

  transport_set& transports_;
  selector& protocols_;
};

}  // namespace ucxx::impl
