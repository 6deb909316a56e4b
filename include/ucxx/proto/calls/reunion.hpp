// Which record of a peer a call belongs to. Two workers that have lost each other start afresh on new
// records, and either may learn of the loss before, during or after the call. Where the two still choose
// differently, the endpoint that lacks a counterpart is disowned, and fails.
#pragma once

#include <ucxx/proto/calls/handshake.hpp>
#include <ucxx/proto/stream.hpp>

namespace ucxx::impl::reunion {

/// For as long as a client's call lasts, it keeps what any server writes to the endpoint that it expects.
class call_scope {
 public:
  call_scope(engine& worker, std::uint64_t endpoint) noexcept : engine_(worker) {
    worker.peers.calling = endpoint;
  }
  call_scope(const call_scope&) = delete;
  call_scope& operator=(const call_scope&) = delete;
  ~call_scope() {
    const std::uint64_t expected = impl::replace(engine_.peers.calling, 0);
    for (peer& each : engine_.peers.known) {
      endpoint_state* unclaimed = endpoint_service::find(each, expected);
      if (unclaimed != nullptr && !unclaimed->adopted) engine_.use<stream_service>().disown(*unclaimed);
    }
  }

 private:
  engine& engine_;
};

struct client {
  peer& record;
  bool is_afresh;  ///< It has replaced a lost one, and the client may not know of that loss.
};

/// At a server. `endpoint` is the id of the one that it is about to make.
inline client client_of(engine& worker, worker_id id, const handshake& request, std::uint64_t endpoint) {
  directory& peers = worker.peers;
  peer* const old = peers.find(id);
  // The client numbers its calls in order, so `serial - 1` is the endpoint of its previous one.
  if (old != nullptr && request.has(handshake::again) &&
      old->introduced.contains(endpoint_id::serial(endpoint) - 1))
    peers.doom(*old, "it has lost this worker, and has called again");
  const bool was_lost = old != nullptr && old->is_lost();
  // This closes the old links before a new one is dialed, by which the client tells the two apart.
  if (was_lost && !old->buried) worker.poll();
  // If this worker is calling too, the client may have started afresh already.
  return {directory::remember(peers.readmit(id), request.worker_address), was_lost && peers.calling == 0};
}

/// Whether a server counts on a connection that was lost before the call. One that was lost only during the
/// call may have brought all that the server had to say.
inline bool counts_on_old_loss(const engine& worker, const handshake& answer) {
  if (!answer.has(handshake::continued)) return false;
  const peer* old = worker.peers.find(worker.transports.unpack(answer.worker_address).id);
  return old != nullptr && worker.peers.was_lost_before_call(*old);
}

/// At a client: the record that goes with the one on which the server has made its endpoint.
inline peer& server_of(engine& worker, const handshake& answer) {
  directory& peers = worker.peers;
  const worker_id id = worker.transports.unpack(answer.worker_address).id;
  // What the server dialed after it had answered may have brought all that it had to say.
  if (peer* dialed = answer.has(handshake::promoted) ? nullptr : peers.linked_and_lost(id)) return *dialed;
  peer* const old = peers.find(id);
  if (old != nullptr && answer.has(handshake::continued))
    return directory::remember(*old, answer.worker_address);
  if (old != nullptr && answer.has(handshake::afresh) && old->connected() &&
      !peers.was_linked_during_call(*old))
    peers.doom(*old, "it had lost this worker");
  return directory::remember(peers.readmit(id), answer.worker_address);
}

}  // namespace ucxx::impl::reunion
