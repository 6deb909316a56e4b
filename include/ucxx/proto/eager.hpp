// Sending a message without asking first: short, in one frame, or in many. Tagged, synchronous or active.
#pragma once

#include <algorithm>
#include <bit>
#include <string_view>

#include <ucxx/proto/core/staging.hpp>
#include <ucxx/proto/estimates.hpp>
#include <ucxx/proto/withdraw.hpp>

namespace ucxx::impl::eager {

inline bool wants_reply(const operation& op) noexcept {
  return (std::bit_cast<wire::am_head>(op.word).flags & wire::am_head::reply_flag) != 0;
}

/// Sends a frame of an active message. Its trailer is the user header followed by `ids`.
inline bool send_active(engine& worker, operation& op, wire::id id, const_bytes data, const_bytes ids) {
  const mutable_bytes room = op.extra != nullptr ? op.extra->user_header : mutable_bytes();
  const_bytes trailer = ids;
  if (!room.empty()) {
    const std::size_t header_size = op.user_header().size();
    copy_bytes(room.data() + header_size, ids.data(), ids.size());
    trailer = room.first(header_size + ids.size());
  }
  return worker.out.send(op, {id, wire::bytes_of(op.word), data, trailer});
}

inline wire::sync_header sync_header(engine& worker, operation& op) {
  return {op.endpoint->remote_id, worker.ops.id_of(op)};
}

inline bool send_only(engine& worker, operation& op, const_bytes data) {
  if (op.kind == op_kind::tag_send)
    return worker.out.send(op, {wire::eager_only, wire::bytes_of(op.word), data});
  if (op.kind == op_kind::tag_send_sync) {
    return worker.out.send(
        op,
        {wire::sync_only, wire::bytes_of(wire::sync_only_header{op.word, sync_header(worker, op)}), data});
  }
  if (!wants_reply(op)) return send_active(worker, op, wire::am_single, data, {});
  return send_active(worker, op, wire::am_single_reply, data, wire::bytes_of(op.endpoint->remote_id));
}

inline bool send_first(engine& worker, operation& op, const_bytes data) {
  op.remote = worker.next_message++;
  const wire::first_header first{op.word, op.size, op.remote};
  if (op.kind == op_kind::tag_send)
    return worker.out.send(op, {wire::eager_first, wire::bytes_of(first), data});
  if (op.kind == op_kind::tag_send_sync) {
    return worker.out.send(
        op,
        {wire::sync_first, wire::bytes_of(wire::sync_first_header{first, sync_header(worker, op)}), data});
  }
  return send_active(worker, op, wire::am_first, data,
                     wire::bytes_of(wire::am_first_trailer{op.remote, op.endpoint->remote_id, op.size}));
}

inline bool send_middle(engine& worker, operation& op, const_bytes data) {
  if (op.kind != op_kind::am_send) {
    return worker.out.send(
        op, {wire::eager_middle, wire::bytes_of(wire::fragment_header{op.remote, op.offset}), data});
  }
  return worker.out.send(op, {wire::am_middle, wire::bytes_of(op.offset), data,
                              wire::bytes_of(wire::am_middle_trailer{op.remote, op.endpoint->remote_id})});
}

inline void note_started(engine& worker, operation& op) noexcept {
  if (op.kind == op_kind::tag_send) ++worker.counters.sent_eager;
  if (op.kind == op_kind::tag_send_sync) {
    ++worker.counters.sent_eager_sync;
    op.phase = phase::awaiting_ack;
  }
}

/// After the last frame.
inline step conclude(engine& worker, operation& op) noexcept {
  op.offset = op.size;
  if (op.kind != op_kind::tag_send_sync || op.acknowledged) return step::finished;
  if (op.cancel_reason != success) ask_to_withdraw(worker, op);
  return step::awaiting;
}

inline step advance_single(engine& worker, operation& op, bool staged) {
  const const_bytes data = piece_of(worker, op, op.size, staged);
  if (op.status != success) return step::finished;
  if (!send_only(worker, op, data)) return step::blocked;
  note_started(worker, op);
  return conclude(worker, op);
}

inline step advance_multi(engine& worker, operation& op, bool staged) {
  const peer& to = op.endpoint->remote;
  const std::size_t direct =
      op.kind == op_kind::am_send ? fragment_size(worker, op) : direct_fragment_size(worker, op);
  const std::size_t segment = staged ? to.segment_size() : direct;
  if (op.phase == phase::unstarted) {
    const std::size_t room = to.path->link.max_frame - max_protocol_header / 2 - op.user_header().size();
    const const_bytes data = piece_of(worker, op, std::min(segment, room), staged);
    if (op.status != success) return step::finished;
    if (!send_first(worker, op, data)) return step::blocked;
    op.offset = data.size();
    note_started(worker, op);
  }
  const step outcome = send_pieces(worker, op, {.each = segment, .staged = staged},
                                   [&](const_bytes data) { return send_middle(worker, op, data); });
  if (outcome != step::finished) return outcome;
  if (op.status != success && !worker.out.send(op, {wire::abort, wire::bytes_of(op.remote)}))
    return step::blocked;
  return conclude(worker, op);
}

/// What the first frame of an eager message costs, or nothing if this variant cannot serve the key.
constexpr cost first_frame_cost(const selection& request, bool staged) {
  const selection_key& key = request.key;
  if (key.operation == op::rendezvous_receive || (!staged && key.local == buffer_kind::packed)) return {};
  cost_factors factors = estimate::data_frame(request, staged);
  if (key.operation == op::tag_send_sync) {
    factors = add_factors(factors, estimate::control(request.link));
  } else if (key.fast_completion) {
    factors.remote_cpu = {};
  }
  return {0, request.link.frames.segment_size, factors};
}

constexpr void bid(selection& request, std::string_view name, bool staged, const cost& frames) {
  request.add(
      {.name = name,
       .variant = staged ? "staged" : "direct",
       .cost = aggregate(frames, estimate::at_any_size({.local_cpu = {estimate::operation_overhead, 0}})),
       .threshold = staged ? request.settings.bcopy_threshold : request.settings.zcopy_threshold,
       .priority = staged ? 20U : 30U});
}

}  // namespace ucxx::impl::eager

namespace ucxx::impl {

/// One frame straight from the caller's buffer. When nothing is queued, the endpoint sends it without coming
/// here.
struct short_protocol {
  static constexpr void bid(selection& request) {
    if (request.key.operation == op::tag_send_sync) return;
    const cost sizes(0, request.link.max_short, {});
    request.add({.name = "short",
                 .cost = aggregate(eager::first_frame_cost(request, false), sizes),
                 .is_short = true});
  }
  static step advance(engine& worker, operation& op) { return eager::advance_single(worker, op, false); }
};

/// Staged variants copy or pack each fragment before the transport sees it; UCX calls them bcopy, and the
/// direct ones zcopy.
template <bool Staged>
struct eager_single_protocol {
  static constexpr void bid(selection& request) {
    eager::bid(request, "eager", Staged, eager::first_frame_cost(request, Staged));
  }
  static step advance(engine& worker, operation& op) { return eager::advance_single(worker, op, Staged); }
};

template <bool Staged>
struct eager_multi_protocol {
  static constexpr void bid(selection& request) {
    eager::bid(request, "eager multi", Staged,
               estimate::fragments(request, eager::first_frame_cost(request, Staged)));
  }
  static step advance(engine& worker, operation& op) { return eager::advance_multi(worker, op, Staged); }
};

}  // namespace ucxx::impl
