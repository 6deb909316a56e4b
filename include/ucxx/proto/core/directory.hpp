// The peers that a worker knows: connecting to them on first use, and noting their failure.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <ucxx/base/address_ranges.hpp>
#include <ucxx/base/pointer_map.hpp>
#include <ucxx/base/random.hpp>
#include <ucxx/base/replace.hpp>
#include <ucxx/proto/core/dialect.hpp>
#include <ucxx/proto/core/peer.hpp>
#include <ucxx/proto/core/selector.hpp>
#include <ucxx/proto/core/transport_set.hpp>
#include <ucxx/proto/wire.hpp>

namespace ucxx::impl {

/// The first failure that a worker's flush would have heard of from endpoints that are gone.
struct orphan_fault {
  errc code = success;
  worker_id remote{};  ///< 0 if that is not known.

  void note(errc fault, worker_id of) noexcept {
    if (code == success && fault != success) *this = {fault, of};
  }
};

class directory {
 public:
  directory(transport_set& transports, selector& protocols) noexcept
      : transports_(transports), protocols_(protocols) {}

  pointer_map<peer> known;
  dialect* stock = nullptr;
  /// While this worker waits at a listener, the id of the endpoint that it will get; otherwise 0. The server
  /// may dial, and write to that, before its answer has been read.
  std::uint64_t calling = 0;
  std::uint64_t calls = random_value<std::uint64_t>();  ///< Numbers the calls to listeners.
  // False if the user has chosen the size of fragments, between hosts and within one.
  bool long_frames = true;
  bool growing_frames = true;
  list<loss_entry> failing;  ///< The peers that have failed and are not yet buried, and then the doomed.
  orphan_fault forgotten;

  [[nodiscard]] peer* find(worker_id id) const noexcept { return known.find(static_cast<std::uint64_t>(id)); }

  /// For a failure that no request will report. If the endpoint is gone, the worker's flush hears of it.
  [[gnu::cold, gnu::noinline]] void leave_for_flush(std::uint64_t endpoint_key, errc fault) noexcept {
    if (fault == success) return;
    endpoint_state* endpoint = endpoint_key != 0 ? endpoint_with(endpoint_key) : nullptr;
    if (endpoint == nullptr) return forgotten.note(fault, {});
    endpoint->note_fault(fault);
  }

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

  peer& find_or_add(worker_id id, bool is_stock = false) {
    peer* found = find(id);
    return found != nullptr ? *found : known.emplace(static_cast<std::uint64_t>(id), id, is_stock);
  }

  /// Lets a lost worker start afresh. The handles to the old record stay failed.
  peer& readmit(worker_id id) {
    if (peer* old = find(id); old != nullptr && old->is_lost()) {
      const auto key = random_value<std::uint64_t>();
      known.rekey(impl::replace(old->loss.key, key), key);
    }
    return find_or_add(id);
  }

  /// A record of that worker which has got a link during the present call, and is lost. Null if there is
  /// none.
  [[nodiscard]] peer* linked_and_lost(worker_id id) noexcept {
    for (list<loss_entry>* lost : {&graveyard_, &failing}) {
      for (loss_entry& each : *lost) {
        if (each.owner.id == id && each.owner.linked_at_call == calls) return &each.owner;
      }
    }
    return nullptr;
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
      each.transport->close(*each.connection);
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
  [[gnu::noinline]] void reroute(peer& to) { set_route(to, route_over(to.lane, to.path->link.frames)); }

  /// What it had sent is still delivered. Then it fails.
  [[gnu::cold, gnu::noinline]] void doom(peer& lost, std::string_view reason) noexcept {
    if (lost.is_lost()) return;
    lost.doomed = true;
    failing.push_back(lost.loss);
    note_loss(lost, reason, {});
  }

  /// Nothing more is taken from it or sent to it. The next poll ends its operations.
  [[gnu::cold, gnu::noinline]] void fail(peer& lost, std::string_view reason, std::string_view detail = {},
                                         errc status = errc::peer_lost) noexcept {
    if (lost.failure != success) return;
    if (!lost.doomed) note_loss(lost, reason, detail);
    lost.failure = status;
    lost.intercepted = true;
    lost.refresh_short_limits();
    lost.loss.unlink();
    failing.push_front(lost.loss);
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

  /// The next peer that has failed, now counted as buried; or null.
  peer* take_failed() noexcept {
    if (failing.empty() || failing.front().owner.failure == success) return nullptr;
    loss_entry& next = failing.pop_front();
    graveyard_.push_back(next);
    ++graves_;
    visits_due_ += 2;
    next.owner.buried = true;
    return &next.owner;
  }

  /// Frees the oldest of the buried that nothing uses, so that a server outlasts any number of clients. It
  /// looks at two for each burial since the previous call.
  void forget_buried() noexcept {
    for (std::size_t visits = impl::replace(visits_due_, 0); visits != 0 && graves_ > remembered; --visits) {
      peer& oldest = graveyard_.pop_front().owner;
      if (oldest.is_in_use()) {
        graveyard_.push_back(oldest.loss);
        continue;
      }
      for (const endpoint_state& each : oldest.endpoints) forgotten.note(each.fault, oldest.id);
      --graves_;
      known.erase(oldest.loss.key);
    }
  }

  static void disconnect(peer& from) noexcept {
    from.lost_data = from.lost_data || (!from.links.empty() && !from.confirm());
    for (const link& each : from.links) each.transport->close(*each.connection);
    from.links.clear();
    from.mapped.clear();
    from.holding = 0;
    from.lane_buffers = from.has_rails = from.in_run = false;
    from.lane = {};
    from.path = nullptr;
  }

 private:
  /// This many lost peers are kept for `reply_to` and for the texts of errors.
  static constexpr std::size_t remembered = 256;

  endpoint_state* endpoint_with(std::uint64_t key) noexcept {
    for (peer& each : known) {
      if (endpoint_state* found = each.endpoints.find(key - each.key())) return found;
    }
    return nullptr;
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
    if (!connection.auxiliary) to.linked_at_call = calls;
    if (to.failure != success) {
      // Burying it again closes this link too, which is how the peer learns that it is not welcome back.
      if (impl::replace(to.buried, false)) --graves_;
      to.loss.unlink();
      failing.push_front(to.loss);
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
    return protocols_.route_for(over);
  }

  void note_loss(peer& lost, std::string_view reason, std::string_view detail) const noexcept {
    lost.lost_at_call = calls;
    try {
      lost.reason.assign(reason).append(detail);
    } catch (const std::bad_alloc&) {
      lost.reason.clear();  // The error code alone must do.
    }
  }

  transport_set& transports_;
  selector& protocols_;
  list<loss_entry> graveyard_;
  std::size_t graves_ = 0;
  std::size_t visits_due_ = 0;
};

}  // namespace ucxx::impl
