// Tagged and active messages from and to device memory: the choice of protocol, and the direct rendezvous.
#pragma once

#include <array>
#include <string>

#include <ucxx/proto/describe.hpp>
#include <ucxx/proto/device/transfer.hpp>
#include <ucxx/proto/eager.hpp>
#include <ucxx/proto/rendezvous/copy.hpp>

/// The offer says nothing of device memory, so it leaves at once whatever the sender's stream is doing, and
/// any peer can take it. A receiver with a device buffer puts a ticket behind its RTR, where other senders do
/// not look. Each side speaks only once its own stream is ready.
namespace ucxx::impl::device_message {

// The choice. In these keys, a `shared` buffer is one that the peer may be able to map.

inline constexpr line staged_copy{10e-6, 1 / 25e9};
inline constexpr line direct_copy{10e-6, 1 / 1.9e12};

constexpr cost_factors staged(const selection& request) noexcept {
  return add_factors(estimate::data_frame(request, false),
                     {.local_copy = staged_copy, .remote_copy = staged_copy});
}

inline void bid_eager(selection& request) {
  const std::uint64_t longest =
      std::min<std::uint64_t>(request.link.frames.segment_size, pinned_pool::chunk_size);
  request.add({.name = "eager",
               .variant = "through pinned memory",
               .cost = {0, longest, staged(request)},
               .priority = 20});
}

inline void bid_rendezvous(selection& request) {
  const bool direct = request.key.local == buffer_kind::shared;
  const cost_factors control = estimate::control(request.link);
  // A burst pays only for its busiest resource, where this would tie with an eager send.
  const cost_factors handshake = add_factors(add_factors(control, control), {.local_copy = control.latency});
  const cost_factors moving = direct ? cost_factors{.local_copy = direct_copy} : staged(request);
  request.add({.name = "rendezvous",
               .variant = direct ? "device to device" : "through pinned memory",
               .cost = estimate::at_any_size(add_factors(handshake, moving)),
               .threshold = rendezvous_protocol::user_threshold(request),
               .priority = 60});
}

inline constexpr std::array<selection::bidder, 2> bidders{bid_eager, bid_rendezvous};

inline const threshold_table& table(const engine& worker, route& over, selection_key key) {
  key.memory = memory_type::device;
  return over.tables.find(
      key.packed(), [&] { return selection(bidders, over.link, worker.protocols.settings(), key).table(); });
}

inline step start(device_transfer& transfer) {
  engine& worker = transfer.shared.worker;
  operation& op = transfer.op;
  const peer& to = op.endpoint->remote;
  const bool mappable = transfer.allocation.exportable && transfer.shared.mappings.can_share_with(to);
  const selection_key key{.operation = static_cast<ucxx::op>(op.kind),
                          .fast_completion = op.fast_completion,
                          .multi_send = op.multi_send,
                          .local = mappable ? buffer_kind::shared : buffer_kind::contiguous};
  const auto& winner = table(worker, *to.path, key).find(op.size + op.user_header().size());
  // An eager message keeps its place in the queue until it has its bytes, so it must not wait for a stream.
  if (bidders[winner.protocol] != bid_eager || to.throttles_us || !transfer.is_ready())
    return send_offer(worker, op);
  if (transfer.piece(op.size).empty() && op.status == success) return await_device(transfer);
  return eager::advance_single(worker, op, true);
}

inline std::string describe(device_context& shared, const peer& remote) {
  const bool direct = shared.mappings.can_share_with(remote);
  std::string out = "  direct copies of the peer's device memory: ";
  if (direct) {
    out += "yes, if it can map or export its own\n";
  } else {
    out += shared.mappings.sharer == nullptr ? "no, the stack has nothing in use that maps it\n"
                                             : "no, the lane does not show it to be on this host\n";
  }
  const auto show = [&](const char* title, buffer_kind kind) {
    out += describe_table(title, table(shared.worker, *remote.path, {.local = kind}));
  };
  show("tagged send from device memory", direct ? buffer_kind::shared : buffer_kind::contiguous);
  if (direct) show("tagged send from device memory that cannot be exported", buffer_kind::contiguous);
  return out;
}

// The receiver.

inline void invite_frames(device_transfer& receive) {
  engine& worker = receive.shared.worker;
  if (receive.op.status != success)
    return release_sender(worker, static_cast<receive_operation&>(receive.op));
  invite_data(worker, receive.op, {});
}

inline void invite_with_ticket(device_transfer& receive) {
  engine& worker = receive.shared.worker;
  auto& op = static_cast<receive_operation&>(receive.op);
  if (op.status != success) return release_sender(worker, op);
  const wire::device_ticket ticket = receive.shared.mappings.ticket_for(receive.allocation, receive.data);
  send_rtr(worker, op, 0, wire::bytes_of(ticket), ticket.size != 0);
}

inline void accept(device_transfer& receive, bool from_host) noexcept {
  ++receive.shared.worker.counters.rendezvous_rtr;
  const bool may_be_direct =
      !from_host && receive.shared.mappings.can_share_with(receive.op.endpoint->remote);
  receive.when_idle(may_be_direct ? invite_with_ticket : invite_frames);
}

inline void on_pull(engine& worker, const link& from, wire::reader body) {
  operation& op = worker.ops.named(body.take<std::uint64_t>(), *from.remote, phase::awaiting_data);
  wire::require(op.is_on_device() && op.offset == 0, "a receive is told to read device memory out of turn");
  device_transfer& receive = device_transfer::of(op);
  receive.far_end = receive.shared.mappings.map(*from.remote, body.take<wire::device_ticket>(), op.size,
                                                receive.allocation.device);
  if (!receive.far_end) return invite_frames(receive);
  op.phase = phase::moving;
  receive.copy_directly(false);
  receive.when_idle([](device_transfer& done) {
    // A sender that has given up may have reused its buffer during the copy.
    if (done.op.status == success && has_closed_a_link(done.op.endpoint->remote))
      done.op.status = errc::peer_lost;
    release_sender(done.shared.worker, static_cast<receive_operation&>(done.op));
  });
}

// The sender.

inline void send_frames(device_transfer& send) { send.shared.worker.out.submit(send.op, send_data); }

inline bool ask_to_pull(device_transfer& send) noexcept {
  const wire::device_ticket ticket = send.shared.mappings.ticket_for(send.allocation, send.data);
  if (ticket.size == 0) return false;
  send.op.phase = phase::offered;  // ATS follows, or another RTR if the receiver cannot map it.
  send.shared.worker.out.notify(send.op.endpoint->remote, wire::device_pull, wire::bytes_of(send.op.remote),
                                wire::bytes_of(ticket));
  return true;
}

inline void push(device_transfer& send) {
  // A receiver that has given up may be using its buffer for something else.
  if (send.op.status != success || has_closed_a_link(send.op.endpoint->remote)) return send_frames(send);
  send.copy_directly(true);
  send.when_idle([](device_transfer& done) { done.shared.worker.out.submit(done.op, send_written); });
}

inline void offer_pull(device_transfer& send) {
  if (send.op.status != success || !ask_to_pull(send)) send_frames(send);
}

/// Two processes that share a GPU take turns on it, and a turn costs far more than a small copy. So the
/// worker with the lower id issues the copies in both directions, and the other submits nothing.
inline void invited(device_transfer& send, const_bytes rest) {
  device_mappings& mappings = send.shared.mappings;
  peer& to = send.op.endpoint->remote;
  if (rest.size() < sizeof(wire::device_ticket) || !mappings.can_share_with(to))
    return send.when_idle(send_frames);
  const auto theirs = wire::reader(rest).take<wire::device_ticket>();
  if (theirs.marker != wire::device_ticket::expected_marker) return send.when_idle(send_frames);
  if (send.shared.worker.id <= to.id || mappings.ticket_for(send.allocation, send.data).size == 0)
    send.far_end = mappings.map(to, theirs, send.op.size, send.allocation.device);
  send.when_idle(send.far_end ? push : offer_pull);
}

}  // namespace ucxx::impl::device_message
