// What follows when a stock peer closes one of its endpoints and lives on. It answers nothing that names
// that endpoint any more, so whatever waits for such an answer has to be ended here.
#pragma once

#include <ucxx/base/replace.hpp>
#include <ucxx/proto/endpoints.hpp>
#include <ucxx/proto/rendezvous/transfer.hpp>
#include <ucxx/proto/ucx/roster.hpp>

namespace ucxx::impl::ucx {

inline bool has_lost_counterpart(const endpoint_state& endpoint) noexcept {
  return endpoint.remote_id == 0 && endpoint.stream.peer_closed();
}

/// As if the peer had said so itself: readers get what has come, and then the end.
inline void end_stream(engine& worker, const link& from, std::uint64_t endpoint) {
  worker.in.dispatch(from, wire::stream_end, wire::bytes_of(endpoint));
}

inline void lose_counterpart(engine& worker, const link& from, endpoint_state& endpoint) {
  end_stream(worker, from, endpoint.id);
  endpoint.remote_id = 0;
  // Lets an endpoint that `connect` has yet to hand out be freed, as for any other peer.
  if (!endpoint.adopted) endpoint.stream.credit = stream_state::window;
}

/// For the review of an endpoint that has lost its counterpart.
inline void end_orphaned_sends(engine& worker, endpoint_state& endpoint) noexcept {
  if (endpoint.adopted) endpoint.open = false;
  endpoint.stream.stop_writes();
  if (impl::replace(endpoint.stores_confirmed, endpoint.stores_sent) != endpoint.stores_sent)
    endpoint.fault = errc::peer_lost;
  for (list<operation>* pending : {&endpoint.remote.waiting, &endpoint.remote.queue}) {
    for (operation& op : *pending) {
      // The stream ends its own, and the fragments of a plain message need no endpoint.
      const bool carries_on = op.kind == op_kind::write || op.kind == op_kind::end_stream ||
                              (op.kind == op_kind::tag_send && op.phase == phase::moving);
      if (op.endpoint == &endpoint && op.is_outgoing() && !carries_on) worker.ops.end(op, errc::peer_lost);
    }
  }
}

/// For a link that brings no more.
inline void end_broken_message(engine& worker, const link& from) noexcept {
  for (operation& op : from.remote->assembling) {
    if (op.remote == from.last_begun) return worker.ops.end(op, errc::peer_lost);
  }
}

/// Ends the receives that have matched an offer from an endpoint that has since been closed.
inline void end_orphaned_receives(engine& worker, peer& from) noexcept {
  for (operation& op : from.waiting) {
    if (op.phase == phase::awaiting_data &&
        from.counterpart(static_cast<receive_operation&>(op).source_address) == 0) {
      worker.ops.end(op, errc::peer_lost);
    }
  }
}

}  // namespace ucxx::impl::ucx
