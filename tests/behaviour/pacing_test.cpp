// What a worker still hears and moves when its program only sends, is never idle, or has been away.
#include <memory>
#include <thread>

#include "support/harness.hpp"

using namespace support;
using namespace std::chrono_literals;
using ucxx::errc;
using ucxx::request;
using ucxx::tag;

namespace {

/// `serve` has `a` ask `count` times and `b` call `answer` for each. `a` takes no reply until it has
/// returned.
void check_server_slows_down(std::size_t count, std::size_t reply_size,
                             const std::function<void(linked&, std::vector<request>& sends,
                                                      const std::function<void()>& answer)>& serve) {
  ucxx::config chosen = always_eager();
  chosen.unexpected_limit = 1 << 20;
  each_setup(chosen, [&](linked& t) {
    if (t.how.alone) return;
    const std::string reply = pattern(reply_size);
    t.transfer(t.ab, t.b, 0);
    std::vector<request> sends;
    serve(t, sends, [&] {
      sends.push_back(t.ba.send(tag{2}, reply));
      t.a.progress();
    });
    t.spin();
    CHECK(t.a.counters().unexpected_bytes < 4 << 20);
    std::string got = blank(reply.size());
    for (std::size_t taken = 0; taken < count; ++taken) t.succeed(t.a.recv(tag{2}, got));
    t.succeed(sends);
  });
}

}  // namespace

TEST_CASE("sends that wait for room move on while the program only posts more") {
  linked t(setups[1], patient(always_eager()));
  t.transfer(t.ab, t.b, 1);
  const std::string data = pattern(GENERATE(8U, 40'000U));
  std::vector<ucxx::request> sends;
  while (sends.size() < 10'000 && (sends.empty() || sends.back().ended()))
    sends.push_back(t.ab.send(ucxx::tag{sends.size()}, data));
  const std::size_t stuck = sends.size() - 1;
  t.a.progress();
  REQUIRE_FALSE(sends[stuck].ended());

  driver receiver_only;
  receiver_only.drive(t.b);
  receiver_only.spin();
  for (std::size_t posted = 0; posted < 300'000; posted += data.size() + 64)
    sends.push_back(t.ab.send(ucxx::tag{sends.size()}, data));
  CHECK(sends[stuck].ended());

  std::string got = blank(data.size());
  for (std::uint64_t index = 0; index < sends.size(); ++index)
    REQUIRE(t.succeed(t.b.recv(ucxx::any_tag, got)).tag == ucxx::tag{index});
  CHECK(same(got, data));
  t.succeed(sends);
}

TEST_CASE("a server hears \"slow down\" from behind the requests that it has yet to take") {
  struct load {
    std::size_t batch, count, reply_size;
  };
  const load each = GENERATE(load{1, 500, 30'000}, load{1, 2000, 3'500}, load{50, 2000, 3'500});
  CAPTURE(each.batch, each.reply_size);
  const std::size_t count = sized(each.count, 100);
  check_server_slows_down(count, each.reply_size, [&](linked& t, auto& sends, const auto& answer) {
    while (sends.size() < count) sends.push_back(t.ab.send(tag{1}, {}));
    for (std::size_t served = 0; served < count; served += each.batch) {
      std::vector<request> taken;
      while (taken.size() < each.batch) taken.push_back(t.b.recv(tag{1}, {}));
      t.succeed(taken);
      for (std::size_t i = 0; i < each.batch; ++i) answer();
    }
  });
}

TEST_CASE("so does one whose handler gives long answers to active messages") {
  const std::size_t count = sized(400UL, 100);
  const std::string question = pattern(1000);
  check_server_slows_down(count, 50'000, [&](linked& t, auto& sends, const auto& answer) {
    t.b.on(ucxx::am_id{1}, [answer](auto&) { answer(); });
    for (std::size_t i = 0; i < count; ++i) sends.push_back(t.ab.send(ucxx::am_id{1}, {}, question));
    t.until([&] { return sends.size() == 2 * count; });
  });
}

TEST_CASE("notices to hold back and to go on do not pile up at a sender that never listens") {
  ucxx::config chosen = quick();
  chosen.unexpected_limit = 0;
  linked t(scripted_setup, chosen);
  t.transfer(t.ab, t.b, 0);
  auto& transport = scripted::of(t.b.id());
  transport.accepts = 0;
  for (int round = 0; round < 100; ++round) {
    t.succeed(t.ab.send(tag{1}, {}));
    t.spin();
    t.succeed(t.b.recv(tag{1}, {}));
  }
  transport.accepts = script::unlimited;
  transport.records = true;
  t.spin();
  CHECK(transport.sent.empty());
}

TEST_CASE("a sender that has made no call since it was told to go on does not wait for a receive") {
  ucxx::config chosen = quick();
  chosen.unexpected_limit = 500;
  linked t(GENERATE(setups[1], setups[4]), chosen);
  std::string data = pattern(1000);
  t.succeed(t.ab.send(tag{1}, data));
  t.await_arrival(tag{1});
  t.transfer(t.ba, t.a, 0);  // Behind the notice to hold back.
  t.succeed(t.b.recv(tag{1}, data));

  t.succeed(t.ab.send(tag{2}, pattern(8)));
  CHECK(t.a.counters().sent_rendezvous == 0);
  t.succeed(t.b.recv(tag{2}, data));
}

TEST_CASE("a send from the destructor of a container starts no poll within a poll") {
  struct lease : std::string {
    std::shared_ptr<void> on_release;
  };
  linked t(GENERATE(setups[1], setups[4]), patient(always_eager()));
  constexpr std::uint64_t leases = 4;
  constexpr std::uint64_t numbered = 60;
  const std::string follower = pattern(300'000);
  const std::string filler = pattern(4000);
  std::string got = blank(follower.size());
  t.transfer(t.ab, t.b, 1);
  const auto send_follower = [&](void* /*nothing*/) { t.ab.send(tag{2}, follower).detach(); };
  for (std::uint64_t i = 0; i < leases; ++i)
    t.ab.send_sync(tag{1}, lease{"leased", {nullptr, send_follower}}).detach();
  // The acknowledgements will find a long queue, and have numbered messages behind them.
  std::vector<request> fillers;
  for (int waiting = 0; waiting < 400 && fillers.size() < 20'000;) {
    fillers.push_back(t.ab.send(tag{3}, filler));
    waiting = fillers.back().ended() ? 0 : waiting + 1;
  }
  for (std::uint64_t i = 0; i < leases; ++i) t.b.recv(tag{1}, got).wait();
  for (std::uint64_t i = 0; i < numbered; ++i) t.ba.send(tag{i}, pattern(1000, i)).detach();
  t.b.progress();

  for (std::uint64_t i = 0; i < numbered; ++i) {
    REQUIRE(t.succeed(t.a.recv(ucxx::any_tag, got)).tag == tag{i});
    CHECK(same(got.substr(0, 1000), pattern(1000, i)));
  }
  for (std::size_t i = 0; i < fillers.size(); ++i) t.succeed(t.b.recv(tag{3}, got));
  for (std::uint64_t i = 0; i < leases; ++i) t.succeed(t.b.recv(tag{2}, got));
  CHECK(same(got, follower));
  t.succeed(fillers);
  CHECK_FALSE(t.a.peek(ucxx::any_tag));
}

TEST_CASE("a server whose every wait ends at once still hears a new client") {
  linked t(GENERATE(setups[1], setups[4]));
  t.transfer(t.ab, t.b, 0);
  t.transfer(t.ba, t.a, 0);
  worker newcomer(over(t.how));
  const endpoint to_server = newcomer.connect(t.b.address());
  request hello = to_server.send(tag{2}, {});
  const request heard = t.b.recv(tag{2}, {});
  for (int served = 0; served < 200 && !heard.ended(); ++served) {
    newcomer.progress();
    t.ab.send(tag{1}, {}).wait();
    std::this_thread::sleep_for(200us);
    t.b.recv(tag{1}, {}).wait();
  }
  CHECK(heard.ended());
  t.drive(newcomer);
  t.succeed(hello);
}

TEST_CASE("a message that came in time meets its deadline, though the receiver was away until after that") {
  linked t(GENERATE(setups[1], setups[4]), patient());
  t.transfer(t.ab, t.b, 0);
  t.b.on(ucxx::am_id{1}, [](auto& /*message*/) {});
  const auto deadline = now() + 20ms;
  request receive = t.b.recv(tag{1}, {}, {.deadline = deadline});
  // A poll stops at an active message.
  for (int ahead = 0; ahead < 20; ++ahead) t.ab.send(ucxx::am_id{1}, {}, pattern(1000)).wait();
  t.ab.send(tag{1}, {}).wait();
  std::this_thread::sleep_until(deadline + 5ms);
  t.succeed(receive);
}

TEST_CASE("a worker that has been away for the linger hears its peer out before it gives up") {
  linked t(setups[1]);
  t.transfer(t.ab, t.b, 1);
  request ahead = t.ab.recv(tag{2}, {});
  const request late = t.ab.send_sync(tag{1}, {}, {.deadline = now()});
  t.a.progress();
  t.ba.send(tag{2}, {}).wait();
  for (int round = 0; round < 32; ++round) t.b.progress();
  std::this_thread::sleep_for(2 * quick().linger);
  CHECK(t.finish(late) == errc::timed_out);
  t.succeed(ahead);
  t.transfer(t.ab, t.b, 1);
}
