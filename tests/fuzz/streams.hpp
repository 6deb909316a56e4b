// The TCP byte stream, from the greeting on. Two real workers talk through a relay, which cuts what they say
// into pieces at any point, and alters it.
#pragma once

#include <memory>

#include "fuzz/frames.hpp"
#include "fuzz/sockets.hpp"

namespace fuzz {

/// Where the fuzzer listens.
inline constexpr std::uint16_t own_port = 7000;

/// The port at which a worker on loopback listens for other workers.
inline std::uint16_t port_of(const worker& owner) {
  const ucxx::worker_address address = ucxx::impl::unpack_worker_address(owner.address(), {});
  return ntohs(ucxx::impl::load<std::uint16_t>(address.interfaces[0].interface_address));
}

/// An interface at the fuzzer's port. It has the form for other hosts, which is the same in every run.
inline ucxx::interface_record own_interface() {
  static const seed device = seed().add(0, AF_INET, 127, 0, 0, 1);
  static const seed port = seed().add(own_port >> 8, own_port);
  return {ucxx::impl::name_checksum("tcp"), 1, ucxx::tcp::attributes, device, port};
}

/// Without a token, it is an address of stock UCX.
inline seed address_at_own_port(ucxx::worker_id id, std::optional<ucxx::admission_token> token) {
  ucxx::worker_address address{.version = ucxx::address_v1, .id = id, .token = token};
  address.interfaces.push_back(own_interface());
  return seed().append(ucxx::impl::pack_worker_address(address));
}

struct streams {
  enum class move : std::uint8_t { act, progress, forward, damage, insert, skip, stop_writing, count };

  static void run(input in) {
    const ucxx::config chosen = choose_config(in, "tcp");
    std::array sides{party(chosen), party(chosen)};
    auto between = std::make_unique<relay>(sides);
    for (int moves = 0; moves < 64 && !in.empty(); ++moves) {
      const auto what = static_cast<move>(in.number() % static_cast<unsigned>(move::count));
      const unsigned side = in.number() % 2U;
      if (what == move::act) {
        sides[side].act(in);
      } else if (what == move::progress) {
        sides[side].progress();
      } else {
        between->tamper(what, side, in);
      }
    }
    between.reset();
    for (party& each : sides) {
      for (int round = 0; round < 1000 && each.waits(); ++round) each.progress();
      require(!each.waits(), "an operation outlives its peer");
    }
  }

  /// Each exchange, with its messages in one short frame and in long ones, eager and by rendezvous.
  static std::vector<seed> seeds() {
    std::vector<seed> all;
    for (const auto& [first, second] : frames::exchanges) {
      all.push_back(exchange(seed().add(0, 0, 0), first, second, 0, memory::plain));
      all.push_back(exchange(seed().add(0, 0, 1), first, second, 5, memory::strided));
      all.push_back(exchange(seed().add(0, 0, 0), second, first, 4, memory::plain));
      all.push_back(exchange(seed().add(1, 0, 0), first, second, 5, memory::plain));
    }
    return all;
  }

 private:
  /// Each worker's address for the other leads here, so they have no other way to meet.
  class relay {
   public:
    explicit relay(std::array<party, 2>& sides) {
      for (unsigned side = 0; side < 2; ++side) {
        const auto other = ucxx::impl::unpack_worker_address(sides[1 - side].self.address(), {});
        sides[side].link(sides[side].self.connect(address_at_own_port(other.id, other.token)));
      }
      sides[0].attach(sides[1].key(memory::plain));  // Which makes it dial.
      sides[0].progress();
      lines_ = {door_.accept(), line::dial(port_of(sides[1].self))};
    }

    /// Acts on the bytes that are on their way to that side.
    void tamper(move what, unsigned side, input& in) {
      bytes& held = held_[side];
      lines_[1 - side].read_into(held);
      if (what == move::damage) return damage(held, in);
      if (what == move::stop_writing) return lines_[side].stop_writing();
      if (what == move::insert) return lines_[side].write(in.take(in.number()));
      const std::size_t size = std::min<std::size_t>(in.number<std::uint16_t>(), held.size());
      if (what == move::forward) lines_[side].write(std::span(held).first(size));
      held.erase(held.begin(), held.begin() + static_cast<std::ptrdiff_t>(size));
    }

   private:
    line door_ = line::listen(own_port);
    std::array<line, 2> lines_;
    std::array<bytes, 2> held_;
  };

  static seed exchange(seed made, action first, action second, int size, memory kind) {
    const auto pass = [&](int side, int low, int high) {
      made.add(move::damage, side, 1, 0, 0).add(move::forward, side, low, high).add(move::progress, side);
    };
    pass(1, 255, 0);  // The greeting.
    made.add(move::act, 0, first, size, kind).add(move::progress, 0);
    for (int turn = 1; turn < 4; ++turn) {
      pass(turn, 100, 0);
      if (turn == 1) made.add(move::act, frames::side_of(second), second, size, kind);
      pass(turn, 255, 255);
    }
    return made;
  }
};

}  // namespace fuzz
