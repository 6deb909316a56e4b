// What ucxx::ud does on real verbs and no other transport does. verbs/reliability has the protocol's corners.
#include <set>

#include <ucxx/address/codec.hpp>

#include "support/harness.hpp"
#include "support/skip.hpp"

namespace {

using namespace support;
using namespace std::chrono_literals;
using ucxx::errc;
using ucxx::request;
using ucxx::tag;

// A fragment as long as a frame would have to be copied together from its packets.
static_assert(!ucxx::impl::nominal_link<ucxx::ud>().long_frames &&
              ucxx::impl::nominal_link<hosted_tcp>().long_frames);

constexpr setup ud_setup{.name = "ud", .transports = "ud"};

ucxx::config on_port(std::size_t index, ucxx::config chosen = patient()) {
  chosen.net_devices = rdma_ports().at(index);
  return chosen;
}

/// Both sides send all their messages at once. Each must come once, in order and whole.
void exchange(linked& t, std::size_t count) {
  std::minstd_rand random(3);
  std::vector<std::string> data;
  std::array<std::deque<std::string>, 2> got;
  std::vector<request> sends;
  std::array<std::vector<request>, 2> receives;
  for (std::size_t i = 0; i < count; ++i) {
    data.push_back(pattern(random() % (i % 8 == 0 ? 30'000 : 3000), i));
    for (const std::size_t side : {0UL, 1UL}) {
      const endpoint& peer = side == 0 ? t.ab : t.ba;
      receives[side].push_back(peer.recv(ucxx::any_tag, got[side].emplace_back(blank(data[i].size()))));
      sends.push_back(peer.send(tag{i}, std::string(data[i])));
    }
  }
  t.succeed(sends);
  for (const std::size_t side : {0UL, 1UL}) {
    for (std::size_t i = 0; i < count; ++i)
      REQUIRE((t.succeed(receives[side][i]).tag == tag{i} && same(got[side][i], data[i])));
  }
  t.transfer(t.ab, t.b, 1);
  CHECK_FALSE((t.a.peek(ucxx::any_tag) || t.b.peek(ucxx::any_tag)));
}

}  // namespace

TEST_CASE("messages arrive once and in order when the link loses packets") {
  if (!emulated()) return skip(not_emulated);
  for (const int percent : {1, 10}) {
    CAPTURE(percent);
    const packet_loss loss(percent);
    linked t(ud_setup, on_port(0), on_port(1));
    exchange(t, percent == 1 ? 300 : 30);
    // A packet that is lost with none behind it takes the timer.
    for (int round = 0; round < 2 * percent; ++round) t.transfer(t.ab, t.b, 8);
    // NOLINTNEXTLINE(concurrency-mt-unsafe): one thread
    CHECK(std::system("tc -s qdisc show | grep -q 'dropped [1-9]'") == 0);
  }
}

TEST_CASE("packets are cut to the smaller MTU") {
  if (!emulated()) return skip(not_emulated);
  const tampering narrow("ip link set veth1 mtu 600",
                         "ip link set veth1 mtu $(cat /sys/class/net/veth0/mtu)");
  linked t(ud_setup, on_port(0), on_port(1));
  t.transfer(t.ab, t.b, 20'000);
  CHECK((contains(t.ab.describe(), "MTU 512") && contains(t.ba.describe(), "MTU 512")));
  std::string header;
  t.b.on(ucxx::am_id{1}, [&](auto& message) { header = text_of(message.header()); });
  t.succeed(t.ab.send(ucxx::am_id{1}, pattern(8192), pattern(100)));
  t.until([&] { return !header.empty(); });
  CHECK(same(header, pattern(8192)));
  exchange(t, 10);
}

TEST_CASE("one queue pair takes the traffic of all peers, also when they overrun it") {
  const ucxx::config chosen = over(ud_setup, on_port(0, always_eager()));
  worker hub(chosen);
  std::deque<worker> others;
  driver t;
  t.drive(hub);
  std::vector<endpoint> peers;
  std::set<std::string> targets;
  while (others.size() < 6) {
    t.drive(others.emplace_back(chosen));
    t.succeed(peers.emplace_back(others.back().connect(hub.address())).send(tag{0}, {}));
    const std::string text = peers.back().describe();
    const std::size_t at = text.find("to queue pair");
    targets.insert(text.substr(at, text.find(',', at) - at));
    t.succeed(hub.recv(tag{0}, {}));
  }
  CHECK(targets.size() == 1);

  // Six full windows are more than its receive queue holds.
  const std::string data = pattern(300'000);
  std::vector<request> sends;
  sends.reserve(peers.size());
  for (const endpoint& each : peers) sends.push_back(each.send(tag{1}, data));
  for (std::size_t count = 0; count < peers.size(); ++count) {
    std::string got = blank(data.size());
    t.succeed(hub.recv(tag{1}, got));
    CHECK(same(got, data));
  }
  t.succeed(sends);
  peers.clear();
  for (worker& each : others) t.succeed(each.flush());
}

TEST_CASE("a short message is one inline request and its acknowledgement another, nearly all unsignalled") {
  linked t(ud_setup, on_port(0));
  t.transfer(t.ab, t.b, 8);
  const ucxx::verbs_counters before = ucxx::verbs_counts();
  const auto start = now();
  constexpr std::size_t count = 200;
  for (std::size_t round = 0; round < count; ++round) t.transfer(t.ab, t.b, 8);
  const ucxx::verbs_counters after = ucxx::verbs_counts();
  const std::size_t requests = after.send_requests - before.send_requests;
  // A probe and its answer join them whenever an acknowledgement is 2 ms late, at most once in that time.
  const auto probes = static_cast<std::size_t>((now() - start) / 2ms) + 2;
  CHECK(requests >= 2 * count);
  CHECK(requests <= 2 * count + 2 * probes);
  CHECK(after.inline_requests - before.inline_requests == requests);
  CHECK(after.signalled_requests - before.signalled_requests < requests / 16);
}

TEST_CASE("a peer that makes no call for longer than the keepalive timeout is not taken for dead") {
  ucxx::config chosen = on_port(0);
  chosen.keepalive_timeout = 4s;
  ucxx::config other = emulated() ? on_port(1, chosen) : chosen;
  linked t(ud_setup, chosen, other);
  const auto found = ucxx::address_codec<ucxx::address_v1>::unpack(t.b.address());
  ucxx::const_bytes address = found.interfaces[0].interface_address;
  ucxx::impl::ud::queue_address queue;
  REQUIRE(ucxx::impl::ud::take(address, queue));
  if (queue.beacon.port == 0 && !emulated())
    return skip("a kernel answers only for a port with an IP address");

  t.transfer(t.ab, t.b, 8);
  std::string got = blank(8);
  request send = t.ab.send(tag{1}, pattern(8));
  CHECK_FALSE(send.wait_for(5s));
  t.succeed(send);
  t.succeed(t.b.recv(tag{1}, got));
  t.transfer(t.ba, t.a, 8);
}

TEST_CASE("without its kernel's word, a silent peer is lost after the keepalive timeout") {
  if (!emulated()) return skip(not_emulated);
  ucxx::config chosen = patient();
  chosen.keepalive_timeout = 2s;
  chosen.linger = 100ms;
  linked t(ud_setup, on_port(0, chosen), on_port(1, chosen));
  t.transfer(t.ab, t.b, 8);
  const packet_loss cut(100);
  request receive = t.ab.recv(tag{1}, {}, {.deadline = now() + patience});
  const thrown error = thrown_by([&] { receive.wait(); });
  CHECK((error.code == errc::peer_lost && contains(error.what, "UCXX_KEEPALIVE_TIMEOUT")));
  t.first.reset();
}

TEST_CASE("a peer whose goodbyes are lost is lost on its kernel's word") {
  if (!emulated()) return skip(not_emulated);
  ucxx::config chosen = quick();
  chosen.keepalive_timeout = 10min;
  linked t(ud_setup, on_port(0, chosen), on_port(1, chosen));
  t.transfer(t.ab, t.b, 8);
  t.succeed(t.b.flush());
  {
    const packet_loss cut(100);
    t.second.reset();
  }
  CHECK(t.finish(t.ab.send(tag{1}, {})) == errc::peer_lost);
}

/// A bare queue pair that sends to itself.
struct looped_pair {
  ucxx::impl::verbs::port_set ports{{.net_devices = rdma_ports().front()}};
  ucxx::impl::verbs::handle<ibv_ah> route = ports[0].address_handle(ports[0].address());
  ucxx::impl::ud::queue_pair pair{ports[0]};
  ucxx::impl::ud::destination itself{route.get(), pair.number(), pair.key()};
};

TEST_CASE("a queue pair takes no more sends than it has slots until it is polled") {
  looped_pair t;
  // Soft-RoCE would take more, and so hide what overflows the queue of an adapter.
  int taken = 0;
  while (taken < 200 && t.pair.send(t.itself, bytes_of("x"))) ++taken;
  CHECK(taken == 128);
  driver().until([&] {
    t.pair.poll([](ucxx::const_bytes /*packet*/) {});
    return t.pair.send(t.itself, bytes_of("x"));
  });
}

TEST_CASE("a queue pair that has failed starts again under its number") {
  looped_pair t;
  const std::string data = pattern(200);
  for (int round = 0; round < 3; ++round) {
    // More than either queue holds, so that every slot is used again.
    for (int count = 0; count < 300; ++count) {
      std::string got;
      bool sent = false;
      driver().until([&] {
        sent = sent || t.pair.send(t.itself, bytes_of(data));
        t.pair.poll([&](ucxx::const_bytes packet) { got = text_of(packet); });
        return !got.empty();
      });
      REQUIRE(got == data);
    }
    t.pair.fail();
  }
}
