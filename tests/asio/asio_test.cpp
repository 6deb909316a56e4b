// A worker inside an Asio application: tokens, executors, cancellation, sleep, and every order of ending.
#include <atomic>
#include <functional>
#include <memory>
#include <random>
#include <thread>
#include <utility>
#include <vector>

#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/bind_executor.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/deferred.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/strand.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/asio/use_future.hpp>

#include <ucxx/asio.hpp>

#include "support/sleepers.hpp"

namespace {

namespace asio = boost::asio;
using namespace std::chrono_literals;
using namespace support;
using ucxx::errc;
using ucxx::tag;

/// What a handler was called with.
struct outcome {
  int calls = 0;
  boost::system::error_code error;
  ucxx::completion done;

  auto handler() {
    return [this](boost::system::error_code code, ucxx::completion result) {
      ++calls;
      error = code;
      done = result;
    };
  }
};

/// Fails unless the io_context runs out of work, or is stopped.
void run(asio::io_context& io) {
  io.restart();
  io.run_for(patience);
  REQUIRE(io.stopped());
}

/// Two workers on one io_context.
struct scene {
  explicit scene(const char* transport, const ucxx::config& chosen = quick())
      : a(std::in_place, only(transport, chosen)), b(only(transport, chosen)) {}

  /// Runs `action` from a timer, once the drivers have gone to sleep.
  void later(std::function<void()> action) {
    timer.expires_after(20ms);
    timer.async_wait([action = std::move(action)](boost::system::error_code) { action(); });
  }

  std::optional<worker> a;
  worker b;
  endpoint ab = a->connect(b.address());
  endpoint ba = b.connect(a->address());
  asio::io_context io;
  asio::steady_timer timer{io};
  std::optional<ucxx::asio_driver> drives_a{std::in_place, io, *a};
  ucxx::asio_driver drives_b{io, b};
};

void each_transport(const std::function<void(scene&)>& test) {
  for (const char* transport : waking) {
    CAPTURE(transport);
    scene fresh(transport);
    test(fresh);
  }
}

/// Sends in every other round and receives in the rest. Returns how many messages came intact.
asio::awaitable<int> bounce(endpoint peer, unsigned side, unsigned rounds) {
  asio::steady_timer pause(co_await asio::this_coro::executor);
  std::minstd_rand random(side + 1);
  int intact = 0;
  for (unsigned round = 0; round < rounds; ++round) {
    const std::string data = pattern(round % 25 == 0 ? 600'000 : 8, round);
    std::string got = blank(data.size());
    if (round % 2 == side) {
      pause.expires_after(random() % 600 * 1us);
      co_await pause.async_wait(asio::use_awaitable);
      co_await ucxx::async_wait(peer.send(tag{1}, data), asio::use_awaitable);
    } else {
      const ucxx::completion done = co_await ucxx::async_wait(peer.recv(tag{1}, got), asio::use_awaitable);
      if (done.size == data.size() && got == data) ++intact;
    }
  }
  co_return intact;
}

asio::awaitable<void> await(ucxx::request pending) {
  co_await ucxx::async_wait(std::move(pending), asio::use_awaitable);
}

std::error_code error_of(std::future<void>& ended) {
  REQUIRE(ended.wait_for(0s) == std::future_status::ready);
  try {
    ended.get();
  } catch (const boost::system::system_error& error) {
    return error.code();
  }
  return {};
}

TEST_CASE("async_wait completes callbacks and futures, never from inside the call") {
  each_transport([](scene& s) {
    const std::string data = pattern(1 << 20);
    std::string got = blank(data.size());
    outcome sent;
    outcome at_once;
    std::error_code standard;
    auto received = ucxx::async_wait(s.b.recv(tag{1}, got), asio::use_future);
    ucxx::async_wait(s.ab.send(tag{1}, data), asio::deferred)(sent.handler());
    ucxx::request ended = s.b.recv(tag{2}, {});
    ended.cancel();
    ucxx::async_wait(std::move(ended), at_once.handler());
    ucxx::async_wait(s.b.recv(tag{3}, {}),
                     [&](std::error_code error, ucxx::completion) { standard = error; });
    s.ab.send(tag{3}, pattern(1)).detach();
    CHECK(at_once.calls == 0);
    run(s.io);

    CHECK((sent.calls == 1 && !sent.error && sent.done.size == data.size()));
    CHECK((at_once.calls == 1 && at_once.error == errc::canceled));
    CHECK(standard == errc::truncated);
    REQUIRE(received.wait_for(0s) == std::future_status::ready);
    CHECK(received.get().source == s.a->id());
    CHECK(same(got, data));
  });
}

TEST_CASE("coroutines on two threads lose no wake-up, and run returns when they have ended") {
  for (const char* transport : waking) {
    CAPTURE(transport);
    worker a(only(transport));
    worker b(only(transport));
    const auto play = [](worker& own, ucxx::const_bytes address, unsigned side) {
      asio::io_context io;
      const ucxx::asio_driver driver{io, own};
      auto intact = asio::co_spawn(io, bounce(own.connect(address), side, 400), asio::use_future);
      io.run_for(patience);
      ensure(io.stopped(), "the io_context still has work");
      return intact.get();
    };
    auto other = on_thread([&, address = a.address()] { return play(b, address, 1); });
    CHECK(play(a, b.address(), 0) == 200);
    CHECK(other.get() == 200);
  }
}

TEST_CASE("a strand lets several threads run the io_context") {
  for (const char* transport : waking) {
    CAPTURE(transport);
    worker a(only(transport));
    worker b(only(transport));
    asio::io_context io;
    const auto for_a = asio::make_strand(io);
    const auto for_b = asio::make_strand(io);
    const ucxx::asio_driver drives_a{io, a, for_a};
    const ucxx::asio_driver drives_b{io, b, for_b};
    auto first = asio::co_spawn(for_a, bounce(a.connect(b.address()), 0, 200), asio::use_future);
    auto second = asio::co_spawn(for_b, bounce(b.connect(a.address()), 1, 200), asio::use_future);
    const auto serve = [&] { return io.run_for(patience); };
    for (const auto& each : {on_thread(serve), on_thread(serve), on_thread(serve)}) each.wait();
    REQUIRE(io.stopped());
    CHECK(first.get() + second.get() == 200);
  }
}

TEST_CASE("a driver may be made while another thread runs the io_context") {
  asio::io_context io;
  auto work = asio::make_work_guard(io);
  const auto serial = asio::make_strand(io);
  const auto server = on_thread([&] { return io.run(); });
  bool served = true;
  for (int round = 0; round < 100 && served; ++round) {
    std::optional<worker> own(std::in_place, only("shm"));
    std::optional<ucxx::asio_driver> driver(std::in_place, io, *own, serial);
    std::promise<void> ran;
    own->post([&] { ran.set_value(); });
    served = ran.get_future().wait_for(patience) == std::future_status::ready;
    asio::post(serial, asio::use_future([&] {
                 driver.reset();
                 own.reset();
               }))
        .get();
  }
  work.reset();
  server.wait();
  CHECK(served);
}

TEST_CASE("a handler runs on its own executor, which has work until then") {
  scene s("shm");
  asio::io_context elsewhere;
  outcome received;
  ucxx::async_wait(s.b.recv(tag{1}, {}), asio::bind_executor(elsewhere, received.handler()));
  elsewhere.poll();
  CHECK_FALSE(elsewhere.stopped());
  s.ab.send(tag{1}, {}).detach();
  run(s.io);
  CHECK(received.calls == 0);
  run(elsewhere);
  CHECK(received.calls == 1);
}

TEST_CASE("a cancellation signal cancels the request") {
  each_transport([](scene& s) {
    asio::cancellation_signal signal;
    const auto cancel_later = [&](asio::cancellation_type type) {
      s.later([&, type] { signal.emit(type); });
    };

    auto ended = asio::co_spawn(s.io, await(s.b.recv(tag{1}, {})),
                                asio::bind_cancellation_slot(signal.slot(), asio::use_future));
    cancel_later(asio::cancellation_type::terminal);
    run(s.io);
    CHECK(error_of(ended) == errc::canceled);

    // This one needs the receiver's consent.
    outcome sent;
    ucxx::async_wait(s.ab.send_sync(tag{2}, {}), asio::bind_cancellation_slot(signal.slot(), sent.handler()));
    cancel_later(asio::cancellation_type::total);
    run(s.io);
    CHECK(sent.error == errc::canceled);
    CHECK_FALSE(s.b.peek(tag{2}));

    signal.emit(asio::cancellation_type::all);
    run(s.io);
    CHECK(sent.calls == 1);
  });
}

TEST_CASE("a read that has taken bytes allows partial cancellation but not total") {
  scene s("shm");
  asio::cancellation_signal signal;
  std::string got = blank(8);
  outcome read;
  s.ab.write(pattern(3)).detach();
  s.ab.send(tag{1}, {}).detach();
  settle(s.b.recv(tag{1}, {}));
  ucxx::async_wait(s.ba.read(got), asio::bind_cancellation_slot(signal.slot(), read.handler()));
  signal.emit(asio::cancellation_type::total);
  s.io.run_for(5ms);
  CHECK(read.calls == 0);
  signal.emit(asio::cancellation_type::partial);
  run(s.io);
  CHECK((read.error == errc::canceled && read.done.size == 3));
}

TEST_CASE("what a handler starts while the driver sleeps is carried out") {
  each_transport([](scene& s) {
    const std::string data = pattern(1 << 20);
    std::string got = blank(data.size());
    outcome last;

    // A transport may hold back all but the first of a burst.
    for (int label = 0; label < 99; ++label) s.b.recv(tag{label}, {}).detach();
    ucxx::async_wait(s.b.recv(tag{99}, {}), last.handler());
    s.later([&] {
      for (int label = 0; label < 100; ++label) s.ab.send(tag{label}, {}).detach();
    });
    run(s.io);
    CHECK((last.calls == 1 && !last.error));

    ucxx::async_wait(s.ab.send_sync(tag{100}, data), last.handler());
    s.later([&] { s.b.recv(tag{100}, got).detach(); });
    run(s.io);
    CHECK((last.calls == 2 && !last.error));

    // Once the timer has fired, only this callback keeps the io_context running.
    s.later([&] { s.b.recv(tag{101}, {}, {.deadline = now() + 10ms}).then(last.handler()); });
    run(s.io);
    CHECK((last.calls == 3 && last.error == errc::timed_out));

    // A blocking wait withdraws the requests for a wake-up that the driver's sleep relies on.
    ucxx::async_wait(s.b.recv(tag{103}, {}), last.handler());
    s.later([&] {
      ucxx::request sending = s.ab.send(tag{102}, {});
      s.a->progress();
      settle(s.b.recv(tag{102}, {}));
      s.ab.send(tag{103}, {}).detach();
    });
    run(s.io);
    CHECK((last.calls == 4 && !last.error));
    CHECK(same(got, data));
  });
}

TEST_CASE("an idle driver uses no processor, and wakes for another thread's post") {
  each_transport([](scene& s) {
    outcome received;
    ucxx::async_wait(s.b.recv(tag{1}, {}), received.handler());
    s.ab.send(tag{1}, {}).detach();
    run(s.io);
    ucxx::async_wait(s.b.recv(tag{2}, {}, {.deadline = now() + 1h}), received.handler());
    s.io.restart();
    CHECK(stays_idle([&](auto span) { s.io.run_for(span); }));
    CHECK(s.io.run_for(50ms) < 10);

    auto poster = on_thread([&] { s.a->post([&] { s.ab.send(tag{2}, {}).detach(); }); });
    run(s.io);
    poster.get();
    CHECK((received.calls == 2 && !received.error));
  });
}

TEST_CASE("a handler for active messages keeps the io_context running, through a stop and an exception") {
  scene s("shm");
  run(s.io);
  int handled = 0;
  s.b.on(ucxx::am_id{1}, [&](auto&) { ++handled == 1 ? throw std::range_error("first") : s.io.stop(); });
  s.io.restart();
  s.io.run_for(10ms);
  CHECK_FALSE(s.io.stopped());

  s.ab.send(ucxx::am_id{1}, {}, {}).detach();
  CHECK_THROWS_AS(s.io.run_for(patience), std::range_error);
  for (const int expected : {2, 3}) {
    s.ab.send(ucxx::am_id{1}, {}, {}).detach();
    run(s.io);
    CHECK(handled == expected);
  }
}

TEST_CASE("a listener keeps the io_context running, and its clients may be accepted later") {
  for (const char* transports : {"tcp", "shm,tcp"}) {
    CAPTURE(transports);
    scene s(transports);
    std::optional<worker::listener> listener = s.b.listen("127.0.0.1", 0);
    std::optional<worker::connection_request> waiting;
    std::string got = blank(8);
    outcome read;
    listener->on_request([&](worker::connection_request& request) {
      waiting = std::move(request);
      s.later([&] {
        const endpoint client = waiting->accept();
        ucxx::async_wait(client.read(got), read.handler());
        listener.reset();
      });
    });
    auto client = on_thread([transports, port = listener->port()] {
      worker own(only(transports));
      settle(own.connect("127.0.0.1", port, {.deadline = now() + patience}).write(pattern(8)));
    });
    run(s.io);
    client.get();
    CHECK((read.calls == 1 && got == pattern(8)));
  }
}

TEST_CASE("every wait completes once, whatever goes first") {
  outcome received;
  outcome next;
  scene s("shm");
  s.a->on(ucxx::am_id{1}, [](auto&) {});
  {
    asio::cancellation_signal gone_first;
    ucxx::async_wait(s.a->recv(tag{1}, {}),
                     asio::bind_cancellation_slot(gone_first.slot(), received.handler()));
  }

  SECTION("the worker") {
    s.later([&] { s.a.reset(); });
    run(s.io);
    ucxx::async_wait(s.ab.send(tag{2}, {}), next.handler());
    run(s.io);
    CHECK(next.error == errc::closed);
  }
  SECTION("the worker, in its own callback") {
    s.a->post([&] { s.a.reset(); });
    run(s.io);
  }
  SECTION("the driver, and another takes its place") {
    s.later([&] { s.drives_a.reset(); });
    run(s.io);
    s.drives_a.emplace(s.io, *s.a);
    ucxx::async_wait(s.a->recv(tag{2}, {}), next.handler());
    s.later([&] { s.ba.send(tag{2}, {}).detach(); });
    for (s.io.restart(); next.calls == 0;) REQUIRE(s.io.run_one_for(patience) == 1);
    CHECK_FALSE(next.error);
  }
  SECTION("the driver, in the worker's callback") {
    s.a->post([&] { s.drives_a.reset(); });
    run(s.io);
  }
  CHECK((received.calls == 1 && received.error == errc::canceled));
}

TEST_CASE("an io_context that is stopped and destroyed frees its waiting coroutines") {
  const auto held = std::make_shared<int>();
  {
    scene s("shm");
    asio::co_spawn(s.io, await(s.b.recv(tag{1}, {})), [held](const std::exception_ptr&) { ++*held; });
    s.later([&] { s.io.stop(); });
    run(s.io);
    CHECK(held.use_count() == 2);
  }
  CHECK((held.use_count() == 1 && *held == 0));
}

TEST_CASE("a worker needs one driver, and no more") {
  scene s("shm");
  CHECK(thrown_by([&] { const ucxx::asio_driver second{s.io, s.b}; }).code == errc::invalid_argument);
  s.drives_a.reset();
  outcome undriven;
  ucxx::async_wait(s.a->recv(tag{1}, {}), undriven.handler());
  CHECK(undriven.error == errc::invalid_argument);
  auto ended = asio::co_spawn(s.io, await(s.a->recv(tag{1}, {})), asio::use_future);
  run(s.io);
  CHECK(error_of(ended) == errc::invalid_argument);
}

TEST_CASE("an empty request has ended without error") {
  outcome bare;
  ucxx::async_wait({}, bare.handler());
  CHECK(bare.calls == 1);
  CHECK(!bare.error);
  asio::io_context io;
  auto ended = asio::co_spawn(io, await({}), asio::use_future);
  run(io);
  CHECK(!error_of(ended));
}

}  // namespace
