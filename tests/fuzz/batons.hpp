// The line in which two ends of a shared-memory connection hand each other short frames.
#pragma once

#include <ucxx/base/record.hpp>
#include <ucxx/transport/shm/connection.hpp>

#include "fuzz/input.hpp"

namespace fuzz {

/// Two ends that are far apart, while the fuzzer writes over their baton. Until it does, every frame must
/// come in its place.
class batons {
 public:
  /// The lowest bit of a move's byte says which end makes it.
  enum class move : std::uint8_t { send, burst, poll, review, react, damage_line, damage_in_flight, count };

  static void run(input in) {
    batons both;
    for (int moves = 0; moves < 256 && !in.empty() && !both.is_over(); ++moves) both.make_move(in);
    if (both.is_over()) return;
    for (end& each : both.ends_) each.drain();
    require(both.is_damaged_ || (both.all_came_to(0) && both.all_came_to(1)), "a frame was lost");
  }

  /// A dialogue, with each byte of the word changed in turn, alone and among frames of the ring.
  static std::vector<seed> seeds() {
    const auto by = [](int side, move what) { return static_cast<int>(what) * 2 + side; };
    std::vector<seed> all;
    for (int place = 0; place < 8; ++place) {
      for (const int change : {1, -1, 64}) {
        seed& made = all.emplace_back();
        for (const int side : {0, 1, 0, 1}) made.add(by(side, move::send), place, by(1 - side, move::poll));
        if (change < 0) made.add(by(0, move::burst), 6, 2, by(0, move::review), 1);
        made.add(by(1, move::react), place, by(0, move::damage_in_flight), place, change, 0);
        made.add(by(1, move::damage_line), place, change, 0, by(0, move::send), 1, by(1, move::poll));
      }
    }
    return all;
  }

 private:
  using connection = ucxx::impl::shm::connection;
  using slot = ucxx::impl::shm::slot;

  static constexpr std::array<std::size_t, 8> sizes{8, 4, 24, 25, 56, 40, 57, 600};

  struct end final : ucxx::transport_events {
    end(const ucxx::impl::descriptor& file, ucxx::impl::shm::role side, const bool& damaged)
        : link(polled, {}, file, side, {}), is_damaged(damaged) {
      link.establish({});
    }

    void send(std::size_t size) {
      bytes body(size);
      std::memcpy(body.data(), &sent, sizeof sent);
      if (link.send({1, {}, body}) == ucxx::send_result::done) ++sent;
    }

    void poll() {
      // Asking twice leaves out the news of room, which is given once.
      static_cast<void>(link.has_work());
      const bool had_work = link.has_work();
      const std::uint32_t before = offered;
      link.deliver(*this);
      require(!had_work || offered != before || is_lost, "a worker would neither sleep nor go on");
    }

    /// A poll stops after a ringful of frames, or a batch of bytes.
    void drain() {
      refuses = replies = false;
      for (int polls = 0; polls < 16 && !is_lost; ++polls) poll();
      require(is_lost || !link.has_work(), "frames keep coming, though none is sent");
    }

    bool received(ucxx::connection_base& from, std::uint8_t /*id*/,
                  ucxx::const_bytes body) noexcept override {
      // The baton's copy lies within the connection, where the sanitizer would miss a frame that strays.
      const ucxx::const_bytes whole = std::as_bytes(std::span(&link, 1));
      const bool is_copy = body.data() >= whole.data() && body.data() < whole.data() + whole.size();
      require(!is_copy || body.size() <= slot::capacity, "a frame is longer than the baton");
      touch(body);
      ++offered;
      if (replies) send(sizes[0]);
      from.refused = ucxx::impl::replace(refuses, false);
      if (from.refused) return false;
      require(is_damaged || ucxx::impl::load<std::uint32_t>(body) == taken, "a frame is out of its place");
      ++taken;
      return true;
    }
    void lost(ucxx::connection_base& /*link*/, std::string_view /*reason*/) noexcept override {
      require(is_damaged, "a sound peer was lost");
      is_lost = true;
    }
    void accepted(ucxx::connection_base& /*link*/, ucxx::worker_id /*from*/) noexcept override {}
    void flushed(ucxx::connection_base& /*link*/) noexcept override {}

    ucxx::impl::list<connection> polled;
    connection link;
    const bool& is_damaged;
    std::uint32_t sent = 0;
    std::uint32_t offered = 0;
    std::uint32_t taken = 0;
    bool replies = false;
    bool refuses = false;  ///< The next frame.
    bool is_lost = false;
  };

  batons() {
    for (const std::size_t side : {0U, 1U, 0U}) review(ends_[side], true);
  }

  static void review(end& self, bool far) { self.link.adapt_to_distance(far, std::chrono::hours(1)); }

  [[nodiscard]] bool is_over() const { return ends_[0].is_lost || ends_[1].is_lost; }
  [[nodiscard]] bool all_came_to(std::size_t side) const { return ends_[side].taken == ends_[1 - side].sent; }

  [[nodiscard]] slot& line() const {
    return reinterpret_cast<ucxx::impl::shm::ring_pair*>(memory_.data())->from_dialer.baton;
  }

  void make_move(input& in) {
    const unsigned choice = in.number();
    end& self = ends_[choice % 2];
    switch (static_cast<move>(choice / 2 % static_cast<unsigned>(move::count))) {
      case move::send: return self.send(sizes[in.number() % sizes.size()]);
      case move::burst: {
        const std::size_t size = sizes[in.number() % sizes.size()];
        for (int left = in.one_of({2, 3, 9, 1100}); left > 0; --left) self.send(size);
        return;
      }
      case move::poll: return self.poll();
      case move::review: return review(self, in.flag());
      case move::react: {
        const unsigned how = in.number();
        self.replies = (how & 1) != 0;
        self.refuses = (how & 2) != 0;
        return;
      }
      case move::damage_line: return damage_line(in);
      default: return damage_in_flight(choice % 2, in);
    }
  }

  void damage_line(input& in) {
    is_damaged_ = true;
    damage(std::as_writable_bytes(std::span(&line(), 1)), in);
  }

  /// A frame that is still marked for its receiver must come, or be reported. One that is not looks unsent.
  void damage_in_flight(std::size_t from, input& in) {
    const auto addressee = [&] { return line().first.word.load() >> 56; };
    const std::uint64_t before = addressee();
    ends_[from].send(sizes[0]);
    const std::uint64_t meant = addressee();
    if (is_damaged_ || meant == before) return;
    damage_line(in);
    end& to = ends_[1 - from];
    to.drain();
    require(addressee() != meant || to.is_lost || all_came_to(1 - from), "a frame vanished without a report");
  }

  ucxx::impl::descriptor file_ = ucxx::impl::create_sealed_file("fuzz", sizeof(ucxx::impl::shm::ring_pair));
  ucxx::impl::mapping memory_{file_, sizeof(ucxx::impl::shm::ring_pair)};
  bool is_damaged_ = false;
  std::array<end, 2> ends_{{{file_, ucxx::impl::shm::role::dialer, is_damaged_},
                            {file_, ucxx::impl::shm::role::acceptor, is_damaged_}}};
};

}  // namespace fuzz
