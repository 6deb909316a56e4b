// The dialect of stock UCX: which frames it may be sent, and when to stop waiting for it.
#pragma once

#include <algorithm>
#include <chrono>

#include <ucxx/base/concepts.hpp>
#include <ucxx/base/replace.hpp>
#include <ucxx/proto/core/dialect.hpp>
#include <ucxx/proto/core/engine.hpp>
#include <ucxx/proto/ucx/parting.hpp>
#include <ucxx/proto/ucx/roster.hpp>
#include <ucxx/proto/ucx/wireup.hpp>

namespace ucxx::impl::ucx {

/// Time is counted in rounds, and only in those in which the peer has answered a ping. So a stock process
/// that merely computes is never given up on.
template <listening_transport T>
class stock_service final : public service, dialect {
 public:
  static constexpr service_slot slot = service_slot::stock;
  static constexpr bool reviews = true;

  stock_service(engine& owner, T* transport, bool handles_errors, duration patience) noexcept
      : engine_(owner),
        transport_(*transport),
        roster_(owner.peers),
        wireup_(owner, roster_, checksum, handles_errors, static_cast<std::uint64_t>(patience / round)) {
    owner.peers.stock = this;
    owner.handle(wire::wireup, [](engine& worker, const link& from, wire::reader body) {
      wire::require(from.remote->stock, "a ucxx worker has no use for a wire-up");
      worker.use<stock_service>().wireup_.hear(from, body);
    });
  }

  void review(endpoint_state& endpoint) noexcept override {
    stock_worker* other = endpoint.remote.stock ? roster_.find(endpoint.remote) : nullptr;
    if (other == nullptr || !other->remote.connected()) return;
    if (has_lost_counterpart(endpoint)) end_orphaned_sends(engine_, endpoint);
    if (other->in_session) return guarded(other->remote, [&] { hang_up_if_closed(*other); });
    if (&endpoint != other->remote.implicit) return;
    end_orphaned_receives(engine_, other->remote);
  }

  void bury(peer& lost) noexcept override {
    stock_worker* other = roster_.find(lost);
    if (other == nullptr) return;
    for (const question& open : other->questions) engine_.ops.drop_user(*open.endpoint);
    engine_.ops.deadlines.stop(*other);
    roster_.forget(*other);
  }

 private:
  static constexpr std::uint16_t checksum = name_checksum(T::name);
  static constexpr duration round = std::chrono::milliseconds(100);
  /// Stock UCX answers a wire-up in the wrong error mode only by closing its endpoint.
  static constexpr std::uint64_t rounds_after_parting = 10;

  peer& recognise(const worker_address& remote) override {
    vector<worker_id> names;
    for (const interface_record& each : remote.interfaces) {
      const remote_interface place{{each.attributes, each.device_address, each.interface_address}};
      if (each.checksum == checksum && transport_.why_unreachable(place).empty())
        names.push_back(transport_.stock_name(place));
    }
    return roster_.addressee(remote.id, names).remote;
  }

  peer& recognise(worker_id name) override { return roster_.caller(name).remote; }

  [[nodiscard]] bool handles_errors() const noexcept override { return wireup_.handles_errors(); }

  void begin_session(endpoint_state& endpoint, const device_entry& own, bool handles_errors,
                     bool as_server) override {
    guarded(endpoint.remote, [&] {
      stock_worker& other = roster_.of(endpoint.remote);
      wireup_.begin_session(other, endpoint, own, handles_errors, as_server);
      start_round(other);
    });
  }

  endpoint_state& for_replies(endpoint_state& implicit) noexcept override {
    const stock_worker* other = roster_.find(implicit.remote);
    return other != nullptr && other->in_session ? endpoint_of_session(*other) : implicit;
  }

  verdict screen(endpoint_state& through, const frame& out) noexcept override {
    if (const char* cause = why_fatal(out)) engine_.peers.fail(through.remote, cause);
    if (out.id >= wire::first_own_id || through.remote.failure != success) return verdict::drop;
    if (out.id == wire::rtr) engine_.ops.flag(*through.remote.implicit);  // Its offer may be an orphan.
    if (through.remote_id != 0 || !names_endpoint(out.id)) return verdict::send;
    if (has_lost_counterpart(through)) {
      engine_.ops.flag(through);
      return verdict::wait;
    }
    guarded(through.remote, [&] {
      stock_worker& other = roster_.of(through.remote);
      wireup_.ask(other, through);
      start_round(other);
    });
    return verdict::wait;
  }

  /// An endpoint that is destroyed before it has seen our welcome just closes its socket.
  [[nodiscard]] bool can_spare(const link& over) const noexcept override {
    const stock_worker* other = roster_.find(*over.remote);
    return other != nullptr && !is_lane(over) && other->counterparts.find(key_of(over)) == nullptr &&
           over.remote->assembling.empty();
  }

  void parted(link& over) noexcept override {
    guarded(*over.remote, [&] {
      stock_worker& other = roster_.of(*over.remote);
      if (other.in_session) return end_stream(engine_, over, other.session.own_id);
      if (const std::uint64_t* id = other.counterparts.find(key_of(over))) {
        if (endpoint_state* endpoint = endpoint_service::find(other.remote, *id))
          lose_counterpart(engine_, over, *endpoint);
        other.counterparts.erase(key_of(over));
      }
      end_broken_message(engine_, over);
      if (!is_lane(over)) over.spend();
      engine_.ops.flag(*other.remote.implicit);
      for (question& open : other.questions)
        open.rounds_left = std::min(open.rounds_left, rounds_after_parting);
    });
  }

  static constexpr bool names_endpoint(std::uint8_t id) noexcept {
    return id == wire::sync_only || id == wire::sync_first || id == wire::rts || id == wire::stream ||
           id == wire::put || id == wire::get_request || id == wire::atomic_request || id == wire::am_first ||
           id == wire::am_middle || id == wire::am_single_reply;
  }

  /// For news that stock UCX has no frame for, and without which it would wait for ever. Else null.
  static const char* why_fatal(const frame& out) noexcept {
    if (out.id == wire::rma_fault) return "it accessed memory outside every region";
    // With no direct copies, ATP only ever reports a failure.
    if (out.id == wire::abort || out.id == wire::atp)
      return "a packer failed in the middle of a message, which stock UCX cannot be told";
    return out.id >= wire::first_user_id ? "stock UCX cannot be sent the frames of a custom protocol"
                                         : nullptr;
  }

  static bool is_lane(const link& over) noexcept { return over.connection == over.remote->lane.connection; }

  static T::connection& lane_of(const stock_worker& other) noexcept {
    return static_cast<T::connection&>(*other.remote.lane.connection);
  }

  /// Its question keeps it until it is wired up, and its counterpart's id from then on.
  static endpoint_state& endpoint_of_session(const stock_worker& other) noexcept {
    return *endpoint_service::find(other.remote, other.session.own_id);
  }

  template <callable Action>
  void guarded(peer& with, Action action) noexcept {
    try {
      if (with.failure == success) action();
    } catch (const std::exception&) {
      engine_.peers.fail_for_exception(with);
    }
  }

  void start_round(stock_worker& other) {
    if (other.expiry != never) return;
    other.ring = [](engine& worker, alarm& due) noexcept {
      auto& self = worker.use<stock_service>();
      auto& waited_for = static_cast<stock_worker&>(due);
      self.guarded(waited_for.remote, [&] { self.end_round(waited_for); });
    };
    engine_.ops.deadlines.set(other, after(round));
    engine_.ops.bell.stir();
  }

  void end_round(stock_worker& other) {
    if (other.in_session) hang_up_if_closed(other);
    if (other.questions.empty()) return;
    start_round(other);
    if (!lane_of(other).ping()) return;
    for (question& open : other.questions) {
      if (--open.rounds_left != 0) continue;
      return engine_.peers.fail(other.remote,
                                "it does not answer a wire-up: it cannot reach this worker's address, or ",
                                modes_differ);
    }
  }

  /// Stock UCX has no half-close, so hanging up waits for the transfers in both directions.
  void hang_up_if_closed(stock_worker& other) {
    const peer& remote = other.remote;
    const endpoint_state& endpoint = endpoint_of_session(other);
    if (endpoint.open) return;
    const bool quiet = other.questions.empty() && remote.queue.empty() && remote.control.empty() &&
                       remote.waiting.empty() && remote.assembling.empty() && endpoint.fenced.empty() &&
                       endpoint.stores_confirmed == endpoint.stores_sent;
    quiet ? lane_of(other).hang_up() : start_round(other);
  }

  engine& engine_;
  T& transport_;
  roster roster_;
  wireup wireup_;
};

}  // namespace ucxx::impl::ucx
