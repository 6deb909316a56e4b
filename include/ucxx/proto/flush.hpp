// Flushing one endpoint or all: waiting for what went before, and reporting the failures that no request did.
#pragma once

#include <ucxx/base/replace.hpp>
#include <ucxx/proto/core/post.hpp>

namespace ucxx::impl {

/// A part of the endpoint_service, which must know whether a flush still needs a state before it frees that.
class flusher {
 public:
  [[nodiscard]] static bool is_flushed(const endpoint_state& endpoint) noexcept {
    return is_settled(endpoint) && !endpoint.remote.lane_buffers;
  }

  /// An adapter may have finished the accesses long ago. One poll tells, and costs less than an operation.
  [[nodiscard, gnu::noinline]] bool is_flushed_after_poll(const endpoint_state& endpoint) const noexcept {
    if (endpoint.accesses_in_flight == 0 || endpoint.has_fresh_write || engine_.ops.disposing != 0)
      return false;
    engine_.poll();
    engine_.ops.bell.stir();  // It may have ended what another thread sleeps for.
    return is_settled(endpoint) && endpoint.remote.confirm();
  }

  [[gnu::noinline]] operation* flush(endpoint_state& endpoint, const options& chosen) noexcept {
    auto* op = make_operation<flush_operation>(engine_, op_kind::flush, {}, chosen);
    if (op != nullptr && !op->ended()) begin_flush(*op, endpoint);
    return op;
  }

  [[gnu::noinline]] operation* flush_all(const options& chosen) noexcept {
    operation* all = make_operation<flush_operation>(engine_, op_kind::flush, {}, chosen);
    if (all == nullptr || all->ended()) return all;
    const orphan_fault earlier = impl::replace(engine_.peers.forgotten, {});
    collect_fault(*all, earlier.code, earlier.remote);
    try {
      for (peer& each : engine_.peers.known) {
        // All that can wait for a peer that was never used is the news that an endpoint has closed.
        const bool is_unused = !each.connected() && each.failure == success;
        for (endpoint_state& endpoint : each.endpoints) {
          if (is_unused && all->status == success)
            collect_fault(*all, impl::replace(endpoint.fault, success), each.id);
          if (!is_unused && !is_flushed(endpoint)) add_part(*all, endpoint);
        }
      }
      if (all->offset == 0) engine_.ops.end(*all);
    } catch (const std::bad_alloc&) {
      all->offset != 0 ? withdraw_parts(all->id, errc::out_of_resources)
                       : engine_.ops.end(*all, errc::out_of_resources);
    }
    return all;
  }

 protected:
  explicit flusher(engine& owner) noexcept : engine_(owner) {}

  /// False if it is no flush.
  bool cancel_flush(operation& op) noexcept {
    if (op.kind != op_kind::flush) return false;
    // The caller would take an earlier send's timeout, which the flush has collected, for the flush's own.
    if (op.status == op.cancel_reason) engine_.peers.leave_for_flush(0, op.status);
    op.endpoint != nullptr ? withdraw(op, op.cancel_reason) : withdraw_parts(op.id, op.cancel_reason);
    return true;
  }

  /// Those that have nothing left to wait for.
  void end_flushes(endpoint_state& endpoint) noexcept {
    while (!endpoint.flushes.empty() && try_end_flush(endpoint)) {
    }
  }

  engine& engine_;

 private:
  /// `offset` counts the operations that it waits for; for a flush of the whole worker, its parts.
  struct flush_operation : operation {
    std::uint64_t whole = 0;  ///< The id of the worker's flush that this is part of.
    std::uint64_t stores = 0;
    std::uint32_t writes = 0;
    bool awaits_stores = false;
    bool awaits_confirmation = false;
    std::uint32_t confirmation = 0;  ///< The first of the peer's that covers its frames.
  };

  /// Each flush that joins a confirmation puts it off for the others.
  static constexpr std::uint8_t max_confirming = 16;

  static bool is_settled(const endpoint_state& endpoint) noexcept {
    return endpoint.unflushed == 0 && endpoint.flushes.empty() &&
           endpoint.stores_confirmed == endpoint.stores_sent && endpoint.fault == success &&
           endpoint.writes_visible == endpoint.writes_done;
  }

  void begin_flush(flush_operation& op, endpoint_state& endpoint) noexcept {
    engine_.ops.bind(op, endpoint);
    op.epoch = endpoint.epoch++;
    op.offset = impl::replace(endpoint.unflushed, 0);
    endpoint.flushes.push_back(op);
    engine_.ops.flag(endpoint);
    // Right behind the writes, it shares their round trip.
    if (endpoint.has_fresh_write && op.offset != 0) engine_.offload->make_visible(endpoint);
  }

  void withdraw(operation& flush, errc reason) noexcept {
    endpoint_state& endpoint = *flush.endpoint;
    flush.unlink();
    // Otherwise a loop of flushes that time out could take the epoch half-way round from that of a send.
    if (endpoint.epoch == flush.epoch + 1 && endpoint.unflushed == 0) endpoint.epoch = flush.epoch;
    engine_.ops.count_for_epoch(endpoint, flush.epoch) += flush.offset;
    engine_.ops.end(flush, reason);
  }

  /// The last one ends the whole. Any that stayed would take its endpoint's fault from the next flush.
  void withdraw_parts(std::uint64_t whole, errc reason) noexcept {
    for (peer& each : engine_.peers.known) {
      for (endpoint_state& endpoint : each.endpoints) {
        for (operation& flush : endpoint.flushes) {
          if (static_cast<flush_operation&>(flush).whole == whole) withdraw(flush, reason);
        }
      }
    }
  }

  /// For the endpoint's first flush, once all its frames have been sent.
  static bool is_confirmed(const flush_operation& op, endpoint_state& endpoint) noexcept {
    peer& with = endpoint.remote;
    if (!with.lane_buffers) return true;
    if (op.awaits_confirmation) {
      return static_cast<std::int32_t>(with.confirmations - op.confirmation) >= 0 ||
             (with.unconfirmed == 0 && with.confirm());
    }
    if (with.unconfirmed == 0) with.confirming = 0;
    const bool joins = with.confirming < max_confirming;
    if (joins && with.confirm()) return true;
    if (joins) ++with.confirming;
    for (operation& each : endpoint.flushes) {
      if (each.offset != 0) break;
      auto& covered = static_cast<flush_operation&>(each);
      covered.awaits_confirmation = true;
      covered.confirmation = with.confirmations + (joins ? 1 : 2);
    }
    return false;
  }

  bool try_end_flush(endpoint_state& endpoint) noexcept {
    auto& op = static_cast<flush_operation&>(endpoint.flushes.front());
    if (op.offset != 0) return false;
    // Only now is it known how many frames its operations came to.
    if (!impl::replace(op.awaits_stores, true)) {
      op.stores = endpoint.stores_sent;
      op.writes = endpoint.writes_done;
    }
    if (static_cast<std::int32_t>(op.writes - endpoint.writes_visible) > 0) {
      engine_.offload->make_visible(endpoint);
      return false;
    }
    if (endpoint.stores_confirmed < op.stores || !is_confirmed(op, endpoint)) return false;
    const errc outcome = op.is_unobserved() ? success : impl::replace(endpoint.fault, success);
    engine_.ops.end(op, outcome);
    // The flushes behind it were waiting for the lost data too.
    if (outcome == errc::peer_lost && !endpoint.flushes.empty()) endpoint.fault = outcome;
    return true;
  }

  /// A worker's flush reports the first, and keeps its peer for the error's text.
  static void collect_fault(operation& all, errc fault, worker_id of) noexcept {
    if (all.status != success || fault == success) return;
    all.status = fault;
    all.remote = static_cast<std::uint64_t>(of);
  }

  void add_part(operation& all, endpoint_state& endpoint) {
    const std::uint64_t whole = engine_.ops.id_of(all);
    auto& part = engine_.ops.create<flush_operation>(op_kind::flush);
    part.whole = whole;
    part.held_by = operation::holder::hook;
    part.advance = on_part_ended;
    ++all.offset;
    begin_flush(part, endpoint);
  }

  static step on_part_ended(engine& worker, operation& part) noexcept {
    if (operation* all = worker.ops.find(static_cast<flush_operation&>(part).whole)) {
      // The part has no peer to blame for a cancel or a deadline of the whole.
      collect_fault(*all, part.status, worker_id{part.status != all->cancel_reason ? part.remote : 0});
      if (--all->offset != 0) return step::handled;
      if (all->is_unobserved())
        worker.peers.forgotten.note(unreported::when_dropped(*all), worker_id{all->remote});
      worker.ops.end(*all);
    }
    return step::handled;
  }
};

}  // namespace ucxx::impl
