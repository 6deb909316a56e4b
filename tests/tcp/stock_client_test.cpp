// A listener and a mock of a stock client, which does on demand what the real one seldom does.
#include <optional>

#include <ucxx/proto/ucx/wireup_message.hpp>

#include "tcp/support.hpp"

using namespace support;
using namespace tcp_tests;

namespace {

namespace impl = ucxx::impl;
using impl::ucx::wireup_header;
using impl::ucx::wireup_type;

constexpr std::uint64_t own_endpoint = 1;

ucxx::config with_stock() {
  ucxx::config chosen = quick();
  chosen.ucx_peers = true;
  return chosen;
}

std::string in_envelope(ucxx::const_bytes body) {
  return text_of(impl::bytes_of(wire::envelope{body.size(), 0, {}})) + text_of(body);
}

/// What a stock client with an interface like that worker's says first.
std::string stock_handshake(const worker& twin) {
  // With the lowest port, it is the client that opens the data connection.
  const wire::endpoint_record own{.port = {}, .key = 1};
  const ucxx::worker_address model = unpack(twin);
  const ucxx::interface_record& like = model.interfaces.back();
  const ucxx::device_entry device = impl::device_for(
      like.checksum, {{like.attributes, like.device_address, like.interface_address}, impl::bytes_of(own)});
  return in_envelope(impl::handshake{.endpoint = own_endpoint}.pack(device));
}

/// Worker `b` is the server, and has accepted the mock. Its data connection is open.
struct served : workers {
  served() : workers(plain_tcp, with_stock()) {
    listener.on_request([&](worker::connection_request& request) { client = request.accept(); });
    session.write(stock_handshake(a));
    std::string heard;
    until([&] { return (heard += session.read()).size() > sizeof(wire::envelope) && client; });
    const auto answer = impl::handshake::unpack(bytes_of(heard).subspan(sizeof(wire::envelope)));
    session.write(in_envelope({}));
    server_endpoint = answer.endpoint;
    const std::uint64_t key = impl::load<wire::endpoint_record>(answer.stock_record).key;
    line.write(text_of(wire::greeting{.request = {.keyed = 1, .number = key}}.pack()));
  }

  template <class Header>
  void say(std::uint8_t id, const Header& header, const std::string& rest = {}) const {
    line.write(framed(id, text_of(impl::bytes_of(header)) + rest));
  }

  void say(wireup_type type, std::uint64_t destination) const {
    say(impl::wire::wireup, wireup_header{.type = type, .source = own_endpoint, .destination = destination});
  }

  /// Takes the frames that have come, and answers the probes among them.
  void listen() {
    unread += line.read();
    while (unread.size() >= sizeof(wire::prefix)) {
      const auto head = impl::load<wire::prefix>(bytes_of(unread));
      if (unread.size() < sizeof head + head.length) return;
      const ucxx::const_bytes body = bytes_of(unread).subspan(sizeof head);
      if (head.id == wire::put) say(wire::put_ack, std::uint32_t{impl::load<wire::put_header>(body).serial});
      if (head.id == impl::wire::wireup) wireups.push_back(impl::load<wireup_header>(body));
      unread.erase(0, sizeof head + head.length);
    }
  }

  void listen_until(const std::function<bool()>& done) {
    until([&] {
      listen();
      return done();
    });
  }

  void wire_up() {
    say(wireup_type::request, server_endpoint);
    listen_until([&] { return !wireups.empty() && wireups.back().type == wireup_type::reply; });
    wireups.clear();
  }

  worker::listener listener = b.listen("127.0.0.1", 0);
  std::optional<endpoint> client;
  std::uint64_t server_endpoint = 0;
  raw_socket session{listener.port()};
  raw_socket line{port_of(b)};
  std::string unread;
  std::vector<wireup_header> wireups;
};

}  // namespace

TEST_CASE("a stock client that closes by force is lost, after what it has written and with that cause") {
  served t;
  // Both sockets stay open, so only the last frame tells of the close.
  t.say(impl::wire::stream, t.server_endpoint, pattern(8));
  t.say(wire::conn, wire::conn_event::finished);
  std::string got = blank(8);
  t.succeed(t.client->read(got));
  CHECK(got == pattern(8));
  ucxx::request next = t.client->read(got);
  CHECK(t.finish(next) == ucxx::errc::peer_lost);
  CHECK(contains(thrown_by([&] { next.wait(); }).what, "stock UCX closed the connection by force"));
}

TEST_CASE("a stock client's keepalive is answered only if the endpoint that it names is gone") {
  served t;
  t.wire_up();
  const std::uint64_t gone = t.server_endpoint + 256;
  t.say(wireup_type::check, t.server_endpoint);
  t.say(wireup_type::check, gone);
  t.listen_until([&] { return !t.wireups.empty(); });
  REQUIRE(t.wireups.size() == 1);
  const wireup_header answer = t.wireups[0];
  CHECK((answer.type == wireup_type::removed && answer.source == gone && answer.destination == own_endpoint));
}

TEST_CASE("a server that has dropped its endpoint hangs up once a message that had begun is whole") {
  served t;
  t.wire_up();
  const std::string data = pattern(200);
  constexpr std::uint64_t message = 5;
  t.say(impl::wire::eager_first, impl::wire::first_header{7, data.size(), message}, data.substr(0, 100));
  t.await_arrival(ucxx::tag{7});
  t.client.reset();
  // Several of the rounds in which it looks again.
  const auto later = now() + std::chrono::milliseconds(350);
  t.listen_until([&] { return now() > later; });
  CHECK_FALSE(t.session.was_dropped());

  t.say(impl::wire::eager_middle, impl::wire::fragment_header{message, 100}, data.substr(100));
  t.listen_until([&] { return t.session.was_dropped(); });
  std::string got = blank(data.size());
  t.succeed(t.b.recv(ucxx::tag{7}, got));
  CHECK(got == data);
}

TEST_CASE("a stock client that never opens its data connection is lost after the keepalive timeout") {
  ucxx::config chosen = with_stock();
  chosen.keepalive_timeout = std::chrono::seconds(2);
  workers t(plain_tcp, chosen);
  worker::listener listener = t.b.listen("127.0.0.1", 0);
  const raw_socket session(listener.port());
  session.write(stock_handshake(t.a));
  const endpoint client = listener.accept(now() + patience);
  std::string got = blank(8);
  ucxx::request read = client.read(got);
  REQUIRE(t.finish(read) == ucxx::errc::peer_lost);
  CHECK(contains(thrown_by([&] { read.wait(); }).what, "did not open its data connection"));
}
