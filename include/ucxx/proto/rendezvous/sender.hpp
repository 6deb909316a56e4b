// The sending side of a rendezvous: the offer, and the data in frames if the receiver asks for that.
#pragma once

#include <ucxx/base/inlining.hpp>
#include <ucxx/proto/core/staging.hpp>
#include <ucxx/proto/estimates.hpp>
#include <ucxx/proto/rendezvous/transfer.hpp>

namespace ucxx::impl {

inline step send_offer(engine& worker, operation& op) {
  const bool active = op.kind == op_kind::am_send;
  const bool offloads = op.endpoint->remote.path->link.can_offload && !op.packed && op.size != 0;
  const buffer_description buffer =
      offloads ? buffer_description(worker.offload->offer(op)) : buffer_description(worker, op);
  const wire::rts_header header{op.word,
                                op.endpoint->remote_id,
                                worker.ops.id_of(op),
                                buffer.address(),
                                op.size,
                                active ? wire::offer_kind::active_message : wire::offer_kind::tagged};
  if (!worker.out.send(op, {wire::rts, wire::bytes_of(header), buffer.bytes(), op.user_header()})) {
    return step::blocked;
  }
  op.phase = phase::offered;
  if (!active) ++worker.counters.sent_rendezvous;
  return step::awaiting;
}

/// Says that the whole buffer has been written, or that the packer failed.
inline step send_written(engine& worker, operation& op) {
  const wire::sized_ack_header header{
      op.remote, op.status == success ? wire::status::ok : wire::status::io_error, op.size};
  return worker.out.send(op, {wire::atp, wire::bytes_of(header)}) ? step::finished : step::blocked;
}

inline step send_data(engine& worker, operation& op) {
  const std::size_t segment = direct_fragment_size(worker, op);
  const step outcome = send_pieces(worker, op, {segment}, [&](const_bytes data) {
    return worker.out.send(op,
                           {wire::data, wire::bytes_of(wire::fragment_header{op.remote, op.offset}), data});
  });
  return outcome == step::finished && op.status != success ? send_written(worker, op) : outcome;
}

/// Offers a message and leaves the choice of scheme to the receiver. It bids once for each scheme that a
/// receiver with a buffer like the sender's would have.
struct rendezvous_protocol {
  static constexpr void bid(selection& request) {
    const selection_key& key = request.key;
    if (key.operation == op::rendezvous_receive) return;
    const candidate_list schemes = request.candidates({.operation = op::rendezvous_receive,
                                                       .multi_send = key.multi_send,
                                                       .local = key.local,
                                                       .remote = key.local});
    const auto is_enabled = [](const candidate& scheme) { return scheme.threshold != threshold::infinite; };
    bool any_enabled = false;
    for (const candidate& scheme : schemes) any_enabled = any_enabled || is_enabled(scheme);

    // Programs count on a small send ending without its receive, and that is worth more than a saved copy.
    const threshold from = user_threshold(request);
    const std::uint64_t first = from == threshold::automatic ? request.link.frames.segment_size + 1 : 1;
    cost_factors handshake = estimate::control(request.link);
    handshake.local_cpu.constant += estimate::operation_overhead;
    for (const candidate& scheme : schemes) {
      request.add({.name = "rendezvous",
                   .variant = scheme.name,
                   .cost = aggregate(cost(first, max_message_size, handshake), scheme.cost.peer_view())
                               .biased(request.settings.rendezvous_bias),
                   .threshold = is_enabled(scheme) || !any_enabled ? from : threshold::infinite,
                   .priority = 60});
    }
  }

  UCXX_TRIVIAL static step advance(engine& worker, operation& op) { return send_offer(worker, op); }

  static constexpr threshold user_threshold(const selection& request) noexcept {
    const protocol_settings& settings = request.settings;
    const threshold chosen =
        request.link.same_host ? settings.rendezvous_threshold : settings.inter_node_rendezvous_threshold;
    return chosen == threshold::automatic && request.key.fast_completion ? settings.fast_completion_threshold
                                                                         : chosen;
  }
};

}  // namespace ucxx::impl
