// Which transport and which protocol carry a message, including a user's own.
#include <thread>

#include "support/harness.hpp"
#include "support/skip.hpp"

using namespace support;
using ucxx::errc;
using ucxx::request;
using ucxx::tag;

namespace {

using two_lanes = ucxx::worker<distant, scripted>;

/// Sends the sizes from 300 to 399 back to front, behind a frame that only announces them.
struct mirrored {
  static constexpr std::uint8_t frame_id = 200;

  static constexpr void bid(ucxx::selection& request) {
    request.add({.name = "mirrored", .cost = {300, 399, {.local_cpu = {1e-9, 0}}}});
  }

  static bool send(ucxx::outgoing& message) {
    if (message.frames_sent() == 0 && !message.send({})) return false;
    const std::vector<std::byte> reversed(message.data().rbegin(), message.data().rend());
    const tag label = message.tag();
    return message.send(std::as_bytes(std::span(&label, 1)), reversed);
  }

  static void receive(ucxx::incoming& arrived) {
    const ucxx::const_bytes body = arrived.body();
    if (body.empty()) return;
    if (body.size() < sizeof(tag)) ucxx::incoming::reject("a mirrored frame has no tag");
    std::uint64_t label = 0;
    std::memcpy(&label, body.data(), sizeof label);
    arrived.deliver(tag{label}, std::vector<std::byte>(body.rbegin(), body.rend() - sizeof label));
  }
};

/// Sends a message of 400 bytes in frames that are too long.
struct oversized : mirrored {
  static constexpr std::uint8_t frame_id = 201;

  static constexpr void bid(ucxx::selection& request) {
    request.add({.name = "oversized", .cost = {400, 400, {.local_cpu = {1e-9, 0}}}});
  }

  static bool send(ucxx::outgoing& message) {
    const std::vector<std::byte> frame(message.max_frame() + 1);
    while (message.frames_sent() < 2) {
      if (!message.send(frame)) return false;
    }
    return true;
  }
};

/// Throws for a message of 401 bytes.
struct throwing : mirrored {
  static constexpr std::uint8_t frame_id = 202;

  static constexpr void bid(ucxx::selection& request) {
    request.add({.name = "throwing", .cost = {401, 401, {.local_cpu = {1e-9, 0}}}});
  }

  static bool send(ucxx::outgoing& /*message*/) { throw std::runtime_error("it cannot be compressed"); }
};

struct faulty_traits {
  using protocols = ucxx::protocol_list<oversized, throwing>;
};

struct mirrored_traits {
  using protocols = ucxx::protocol_list<mirrored>;
};

using own_stack = ucxx::basic_worker<mirrored_traits, scripted>;

std::vector<unsigned> take_ids(script& of) {
  std::vector<unsigned> ids;
  for (const frame_copy& each : std::exchange(of.sent, {})) ids.push_back(each.id);
  return ids;
}

/// The ids of the frames that a sender puts on the wire, by the name of the protocol.
struct frame_ids {
  unsigned only;
  unsigned first;
  unsigned middle;

  [[nodiscard]] std::vector<unsigned> of(std::string_view protocol, std::size_t size) const {
    const std::size_t fragments = (size - 1) / scripted::attributes.segment_size + 1;
    if (protocol == "short" || protocol == "eager") return {only};
    std::vector<unsigned> ids(fragments, protocol == "rendezvous" ? 12 : middle);
    if (protocol == "rendezvous") ids.insert(ids.begin(), 9);
    if (protocol == "eager multi") ids.front() = first;
    return ids;
  }
};

/// At both ends of each range; the last range has no end.
void check_boundaries(const ucxx::threshold_table& table, frame_ids ids,
                      const std::function<void(linked&, std::size_t)>& transfer) {
  ucxx::config chosen = quick();
  chosen.address_version = ucxx::address_v1;  // Its attributes are all but exact.
  linked t(scripted_setup, chosen);
  script& wire = scripted::of(t.a.id());
  wire.records = true;
  REQUIRE(table.size() > 1);
  std::size_t first = 0;
  for (const ucxx::threshold_table::entry& range : table) {
    for (const std::size_t size : {first, range.last == ucxx::max_message_size ? 4 * first : range.last}) {
      CAPTURE(size, std::string(range.name));
      transfer(t, size);
      CHECK(take_ids(wire) == ids.of(range.name, size));
    }
    first = range.last + 1;
  }
}

}  // namespace

TEST_CASE("the lane with the better score carries the traffic, and describe says why the other lost") {
  for (const auto version : {ucxx::address_v1, ucxx::address_v2}) {
    for (const bool unified : {false, true}) {
      ucxx::config chosen = quick();
      chosen.address_version = version;
      chosen.unified_mode = unified;
      two_lanes a(chosen);
      two_lanes b(chosen);
      driver t;
      t.drive(a);
      t.drive(b);
      scripted::of(a.id()).records = distant::of(a.id()).records = true;
      const two_lanes::endpoint ab = a.connect(b.address());
      t.succeed(ab.send(tag{1}, {}));
      t.succeed(b.recv(tag{1}, {}));
      CHECK((scripted::of(a.id()).sent.size() == 1 && distant::of(a.id()).sent.empty()));
      for (const std::string& text : {ab.describe(), b.connect(a.address()).describe()}) {
        CAPTURE(text);
        CHECK((contains(text, "lane: scripted") && contains(text, "not distant: its score is")));
      }
    }
  }
}

TEST_CASE("the worse lane serves a peer that lacks the better, and with neither the peer is unreachable") {
  two_lanes a(quick());
  two_lanes b(over({.transports = "distant"}));
  const std::string text = a.connect(b.address()).describe();
  CHECK((contains(text, "lane: distant") && contains(text, "not scripted: the peer does not have it")));

  const two_lanes c(over({.transports = "^distant"}));
  const thrown error = thrown_by([&] { static_cast<void>(b.connect(c.address())); });
  CHECK(error.code == errc::unreachable);
  CHECK(contains(error.what, "distant: the peer does not have it; scripted: UCXX_TLS leaves it out"));
}

TEST_CASE("a mixed stack reaches each peer by the best transport that they share") {
  worker hub(quick());
  driver t;
  t.drive(hub);
  std::deque<worker> others;
  for (const std::string lane : {"self", "shm", "scripted"}) {
    worker& peer = lane == "self" ? hub : others.emplace_back(over({.transports = lane.c_str()}));
    t.drive(peer);
    const endpoint out = hub.connect(peer.address());
    CHECK(contains(out.describe(), "lane: " + lane));
    for (const std::size_t size : {8UL, 8UL, 300'000UL}) {
      std::string got = blank(size);
      request send = out.send(tag{1}, pattern(size));
      t.succeed(peer.recv(tag{1}, got));
      t.succeed(send);
      CHECK(same(got, pattern(size)));
    }
  }
}

TEST_CASE("the table of thresholds drives each send") {
  using ucxx::op;
  const auto tagged = [](bool sync) {
    return [sync](linked& t, std::size_t size) {
      std::string got = blank(size);
      request send = sync ? t.ab.send_sync(tag{1}, pattern(size)) : t.ab.send(tag{1}, pattern(size));
      t.succeed(t.b.recv(tag{1}, got));
      t.succeed(send);
    };
  };
  check_boundaries(ucxx::thresholds<op::tag_send, scripted>, {2, 3, 4}, tagged(false));
  check_boundaries(ucxx::thresholds<op::tag_send_sync, scripted>, {6, 7, 4}, tagged(true));
  check_boundaries(ucxx::thresholds<op::am_send, scripted>, {23, 24, 25}, [](linked& t, std::size_t size) {
    std::string got = blank(size);
    std::optional<request> receive;
    t.b.on(ucxx::am_id{1}, [&](auto& message) { receive = message.receive(got); });
    t.succeed(t.ab.send(ucxx::am_id{1}, {}, pattern(size)));
    t.until([&] { return receive.has_value(); });
    t.succeed(*receive);
  });
}

TEST_CASE("a receiver amid streams both ways fetches a long message itself, and otherwise takes frames") {
  const bool both_ways = GENERATE(false, true);
  const bool favours_frames = GENERATE(false, true);
  linked t(setups[1], patient(preferring_frames()));
  t.transfer(t.ab, t.b, 1);
  t.transfer(t.ba, t.a, 1);
  ucxx::impl::engine& receiver = ucxx::impl::request_access::engine_of(t.ba.flush());
  receiver.peers.find(t.a.id())->lane.connection->favours_frames = favours_frames;
  const std::string data = pattern((std::size_t{8} << 20) + 77);
  std::string at_a = blank(data.size());
  std::string at_b = blank(data.size());
  std::vector<request> all;
  const request next = t.b.recv(tag{3}, {});
  if (both_ways) all.push_back(t.ba.send(tag{2}, data));
  all.push_back(t.ab.send(tag{1}, data));
  t.succeed(t.b.recv(tag{1}, at_b));
  CHECK(t.b.counters().rendezvous_get == (both_ways && !favours_frames ? 1U : 0U));
  if (both_ways) all.push_back(t.a.recv(tag{2}, at_a));
  t.succeed(all);
  CHECK(same(at_b, data));
}

TEST_CASE("a long message comes from the front in frames, and from the back once its sender has left off") {
  linked t(setups[1], patient(preferring_frames()));
  t.transfer(t.ab, t.b, 1);
  const std::string data = pattern((std::size_t{4} << 20) + 77);
  std::string got = blank(data.size());
  request receive = t.b.recv(tag{1}, got);
  request send = t.ab.send(tag{1}, data);
  ucxx::impl::engine& receiver = ucxx::impl::request_access::engine_of(receive);
  // One poll each, as the receiver's second might already find its patience at an end.
  receiver.poll();
  t.a.progress();
  receiver.poll();
  CHECK(same(got.substr(0, 32768), data.substr(0, 32768)));
  CHECK(same(got.substr(data.size() - 77), blank(77)));
  REQUIRE(receive.wait_for(patience));
  CHECK(same(got, data));
  t.succeed(send);
}

TEST_CASE("a sender is taken for stalled only while it neither sends frames nor has room for its peer's") {
  const std::string sender_does = GENERATE("nothing", "send", "receive");
  CAPTURE(sender_does);
  linked t(setups[1], patient(preferring_frames()));
  t.transfer(t.ab, t.b, 1);
  t.transfer(t.ba, t.a, 1);
  const std::string data = pattern((std::size_t{4} << 20) + 77);
  std::string at_a = blank(data.size());
  std::string at_b = blank(data.size());
  std::vector<request> others;
  others.push_back(t.ab.send(tag{1}, data));
  others.push_back(t.ba.send(tag{2}, data));
  t.until([&] { return t.b.peek(tag{1}) && t.a.peek(tag{2}); });

  request receive = t.b.recv(tag{1}, at_b);
  ucxx::impl::engine& receiver = ucxx::impl::request_access::engine_of(receive);
  receiver.poll();
  std::this_thread::sleep_for(std::chrono::milliseconds(1));  // Far beyond the receiver's patience.
  if (sender_does == "send") t.a.progress();
  if (sender_does == "receive") others.push_back(t.a.recv(tag{2}, at_a));
  receiver.poll();
  const bool has_read_the_back = !same(at_b.substr(data.size() - 77), blank(77));
  CHECK(has_read_the_back == (sender_does == "nothing"));
  const ucxx::impl::peer& sender = *receiver.peers.find(t.a.id());
  CHECK(sender.seems_away == has_read_the_back);

  // A frame that finds no room is no sign of life.
  REQUIRE(receive.wait_for(patience));
  if (sender_does != "receive") others.push_back(t.a.recv(tag{2}, at_a));
  t.succeed(others);
  CHECK((same(at_a, data) && same(at_b, data)));

  request next = t.b.recv(tag{1}, at_b);
  others.push_back(t.ab.send(tag{1}, data));
  t.until([&] { return !sender.seems_away; });
  t.succeed(next);
  t.succeed(others);
}

TEST_CASE("a burst that overflows the cache arrives whole, at any alignment") {
  linked t(setups[1], patient());
  constexpr std::size_t count = 52;
  constexpr std::size_t size = (256 << 10) + 77;
  const std::string data = pattern(count * size);
  std::string got = blank(data.size());
  std::vector<request> all;
  for (std::size_t at = 0; at < data.size(); at += size) {
    all.push_back(t.b.recv(tag{1}, std::span(got).subspan(at, size)));
    all.push_back(t.ab.send(tag{1}, std::span(data).subspan(at, size)));
  }
  t.succeed(all);
  CHECK(same(got, data));
}

TEST_CASE("over shm, a lone message goes in four fragments, and one that follows it at once in long ones") {
  linked t(setups[1], patient(always_eager()));
  t.transfer(t.ab, t.b, 1);
  const std::string data = pattern(GENERATE(40000U, 60000U));
  t.a.progress();
  const request lone = t.ab.send(tag{1}, data);
  const request next = t.ab.send(tag{1}, data);
  t.until([&] { return t.b.counters().unexpected_eager == 2; });
  t.spin();
  CHECK(t.b.counters().unexpected_fragments == 3 + 1);
  for (int count = 0; count < 2; ++count) {
    std::string got = blank(data.size());
    t.succeed(t.b.recv(tag{1}, got));
    CHECK(same(got, data));
  }
}

TEST_CASE("a poll returns with the last fragment of the last receive, and leaves the next message expected") {
  linked t(setups[1], patient(always_eager()));
  t.transfer(t.ab, t.b, 1);
  const std::string data = pattern(20000);
  std::string got = blank(data.size());
  request receive = t.b.recv(tag{1}, got);
  const request first = t.ab.send(tag{1}, data);
  const request second = t.ab.send(tag{1}, data);
  const std::uint64_t unexpected = t.b.counters().unexpected_eager;
  receive.wait();
  t.b.recv(tag{1}, got).wait();
  CHECK(t.b.counters().unexpected_eager == unexpected);
}

TEST_CASE("a worker writes to the annexes of only a few rings, and passes one on when its peer has gone") {
  if (!ucxx::impl::is_amd()) return skip("only on AMD processors does a connection have an annex");
  linked t(setups[1], patient(always_eager()));
  std::array<std::optional<worker>, 6> peers;
  std::vector<endpoint> links;
  for (std::optional<worker>& each : peers) {
    t.drive(each);
    links.push_back(t.a.connect(each.emplace(over(t.how)).address()));
  }
  const auto uses_annex = [&](std::size_t index) {
    for (int round = 0; round < 3; ++round) t.transfer(links[index], *peers[index], std::size_t{3} << 20);
    const ucxx::impl::peer& state =
        *ucxx::impl::request_access::engine_of(t.a.flush()).peers.find(links[index].id());
    return static_cast<const ucxx::shm::connection*>(state.lane.connection)->uses_annex();
  };
  for (std::size_t index = 0; index < peers.size(); ++index) CHECK(uses_annex(index) == (index < 4));
  peers[0].reset();
  std::string never = blank(1);
  CHECK(t.finish(links[0].recv(tag{1}, never)) == errc::peer_lost);
  CHECK(uses_annex(4) != uses_annex(5));
}

TEST_CASE("the fast-completion hint has a rendezvous threshold of its own") {
  ucxx::config chosen = quick();
  chosen.fast_completion_threshold = 100;
  each_setup(chosen, [](linked& t) {
    std::string got = blank(100);
    for (const bool hint : {false, true}) {
      request send = t.ab.send(tag{1}, pattern(100), {.fast_completion = hint});
      t.succeed(t.b.recv(tag{1}, got));
      t.succeed(send);
      CHECK(t.a.counters().sent_rendezvous == (hint ? 1 : 0));
    }
  });
}

TEST_CASE("a user's protocol carries the sizes that it wins, in order with the others") {
  constexpr const auto& table = ucxx::thresholds<ucxx::op::tag_send, scripted, mirrored_traits>;
  static_assert(table.find(300).name == "mirrored" && table.find(400).name != "mirrored");

  own_stack a(quick());
  own_stack b(quick());
  driver t;
  t.drive(a);
  t.drive(b);
  const own_stack::endpoint ab = a.connect(b.address());
  CHECK(contains(ab.describe(), "mirrored"));
  script& wire = scripted::of(a.id());
  wire.records = true;
  wire.accepts = 2;  // It stalls between the two frames of a message.
  const std::array sizes{299UL, 300UL, 399UL, 400UL};
  for (const std::size_t size : sizes) ab.send(tag{size}, pattern(size)).detach();
  t.spin();
  wire.accepts = script::unlimited;
  for (const std::size_t size : sizes) {
    std::string got = blank(size);
    CHECK(t.succeed(b.recv(ucxx::any_tag, got)).tag == tag{size});
    CHECK(same(got, pattern(size)));
  }
  CHECK(take_ids(wire) == std::vector<unsigned>{2, 200, 200, 200, 200, 2});

  request receive = b.connect(a.address()).recv(tag{1}, {});
  scripted::of(b.id()).inject(a.id(), {200, "abc"});
  CHECK(t.finish(receive) == errc::peer_lost);
  CHECK(contains(thrown_by([&] { receive.wait(); }).what, "a mirrored frame has no tag"));
}

TEST_CASE("a frame that is too long, or an exception, ends the send of a protocol of the user's") {
  ucxx::basic_worker<faulty_traits, ucxx::self> own(over(setups[0]));
  CHECK(own.connect(own.address()).send(tag{1}, pattern(400)).error() == ucxx::errc::out_of_range);
  CHECK(own.connect(own.address()).send(tag{1}, pattern(401)).error() == ucxx::errc::pack_failed);
}
