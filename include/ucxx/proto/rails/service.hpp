// Striping, beneath all protocols: the fragments of a long message are numbered and spread over a peer's
// rails.
//
// Such a run of stripes begins and ends on the lane, which thus orders it among all other frames.
#pragma once

#include <ucxx/base/address_ranges.hpp>
#include <ucxx/base/text.hpp>
#include <ucxx/proto/rails/bundle.hpp>
#include <ucxx/proto/rails/sequencer.hpp>

namespace ucxx::impl {

class rail_service final : public service, striper {
 public:
  static constexpr service_slot slot = service_slot::rails;

  rail_service(engine& owner, unsigned for_rendezvous, unsigned for_others) noexcept
      : engine_(owner), for_rendezvous_(for_rendezvous), for_others_(for_others) {
    owner.out.stripes = this;
    owner.handle(wire::rail_offer, [](engine& worker, const link& from, wire::reader body) {
      state_of(worker, from)
          .rails.take_offer(*static_cast<link*>(from.connection->owner), body.take<wire::rail_header>());
    });
    owner.handle(wire::rail_accept, [](engine& worker, const link& from, wire::reader body) {
      state_of(worker, from).rails.take_answer(body.take<std::uint8_t>());
    });
    owner.handle(wire::stripe, [](engine& worker, const link& from, wire::reader body) {
      state_of(worker, from).arrivals.take_stripe(from, body);
    });
  }

  /// Those that are ready for a rendezvous, the lane first. Asking has the others dialed.
  slice<rail> for_rendezvous(peer& with) {
    bundle& all = state_of(with).rails;
    all.want();
    return {all.rails().data(), std::min<std::size_t>(all.rails().size(), for_rendezvous_)};
  }

  unsigned tend() noexcept override {
    unsigned count = 0;
    for (peer_state& each : peers_) {
      try {
        if (each.with.failure == success) count += each.rails.tend(std::max(for_rendezvous_, for_others_));
      } catch (const std::exception& error) {
        warn("a peer's further rails are not used", error.what());
      }
    }
    return count;
  }

  void bury(peer& lost) noexcept override {
    peer_state* state = peers_.find(number_of(&lost));
    if (state == nullptr) return;
    state->arrivals.drop_all();
    peers_.erase(number_of(&lost));
  }

 private:
  struct peer_state {
    peer_state(engine& owner, peer& other) noexcept
        : with(other), rails(owner, other), arrivals(owner, other) {}

    peer& with;
    bundle rails;
    sequencer arrivals;
    std::uint32_t stripes_sent = 0;
  };

  static constexpr std::size_t max_header = max_protocol_header / 2;

  static peer_state& state_of(engine& worker, const link& from) {
    return worker.use<rail_service>().state_of(*from.remote);
  }
  peer_state& state_of(peer& with) {
    peer_state* found = peers_.find(number_of(&with));
    return found != nullptr ? *found : peers_.emplace(number_of(&with), engine_, with);
  }

  bool send(peer& to, const frame& out, bool is_first) noexcept override {
    if (to.failure != success) return false;
    try {
      peer_state& state = state_of(to);
      state.rails.want();
      const std::size_t limit = out.id == wire::data ? for_rendezvous_ : for_others_;
      if (out.continued && to.has_rails && limit > 1 && fits_stripe(to, out)) {
        // A run may have been left open, by a stream without credit. Short sends have since used the lane.
        rail& over = to.in_run && !is_first ? state.rails.idlest(limit, out.size()) : state.rails.rails()[0];
        if (!send_stripe(state, over, out)) return false;
        return to.in_run = true;
      }
      if (to.in_run && !send_stripe(state, state.rails.rails()[0], {})) return false;
      to.in_run = false;
      if (!engine_.out.send_on(to.lane, out)) return false;
      if (to.has_rails) charge(state.rails.rails()[0], out);
      return true;
    } catch (const std::bad_alloc&) {
      return engine_.out.send_on(to.lane, out);  // A peer that has no state has no rails either.
    }
  }

  static bool fits_stripe(const peer& to, const frame& out) noexcept {
    return out.header.size() <= max_header &&
           out.size() + sizeof(wire::stripe_header) <= to.path->link.max_frame;
  }

  static void charge(rail& over, const frame& out) noexcept {
    over.busy += static_cast<double>(out.size()) / over.share;
  }

  bool send_stripe(peer_state& state, rail& over, frame out) noexcept {
    array<std::byte, sizeof(wire::stripe_header) + max_header> header;  // NOLINT(*-member-init): filled below
    const wire::stripe_header wrapping{state.stripes_sent, impl::replace(out.id, wire::stripe)};
    const frame both{.header = wire::bytes_of(wrapping), .payload = out.header};
    both.copy_to(header.data());
    out.header = {header.data(), both.size()};
    // The next fragment may take another rail, and this one must not be left waiting for it.
    out.continued = false;
    if (!engine_.out.send_on(*over.over, out)) return false;
    ++state.stripes_sent;
    charge(over, out);
    return true;
  }

  void hold(peer& from, std::uint8_t id, const_bytes body) override {
    state_of(from).arrivals.hold(id, body);
  }

  std::string describe(peer& with) override {
    std::string out;
    for (const rail& each : state_of(with).rails.rails()) {
      out += text("  rail: interface %u, path %u (%.1f GB/s) %s\n", each.over->connection->own_interface,
                  each.path, each.share / 1e9, each.over->transport->path(*each.over->connection).c_str());
    }
    return out;
  }

  engine& engine_;
  unsigned for_rendezvous_;
  unsigned for_others_;
  pointer_map<peer_state> peers_;
};

}  // namespace ucxx::impl
