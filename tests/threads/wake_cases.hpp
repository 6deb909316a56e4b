// The worker's descriptor in an event loop, and `post` and `wake` from other threads.
#pragma once

#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <thread>
#include <vector>

#include "support/sleepers.hpp"

namespace threads {
namespace {

using namespace std::chrono_literals;
using namespace support;
using ucxx::errc;
using ucxx::tag;

bool readable(worker& watched, std::chrono::nanoseconds within = {}) {
  pollfd entry{watched.descriptor(), POLLIN, 0};
  return ::poll(&entry, 1, static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(within).count())) ==
         1;
}

/// The loop that docs/threads.md gives. A wake-up that is lost fails it.
void loop_until(worker& driven, const std::function<bool()>& done) {
  for (const auto limit = now() + patience; driven.progress(), !done();) {
    readable(driven, std::min<std::chrono::nanoseconds>(driven.prepare_sleep(), patience));
    ensure(now() < limit, "the event loop slept through its work");
  }
}

/// Leaves the worker as an event loop does when it begins a long sleep.
void put_to_sleep(worker& driven) {
  const auto limit = now() + patience;
  do {
    driven.progress();
    REQUIRE(now() < limit);
  } while (driven.prepare_sleep() < 100ms || readable(driven));
}

TEST_CASE("a put_signal through a mapping wakes the owner, also from behind a fence") {
  worker owner(only("shm"));
  worker other(only("shm"));
  const auto peer = other.connect(owner.address());
  const ucxx::region region = owner.allocate(16);
  std::array<std::uint64_t, 1> word{};
  const ucxx::region exposed = owner.expose(word);
  const auto remote = peer.attach(region.key());
  REQUIRE(remote.is_mapped());
  const std::array<std::uint64_t, 1> data{7};
  ucxx::request signal;
  if (GENERATE(false, true)) {
    peer.attach(exposed.key()).put(0, data).detach();
    peer.fence();
    signal = remote.put_signal(8, data, {.offset = 0});
    other.progress();
    put_to_sleep(owner);
    REQUIRE_FALSE(signal.ended());
  } else {
    put_to_sleep(owner);
    signal = remote.put_signal(8, data, {.offset = 0});
  }
  settle(signal);
  CHECK(readable(owner, patience));
  CHECK(region.as<std::uint64_t>()[0] == 1);
}

TEST_CASE("two event loops lose no wake-up, however their messages are spaced") {
  for (const char* transport : waking) {
    CAPTURE(transport);
    worker a(only(transport));
    worker b(only(transport));
    const auto bounce = [](worker& own, ucxx::const_bytes address, unsigned side) {
      const endpoint peer = own.connect(address);
      std::minstd_rand random(side + 1);
      std::size_t received = 0;
      for (unsigned round = 0; round < 400; ++round) {
        // Every 50th outgrows a ring, so that its sender sleeps until there is room.
        const std::string data = pattern(round % 50 == 0 ? 600'000 : 8, round);
        std::string got = blank(data.size());
        const bool sends = round % 2 == side;
        // On both sides of the moment from which shared memory trusts its doorbell.
        if (sends) std::this_thread::sleep_for(random() % 500 * 1us);
        const ucxx::request pending = sends ? peer.send(tag{1}, data) : own.recv(tag{1}, got);
        loop_until(own, [&] { return pending.ended(); });
        if (got == data) ++received;
      }
      return received;
    };
    auto other = on_thread([&, address = a.address()] { return bounce(b, address, 1); });
    CHECK(bounce(a, b.address(), 0) == 200);
    CHECK(other.get() == 200);
  }
}

TEST_CASE("a call that leaves work behind wakes an event loop that sleeps") {
  struct scene {
    worker own{only("self", rendezvous_from(1024))};
    std::optional<endpoint> loop = own.connect(own.address());
    std::string large = pattern(4096);
    std::string space = blank(4096);
    ucxx::request offered = loop->send(tag{1}, large);
    ucxx::request ended = loop->send(ucxx::am_id{1}, {}, {});
    ucxx::request posted = own.recv(tag{2}, {});
    ucxx::request started;
  };
  const auto ignore = [](auto&&...) {};
  const std::map<std::string, std::function<void(scene&)>> calls{
      {"a short send", [](scene& s) { s.loop->send(tag{2}, {}).detach(); }},
      {"a receive that matches", [](scene& s) { s.started = s.own.recv(tag{1}, s.space); }},
      {"a deadline", [](scene& s) { s.started = s.own.recv(tag{3}, {}, {.deadline = now() + 1h}); }},
      {"a cancel", [](scene& s) { s.offered.cancel(); }},
      {"a callback that is due", [&](scene& s) { std::move(s.ended).then(ignore); }},
      {"a handler", [&](scene& s) { s.own.on(ucxx::am_id{1}, ignore); }},
      {"dropping an endpoint", [](scene& s) { s.loop.reset(); }},
      {"progress", [](scene& s) { s.own.progress(); }},
      {"a wait that sleeps", [](scene& s) { s.posted.wait_for(20ms); }},
      {"post", [&](scene& s) { s.own.post(ignore); }},
      {"wake", [](scene& s) { s.own.wake(); }},
  };
  for (const auto& [name, call] : calls) {
    CAPTURE(name);
    scene fresh;
    put_to_sleep(fresh.own);
    call(fresh);
    CHECK(readable(fresh.own));
    fresh.offered.cancel();
  }
}

TEST_CASE("an event loop may sleep without limit, until a deadline, or not at all") {
  worker own(only("self"));
  CHECK(own.prepare_sleep() == std::chrono::nanoseconds::max());

  const ucxx::request timed = own.recv(tag{1}, {}, {.deadline = now() + 1h});
  put_to_sleep(own);
  const std::chrono::nanoseconds longest = own.prepare_sleep();
  CHECK((longest > 50min && longest <= 1h));

  // The loop tested its condition before this wake-up, so progress must not use it up.
  own.wake();
  own.progress();
  CHECK(own.prepare_sleep() == 0ns);
}

TEST_CASE("a forked child that drops its handles leaves the parent's event loop asleep") {
  worker own(only("self"));
  std::optional<endpoint> loop = own.connect(own.address());
  put_to_sleep(own);
  const pid_t child = ::fork();
  if (child == 0) {
    loop.reset();
    ::_exit(0);
  }
  REQUIRE(::waitpid(child, nullptr, 0) == child);
  CHECK_FALSE(readable(own));
}

TEST_CASE("posted functions run on the worker's thread, in each poster's order") {
  constexpr int each = 500;
  worker own(only("shm"));
  const std::thread::id home = std::this_thread::get_id();
  std::array<int, 4> next{};
  int in_order = 0;
  int ran = 0;
  std::vector<std::future<void>> posters;
  posters.reserve(next.size());
  for (int& expected : next) {
    posters.push_back(on_thread([&] {
      for (int index = 0; index < each; ++index) {
        if (index % 100 == 0) std::this_thread::sleep_for(3ms);
        own.post([&, boxed = std::make_unique<int>(index)] {
          ++ran;
          if (*boxed == expected++ && std::this_thread::get_id() == home) ++in_order;
        });
      }
    }));
  }
  const auto limit = now() + patience;
  own.progress_until([&] { return ran == 4 * each; }, limit);
  CHECK(now() < limit);
  CHECK(in_order == 4 * each);
}

TEST_CASE("wake has a sleeping wait look at its condition") {
  worker own(only("shm"));
  std::atomic<bool> stop = false;
  auto waker = on_thread([&] {
    std::this_thread::sleep_for(20ms);
    stop = true;
    own.wake();
  });
  const auto limit = now() + patience;
  own.progress_until([&] { return stop.load(); }, limit);
  CHECK(now() < limit);
  waker.get();
  CHECK(stays_idle([&](auto span) { own.progress_until([] { return false; }, now() + span); }));
}

TEST_CASE("a posted function is a callback like any other") {
  std::optional<worker> own(std::in_place, only("self"));
  const auto held = std::make_shared<int>(0);

  SECTION("its exception passes out of progress, and the next one still runs") {
    own->post([] { throw std::range_error("posted"); });
    own->post([held] { ++*held; });
    CHECK_THROWS_AS(own->progress(), std::range_error);
    own->progress();
    CHECK(*held == 1);
  }
  SECTION("it is dropped with the worker, handles and all") {
    own->post([held, loop = own->connect(own->address())] { ++*held; });
    own.reset();
    CHECK(*held == 0);
  }
  SECTION("it may destroy the worker while its poster is still in the call") {
    auto poster = on_thread([&, target = &*own] { target->post([&] { own.reset(); }); });
    CHECK(own->progress_until([&] { return !own; }, now() + patience));
    poster.get();
  }
  CHECK(held.use_count() == 1);
}

}  // namespace
}  // namespace threads
