// Starting a tagged or an active message: the threshold table picks its protocol.
#pragma once

#include <ucxx/proto/core/post.hpp>
#include <ucxx/proto/rendezvous/sender.hpp>

namespace ucxx::impl {

static_assert(static_cast<op>(op_kind::tag_send) == op::tag_send &&
              static_cast<op>(op_kind::tag_send_sync) == op::tag_send_sync &&
              static_cast<op>(op_kind::am_send) == op::am_send);

/// The choice is made at the head of the queue, not at the call, because the peer may fill up in between.
inline step start_message(engine& worker, operation& message) {
  if (message.is_on_device()) return worker.devices->start_message(message);
  const peer& to = message.endpoint->remote;
  // Amid other transfers, registering its buffer overlaps with their time on the wire.
  if (to.path->link.can_offload && (&to.queue.back() != &message || !to.waiting.empty()))
    message.multi_send = true;
  const selection_key key{.operation = static_cast<op>(message.kind),
                          .fast_completion = message.fast_completion,
                          .multi_send = message.multi_send,
                          .local = worker.kind_of(message)};
  const advance_function chosen =
      to.throttles_us ? send_offer
                      : worker.protocols.choose(*to.path, key, message.size + message.user_header().size());
  if (chosen == nullptr) {
    message.status = errc::unsupported;
    return step::finished;
  }
  const step outcome = chosen(worker, message);
  if (outcome == step::blocked && message.phase != phase::unstarted) message.advance = chosen;
  return outcome;
}

[[gnu::noinline]] inline operation* send_tagged(engine& worker, endpoint_state& endpoint, op_kind kind,
                                                tag label, const payload& content,
                                                const options& chosen) noexcept {
  operation* op = make_operation(worker, kind, content, chosen);
  if (op != nullptr) op->word = label.value;
  if (admit(worker, op, endpoint)) worker.out.submit(*op, start_message);
  return op;
}

/// For a short frame that the transport has taken but holds back: the send stays pending until it has left.
[[gnu::noinline]] inline operation* track_held_frame(engine& worker, endpoint_state& endpoint, op_kind kind,
                                                     tag label, std::size_t size,
                                                     const options& chosen) noexcept {
  operation* op = make_operation(worker, kind, {nullptr, size}, chosen);
  if (op == nullptr || op->ended()) return op;
  op->word = label.value;
  worker.ops.bind(*op, endpoint);
  worker.out.apply_step(*op, step::finished);
  return op;
}

}  // namespace ucxx::impl
