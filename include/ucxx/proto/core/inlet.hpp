// Everything on its way in: what the transports report, and which handler gets each frame.
#pragma once

#include <cstdint>

#include <ucxx/base/array.hpp>
#include <ucxx/base/inlining.hpp>
#include <ucxx/base/replace.hpp>
#include <ucxx/proto/core/outbox.hpp>

namespace ucxx::impl {

class inlet final : transport_events {
 public:
  using frame_handler = void (*)(engine&, const link& from, wire::reader body);
  /// Does what the frame handler would for as many of the first frames as are easy, and returns how many.
  using run_handler = std::uint32_t (*)(engine&, const link& from, const frame_run& run) noexcept;

  inlet(engine& owner, operations& ops, directory& peers, outbox& out, const transport_set& transports,
        duration linger) noexcept
      : owner_(owner), ops_(ops), peers_(peers), out_(out), transports_(transports), linger_(linger) {
    for (frame_handler& each : handlers_) {
      each = [](engine&, const link&, wire::reader) {
        wire::reject("a frame has an id that this worker's protocols do not know");
      };
    }
  }

  bool stop_polling =
      false;             ///< A handler has ended the last receive, so the caller has better to do than poll.
  bool starved = false;  ///< A frame has been made to wait for memory since this was last cleared.
  frame_sink* long_frame_sink = nullptr;

  void handle(std::uint8_t frame_id, frame_handler handler, run_handler for_runs = nullptr) noexcept {
    handlers_[frame_id] = handler;
    run_handlers_[frame_id] = for_runs;
  }

  UCXX_TRIVIAL unsigned progress(any_transport& from) noexcept { return (polling_ = &from)->progress(*this); }
  UCXX_TRIVIAL unsigned service(any_transport& from) noexcept { return (polling_ = &from)->service(*this); }

  /// Throws what the handler does.
  void dispatch(const link& from, std::uint8_t frame_id, const_bytes body) {
    handlers_[frame_id](owner_, from, wire::reader(body));
  }

  /// For the exception being handled, which a frame has caused. Returns whether it is to come again.
  [[gnu::cold, gnu::noinline]] bool postpone_or_fail(const link& from, bool repeatable) noexcept {
    try {
      throw;
    } catch (const std::bad_alloc&) {
      if (repeatable && from.remote->shortage.postpones(*from.connection, linger_)) return starved = true;
      peers_.fail_for_exception(*from.remote);
    } catch (const std::exception&) {
      peers_.fail_for_exception(*from.remote);
    }
    return false;
  }

 private:
  void accepted(connection_base& connection, worker_id from) noexcept override {
    try {
      out_.enlist(peers_.accept(transports_.position_of(*polling_), connection, from));
      connection.unserved = false;
    } catch (const std::exception& error) {
      if (!impl::replace(connection.unserved, true))
        warn("a peer's connection cannot be served", error.what());
    }
  }

  [[gnu::flatten]] bool received(connection_base& connection, std::uint8_t frame_id,
                                 const_bytes body) noexcept override {
    const auto* from = static_cast<const link*>(connection.owner);
    if (from == nullptr || (from->remote->intercepted && intercepts(*from, frame_id, body))) [[unlikely]]
      return !connection.refused;
    try {
      dispatch(*from, frame_id, body);
      from->remote->shortage.note_frame_taken();
    } catch (const std::exception&) {
      return !postpone_or_fail(*from, is_repeatable(frame_id));
    }
    return !impl::replace(stop_polling, false);
  }

  bool received_run(connection_base& connection, frame_run& run) noexcept override {
    const auto* from = static_cast<const link*>(connection.owner);
    const run_handler handler = run_handlers_[run.id];
    const bool wanted = handler != nullptr && from != nullptr && !from->remote->intercepted;
    run.count = wanted ? handler(owner_, *from, run) : 0;
    return !impl::replace(stop_polling, false);
  }

  [[gnu::cold, gnu::noinline]] bool intercepts(const link& from, std::uint8_t frame_id,
                                               const_bytes body) noexcept {
    if (from.remote->failure != success) return true;
    try {
      wire::require(from.remote->connected(), "a frame comes before any lane");
      if (from.connection->auxiliary) return false;
      out_.stripes->hold(*from.remote, frame_id, body);
    } catch (const std::exception&) {
      postpone_or_fail(from, true);
    }
    return true;
  }

  void flushed(connection_base& connection) noexcept override {
    if (const auto* over = static_cast<const link*>(connection.owner)) out_.flushed(*over);
  }

  void confirmed(connection_base& connection) noexcept override {
    const link& over = *static_cast<const link*>(connection.owner);
    peer& with = *over.remote;
    with.unconfirmed &= static_cast<link_set>(~over.bit);
    if (with.unconfirmed != 0) return;
    ++with.confirmations;
    for (endpoint_state& endpoint : with.endpoints) {
      if (!endpoint.flushes.empty()) ops_.flag(endpoint);
    }
  }

  void caller_waits() noexcept override {
    for (loss_entry& each : peers_.failing) {
      if (each.owner.may_be_calling && each.owner.shortage.goes_on(linger_)) starved = true;
    }
  }

  frame_sink* sink() noexcept override { return long_frame_sink; }

  void lost(connection_base& connection, std::string_view reason) noexcept override {
    auto* over = static_cast<link*>(connection.owner);
    if (over == nullptr || lets_go(*over, false)) return;
    if (connection.starved) return peers_.fail(*over->remote, reason, {}, errc::out_of_resources);
    if (over->remote->stock && peers_.stock->can_spare(*over)) return parted(connection);
    peers_.doom(*over->remote, reason);
  }

  void accessed(connection_base& connection, std::size_t count) noexcept override {
    const link& over = *static_cast<const link*>(connection.owner);
    if (over.user != nullptr && over.remote->failure == success) over.user->accessed(count);
  }

  void denied(connection_base& connection) noexcept override {
    link& over = *static_cast<link*>(connection.owner);
    if (!lets_go(over, true)) peers_.doom(*over.remote, "it has withdrawn a buffer that it had offered");
  }

  /// Whether the peer can do without a link that is no more.
  bool lets_go(link& over, bool denied) noexcept {
    if (over.bit != 0 || (over.user != nullptr && !over.user->lets_go(denied))) return false;
    over.user = nullptr;
    over.spend();
    ops_.flag(*over.remote->implicit);
    return true;
  }

  void parted(connection_base& connection) noexcept override {
    if (auto* over = static_cast<link*>(connection.owner)) peers_.stock->parted(*over);
  }

  engine& owner_;
  operations& ops_;
  directory& peers_;
  outbox& out_;
  const transport_set& transports_;
  duration linger_;
  any_transport* polling_ = nullptr;

  array<frame_handler, 256> handlers_{};
  array<run_handler, 256> run_handlers_{};
};

}  // namespace ucxx::impl
