// The bytes of each frame, spelled out without the library's headers, and what becomes of a peer that sends
// wrong ones.
#include "support/harness.hpp"

using namespace support;
using ucxx::am_id;
using ucxx::errc;
using ucxx::request;
using ucxx::tag;

namespace {

std::string le(std::uint64_t value, std::size_t width = 8) {
  std::string bytes;
  for (std::size_t i = 0; i < width; ++i) bytes += static_cast<char>(value >> (8 * i));
  return bytes;
}

std::string am_head(unsigned flags, std::size_t header_size) {
  return le(5, 2) + le(flags, 2) + le(header_size, 4);
}

/// Records what `a` and `b` send each other, in fragments of 2048 bytes and by rendezvous from 4000.
struct tapped : linked {
  tapped() : linked(scripted_setup, rendezvous_from(4000)) {
    from_a.records = from_b.records = true;
    // The id of the endpoint at either end of the first pair.
    succeed(ab.write(std::string("x")));
    ep = id_at(from_a, 0);
    from_a.sent.clear();
  }

  /// An id that the oldest unchecked frame introduces. It is opaque, but never 0.
  static std::string id_at(const script& side, std::size_t offset) {
    std::string id = side.sent.at(0).body.substr(offset, 8);
    CHECK(id != le(0));
    return id;
  }

  static void next_is(script& side, unsigned id, const std::string& body) {
    REQUIRE_FALSE(side.sent.empty());
    CHECK(side.sent.front().id == id);
    CHECK(side.sent.front().body == body);
    side.sent.erase(side.sent.begin());
  }

  void tagged(std::size_t size, bool sync, std::size_t capacity = 5000) {
    std::string got = blank(capacity);
    const request receive = b.recv(tag{7}, got);
    succeed(sync ? ab.send_sync(tag{7}, pattern(size)) : ab.send(tag{7}, pattern(size)));
    CHECK(finish(receive) == (capacity < size ? errc::truncated : std::error_code()));
  }

  void check_no_more() const {
    spin();
    CHECK((from_a.sent.empty() && from_b.sent.empty()));
  }

  scripted& from_a = scripted::of(a.id());
  scripted& from_b = scripted::of(b.id());
  std::string ep;
  std::string head = pattern(2048);
  std::string tail = pattern(4000).substr(2048);  ///< With `head`, a rendezvous.
  std::string short_tail = tail.substr(0, 952);   ///< With `head`, an eager message of 3000 bytes.
};

/// A worker with a bystander, and one new peer after another that sends it something wrong.
struct victim : linked {
  victim() : linked(scripted_setup, rendezvous_from(4000)) { drive(culprit); }

  /// `prepare` may start operations of the victim's, and returns the frames. Those operations must fail.
  void check_rejects(const std::string& reason, const std::function<std::vector<frame_copy>()>& prepare) {
    INFO(reason);
    culprit.emplace(over(scripted_setup));
    scripted::of(culprit->id()).accepts = 0;
    to_culprit = b.connect(culprit->address());
    const request from_anyone = b.recv(tag{99}, {});
    request watch = to_culprit->recv(tag{99}, {});
    wire.records = true;
    wire.sent.clear();
    for (const frame_copy& each : prepare()) wire.inject(culprit->id(), each);

    CHECK(finish(watch) == errc::peer_lost);
    const std::string what = thrown_by([&] { watch.wait(); }).what;
    CAPTURE(what);
    CHECK((contains(what, "it broke the protocol") && contains(what, reason)));
    CHECK(finish(pending) == (std::exchange(has_pending, false) ? errc::peer_lost : std::error_code()));
    pending = {};
    CHECK_FALSE(from_anyone.ended());
    transfer(ab, b, 100);
    while (b.probe(ucxx::any_tag)) {
    }
    CHECK(b.counters().unexpected_bytes == 0);
  }

  void check_rejects(const std::string& reason, const std::vector<frame_copy>& frames) {
    CAPTURE(frames.back().id, frames.back().body.size());
    check_rejects(reason, [&] { return frames; });
  }

  /// Keeps an operation, and returns the id at that offset in the last frame that the victim has sent.
  std::string started(request operation, std::size_t offset) {
    pending = std::move(operation);
    has_pending = true;
    b.progress();
    REQUIRE_FALSE(wire.sent.empty());
    return wire.sent.back().body.substr(offset, 8);
  }

  std::optional<worker> culprit;
  std::optional<endpoint> to_culprit;
  scripted& wire = scripted::of(b.id());
  // A worker knows the frames of remote access only once it has a region of its own and one of a peer's.
  ucxx::region own = b.allocate(8);
  ucxx::remote_region attached = ba.attach(a.allocate(8).key());
  request pending;
  bool has_pending = false;
};

std::string rts(const std::string& word, std::uint64_t size, unsigned kind) {
  return word + le(2) + le(1) + le(0) + le(size) + le(kind, 1);
}

}  // namespace

TEST_CASE("the frames of eager messages") {
  tapped t;
  t.tagged(4, false);
  tapped::next_is(t.from_a, 2, le(7) + pattern(4));

  t.tagged(3000, false);
  std::string message = tapped::id_at(t.from_a, 16);
  tapped::next_is(t.from_a, 3, le(7) + le(3000) + message + t.head);
  tapped::next_is(t.from_a, 4, message + le(2048) + t.short_tail);

  t.tagged(4, true);
  std::string send = tapped::id_at(t.from_a, 16);
  tapped::next_is(t.from_a, 6, le(7) + t.ep + send + pattern(4));
  tapped::next_is(t.from_b, 8, send + le(0, 1));

  t.tagged(3000, true, 10);
  message = tapped::id_at(t.from_a, 16);
  send = tapped::id_at(t.from_a, 32);
  tapped::next_is(t.from_a, 7, le(7) + le(3000) + message + t.ep + send + t.head);
  tapped::next_is(t.from_a, 4, message + le(2048) + t.short_tail);
  tapped::next_is(t.from_b, 8, send + le(0, 1));
  t.check_no_more();
}

TEST_CASE("the frames of a rendezvous, taken and declined") {
  tapped t;
  t.tagged(4000, false);
  std::string send = tapped::id_at(t.from_a, 16);
  const std::string receive = tapped::id_at(t.from_b, 8);
  tapped::next_is(t.from_a, 9, le(7) + t.ep + send + le(0) + le(4000) + le(0, 1));
  tapped::next_is(t.from_b, 11, send + receive + le(0) + le(4000) + le(0));
  tapped::next_is(t.from_a, 12, receive + le(0) + t.head);
  tapped::next_is(t.from_a, 12, receive + le(2048) + t.tail);

  t.tagged(4000, false, 10);
  send = tapped::id_at(t.from_a, 16);
  tapped::next_is(t.from_a, 9, le(7) + t.ep + send + le(0) + le(4000) + le(0, 1));
  tapped::next_is(t.from_b, 10, send + le(0, 1) + le(4000));
  t.check_no_more();
}

TEST_CASE("the frames of streams and active messages") {
  tapped t;
  t.succeed(t.ab.write(pattern(3000)));
  tapped::next_is(t.from_a, 15, t.ep + t.head);
  tapped::next_is(t.from_a, 15, t.ep + t.short_tail);

  const std::string header = "hd";
  t.b.on(am_id{5}, [](auto& /*message*/) {});
  t.succeed(t.ab.send(am_id{5}, header, pattern(3)));
  tapped::next_is(t.from_a, 23, am_head(0, 2) + pattern(3) + header);
  t.succeed(t.ab.send(am_id{5}, header, pattern(3), {.reply = true}));
  tapped::next_is(t.from_a, 26, am_head(1, 2) + pattern(3) + header + t.ep);

  t.succeed(t.ab.send(am_id{5}, header, pattern(3000)));
  const std::string message = tapped::id_at(t.from_a, 8 + 2048 + 2);
  tapped::next_is(t.from_a, 24, am_head(0, 2) + t.head + header + message + t.ep + le(3000));
  tapped::next_is(t.from_a, 25, le(2048) + t.short_tail + message + t.ep);

  t.succeed(t.ab.send(am_id{5}, header, pattern(4000)));
  const std::string send = tapped::id_at(t.from_a, 16);
  tapped::next_is(t.from_a, 9, am_head(0, 2) + t.ep + send + le(0) + le(4000) + le(1, 1) + header);
  tapped::next_is(t.from_b, 10, send + le(0, 1) + le(4000));
  t.check_no_more();
}

TEST_CASE("the frames of puts, gets and atomics") {
  tapped t;
  const ucxx::region region = t.b.allocate(4096);
  const ucxx::remote_region remote = t.ab.attach(region.key());
  CHECK(text_of(region.key()).starts_with(blank(9)));
  const auto at = [&](std::uint64_t offset) { return le(region.base() + offset); };

  t.succeed(remote.put(16, pattern(3000)));
  t.succeed(t.ab.flush());
  tapped::next_is(t.from_a, 17, at(16) + t.ep + le(0, 4) + t.head);
  tapped::next_is(t.from_a, 17, at(16 + 2048) + t.ep + le(0, 4) + t.short_tail);
  for (int i = 0; i < 2; ++i) tapped::next_is(t.from_b, 22, t.ep);

  std::string got = blank(3000);
  t.succeed(remote.get(16, got));
  std::string access = tapped::id_at(t.from_a, 24);
  tapped::next_is(t.from_a, 18, at(16) + le(3000) + t.ep + access + le(0, 4));
  tapped::next_is(t.from_b, 19, access + le(0) + t.head);
  tapped::next_is(t.from_b, 19, access + le(2048) + t.short_tail);

  std::array posted{remote.add(0, 6U), remote.bit_and(0, 6U), remote.bit_or(0, 6U), remote.bit_xor(0, 6U)};
  t.succeed(t.ab.flush());
  for (std::size_t op = 0; op < posted.size(); ++op) {
    tapped::next_is(t.from_a, 20, at(0) + t.ep + le(0) + le(4, 1) + le(op, 1) + le(6, 4));
    tapped::next_is(t.from_b, 22, t.ep);
  }

  std::uint64_t old = 0;
  t.succeed(remote.swap(8, 11, old));
  access = tapped::id_at(t.from_a, 16);
  tapped::next_is(t.from_a, 20, at(8) + t.ep + access + le(8, 1) + le(4, 1) + le(11));
  tapped::next_is(t.from_b, 21, access + le(0));
  t.succeed(remote.compare_swap(8, 11U, 12U));
  access = tapped::id_at(t.from_a, 16);
  tapped::next_is(t.from_a, 20, at(8) + t.ep + access + le(4, 1) + le(5, 1) + le(11, 4) + le(12, 4));
  tapped::next_is(t.from_b, 21, access + le(11, 4));
  t.check_no_more();
}

TEST_CASE("a frame that is cut short, or of an unknown id, fails its sender alone") {
  constexpr std::array<std::pair<unsigned, std::size_t>, 29> least_sizes{
      {{2, 8},   {3, 24},  {4, 16},  {6, 24},  {7, 40},  {8, 9},   {9, 41},  {10, 9}, {11, 40}, {12, 16},
       {15, 8},  {16, 17}, {17, 20}, {18, 36}, {19, 16}, {20, 26}, {21, 8},  {22, 8}, {23, 8},  {24, 32},
       {25, 24}, {26, 16}, {64, 40}, {65, 1},  {66, 17}, {67, 8},  {68, 16}, {69, 8}, {70, 16}}};
  victim t;
  for (const auto& [id, least] : least_sizes) {
    for (const std::size_t size : {0UL, least - 1})
      t.check_rejects("shorter than its header", {frame_copy{id, blank(size)}});
  }
  for (const unsigned id : {0U, 1U, 5U, 13U, 27U, 63U, 71U, 128U, 255U})
    t.check_rejects("do not know", {frame_copy{id, blank(64)}});
}

TEST_CASE("a frame that contradicts itself, or those before it, fails its sender alone") {
  victim t;
  const frame_copy first{3, le(7) + le(8) + le(1) + "abcd"};
  const frame_copy am_first{24, am_head(0, 0) + "abcd" + le(1) + le(2) + le(8)};
  const auto atomic = [](std::uint64_t address, unsigned width, unsigned op) {
    return frame_copy{20, le(address) + le(2) + le(0) + le(width, 1) + le(op, 1) + le(1)};
  };
  const std::vector<std::pair<std::string, std::vector<frame_copy>>> cases{
      {"past the end", {{3, le(7) + le(2) + le(1) + "abcd"}}},
      {"past the end", {first, {4, le(1) + le(4) + "abcde"}}},
      {"out of order", {first, {4, le(1) + le(3) + "a"}}},
      {"no message", {first, {4, le(2) + le(4) + "a"}}},
      {"no message", {{67, le(1)}}},
      {"names no request", {{6, le(7) + le(2) + le(0)}}},
      {"names no request", {{7, le(7) + le(8) + le(1) + le(2) + le(0)}}},
      {"unknown kind", {{9, rts(le(7), 8, 2)}}},
      {"unknown kind", {{66, le(7) + le(1) + le(9, 1)}}},
      {"shorter", {{9, rts(am_head(0, 1), 8, 1)}}},
      {"shorter", {{23, am_head(0, 3) + "ab"}}},
      {"shorter", {{26, am_head(1, 3) + "ab" + le(2)}}},
      {"cannot exist", {{26, am_head(1, 0) + le(8)}}},
      {"past the end", {{24, am_head(0, 0) + "abcd" + le(1) + le(2) + le(3)}}},
      {"impossibly long", {{24, am_head(0, 4) + "abcd" + le(1) + le(2) + le(UINT64_MAX)}}},
      {"out of order", {am_first, {25, le(5) + "a" + le(1) + le(2)}}},
      {"no message", {{25, le(0) + "a" + le(1) + le(2)}}},
      {"cannot exist", {{15, le(0) + "a"}}},
      {"cannot exist", {{69, le(3)}}},
      {"get is malformed", {{18, le(4096) + le(8) + le(2) + le(0) + le(0, 4)}}},
      {"atomic operation is malformed", {atomic(4096, 2, 0)}},
      {"atomic operation is malformed", {atomic(4096, 8, 6)}},
      {"atomic operation is malformed", {atomic(4100, 8, 0)}},
      {"shorter", {atomic(4096, 8, 5)}},
      {"never sent", {{22, le(2)}}},
      {"never sent", {{70, le(2) + le(0)}}},
  };
  for (const auto& [reason, frames] : cases) t.check_rejects(reason, frames);
  for (const unsigned id : {8U, 10U, 11U, 12U, 16U, 19U, 21U, 64U, 70U})
    t.check_rejects("does not expect it", {frame_copy{id, le(12'345) + le(12'345) + blank(32)}});
}

TEST_CASE("an answer that does not fit its request fails its sender alone") {
  victim t;
  std::string got = blank(8);
  const auto offered = [&] { return t.started(t.to_culprit->send(tag{7}, pattern(4000)), 16); };
  const auto invited = [&] {
    t.wire.inject(t.culprit->id(), {9, rts(le(7), 8, 0)});
    return t.started(t.b.recv(tag{7}, got), 8);
  };
  const auto getting = [&] {
    return t.started(t.to_culprit->attach(t.culprit->allocate(8).key()).get(0, got), 24);
  };
  const auto rejects = [&](const char* reason, unsigned id, const auto& name, const std::string& rest) {
    t.check_rejects(reason, [&] { return std::vector<frame_copy>{{id, name() + rest}}; });
  };
  rejects("does not expect it", 8, offered, le(0, 1));
  rejects("part of a message", 11, offered, le(1) + le(0) + le(4001) + le(0));
  rejects("part of a message", 11, offered, le(1) + le(0) + le(4000) + le(1));
  rejects("split copy is malformed", 64, offered, le(1) + le(8) + le(64) + le(0));
  rejects("outside its message", 12, invited, le(0) + pattern(9));
  rejects("outside its message", 12, invited, le(UINT64_MAX) + pattern(2));
  rejects("part of a message", 16, invited, le(0, 1) + le(7));
  rejects("past the end", 19, getting, le(0) + pattern(9));
  rejects("out of order", 19, getting, le(1) + pattern(1));
  rejects("answered like an atomic", 21, getting, pattern(8));
  CHECK(got == blank(8));

  // Nor may one peer answer for another.
  request send = t.ba.send_sync(tag{7}, {});
  const std::string id = t.wire.sent.back().body.substr(16, 8);
  t.check_rejects("does not expect it", {frame_copy{8, id + le(0, 1)}});
  CHECK_FALSE(send.ended());
  t.succeed(t.a.recv(tag{7}, {}));
  t.succeed(send);
}

TEST_CASE("a sender that says it wrote a buffer it was never shown fails alone") {
  victim t;
  std::string got = blank(8);
  t.check_rejects("was not offered", [&] {
    t.wire.inject(t.culprit->id(), {9, rts(le(7), 8, 0)});
    return std::vector<frame_copy>{{16, t.started(t.b.recv(tag{7}, got), 8) + le(0, 1) + le(8)}};
  });
}
