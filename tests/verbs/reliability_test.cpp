// The protocol of ucxx::ud under every kind of misfortune. It needs no device.
#include <set>
#include <tuple>

#include "support/catch.hpp"
#include "verbs/simulation.hpp"

namespace {

using namespace simulation;
using namespace std::chrono_literals;
using ucxx::send_result;
using kind = ud::packet_kind;

datagram noise(std::minstd_rand& random, std::size_t size) {
  datagram bytes(size);
  std::uint64_t value = random();
  for (std::byte& each : bytes) each = std::byte((value = value * 69069 + 1) >> 24);
  return bytes;
}

ucxx::frame awaited(ucxx::const_bytes body) { return {.id = 7, .payload = body, .awaited = true}; }

/// Frames of all sizes, in three parts, which it sends as fast as they are taken.
struct stream {
  stream(std::minstd_rand& random, std::size_t count) {
    for (const std::size_t size : {0UL, 1UL, 227UL, 228UL, 229UL, 456UL, ud::max_frame})
      frames.emplace_back(0, noise(random, size));
    while (frames.size() < count)
      frames.emplace_back(random(), noise(random, random() % (random() % 16 == 0 ? 5000 : 100)));
  }

  void feed(host& from, transport::connection& over) {
    for (; sent < frames.size(); ++sent) {
      const ucxx::const_bytes body = frames[sent].second;
      const std::size_t third = body.size() / 3;
      const ucxx::frame out{frames[sent].first, body.first(third), body.subspan(third, third),
                            body.subspan(2 * third), sent % 5 != 0};
      if (from.send(over, out) == send_result::retry) return;
    }
  }

  std::vector<std::pair<std::uint8_t, datagram>> frames;
  std::size_t sent = 0;
};

/// Returns how many data packets it took.
std::size_t exchange(pair& net, std::size_t count) {
  transport::connection& ba = net.connect();
  std::minstd_rand random(9);
  stream there(random, count);
  stream back(random, count);
  net.a.frames.clear();
  net.b.frames.clear();
  net.until([&] {
    there.feed(net.a, net.ab);
    back.feed(net.b, ba);
    return there.sent + back.sent == 2 * count && net.ab.confirm() && ba.confirm();
  });
  net.run_for(100ms);
  CHECK((net.b.frames == there.frames));
  CHECK((net.a.frames == back.frames));
  CHECK(net.a.reason.empty());
  CHECK(net.b.reason.empty());
  return net.count(kind::data);
}

datagram packet_of(const ud::header& head, ucxx::const_bytes body) {
  datagram bytes(ucxx::impl::bytes_of(head).begin(), ucxx::impl::bytes_of(head).end());
  bytes.insert(bytes.end(), body.begin(), body.end());
  return bytes;
}

}  // namespace

TEST_CASE("frames arrive once and in order, whatever is lost, repeated, reordered or refused") {
  // Loss, repeats, reordering, a full send queue and a receiver without memory, in percent.
  for (const std::array<unsigned, 5> rates : std::initializer_list<std::array<unsigned, 5>>{
           {}, {1}, {30}, {0, 30}, {0, 0, 50}, {0, 0, 0, 50}, {0, 0, 0, 0, 20}, {10, 10, 10, 10, 10}}) {
    for (const std::uint32_t mtu : {256U, 4096U}) {
      CAPTURE(rates, mtu);
      pair net(mtu);
      std::tie(net.lost, net.repeated, net.reordered, net.without_room, net.b.refused) =
          std::tuple_cat(rates);
      exchange(net, 2000);
      CHECK(net.b.callers.size() == 1);
      CHECK(net.ab.path() == std::to_string(std::min(mtu, 1024U)));
      // The sequence numbers have wrapped around.
      CHECK(std::ranges::any_of(net.log, [](const auto& each) {
        const ud::header head = header_of(each.second);
        return head.kind == kind::data && head.sequence == 10;
      }));
    }
  }
}

TEST_CASE("only what was lost is sent again") {
  std::size_t dropped = 0;
  pair net(256);
  net.drops = [&](const ud::header& head) {
    return net.chance(5) && (head.kind != kind::data || ++dropped != 0);
  };
  const std::size_t packets = exchange(net, 2000);
  std::set<std::pair<std::uint16_t, std::uint32_t>> distinct;
  for (const auto& [to, bytes] : net.log) {
    if (header_of(bytes).kind == kind::data) distinct.emplace(to, header_of(bytes).sequence);
  }
  CHECK(dropped > 50);
  CHECK(packets == distinct.size() + dropped);
}

TEST_CASE("a receiver that pauses gets one window and a few probes") {
  pair net;
  net.connect();
  net.b.paused = true;
  const datagram body(900);
  std::size_t taken = 0;
  while (taken < 1000 && net.a.send(net.ab, awaited(body)) == send_result::posted) ++taken;
  net.run_for(2s);
  CHECK(taken == ud::max_window + 1);
  CHECK(net.count(kind::data) == ud::max_window);
  CHECK(net.count(kind::probe) < 20);
  CHECK(net.a.story.empty());
  net.b.paused = false;
  net.until([&] { return net.a.story == "flushed;"; });
  CHECK((net.b.frames.size() == taken && net.count(kind::data) == taken));
}

TEST_CASE("losses shrink the window to 4 packets, and it grows back to 64") {
  pair net;
  net.connect();
  const datagram body(900);
  const auto window = [&] {
    net.log.clear();
    for (int count = 0; count < 100; ++count) net.a.send(net.ab, awaited(body));
    const std::size_t packets = net.count(kind::data);
    net.until([&] { return net.ab.confirm(); });
    return packets;
  };
  for (int loss = 0; loss < 6; ++loss) {
    net.lost = 100;
    net.a.send(net.ab, awaited(body));
    net.lost = 0;
    net.until([&] { return net.ab.confirm(); });
  }
  CHECK(window() == 4);
  for (int flight = 0; flight < 80; ++flight) window();
  CHECK(window() == 64);
}

TEST_CASE("an acknowledgement of one packet more than was sent is ignored") {
  pair net;
  net.connect();
  net.b.paused = true;
  net.a.send(net.ab, awaited({}));
  net.queues[1].push_back(
      packet_of({.to = net.ab.id(), .expected = ud::first_number + 2, .kind = kind::probe}, {}));
  net.run_for(10ms);
  CHECK(net.a.story.empty());
  net.b.paused = false;
  net.until([&] { return net.a.story == "flushed;"; });
}

TEST_CASE("an awaited frame is pending until it is acknowledged, and any frame until it is confirmed") {
  pair net;
  CHECK(net.a.send(net.ab, awaited({})) == send_result::retry);
  net.connect();
  CHECK(net.ab.confirm());
  net.drops = [](const ud::header& head) { return head.kind == kind::report; };
  CHECK(net.a.send(net.ab, awaited({})) == send_result::posted);
  CHECK(net.a.send(net.ab, {}) == send_result::done);
  CHECK_FALSE(net.ab.confirm());
  net.run_for(100ms);
  CHECK((net.b.frames.size() == 2 && net.a.story.empty()));
  net.drops = [](const ud::header&) { return false; };
  net.until([&] { return !net.a.story.empty(); });
  CHECK(net.a.story == "flushed;confirmed;");
  CHECK((net.ab.confirm() && net.b.frames.size() == 2));
}

TEST_CASE("a dispensable frame is repeated like any other, but holds up no confirmation") {
  pair net;
  net.connect();
  net.a.send(net.ab, {});
  net.lost = 100;
  net.a.send(net.ab, {.dispensable = true});
  net.lost = 0;
  CHECK_FALSE(net.ab.confirm());
  net.until([&] { return net.a.story == "confirmed;"; });
  CHECK((net.ab.confirm() && net.b.frames.size() == 1));
  net.until([&] { return net.b.frames.size() == 2; });
}

TEST_CASE("a burst shares packets, and a sender that never stops still sees its frames flushed") {
  pair net;
  net.connect();
  const datagram body(16);
  for (int count = 0; count < 100; ++count) REQUIRE(net.a.send(net.ab, awaited(body)) == send_result::posted);
  net.until([&] { return net.a.story == "flushed;"; });
  CHECK((net.b.frames.size() == 100 && net.count(kind::data) <= 6));
  net.until([&] {
    static_cast<void>(net.a.send(net.ab, awaited(body)));
    return net.a.story != "flushed;";
  });
}

TEST_CASE("a goodbye makes up for the last acknowledgement, and is noticed at once") {
  for (const int lost_goodbyes : {0, 3, 6}) {
    CAPTURE(lost_goodbyes);
    int goodbyes = 0;  // It outlasts the transports, whose destructors say some.
    pair net;
    transport::connection& ba = net.connect();
    net.drops = [&](const ud::header& head) {
      return head.kind == kind::report || (head.kind == kind::goodbye && ++goodbyes <= lost_goodbyes);
    };
    CHECK(net.a.send(net.ab, awaited({})) == send_result::posted);
    net.until([&] { return net.b.frames.size() == 1; });
    transport::close(ba);
    // Once all its first copies are lost, only a transport that is still there can say it again.
    if (lost_goodbyes < 4) net.b.wire.reset();
    net.run_for(lost_goodbyes < 4 ? 1ms : 50ms);
    CHECK(net.a.story == "flushed;lost;");
    CHECK(net.ab.confirm());
    CHECK(net.a.send(net.ab, {}) == send_result::retry);
  }
}

TEST_CASE("a peer that has missed every goodbye while it was away still gets one, however late") {
  pair net;
  net.verdict = ud::verdict::alive;
  transport::connection& ba = net.connect();
  net.run_for(100ms);
  net.a.paused = true;
  net.drops = [](const ud::header& head) { return head.kind == kind::goodbye; };
  transport::close(ba);
  net.run_for(5 * host::keepalive);
  net.drops = [](const ud::header& /*head*/) { return false; };
  net.a.paused = false;
  net.run_for(host::keepalive);
  CHECK(net.a.story == "lost;");
}

TEST_CASE("what a peer had not taken when it closed is not reported as sent") {
  pair net;
  net.connect();
  CHECK(net.a.send(net.ab, awaited({})) == send_result::posted);
  net.b.wire.reset();
  net.step();
  CHECK(net.a.story == "lost;");
  CHECK_FALSE(net.ab.confirm());
}

TEST_CASE("a dialer hears at once of a peer that goes without having answered") {
  pair net;
  net.b.wire.reset();
  net.step();
  CHECK(net.a.story == "lost;");
}

TEST_CASE("silence for the keepalive timeout loses a peer, unless its host vouches for it") {
  const bool connected = GENERATE(true, false);
  pair net;
  if (connected) net.connect();
  net.b.paused = true;
  SECTION("with no verdict") {
    net.run_for(host::keepalive * 3 / 4);
    CHECK(net.a.story.empty());
    net.run_for(host::keepalive / 2);
    CHECK(net.a.story == "lost;");
    CHECK(net.a.reason.find("UCXX_KEEPALIVE_TIMEOUT") != std::string::npos);
  }
  SECTION("alive") {
    net.verdict = ud::verdict::alive;
    net.run_for(10 * host::keepalive);
    net.b.paused = false;
    exchange(net, 10);
  }
  SECTION("gone") {
    net.verdict = ud::verdict::gone;
    net.run_for(host::keepalive / 2);
    CHECK(net.a.story == "lost;");
  }
}

TEST_CASE("a peer's host is asked after a quarter of a second without an acknowledgement") {
  pair net;
  net.connect();
  net.verdict = ud::verdict::gone;
  net.b.paused = true;
  net.a.send(net.ab, awaited({}));
  net.run_for(200ms);
  CHECK(net.a.story.empty());
  net.run_for(100ms);
  CHECK(net.a.story == "lost;");
}

TEST_CASE("a peer's last acknowledgement counts, though word of its end is read first") {
  pair net;
  net.connect();
  net.verdict = ud::verdict::gone;
  net.a.paused = true;
  net.a.send(net.ab, awaited({}));
  net.until([&] { return !net.b.frames.empty(); });
  for (int count = 0; count < 400; ++count) {
    net.now += 1ms;
    net.a.wire->service(net.a);
  }
  CHECK(net.a.story == "flushed;lost;");
}

TEST_CASE("outages that are each shorter than the keepalive timeout do not add up, nor slow the recovery") {
  const bool only_data = GENERATE(true, false);
  pair net;
  net.connect();
  for (std::size_t outage = 1; outage <= 3; ++outage) {
    net.drops = [=](const ud::header& head) { return !only_data || head.kind == kind::data; };
    net.a.send(net.ab, awaited({}));
    for (const auto end = net.now + host::keepalive / 2 + 300ms; net.now < end;) net.step();
    net.drops = [](const ud::header&) { return false; };
    net.run_for(300ms);
    CHECK(net.b.frames.size() == outage);
  }
  CHECK(net.a.reason.empty());
}

TEST_CASE("a peer that answers but gets no data is lost, unless it only has no room for that") {
  const bool dropped = GENERATE(true, false);
  pair net;
  net.connect();
  if (dropped) net.drops = [](const ud::header& head) { return head.kind == kind::data; };
  net.b.refused = dropped ? 0 : 100;
  const datagram body(900);
  net.a.send(net.ab, {.id = 2, .payload = body});
  net.run_for(host::keepalive * 3 / 4);
  CHECK(net.a.reason.empty());
  net.run_for(host::keepalive);
  CHECK((net.a.reason.find("MTU") != std::string::npos) == dropped);
}

TEST_CASE("a peer that gets no data is lost however seldom its sender polls") {
  const std::chrono::milliseconds step(GENERATE(5, 10, 20, 50));
  const bool is_skewed = GENERATE(false, true);
  pair net;
  net.connect();
  net.drops = [](const ud::header& head) { return head.kind == kind::data; };
  if (is_skewed) net.step(step);
  net.a.send(net.ab, {.id = 2});
  for (const auto end = net.now + 2 * host::keepalive; net.now < end;) net.step(step);
  CHECK(net.a.reason.find("MTU") != std::string::npos);
}

TEST_CASE("idle peers stay connected under loss, and after both have been away") {
  pair net;
  net.connect();
  net.lost = 5;
  net.run_for(5 * host::keepalive);
  net.step(100 * host::keepalive);
  exchange(net, 10);
}

TEST_CASE("only a dialer with the token gets in, and both ends know its rail") {
  pair net;
  net.b.turns_away = true;
  net.connect();
  ucxx::remote_interface way = net.b.way_in();
  way.auxiliary = true;
  way.index = 3;
  const transport::connection& second = net.a.wire->connect(way);
  way.token.back() ^= std::byte{1};
  net.a.wire->connect(way);
  net.run_for(10ms);
  CHECK(net.a.story == "lost;");
  CHECK(net.a.reason.find("did not let this worker in") != std::string::npos);
  REQUIRE(net.b.callers.size() == 2);
  CHECK(net.b.callers[1].first == ucxx::worker_id{1});
  CHECK((second.auxiliary && second.peer_interface == 3));
  CHECK((net.b.callers[1].second->auxiliary && !net.b.callers[0].second->auxiliary));
}

TEST_CASE("a crowd without the token gets a bounded number of refusals, and keeps no dialer out") {
  pair net;
  net.connect();
  ucxx::remote_interface way = net.b.way_in();
  way.token.back() ^= std::byte{1};
  for (int count = 0; count < 100; ++count) net.a.wire->connect(way);
  net.a.wire->connect(net.b.way_in());
  net.until([&] { return net.b.callers.size() == 2; });
  CHECK(net.count(kind::refusal) <= 64);
  net.run_for(host::keepalive / 2);
  CHECK(net.count(kind::refusal) > 64);
  CHECK(net.count(kind::refusal) < 80);
}

TEST_CASE("stale, cut and stray packets change nothing") {
  pair net;
  exchange(net, 50);
  const auto log = net.log;
  for (const auto& [to, bytes] : log) {
    net.queues[to].push_back(bytes);
    net.queues[to].emplace_back(bytes.begin(),
                                bytes.begin() + static_cast<std::ptrdiff_t>(net.random() % 25));
    net.queues[3 - to].push_back(bytes);
    ud::header head = header_of(bytes);
    head.kind = static_cast<kind>(net.random() % 9);
    head.to ^= std::uint64_t{1} << net.random() % 64;
    net.queues[to].push_back(packet_of(head, noise(net.random, net.random() % 200)));
  }
  // It acknowledges what was never sent, and lies far beyond the window.
  net.queues[1].push_back(packet_of(
      {.to = net.ab.id(), .sequence = 5000, .stamp = ud::first_number, .expected = 5000, .kind = kind::data},
      {}));
  net.run_for(100ms);
  CHECK((net.a.frames.size() == 50 && net.b.frames.size() == 50));
  exchange(net, 50);

  // Long after the connection is forgotten, its packets do not bring it back.
  transport::close(net.ab);
  transport::close(net.connect());
  net.run_for(2 * host::keepalive);
  CHECK(net.b.wire->prepare_sleep() == ucxx::impl::forever);
  for (const auto& [to, bytes] : log) net.queues[to].push_back(bytes);
  net.run_for(3 * host::keepalive);
  CHECK((net.b.callers.size() == 1 && net.a.callers.empty() && net.b.frames.size() == 50));
  CHECK(net.a.reason.empty());
  CHECK(net.b.reason.empty());
  CHECK(net.b.wire->prepare_sleep() == ucxx::impl::forever);
}

TEST_CASE("malformed records end their own connection and no other") {
  const datagram overlong = [] {
    datagram bytes(sizeof(ud::record) + 900);
    const ud::record head{900, 1, 1};
    std::memcpy(bytes.data(), &head, sizeof head);
    return bytes;
  }();
  // A cut record, one longer than its packet, and a frame that never ends.
  for (const std::size_t size : {3UL, 100UL, overlong.size()}) {
    pair net;
    net.connect();
    const transport::connection& victim = net.a.wire->connect(net.b.way_in());
    net.until([&] { return net.b.callers.size() == 2; });
    for (std::uint32_t n = 0; n < 40; ++n) {
      net.queues[1].push_back(
          packet_of({.to = victim.id(), .sequence = ud::first_number + n, .kind = kind::data},
                    ucxx::const_bytes(overlong).first(size)));
    }
    net.run_for(10ms);
    CHECK((net.a.story == "lost;" && net.a.frames.empty()));
    CHECK(std::exchange(net.a.reason, {}) == "it sent a malformed packet");
    exchange(net, 10);
  }
}
