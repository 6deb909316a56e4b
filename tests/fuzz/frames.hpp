// Protocol frames. Two real workers talk, and the fuzzer alters, drops, repeats and invents what passes
// between them. Ids and states are therefore right until it chooses otherwise.
#pragma once

#include "fuzz/party.hpp"

namespace fuzz {

/// Two linked parties, each with the key of a region of the other's.
struct conversation {
  explicit conversation(const ucxx::config& chosen) : sides{party(chosen), party(chosen)} {
    for (unsigned side = 0; side < 2; ++side) {
      sides[side].link(sides[side].self.connect(sides[1 - side].self.address()));
      sides[side].attach(sides[1 - side].key(memory::plain));
    }
  }

  void settle() {
    for (int round = 0; round < 8; ++round) {
      for (party& each : sides) each.progress();
    }
  }

  /// Whatever came before, the loss of the peer must end all that depends on it.
  void part() {
    settle();
    for (tapped::connection& end : cable.ends) end.cut = true;
    settle();
    require(!sides[0].waits() && !sides[1].waits(), "an operation outlives its peer");
  }

  tapped::cable cable;
  std::array<party, 2> sides;
};

struct frames {
  enum class move : std::uint8_t {
    act,
    progress,
    limit_room,
    refuse_copies,
    damage_claim,
    invent,
    // The rest are done to a frame on its way.
    damage,
    resize,
    relabel,
    repeat,
    drop,
    count,
  };

  static void run(input in) {
    conversation talk(choose_config(in, "tapped"));
    for (int moves = 0; moves < 64 && !in.empty(); ++moves) {
      const auto what = static_cast<move>(in.number() % static_cast<unsigned>(move::count));
      const unsigned side = in.number() % 2U;
      tapped::connection& end = talk.cable.ends[side];
      switch (what) {
        case move::act: talk.sides[side].act(in); break;
        case move::progress: talk.sides[side].progress(); break;
        case move::limit_room: end.room = in.one_of<std::size_t>({SIZE_MAX, 0, 1, 2}); break;
        case move::refuse_copies: end.copies = false; break;
        case move::damage_claim: damage(std::as_writable_bytes(std::span(end.words)), in); break;
        case move::invent: end.inbox.push_back({in.number(), in.take(in.number())}); break;
        default: tamper(what, end.inbox, in);
      }
    }
    talk.part();
  }

  /// Each exchange, with a harmless change at each turn for the fuzzer to make worse.
  static std::vector<seed> seeds() {
    std::vector<seed> all;
    for (const auto& [first, second] : exchanges) {
      all.push_back(exchange(seed().add(0, 0, 0), first, second, 0, memory::plain));
      // In fragments, to a receiver that is soon full, through a transport that soon has no room.
      all.push_back(exchange(seed().add(0, 0, 1, move::limit_room, 0, 3), first, second, 3, memory::plain));
      all.push_back(exchange(seed().add(1, 0, 0), first, second, 3, memory::strided));
      all.push_back(exchange(seed().add(0, 0, 1), second, first, 3, memory::strided));
    }
    for (int scheme = 0; scheme < 6; ++scheme) {
      for (const memory kind : {memory::plain, memory::allocated}) {
        all.push_back(exchange(seed().add(1, scheme, 0), action::send, action::receive_probed, 5, kind));
        all.push_back(exchange(seed().add(1, scheme, 0, move::limit_room, 0, 3), action::send,
                               action::receive, 4, kind));
      }
    }
    all.push_back(stripes());
    return all;
  }

  static constexpr std::array<std::pair<action, action>, 15> exchanges{{
      {action::send, action::receive},
      {action::send, action::cancel},
      {action::receive, action::cancel},
      {action::send_sync, action::receive_from_anyone},
      {action::send_active, action::receive_active},
      {action::send_active, action::cancel},
      {action::send_active_for_reply, action::receive_active},
      {action::write, action::read},
      {action::write, action::close},
      {action::close, action::read_some},
      {action::put, action::flush},
      {action::put_signal, action::fence},
      {action::get, action::withdraw_region},
      {action::add, action::withdraw_region},
      {action::compare_swap, action::flush},
  }};

  /// Who takes the second action of an exchange. Side 0 takes the first.
  static int side_of(action second) {
    return second == action::cancel || second == action::flush || second == action::fence ? 0 : 1;
  }

 private:
  static seed exchange(seed made, action first, action second, int size, memory kind) {
    made.add(move::act, 0, first, size, kind);
    for (int turn = 1; turn < 8; ++turn) {
      made.add(move::damage, turn, 0, 8 * turn, 0, 0).add(move::progress, turn);
      if (turn == 1) made.add(move::act, side_of(second), second, size, kind);
      if (turn == 3) made.add(move::limit_room, 0, 0);
    }
    return made;
  }

  /// An offer of rails, a message in a stripe, and an early stripe with frames held behind it.
  static seed stripes() {
    namespace wire = ucxx::impl::wire;
    seed made = seed().add(0, 0, 1);
    made.add(move::invent, 1, wire::rail_offer, sizeof(wire::rail_header));
    made.append(wire::bytes_of(wire::rail_header{0, 0xff, 0}));
    for (const std::uint32_t sequence : {0U, 2U}) {
      made.add(move::invent, 1, wire::stripe, sizeof(wire::stripe_header) + sizeof(std::uint64_t));
      made.append(wire::bytes_of(wire::stripe_header{sequence, wire::eager_only}));
      made.append(wire::bytes_of(std::uint64_t{7}));
    }
    return exchange(made, action::send, action::receive, 3, memory::plain);
  }

  static void tamper(move what, std::deque<tapped::packet>& inbox, input& in) {
    const std::size_t index = in.number();
    tapped::packet none;  // The choices are taken all the same, so that those after them keep their meaning.
    tapped::packet& chosen = inbox.empty() ? none : inbox[index % inbox.size()];
    switch (what) {
      case move::damage: damage(chosen.body, in); break;
      case move::resize: chosen.body.resize(in.number()); break;
      case move::relabel: chosen.id = in.number(); break;
      case move::repeat: inbox.push_back(chosen); break;
      default:
        if (!inbox.empty()) inbox.erase(inbox.begin() + static_cast<std::ptrdiff_t>(index % inbox.size()));
    }
  }
};

}  // namespace fuzz
