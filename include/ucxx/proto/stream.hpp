// Byte streams between paired endpoints, with a window so that a reader that lags holds its writer back.
#pragma once

#include <algorithm>

#include <ucxx/base/replace.hpp>
#include <ucxx/proto/budget.hpp>
#include <ucxx/proto/core/staging.hpp>
#include <ucxx/proto/endpoints.hpp>

namespace ucxx::impl {

class stream_service final : public service {
 public:
  static constexpr service_slot slot = service_slot::stream;
  static constexpr bool reviews = true;

  explicit stream_service(engine& owner) noexcept : engine_(owner), budget_(owner.use<budget>()) {
    owner.handle<&stream_service::on_data>(wire::stream);
    owner.handle<&stream_service::on_credit>(wire::stream_credit);
    owner.handle<&stream_service::on_end>(wire::stream_end);
  }

  [[nodiscard]] static bool can_write_now(const endpoint_state& endpoint, std::size_t size) noexcept {
    const stream_state& stream = endpoint.stream;
    return stream.writing == nullptr && stream.writes.empty() && size <= stream.credit &&
           stream.write_fault == success && endpoint.remote_id != 0;
  }

  [[gnu::noinline]] operation* write(endpoint_state& endpoint, const payload& content,
                                     const options& chosen) noexcept {
    operation* op = make_operation(engine_, op_kind::write, content, chosen);
    if (admit(engine_, op, endpoint)) enqueue(*op, advance_write);
    return op;
  }

  [[gnu::noinline]] operation* read(endpoint_state& endpoint, const payload& buffer, bool fill,
                                    const options& chosen) noexcept {
    auto* op = make_operation<read_operation>(engine_, op_kind::read, buffer, chosen);
    if (op == nullptr) return nullptr;
    op->capacity = impl::replace(op->size, 0);
    op->fill = fill;
    if (op->ended()) return op;
    engine_.ops.bind(*op, endpoint);
    endpoint.stream.reads.push_back(*op);
    serve_reads(endpoint);
    if (op->linked()) reach(engine_, *op);
    return op;
  }

  /// Stops the endpoint taking sends, and puts the end of its stream behind its writes. Unless `dial` is
  /// set, a peer that has no connection hears of it only if one is made.
  void shut(endpoint_state& endpoint, bool dial) noexcept {
    engine_.disown_if_forked();
    if (!impl::replace(endpoint.open, false) || endpoint.remote.failure != success) return;
    peer& to = endpoint.remote;
    const bool waits = !dial && !to.connected() && !to.stock;
    if (waits && is_covered_by_first_end(endpoint)) return;
    try {
      operation& op = engine_.ops.create(op_kind::end_stream);
      engine_.ops.bind(op, endpoint);
      if (dial && !reach(engine_, op)) {
        // The flush that follows says so, and the caller may try again.
        endpoint.open = op.status == errc::out_of_resources;
        if (endpoint.open) endpoint.note_fault(op.status);
        return engine_.ops.release(op);
      }
      op.held_by = operation::holder::nobody;
      enqueue(op, waits && to.queue.empty() ? advance_first_end : advance_end);
    } catch (const std::exception&) {
      engine_.peers.fail_for_exception(to);
    }
  }

  /// For a client's or a server's new endpoint: a write of no bytes, which the peer answers if it lacks the
  /// counterpart. If there is no connection yet, it waits for one.
  void announce(endpoint_state& endpoint) noexcept {
    engine_.out.notify(endpoint.remote, wire::stream, wire::bytes_of(endpoint.remote_id));
  }

  /// For a state that the peer has named, and that no `connect` or `accept` will ever hand out.
  [[gnu::cold]] void disown(endpoint_state& endpoint) noexcept {
    endpoint.adopted = true;
    engine_.ops.flag(endpoint);
    send_no_counterpart(endpoint.remote, endpoint.remote_id);
  }

  bool cancel(operation& op) noexcept override {
    if (op.kind != op_kind::read && (op.kind != op_kind::write || op.phase != phase::unstarted)) return false;
    endpoint_state& endpoint = *op.endpoint;
    if (endpoint.stream.writing == &op) endpoint.stream.writing = nullptr;
    engine_.ops.end(op, op.cancel_reason);
    start_next(endpoint);
    serve_reads(endpoint);
    return true;
  }

  void review(endpoint_state& endpoint) noexcept override {
    const bool is_abandoned = endpoint.is_beyond_reach();
    // One that only `reply()` gave has outlasted its handles, as further messages could have named it.
    const bool is_owed_an_end = endpoint.open && endpoint.was_held && !endpoint.adopted;
    if (is_abandoned && is_owed_an_end && !endpoint.remote.stock && !endpoint.remote.is_lost())
      shut(endpoint, false);
    if (!endpoint.stream.unread.empty()) is_abandoned ? stop_reading(endpoint) : grant(endpoint);
  }

  void bury(peer& lost) noexcept override {
    for (endpoint_state& endpoint : lost.endpoints) {
      endpoint.stream.writing = nullptr;
      end_all(endpoint.stream.writes, lost.failure);
      end_all(endpoint.stream.reads, lost.failure);
    }
  }

  void close() noexcept override {
    for (peer& each : engine_.peers.known) {
      for (endpoint_state& endpoint : each.endpoints) {
        end_all(endpoint.stream.reads, errc::canceled);
        if (!endpoint.stream.unread.empty()) {
          const char* what =
              endpoint.stream.is_for_collectives
                  ? "part of a collective that failed or that this rank did not call, on endpoint"
                  : "the rest of the stream of endpoint";
          engine_.unreceived.note(what, endpoint_id::number_of(endpoint.id), endpoint.stream.unread.size(),
                                  each.id);
          stop_reading(endpoint);
        }
        if (endpoint.adopted) shut(endpoint, false);
      }
    }
  }

 private:
  /// `size` is what it has read so far, which a canceled or a failed read thus reports.
  struct read_operation : operation {
    std::uint64_t capacity = 0;
    bool fill = false;

    /// Returns how many of the bytes it took.
    std::size_t take(const_bytes bytes) noexcept {
      const auto count = std::min<std::size_t>(bytes.size(), capacity - size);
      store(size, bytes.first(count));
      size += count;
      if (size != 0) phase = phase::moving;
      return count;
    }
  };

  static read_operation& first_read(const stream_state& stream) noexcept {
    return static_cast<read_operation&>(stream.reads.front());
  }

  /// How many of the next `size` bytes the pending reads take.
  static std::size_t room_of_reads(stream_state& stream, std::size_t size) noexcept {
    std::size_t room = 0;
    for (const operation& each : stream.reads) {
      room += static_cast<const read_operation&>(each).capacity - each.size;
      if (room >= size) return size;
    }
    return room;
  }

  void end_all(list<operation>& pending, errc reason) noexcept {
    while (!pending.empty()) engine_.ops.end(pending.front(), reason);
  }

  void enqueue(operation& op, advance_function advance) noexcept {
    op.advance = advance;
    op.endpoint->stream.writes.push_back(op);
    start_next(*op.endpoint);
  }

  /// Only one write at a time is in the peer's queue, so one that lacks credit holds up no other traffic.
  void start_next(endpoint_state& endpoint) noexcept {
    stream_state& stream = endpoint.stream;
    if (stream.writing != nullptr || stream.writes.empty()) return;
    stream.writing = &stream.writes.front();
    engine_.out.submit(*stream.writing);
  }

  static step conclude(engine& worker, operation& op) noexcept {
    op.endpoint->stream.writing = nullptr;
    worker.use<stream_service>().start_next(*op.endpoint);
    return step::finished;
  }

  static step send_what_credit_allows(engine& worker, operation& op) {
    endpoint_state& endpoint = *op.endpoint;
    const piece_limits limit{.each = fragment_size(worker, op), .in_all = endpoint.stream.credit};
    try {
      return send_pieces(worker, op, limit, [&](const_bytes data) {
        if (!worker.out.send(op, {wire::stream, wire::bytes_of(endpoint.remote_id), data})) return false;
        endpoint.stream.credit -= data.size();
        return true;
      });
    } catch (const std::bad_alloc&) {
      op.status = errc::out_of_resources;
      return step::finished;
    }
  }

  static step advance_write(engine& worker, operation& op) {
    stream_state& stream = op.endpoint->stream;
    if (stream.write_fault != success) op.status = stream.write_fault;
    const step outcome = send_what_credit_allows(worker, op);
    if (outcome != step::finished) return outcome;
    if (op.offset < op.size && op.status == success) {  // It waits for credit.
      stream.writing = nullptr;
      op.unlink();
      stream.writes.push_front(op);
      return step::handled;
    }
    if (op.status != success && op.offset != 0) {
      stream.torn = true;
      stream.stop_writes();
    }
    return conclude(worker, op);
  }

  static step advance_end(engine& worker, operation& op) {
    const wire::end_header header{op.endpoint->remote_id, wire::status::ok, op.endpoint->stream.torn};
    if (!worker.out.send(op, {wire::stream_end, wire::bytes_of(header)})) return step::blocked;
    return conclude(worker, op);
  }

  /// For an endpoint whose peer has no connection, and may never get one. If true, it needs no operation for
  /// its end, and so its state can go. The peer cannot know of an unpaired one, and needs no news of it.
  static bool is_covered_by_first_end(const endpoint_state& endpoint) noexcept {
    const list<operation>& queue = endpoint.remote.queue;
    const unsigned kind = endpoint_id::kind_of(endpoint.id);
    return (kind == endpoint_id::paired || kind == endpoint_id::unpaired) && !queue.empty() &&
           queue.front().advance == advance_first_end;
  }

  /// The end that has waited at the head of the queue for a connection also sends those that it covers.
  /// Nothing has overtaken it, so they are of the paired endpoints that are gone, or shut with nothing
  /// queued.
  static step advance_first_end(engine& worker, operation& op) {
    peer& to = op.endpoint->remote;
    for (; op.offset < to.paired_count; ++op.offset) {
      const std::uint64_t id = endpoint_id::make(endpoint_id::paired, op.offset);
      const endpoint_state* other = endpoint_service::find(to, id);
      if (other != nullptr && (other->open || other->stream.writing != nullptr)) continue;
      const wire::end_header header{endpoint_id::counterpart(id), wire::status::ok, 0};
      if (!worker.out.send(op, {wire::stream_end, wire::bytes_of(header)})) return step::blocked;
    }
    return advance_end(worker, op);
  }

  void serve_reads(endpoint_state& endpoint) noexcept {
    stream_state& stream = endpoint.stream;
    while (!stream.reads.empty()) {
      read_operation& op = first_read(stream);
      while (op.size < op.capacity && !stream.unread.empty()) consume(stream, op.take(stream.unread.front()));
      const bool served = op.size == op.capacity || (!op.fill && op.size != 0);
      if (!served && !stream.peer_closed()) break;
      engine_.ops.end(op, served ? success : stream.read_fault);
    }
    engine_.ops.note_reader_gone(endpoint);
    grant(endpoint);
  }

  void consume(stream_state& stream, std::size_t size) noexcept {
    stream.unread.pop(engine_.memory, size);
    budget_.refund(size);
  }

  /// While the budget lasts, the writer may run ahead of the reader without limit. After that, by one window.
  void grant(endpoint_state& endpoint) noexcept {
    constexpr std::uint64_t window = stream_state::window;
    stream_state& stream = endpoint.stream;
    const std::uint64_t held = budget_.full() ? std::min<std::uint64_t>(stream.unread.size(), window) : 0;
    if (held != 0) budget_.note_held_back();
    if (stream.peer_closed() || endpoint.remote.stock || window - held < stream.peer_credit + window / 4)
      return;
    send_credit(endpoint.remote, endpoint.remote_id, window - held - stream.peer_credit);
    stream.peer_credit = window - held;
  }

  void send_credit(peer& to, std::uint64_t endpoint, std::uint64_t bytes) noexcept {
    engine_.out.notify(to, wire::stream_credit, wire::bytes_of(wire::credit_header{endpoint, bytes}));
  }

  /// Tells the peer that its endpoint has no counterpart. A worker of an earlier release ignores the status,
  /// so a credit of 0 is what stops its writes.
  [[gnu::cold]] void send_no_counterpart(peer& to, std::uint64_t endpoint) noexcept {
    engine_.out.notify(to, wire::stream_end,
                       wire::bytes_of(wire::end_header{endpoint, wire::status::io_error, 0}));
    send_credit(to, endpoint, 0);
  }

  void stop_reading(endpoint_state& endpoint) noexcept {
    stream_state& stream = endpoint.stream;
    while (!stream.unread.empty()) consume(stream, stream.unread.front().size());
    send_credit(endpoint.remote, endpoint.remote_id, 0);
  }

  void on_data(peer& from, wire::reader body) {
    const auto id = body.take<std::uint64_t>();
    if (endpoint_id::is_introduced(id) && id != engine_.peers.calling &&
        !from.introduced.contains(endpoint_id::serial(id))) [[unlikely]]
      return send_no_counterpart(from, endpoint_id::counterpart(id));
    endpoint_state* endpoint = endpoint_service::named(from, id);
    if (endpoint == nullptr || engine_.closed || endpoint->is_beyond_reach()) {
      return send_credit(from, endpoint_id::counterpart(id), 0);
    }
    stream_state& stream = endpoint->stream;
    const const_bytes bytes = body.rest();
    wire::require(bytes.size() <= stream.peer_credit, "a stream overran its window");
    // What no read has room for is kept first, because only that can fail.
    const_bytes wanted = bytes.first(room_of_reads(stream, bytes.size()));
    stream.unread.push(engine_.memory, bytes.subspan(wanted.size()));
    budget_.charge(bytes.size() - wanted.size());
    stream.peer_credit -= bytes.size();
    while (!wanted.empty()) {
      read_operation& op = first_read(stream);
      wanted = wanted.subspan(op.take(wanted));
      if (op.size == op.capacity || !op.fill) engine_.ops.end(op);
    }
    if (from.stock) budget_.throttle_if_full(from);
    serve_reads(*endpoint);
  }

  void on_credit(peer& from, wire::reader body) {
    const auto header = body.take<wire::credit_header>();
    endpoint_state* endpoint = endpoint_service::find(from, header.endpoint);
    if (endpoint == nullptr) return;
    endpoint->stream.credit +=
        std::min(std::uint64_t{header.bytes}, stream_state::window - endpoint->stream.credit);
    if (header.bytes == 0) endpoint->stream.stop_writes();
    start_next(*endpoint);
  }

  void on_end(peer& from, wire::reader body) {
    endpoint_state* endpoint = endpoint_service::named(from, body.take<std::uint64_t>());
    if (endpoint == nullptr) return;
    const bool is_refused = !body.rest().empty() && body.take<wire::status>() != wire::status::ok;
    const bool is_torn = !body.rest().empty() && body.take<std::uint8_t>() != 0;
    if (!endpoint->stream.peer_closed())
      endpoint->stream.read_fault = is_torn ? errc::pack_failed : errc::end_of_stream;
    if (is_refused) {
      endpoint->stream.read_fault = errc::peer_lost;
      endpoint->stream.stop_writes(errc::peer_lost);
      start_next(*endpoint);
    }
    serve_reads(*endpoint);
    engine_.ops.flag(*endpoint);
  }

  engine& engine_;
  budget& budget_;
};

}  // namespace ucxx::impl
