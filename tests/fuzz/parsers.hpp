// The bytes that an application carries from a peer, and the ring that a peer writes.
#pragma once

#include <memory>

#include <ucxx/transport/shm/consumer.hpp>
#include <ucxx/transport/shm/producer.hpp>

#include "fuzz/frames.hpp"

namespace fuzz {

/// Decoded in every way that UCX packs one, and then connected to, which feeds its figures to the cost model.
struct addresses {
  static void run(input in) {
    const unsigned pack_flags = in.number<std::uint16_t>() & ucxx::pack_flag::all;
    const bool unified = in.flag();
    bytes address = in.rest();
    if (ucxx::impl::trailer_size(address) != 0) reseal(address, ucxx::impl::trailer_layout::tail_size);

    static_cast<void>(ucxx::decode_address_header(address, pack_flags));
    if (const auto records = ucxx::decode_address(address, {.pack_flags = pack_flags, .unified = unified})) {
      for (const auto& device : records.value().devices) {
        touch(device.address);
        for (const auto& each : device.interfaces) touch(each.address);
      }
    }

    const tapped::cable cable;
    worker reader(settings(ucxx::address_v1, unified));
    try {
      const worker::endpoint peer = reader.connect(address);
      require(!peer.describe().empty(), "an endpoint has no description");
    } catch (const std::system_error& error) {
      require(error.code() == ucxx::errc::invalid_address || error.code() == ucxx::errc::unreachable,
              error.what());
    }
  }

  static std::vector<seed> seeds() {
    constexpr unsigned pack_flags = ucxx::pack_flag::worker_address;
    std::vector<seed> all;
    for (const ucxx::address_version version : {ucxx::address_v1, ucxx::address_v2}) {
      for (const bool unified : {false, true}) {
        const tapped::cable cable;
        const worker owner(settings(version, unified));
        const ucxx::const_bytes whole = owner.address();
        for (const std::size_t cut : {std::size_t{0}, ucxx::impl::trailer_layout::size})
          all.push_back(
              seed().add(pack_flags, pack_flags >> 8, unified).append(whole.first(whole.size() - cut)));
      }
    }
    return all;
  }

 private:
  static ucxx::config settings(ucxx::address_version version, bool unified) {
    input defaults({});
    ucxx::config chosen = choose_config(defaults, "all");
    chosen.address_version = version;
    chosen.unified_mode = unified;
    return chosen;
  }
};

/// A real key with some fields changed, attached and then used for every kind of access.
struct keys {
  static void run(input in) {
    input defaults({});
    conversation talk(choose_config(defaults, "tapped"));
    const ucxx::const_bytes real = talk.sides[1].key(in.one_of({memory::plain, memory::allocated}));
    bytes key(real.begin(), real.end());
    key.resize(in.number());
    for (int changes = 0; changes < 8 && !in.empty(); ++changes) damage(key, in);
    reseal(key, sizeof(std::uint16_t));
    try {
      talk.sides[0].attach(bytes(key));
    } catch (const std::system_error& error) {
      return require(error.code() == ucxx::errc::invalid_key, error.what());
    }
    for (const action each :
         {action::put, action::put_signal, action::get, action::add, action::compare_swap}) {
      const seed choices = seed().add(each, 2, memory::plain);
      input access(choices);
      talk.sides[0].act(access);
    }
    talk.part();
  }

  static std::vector<seed> seeds() {
    std::vector<seed> all;
    for (int kind = 0; kind < 2; ++kind) {
      for (int field = 14; field < 54; field += 8)
        all.push_back(seed().add(kind, sizeof(ucxx::impl::region_key), field, 1, 0));
      // With a part for an adapter, whose marker takes the place of the CRC.
      all.push_back(seed().add(kind, sizeof(ucxx::impl::region_key) + 17, 54, 0xad, 4));
    }
    return all;
  }
};

/// A producer and a consumer at work, while the fuzzer writes over the slots and the counter that they share.
struct rings {
  enum class move : std::uint8_t { push, pop, damage_slot, damage_counter, idle, damage_cell, count };

  static void run(input in) {
    namespace shm = ucxx::impl::shm;
    static const bytes payload(shm::max_frame);
    const auto shared = std::make_unique<shm::ring>();
    static const auto more = std::make_unique<shm::annex>();
    shm::annex* const annex = in.flag() ? more.get() : nullptr;
    shm::producer out(*shared, static_cast<ucxx::impl::processor>(in.number() % 4));
    shm::consumer reader(*shared, annex);
    if (annex != nullptr) out.use(*annex);
    for (int moves = 0; moves < 256 && !in.empty(); ++moves) {
      shm::slot& next = shared->slots[(reader.cells_passed() + 1) / 2 % shm::slot_count];
      shm::cell& second = shared->slots[reader.cells_passed() / 2 % shm::slot_count].second;
      switch (static_cast<move>(in.number() % static_cast<unsigned>(move::count))) {
        case move::push: {
          const auto frame = std::span(payload).first(in.number<std::uint16_t>() % (shm::max_frame + 1));
          const std::size_t header = std::min<std::size_t>(in.number(), frame.size());
          static_cast<void>(out.push({1, frame.first(header), frame.subspan(header)}));
          break;
        }
        case move::pop: pop(reader, annex); break;
        case move::idle: out.use_idle_time(); break;
        case move::damage_slot: damage(std::as_writable_bytes(std::span(&next, 1)).first(12), in); break;
        case move::damage_cell: damage(std::as_writable_bytes(std::span(&second.word, 1)), in); break;
        default: damage(std::as_writable_bytes(std::span(&shared->released, 1)), in);
      }
    }
  }

  /// Enough long frames to wrap.
  static std::vector<seed> seeds() {
    std::vector<seed> all;
    for (const int length : {0, 1, 40, 230}) {
      seed& made = all.emplace_back().add(length, length / 8);
      for (int frame = 0; frame < 6; ++frame)
        made.add(move::push, 8, length, 8).add(move::damage_slot, 5 + frame, 0, 0).add(move::pop, move::idle);
    }
    // And short ones, which share slots.
    seed& made = all.emplace_back().add(0, 3);
    for (int frame = 0; frame < 6; ++frame) made.add(move::push, 8, 0, 8).add(move::pop);
    made.add(move::push, 8, 0, 8).add(move::pop).add(move::damage_cell, 7, 0xFE, 0).add(move::pop);
    return all;
  }

 private:
  /// The whole ring is one allocation, so the sanitizer would miss a frame that strays within it.
  static void pop(ucxx::impl::shm::consumer& reader, const ucxx::impl::shm::annex* more) {
    ucxx::impl::shm::consumer::item frame{};
    if (reader.pop(frame) != ucxx::impl::shm::consumer::state::ready) return reader.look_ahead();
    const auto lies_in = [&](ucxx::const_bytes area) {
      return frame.body.data() >= area.data() &&
             frame.body.data() + frame.body.size() <= area.data() + area.size();
    };
    const ucxx::const_bytes slots = std::as_bytes(std::span(reader.shared().slots));
    const std::size_t taken = frame.cells * sizeof(ucxx::impl::shm::cell);
    const std::size_t start =
        (reader.cells_passed() - frame.cells) * sizeof(ucxx::impl::shm::cell) % slots.size();
    require(lies_in(slots.subspan(start, std::min(taken, slots.size() - start))) ||
                lies_in(reader.shared().bulk) ||
                (more != nullptr && std::any_of(more->areas.begin(), more->areas.end(), lies_in)),
            "a frame lies outside its slots and the bulk areas");
    require(frame.body.size() <= ucxx::impl::shm::max_frame, "a frame is longer than the transport allows");
    static_cast<void>(reader.release());
  }
};

}  // namespace fuzz
