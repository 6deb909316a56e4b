// The part of a worker that is the same for every stack: it joins the core's parts, and makes each poll.
#pragma once

#include <cstdint>
#include <type_traits>

#include <ucxx/base/flag_scope.hpp>
#include <ucxx/base/inlining.hpp>
#include <ucxx/base/pool.hpp>
#include <ucxx/base/replace.hpp>
#include <ucxx/proto/core/blocks.hpp>
#include <ucxx/proto/core/devices.hpp>
#include <ucxx/proto/core/directory.hpp>
#include <ucxx/proto/core/inlet.hpp>
#include <ucxx/proto/core/offloader.hpp>
#include <ucxx/proto/core/operations.hpp>
#include <ucxx/proto/core/outbox.hpp>
#include <ucxx/proto/core/selector.hpp>
#include <ucxx/proto/core/service_set.hpp>
#include <ucxx/proto/core/service_timer.hpp>
#include <ucxx/proto/core/transport_set.hpp>
#include <ucxx/proto/core/unreceived.hpp>
#include <ucxx/proto/wire.hpp>

namespace ucxx::impl {

/// Handles share it by counting, so it outlasts its worker, closed, for as long as any of them does.
class engine final : public service_set {
 public:
  engine(worker_id own_id, protocol_set protocol_list, const protocol_settings& settings, duration patience)
      : service_set(this), id(own_id), linger(patience), protocols(protocol_list, settings) {}
  engine(const engine&) = delete;
  engine& operator=(const engine&) = delete;
  ~engine() { delete_services(); }

  std::size_t references = 0;
  worker_id id;
  duration linger;
  bool closed = false;            ///< It takes no new work.
  bool in_callback = false;       ///< The user's code is on the stack, under `poll_and_call`.
  bool callbacks_follow = false;  ///< The poll under way is that of `poll_and_call`.
  bool was_idle = false;          ///< The previous poll found nothing.
  bool found_work = false;        ///< Some poll has, since a wait last meant to sleep.
  bool crowded = false;           ///< Others wanted its core during or since its previous spell of yielding.
  long switches_seen = 0;         ///< The thread's involuntary ones, when the latest spell began.
  /// Stock UCX keeps the message ids of all its senders in one table, so ours start at a random number.
  std::uint64_t next_message = static_cast<std::uint64_t>(id);
  ucxx::counters counters;

  own_blocks blocks;
  transport_set transports;
  selector protocols;
  directory peers{transports, protocols};
  operations ops{*this, id};
  pool& memory = ops.memory;
  outbox out{*this, ops, peers};
  inlet in{*this, ops, peers, out, transports, linger};
  /// Copies, which a poll advances by one piece. `blocked` from such a step means that there is more, and
  /// `handled` that it had nothing left to do, which does not use up the poll.
  list<operation> copies;
  unreceived_log unreceived;
  offloader* offload = nullptr;     ///< Null unless an offloading_transport is open.
  device_hooks* devices = nullptr;  ///< Null unless a transport for device memory is in use.

  /// False in a forked child, whose copy must leave the parent's connections alone.
  [[nodiscard]] UCXX_TRIVIAL bool is_in_own_process() const noexcept { return !ops.bell.is_inherited(); }

  /// For a destructor that is about to send or wait. In a forked child it fails every peer first, and forgets
  /// their connections without closing them.
  [[gnu::noinline]] void disown_if_forked() noexcept {
    if (is_in_own_process()) return;
    for (peer& each : peers.known) {
      each.links.clear();
      peers.fail(each, "this process is a fork of the worker's", {}, errc::closed);
    }
    bury_failed();
  }

  /// How the operation's peer, which is connected, could reach its buffer.
  [[nodiscard]] buffer_kind kind_of(const operation& op) const noexcept {
    if (op.endpoint->remote.path->link.can_offload && offload->covers(op)) return buffer_kind::registered;
    return blocks.kind_of(op);
  }

  void handle(std::uint8_t frame_id, inlet::frame_handler handler,
              inlet::run_handler for_runs = nullptr) noexcept {
    in.handle(frame_id, handler, for_runs);
  }

  /// The same for a member function of a service. It takes the peer or the link, and the frame's body.
  template <auto Handler>
  void handle(std::uint8_t frame_id) noexcept {
    in.handle(frame_id, call_member<Handler>);
  }

  /// Dials the peer if need be. Throws if this process lacks the resources, and may then be called again.
  void connect(peer& to) {
    if (to.connected() || to.failure != success) [[likely]]
      return;
    peers.dial(to);
    out.enlist(to);  // For what has been waiting for a connection.
  }

  // These two stay out of line. GCC would else copy a stack's only transport into each caller, and have no
  // budget left for inlining the fast paths.

  /// Moves everything on, but runs no callback. Returns how much happened.
  [[gnu::noinline, gnu::flatten]] unsigned poll() noexcept { return move_on(false); }

  /// Polls, and then runs the callbacks that are due. Any that those make due wait for the next call. An
  /// exception from one passes to the caller and leaves the rest queued.
  [[gnu::noinline, gnu::flatten]] unsigned poll_and_call() { return spin_once(false); }

  /// The same, for a tight loop. With `stop_at_first`, no transport is asked after the first that has news.
  /// That suits a caller that has this moment polled in vain.
  UCXX_FLATTENED unsigned spin_once(bool stop_at_first) {
    callbacks_follow = !in_callback;
    const unsigned count = move_on(stop_at_first);
    if (!impl::replace(callbacks_follow, false) || ops.ready.empty()) [[likely]]
      return count;
    return count + run_ready();
  }

  /// For a caller who may not poll again for a long time, and so cannot wait for the count of polls to run
  /// down.
  void service_if_due() noexcept {
    servicing_.expire_after(ops.bell.has_post() ? duration::zero() : service_interval);
  }

  void service_soon() noexcept { servicing_.expire(); }
  UCXX_FAST_PATH void note_wait() noexcept { servicing_.count_wait(); }

  /// Has no effect on an operation that is past the point where both sides could drop it.
  void cancel(operation& op, errc reason) noexcept {
    if (op.ended() || op.cancel_reason != success) return;
    op.cancel_reason = reason;
    if (!any_cancels(op) && op.phase == phase::unstarted) ops.end(op, reason);
  }

  /// Ends an operation whatever its state. Its peer may still be using the buffer, so that fails with it.
  [[gnu::cold]] void give_up(operation& op, const char* reason) noexcept {
    if (op.is_on_device() && devices->give_up(op)) return;
    // No peer has a part in a read, or in the flush of a whole worker.
    if (op.kind == op_kind::read ? !op.is_on_device() : op.kind == op_kind::flush && op.endpoint == nullptr)
      return cancel(op, errc::timed_out);
    if (op.endpoint == nullptr) return ops.end(op, errc::timed_out);
    peers.fail(op.endpoint->remote, reason);
    if (op.status == success) op.status = errc::timed_out;
    // Its status does not tell a flush that data was lost, and a dropped request tells nobody.
    if (op.is_outgoing()) op.endpoint->note_fault(errc::peer_lost);
    bury_failed();
  }

  void close_services() noexcept {
    tell_all(&service::finish);
    closed = true;
    tell_all(&service::close);
    // A message that its handler will now never see must be refused, or its sender would wait for it.
    while (!ops.ready.empty()) ops.ready.pop_front().drop(*this);
  }

  [[gnu::noinline]] void close_transports() noexcept {
    for (peer& each : peers.known) {
      peers.fail(each, "this worker was destroyed", {}, errc::closed);
    }
    bury_failed();
    tell_all(&service::shut_down);
    ops.bell.collect(ops.ready);
    while (!ops.ready.empty()) ops.ready.pop_front().drop(*this);
    transports.close();
    unreceived.conclude();
  }

  [[nodiscard]] bool has_chores() const noexcept {
    return out.has_backlog() || !copies.empty() || !ops.flagged.empty() || !ops.deadlines.empty() ||
           !peers.failing.empty() || ops.tending_wanted;
  }

 private:
  static constexpr duration service_interval = std::chrono::microseconds(20);
  /// Twice the frames that a lost peer can leave in a ring, as a poll may take only one. The limit keeps
  /// other peers' traffic from putting off the failure for long.
  static constexpr unsigned max_draining_polls = 4096;
  /// Enough for a ring that is full of the shortest frames, though one of them stops at a receive.
  static constexpr unsigned catching_up_polls = 3;

  template <extends<service> Service, class Origin>
  static Service& service_with(void (Service::*handler)(Origin&, wire::reader));

  template <auto Handler>
  static void call_member(engine& self, const link& from, wire::reader body) {
    auto& owner = self.use<std::remove_reference_t<decltype(service_with(Handler))>>();
    if constexpr (requires { (owner.*Handler)(from, body); }) {
      (owner.*Handler)(from, body);
    } else {
      (owner.*Handler)(*from.remote, body);
    }
  }

  UCXX_FLATTENED unsigned move_on(bool stop_at_first) noexcept {
    out.note_poll();
    unsigned count = poll_transports(stop_at_first);
    if (out.must_catch_up(count != 0)) [[unlikely]]
      count += catch_up();
    if (servicing_.count_poll()) [[unlikely]]
      count += service_transports();
    if (has_chores()) [[unlikely]]
      count += do_chores();
    was_idle = count == 0;
    if (!was_idle) found_work = true;
    return count;
  }

  unsigned poll_transports(bool stop_at_first) noexcept {
    unsigned count = 0;
    for (any_transport* each : transports.open()) {
      count += in.progress(*each);
      if (count != 0 && stop_at_first) break;
    }
    return count;
  }

  /// Out of line, as `poll` is.
  [[gnu::noinline]] unsigned poll_again() noexcept { return poll_transports(false); }

  [[gnu::noinline]] unsigned catch_up() noexcept {
    unsigned count = 0;
    for (unsigned round = 0; round < catching_up_polls; ++round) count += poll_again();
    return count;
  }

  [[gnu::noinline]] unsigned service_transports() noexcept {
    servicing_.note_service();
    ops.bell.stir();
    unsigned count = ops.bell.collect(ops.ready);
    for (any_transport* each : transports.open()) count += in.service(*each);
    // What it found is delivered in this same poll.
    return count == 0 ? 0 : count + poll_again();
  }

  /// Parked and new connections included. Returns whether anything came.
  bool poll_everywhere() noexcept { return service_transports() + poll_again() != 0; }

  [[gnu::noinline]] unsigned do_chores() noexcept {
    unsigned count = out.has_backlog() ? out.drain() : 0;
    if (!copies.empty()) count += advance_copy();
    if (impl::replace(ops.tending_wanted, false)) count += tend_all();
    if (!ops.deadlines.empty()) count += expire_deadlines();
    if (!peers.failing.empty()) count += fail_doomed();
    return count + review_endpoints();
  }

  [[gnu::noinline]] unsigned advance_copy() noexcept {
    for (step outcome = step::handled; outcome == step::handled && !copies.empty();) {
      // To the back of the line, so that a huge transfer does not hold up a small one.
      operation& copy = copies.pop_front();
      copies.push_back(copy);
      try {
        outcome = copy.advance(*this, copy);
      } catch (const std::exception&) {
        peers.fail_for_exception(copy.endpoint->remote);
        outcome = step::finished;
      }
      if (outcome != step::blocked) ops.end(copy);
    }
    return 1;
  }

  [[gnu::noinline]] unsigned expire_deadlines() noexcept {
    unsigned count = 0;
    bool has_heard_all = false;
    const time_point now = clock::now();
    const bool was_away = now > impl::replace(deadlines_checked_, now) + service_timer::long_absence;
    for (; ops.deadlines.next_expiry() <= now; ++count) {
      auto& due = static_cast<deadline_entry&>(ops.deadlines.earliest());
      if (due.timed == nullptr) {
        ops.deadlines.stop(due);
        static_cast<alarm&>(due).ring(*this, static_cast<alarm&>(due));
        continue;
      }
      auto& extra = static_cast<extras&>(due);
      if ((was_away || extra.overdue) && !impl::replace(has_heard_all, true)) {
        // It may be this worker that is late, with the answer waiting behind other frames.
        for (unsigned round = 0; round < max_draining_polls && poll_everywhere();) ++round;
      } else if (!impl::replace(extra.overdue, true)) {
        ops.deadlines.set(extra, after(linger));
        cancel(*extra.timed, errc::timed_out);
      } else {
        give_up(*extra.timed, "it left an operation unfinished for config.linger past its deadline");
      }
    }
    return count;
  }

  unsigned review_endpoints() noexcept {
    unsigned count = 0;
    for (; !ops.flagged.empty(); ++count) {
      endpoint_state& endpoint = ops.flagged.pop_front();
      if (endpoint.remote.has_spent_links) directory::close_spent_links(endpoint.remote);
      review_in_all(endpoint);
    }
    return count;
  }

  [[gnu::noinline]] unsigned fail_doomed() noexcept {
    // Once this falls quiet, all that the doomed had sent has been delivered, unless it waits for resources.
    unsigned count = 0;
    for (unsigned round = 0; round < max_draining_polls; ++round, ++count) {
      for (loss_entry& each : peers.failing) each.owner.shortage.seen = false;
      if (!poll_everywhere()) break;
    }
    for (loss_entry& each : peers.failing) {
      if (each.owner.shortage.seen && each.owner.failure == success) continue;
      peers.fail(each.owner, {});
      ++count;
    }
    bury_failed();
    return count;
  }

  [[gnu::noinline]] void bury_failed() noexcept {
    peers.forget_buried();
    while (peer* lost = peers.take_failed()) bury(*lost);
    review_endpoints();
  }

  void bury(peer& lost) noexcept {
    // First, so that the peer stops using our buffers before their owners have them back.
    directory::disconnect(lost);
    lost.unlink();
    for (operation& copy : copies) {
      if (&copy.endpoint->remote == &lost) ops.end(copy);
    }
    bury_in_all(lost);
    for (list<operation>* pending :
         {&lost.held_back, &lost.waiting, &lost.queue, &lost.control, &lost.assembling}) {
      while (!pending->empty()) ops.end(pending->front(), lost.failure);
    }
  }

  /// Stands behind the tasks that are due. None of those could mark the end, as a callback may destroy it.
  struct last_in_line final : task {
    ~last_in_line() { unlink(); }
    void run(engine& /*owner*/) override {}
    void drop(engine& /*owner*/) noexcept override {}
  };

  UCXX_FLATTENED unsigned run_ready() {
    const flag_scope calling(in_callback);
    // A lone one is usual, and the marker would add to its latency.
    if (&ops.ready.front() == &ops.ready.back()) {
      ops.ready.pop_front().run(*this);
      return 1;
    }
    last_in_line last;
    ops.ready.push_back(last);
    unsigned count = 0;
    // If one destroys the worker, that drops the rest.
    for (; last.linked() && &ops.ready.front() != &last; ++count) ops.ready.pop_front().run(*this);
    return count;
  }

  service_timer servicing_;
  time_point deadlines_checked_;
};

}  // namespace ucxx::impl
