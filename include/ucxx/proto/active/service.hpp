// Active messages: each arrival waits, in order, for its handler's turn among the callbacks.
#pragma once

#include <algorithm>
#include <bit>

#include <ucxx/base/replace.hpp>
#include <ucxx/proto/active/mailboxes.hpp>
#include <ucxx/proto/active/offer_index.hpp>
#include <ucxx/proto/assembly.hpp>
#include <ucxx/proto/budget.hpp>
#include <ucxx/proto/core/drive.hpp>
#include <ucxx/proto/endpoints.hpp>
#include <ucxx/proto/rendezvous/service.hpp>
#include <ucxx/proto/send.hpp>

namespace ucxx::impl {

class am_service final : public service, offer_listener {
 public:
  static constexpr service_slot slot = service_slot::active;
  static constexpr std::size_t max_header_size = 8192;

  explicit am_service(engine& owner) noexcept
      : handlers(owner), engine_(owner), budget_(owner.use<budget>()) {
    owner.handle(wire::am_single, on_single, on_single_run);
    owner.handle<&am_service::on_single_reply>(wire::am_single_reply);
    owner.handle<&am_service::on_first>(wire::am_first);
    owner.handle<&am_service::on_middle>(wire::am_middle);
    owner.use<rendezvous_service>().listen(wire::offer_kind::active_message, *this);
  }

  mailboxes handlers;

  static std::uint64_t head(am_id id, std::size_t header_size, bool reply) noexcept {
    return std::bit_cast<std::uint64_t>(wire::am_head{static_cast<std::uint16_t>(id),
                                                      reply ? wire::am_head::reply_flag : std::uint16_t{0},
                                                      static_cast<std::uint32_t>(header_size)});
  }

  [[gnu::noinline]] operation* send(endpoint_state& endpoint, am_id id, const_bytes header,
                                    const payload& content, const options& chosen) noexcept {
    operation* op = make_operation(engine_, op_kind::am_send, content, chosen);
    if (!admit(engine_, op, endpoint)) return op;
    op->word = head(id, header.size(), chosen.reply);
    if (const errc trouble = keep_header(*op, header); trouble != success) {
      engine_.ops.end(*op, trouble);
    } else {
      engine_.out.submit(*op, start_message);
    }
    return op;
  }

  /// Copies or fetches the data. The arrival is still the caller's to discard.
  [[gnu::noinline, gnu::flatten]] operation* receive(am_arrival& arrival, const payload& buffer,
                                                     const options& chosen) noexcept {
    auto* op = make_operation<receive_operation>(engine_, op_kind::receive, buffer, chosen);
    if (op == nullptr || op->ended()) return op;
    op->match(arrival.origin->remote, 0, arrival.pending.size);
    if (impl::replace(arrival.at_sender, false)) {
      offers_.remove(arrival);
      engine_.use<rendezvous_service>().accept(*op, arrival.pending);
    } else {
      if (arrival.has_data()) op->store(0, arrival.data());
      engine_.ops.end(*op, arrival.has_data() ? success : errc::invalid_argument);
    }
    return op;
  }

  /// Waits, without running callbacks, for the data to come into a buffer of the arrival's own.
  [[gnu::noinline]] void fetch(am_arrival& arrival) {
    if (!arrival.at_sender)
      raise(errc::invalid_argument, "the data of this active message has been received already");
    const mutable_bytes buffer(budget_.acquire(arrival.origin->remote, arrival.pending.size),
                               arrival.pending.size);
    errc outcome = errc::out_of_resources;
    if (operation* op = receive(arrival, payload::of(buffer), {})) {
      await_end(engine_, *op);
      outcome = op->status;
      engine_.ops.release(*op);
    }
    if (outcome != success) {
      budget_.release(buffer.data(), buffer.size());
      raise(outcome, "fetching the data of an active message");
    }
    arrival.fetched = buffer;
  }

  /// A message whose data was not wanted counts as delivered, unless `verdict` says otherwise.
  void discard(am_arrival& arrival, wire::status verdict = wire::status::ok) noexcept {
    if (arrival.storage.data() != arrival.within.data()) [[unlikely]]
      release_buffers(arrival, verdict);
    engine_.ops.drop_user(*arrival.origin);
    engine_.memory.destroy(arrival);
  }

  void close() noexcept override { handlers.close(); }

 private:
  /// After copying this much, a poll lets the handlers read it while it is in the nearest cache.
  static constexpr std::size_t max_batch = 4096;

  /// Answers the sender and frees the buffers of an arrival that is not a short one.
  [[gnu::noinline, gnu::flatten]] void release_buffers(am_arrival& arrival, wire::status verdict) noexcept {
    if (arrival.at_sender) {
      offers_.remove(arrival);
      engine_.disown_if_forked();
      answer(engine_, arrival.origin->remote, wire::ats, arrival.pending.request, verdict,
             arrival.pending.size);
    }
    budget_.release(arrival.storage.data(), arrival.storage.size());
    budget_.refund(sizeof arrival);
    --arrival.origin->arrivals;
    engine_.ops.note_reader_gone(*arrival.origin);
    if (!arrival.fetched.empty()) budget_.release(arrival.fetched.data(), arrival.fetched.size());
  }

  errc keep_header(operation& op, const_bytes header) noexcept {
    const std::size_t room = op.endpoint->remote.path->link.max_frame - max_protocol_header;
    if (header.size() > std::min(max_header_size, room)) return errc::out_of_range;
    if (header.empty()) return success;
    try {
      extras& extra = engine_.ops.extras_of(op);
      const std::size_t size = header.size() + extras::trailer_room;
      extra.user_header = {static_cast<std::byte*>(engine_.memory.allocate(size)), size};
      copy_bytes(extra.user_header.data(), header.data(), header.size());
      return success;
    } catch (const std::bad_alloc&) {
      return errc::out_of_resources;
    }
  }

  am_arrival& new_arrival(endpoint_state& origin, std::uint16_t id, std::uint64_t size,
                          std::size_t header_size) {
    // Without parentheses, which would clear `within`.
    auto& arrival = *new (engine_.memory.allocate(sizeof(am_arrival))) am_arrival;
    arrival.origin = &origin;
    ++origin.users;
    arrival.id = id;
    arrival.storage = {arrival.within.data(), 0};
    arrival.header_size = header_size;
    arrival.pending.size = size;
    return arrival;
  }

  /// With room for `stored` bytes of data, and the user header already behind that.
  am_arrival& make_arrival(peer& from, wire::am_head head, std::uint64_t endpoint, std::uint64_t stored,
                           const_bytes user_header) {
    wire::require(stored <= max_message_size - user_header.size(), "an active message is impossibly long");
    handlers.backlog(head.id);  // So that queueing it cannot fail.
    const bool paired = (head.flags & wire::am_head::reply_flag) != 0 && endpoint != 0;
    endpoint_state* origin = paired ? endpoint_service::named(from, endpoint) : nullptr;
    am_arrival& arrival = new_arrival(origin != nullptr && origin->open ? *origin : *from.implicit, head.id,
                                      stored, user_header.size());
    try {
      arrival.storage = {budget_.acquire(from, stored + user_header.size()), stored + user_header.size()};
    } catch (...) {
      discard(arrival);
      throw;
    }
    budget_.charge(sizeof arrival);
    ++arrival.origin->arrivals;
    copy_bytes(arrival.storage.data() + stored, user_header.data(), user_header.size());
    return arrival;
  }

  [[gnu::noinline, gnu::flatten]] void arrive(peer& from, wire::reader body, std::uint64_t endpoint) {
    const auto head = body.take<wire::am_head>();
    const const_bytes user_header = body.take_back(head.header_size);
    am_arrival& arrival = make_arrival(from, head, endpoint, body.rest().size(), user_header);
    copy_bytes(arrival.storage.data(), body.rest().data(), body.rest().size());
    if (handlers.enqueue(arrival) && engine_.callbacks_follow) copied_ += arrival.storage.size();
    engine_.in.stop_polling = engine_.was_idle || copied_ >= max_batch;
    if (engine_.in.stop_polling) copied_ = 0;
  }

  /// `arrive`, cut down for a short message whose handler is about to run. False if it is not such a one.
  bool arrive_short(peer& from, const_bytes body) {
    wire::reader rest(body);
    const auto head = rest.take<wire::am_head>();
    const const_bytes bytes = rest.rest();
    if (!handlers.has_handler(head.id) || !engine_.callbacks_follow ||
        bytes.size() > sizeof(am_arrival::within) || head.header_size > bytes.size()) [[unlikely]] {
      return false;
    }
    am_arrival& arrival =
        new_arrival(*from.implicit, head.id, bytes.size() - head.header_size, head.header_size);
    arrival.storage = {arrival.within.data(), bytes.size()};
    engine_.ops.ready.push_back(arrival);
    copy_bytes(arrival.within.data(), bytes.data(), bytes.size());
    return true;
  }

  [[gnu::flatten]] static void on_single(engine& worker, const link& from, wire::reader body) {
    auto& self = worker.use<am_service>();
    if (!self.arrive_short(*from.remote, body.rest())) [[unlikely]]
      return self.arrive(*from.remote, body, 0);
    // A message that was waited for is probably alone, and looking for another would cost a cache miss.
    worker.in.stop_polling = worker.was_idle;
  }

  [[gnu::flatten]] static std::uint32_t on_single_run(engine& worker, const link& from,
                                                      const frame_run& run) noexcept {
    auto& self = worker.use<am_service>();
    const frame_run all = run;  // A copy stays in registers.
    std::uint32_t taken = 0;
    try {
      while (taken < all.count && self.arrive_short(*from.remote, all.body(taken))) ++taken;
    } catch (const std::exception&) {
      return taken;  // `on_single` meets the same trouble, and reports it.
    }
    // Their handlers then run while the sender is making the next ones.
    worker.in.stop_polling = taken != 0;
    return taken;
  }

  void on_single_reply(peer& from, wire::reader body) {
    const auto endpoint = body.take_back<std::uint64_t>();
    arrive(from, body, endpoint);
  }

  void on_first(const link& over, wire::reader body) {
    peer& from = *over.remote;
    const auto head = body.take<wire::am_head>();
    const auto trailer = body.take_back<wire::am_first_trailer>();
    am_arrival& arrival =
        make_arrival(from, head, trailer.endpoint, trailer.total, body.take_back(head.header_size));
    operation* filling = nullptr;
    try {
      filling = &assembly::begin_buffered(engine_, from, trailer.message,
                                          arrival.storage.first(trailer.total), &arrival, on_filled);
    } catch (...) {
      discard(arrival);
      throw;
    }
    over.last_begun = trailer.message;
    assembly::append(engine_, *filling, body.rest());
  }

  void on_middle(peer& from, wire::reader body) {
    const auto offset = body.take<std::uint64_t>();
    const auto trailer = body.take_back<wire::am_middle_trailer>();
    assembly::append_at(engine_, assembly::find(from, trailer.message), offset, body.rest());
  }

  /// A message that broke off never reaches its handler. Its sender has the error.
  static step on_filled(engine& worker, operation& filling) noexcept {
    auto& arrival = assembly::owner_of<am_arrival>(filling);
    auto& self = worker.use<am_service>();
    if (filling.status == success) {
      self.handlers.enqueue(arrival);
    } else {
      self.discard(arrival);
    }
    return step::handled;
  }

  void offered(peer& from, const wire::rts_header& header, const offer& message,
               const_bytes user_header) override {
    offers_.make_room();
    am_arrival& arrival =
        make_arrival(from, std::bit_cast<wire::am_head>(header.word), header.endpoint, 0, user_header);
    arrival.pending = message;
    arrival.at_sender = true;
    offers_.add(arrival);
    handlers.enqueue(arrival);
  }

  void withdrawn(peer& from, const wire::cancel_header& header) override {
    am_arrival* arrival = offers_.find(from, header.request);
    // One that is in no queue has been given to its handler.
    if (arrival == nullptr || !arrival->linked()) return;
    arrival->unlink();
    discard(*arrival, wire::status::canceled);
  }

  engine& engine_;
  budget& budget_;
  std::size_t copied_ = 0;
  offer_index offers_;
};

[[gnu::flatten]] inline void am_arrival::run(engine& owner) {
  owner.use<am_service>().handlers.dispatch(*this);
}

inline void am_arrival::drop(engine& owner) noexcept {
  owner.unreceived.note("an active message with id", id, pending.size, origin->remote.id);
  owner.use<am_service>().discard(*this, wire::status::rejected);
}

}  // namespace ucxx::impl
