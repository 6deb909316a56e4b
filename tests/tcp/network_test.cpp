// Choosing among a peer's addresses. These run under on-two-hosts, which describes the network.
#include <fstream>
#include <future>

#include "tcp/support.hpp"

using namespace support;
using namespace tcp_tests;

namespace {

ucxx::config on(const char* devices) {
  ucxx::config chosen = patient();
  chosen.net_devices = devices;
  chosen.keepalive_timeout = std::chrono::seconds(2);
  return chosen;
}

/// `a` is on the first host, and `b` on the second.
linked apart(const char* for_a, const char* for_b, const setup& how = plain_tcp) {
  REQUIRE(hosts().size() == 2);
  next_host = 0;
  return {how, on(for_a), on(for_b)};
}

// NOLINTNEXTLINE(concurrency-mt-unsafe)
void run(const char* command) { REQUIRE(std::system(command) == 0); }

}  // namespace

TEST_CASE("UCXX_NET_DEVICES chooses the wire, IPv4 or IPv6") {
  for (const auto& [devices, place] : {std::pair("wire4", "to 10.4.0.2:"),
                                       {"wire6", "to [fd06::2]:"},
                                       {"^dead0, ^wire4", "to [fd06::2]:"}}) {
    linked t = apart(devices, "all");
    t.transfer(t.ab, t.b, 3000000);
    t.transfer(t.ba, t.a, 3000000);
    CHECK(contains(t.ab.describe(), place));
  }
}

TEST_CASE(
    "neither a bridge that both hosts have nor an address that drops everything keeps a peer out of reach") {
  ucxx::config dialer = on("all");
  dialer.keepalive_timeout = std::chrono::minutes(10);  // So that no attempt ends by running out of time.
  next_host = 0;
  linked t(plain_tcp, dialer, on("bridge0,dead0,wire6"));
  t.transfer(t.ab, t.b, 3000000);
  CHECK(contains(t.ab.describe(), "to [fd06::2]:"));
}

TEST_CASE("long messages are striped over two devices, and a third that drops everything costs nothing") {
  const auto sent_by = [](const std::string& device) {
    enter(0);
    std::ifstream table("/proc/thread-self/net/dev");
    std::string word;
    while (table >> word && word != device + ":") {
    }
    std::uint64_t bytes = 0;
    for (int column = 0; column < 9; ++column) table >> bytes;
    return bytes;
  };
  for (const ucxx::threshold from : {ucxx::threshold(ucxx::threshold::infinite), ucxx::threshold(1000)}) {
    ucxx::config chosen = rendezvous_from(from, on("wire4,wire6,dead0"));
    chosen.max_rendezvous_rails = chosen.max_eager_rails = 3;
    next_host = 0;
    linked t(plain_tcp, chosen);
    t.transfer(t.ab, t.b, 3000000);
    t.until([&] { return contains(t.ab.describe(), "rail:"); });
    const std::array before{sent_by("wire4"), sent_by("wire6")};
    for (int round = 0; round < 4; ++round) t.transfer(t.ab, t.b, 10000000);
    t.succeed(t.ab.flush());
    CHECK(sent_by("wire4") - before[0] > 18000000);
    CHECK(sent_by("wire6") - before[1] > 18000000);
    t.transfer(t.ba, t.a, 10000000);
  }
}

TEST_CASE("what was sent to an address where another program answers goes again to the next") {
  linked t = apart("all", "dead0,wire4");
  // The first host takes over the dead address, and something there listens at the very port.
  enter(0);
  run("ip route add local 10.8.0.2 dev lo src 10.8.0.1");
  boost::asio::io_context io;
  const ucxx::worker_address address = unpack(t.b);
  const auto* dead =
      std::ranges::find(address.interfaces, std::byte{8}, [](auto& each) { return each.device_address[3]; });
  boost::asio::ip::tcp::acceptor impostor(io, {boost::asio::ip::make_address("10.8.0.2"), port_of(*dead)});
  const std::string data = pattern(50000);
  ucxx::request send = t.ab.send(ucxx::tag{1}, data);
  t.succeed(send);
  impostor.accept().write_some(boost::asio::buffer("HTTP/1.1 400 Bad Request\r\n\r\n"));
  std::string got = blank(data.size());
  t.succeed(t.b.recv(ucxx::tag{1}, got));
  CHECK(same(got, data));
  CHECK((contains(t.ab.describe(), "to 10.4.0.2:") && contains(t.ab.describe(), "not 10.8.0.2:")));
  enter(0);
  run("ip route del local 10.8.0.2 dev lo");
}

TEST_CASE("a worker dials from an address that its device has gained since") {
  linked t = apart("wire6", "wire6");
  enter(0);
  run("ip address add fd06::77/64 dev wire6 nodad");
  run("ip route add fd06::2 dev wire6 src fd06::77");
  t.transfer(t.ab, t.b, 1000);
  CHECK(contains(t.ab.describe(), "[fd06::77]:"));
  enter(0);
  run("ip route del fd06::2 dev wire6 && ip address del fd06::77/64 dev wire6");
}

TEST_CASE("a rail may leave from any address of its device") {
  enter(0);
  run("ip address add 10.4.0.77/24 dev wire4 && ip route add 10.4.0.2 dev wire4 src 10.4.0.77");
  run("ip address add fd06::77/64 dev wire6 nodad && ip route add fd06::2 dev wire6 src fd06::1");
  linked t = apart("wire4,wire6", "wire4,wire6");
  t.transfer(t.ab, t.b, 3000000);
  t.until([&] { return contains(t.ab.describe(), "rail:"); });
  CHECK((contains(t.ab.describe(), "10.4.0.77:") && contains(t.ab.describe(), "[fd06::1]:")));
  enter(0);
  run("ip route del 10.4.0.2 && ip address del 10.4.0.77/24 dev wire4");
  run("ip route del fd06::2 && ip address del fd06::77/64 dev wire6");
}

TEST_CASE("a worker is reached on each subnet of a device, at an address that will last") {
  enter(1);
  run("ip address add fd06::99/64 dev wire6 nodad preferred_lft 0 && ip address add fd07::2/64 dev wire6 "
      "nodad");
  run("ip address add 10.5.0.2/24 dev wire4");
  enter(0);
  run("ip address add 10.5.0.1/24 dev wire4 && ip route add unreachable 10.4.0.2");
  for (const auto& [device, place] : {std::pair("wire6", "to [fd06::2]:"), {"wire4", "to 10.5.0.2:"}}) {
    linked t = apart(device, device);
    CHECK(unpack(t.b).interfaces.size() == 2);
    t.transfer(t.ab, t.b, 1000);
    CHECK(contains(t.ab.describe(), place));
  }
  enter(0);
  run("ip address del 10.5.0.1/24 dev wire4 && ip route del unreachable 10.4.0.2");
  enter(1);
  run("ip address del fd06::99/64 dev wire6 && ip address del fd07::2/64 dev wire6");
  run("ip address del 10.5.0.2/24 dev wire4");
}

TEST_CASE("a peer with no working address fails, and each address is named") {
  linked t = apart("all", "bridge0,dead0");
  ucxx::request send = t.ab.send(ucxx::tag{1}, {});
  CHECK(t.finish(send) == ucxx::errc::peer_lost);
  const std::string what = thrown_by([&] { send.wait(); }).what;
  CHECK((contains(what, "10.8.0.2:") && contains(what, "timed out")));
  CHECK((contains(what, "172.17.0.1:") && contains(what, "refused")));
  CHECK(contains(thrown_by([] { apart("all", "lo"); }).what, "offers only loopback"));
  CHECK(contains(thrown_by([] { apart("wire6", "wire4"); }).what, "UCXX_NET_DEVICES"));
}

TEST_CASE("a worker that sleeps with data in flight loses a silent host by its own timer, not the kernel's") {
  linked t = apart("wire4", "wire4");
  t.transfer(t.ab, t.b, 8);
  enter(0);
  run("ip neighbour replace 10.4.0.2 lladdr 02:00:00:00:00:01 dev wire4");
  ucxx::request send = t.ab.send_sync(ucxx::tag{1}, {});
  const bool has_ended = send.wait_for(patience);
  run("ip neighbour delete 10.4.0.2 dev wire4");
  REQUIRE(has_ended);
  CHECK(contains(thrown_by([&] { send.wait(); }).what, "UCXX_KEEPALIVE_TIMEOUT"));
}

TEST_CASE("one stack reaches a neighbour by shm and another host by TCP, and says why") {
  using stack = ucxx::worker<ucxx::self, ucxx::shm, hosted_tcp>;
  driver t;
  std::vector<stack> all;
  for (const std::size_t host : {0U, 0U, 1U}) {
    enter(next_host = host);
    all.emplace_back(on("lo,wire4"));
  }
  for (stack& each : all) t.drive(each);
  for (const auto& [index, lane, reason] :
       {std::tuple(1U, "lane: shm", "not tcp: its score"),
        {2U, "lane: tcp", "not shm: the peer is in another network namespace"}}) {
    enter(0);
    const stack::endpoint peer = all[0].connect(all[index].address());
    t.succeed(peer.send(ucxx::tag{1}, {}));
    t.succeed(all[index].recv(ucxx::tag{1}, {}));
    CHECK((contains(peer.describe(), lane) && contains(peer.describe(), reason)));
  }
}

TEST_CASE("a peer on the same host is reached through loopback") {
  next_host = 0;
  worker first(over(plain_tcp, on("all")));
  next_host = 0;
  const worker second(over(plain_tcp, on("all")));
  CHECK(contains(first.connect(second.address()).describe(), "to 127.0.0.1:"));
}

TEST_CASE("a client on another host needs only the listener's port, by IPv4 or IPv6") {
  for (const auto& [bound, dialed] : {std::pair("", "10.4.0.2"), {"", "[fd06::2]"}, {"::", "10.4.0.2"}}) {
    next_host = 0;
    workers t(plain_tcp, on("lo"));
    enter(1);
    worker::listener listener = t.b.listen(bound, 0);
    auto calling = std::async(std::launch::async, [&t, host = dialed, port = listener.port()] {
      enter(0);
      return t.a.connect(host, port);
    });
    const endpoint server = listener.accept(now() + patience);
    const endpoint client = calling.get();
    t.transfer(client, t.b, 3000000);
    t.transfer(server, t.a, 3000000);
  }
}
