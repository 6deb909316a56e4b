// Who gets in at a worker's TCP port, and what the others cost.
#include <list>

#include "support/capture.hpp"
#include "tcp/support.hpp"

using namespace support;
using namespace tcp_tests;

namespace {

constexpr ucxx::tag label{5};

}  // namespace

TEST_CASE("a caller with the token gets in, even if its greeting comes byte by byte") {
  workers t(plain_tcp);
  const raw_socket caller(port_of(t.b));
  for (const char each : greeting_for(t.b) + tagged(label.value, "hello")) {
    caller.write({&each, 1});
    t.spin();
  }
  std::string got = blank(5);
  CHECK(t.succeed(t.b.recv(label, got)).source == ucxx::worker_id{77});
  CHECK(got == "hello");
}

TEST_CASE("a caller of a later wire version gets in with a longer hello") {
  workers t(plain_tcp);
  const wire::hello later{
      .wire_version = 200, .from = ucxx::worker_id{77}, .to = t.b.id(), .token = *unpack(t.b).token};
  const raw_socket caller(port_of(t.b));
  caller.write(text_of(wire::greeting{}.pack()) +
               framed(wire::keepalive, text_of(ucxx::impl::bytes_of(later)) + "new fields") +
               tagged(label.value, "hello"));
  std::string got = blank(5);
  CHECK(t.succeed(t.b.recv(label, got)).source == ucxx::worker_id{77});
  CHECK(got == "hello");
}

TEST_CASE(
    "junk, a wrong token, another worker's id and a huge length are dropped, and disturb no real peer") {
  linked t(plain_tcp);
  t.transfer(t.ab, t.b, 100);
  std::string wrong_token = greeting_for(t.b);
  wrong_token[wrong_token.size() - 2] ^= 1;
  const std::string magic = text_of(ucxx::impl::bytes_of(wire::magic));
  for (const std::string& words :
       {std::string("GET / HTTP/1.1\r\n\r\n"), pattern(5000), wrong_token, greeting_for(t.a),
        magic + "\x20\xff\xff\xff\x7f", magic + framed(wire::conn, blank(29)),
        magic + tagged(label.value, blank(40))}) {
    const raw_socket caller(port_of(t.b));
    caller.write(words + tagged(label.value, "uninvited"));
    t.until([&] { return caller.was_dropped(); });
    CHECK_FALSE(t.b.peek(label));
    t.transfer(t.ab, t.b, 100);
  }
}

TEST_CASE("stock UCX is turned away by name unless ucx_peers is on") {
  workers t(plain_tcp);
  const raw_socket caller(port_of(t.b));
  caller.write(text_of(wire::greeting{.request = {.number = 0}}.pack()) + tagged(label.value, "uninvited"));
  const std::string log = capture(STDERR_FILENO, [&] { t.until([&] { return caller.was_dropped(); }); });
  CHECK(contains(log, "UCXX_UCX_PEERS"));
  CHECK_FALSE(t.b.peek(label));
}

TEST_CASE("a crowd of callers that fall silent holds few descriptors, and those not for long") {
  ucxx::config chosen = quick();
  chosen.keepalive_timeout = std::chrono::seconds(2);
  linked t(plain_tcp, chosen);
  // With no peer, it has only the caller's time to wake for.
  worker sleeper(over(plain_tcp, chosen));
  const std::size_t before = open_descriptors();
  std::list<raw_socket> crowd;
  for (int count = 0; count < 300; ++count) {
    crowd.emplace_back(port_of(t.b));
    if (count % 3 != 0) crowd.back().write(greeting_for(t.b).substr(0, 11));
    t.spin();
  }
  t.transfer(t.ab, t.b, 100);
  constexpr std::size_t real_sockets = 2;
  CHECK(open_descriptors() <= before + crowd.size() + real_sockets + 64);
  crowd.emplace_back(port_of(sleeper)).write(greeting_for(sleeper).substr(0, 11));
  const auto limit = now() + patience;
  CHECK((sleeper.progress_until([&] { return crowd.back().was_dropped(); }, limit) && now() < limit));
  t.until([&] { return std::ranges::all_of(crowd, &raw_socket::was_dropped); });
  crowd.clear();
  CHECK(open_descriptors() == before + real_sockets);
  t.transfer(t.ab, t.b, 100);
}

TEST_CASE("an admitted peer that announces a huge frame, or a put, fails alone and by name") {
  const std::string put = framed(wire::put, text_of(ucxx::impl::bytes_of(wire::put_header{4096, 8, 0})));
  for (const auto& [bytes, cause] :
       {std::pair<std::string, std::string>("\x02\xff\xff\xff\xff", "too long"), {put, "TCP put"}}) {
    linked t(plain_tcp);
    const raw_socket caller(port_of(t.b));
    caller.write(greeting_for(t.b) + tagged(label.value, ""));
    const endpoint rogue = t.b.reply_to(t.succeed(t.b.recv(label, {})).source);
    ucxx::request pending = rogue.recv(label, {});
    caller.write(bytes);
    CHECK(t.finish(pending) == ucxx::errc::peer_lost);
    CHECK(contains(thrown_by([&] { pending.wait(); }).what, cause));
    t.transfer(t.ab, t.b, 100);
  }
}

TEST_CASE("the address of a worker that has ended gives an error that names the place") {
  workers t(plain_tcp);
  const endpoint stale = t.a_to_b();
  const std::string place = "127.0.0.1:" + std::to_string(port_of(t.b));
  t.second.reset();
  ucxx::request send = stale.send(label, {});
  CHECK(t.finish(send) == ucxx::errc::peer_lost);
  CHECK(contains(thrown_by([&] { send.wait(); }).what, place + ": Connection refused"));
}

TEST_CASE("UCXX_NET_DEVICES is read as people type it, and a name that matches nothing is explained") {
  const auto with = [](const char* devices) {
    ucxx::config chosen = over(plain_tcp);
    chosen.net_devices = devices;
    return chosen;
  };
  CHECK(unpack(worker(with(" LO , mlx5_0:1"))).interfaces.size() == 1);
  const thrown error = thrown_by([&] { const worker none(with("nosuch0")); });
  CHECK(error.code == ucxx::errc::unsupported);
  CHECK((contains(error.what, "\"nosuch0\"") && contains(error.what, "are: lo")));
  CHECK(contains(capture(STDERR_FILENO, [&] { const worker some(with("lo,nosuch0")); }),
                 "no network device nosuch0"));

  ucxx::config mixed = with("nosuch0");
  mixed.transports = "shm,tcp";
  CHECK(contains(worker(mixed).describe(), "tcp: absent, UCXX_NET_DEVICES"));
}
