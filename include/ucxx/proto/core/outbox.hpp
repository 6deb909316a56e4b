// Everything on its way out: a transport says "retry", and this is the layer that queues.
#pragma once

#include <string>

#include <ucxx/base/array.hpp>
#include <ucxx/base/inlining.hpp>
#include <ucxx/base/replace.hpp>
#include <ucxx/proto/core/directory.hpp>
#include <ucxx/proto/core/operations.hpp>
#include <ucxx/proto/core/send_pacer.hpp>

namespace ucxx::impl {

/// Spreads the fragments of a long message over a peer's rails, and puts them back in order.
class striper {
 public:
  /// Takes a fragment, perhaps its operation's first, or the frame that follows one. False if there is no
  /// room for it now.
  virtual bool send(peer& to, const frame& out, bool is_first) noexcept = 0;
  /// Keeps a frame of the lane's until the stripes before it have come.
  virtual void hold(peer& from, std::uint8_t id, const_bytes body) = 0;
  virtual std::string describe(peer& with) = 0;

 protected:
  ~striper() = default;
};

class outbox : public send_pacer {
 public:
  static constexpr std::size_t max_control_size = 80;

  outbox(engine& owner, operations& ops, directory& peers) noexcept
      : owner_(owner), ops_(ops), peers_(peers) {}

  striper* stripes = nullptr;  ///< Null unless a multirail_transport is open.

  [[nodiscard]] UCXX_TRIVIAL bool has_backlog() const noexcept { return !backlog_.empty(); }

  /// Runs `op.advance` now if nothing is ahead of it, and again in later polls for as long as it is blocked.
  void submit(operation& op) noexcept {
    peer& to = op.endpoint->remote;
    const bool first = to.queue.empty();
    ops_.bell.stir();
    op.unlink();
    to.queue.push_back(op);
    if (!first || !run(to, op)) enlist(to);
  }

  void submit(operation& op, advance_function next) noexcept {
    op.advance = next;
    submit(op);
  }

  /// For a step. False means `step::blocked`.
  [[nodiscard]] bool send(operation& op, frame&& out) noexcept {
    out.awaited = op.is_outgoing() && op.kind != op_kind::end_stream;
    peer& to = op.endpoint->remote;
    const bool is_full = out.payload.size() + peer::header_room >= to.segment_size();
    // For a user's protocol, `offset` does not count bytes.
    out.continued = is_full && out.id < wire::first_user_id && op.size - op.offset > out.payload.size();
    if (is_burst_over()) return false;
    const bool may_stripe =
        (is_full || to.in_run) && stripes != nullptr && to.lane.transport->has_rails() && !to.stock;
    if (!(may_stripe ? stripes->send(to, out, op.offset == 0) : transmit(to, out, op.endpoint))) return false;
    if (op.phase == phase::unstarted) op.phase = phase::moving;
    return true;
  }

  /// Sends a frame for which no operation has been made, unless it would have to wait or overtake.
  [[nodiscard]] UCXX_FLATTENED bool send_now(peer& to, const frame& out) noexcept {
    return to.queue.empty() && !to.in_run && !must_poll() && transmit(to, out);
  }

  /// Sends a small frame that no request waits for. If the peer has no connection, it waits for one.
  [[gnu::noinline]] void notify(peer& to, std::uint8_t id, const_bytes header,
                                const_bytes rest = {}) noexcept {
    notify(to, {id, header, load_separately(rest)});
  }

  UCXX_FLATTENED void notify(peer& to, const frame& out) noexcept {
    ops_.bell.stir();
    if (!to.control.empty() || !transmit(to, out)) [[unlikely]]
      defer(to, out);
  }

  /// Drops the latest notice if it has that id and has yet to leave. Returns whether it did.
  bool recall_notice(peer& to, std::uint8_t id) noexcept {
    if (to.control.empty() || static_cast<deferred_frame&>(to.control.back()).frame_id != id) return false;
    ops_.end(to.control.back());
    return true;
  }

  /// Takes what a transport answered to a frame. True if it has the frame.
  bool note_result(peer& to, send_result result, link_set over = link::lane_bit) noexcept {
    if (result == send_result::posted) {
      to.holding |= over;
      ops_.bell.stir();
    }
    if (result == send_result::failed) peers_.doom(to, "its transport failed to send");
    return result == send_result::done || result == send_result::posted;
  }

  /// Moves an operation on to where its last step says it belongs.
  void apply_step(operation& op, step outcome) noexcept {
    if (outcome == step::handled) return;
    peer& to = op.endpoint->remote;
    if (outcome == step::finished && to.holding == 0) return ops_.end(op);
    if (outcome == step::finished) op.phase = phase::moving;
    op.unlink();
    (outcome == step::finished ? to.held_back : to.waiting).push_back(op);
  }

  bool send_on(const link& over, const frame& out) noexcept {
    if (!note_result(*over.remote, over.transport->send(*over.connection, out), over.bit)) return false;
    note_frame(out.size());
    return true;
  }

  void flushed(const link& over) noexcept {
    peer& to = *over.remote;
    to.holding &= static_cast<link_set>(~over.bit);
    while (to.holding == 0 && !to.held_back.empty()) ops_.end(to.held_back.front());
  }

  void enlist(peer& to) noexcept {
    if (!to.linked() && to.connected()) backlog_.push_back(to);
    ops_.bell.stir();
  }

  /// Gives each peer with a backlog its turn. Returns how much moved.
  [[gnu::noinline]] unsigned drain() noexcept {
    unsigned moved = 0;
    for (peer& to : backlog_) {
      // Each has a burst of its own, so that none can starve the others.
      note_poll();
      while (!to.control.empty() && send_deferred(to)) ++moved;
      while (!to.queue.empty() && run(to, to.queue.front())) ++moved;
      if (sent_since_poll() != 0) ++moved;
      if (to.control.empty() && to.queue.empty()) to.unlink();
    }
    note_poll();
    return moved;
  }

 private:
  struct deferred_frame : operation {
    std::uint8_t frame_id;
    bool dispensable;
    array<std::byte, max_control_size> body;
  };

  UCXX_FLATTENED bool transmit(peer& to, const frame& out, endpoint_state* through = nullptr) noexcept {
    if (!to.connected() || to.failure != success) [[unlikely]]
      return false;
    if (to.stock) [[unlikely]] {
      const dialect::verdict ruling = peers_.stock->screen(through != nullptr ? *through : *to.implicit, out);
      if (ruling != dialect::verdict::send) return ruling == dialect::verdict::drop;
    }
    return send_on(to.lane, out);
  }

  /// Returns whether the operation has left the queue.
  bool run(peer& to, operation& op) noexcept {
    if (!to.connected() || to.failure != success) [[unlikely]]
      return false;
    try {
      const step outcome = op.advance(owner_, op);
      if (outcome == step::blocked) return false;
      apply_step(op, outcome);
    } catch (const std::exception&) {
      if (op.phase != phase::unstarted) {
        peers_.fail_for_exception(to);
        return false;
      }
      ops_.end(op, errc::out_of_resources);
    }
    return true;
  }

  [[gnu::noinline]] void defer(peer& to, const frame& out) noexcept {
    if (to.failure != success) return;
    try {
      auto& op = ops_.create_internal<deferred_frame>(to, nullptr);
      to.control.push_back(op);  // Where the peer's burial finds it, if there is no memory for the rest.
      op.data = op.body.data();
      op.size = out.size();
      op.frame_id = out.id;
      op.dispensable = out.dispensable;
      if (op.size > op.body.size()) ops_.allocate_data(op);
      out.copy_to(op.data);
      enlist(to);
    } catch (const std::exception&) {
      peers_.fail_for_exception(to);
    }
  }

  bool send_deferred(peer& to) noexcept {
    auto& op = static_cast<deferred_frame&>(to.control.front());
    if (!transmit(to, {.id = op.frame_id, .header = {op.data, op.size}, .dispensable = op.dispensable}))
      return false;
    ops_.end(op);
    return true;
  }

  engine& owner_;
  operations& ops_;
  directory& peers_;
  list<peer> backlog_;
};

}  // namespace ucxx::impl
