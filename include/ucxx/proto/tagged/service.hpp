// Receiving tagged messages: each arrival finds the oldest receive that accepts it, or waits for one.
#pragma once

#include <ucxx/base/inlining.hpp>
#include <ucxx/proto/assembly.hpp>
#include <ucxx/proto/copy_choice.hpp>
#include <ucxx/proto/core/post.hpp>
#include <ucxx/proto/match/posted.hpp>
#include <ucxx/proto/rendezvous/service.hpp>
#include <ucxx/proto/tagged/layout_receive.hpp>
#include <ucxx/proto/tagged/plain_match.hpp>
#include <ucxx/proto/tagged/unexpected_store.hpp>
#include <ucxx/proto/withdraw.hpp>

namespace ucxx::impl {

class tag_service final : public service, offer_listener {
 public:
  static constexpr service_slot slot = service_slot::tagged;

  explicit tag_service(engine& owner) noexcept : engine_(owner), unexpected_(owner) {
    owner.handle(wire::eager_only, on_eager_only, on_eager_run);
    owner.handle<&tag_service::on_eager_first>(wire::eager_first);
    owner.handle<&tag_service::on_eager_middle>(wire::eager_middle);
    owner.handle<&tag_service::on_sync_only>(wire::sync_only);
    owner.handle<&tag_service::on_sync_first>(wire::sync_first);
    owner.handle<&tag_service::on_sync_ack>(wire::sync_ack);
    owner.handle(wire::abort, assembly::on_abort);
    owner.use<rendezvous_service>().listen(wire::offer_kind::tagged, *this);
  }

  [[nodiscard]] unexpected_store& unexpected() noexcept { return unexpected_; }

  /// `source` is null for a receive from anyone.
  UCXX_FAST_PATH operation* receive(engine& worker, tag_match wanted, peer* source, const payload& buffer,
                                    const options& chosen) noexcept {
    if (buffer.attach != nullptr || !asks_nothing(chosen))
      return receive_in_general(wanted, source, buffer, chosen);
    operation* op = can_just_post(worker, source) ? worker.ops.reuse() : nullptr;
    if (op == nullptr) [[unlikely]]
      return receive_plain(wanted, source, {buffer.data, buffer.size});
    op->data = buffer.data;
    op->size = buffer.size;
    post(static_cast<receive_operation&>(*op), wanted, source);
    return op;
  }

  /// `erased` is the layout's payload, whose attachment has that size.
  template <small_layout Layout>
  operation* receive(engine& worker, tag_match wanted, peer* source, const Layout& layout,
                     const payload& erased, std::size_t attachment_size, const options& chosen) noexcept {
    if (!asks_nothing(chosen) || !can_just_post(worker, source))
      return receive_in_general(wanted, source, erased, chosen);
    layout_receive* op = nullptr;
    try {
      op = &worker.ops.create<layout_receive>(op_kind::receive);
      op->hold(worker.memory, layout, erased, attachment_size);
    } catch (const std::bad_alloc&) {
      if (op != nullptr) worker.ops.release(*op);
      return nullptr;
    }
    post(*op, wanted, source);
    return op;
  }

  /// An eager message that is complete in one frame. `request` is non-zero for a synchronous one.
  [[gnu::noinline, gnu::flatten]] void arrive(peer& from, std::uint64_t tag, const_bytes data,
                                              std::uint64_t request = 0) {
    receive_operation* op = match(from, tag, data.size());
    if (op == nullptr) unexpected_.keep(from, tag, request, data);
    count_eager(op != nullptr, request);
    if (op == nullptr) return;
    acknowledge(engine_, *op, request);
    op->store(0, data, copy_choice::for_message(engine_, from, data.size()));
    engine_.ops.end(*op);
    engine_.in.stop_polling = posted_.empty();
  }

  /// The start of an eager message whose rest is to follow.
  void arrive_first(peer& from, const wire::first_header& header, const_bytes data, std::uint64_t request) {
    operation* filling = match(from, header.tag, header.total);
    const bool expected = filling != nullptr;
    if (!expected) {
      filling = &unexpected_.keep_first(from, header, request);
    } else {
      filling->multi_send |= copy_choice::is_one_way(engine_, from, header.total);
      assembly::begin(from, *filling, header.message);
      acknowledge(engine_, static_cast<receive_operation&>(*filling), request);
    }
    count_eager(expected, request);
    assembly::append(engine_, *filling, data);
  }

  bool cancel(operation& op) noexcept override {
    if (op.phase == phase::awaiting_ack) {
      // With fragments still to send, the last one's step asks instead.
      if (op.offset == op.size) ask_to_withdraw(engine_, op);
      return true;
    }
    if (op.kind != op_kind::receive || op.phase != phase::unstarted) return false;
    posted_.remove(static_cast<receive_operation&>(op));
    end_unmatched(op, op.cancel_reason);
    return true;
  }

  void bury(peer& lost) noexcept override { end_posted(&lost, lost.failure); }

  void close() noexcept override {
    end_posted(nullptr, errc::canceled);
    while (unexpected_message* waiting = unexpected_.take({})) {
      note_unreceived(unexpected_store::source_of(*waiting), waiting->tag, waiting->size);
      unexpected_.discard(*waiting, errc::closed);
    }
  }

 private:
  /// Nothing to look through or connect: the usual case in a program that posts ahead.
  UCXX_FAST_PATH bool can_just_post(const engine& worker, const peer* source) const noexcept {
    const bool watched = source == nullptr || (source->connected() && source->failure == success);
    return usually(watched) && usually(unexpected_.empty()) && usually(!worker.closed);
  }

  UCXX_FAST_PATH void post(receive_operation& op, tag_match wanted, peer* source) noexcept {
    op.endpoint = source != nullptr ? source->implicit : nullptr;
    op.pattern = {wanted.value, wanted.mask, source};
    posted_.push(op);
  }

  /// Its arguments fit in registers, so that the usual case need not lay them out in memory.
  [[gnu::noinline]] operation* receive_plain(tag_match wanted, peer* source, mutable_bytes buffer) noexcept {
    const bool usual = can_just_post(engine_, source);
    operation* op = receive_in_general(wanted, source, payload::of(buffer), {});
    // Only when no spare one was at hand, so that there are never more of those than were once in use.
    if (usual && op != nullptr) op->takes = operation::shortcut::reusable;
    return op;
  }

  [[gnu::noinline, gnu::flatten]] operation* receive_in_general(tag_match wanted, peer* source,
                                                                const payload& buffer,
                                                                const options& chosen) noexcept {
    auto* op = make_operation<receive_operation>(engine_, op_kind::receive, buffer, chosen);
    if (op == nullptr || op->ended()) return op;
    op->pattern = {wanted.value, wanted.mask, source};
    if (unexpected_message* waiting = unexpected_.take(op->pattern)) {
      unexpected_.deliver(*waiting, *op);
    } else if (source == nullptr || watch(*op, *source)) {
      posted_.push(*op);
    }
    return op;
  }

  /// A receive from one peer needs a connection, or it would never learn of that peer's death.
  [[gnu::noinline]] bool watch(receive_operation& op, peer& source) noexcept {
    try {
      op.endpoint = &source.need_implicit();
    } catch (const std::bad_alloc&) {
      end_unmatched(op, errc::out_of_resources);
      return false;
    }
    if (reach(engine_, op)) return true;
    op.size = 0;
    return false;
  }

  void end_unmatched(operation& op, errc reason) noexcept {
    if (op.takes == operation::shortcut::own_layout)
      static_cast<layout_receive&>(op).release_reserve(engine_.memory);
    op.size = op.word = 0;
    engine_.ops.end(op, reason);
  }

  /// Those from `source`, or all if it is null.
  void end_posted(const peer* source, errc reason) noexcept {
    posted_.remove_if(
        [&](const posted_entry& entry) { return source == nullptr || entry.pattern.source == source; },
        [&](posted_entry& entry) { end_unmatched(static_cast<receive_operation&>(entry), reason); });
  }

  void note_unreceived(const peer& from, std::uint64_t tag, std::uint64_t size) const noexcept {
    engine_.unreceived.note("a message with tag", tag, size, from.id);
  }

  receive_operation* match(peer& from, std::uint64_t tag, std::uint64_t size) {
    auto* op = static_cast<receive_operation*>(posted_.find(tag, &from));
    if (op != nullptr) {
      if (op->takes == operation::shortcut::own_layout) static_cast<layout_receive*>(op)->attach(engine_);
      posted_.remove(*op);
    } else if (engine_.closed) [[unlikely]] {
      note_unreceived(from, tag, size);
      op = &make_sink(engine_, from, errc::closed);
    }
    if (op != nullptr) op->match(from, tag, size);
    return op;
  }

  void count_eager(bool expected, std::uint64_t request) const noexcept {
    ucxx::counters& count = engine_.counters;
    if (request == 0) {
      ++(expected ? count.expected_eager : count.unexpected_eager);
    } else {
      ++(expected ? count.expected_eager_sync : count.unexpected_eager_sync);
    }
  }

  static std::uint64_t request_of(const wire::sync_header& header) {
    wire::require(header.request != 0, "a synchronous message names no request");
    return header.request;
  }

  /// `arrive`, cut down for when the oldest receive takes the message plainly.
  [[gnu::flatten]] static void on_eager_only(engine& worker, const link& from, wire::reader body) {
    auto& self = worker.use<tag_service>();
    const auto tag = body.take<std::uint64_t>();
    const const_bytes data = body.rest();
    auto* op = static_cast<receive_operation*>(self.posted_.unindexed_front());
    peer& source = *from.remote;
    const plain_match plain(source);
    if (op == nullptr || !plain.holds(*op, tag, data.size())) [[unlikely]]
      return self.arrive(source, tag, data);
    self.posted_.pop_front();
    ++worker.counters.expected_eager;
    worker.in.stop_polling = self.posted_.empty();
    plain.end(worker, *op, tag, data, copy_choice::for_message(self.engine_, source, data.size()));
  }

  [[gnu::flatten]] static std::uint32_t on_eager_run(engine& worker, const link& from,
                                                     const frame_run& run) noexcept {
    if (run.first.size() < sizeof(std::uint64_t)) return 0;
    posted_queue& posted = worker.use<tag_service>().posted_;
    const plain_match plain(*from.remote);
    frame_run rest = run;  // A copy stays in registers.
    posted.pop_while([&](posted_entry& entry) UCXX_FLATTENED {
      if (rest.count == 0) return false;
      wire::reader body(rest.first);
      const auto tag = body.take<std::uint64_t>();
      auto& op = static_cast<receive_operation&>(entry);
      if (!plain.holds(op, tag, body.rest().size())) [[unlikely]]
        return false;
      plain.end(worker, op, tag, body.rest());
      rest.first = rest.body(1);
      --rest.count;
      return true;
    });
    const std::uint32_t taken = run.count - rest.count;
    worker.counters.expected_eager += taken;
    worker.in.stop_polling = taken != 0 && posted.empty();
    return taken;
  }

  void on_sync_only(peer& from, wire::reader body) {
    const auto header = body.take<wire::sync_only_header>();
    arrive(from, header.tag, body.rest(), request_of(header.sync));
  }

  void on_eager_first(const link& from, wire::reader body) {
    const auto header = body.take<wire::first_header>();
    arrive_first(*from.remote, header, body.rest(), 0);
    from.last_begun = header.message;
  }

  void on_sync_first(const link& from, wire::reader body) {
    const auto header = body.take<wire::sync_first_header>();
    arrive_first(*from.remote, header.first, body.rest(), request_of(header.sync));
    from.last_begun = header.first.message;
  }

  void on_eager_middle(peer& from, wire::reader body) {
    const auto header = body.take<wire::fragment_header>();
    operation& filling = assembly::find(from, header.owner);
    const bool expected = filling.kind == op_kind::receive;
    if (!expected) ++engine_.counters.unexpected_fragments;
    const bool ended = assembly::append_at(engine_, filling, header.offset, body.rest());
    engine_.in.stop_polling = ended && expected && posted_.empty();
  }

  void on_sync_ack(peer& from, wire::reader body) {
    const auto header = body.take<wire::ack_header>();
    operation& op = engine_.ops.named(header.request, from, phase::awaiting_ack);
    op.acknowledged = true;
    if (op.offset == op.size) return engine_.ops.end(op, take_answer(op, header.status));
    if (op.status == success) op.status = take_answer(op, header.status);
  }

  void offered(peer& from, const wire::rts_header& header, const offer& message,
               const_bytes /*user_header*/) override {
    receive_operation* op = match(from, header.word, message.size);
    if (op == nullptr) unexpected_.keep_offer(from, header.word, message);
    ++(op != nullptr ? engine_.counters.expected_rendezvous : engine_.counters.unexpected_rendezvous);
    if (op == nullptr) return;
    engine_.use<rendezvous_service>().accept(*op, message, !posted_.empty());
  }

  void withdrawn(peer& from, const wire::cancel_header& header) override {
    unexpected_.withdraw(from, header.word, header.request);
  }

  engine& engine_;
  posted_queue posted_;
  unexpected_store unexpected_;
};

}  // namespace ucxx::impl
