// The two ends of a shared-memory ring.
#include <algorithm>
#include <deque>
#include <memory>
#include <random>
#include <thread>
#include <vector>

#include <ucxx/base/record.hpp>
#include <ucxx/transport/shm/consumer.hpp>
#include <ucxx/transport/shm/producer.hpp>

#include "support/catch.hpp"

namespace {

using namespace ucxx::impl::shm;
using ucxx::impl::processor;

/// Puts both ends of an empty ring where `count` frames, and as many bytes, would have left them.
void fast_forward(producer& out, consumer& in, std::uint32_t count);

/// Four billion frames would take minutes. An explicit instantiation may name private members.
template <auto Slots, auto OutTurn, auto OutBatch, auto OutBytes, auto InCells, auto InBytes>
struct counter_access {
  friend void fast_forward(producer& out, consumer& in, std::uint32_t count) {
    (out.*Slots).*OutTurn = (out.*Slots).*OutBatch = out.*OutBytes = in.*InBytes = count;
    in.*InCells = std::uint64_t{2} * count;
    static_cast<void>(in.release());
  }
};
template struct counter_access<&producer::slots_, &slot_writer::turn_, &slot_writer::next_batch_,
                               &producer::bytes_, &consumer::cells_, &consumer::bytes_>;

/// As if a read of the consumer's counter had just taken that long.
void note_miss(producer& out, ucxx::impl::duration took);

template <auto Note>
struct gauge_access {
  friend void note_miss(producer& out, ucxx::impl::duration took) { (out.*Note)(took); }
};
template struct gauge_access<&producer::note_distance>;

/// As if it had just timed a consumer on another chiplet.
void move_apart(producer& out) {
  for (int reads = 0; reads < 16 && !out.distance().far(); ++reads)
    note_miss(out, std::chrono::microseconds(1));
}

/// Frames that fill a second cell, and that pass one by in each of the other forms.
constexpr std::array<std::size_t, 9> mixed_sizes{8, 8, 8, 40, 8, 100, 8, 1000, 8};

bool is_used(const ucxx::impl::array<std::byte, bulk_size>& area) {
  return std::any_of(area.begin(), area.end(), [](std::byte each) { return each != std::byte{}; });
}

/// Both ends of a ring, and a list of what it should hold.
struct modelled_ring {
  struct expected {
    std::uint8_t id;
    ucxx::const_bytes body;
  };

  explicit modelled_ring(processor kind = ucxx::impl::this_processor())
      : out(*shared, kind), in(*shared, more.get(), kind) {
    for (std::byte& each : noise) each = static_cast<std::byte>(random());
  }

  /// Cuts the frame into its three parts at random.
  bool push(std::size_t size) {
    const expected next{static_cast<std::uint8_t>(random()), std::span(noise).subspan(random() % 256, size)};
    const std::size_t header = random() % (std::min<std::size_t>(size, 80) + 1);
    const std::size_t trailer = random() % (size - header + 1);
    if (!out.push({next.id, next.body.first(header), next.body.subspan(header, size - header - trailer),
                   next.body.last(trailer)})) {
      return false;
    }
    model.push_back(next);
    return true;
  }

  /// Returns whether the producer is to be woken.
  bool pop() {
    consumer::item got{};
    REQUIRE(in.has_frame());
    REQUIRE(in.pop(got) == consumer::state::ready);
    const expected wanted = model.front();
    model.pop_front();
    REQUIRE((got.id == wanted.id && got.body.size() == wanted.body.size()));
    REQUIRE(std::memcmp(got.body.data(), wanted.body.data(), got.body.size()) == 0);
    return in.release();
  }

  [[nodiscard]] std::uint32_t slots_passed() const {
    return static_cast<std::uint32_t>(in.cells_passed() / 2);
  }

  /// Bursts that often fill it. An empty ring must take any frame.
  void churn() {
    for (int burst = 0; burst < 150; ++burst) {
      const std::size_t longest = std::array<std::size_t, 5>{
          cell::capacity + 1, slot::capacity + 1, slot::max_wide + 1, 2000, max_frame}[random() % 5];
      for (std::size_t count = random() % 1500; count > 0 && push(random() % (longest + 1));) --count;
      for (std::size_t count = random() % 1500; count > 0 && !model.empty(); --count) pop();
      REQUIRE(in.has_frame() == !model.empty());
      if (model.empty()) REQUIRE(push(max_frame));
    }
  }

  std::unique_ptr<ring> shared = std::make_unique<ring>();
  std::unique_ptr<annex> more = std::make_unique<annex>();
  producer out;
  consumer in;
  std::deque<expected> model;
  std::mt19937 random{1};
  std::vector<std::byte> noise = std::vector<std::byte>(max_frame + 256);
};

}  // namespace

TEST_CASE("a ring keeps frames of every size whole and in order as it wraps around") {
  modelled_ring tested(GENERATE(processor::other, processor::zen3, processor::zen4, processor::zen5));
  tested.churn();
  CHECK(tested.slots_passed() > 10 * slot_count);
}

TEST_CASE("a busy ring takes up its annex with frames in flight, and then uses every area") {
  modelled_ring tested;
  REQUIRE(tested.push(max_frame));
  CHECK_FALSE(tested.out.merits_annex());
  tested.churn();
  REQUIRE(tested.out.merits_annex());
  REQUIRE_FALSE(tested.model.empty());
  CHECK(std::none_of(tested.more->areas.begin(), tested.more->areas.end(), is_used));
  tested.out.use(*tested.more);
  tested.churn();
  CHECK(std::all_of(tested.more->areas.begin(), tested.more->areas.end(), is_used));
}

TEST_CASE("on Zen 5 a long fragment keeps out of the annex, whatever the length of its header") {
  const bool continued = GENERATE(false, true);
  const std::size_t header = GENERATE(8U, 16U);
  modelled_ring tested(processor::zen5);
  tested.out.use(*tested.more);
  const ucxx::const_bytes body = std::span(tested.noise).first(max_frame);
  // Only just into the second lap: with more readings of the gauge, the consumer could pass for a distant
  // one.
  for (std::uint32_t count = 0; count <= bulk_size / max_frame; ++count) {
    tested.model.push_back({1, body});
    REQUIRE(tested.out.push({1, body.first(header), body.subspan(header), {}, false, continued}));
    tested.pop();
  }
  CHECK(is_used(tested.more->areas[0]) == !continued);
}

TEST_CASE("the gaps and claims between frames harm none that is in flight, and leave room for any frame") {
  modelled_ring tested(GENERATE(processor::zen3, processor::zen4, processor::zen5));
  if (GENERATE(false, true)) tested.out.use(*tested.more);
  for (int round = 0; round < 3000; ++round) {
    const std::size_t longest = tested.random() % 2 == 0 ? 5000 : max_frame;
    for (std::size_t count = tested.random() % 4; count > 0; --count) tested.push(tested.random() % longest);
    if (tested.random() % 2 == 0) tested.out.expect_long_push(max_frame);
    for (std::size_t polls = tested.random() % 8; polls > 0; --polls) tested.out.use_idle_time();
    for (std::size_t count = tested.random() % 4; count > 0 && !tested.model.empty(); --count) tested.pop();
    if (tested.model.empty()) REQUIRE(tested.push(max_frame));
  }
}

TEST_CASE("an idle poll takes only some of a long frame's lines, and later polls take the rest") {
  modelled_ring tested(processor::zen3);
  constexpr std::size_t size = 60'000;
  REQUIRE(tested.push(size));
  tested.pop();
  std::ranges::fill(tested.shared->bulk, std::byte{1});
  const auto lines_taken = [&] {
    return static_cast<std::size_t>(std::ranges::count(tested.shared->bulk, std::byte{}));
  };
  tested.out.use_idle_time();
  CHECK(lines_taken() == 12 * 1024 / 64);
  for (int polls = 0; polls < 20; ++polls) tested.out.use_idle_time();
  CHECK(lines_taken() >= size / 64);
  CHECK(lines_taken() <= size / 64 + 3);
}

TEST_CASE("frames for a distant consumer go around the caches, and harm none beside them") {
  modelled_ring tested(GENERATE(processor::zen3, processor::zen5));
  if (GENERATE(false, true)) tested.out.use(*tested.more);
  for (int round = 0; round < 3000; ++round) {
    move_apart(tested.out);
    tested.push(tested.random() % (round % 3 == 0 ? 1000 : 20000));
    if (tested.random() % 8 == 0) tested.out.use_idle_time();
    for (std::size_t count = tested.random() % 3; count > 0 && !tested.model.empty(); --count) tested.pop();
  }
  while (!tested.model.empty()) tested.pop();
}

TEST_CASE("a producer says in the ring whether its consumer is far, whenever that changes") {
  modelled_ring tested(processor::zen5);
  const auto says_far = [&] { return tested.shared->producer_far != 0; };
  CHECK_FALSE(says_far());
  for (const bool far : {true, false, true}) {
    for (int reads = 0; reads < 16; ++reads) {
      note_miss(tested.out, std::chrono::nanoseconds(far ? 1000 : 25));
      REQUIRE(says_far() == tested.out.distance().far());
    }
    CHECK(says_far() == far);
  }
  // Its own readings, one for each lap of the bulk area, count too. What they find is up to the machine.
  for (int frame = 0; frame < 200; ++frame) {
    REQUIRE(tested.push(max_frame));
    tested.pop();
    REQUIRE(says_far() == tested.out.distance().far());
  }
}

TEST_CASE("a stream of small frames to a distant consumer takes the areas in turn, and arrives whole") {
  const bool distant = GENERATE(false, true);
  modelled_ring tested(processor::zen5);
  tested.out.use(*tested.more);
  if (distant) move_apart(tested.out);
  for (std::uint32_t count = 0; count <= area_count; ++count) REQUIRE(tested.push(300));
  CHECK(std::count_if(tested.more->areas.begin(), tested.more->areas.end(), is_used) ==
        (distant ? area_count - 1 : 0));

  std::size_t refusals = 0;
  for (int round = 0; round < 300; ++round) {
    for (std::size_t count = tested.random() % 200; count > 0; --count) {
      if (distant) move_apart(tested.out);
      refusals += tested.push(tested.random() % 3500) ? 0 : 1;
    }
    for (std::size_t count = tested.random() % 200; count > 0 && !tested.model.empty(); --count) tested.pop();
  }
  while (!tested.model.empty()) tested.pop();
  CHECK(refusals > 0);
}

TEST_CASE("slots that are taken early by stores hold no frame, however full the ring is") {
  modelled_ring tested(processor::zen4);
  const std::size_t longest =
      GENERATE(as<std::size_t>{}, cell::capacity + 4, slot::capacity, slot::max_wide, 1500U);
  std::size_t refusals = 0;
  for (int round = 0; round < 1000; ++round) {
    if (tested.random() % 2 == 0) tested.out.expect_push(8);
    for (std::size_t count = tested.random() % 80; count > 0; --count)
      refusals += tested.push(1 + tested.random() % longest) ? 0 : 1;
    tested.out.use_idle_time();
    for (std::size_t count = tested.random() % 70; count > 0 && !tested.model.empty(); --count) tested.pop();
  }
  while (!tested.model.empty()) tested.pop();
  CHECK(refusals > 100);
}

TEST_CASE("a frame runs on over up to four slots, unless its consumer is an older one") {
  const auto [size, width] = GENERATE(table<std::size_t, std::uint32_t>(
      {{56, 1}, {57, 2}, {120, 2}, {121, 3}, {slot::max_wide, 4}, {slot::max_wide + 1, 0}}));
  const bool is_older = GENERATE(false, true);
  modelled_ring tested;
  if (is_older) tested.shared->takes_wide = 0;
  REQUIRE(tested.push(size));
  consumer::item got{};
  REQUIRE(tested.in.pop(got) == consumer::state::ready);
  CHECK(got.cells == (is_older && width > 1 ? 0 : 2 * width));
  tested.in.unpop(got);
  CHECK(tested.in.cells_passed() == 0);
  tested.pop();
  CHECK_FALSE(tested.in.has_frame());
}

TEST_CASE("on Zen 5 the first frame after a receive runs on over up to eight slots, and no later one does") {
  const auto [size, width] = GENERATE(table<std::size_t, std::uint32_t>(
      {{slot::max_wide + 1, 5}, {slot::max_lone_wide, 8}, {slot::max_lone_wide + 1, 0}}));
  const processor kind = GENERATE(processor::zen4, processor::zen5);
  const bool is_older = GENERATE(false, true);
  modelled_ring tested(kind);
  if (is_older) tested.shared->takes_lone_wide = 0;
  tested.out.expect_push(size);
  REQUIRE((tested.push(size) && tested.push(size)));
  const std::uint32_t first = kind == processor::zen5 && !is_older && width != 0 ? width : 1;
  CHECK(tested.out.slots_used() == first + 1);
  tested.pop();
  tested.pop();
  CHECK_FALSE(tested.in.has_frame());
}

TEST_CASE("a payload that spells the turns of the slots under it never passes for a frame") {
  modelled_ring tested;
  // The second, third and fourth slots' words, each as it would be on this lap or on the next.
  const std::uint32_t laps = GENERATE(range(0U, 8U));
  for (std::uint32_t at = 1; at < 4; ++at) {
    const std::uint64_t word = slot::word_for(at + 1 + (laps >> (at - 1) & 1) * slot_count, 9, 8);
    std::memcpy(&tested.noise[at * sizeof(slot) - sizeof word], &word, sizeof word);
  }
  tested.model.push_back({1, std::span(tested.noise).first(slot::max_wide)});
  // They lie in its payload, behind a tag or not, or one in each of its parts.
  const auto [head, tail] =
      GENERATE(table<std::size_t, std::size_t>({{0, 0}, {8, 0}, {58, 100}, {100, 126}}));
  const ucxx::const_bytes all = tested.model.back().body;
  REQUIRE(tested.out.push({1, all.first(head), all.subspan(head, all.size() - head - tail), all.last(tail)}));
  for (std::uint32_t count = 0; count < 2 * slot_count; ++count) {
    tested.pop();
    REQUIRE_FALSE(tested.in.has_frame());
    REQUIRE(tested.push(slot::capacity));
  }
}

TEST_CASE("two of the shortest frames share a slot, unless their consumer is an older one") {
  const std::size_t size = GENERATE(0U, cell::capacity, cell::capacity + 1);
  const bool is_older = GENERATE(false, true);
  modelled_ring tested;
  if (is_older) tested.shared->takes_halves = 0;
  for (int count = 0; count < 10; ++count) REQUIRE(tested.push(size));
  while (!tested.model.empty()) tested.pop();
  CHECK(tested.slots_passed() == (is_older || size > cell::capacity ? 10 : 5));
}

TEST_CASE("a frame in either cell, or after one that stayed empty, can be put back") {
  modelled_ring tested;
  for (const std::size_t size : mixed_sizes) REQUIRE(tested.push(size));
  while (!tested.model.empty()) {
    consumer::item got{};
    REQUIRE(tested.in.pop(got) == consumer::state::ready);
    tested.in.unpop(got);
    tested.pop();
  }
  CHECK_FALSE(tested.in.has_frame());
}

TEST_CASE("the frames of a ping-pong take a slot each") {
  modelled_ring tested(GENERATE(processor::other, processor::zen4, processor::zen5));
  REQUIRE(tested.push(slot::capacity));
  tested.pop();
  for (std::uint32_t count = 2; count < 10; ++count) {
    tested.out.expect_push(8);
    REQUIRE(tested.push(8));
    tested.pop();
    CHECK(tested.in.cells_passed() == std::uint64_t{2} * count);
  }
}

TEST_CASE("what an earlier payload left in a second cell never passes for a frame") {
  modelled_ring tested;
  for (std::uint32_t turn = 1; turn <= slot_count; ++turn) {
    const std::uint64_t word = slot::word_for(turn + slot_count, 9, 8, slot::half);
    std::memcpy(&tested.noise[cell::capacity], &word, sizeof word);
    tested.model.push_back({1, std::span(tested.noise).first(slot::capacity)});
    REQUIRE(tested.out.push({1, {}, tested.model.back().body}));
    tested.pop();
  }
  for (const std::size_t size : mixed_sizes) {
    REQUIRE(tested.push(size));
    tested.pop();
    REQUIRE_FALSE(tested.in.has_frame());
  }
}

TEST_CASE("a slot is not given back while a frame may still come in its second cell") {
  modelled_ring tested;
  for (std::uint32_t count = 0; count < 2 * slot_count / release_fraction - 1; ++count) {
    REQUIRE(tested.push(8));
    tested.pop();
  }
  for (std::uint32_t count = 0; count <= 2 * slot_count && tested.push(8);) ++count;
  while (!tested.model.empty()) tested.pop();
  CHECK_FALSE(tested.in.has_frame());
}

TEST_CASE("a consumer on another thread misses no second cell, however soon the next slot follows") {
  constexpr std::uint32_t total = 300000;
  const auto shared = std::make_unique<ring>();
  consumer in(*shared);
  const std::jthread sender([&](const std::stop_token& stop) {
    producer out(*shared);
    for (std::uint32_t next = 0; next < total && !stop.stop_requested();) {
      const std::array<std::uint32_t, 8> words{next};
      next += out.push({1, {}, std::as_bytes(std::span(words).first(next % 7 == 0 ? 8 : 2))}) ? 1 : 0;
    }
  });
  std::uint32_t expected = 0;
  const ucxx::impl::time_point limit = ucxx::impl::after(std::chrono::seconds(60));
  for (consumer::item got{}; expected < total;) {
    if (in.pop(got) == consumer::state::ready) {
      if (ucxx::impl::load<std::uint32_t>(got.body) != expected) break;
      ++expected;
      static_cast<void>(in.release());
    } else if (ucxx::impl::clock::now() > limit) {
      break;
    }
  }
  CHECK(expected == total);
}

TEST_CASE("a payload that its owner changes while it is copied leaves no false turn either") {
  const auto shared = std::make_unique<ring>();
  shared->takes_wide = 1;
  constexpr std::uint32_t fake = 2 + slot_count;
  std::array<std::uint64_t, 16> region{};
  const std::jthread owner([&](const std::stop_token& stop) {
    // Relaxed: like the memory under a get, the word orders nothing.
    for (std::uint32_t count = 0; !stop.stop_requested(); ++count)
      std::atomic_ref(region[7]).store(fake + count % 2, std::memory_order_relaxed);
  });
  std::size_t escaped = 0;
  for (int round = 0; round < 200000; ++round) {
    slot_writer fresh(*shared, {});
    fresh.push_wide({1, {}, std::as_bytes(std::span(region))});
    escaped += static_cast<std::uint32_t>(shared->slots[1].first.word.load()) == fake ? 1 : 0;
  }
  CHECK(escaped == 0);
}

TEST_CASE(
    "on AMD, idle time or a long receive moves the next frame away from a lone one, but not from a stream") {
  const bool on_amd = GENERATE(false, true);
  const int frames = GENERATE(1, 20);
  const bool is_idle = GENERATE(false, true);
  CAPTURE(on_amd, frames, is_idle);
  modelled_ring tested(on_amd ? processor::zen3 : processor::other);
  const auto pass_frame = [&] {
    REQUIRE(tested.out.push({1, {}, std::span(tested.noise).first(1024)}));
    consumer::item got{};
    REQUIRE(tested.in.pop(got) == consumer::state::ready);
    return got.body;
  };
  ucxx::const_bytes last;
  for (int count = 0; count < frames; ++count) last = pass_frame();
  for (int count = 0; count < 2; ++count)
    is_idle ? tested.out.use_idle_time() : tested.out.expect_long_push(max_frame);
  CHECK(pass_frame().data() - (last.data() + last.size()) == (on_amd && frames == 1 ? 1024 : 0));
}

TEST_CASE("a closed producer takes no frame, even after idle time") {
  modelled_ring tested(GENERATE(processor::zen3, processor::zen4, processor::zen5));
  REQUIRE(tested.push(1024));
  REQUIRE(tested.push(8));
  tested.out.set_open(false);
  tested.out.use_idle_time();
  CHECK_FALSE(tested.push(8));
  CHECK_FALSE(tested.push(1024));
  tested.out.set_open(true);
  CHECK(tested.push(8));
}

TEST_CASE("a producer keeps to the ring if its consumer has no annex") {
  const auto shared = std::make_unique<ring>();
  producer out(*shared);
  consumer in(*shared);
  fast_forward(out, in, 1U << 30);
  CHECK_FALSE(out.merits_annex());
}

TEST_CASE("a ring goes on when its 32-bit counters overflow") {
  // Early enough for every slot to be written before the turn comes back to 0.
  constexpr std::uint32_t start = 0U - 4 * slot_count;
  modelled_ring tested;
  if (GENERATE(false, true)) tested.out.use(*tested.more);
  fast_forward(tested.out, tested.in, start);
  tested.churn();
  CHECK(tested.slots_passed() < start);
}

TEST_CASE("a run holds only like frames that have been pushed, also where the turn starts again") {
  modelled_ring tested;
  fast_forward(tested.out, tested.in, 0U - 2 * slot_count);
  std::uint32_t slots_in_runs = 0;
  while (tested.slots_passed() + 2 * slot_count < 4 * slot_count) {
    for (std::size_t group = 0; group < 3; ++group) {
      const auto id = static_cast<std::uint8_t>(tested.random() % 2);
      const std::size_t size =
          std::array<std::size_t, 6>{0, cell::capacity, slot::capacity, 112, 168, 224}[tested.random() % 6];
      for (std::size_t left = tested.random() % 20; left > 0; --left) {
        tested.model.push_back({id, std::span(tested.noise).subspan(left, size)});
        REQUIRE(tested.out.push({id, {}, tested.model.back().body}));
      }
    }
    for (consumer::item last{}; tested.in.pop(last) == consumer::state::ready;) {
      tested.model.pop_front();
      if (last.cells == 0) continue;
      const ucxx::frame_run run = tested.in.peek_run(last);
      REQUIRE(run.count <= tested.model.size());
      for (std::uint32_t index = 0; index < run.count; ++index, tested.model.pop_front()) {
        const ucxx::const_bytes body(run.first.data() + index * run.stride, run.first.size());
        REQUIRE((run.id == tested.model.front().id && std::ranges::equal(body, tested.model.front().body)));
      }
      tested.in.skip(last, run.count);
      slots_in_runs += run.count * last.cells / 2;
    }
    REQUIRE(tested.model.empty());
    static_cast<void>(tested.in.release());
  }
  CHECK(slots_in_runs > 2 * slot_count);
}

TEST_CASE("a full ring refuses a frame, and wakes its producer once when there is room") {
  const std::size_t size = GENERATE(0U, slot::capacity, 150U, 8192U, max_frame);
  CAPTURE(size);
  modelled_ring tested;
  for (std::uint32_t count = 0; count <= 2 * slot_count && tested.push(size);) ++count;
  if (size <= slot::capacity) CHECK(tested.model.size() == (size == 0 ? 2 * slot_count : slot_count));
  CHECK(tested.model.size() * size <= bulk_size);
  CHECK_FALSE(tested.out.has_news());

  CHECK(tested.out.request_wake());
  int wakes = 0;
  while (!tested.model.empty()) wakes += tested.pop();
  CHECK(wakes == 1);
  CHECK(tested.out.has_news());
  CHECK(tested.push(size));
}

TEST_CASE("a parked consumer is woken once") {
  const modelled_ring tested;
  CHECK_FALSE(tested.out.must_wake());
  CHECK(tested.in.request_wake());
  CHECK_FALSE(tested.in.request_wake());
  CHECK(tested.out.must_wake());
  CHECK_FALSE(tested.out.must_wake());
}

TEST_CASE("a slot that points outside the ring is corrupt, and one out of turn is not read") {
  const auto state_of = [](std::uint64_t turn, std::uint64_t size, std::uint32_t position,
                           annex* more = nullptr) {
    const auto shared = std::make_unique<ring>();
    std::memcpy(shared->slots[0].first.body(), &position, sizeof position);
    shared->slots[0].first.word = turn | size << 40;
    consumer::item got{};
    return consumer(*shared, more).pop(got);
  };
  CHECK(state_of(1, max_frame, bulk_size - max_frame) == consumer::state::ready);
  CHECK(state_of(1, max_frame, bulk_size - max_frame + 1) == consumer::state::corrupt);
  CHECK(state_of(1, max_frame + 1, 0) == consumer::state::corrupt);
  CHECK(state_of(1, 0xFFFFFF, 0) == consumer::state::corrupt);
  CHECK(state_of(1, 100, UINT32_MAX) == consumer::state::corrupt);
  CHECK(state_of(2, 8, 0) == consumer::state::empty);

  constexpr std::uint32_t half = slot::half << 16;
  CHECK(state_of(1, half | cell::capacity, 0) == consumer::state::ready);
  CHECK(state_of(1, half | (cell::capacity + 1), 0) == consumer::state::corrupt);
  modelled_ring halved;
  REQUIRE(halved.push(8));
  halved.pop();
  for (const std::uint64_t word :
       {slot::word_for(1, 1, 8), slot::word_for(1, 1, cell::capacity + 1, slot::half)}) {
    halved.shared->slots[0].second.word = word;
    consumer::item second{};
    CHECK(halved.in.pop(second) == consumer::state::corrupt);
  }

  constexpr std::uint32_t wide = slot::wide << 16;
  CHECK(state_of(1, wide | slot::max_lone_wide, 0) == consumer::state::ready);
  CHECK(state_of(1, wide | (slot::max_lone_wide + 1), 0) == consumer::state::corrupt);
  CHECK(state_of(1, wide | slot::capacity, 0) == consumer::state::corrupt);
  modelled_ring at_end;
  fast_forward(at_end.out, at_end.in, slot_count - 1);
  at_end.shared->slots[slot_count - 1].first.word = slot::word_for(slot_count, 1, 100, slot::wide);
  consumer::item past_end{};
  CHECK(at_end.in.pop(past_end) == consumer::state::corrupt);

  const auto more = std::make_unique<annex>();
  constexpr std::uint32_t last_area = (area_count - 1) << 16;
  CHECK(state_of(1, last_area | 100, bulk_size - 100, more.get()) == consumer::state::ready);
  CHECK(state_of(1, last_area | 100, bulk_size - 99, more.get()) == consumer::state::corrupt);
  CHECK(state_of(1, last_area | 100, 0) == consumer::state::corrupt);
  CHECK(state_of(1, last_area | 8, 0, more.get()) == consumer::state::corrupt);
  CHECK(state_of(1, area_count << 16 | 100, 0, more.get()) == consumer::state::corrupt);
}
