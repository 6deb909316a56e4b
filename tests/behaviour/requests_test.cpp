// How requests end: cancel, deadlines, callbacks, waiting for several, and handles that outlive their worker.
#include <algorithm>
#include <memory>
#include <stdexcept>
#include <thread>

#include "support/harness.hpp"

using namespace support;
using namespace std::chrono_literals;
using ucxx::am_id;
using ucxx::completion;
using ucxx::errc;
using ucxx::request;
using ucxx::tag;

namespace {

/// Sends that stay pending until they are matched, given a rendezvous threshold of 50,000.
constexpr std::array<std::pair<bool, std::size_t>, 3> waiting_sends{
    {{true, 8}, {true, 40'000}, {false, 60'000}}};

void each_waiting_send(const std::function<void(linked&, const std::function<request(ucxx::options)>& send,
                                                const std::string& data)>& test) {
  each_setup(patient(rendezvous_from(50'000)), [&](linked& t) {
    for (const auto& kind : waiting_sends) {
      CAPTURE(kind.first, kind.second);
      const std::string data = pattern(kind.second);
      const auto send = [&](ucxx::options chosen) {
        return kind.first ? t.ab.send_sync(tag{1}, data, chosen) : t.ab.send(tag{1}, data, chosen);
      };
      test(t, send, data);
    }
  });
}

/// Whatever was sent before has arrived, and none of it is left.
void check_nothing_waits(linked& t) {
  t.transfer(t.ab, t.b, 1);
  CHECK_FALSE(t.b.peek(ucxx::any_tag));
}

/// Cancels the send, posts its receive and lets each worker progress twice, in a random order.
request race(linked& t, request& send, std::string& got, std::minstd_rand& random) {
  request receive;
  std::array order{0, 1, 2, 2, 3, 3};
  std::shuffle(order.begin(), order.end(), random);
  for (const int move : order) {
    if (move == 0) send.cancel();
    if (move == 1) receive = t.b.recv(tag{1}, got);
    if (move >= 2) (move == 2 ? t.a : t.b).progress();
  }
  return receive;
}

/// Bounds the library's own waits.
ucxx::options bounded() { return {.deadline = now() + patience}; }

}  // namespace

TEST_CASE("a canceled or dropped receive takes no message") {
  each_setup([](linked& t) {
    std::string got = blank(8);
    std::array posted{t.b.recv(tag{1}, got), t.ba.recv(ucxx::any_tag, got)};
    for (request& each : posted) {
      each.cancel();
      CHECK(t.finish(each) == errc::canceled);
    }
    static_cast<void>(t.b.recv(tag{1}, got));
    t.succeed(t.ab.send(tag{1}, pattern(8)));
    t.await_arrival(tag{1});
    CHECK(got == blank(8));

    request matched = t.b.recv(tag{1}, got);
    matched.cancel();
    t.succeed(matched);
    CHECK(got == pattern(8));
  });
}

TEST_CASE("a send that waits behind others can be canceled") {
  each_setup(always_eager(), [](linked& t) {
    std::string got = blank(sized(8'000'000UL, 1'500'000));  // More than any transport takes in one call.
    t.transfer(t.ab, t.b, 1);  // A connection that is not yet up may take nothing.
    request ahead = t.ab.send(tag{1}, pattern(got.size()));
    std::array queued{t.ab.send(tag{2}, pattern(8)), t.ab.send_sync(tag{2}, pattern(8)),
                      t.ab.send(am_id{1}, {}, pattern(8)), t.ab.write(pattern(8))};
    for (request& each : queued) {
      each.cancel();
      CHECK(t.finish(each) == errc::canceled);
    }
    ahead.cancel();
    t.succeed(t.b.recv(tag{1}, got));
    t.succeed(ahead);
    CHECK(same(got, pattern(got.size())));
    check_nothing_waits(t);
  });
}

TEST_CASE("canceling an unmatched send withdraws it from the receiver") {
  each_waiting_send([](linked& t, const auto& send, const std::string&) {
    for (const bool arrived : {false, true}) {
      request pending = send({});
      if (arrived) t.await_arrival(tag{1});
      pending.cancel();
      CHECK(t.finish(pending) == errc::canceled);
      check_nothing_waits(t);
      CHECK(t.b.counters().unexpected_bytes == 0);
    }
  });
}

TEST_CASE("an active message that no handler has seen can be canceled") {
  each_setup(rendezvous_from(1000), [](linked& t) {
    request pending = t.ab.send(am_id{1}, {}, pattern(5000));
    pending.cancel();
    CHECK(t.finish(pending) == errc::canceled);
    std::vector<std::size_t> sizes;
    t.b.on(am_id{1}, [&](auto& message) { sizes.push_back(message.size()); });
    t.succeed(t.ab.send(am_id{1}, {}, pattern(1)));
    t.until([&] { return !sizes.empty(); });
    CHECK(sizes == std::vector<std::size_t>{1});
  });
}

TEST_CASE("canceling some of many waiting active messages leaves the others in order") {
  each_setup(rendezvous_from(0), [](linked& t) {
    constexpr std::size_t count = 60;
    std::vector<request> sends;
    for (std::size_t size = 1; size <= count; ++size) sends.push_back(t.ab.send(am_id{1}, {}, pattern(size)));
    t.transfer(t.ab, t.b, 1);
    std::vector<std::size_t> expected;
    for (std::size_t size = count; size != 0; --size) {
      if (size % 3 == 0) {
        expected.insert(expected.begin(), size);
      } else {
        sends[size - 1].cancel();
        CHECK(t.finish(sends[size - 1]) == errc::canceled);
      }
    }
    std::vector<std::size_t> sizes;
    t.b.on(am_id{1}, [&](auto& message) { sizes.push_back(message.size()); });
    for (const std::size_t size : expected) t.succeed(sends[size - 1]);
    CHECK(sizes == expected);
  });
}

TEST_CASE("an active message that its handler has kept can no longer be canceled") {
  each_setup(rendezvous_from(1000), [](linked& t) {
    std::optional<worker::active_message> kept;
    t.b.on(am_id{1}, [&](auto& message) { kept = message.keep(); });
    request pending = t.ab.send(am_id{1}, {}, pattern(5000));
    t.until([&] { return kept.has_value(); });
    pending.cancel();
    t.transfer(t.ab, t.b, 1);
    std::string got = blank(5000);
    t.succeed(kept->receive(got));
    t.succeed(pending);
    CHECK(same(got, pattern(5000)));
  });
}

TEST_CASE("an active message can be canceled while its handler is due") {
  for (const setup& how : {setups[1], setups[4]}) {
    linked t(how, rendezvous_from(1000));
    t.transfer(t.ab, t.b, 1);
    t.b.on(am_id{1}, [](auto& /*message*/) { FAIL("a canceled message has reached its handler"); });
    request pending = t.ab.send(am_id{1}, {}, pattern(5000));
    pending.cancel();
    // A probe runs no handler.
    for (const auto limit = now() + patience; !pending.test() && now() < limit;) REQUIRE(!t.b.probe(tag{1}));
    CHECK(pending.error() == errc::canceled);
    t.spin();
  }
}

TEST_CASE("when cancel races with a match, both sides agree") {
  each_waiting_send([](linked& t, const auto& send, const std::string& data) {
    std::minstd_rand random(3);
    std::array<int, 2> outcomes{};
    for (int round = 0; round < sized(60, 20); ++round) {
      std::string got = blank(data.size());
      request pending = send({});
      // An adapter may take longer than a race lasts, so there the cancellation gets a start now and then.
      if (t.how.rdma && round % 8 == 7) {
        pending.cancel();
        t.until([&] { return pending.ended(); });
      }
      request receive = race(t, pending, got, random);
      const std::error_code outcome = t.finish(pending);
      ++outcomes[outcome ? 1 : 0];
      if (outcome) {
        check_nothing_waits(t);
        CHECK((outcome == errc::canceled && !receive.ended()));
      } else {
        t.succeed(receive);
        CHECK(same(got, data));
      }
    }
    CHECK((outcomes[0] > 0 && outcomes[1] > 0));
  });
}

TEST_CASE("a deadline ends what has not matched, and spares what has") {
  each_waiting_send([](linked& t, const auto& send, const std::string& data) {
    std::string got = blank(data.size());
    const auto deadline = now() + 2ms;
    CHECK(t.finish(send({.deadline = deadline})) == errc::timed_out);
    CHECK(now() >= deadline);
    check_nothing_waits(t);
    CHECK(t.finish(t.b.recv(tag{1}, got, {.deadline = now() + 1ms})) == errc::timed_out);
    CHECK(t.finish(t.ba.read(got, {.deadline = now() - 1s})) == errc::timed_out);

    request receive = t.b.recv(tag{1}, got, bounded());
    t.succeed(send({.deadline = now()}));
    t.succeed(receive);
    CHECK(same(got, data));
  });
}

TEST_CASE("wait_for and test leave the operation running, and wait throws its error") {
  each_setup([](linked& t) {
    request receive = t.b.recv(tag{1}, {}, bounded());
    CHECK_FALSE((receive.wait_for(1ms) || receive.test()));
    CHECK_FALSE(t.b.progress_until([] { return false; }, now() + 1ms));
    t.succeed(t.ab.send(tag{1}, pattern(12)));
    const thrown error = thrown_by([&] { receive.wait(); });
    CHECK(error.code == errc::truncated);
    CHECK(contains(error.what, "12 bytes"));
  });
}

TEST_CASE("a callback runs once, inside progress or wait and nowhere else") {
  each_setup([](linked& t) {
    std::vector<std::size_t> sizes;
    const auto note = [&](std::error_code error, completion done) { sizes.push_back(error ? 0 : done.size); };
    std::string got = blank(8);
    t.b.recv(tag{1}, got).then(note);
    t.ab.send(tag{1}, pattern(5)).detach();
    t.ab.send(tag{2}, {}).detach();
    t.ba.send(tag{3}, pattern(7)).then(note);
    for (const auto limit = now() + patience; !t.b.peek(tag{2}) && now() < limit;)
      static_cast<void>(t.a.peek(tag{2}));
    REQUIRE(t.b.peek(tag{2}));
    static_cast<void>(t.b.recv(tag{4}, got));
    CHECK(sizes.empty());

    CHECK_FALSE(t.b.recv(tag{4}, got).wait_for(1ms));
    t.until([&] { return sizes.size() >= 2; });
    t.spin();
    std::ranges::sort(sizes);
    CHECK(sizes == std::vector<std::size_t>{5, 7});
  });
}

TEST_CASE("a callback may post") {
  each_setup([](linked& t) {
    std::uint64_t rounds = 0;
    std::function<void(std::error_code, completion)> again = [&](std::error_code error, completion done) {
      CHECK((!error && done.tag.value == rounds));
      if (++rounds == 100) return;
      t.b.recv(ucxx::any_tag, {}).then(again);
      t.ab.send(tag{rounds}, {}).detach();
    };
    t.b.recv(ucxx::any_tag, {}).then(again);
    t.ab.send(tag{0}, {}).detach();
    t.until([&] { return rounds == 100; });
  });
}

TEST_CASE("waiting inside a callback is an error that leaves the operation running") {
  each_setup([](linked& t) {
    std::array pending{t.a.recv(tag{1}, {}, bounded())};
    std::vector<std::error_code> errors;
    t.ab.flush().then([&](std::error_code, completion) {
      pending[0].wait(errors.emplace_back());
      errors.push_back(thrown_by([&] { pending[0].wait(); }).code);
      errors.push_back(thrown_by([&] { ucxx::wait_all(pending); }).code);
      errors.push_back(thrown_by([&] { ucxx::wait_any(pending); }).code);
      errors.push_back(thrown_by([&] { t.a.progress_until([] { return false; }, now() + 1s); }).code);
    });
    t.until([&] { return !errors.empty(); });
    CHECK(errors == std::vector<std::error_code>(5, errc::wait_in_callback));
    t.succeed(t.ba.send(tag{1}, {}));
    t.succeed(pending[0]);
  });
}

TEST_CASE("an exception from a callback or a handler reaches the caller, and the others still run") {
  each_setup([](linked& t) {
    int runs = 0;
    t.ba.flush().then([](std::error_code, completion) { throw std::range_error("callback"); });
    t.ba.flush().then([&](std::error_code, completion) { ++runs; });
    CHECK_THROWS_AS(t.b.progress(), std::range_error);
    t.until([&] { return runs == 1; });

    t.b.on(am_id{1}, [&](auto& /*message*/) {
      if (++runs == 2) throw std::range_error("handler");
    });
    for (int i = 0; i < 2; ++i) t.ab.send(am_id{1}, {}, {}).detach();
    CHECK_THROWS_AS(t.until([] { return false; }), std::range_error);
    t.until([&] { return runs == 3; });
  });
}

TEST_CASE("a callback may destroy its worker, and the later ones are dropped unrun") {
  for (const int way : {0, 1, 2}) {
    each_setup([&](linked& t) {
      const auto token = std::make_shared<int>(0);
      request pending = t.a.recv(tag{1}, {}, bounded());
      if (way == 2) {
        t.a.on(am_id{1}, [&t, token](auto& /*message*/) { t.first.reset(); });
        for (int i = 0; i < 2; ++i) t.ba.send(am_id{1}, {}, {}).detach();
      } else {
        t.ab.flush().then([&](std::error_code, completion) { t.first.reset(); });
        t.ab.flush().then([token](std::error_code, completion) { ++*token; });
      }
      t.a.recv(tag{2}, {}).then([token](std::error_code, completion) { ++*token; });
      if (way == 1) CHECK(pending.wait_for(patience));
      t.until([&] { return !t.first; });
      CHECK(pending.error() == errc::canceled);
      CHECK((*token == 0 && token.use_count() == 1));
    });
  }
}

TEST_CASE("wait_all drives every worker, waits for all, and reports the first failure") {
  each_setup([](linked& t) {
    std::array got{blank(300'000), blank(4), blank(300'000)};
    std::vector<request> all(1);
    for (std::size_t i = 0; i < got.size(); ++i) {
      all.push_back(t.b.recv(tag{i}, got[i], bounded()));
      all.push_back(t.ab.send_sync(tag{i}, pattern(300'000, i), bounded()));
    }
    all.push_back(t.b.recv(tag{9}, {}));
    all.back().cancel();
    CHECK(thrown_by([&] { ucxx::wait_all(all); }).code == errc::truncated);
    for (const request& each : all) CHECK(each.ended());
    CHECK(same(got[2], pattern(300'000, 2)));

    std::error_code error;
    ucxx::wait_all(all, error);
    CHECK(error == errc::truncated);
    ucxx::wait_all(std::span(all).first(3), error);
    CHECK_FALSE(error);
  });
}

TEST_CASE("wait_all drives a worker that only owes an answer, and one behind a worker that is never idle") {
  for (const std::size_t size : {8UL, 1'000'000UL}) {
    CAPTURE(size);
    linked t(setups[1]);
    t.transfer(t.ab, t.b, 1);
    std::string got = blank(size);
    request send = t.ab.send_sync(tag{1}, pattern(size), bounded());
    for (int count = 0; count < 5000; ++count) t.ba.send(tag{2}, {}).detach();  // The answer finds no room.
    std::array both{t.b.recv(tag{1}, got, bounded()), std::move(send)};
    ucxx::wait_all(both);
    CHECK(same(got, pattern(size)));
    for (int count = 0; count < 5000; ++count) t.succeed(t.a.recv(tag{2}, {}));
  }
}

TEST_CASE("a flush reports, once, a detached send that had failed already") {
  struct unready {
    static void start() { throw std::runtime_error("not yet"); }
    static std::size_t size() { return 8; }
    static void pack(std::size_t /*offset*/, ucxx::mutable_bytes /*out*/) {}
  };
  each_setup([](linked& t) {
    // First with no connection, and then with one.
    for (int round = 0; round < 2; ++round) {
      t.ab.send(tag{1}, unready{}).detach();
      t.a.flush().detach();
      t.spin();
      t.a.flush().detach();
      t.spin();
      CHECK(t.finish(t.a.flush()) == errc::pack_failed);
      t.ab.send(tag{1}, unready{}).detach();
      CHECK(t.finish(t.ab.flush()) == errc::pack_failed);
      request heard = t.ab.send(tag{1}, unready{});
      CHECK(thrown_by([&] { heard.wait(); }).code == errc::pack_failed);
      std::move(heard).detach();
      t.succeed(t.a.flush());
      t.transfer(t.ab, t.b, 1);
    }
    t.succeed(t.ab.close(bounded()));
    request outliving = t.a_to_b().send(tag{1}, unready{});
    t.ab.send(tag{1}, {}).detach();
    CHECK(t.finish(t.ab.flush()) == errc::closed);
    t.spin();
    const endpoint successor = t.a_to_b();
    std::move(outliving).detach();
    t.succeed(successor.flush());
    CHECK(t.finish(t.a.flush()) == errc::pack_failed);
  });
}

TEST_CASE("a flush that times out or is detached leaves its errors for the next") {
  for (const setup& how : {setups[2], setups[4]}) {
    linked t(how);
    t.transfer(t.ab, t.b, 1);
    std::array<char, 8> memory{};
    const ucxx::remote_region released = t.ab.attach(t.b.expose(memory).key());
    released.put(0, pattern(8)).detach();
    CHECK(thrown_by([&] { t.a.flush({.deadline = now() + 1ms}).wait(); }).code == errc::timed_out);
    t.spin();
    CHECK(t.finish(t.a.flush()) == errc::invalid_key);
    released.put(0, pattern(8)).detach();
    t.a.flush().detach();
    t.spin();
    CHECK(t.finish(t.a.flush()) == errc::invalid_key);
    released.put(0, pattern(8)).detach();
    t.ab.close(bounded()).detach();
    t.spin();
    CHECK(t.finish(t.a.flush()) == errc::invalid_key);
  }
}

TEST_CASE("a flush reports a dropped send that was given up after the linger") {
  linked t(setups[2], rendezvous_from(1000));
  t.transfer(t.ab, t.b, 1);
  static_cast<void>(t.ab.send(tag{1}, pattern(5000)));
  CHECK(t.finish(t.ab.flush()) == errc::peer_lost);
}

TEST_CASE("a flush that times out does not swallow the timeout of a detached send") {
  linked t(setups[2], patient(rendezvous_from(1000)));
  t.transfer(t.ab, t.b, 1);
  const request expired = t.ab.send_sync(tag{1}, {}, {.deadline = now()});
  request dropped = t.a_to_b().send_sync(tag{1}, {}, {.deadline = now()});
  t.until([&] { return expired.ended() && dropped.ended(); });
  std::move(dropped).detach();
  const request unmatched = t.ab.send_sync(tag{2}, {});
  CHECK(t.finish(t.a.flush({.deadline = now() + 1ms})) == errc::timed_out);
  t.succeed(t.b.recv(tag{2}, {}));
  CHECK(t.finish(t.a.flush()) == errc::timed_out);
  t.succeed(t.a.flush());
}

TEST_CASE("a send that is canceled and then detached is no news to a flush") {
  each_waiting_send([](linked& t, const auto& send, const std::string&) {
    t.transfer(t.ab, t.b, 1);
    request pending = send({});
    pending.cancel();
    std::move(pending).detach();
    t.succeed(t.ab.flush());
    check_nothing_waits(t);
  });
}

TEST_CASE("a handler may own a pending request when its worker goes, while a new id arrives") {
  linked t(setups[1]);
  t.transfer(t.ab, t.b, 1);
  t.b.on(am_id{0},
         [kept = std::make_shared<request>(t.ba.send_sync(tag{1}, {}))](worker::active_message&) {});
  t.b.on(am_id{1}, [](worker::active_message&) {});
  t.a.recv(tag{1}, {}).wait();
  t.ab.send(am_id{500}, {}, {}).wait();
  t.second.reset();
  CHECK(t.finish(t.ab.recv(tag{2}, {})) == errc::peer_lost);
}

TEST_CASE("a callback that is dropped unrun may own the storage of its operation") {
  linked t(setups[1]);
  t.first.reset();
  auto storage = std::make_shared<ucxx::operation_storage>();
  const std::weak_ptr<ucxx::operation_storage> watched = storage;
  request send = t.ab.send_sync(tag{1}, {}, {.storage = storage.get()});
  std::move(send).then([kept = std::move(storage)](std::error_code, completion) {});
  CHECK(watched.expired());
}

TEST_CASE("a wait does not sleep on a message that one of its condition's polls has taken") {
  linked t(setups[0]);
  t.transfer(t.ab, t.b, 1);
  t.spin();
  const request receive = t.b.recv(tag{1}, {});
  // By this look it has stopped spinning, and after the pause its next step is to sleep.
  unsigned looks_left = ucxx::impl::idler::spin_limit(ucxx::impl::worker_access::engine_of(t.b)) + 3;
  const auto done = [&] {
    if (--looks_left != 0) return receive.ended();
    std::this_thread::sleep_for(2ms);
    t.ab.send(tag{1}, {}).detach();
    for (const int label : {2, 3}) static_cast<void>(t.b.peek(tag{label}));
    return false;
  };
  const auto limit = now() + patience;
  t.b.progress_until(done, limit);
  CHECK(now() < limit);
}

TEST_CASE("a receive whose sender is away and has no room for its answer lets the worker rest") {
  linked t(setups[1]);
  t.transfer(t.ab, t.b, 1);
  std::string got = blank(1'000'000);
  request send = t.ab.send(tag{1}, pattern(got.size()));
  for (int count = 0; count < 5000; ++count) t.ba.send(tag{2}, {}).detach();
  request receive = t.b.recv(tag{1}, got);
  const auto limit = now() + patience;
  while (t.b.progress() != 0 && now() < limit) {
  }
  CHECK(now() < limit);
  t.succeed(receive);
  t.succeed(send);
  CHECK(same(got, pattern(got.size())));
  for (int count = 0; count < 5000; ++count) t.succeed(t.a.recv(tag{2}, {}));
}

TEST_CASE("wait_any gives the index of one that has ended") {
  each_setup([](linked& t) {
    std::array all{t.a.recv(tag{1}, {}, bounded()), t.b.recv(tag{2}, {}, bounded()),
                   t.b.recv(tag{3}, {}, bounded())};
    t.ab.send(tag{3}, {}).detach();
    CHECK(ucxx::wait_any(all) == 2);
    t.ba.send(tag{1}, {}).detach();
    CHECK(ucxx::wait_any(std::span(all).first(2)) == 0);
    CHECK_FALSE(all[1].ended());
    CHECK(thrown_by([] { ucxx::wait_any(std::span<request>()); }).code == errc::invalid_argument);
  });
}

TEST_CASE("an rvalue container is kept until its send ends") {
  each_setup(rendezvous_from(1), [](linked& t) {
    // The bytes of the last two lie inside the object, and so move with it.
    t.ab.send(tag{1}, std::vector<int>(50'000, 7)).detach();
    t.ab.send(tag{1}, std::string("abcd")).detach();
    t.ab.send_sync(tag{1}, std::array{1, 2, 3}).detach();
    std::vector<int> many(50'000);
    std::string word = blank(4);
    std::array<int, 3> few{};
    t.succeed(t.b.recv(tag{1}, many));
    t.succeed(t.b.recv(tag{1}, word));
    t.succeed(t.b.recv(tag{1}, few));
    CHECK((many == std::vector<int>(50'000, 7) && word == "abcd" && few == std::array{1, 2, 3}));
    t.succeed(t.ab.flush());
  });
}

TEST_CASE("empty and null buffers work in every call") {
  const auto with = [](linked& t, auto nothing) {
    const auto moves_nothing = [&](request done) { CHECK(t.succeed(done).size == 0); };
    request sync = t.ab.send_sync(tag{1}, nothing);
    moves_nothing(t.ab.send(tag{2}, nothing));
    moves_nothing(t.ab.send(tag{3}, nothing));
    moves_nothing(t.b.recv(tag{1}, nothing));
    moves_nothing(t.ba.recv(tag{2}, nothing));
    moves_nothing(std::move(sync));
    t.await_arrival(tag{3});
    moves_nothing(t.b.recv(t.b.probe(tag{3}).value(), nothing));

    moves_nothing(t.ab.write(nothing));
    moves_nothing(t.ba.read(nothing));
    moves_nothing(t.ba.read_some(nothing));

    std::optional<request> received;
    t.b.on(am_id{1}, [&](auto& message) {
      CHECK((message.header().empty() && message.data().empty()));
      received = message.receive(nothing);
    });
    moves_nothing(t.ab.send(am_id{1}, {}, nothing));
    t.until([&] { return received.has_value(); });
    moves_nothing(std::move(*received));

    for (const ucxx::region& empty : {t.b.expose(ucxx::mutable_bytes()), t.b.allocate(0)}) {
      const ucxx::remote_region remote = t.ab.attach(empty.key());
      moves_nothing(remote.put(0, nothing));
      moves_nothing(remote.get(0, nothing));
      moves_nothing(t.ab.flush());
    }
    const ucxx::region counter = t.b.allocate(8);
    moves_nothing(t.ab.attach(counter.key()).put_signal(8, nothing, {}));
    moves_nothing(t.ab.flush());
    CHECK(counter.as<std::uint64_t>()[0] == 1);
  };
  for (const ucxx::config& chosen : {quick(), rendezvous_from(0)}) {
    each_setup(chosen, [&](linked& t) {
      with(t, ucxx::mutable_bytes());
      with(t, std::vector<int>());
      with(t, ucxx::iov{std::span<ucxx::mutable_bytes>()});
      with(t, ucxx::strided<int>{nullptr, 0, 0, 0});
    });
  }
}

TEST_CASE("handles that outlive their worker are inert") {
  each_setup([](linked& t) {
    std::string got = blank(8);
    const ucxx::region own = t.b.allocate(8);
    const ucxx::region theirs = t.a.allocate(8);
    const ucxx::remote_region remote = t.ba.attach(theirs.key());
    std::optional<worker::active_message> kept;
    t.b.on(am_id{1}, [&](auto& message) { kept = message.keep(); });
    t.succeed(t.ab.send(am_id{1}, pattern(4), pattern(8)));
    t.succeed(t.ab.send(tag{1}, pattern(8)));
    t.await_arrival(tag{1});
    t.until([&] { return kept.has_value(); });
    ucxx::message probed = t.b.probe(tag{1}).value();
    std::array pending{t.b.recv(tag{2}, got), t.ba.read(got)};
    (t.second ? t.second : t.first).reset();

    for (request& each : pending) CHECK(thrown_by([&] { each.wait(); }).code == errc::canceled);
    for (const request& each : {t.ba.send(tag{1}, got), t.ba.send_sync(tag{1}, got), t.ba.recv(tag{1}, got),
                                t.ba.send(am_id{1}, {}, got), t.ba.write(got), t.ba.read(got), t.ba.flush(),
                                t.ba.close(), remote.put(0, pattern(8)), remote.get(0, got), remote.add(0, 1),
                                probed.receive(got), kept->receive(got), kept->reply().send(tag{1}, got)}) {
      CHECK(each.error() == errc::closed);
    }
    t.ba.fence();
    t.ba.flush().then([](std::error_code, completion) { FAIL_CHECK("a callback ran without its worker"); });
    CHECK(contains(t.ba.describe(), "destroyed"));
    CHECK(text_of(kept->data()) == pattern(8));
    CHECK((text_of(own.bytes()) == blank(8) && text_of(theirs.bytes()) == blank(8)));
  });
}

TEST_CASE("a receive that reuses an earlier one's memory can still be given a callback, or be detached") {
  const bool detached = GENERATE(false, true);
  each_setup([&](linked& t) {
    t.transfer(t.ab, t.b, 8);
    std::string got(8, '-');
    std::size_t size_seen = 0;
    request receive = t.b.recv(tag{1}, got);
    if (detached) {
      std::move(receive).detach();
    } else {
      std::move(receive).then([&](std::error_code, completion done) { size_seen = done.size; });
    }
    t.ab.send(tag{1}, pattern(8)).detach();
    check_nothing_waits(t);
    t.b.progress();
    CHECK(got == pattern(8));
    CHECK(size_seen == (detached ? 0 : 8));
  });
}

TEST_CASE("each of many flushes waits for just the sends before it, in whatever order those end") {
  linked t(setups[1], patient());
  constexpr std::size_t count = 12;
  std::vector<request> sends;
  std::vector<request> flushes;
  for (std::size_t index = 0; index < count; ++index) {
    sends.push_back(t.ab.send_sync(tag{index}, {}));
    flushes.push_back(t.ab.flush());
  }
  constexpr std::size_t canceled = 6;
  for (const std::size_t next : {3U, 6U, 7U, 5U, 0U, 11U, 2U, 1U, 9U, 4U, 10U, 8U}) {
    if (next == 7) flushes[canceled].cancel();
    t.succeed(t.b.recv(tag{next}, {}));
    t.succeed(sends[next]);
    t.spin();
    bool all_sent = true;
    for (std::size_t index = 0; index < count; ++index) {
      all_sent = all_sent && sends[index].ended();
      if (index != canceled) CHECK(flushes[index].ended() == all_sent);
    }
  }
}
