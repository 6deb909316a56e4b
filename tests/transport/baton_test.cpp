// Short replies that go back in the line that brought the request, over one connection or two.
#include <algorithm>
#include <functional>
#include <random>
#include <thread>
#include <vector>

#include <ucxx/base/random.hpp>
#include <ucxx/base/record.hpp>
#include <ucxx/transport/shm.hpp>

#include "deaf.hpp"
#include "support/catch.hpp"
#include "support/producer.hpp"
#include "support/skip.hpp"

namespace {

using namespace ucxx::impl::shm;
using support::producer_of;

/// Its frames are numbered from 0, in their first four bytes and in their pattern.
struct party final : deaf {
  ucxx::transport_context context{.id = ucxx::impl::random_value<ucxx::worker_id>()};
  ucxx::shm transport{context};
  connection* lane = nullptr;    ///< It sends on this one,
  connection* source = nullptr;  ///< and its peer on this one.
  std::uint32_t sent = 0;
  std::uint32_t taken = 0;
  std::uint32_t wrong = 0;
  bool is_lost = false;
  ucxx::impl::duration max_turnaround = std::chrono::hours(1);
  std::function<bool()> handler = [] { return true; };  ///< False refuses the frame.

  bool send(std::size_t size = 16) {
    std::vector<std::byte> bytes(size, static_cast<std::byte>(sent));
    std::memcpy(bytes.data(), &sent, sizeof sent);
    if (lane->send({1, {}, bytes}) != ucxx::send_result::done) return false;
    ++sent;
    return true;
  }

  /// Whether the frame took no slot.
  bool passes(std::size_t size = slot::capacity) {
    const std::uint32_t before = slots_used();
    REQUIRE(send(size));
    return slots_used() == before;
  }

  [[nodiscard]] std::uint32_t slots_used() const { return producer_of(*lane).slots_used(); }
  void set_far(bool far) const { source->adapt_to_distance(far, max_turnaround); }
  void poll() { transport.progress(*this); }

  void take(ucxx::const_bytes body) noexcept {
    const auto fits = [&](std::byte each) { return each == static_cast<std::byte>(taken); };
    if (ucxx::impl::load<std::uint32_t>(body) != taken || !std::ranges::all_of(body.subspan(4), fits))
      ++wrong;
    ++taken;
  }

  bool received(ucxx::connection_base& from, std::uint8_t /*id*/, ucxx::const_bytes body) noexcept override {
    from.refused = !handler();
    if (!from.refused) take(body);
    return !from.refused;
  }

  bool received_run(ucxx::connection_base& /*from*/, ucxx::frame_run& run) noexcept override {
    for (std::uint32_t at = 0; at < run.count; ++at) take(run.body(at));
    return true;
  }

  void accepted(ucxx::connection_base& link, ucxx::worker_id /*from*/) noexcept override {
    source = static_cast<connection*>(&link);
  }
  void lost(ucxx::connection_base& /*link*/, std::string_view /*reason*/) noexcept override {
    is_lost = true;
  }

  void dial(const party& other) {
    lane = &transport.connect({other.transport.interfaces()[0], other.context.id, other.context.token});
  }
};

struct pair_of_parties {
  explicit pair_of_parties(bool both_dial) {
    one.dial(two);
    if (both_dial) two.dial(one);
    for (party* each : {&one, &two}) {
      each->transport.service(*each);
      if (each->lane == nullptr) each->lane = each->source;
      if (each->source == nullptr) each->source = each->lane;
    }
  }

  /// The first of the two to learn it finds that the other does not watch the baton yet.
  void set_far(bool far) {
    for (party* each : {&one, &two, &one}) each->set_far(far);
  }

  /// Moves them apart, and leaves the baton with `one`.
  void begin() {
    set_far(true);
    for (int round = 0; round < 2; ++round) {
      REQUIRE(one.send());
      two.poll();
      REQUIRE(two.send());
      one.poll();
    }
  }

  void check_all_came() {
    for (int round = 0; round < 4; ++round) {
      one.poll();
      two.poll();
    }
    CHECK(one.taken == two.sent);
    CHECK(two.taken == one.sent);
    CHECK(one.wrong + two.wrong == 0);
    CHECK_FALSE((one.is_lost || two.is_lost));
  }

  party one;
  party two;
};

}  // namespace

TEST_CASE("a ping-pong between chiplets takes no slots, and one within a chiplet does") {
  pair_of_parties both(GENERATE(false, true));
  both.begin();
  for (const bool far : {true, false, true}) {
    both.set_far(far);
    for (int round = 0; round < 100; ++round) {
      REQUIRE(both.one.passes() == far);
      both.two.poll();
      REQUIRE(both.two.passes() == far);
      both.one.poll();
    }
  }
  CHECK_FALSE(both.one.passes(slot::capacity + 1));
  both.check_all_came();
}

TEST_CASE("a peer that does not watch the baton, as an older one, is never passed it") {
  pair_of_parties both(GENERATE(false, true));
  party& newer = GENERATE(false, true) ? both.one : both.two;
  for (int round = 0; round < 3; ++round) {
    newer.set_far(true);
    CHECK_FALSE(newer.passes());
  }
  both.check_all_came();
}

TEST_CASE("the baton stays where it is after frames have crossed, or after a burst, until the next review") {
  pair_of_parties both(GENERATE(false, true));
  both.begin();
  REQUIRE(both.one.passes());
  party* holder = &both.two;
  if (GENERATE(false, true)) {
    REQUIRE_FALSE(both.two.passes());
  } else {
    for (int frame = 0; frame < 2; ++frame) REQUIRE_FALSE(both.one.passes());
    both.two.poll();
    REQUIRE(both.two.passes());
    holder = &both.one;
  }
  holder->poll();
  CHECK_FALSE(holder->passes());
  both.set_far(true);
  CHECK(holder->passes());
  both.check_all_came();
}

TEST_CASE("a side whose replies are late keeps the baton, and passes it again once they are prompt") {
  pair_of_parties both(false);
  const auto passes_in = [&](int rounds) {
    int count = 0;
    for (int round = 0; round < rounds; ++round) {
      count += both.one.passes() ? 1 : 0;
      both.two.poll();
      REQUIRE(both.two.send());
      both.one.poll();
    }
    return count;
  };
  both.one.max_turnaround = std::chrono::nanoseconds(1);
  both.begin();
  CHECK(passes_in(1000) < 300);
  both.set_far(true);
  CHECK(passes_in(1000) == 2);  // The one that it had kept, and one that is timed.
  both.one.max_turnaround = std::chrono::hours(1);
  both.set_far(true);
  CHECK(passes_in(1000) == 1000);
  both.check_all_came();
}

TEST_CASE("frames in the baton keep their places among those of the ring, though handlers reply and refuse") {
  pair_of_parties both(GENERATE(false, true));
  both.begin();
  std::mt19937 random(7);
  constexpr std::array<std::size_t, 8> sizes{8, 8, 8, 24, 56, 57, 300, 1000};
  std::uint32_t passed = 0;
  const auto send = [&](party& from) {
    const std::size_t size = sizes[random() % sizes.size()];
    const std::uint32_t before = from.slots_used();
    if (from.send(size) && size == slot::capacity && from.slots_used() == before) ++passed;
  };
  for (party* each : {&both.one, &both.two}) {
    each->handler = [&, each] {
      if (random() % 4 == 0) send(*each);
      return random() % 8 != 0;
    };
  }
  // Enough for the halves of the turns to wrap.
  for (int step = 0; step < 400'000; ++step) {
    party& actor = random() % 2 == 0 ? both.one : both.two;
    switch (random() % 4) {
      case 0: actor.set_far(random() % 8 != 0); break;
      case 1: actor.poll(); break;
      default: send(actor);
    }
  }
  both.one.handler = both.two.handler = [] { return true; };
  both.check_all_came();
  CHECK(passed > 1000);
  CHECK(both.one.slots_used() > UINT16_MAX);
}

TEST_CASE("no frame overtakes the baton, or is overtaken by it, while both sides run at once") {
  pair_of_parties both(GENERATE(false, true));
  both.begin();
  constexpr std::uint32_t count = 100'000;
  const auto deadline = ucxx::impl::after(std::chrono::seconds(60));
  const auto run = [&](party& self) {
    while (self.taken != count || self.sent != count) {
      if (ucxx::impl::clock::now() > deadline) return;
      self.set_far(true);
      const std::uint32_t before = self.taken;
      while (self.sent < std::min(self.taken + 40, count) && self.send(8) && self.sent % 5 != 0) continue;
      self.poll();
      if (self.taken == before && self.sent >= self.taken + 40) std::this_thread::yield();
    }
  };
  std::thread other(run, std::ref(both.two));
  run(both.one);
  other.join();
  both.check_all_came();
  CHECK(both.one.taken == count);
}

TEST_CASE("a frame in the baton keeps its receiver awake, or wakes it") {
  pair_of_parties both(GENERATE(false, true));
  both.begin();
  REQUIRE(both.two.transport.prepare_sleep() == store_delay);
  REQUIRE(both.one.passes());
  pollfd bell{both.two.transport.descriptor(), POLLIN, 0};
  CHECK(::poll(&bell, 1, 10'000) == 1);
  CHECK(both.two.transport.prepare_sleep() == std::chrono::nanoseconds(0));
  both.check_all_came();
}

TEST_CASE(
    "a frame in the baton arrives after its sender has closed, and after the other connection has gone") {
  // Whichever file has the lower number holds the baton, so both sides get a turn.
  pair_of_parties both(true);
  both.begin();
  party* from = &both.one;
  party* to = &both.two;
  if (GENERATE(false, true)) {
    REQUIRE(from->passes());
    to->poll();
    std::swap(from, to);
  }
  REQUIRE(from->passes());
  to->transport.close(*to->lane);
  from->transport.close(*from->source);
  CHECK_FALSE(from->passes());
  from->transport.close(*from->lane);
  both.check_all_came();
}

TEST_CASE("a lane that is lost, or has outlived the connection that watched its baton, does not pass it") {
  pair_of_parties both(true);
  both.begin();
  if (GENERATE(false, true)) {
    both.one.transport.close(*both.one.source);
    CHECK_FALSE(both.one.passes());
  } else {
    both.one.lane->hang_up();
    CHECK_FALSE(both.one.send());
    both.set_far(true);
    CHECK_FALSE(both.one.send());
  }
  both.check_all_came();
}

TEST_CASE("a worker that has dialed itself does without the baton") {
  party alone;
  alone.dial(alone);
  alone.transport.service(alone);
  for (std::uint32_t round = 1; round < 4; ++round) {
    alone.set_far(true);
    CHECK_FALSE(alone.passes());
    alone.poll();
    CHECK(alone.taken == round);
  }
}

TEST_CASE("a baton that claims more bytes than it has is corrupt") {
  pair_of_parties both(false);
  both.begin();
  const std::size_t size = GENERATE(slot::capacity + 1, UINT16_MAX);
  const std::uint32_t before = both.two.taken;
  producer_of(*both.one.lane).shared().baton.first.word = slot::word_for(both.one.slots_used(), 1, size, 2);
  both.two.poll();
  CHECK(both.two.is_lost);
  CHECK(both.two.taken == before);
}

TEST_CASE("a baton that follows a turn which has passed, or which its sender has not reached, is corrupt") {
  pair_of_parties both(false);
  both.begin();
  const int shift = GENERATE(-1, 3, 30'000);
  const int later_frames = GENERATE(0, 2);
  const std::uint32_t before = both.two.taken;
  REQUIRE(both.one.passes());
  const auto turn = static_cast<std::uint16_t>(static_cast<int>(both.one.slots_used()) + shift);
  producer_of(*both.one.lane).shared().baton.first.word = slot::word_for(turn, 1, slot::capacity, 2);
  for (int frame = 0; frame < later_frames; ++frame) REQUIRE_FALSE(both.one.passes());
  CHECK(both.two.transport.prepare_sleep() == std::chrono::nanoseconds(0));
  both.two.poll();
  CHECK(both.two.is_lost);
  // A turn that the ring could hold shows as wrong only when the ring runs dry.
  if (shift != 3) CHECK(both.two.taken == before);
}

TEST_CASE("a baton that follows a full ring is sound") {
  pair_of_parties both(GENERATE(false, true));
  // Before any frame, so that the ring has all its room. Either side may hold the baton.
  for (party* each : {&both.one, &both.two}) {
    for (std::uint32_t frame = 0; frame < slot_count; ++frame) REQUIRE_FALSE(each->passes());
    REQUIRE_FALSE(each->send());
  }
  both.set_far(true);
  CHECK(both.one.send() != both.two.send());
  both.check_all_came();
}

TEST_CASE("a lane learns from the peer's ring whether its long frames bypass the caches") {
  pair_of_parties both(GENERATE(false, true));
  if (!producer_of(*both.one.lane).tuned().has_chiplets) return support::skip("only an AMD processor looks");
  for (const bool far : {true, false}) {
    producer_of(*both.one.lane).shared().producer_far = far ? 1 : 0;
    for (int frame = 0; frame < 200; ++frame) REQUIRE(both.one.send(slot::capacity));
    both.check_all_came();
    both.two.transport.service(both.two);
    CHECK(both.two.lane->brings_uncached == far);
  }
}
