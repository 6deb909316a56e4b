// Clients and servers. `connect` waits, so the client has a thread of its own while the server is driven.
#include <sys/resource.h>

#include <deque>
#include <fstream>
#include <future>
#include <optional>

#include "support/capture.hpp"
#include "support/skip.hpp"
#include "tcp/support.hpp"

using namespace support;
using namespace tcp_tests;

namespace {

std::future<endpoint> call(worker& client, std::uint16_t port, const ucxx::client_options& chosen = {}) {
  return std::async(std::launch::async,
                    [&client, port, chosen] { return client.connect("localhost", port, chosen); });
}

std::uint16_t free_port(worker& any) { return any.listen("127.0.0.1", 0).port(); }

bool has_descriptors(std::size_t count) {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  return ::setrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur >= count;
}

/// Holds a client that is in `connect` in a callback. After `release` it runs `meanwhile`, or polls for 50
/// ms, and only then reads its answer.
class held_client {
 public:
  explicit held_client(worker& client, const std::function<void()>& meanwhile = {}) {
    client.post([this, &client, meanwhile] {
      held_up_.set_value();
      released_.get_future().wait();
      if (meanwhile) return meanwhile();
      for (const auto limit = now() + std::chrono::milliseconds(50); now() < limit;) client.progress();
    });
    held_up_.get_future().wait();
  }

  void release() { released_.set_value(); }

 private:
  std::promise<void> held_up_;
  std::promise<void> released_;
};

void check_paired(const workers& t, const endpoint& client, const endpoint& server) {
  const std::string data = pattern(3000000);
  std::string got = blank(data.size());
  for (const auto& [from, to] : {std::pair(&server, &client), std::pair(&client, &server)}) {
    ucxx::request write = from->write(data);
    t.succeed(to->read(got));
    t.succeed(write);
    CHECK(same(std::exchange(got, blank(data.size())), data));
  }
}

}  // namespace

TEST_CASE("a client and its server get paired endpoints, over the best transport that they share") {
  for (const setup& how : {plain_tcp, setup{.transports = "shm,tcp"}}) {
    workers t(how, patient());
    worker::listener listener = t.b.listen("127.0.0.1", 0);
    for (const std::optional<std::uint64_t> id : {std::optional<std::uint64_t>(UINT64_MAX), {0}, {}}) {
      std::future<endpoint> calling = call(t.a, listener.port(), {.client_id = id});
      worker::connection_request request = listener.next(now() + patience).value();
      CHECK(request.client_id() == id);
      CHECK(request.origin().starts_with("127.0.0.1:"));
      const endpoint server = request.accept();
      CHECK(thrown_by([&] { request.accept(); }).code == ucxx::errc::invalid_argument);
      ucxx::request early = server.write(bytes_of("hi"));  // Perhaps before the client has the answer.
      const endpoint client = calling.get();

      std::string got = blank(2);
      t.succeed(client.read(got));
      t.succeed(early);
      CHECK((got == "hi" && client.id() == t.b.id() && server.id() == t.a.id()));
      check_paired(t, client, server);
      t.transfer(client, t.b, 6000000);
      const bool on_tcp = how.transports == std::string_view("tcp");
      CHECK(contains(client.describe(),
                     on_tcp ? "to 127.0.0.1:" + std::to_string(listener.port()) : "lane: shm"));
      t.succeed(client.close());
      CHECK(t.finish(server.read(got)) == ucxx::errc::end_of_stream);
    }
  }
}

TEST_CASE("a request that is rejected or dropped fails its client, and the listener goes on") {
  workers t(plain_tcp, patient());
  worker::listener listener = t.b.listen("127.0.0.1", 0);
  for (const bool explicitly : {true, false}) {
    std::future<endpoint> calling = call(t.a, listener.port(), {.deadline = now() + patience});
    if (auto request = listener.next(now() + patience); explicitly) request->reject();
    CHECK(thrown_by([&] { static_cast<void>(calling.get()); }).code == ucxx::errc::rejected);
  }
  std::future<endpoint> calling = call(t.a, listener.port());
  const endpoint server = listener.accept(now() + patience);
  check_paired(t, calling.get(), server);
}

TEST_CASE("a client may start first, and a restarted server gets its port back at once") {
  workers t(plain_tcp, patient());
  const std::uint16_t port = free_port(t.b);
  for (int life = 0; life < 3; ++life) {
    std::future<endpoint> calling = call(t.a, port, {.deadline = now() + patience});
    CHECK(calling.wait_for(std::chrono::milliseconds(20)) == std::future_status::timeout);
    t.second.emplace(over(plain_tcp, patient()));
    std::optional<endpoint> client;
    {
      const endpoint server = t.b.listen("127.0.0.1", port).accept(now() + patience);
      check_paired(t, client.emplace(calling.get()), server);
    }
    t.second.reset();  // The side that closes first keeps the port in TIME_WAIT.
    CHECK(t.finish(client->recv(ucxx::any_tag, {})) == ucxx::errc::peer_lost);
  }
}

TEST_CASE("a call that fails says why") {
  workers t(plain_tcp);
  const std::uint16_t port = free_port(t.b);
  const auto failure = [&](const ucxx::client_options& chosen) {
    return thrown_by([&] { static_cast<void>(t.a.connect("127.0.0.1", port, chosen)); });
  };
  const auto soon = [] { return now() + std::chrono::milliseconds(30); };
  const thrown once = failure({});
  CHECK((once.code == ucxx::errc::unreachable && contains(once.what, "Connection refused")));
  const thrown repeated = failure({.deadline = soon()});
  CHECK((repeated.code == ucxx::errc::timed_out && contains(repeated.what, "Connection refused")));

  worker::listener listener = t.b.listen("127.0.0.1", port);
  for (const thrown& unanswered : {failure({}), failure({.deadline = soon()})})
    CHECK((unanswered.code == ucxx::errc::timed_out && contains(unanswered.what, "has not answered")));
  CHECK_FALSE(listener.next(soon()));  // Both have given up.
  CHECK(thrown_by([&] { static_cast<void>(listener.accept(now())); }).code == ucxx::errc::timed_out);

  const thrown taken = thrown_by([&] { static_cast<void>(t.a.listen("127.0.0.1", port)); });
  CHECK((taken.code == std::errc::address_in_use && contains(taken.what, std::to_string(port))));
  worker without(over({.transports = "shm"}));
  CHECK(thrown_by([&] { static_cast<void>(without.listen("127.0.0.1", 0)); }).code ==
        ucxx::errc::unsupported);
}

TEST_CASE("a client whose address the server cannot read is rejected, with a warning that says why") {
  ucxx::config unified = quick();
  unified.unified_mode = true;
  worker server(over(plain_tcp, unified));
  worker client(over({.transports = "shm,tcp"}, patient(unified)));
  worker::listener listener = server.listen("127.0.0.1", 0);
  std::future<endpoint> calling = call(client, listener.port());
  const std::string said = capture(STDERR_FILENO, [&] {
    while (calling.wait_for(std::chrono::seconds(0)) != std::future_status::ready)
      static_cast<void>(listener.next(now() + std::chrono::milliseconds(1)));
  });
  CHECK(thrown_by([&] { static_cast<void>(calling.get()); }).code == ucxx::errc::rejected);
  CHECK(contains(said, "unified mode"));
}

TEST_CASE("a callback takes the clients, also a worker's own, and may destroy its listener") {
  worker alone(over(plain_tcp, patient()));
  driver t;
  t.drive(alone);
  std::optional<worker::listener> listener = alone.listen("127.0.0.1", 0);
  const std::uint16_t port = listener->port();
  std::vector<endpoint> served;
  listener->on_request([&](worker::connection_request& request) {
    if (request.client_id() == 13U) return;
    served.push_back(request.accept());
    if (served.size() == 2) listener.reset();
  });
  CHECK(thrown_by([&] { static_cast<void>(alone.connect("127.0.0.1", port, {.client_id = 13})); }).code ==
        ucxx::errc::rejected);
  for (std::size_t index = 0; index < 2; ++index) {
    const endpoint client = alone.connect("127.0.0.1", port);
    std::string got = blank(4);
    t.succeed(client.write(bytes_of("ping")));
    t.succeed(served.at(index).read(got));
    CHECK(got == "ping");
  }
  CHECK(thrown_by([&] { static_cast<void>(alone.connect("127.0.0.1", port)); }).code ==
        ucxx::errc::unreachable);
}

TEST_CASE("junk at a listener never reaches the application, nor keeps a client out") {
  workers t(plain_tcp, patient());
  worker::listener listener = t.b.listen("127.0.0.1", 0);
  const auto enveloped = [](std::uint64_t length) {
    return text_of(ucxx::impl::bytes_of(wire::envelope{length, 0, {}}));
  };
  for (const std::string& words : {std::string("GET / HTTP/1.1\r\n\r\n"), enveloped(UINT64_MAX), enveloped(0),
                                   enveloped(100) + pattern(100), greeting_for(t.b)}) {
    const raw_socket caller(listener.port());
    caller.write(words);
    t.until([&] { return caller.was_dropped(); });
    CHECK_FALSE(listener.next(now()));
  }
  const raw_socket silent(listener.port());
  const raw_socket halfway(listener.port());
  halfway.write(enveloped(100).substr(0, 7));
  std::future<endpoint> calling = call(t.a, listener.port());
  const endpoint server = listener.accept(now() + patience);
  check_paired(t, calling.get(), server);
}

TEST_CASE("a listener and a request that outlive their worker are inert") {
  workers t(plain_tcp, patient());
  worker::listener listener = t.b.listen("127.0.0.1", 0);
  std::future<endpoint> calling = call(t.a, listener.port());
  std::optional<worker::connection_request> request = listener.next(now() + patience);
  t.second.reset();
  CHECK(thrown_by([&] { request->accept(); }).code == ucxx::errc::closed);
  CHECK(thrown_by([&] { static_cast<void>(listener.next()); }).code == ucxx::errc::closed);
  worker late(over(plain_tcp));
  CHECK(thrown_by([&] { static_cast<void>(late.connect("127.0.0.1", listener.port())); }).code ==
        ucxx::errc::unreachable);
  request.reset();
  CHECK(thrown_by([&] { static_cast<void>(calling.get()); }).code == ucxx::errc::rejected);
}

TEST_CASE("a client that was accepted after it had given up can call again") {
  workers t(plain_tcp, patient());
  worker::listener listener = t.b.listen("localhost", 0);
  std::future<endpoint> calling = call(t.a, listener.port(), {.deadline = now() + std::chrono::seconds(1)});
  worker::connection_request late = listener.next(now() + patience).value();
  CHECK(thrown_by([&] { static_cast<void>(calling.get()); }).code == ucxx::errc::timed_out);
  const endpoint stale = late.accept();
  CHECK(t.finish(stale.recv(ucxx::any_tag, {})) == ucxx::errc::peer_lost);

  calling = call(t.a, listener.port());
  const endpoint server = listener.accept(now() + patience);
  check_paired(t, calling.get(), server);
  CHECK(t.finish(stale.send(ucxx::tag{1}, {})) == ucxx::errc::peer_lost);
}

TEST_CASE("a server that accepts a call which was given up, and then the next, serves the next") {
  workers t(plain_tcp, patient());
  worker::listener listener = t.b.listen("localhost", 0);
  std::future<endpoint> calling = call(t.a, listener.port(), {.deadline = now() + std::chrono::seconds(1)});
  worker::connection_request late = listener.next(now() + patience).value();
  CHECK(thrown_by([&] { static_cast<void>(calling.get()); }).code == ucxx::errc::timed_out);
  calling = call(t.a, listener.port());
  worker::connection_request live = listener.next(now() + patience).value();
  const endpoint stale = late.accept();
  const endpoint server = live.accept();
  check_paired(t, calling.get(), server);
  CHECK(t.finish(stale.send(ucxx::tag{1}, {})) == ucxx::errc::peer_lost);
}

TEST_CASE("the stream of a call that was given up fails, although the two workers are connected") {
  for (const setup& how : {plain_tcp, setup{.transports = "shm,tcp"}}) {
    workers t(how, patient());
    worker::listener listener = t.b.listen("127.0.0.1", 0);
    const endpoint by_address = t.a_to_b();
    if (how.transports == std::string_view("tcp")) t.transfer(by_address, t.b, 1);
    std::future<endpoint> calling = call(t.a, listener.port(), {.deadline = now() + std::chrono::seconds(1)});
    worker::connection_request late = listener.next(now() + patience).value();
    CHECK(thrown_by([&] { static_cast<void>(calling.get()); }).code == ucxx::errc::timed_out);
    const endpoint stale = late.accept();

    std::vector<ucxx::request> replies;
    t.a.on(ucxx::am_id{1}, [&](auto& message) { replies.push_back(message.reply().send(ucxx::tag{7}, {})); });
    for (int count = 0; count < 3; ++count) stale.send(ucxx::am_id{1}, {}, {}, {.reply = true}).detach();
    t.until([&] { return replies.size() == 3; });
    t.succeed(replies);
    for (int count = 0; count < 3; ++count) t.succeed(t.b.recv(ucxx::tag{7}, {}));

    std::string got = blank(1);
    ucxx::request read = stale.read(got);
    t.until([&] { return read.ended(); });
    const thrown failure = thrown_by([&] { read.wait(); });
    CHECK((failure.code == ucxx::errc::peer_lost && contains(failure.what, "has been given up")));
    CHECK(t.finish(stale.write(got)) == ucxx::errc::peer_lost);
    t.transfer(by_address, t.b, 1);
  }
}

TEST_CASE("a server that has written to a client hears of it if the call then comes to nothing") {
  workers t(setup{.transports = "shm,tcp"}, patient());
  worker::listener listener = t.b.listen("127.0.0.1", 0);
  std::future<endpoint> calling = call(t.a, listener.port());
  worker::connection_request request = listener.next(now() + patience).value();
  held_client held(t.a, [&] {
    for (const auto limit = now() + std::chrono::milliseconds(50); now() < limit;) t.a.progress();
    throw std::runtime_error("a callback has failed");
  });
  const endpoint server = request.accept();
  const std::string long_greeting = pattern(3000000);
  ucxx::request write = server.write(long_greeting);
  held.release();
  CHECK_THROWS_AS(calling.get(), std::runtime_error);
  CHECK(t.finish(write) == ucxx::errc::peer_lost);
}

TEST_CASE("a client gets all that a server sent on their old connection before it read the answer") {
  for (const setup& how : {plain_tcp, setup{.transports = "shm,tcp"}}) {
    workers t(how, patient());
    worker::listener listener = t.b.listen("127.0.0.1", 0);
    std::future<endpoint> calling = call(t.a, listener.port());
    const endpoint first = listener.accept(now() + patience);
    const endpoint old = calling.get();
    check_paired(t, old, first);

    calling = call(t.a, listener.port());
    worker::connection_request request = listener.next(now() + patience).value();
    held_client held(t.a, [&] {
      old.recv(ucxx::tag{1}, {}).detach();
      for (const auto limit = now() + patience; !old.send(ucxx::tag{1}, {}).error() && now() < limit;)
        t.a.progress();
    });
    request.accept().write(bytes_of("hi")).wait();
    t.second.reset();
    held.release();
    std::string got = blank(2);
    t.succeed(calling.get().read(got));
    CHECK(got == "hi");
  }
}

TEST_CASE(
    "a client gets all that a server sent on a connection which came and went before it read the answer") {
  workers t(setup{.transports = "shm,tcp"}, patient());
  worker::listener listener = t.b.listen("127.0.0.1", 0);
  std::future<endpoint> calling = call(t.a, listener.port());
  worker::connection_request request = listener.next(now() + patience).value();
  held_client held(t.a);
  request.accept().write(bytes_of("hi")).wait();
  t.second.reset();
  held.release();
  std::string got = blank(2);
  t.succeed(calling.get().read(got));
  CHECK(got == "hi");
}

TEST_CASE("a server that gives its client up during the call meets it afresh in shared memory") {
  workers t(setup{.transports = "shm,tcp"});
  worker::listener listener = t.b.listen("127.0.0.1", 0);
  const endpoint old = t.b_to_a();
  t.transfer(old, t.a, 1);
  std::future<endpoint> calling = call(t.a, listener.port(), {.deadline = now() + patience});
  worker::connection_request request = listener.next(now() + patience).value();
  held_client held(t.a);
  static_cast<void>(old.send_sync(ucxx::tag{1}, {}));
  const endpoint server = request.accept();
  server.send(ucxx::tag{2}, {}).wait();
  held.release();
  check_paired(t, calling.get(), server);
}

TEST_CASE("two workers meet again although one has yet to read as far as the end of their old connection") {
  for (const bool client_gives_up : {true, false}) {
    CAPTURE(client_gives_up);
    ucxx::config hasty = quick();
    hasty.linger = std::chrono::milliseconds(20);
    workers t(plain_tcp, hasty);
    worker::listener listener = t.b.listen("127.0.0.1", 0);
    std::future<endpoint> calling = call(t.a, listener.port(), {.deadline = now() + patience});
    const endpoint old_server = listener.accept(now() + patience);
    const endpoint old_client = calling.get();
    check_paired(t, old_client, old_server);

    // Each poll takes a few of these, and then their handler takes its time.
    const endpoint& leaving = client_gives_up ? old_client : old_server;
    (client_gives_up ? t.b : t.a).on(ucxx::am_id{1}, [](worker::active_message&) { ::usleep(300); });
    for (int count = 0; count < 500; ++count) leaving.send(ucxx::am_id{1}, {}, blank(1000)).detach();
    static_cast<void>(leaving.send_sync(ucxx::tag{1}, {}));

    std::optional<endpoint> server;
    listener.on_request([&](worker::connection_request& request) { server = request.accept(); });
    calling = call(t.a, listener.port(), {.deadline = now() + patience});
    while (calling.wait_for(std::chrono::seconds(0)) != std::future_status::ready) t.b.progress();
    check_paired(t, calling.get(), server.value());
  }
}

TEST_CASE("two workers that have lost each other may call each other at once") {
  workers t(plain_tcp);
  std::array listeners{t.a.listen("127.0.0.1", 0), t.b.listen("127.0.0.1", 0)};
  {
    const endpoint ab = t.a_to_b();
    const endpoint ba = t.b_to_a();
    t.transfer(ab, t.b, 1);
    static_cast<void>(ab.send_sync(ucxx::tag{1}, {}));
    CHECK(t.finish(ba.recv(ucxx::tag{2}, {})) == ucxx::errc::peer_lost);
  }
  std::array<std::optional<endpoint>, 2> servers;
  const auto meet = [&](worker& own, std::size_t side) {
    listeners[side].on_request(
        [&servers, side](worker::connection_request& request) { servers[side] = request.accept(); });
    endpoint client = own.connect("127.0.0.1", listeners[1 - side].port(), {.deadline = now() + patience});
    own.progress_until([&] { return servers[side].has_value(); }, now() + patience);
    return client;
  };
  std::future<endpoint> from_b = std::async(std::launch::async, meet, std::ref(t.b), 1);
  const endpoint from_a = meet(t.a, 0);
  const endpoint other = from_b.get();
  check_paired(t, from_a, servers[1].value());
  check_paired(t, other, servers[0].value());
}

TEST_CASE("a crowd of clients waits outside until the server has taken those before it") {
  constexpr std::size_t crowd = 600;
  std::size_t backlog = 0;
  std::ifstream("/proc/sys/net/core/somaxconn") >> backlog;
  if (backlog < crowd || !has_descriptors(2 * crowd + 100))
    return skip("somaxconn or the limit on descriptors is too low");
  workers t(plain_tcp, patient());
  worker::listener listener = t.b.listen("127.0.0.1", 0);
  using ucxx::impl::endpoint_id;
  const ucxx::impl::handshake words{
      .endpoint = endpoint_id::make(endpoint_id::crossed, std::uint64_t{1} << 59),
      .worker_address = t.a.address()};
  const auto packed = words.pack();
  const wire::envelope head{packed.size(), 0, {}};
  std::deque<raw_socket> clients;
  while (clients.size() < crowd)
    clients.emplace_back(listener.port())
        .write(text_of(ucxx::impl::bytes_of(head)) + text_of({packed.data(), packed.size()}));
  t.b.progress_until([] { return false; }, now() + std::chrono::milliseconds(100));
  CHECK(std::ranges::none_of(clients, &raw_socket::was_dropped));
  for (std::size_t taken = 0; taken < crowd; ++taken) REQUIRE(listener.next(now() + patience));
}

TEST_CASE("a callback may destroy the listener that is being waited on") {
  worker alone(over(plain_tcp));
  std::optional<worker::listener> listener = alone.listen("127.0.0.1", 0);
  alone.post([&] { listener.reset(); });
  CHECK(thrown_by([&] { static_cast<void>(listener->next(now() + patience)); }).code == ucxx::errc::closed);
}

TEST_CASE("progress returns although a callback destroys the listener whose turn was last") {
  workers t(plain_tcp, patient());
  std::optional<worker::listener> listener = t.b.listen("127.0.0.1", 0);
  const endpoint to_a = t.b_to_a();
  std::future<endpoint> calling = call(t.a, listener->port());
  driver server;
  server.drive(t.b);
  const auto& ready = ucxx::impl::worker_access::engine_of(t.b).ops.ready;
  int calls = 0;
  std::function<void()> again = [&] {
    to_a.flush().then([&](std::error_code, ucxx::completion) {
      listener.reset();
      if (++calls < 100) again();
    });
  };
  again();
  listener->on_request([](worker::connection_request&) { FAIL("its listener is gone"); });
  // It polls, but runs no callback.
  for (const auto limit = now() + patience; &ready.front() == &ready.back() && now() < limit;)
    static_cast<void>(t.b.peek(ucxx::any_tag));
  REQUIRE(&ready.front() != &ready.back());
  t.b.progress();
  CHECK(calls == 1);
  server.until([&] { return calls == 100; });
  CHECK(thrown_by([&] { static_cast<void>(calling.get()); }).code == ucxx::errc::unreachable);
}
