// The connections over which one peer's long messages are spread, and how each further one comes into use.
#pragma once

#include <algorithm>

#include <ucxx/proto/core/engine.hpp>
#include <ucxx/proto/select/rails.hpp>

namespace ucxx::impl {

struct rail {
  link* over = nullptr;
  double bandwidth = 0;  ///< Of its devices, which other rails may share.
  unsigned path = 0;
  double share = 0;  ///< The part of that which is its own.
  double busy = 0;   ///< The seconds of work that it has been given.
};

/// Rails are dialed once the peer has answered a RAIL_OFFER on the lane, as only then is it known which
/// device that has taken. A rail carries nothing until the peer has answered the RAIL_OFFER on it. One that
/// leads nowhere, as a second interface often does, therefore costs no message.
class bundle {
 public:
  bundle(engine& owner, peer& with) noexcept : engine_(owner), with_(with) {}

  /// The lane comes first. Until `want` there is none.
  [[nodiscard]] static_vector<rail, max_rails>& rails() noexcept { return rails_; }

  /// Notes that rails would be of use now.
  void want() noexcept {
    if (rails_.empty()) {
      // Never a measured figure, as the other rails are weighed by what their devices claim.
      rails_.push_back({static_cast<link*>(with_.lane.connection->owner), with_.path->declared_bandwidth});
      divide();
    }
    if (stage_ != stage::idle || with_.address.empty() || with_.id == engine_.id) return;
    stage_ = stage::wanted;
    engine_.ops.ask_for_tending();
  }

  /// Dials what is wanted, and offers what has been dialed.
  unsigned tend(std::size_t limit) {
    if (stage_ == stage::wanted) ask(limit);
    if (stage_ == stage::answered) plan(limit);
    unsigned count = 0;
    for (attempt& each : attempts_) {
      if (each.over == nullptr || each.offered) continue;
      const wire::rail_header header{static_cast<std::uint64_t>(each.bandwidth),
                                     static_cast<std::uint8_t>(&each - attempts_.data()),
                                     static_cast<std::uint8_t>(each.path)};
      const send_result result = each.over->transport->send(
          *each.over->connection, word_of(wire::rail_offer, wire::bytes_of(header)));
      each.offered = result != send_result::retry;
      if (!each.offered) engine_.ops.ask_for_tending();
      count += each.offered ? 1 : 0;
    }
    return count;
  }

  void take_offer(link& over, wire::rail_header header) {
    if (over.connection->auxiliary) {
      wire::require(over.bit == 0 && over.user == nullptr, "a rail is offered amiss");
      if (over.spent || with_.lane.transport != over.transport) return;
      stage_ = stage::planned;
      want();
      commission({&over, static_cast<double>(header.bandwidth), header.path});
    }
    engine_.out.notify(with_, word_of(wire::rail_accept, wire::bytes_of(header.number)));
  }

  void take_answer(std::uint8_t number) {
    if (number == lane_number) {
      if (stage_ == stage::asked) stage_ = stage::answered;
      return engine_.ops.ask_for_tending();
    }
    wire::require(number < attempts_.size() && attempts_[number].offered,
                  "a rail is accepted that was not offered");
    attempt& answered = attempts_[number];
    if (answered.over == nullptr) return;
    answered.over->user = nullptr;
    commission(answered);
    answered.over = nullptr;
  }

  /// Of the first `limit`, the one that would be done soonest.
  [[nodiscard]] rail& idlest(std::size_t limit, std::size_t size) noexcept {
    const auto done = [&](const rail& each) { return each.busy + static_cast<double>(size) / each.share; };
    rail* best = rails_.data();
    for (std::size_t index = 1; index < std::min(limit, rails_.size()); ++index) {
      if (done(rails_[index]) < done(*best)) best = &rails_[index];
    }
    return *best;
  }

 private:
  enum class stage : std::uint8_t { idle, wanted, asked, answered, planned };

  static constexpr std::uint8_t lane_number = 0xff;

  struct attempt final : rail, link_user {
    bool offered = false;

    bool lets_go(bool /*denied*/) noexcept override {
      over = nullptr;
      return true;
    }
  };

  /// It may follow the application's last flush, and its worker's destructor must not wait for it.
  static frame word_of(std::uint8_t id, const_bytes header) noexcept {
    return {.id = id, .header = header, .dispensable = true};
  }

  static rail_candidate candidate_of(const transport_set::pair& both) noexcept {
    return {{both.remote.from, both.own.bandwidth, both.own_paths},
            {both.remote.index, both.remote.attributes.bandwidth, both.remote.paths},
            both.attributes.latency + both.own.overhead,
            unsigned{both.own.priority} + both.remote.attributes.priority};
  }

  void ask(std::size_t limit) {
    stage_ = stage::planned;
    const worker_address remote = engine_.transports.unpack(with_.address);
    if (limit == 1 || remote.wire_version < 2 ||
        engine_.transports.pairs(with_.lane.position, remote).empty())
      return;
    stage_ = stage::asked;
    engine_.out.notify(with_,
                       word_of(wire::rail_offer, wire::bytes_of(wire::rail_header{0, lane_number, 0})));
  }

  void plan(std::size_t limit) {
    stage_ = stage::planned;
    const worker_address remote = engine_.transports.unpack(with_.address);
    const vector<transport_set::pair> pairs = engine_.transports.pairs(with_.lane.position, remote);
    vector<rail_candidate> offered;
    for (const transport_set::pair& each : pairs) offered.push_back(candidate_of(each));

    const connection_base& lane = *with_.lane.connection;
    double& bandwidth = rails_[0].bandwidth;
    double at_peer = 0;
    for (const transport_set::pair& each : pairs) {
      if (each.remote.from == lane.own_interface)
        at_peer = std::max(at_peer, each.remote.attributes.bandwidth);
    }
    // The lane may have taken another device than the one that its route was chosen for.
    const double here = engine_.transports.own_attributes(with_.lane.position, lane.own_interface).bandwidth;
    bandwidth = std::min({bandwidth, here, at_peer > 0 ? at_peer : bandwidth});
    const rail_choices chosen =
        choose_rails({{lane.own_interface, bandwidth}, {lane.peer_interface, bandwidth}}, offered, limit);
    for (std::size_t index = 1; index < chosen.size(); ++index) {
      attempt& made = attempts_[index - 1];
      made.bandwidth = std::max(chosen[index].over.bandwidth(), 1.0);
      made.path = chosen[index].path;
      made.over = engine_.peers.dial_beside(with_, pairs[chosen[index].candidate], made.path, made);
    }
  }

  /// From now on its loss is the peer's. If both sides have dialed a path, each sends on the first that it
  /// has.
  void commission(const rail& added) {
    wire::require(last_bit_ < 0x80, "more rails are offered than any worker makes");
    added.over->bit = last_bit_ = static_cast<link_set>(last_bit_ << 1);
    for (const rail& each : rails_) {
      if (each.path == added.path && is_on_same_device(each, added)) return;
    }
    if (rails_.size() == max_rails) return;
    rails_.push_back(added);
    with_.has_rails = true;
    divide();
  }

  static bool is_on_same_device(const rail& first, const rail& second) noexcept {
    return first.over->connection->own_interface == second.over->connection->own_interface;
  }

  void divide() noexcept {
    for (rail& each : rails_) {
      unsigned sharing = 0;
      for (const rail& other : rails_) sharing += is_on_same_device(each, other) ? 1U : 0U;
      each.share = std::max(each.bandwidth, 1.0) / sharing;
      each.busy = 0;
    }
  }

  engine& engine_;
  peer& with_;
  stage stage_ = stage::idle;
  link_set last_bit_ = link::lane_bit;
  static_vector<rail, max_rails> rails_;
  array<attempt, max_rails - 1> attempts_{};
};

}  // namespace ucxx::impl
