// Clients and servers on librdmacm. `connect` waits, so the client has a thread of its own.
#include <future>
#include <optional>

#include "processes/child.hpp"
#include "support/harness.hpp"
#include "support/skip.hpp"

using namespace support;

namespace {

static_assert(ucxx::calling_transport<ucxx::rc> && !ucxx::listening_transport<ucxx::rc>);

constexpr setup only_rc{.name = "rc", .transports = "rc"};
constexpr const char* no_address = "the RDMA port has no IPv4 address";

/// The IPv4 address of the first RDMA port, or nothing.
const std::string& host() {
  static const std::string found = [] {
    const ucxx::impl::verbs::port_set ports({.net_devices = rdma_ports().front()});
    const ucxx::impl::verbs::cm::place at = ucxx::impl::verbs::cm::beacon(ports[0]).where();
    return at.is_v4() ? at.spelled().substr(0, at.spelled().find(':')) : "";
  }();
  return found;
}

std::future<endpoint> call(worker& client, std::uint16_t port, const ucxx::client_options& chosen = {}) {
  return std::async(std::launch::async,
                    [&client, port, chosen] { return client.connect(host(), port, chosen); });
}

void check_paired(const driver& t, const endpoint& client, const endpoint& server) {
  const std::string data = pattern(20000);
  for (const auto& [from, to] : {std::pair(&server, &client), std::pair(&client, &server)}) {
    std::string got = blank(data.size());
    ucxx::request write = from->write(data);
    t.succeed(to->read(got));
    t.succeed(write);
    CHECK(same(got, data));
  }
  t.succeed(client.close());
  t.succeed(server.close());
}

}  // namespace

TEST_CASE("a client and its server get paired endpoints over rc") {
  if (host().empty()) return skip(no_address);
  workers t(only_rc, patient());
  for (const std::string& at : {host(), std::string()}) {
    worker::listener listener = t.b.listen(at, 0);
    std::future<endpoint> calling = call(t.a, listener.port(), {.client_id = 77});
    worker::connection_request request = listener.next(now() + patience).value();
    CHECK(request.client_id() == 77U);
    CHECK(request.origin().starts_with(host() + ":"));
    const endpoint server = request.accept();
    const endpoint client = calling.get();  // The server makes no progress meanwhile.
    CHECK((client.id() == t.b.id() && server.id() == t.a.id()));
    CHECK(contains(client.describe(), "lane: rc"));
    check_paired(t, client, server);
  }
}

TEST_CASE("a request that is rejected or dropped fails its client, also once its worker has gone") {
  if (host().empty()) return skip(no_address);
  workers t(only_rc, patient());
  worker::listener listener = t.b.listen(host(), 0);
  for (const int way : {0, 1, 2}) {
    std::future<endpoint> calling = call(t.a, listener.port());
    std::optional<worker::connection_request> request = listener.next(now() + patience);
    if (way == 0) request->reject();
    if (way == 1) request.reset();
    if (way == 2) {
      t.second.reset();
      CHECK(thrown_by([&] { request->accept(); }).code == ucxx::errc::closed);
    }
    CHECK(thrown_by([&] { calling.get(); }).code == ucxx::errc::rejected);
  }
  CHECK(thrown_by([&] { static_cast<void>(listener.next()); }).code == ucxx::errc::closed);
  CHECK(thrown_by([&] { call(t.a, listener.port()).get(); }).code == ucxx::errc::unreachable);
}

TEST_CASE("a call on librdmacm that fails says why, and a client may start first") {
  if (host().empty()) return skip(no_address);
  workers t(only_rc, patient());
  const std::uint16_t port = t.b.listen(host(), 0).port();
  const auto soon = [] { return now() + std::chrono::milliseconds(100); };
  const thrown once = thrown_by([&] { call(t.a, port).get(); });
  CHECK((once.code == ucxx::errc::unreachable && contains(once.what, "Connection refused")));
  CHECK(thrown_by([&] { call(t.a, port, {.deadline = soon()}).get(); }).code == ucxx::errc::timed_out);

  std::future<endpoint> early = call(t.a, port, {.deadline = now() + patience});
  CHECK(early.wait_for(std::chrono::milliseconds(20)) == std::future_status::timeout);
  worker::listener listener = t.b.listen(host(), port);
  const endpoint server = listener.accept(now() + patience);
  check_paired(t, early.get(), server);

  const thrown unanswered = thrown_by([&] { call(t.a, port, {.deadline = soon()}).get(); });
  CHECK((unanswered.code == ucxx::errc::timed_out && contains(unanswered.what, "has not answered")));
  CHECK_FALSE(listener.next(soon()));  // It has given up.

  const thrown taken = thrown_by([&] { static_cast<void>(t.a.listen(host(), port)); });
  CHECK((taken.code == std::errc::address_in_use && contains(taken.what, std::to_string(port))));
}

TEST_CASE("a callback takes a worker's own calls on librdmacm, and may destroy its listener") {
  if (host().empty()) return skip(no_address);
  worker alone(over(only_rc, patient()));
  driver t;
  t.drive(alone);
  std::optional<worker::listener> listener = alone.listen(host(), 0);
  const std::uint16_t port = listener->port();
  std::optional<endpoint> served;
  listener->on_request([&](worker::connection_request& request) {
    served = request.accept();
    listener.reset();
  });
  const endpoint client = alone.connect(host(), port);
  check_paired(t, client, served.value());
  CHECK(thrown_by([&] { static_cast<void>(alone.connect(host(), port)); }).code == ucxx::errc::unreachable);
}

TEST_CASE("a forked child that drops its copies of a listener and a request answers no client") {
  if (host().empty()) return skip(no_address);
  workers t(only_rc, patient());
  std::optional<worker::listener> listener = t.b.listen(host(), 0);
  std::future<endpoint> calling = call(t.a, listener->port());
  std::optional<worker::connection_request> request = listener->next(now() + patience);
  const processes::child copy([&](const processes::child&) {
    request.reset();
    listener.reset();
  });
  CHECK(copy.join() == 0);
  const endpoint server = request.value().accept();
  check_paired(t, calling.get(), server);
}

TEST_CASE("junk on librdmacm never reaches the application") {
  if (host().empty()) return skip(no_address);
  worker server(over(only_rc));
  worker::listener listener = server.listen(host(), 0);
  ucxx::impl::verbs::cm::switchboard board;
  const ucxx::impl::verbs::cm::call junk = board.dial(host(), listener.port());
  driver t;
  t.drive(server);
  t.until([&] {
    board.service();
    if (junk.connected()) junk.say(0, bytes_of(pattern(100)));
    return junk.hung_up();
  });
  CHECK_FALSE(listener.next(now()));
}

TEST_CASE("a stack that has TCP open listens on TCP") {
  worker server(over({.transports = "rc,tcp"}, patient()));
  worker client(over({.transports = "tcp"}, patient()));
  worker::listener listener = server.listen("127.0.0.1", 0);
  auto calling = std::async(std::launch::async, [&] { return client.connect("127.0.0.1", listener.port()); });
  const endpoint accepted = listener.accept(now() + patience);
  const endpoint connected = calling.get();
  driver t;
  t.drive(server);
  t.drive(client);
  check_paired(t, connected, accepted);
}
