// A worker for each thread, one worker for many, and the progress thread. scripts/tsan runs these too.
#include <pthread.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <thread>
#include <vector>

#include <ucxx/progress_thread.hpp>
#include <ucxx/shared_worker.hpp>

#include "support/sleepers.hpp"
#include "threads/wake_cases.hpp"

namespace threads {
namespace {

using shared = ucxx::shared_worker<worker>;
using shared_endpoint = ucxx::guarded<endpoint>;

constexpr std::array<std::size_t, 4> sizes{8, 3000, 70'000, 600'000};

shared_endpoint connect(const shared& from, ucxx::const_bytes address) {
  return from.with([&](worker& own) { return own.connect(address); });
}

ucxx::shared_request send(const shared_endpoint& to, tag label, std::string_view data = {}) {
  return to.with([&](endpoint& peer) { return peer.send(label, data); });
}

ucxx::shared_request recv(const shared& at, tag label, std::span<char> space = {}) {
  return at.with([&](worker& own) { return own.recv(label, space); });
}

/// Watches a flag without a call to ucxx, as a thread that computes would.
bool comes_true(const std::atomic<bool>& flag) {
  for (const auto limit = now() + patience; !flag && now() < limit;) std::this_thread::sleep_for(200us);
  return flag;
}

template <class Result>
using through_with = decltype(std::declval<shared>().with(std::declval<Result (*)(worker&)>()));

static_assert(std::same_as<through_with<ucxx::request>, ucxx::shared_request>);
static_assert(std::same_as<through_with<const endpoint&>, shared_endpoint>);
static_assert(std::same_as<through_with<shared_endpoint>, shared_endpoint>);
static_assert(std::same_as<through_with<ucxx::region>, ucxx::guarded<ucxx::region>>);
static_assert(
    std::same_as<through_with<std::vector<ucxx::request>>, ucxx::guarded<std::vector<ucxx::request>>>);
static_assert(
    std::same_as<through_with<std::optional<ucxx::message>>, ucxx::guarded<std::optional<ucxx::message>>>);
static_assert(std::same_as<through_with<ucxx::counters>, ucxx::counters>);
static_assert(std::same_as<through_with<std::string>, std::string>);

TEST_CASE("threads with a worker each pass messages of every protocol round a ring") {
  constexpr std::size_t count = 4;
  for (const char* transport : waking) {
    CAPTURE(transport);
    ucxx::config chosen = only(transport);
    chosen.cross_process_copy = true;
    std::array<std::promise<std::string>, count> addresses;
    std::vector<std::future<std::size_t>> ring;
    ring.reserve(count);
    for (std::size_t index = 0; index < count; ++index) {
      ring.push_back(on_thread([&, index, ahead = addresses[(index + 1) % count].get_future()]() mutable {
        worker own(chosen);
        addresses[index].set_value(text_of(own.address()));
        ensure(ahead.wait_for(patience) == std::future_status::ready, "a thread has no worker");
        const endpoint next = own.connect(bytes_of(ahead.get()));
        std::size_t intact = 0;
        for (const std::size_t size : {sizes[0], sizes[1], sizes[2], sizes[3], std::size_t{5} << 20}) {
          const std::string data = pattern(size, index);
          std::string got = blank(size);
          ucxx::request sending = next.send(tag{1}, data);
          settle(own.recv(tag{1}, got));
          settle(sending);
          if (got == pattern(size, (index + count - 1) % count)) ++intact;
        }
        return intact;
      }));
    }
    for (auto& each : ring) CHECK(each.get() == 5);
  }
}

TEST_CASE("threads that share two workers each get their own messages") {
  constexpr std::size_t pairs = 3;
  constexpr std::size_t rounds = 32;
  const bool in_background = GENERATE(false, true);
  for (const char* transport : waking) {
    CAPTURE(transport, in_background);
    const std::array<shared, 2> workers{shared(only(transport)), shared(only(transport))};
    const std::array peers{connect(workers[0], workers[1].address()),
                           connect(workers[1], workers[0].address())};
    std::optional<ucxx::progress_thread> background;
    if (in_background) background.emplace(workers[0]);

    std::vector<std::future<std::size_t>> all;
    all.reserve(2 * pairs);
    for (std::size_t index = 0; index < 2 * pairs; ++index) {
      all.push_back(on_thread([&, side = index % 2, label = tag{index / 2}] {
        std::minstd_rand random(label.value * 2 + side + 1);
        std::size_t intact = 0;
        for (std::size_t round = 0; round < rounds; ++round) {
          const std::string data = pattern(sizes[round / 2 % sizes.size()], label.value + round);
          std::string got = blank(data.size());
          std::this_thread::sleep_for(random() % 400 * 1us);
          settle(round % 2 == side ? send(peers[side], label, data) : recv(workers[side], label, got));
          if (got == data) ++intact;
        }
        return intact;
      }));
    }
    for (auto& each : all) CHECK(each.get() == rounds / 2);
  }
}

TEST_CASE("a thread that waits on a shared worker holds up no other") {
  const shared own(only("self", patient(rendezvous_from(1024))));
  const shared_endpoint loop = connect(own, own.address());
  const auto limit = now() + patience;
  const auto rest = [](auto span) { std::this_thread::sleep_for(span); };

  SECTION("for a message that the other sends") {
    auto first = on_thread([&] { return settle(recv(own, tag{1})).tag; });
    auto second = on_thread([&] { return settle(recv(own, tag{2})).tag; });
    CHECK(stays_idle(rest));
    send(loop, tag{1}).detach();
    CHECK(first.get() == tag{1});
    send(loop, tag{2}).detach();
    CHECK(second.get() == tag{2});
  }
  SECTION("for a request that the other cancels") {
    ucxx::shared_request pending = recv(own, tag{1});
    auto waiter = on_thread([&] { return thrown_by([&] { settle(pending); }).code; });
    CHECK_FALSE(pending.wait_for(20ms));
    pending.cancel();
    CHECK(waiter.get() == errc::canceled);
  }
  SECTION("for a condition that the other makes true") {
    bool flag = false;
    auto waiter = on_thread([&] { return own.progress_until([&] { return flag; }, limit); });
    rest(20ms);
    SECTION("under the lock") {
      own.with([&](worker&) { flag = true; });
    }
    SECTION("by a posted function") {
      own.post([&] { flag = true; });
    }
    CHECK(waiter.get());
  }
  SECTION("in the destructor of a send, which runs no callbacks") {
    const std::string data = pattern(4096);
    std::string got = blank(4096);
    std::thread::id called_on;
    auto dropper = on_thread([&] { static_cast<void>(send(loop, tag{1}, data)); });
    own.post([&] { called_on = std::this_thread::get_id(); });
    CHECK(stays_idle(rest));
    settle(recv(own, tag{1}, got));
    dropper.get();
    CHECK(same(got, data));
    own.progress_until([&] { return called_on != std::thread::id(); }, limit);
    CHECK(called_on == std::this_thread::get_id());
  }
  CHECK(now() < limit);
}

TEST_CASE("a condition that polls may end what an earlier thread waits for") {
  ucxx::config chosen = only("tcp", patient());
  chosen.keepalive_timeout = std::chrono::nanoseconds::max();  // Its timer would wake the sleepers.
  const shared own(chosen);
  worker other(chosen);
  const endpoint to_own = other.connect(own.address());
  {
    const ucxx::progress_thread receiving{own};
    const ucxx::shared_request first = recv(own, tag{0});
    to_own.send_sync(tag{0}, {}).wait();
  }
  for (int arrival = 2; arrival < 7; ++arrival) {
    std::atomic<bool> received = false;
    auto earlier = on_thread([&] {
      settle(recv(own, tag{1}));
      received = true;
      own.wake();
    });
    std::this_thread::sleep_for(20ms);
    int looks = 0;
    const auto limit = now() + patience / 2;
    const auto has_ended = [&] {
      std::this_thread::sleep_for(300us);  // Longer than the leader stays awake.
      if (++looks == arrival) to_own.send(tag{1}, {}).wait();
      if (looks < arrival) own.wake();
      return own.with([](worker& any) { return any.peek(tag{9}).has_value(); }) || received;
    };
    CHECK((own.progress_until(has_ended, limit) && now() < limit));
    earlier.get();
  }
}

TEST_CASE("under a shared worker's lock, shared handles can be used and dropped but not waited for") {
  const shared own(only("self"));
  const shared_endpoint loop = connect(own, own.address());
  std::error_code outcome;
  bool answered = false;
  recv(own, tag{1}).then([&](std::error_code, ucxx::completion) {
    recv(own, tag{3}).wait(outcome);
    send(loop, tag{2}).detach();
  });
  recv(own, tag{2}).then([&](std::error_code error, ucxx::completion) { answered = !error; });
  settle(send(loop, tag{1}));
  CHECK(own.progress_until([&] { return answered; }, now() + patience));
  CHECK(outcome == errc::wait_in_callback);
  CHECK(thrown_by([&] {
          own.with([&](worker&) { own.progress_until([] { return false; }, now()); });
        }).code == errc::wait_in_callback);
}

TEST_CASE("a dropped shared request gives its peer up after the linger") {
  const shared own(only("self", rendezvous_from(1024)));
  const shared_endpoint loop = connect(own, own.address());
  static_cast<void>(send(loop, tag{1}, pattern(4096)));
  CHECK(thrown_by([&] { settle(send(loop, tag{2})); }).code == errc::peer_lost);
}

TEST_CASE("a progress thread runs callbacks for a request that was dropped before it started") {
  const shared own(only("self", patient(rendezvous_from(1024))));
  const shared_endpoint loop = connect(own, own.address());
  std::string got = blank(4096);
  own.with(
      [&](worker& bare) { bare.on(ucxx::am_id{1}, [&](auto& message) { message.receive(got).detach(); }); });
  std::thread dropper([&] {
    static_cast<void>(loop.with([](endpoint& peer) { return peer.send(ucxx::am_id{1}, {}, pattern(4096)); }));
  });
  std::this_thread::sleep_for(20ms);
  const ucxx::progress_thread background(own);
  dropper.join();
  settle(send(loop, tag{2}));
  CHECK(own.with([&](worker&) { return same(got, pattern(4096)); }));
}

TEST_CASE("a callback may destroy the shared worker that is being driven") {
  std::optional<shared> own(std::in_place, only("shm"));
  own->post([&] { own.reset(); });
  CHECK(own->progress_until([&] { return !own; }, now() + patience));
}

TEST_CASE("a forked child that drops a pending shared request leaves its parent's rings alone") {
  const shared own(only("shm", rendezvous_from(1024)));
  ucxx::config in_frames = only("shm");
  in_frames.rendezvous_scheme = ucxx::rendezvous_scheme::messages;
  worker other(in_frames);
  const shared_endpoint to = connect(own, other.address());
  const std::string data = pattern(100'000);
  std::string got = blank(data.size());
  ucxx::shared_request first = send(to, tag{1}, data);
  ucxx::request receive = other.recv(tag{1}, got);
  other.progress();
  const pid_t child = ::fork();
  if (child == 0) {
    first = {};
    ::_exit(0);
  }
  REQUIRE(::waitpid(child, nullptr, 0) == child);
  other.progress();
  ucxx::shared_request second = send(to, tag{2});
  ucxx::request next = other.recv(tag{2}, {});
  const auto all_ended = [&] { return first.test() && second.test() && receive.test() && next.test(); };
  for (const auto limit = now() + patience; !all_ended() && now() < limit;) other.progress();
  REQUIRE(all_ended());
  CHECK(first.wait().size == data.size());
  CHECK((!receive.error() && !next.error() && same(got, data)));
}

TEST_CASE("waits, handles and a progress thread outlive their shared worker") {
  std::optional<shared> own(std::in_place, only("shm"));
  const ucxx::progress_thread background(*own);
  const shared_endpoint loop = connect(*own, own->address());
  auto waiter = on_thread(
      [pending = recv(*own, tag{1})]() mutable { return thrown_by([&] { settle(pending); }).code; });
  std::this_thread::sleep_for(10ms);
  own.reset();
  CHECK(waiter.get() == errc::canceled);
  CHECK(thrown_by([&] { settle(send(loop, tag{1})); }).code == errc::closed);
  CHECK(stays_idle([](auto span) { std::this_thread::sleep_for(span); }));
}

TEST_CASE("with a progress thread, transfers finish while their owner computes") {
  for (const char* transport : waking) {
    CAPTURE(transport);
    const std::string data = pattern(std::size_t{6} << 20);
    std::string got = blank(data.size());
    std::vector<std::uint64_t> memory(100'000, 5);
    const shared busy(only(transport));
    const ucxx::progress_thread background(busy);
    worker other(only(transport));
    const shared_endpoint to_other = connect(busy, other.address());
    const endpoint to_busy = other.connect(busy.address());
    CHECK(stays_idle([](auto span) { std::this_thread::sleep_for(span); }));

    // From here on only `other` is driven by this thread.
    ucxx::shared_request sending = send(to_other, tag{1}, data);
    settle(other.recv(tag{1}, got));
    CHECK(same(got, data));

    std::atomic<bool> received = false;
    got = blank(data.size());
    recv(busy, tag{2}, got).then([&](std::error_code error, ucxx::completion) { received = !error; });
    settle(to_busy.send(tag{2}, data));
    REQUIRE(comes_true(received));
    CHECK(same(got, data));

    const auto region = busy.with([&](worker& own) { return own.expose(memory); });
    const ucxx::remote_region remote = to_busy.attach(region.with(std::mem_fn(&ucxx::region::key)));
    REQUIRE_FALSE(remote.is_mapped());
    const std::vector<std::uint64_t> sevens(memory.size(), 7);
    std::vector<std::uint64_t> read(memory.size());
    std::uint64_t old = 0;
    settle(remote.put(0, sevens));
    settle(to_busy.flush());
    settle(remote.fetch_add(0, std::uint64_t{1}, old));
    settle(remote.get(0, read));
    CHECK(old == 7);
    CHECK((read.front() == 8 && read.back() == 7));
    CHECK(busy.with([&](worker&) { return memory == read; }));
  }
}

TEST_CASE("a progress thread takes none of the application's signals") {
  const auto blocks_interrupt = [] {
    sigset_t mask;
    ::pthread_sigmask(SIG_BLOCK, nullptr, &mask);
    return ::sigismember(&mask, SIGINT) == 1;
  };
  const bool before = blocks_interrupt();
  std::atomic<bool> blocked_there = false;
  const shared own(only("self"));
  const ucxx::progress_thread background(own);
  own.post([&] { blocked_there = blocks_interrupt(); });
  CHECK(comes_true(blocked_there));
  CHECK(blocks_interrupt() == before);
}

}  // namespace
}  // namespace threads
