// The life of an endpoint's state: pairing it with the peer's, and freeing it.
#pragma once

#include <ucxx/proto/flush.hpp>

namespace ucxx::impl {

class endpoint_service final : public service, public flusher {
 public:
  static constexpr service_slot slot = service_slot::endpoints;
  static constexpr bool reviews = true;

  explicit endpoint_service(engine& owner) noexcept : flusher(owner) {}

  /// The next endpoint to that peer. If the peer has already written to it, it holds what came.
  endpoint_state& adopt(peer& to, const connect_options& chosen) const {
    std::uint64_t* count = &to.paired_count;
    std::uint64_t id = endpoint_id::make(endpoint_id::paired, *count);
    if (!chosen.paired) {
      count = &to.unpaired_count;
      id = endpoint_id::make(endpoint_id::unpaired, *count);
    } else if (chosen.no_loopback && to.id == engine_.id) {
      count = &to.crossed_count;
      id = endpoint_id::make(endpoint_id::crossed, *count / 2) + *count % 2;
    }
    endpoint_state& endpoint = find_or_add(to, id);
    ++*count;
    endpoint.adopted = true;
    // A handler may have written through it already, and a flush must follow those writes on their channel.
    if (!endpoint.written_through.open) endpoint.channel = chosen.channel;
    return endpoint;
  }

  /// The endpoint that a client and a server have agreed on. It holds what the peer has already written.
  static endpoint_state& introduce(peer& to, std::uint64_t id) {
    endpoint_state& endpoint = find_or_add(to, id);
    to.introduced.insert(endpoint_id::serial(id));
    endpoint.adopted = true;
    return endpoint;
  }

  /// The endpoint that a frame names, if it exists.
  static endpoint_state* find(peer& from, std::uint64_t id) noexcept { return from.endpoints.find(id); }

  /// The same, but made if `connect` has yet to make it. Null if it has been and gone.
  [[gnu::noinline]] static endpoint_state* named(peer& from, std::uint64_t id) {
    if (endpoint_state* found = find(from, id)) return found;
    return has_been_adopted(from, id) ? nullptr : &find_or_add(from, id);
  }

  bool cancel(operation& op) noexcept override { return cancel_flush(op); }

  void review(endpoint_state& endpoint) noexcept override {
    end_flushes(endpoint);
    if (endpoint.users == 0 && endpoint.writes_visible != endpoint.writes_done) {
      return engine_.offload->make_visible(endpoint);  // A worker's flush must still find it.
    }
    if (endpoint.users == 0 && !endpoint.linked()) collect(endpoint);
  }

  void bury(peer& lost) noexcept override {
    for (endpoint_state& endpoint : lost.endpoints) {
      const bool cost_data = lost.lost_data || endpoint.stores_confirmed != endpoint.stores_sent ||
                             endpoint.writes_visible != endpoint.writes_done;
      if (cost_data) endpoint.note_fault(lost.failure);
      endpoint.stores_confirmed = endpoint.stores_sent;
      endpoint.writes_visible = endpoint.writes_done;
      engine_.ops.flag(endpoint);
    }
  }

 private:
  static endpoint_state& find_or_add(peer& with, std::uint64_t id) {
    if (endpoint_state* found = with.endpoints.find(id)) return *found;
    endpoint_state& added = with.endpoints.emplace(id, with, id);
    if (endpoint_id::kind_of(id) == endpoint_id::paired &&
        with.closed_early.contains(endpoint_id::number_of(id)))
      added.stream.read_fault = errc::end_of_stream;
    return added;
  }

  static bool has_been_adopted(const peer& with, std::uint64_t id) {
    const std::uint64_t number = endpoint_id::number_of(id);
    switch (endpoint_id::kind_of(id)) {
      case endpoint_id::paired: return number < with.paired_count;
      case endpoint_id::crossed:
      case endpoint_id::crossed + 1:
        return 2 * number + id % 2 < with.crossed_count || with.introduced.contains(endpoint_id::serial(id));
      case endpoint_id::unpaired: return true;
      case endpoint_id::for_replies: return false;
      default: wire::reject("a frame names an endpoint that cannot exist");
    }
  }

  /// Frees a state that nothing here uses, unless a later `connect` would need what it knows.
  void collect(endpoint_state& endpoint) const noexcept {
    peer& with = endpoint.remote;
    const stream_state& stream = endpoint.stream;
    if (!stream.unread.empty() || (!endpoint.adopted && !stream.peer_closed() && !endpoint.is_beyond_reach()))
      return;
    // A worker's flush must still hear of what went wrong, and of stores that are on their way.
    engine_.peers.forgotten.note(impl::replace(endpoint.fault, success), with.id);
    if (endpoint.stores_confirmed != endpoint.stores_sent) return;
    // Stock UCX may go on naming it, and the answers need its own id for the pair.
    if (with.stock && endpoint.remote_id != 0 && with.failure == success) return;

    const unsigned kind = endpoint_id::kind_of(endpoint.id);
    if (!endpoint.adopted && kind != endpoint_id::for_replies) {
      if (kind != endpoint_id::paired || !endpoint.open || stream.credit != stream_state::window) return;
      try {
        with.closed_early.insert(endpoint_id::number_of(endpoint.id));
      } catch (const std::bad_alloc&) {
        return;
      }
    }
    with.endpoints.erase(endpoint.id);
  }
};

}  // namespace ucxx::impl
