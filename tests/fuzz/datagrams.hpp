// The packets of ucxx::ud, over its simulated network.
#pragma once

#include "fuzz/input.hpp"
#include "verbs/simulation.hpp"

namespace fuzz {

/// Two transports connect and talk, while the fuzzer damages, cuts and drops what is on its way to them.
struct datagrams {
  enum class move : std::uint8_t { step, send, damage, resize, drop, count };

  static void run(input in) {
    static const bytes payload(ucxx::impl::ud::max_frame);
    simulation::pair net;
    for (int moves = 0; moves < 200 && !in.empty(); ++moves) {
      const auto next = static_cast<move>(in.number() % static_cast<unsigned>(move::count));
      const bool at_b = in.flag();
      std::deque<bytes>& queue = net.queues[(at_b ? net.b : net.a).number()];
      if (next == move::step) net.step();
      if (next == move::send)
        send(net, at_b, std::span(payload).first(in.number<std::uint16_t>() % payload.size()));
      if (queue.empty()) continue;
      if (next == move::damage) damage(queue.back(), in);
      if (next == move::resize) queue.back().resize(in.number());
      if (next == move::drop) queue.pop_back();
    }
    for (const simulation::host* each : {&net.a, &net.b}) {
      for (const auto& [id, body] : each->frames)
        require(body.size() <= ucxx::impl::ud::max_frame, "a frame is longer than the transport allows");
    }
  }

  /// Each damages another field, of the hello and then of a data packet.
  static std::vector<seed> seeds() {
    std::vector<seed> all;
    for (int field = 0; field < 64; field += 4) {
      all.push_back(seed().add(move::damage, 1, field, 1, 0, move::step, 0, move::step, 0));
      seed& talk = all.emplace_back().add(move::step, 0, move::step, 0, move::step, 0);
      talk.add(move::send, 0, 0, field / 8, move::damage, 1, field, 1, 0, move::step, 0);
      talk.add(move::send, 1, 9, 0, move::step, 0, move::step, 0);
    }
    return all;
  }

 private:
  static void send(simulation::pair& net, bool from_b, ucxx::const_bytes body) {
    simulation::host& from = from_b ? net.b : net.a;
    if (from_b && net.b.callers.empty()) return;
    from.send(from_b ? *net.b.callers.front().second : net.ab, {.id = 7, .payload = body, .awaited = true});
  }
};

}  // namespace fuzz
