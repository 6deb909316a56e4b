// Closing, keepalive and the loss of either side.
#pragma once

#include <filesystem>

#include "scenarios.hpp"

namespace interop {

TEST_CASE("a graceful close delivers what went before it") {
  const setting how = each_setting();
  const bool stock_closes = GENERATE(false, true);
  CAPTURE(name_of(how), stock_closes);
  pairing both(how);
  party& closer = stock_closes ? both.stock : both.ours;
  party& other = stock_closes ? both.ours : both.stock;

  const burst last_words(closer, std::vector<std::size_t>(20, 8000));
  closer.perform({verb::close, closer.endpoint});
  last_words.finish_at(closer);
  last_words.receive_at(other);

  // Neither worker holds it against the other.
  both.meet(how.way == meeting::by_address ? meeting::none : how.way);
  if (how.way == meeting::by_address) closer.connect(other);
  move_one_sided(closer, other);
}

TEST_CASE("stock may go on sending after ucxx has closed a wired-up endpoint") {
  const setting how{meeting::by_address, GENERATE(ucx_error_mode::none, ucx_error_mode::peer)};
  const bool stock_connects_late = GENERATE(false, true);
  CAPTURE(name_of(how), stock_connects_late);
  pairing both(how);
  // The first pair has the socket that ucxx sends on. The second has one that only stock needs.
  move_stream(both.ours, both.stock);
  both.ours.connect(both.stock);
  if (!stock_connects_late) both.stock.connect(both.ours);
  move_tagged(both.ours, both.stock, {.synchronous = true});
  both.ours.perform({verb::close, both.ours.endpoint});
  both.ours.idle(150ms);

  if (stock_connects_late) both.stock.connect(both.ours);
  move_one_sided(both.stock, both.ours);
  CHECK(both.stock.health() == "ok");
}

TEST_CASE("stock closes one endpoint of two") {
  const bool force = GENERATE(false, true);
  const bool wired_up = GENERATE(false, true);
  CAPTURE(force, wired_up);
  pairing both({meeting::by_address, ucx_error_mode::peer});
  move_tagged(both.stock, both.ours, {.synchronous = wired_up});
  both.meet(meeting::by_address);
  move_stream(both.stock, both.ours);
  both.stock.perform({.what = verb::close, .subject = 0, .flag = force});
  both.each_way(move_everything);
}

TEST_CASE("when stock closes a listener's endpoint, its stream ends, or fails if that was by force") {
  const setting how{GENERATE(meeting::stock_listens, meeting::ucxx_listens), ucx_error_mode::peer};
  const bool force = GENERATE(false, true);
  CAPTURE(name_of(how), force);
  pairing both(how);
  move_stream(both.stock, both.ours);
  const std::size_t reading = both.ours.post({.what = verb::read, .size = 1});
  both.stock.perform({.what = verb::close, .flag = force});
  CHECK(both.ours.finish(reading).status == (force ? "lost" : "ended"));
}

TEST_CASE("when ucxx closes a listener's endpoint, stock hears of it after the data") {
  const setting how{GENERATE(meeting::stock_listens, meeting::ucxx_listens), ucx_error_mode::peer};
  INFO(name_of(how));
  pairing both(how);
  const burst last_words(both.ours, {100, 60'000, 5});
  both.ours.perform({verb::close});
  CHECK(both.stock.await_failure() == "lost");
  last_words.receive_at(both.stock);
}

TEST_CASE("when ucxx drops a listener's endpoint, it hangs up only after the transfers under way") {
  const bool outwards = GENERATE(true, false);
  CAPTURE(outwards);
  pairing both({meeting::ucxx_listens, ucx_error_mode::peer, {"UCX_RNDV_THRESH=100000"}});
  // Stock 1.13.1 aborts on a rendezvous that it starts before the wire-up has ended.
  move_stream(both.stock, both.ours);
  const party& from = outwards ? both.ours : both.stock;
  const party& to = outwards ? both.stock : both.ours;
  const std::string data = pattern(mib, 0);
  const std::size_t sending =
      from.post({.what = verb::send, .subject = from.endpoint, .word = 2, .flag = true, .data = data});
  CHECK(to.await({.what = verb::peek, .word = 2}).size == mib);
  const command receive{.what = verb::receive, .word = 2, .size = mib};
  std::size_t receiving = outwards ? 0 : to.post(receive);
  // A handle is never empty, so another takes its place.
  both.local->endpoint(both.ours.endpoint) = both.local->worker().connect(both.local->worker().address());
  if (outwards) {
    both.ours.idle(150ms);
    receiving = to.post(receive);
  }
  CHECK(same(to.succeed(receiving).data, data));
  from.succeed(sending);
  CHECK(both.stock.await_failure() == "lost");
}

TEST_CASE("what a ucxx worker has sent outlasts it, and stock reports its end") {
  setting how = each_meeting();
  INFO(name_of(how));
  how.environment = {"UCX_KEEPALIVE_INTERVAL=20ms"};
  how.ours.linger = patience;
  pairing both(how);
  move_stream(both.stock, both.ours);
  const burst last_words(both.ours, std::vector<std::size_t>(20, 8000));
  last_words.finish_at(both.ours);
  both.local.reset();
  CHECK(both.stock.await_failure() == "lost");
  last_words.receive_at(both.stock);
}

TEST_CASE("stock's keepalive accepts a live ucxx worker and reports a killed one") {
  setting how = each_meeting();
  INFO(name_of(how));
  how.environment = {"UCX_KEEPALIVE_INTERVAL=20ms"};
  child victim([&] {
    ucxx_side library(how.ours);
    serve(library);
  });
  const meeting way = std::exchange(how.way, meeting::none);
  pairing both(how);
  both.ours.obey = [&](const command& order) { return victim.obey(order); };
  both.meet(way);

  // Stock checks in one way before it has wired up, and in another after.
  for (const bool synchronous : {false, true}) {
    move_tagged(both.stock, both.ours, {.synchronous = synchronous});
    both.stock.idle(150ms);
    CHECK(both.stock.health() == "ok");
    CHECK(both.ours.health() == "ok");
  }
  victim.kill();
  CHECK(both.stock.await_failure() == "lost");
}

TEST_CASE("a killed stock process fails every operation tied to it") {
  const setting how = each_setting();
  INFO(name_of(how));
  pairing both(how);
  const party& ours = both.ours;
  const window memory(ours, both.stock, 100);
  memory.get(0, 100);
  const burst last_words(both.stock, {10, 5000});
  last_words.finish_at(both.stock);
  both.stock.perform({verb::flush, both.stock.endpoint});

  std::vector<std::size_t> pending{
      ours.post({.what = verb::send, .word = 1, .flag = true, .data = "never matched"}),
      ours.post({.what = verb::send, .word = 1, .flag = true, .data = pattern(4 * mib, 0)}),
      ours.post({.what = verb::read, .size = 1})};
  both.process.kill();
  pending.push_back(ours.post({.what = verb::get, .subject = memory.remote, .size = 10}));
  for (const std::size_t each : pending) CHECK(ours.finish(each).status == "lost");
  CHECK(ours.health() == "lost");
  last_words.receive_at(ours);
}

TEST_CASE("an access by stock outside a region touches nothing, and fails its endpoint") {
  const command access =
      GENERATE(command{.what = verb::put, .word = 96, .data = pattern(40, 0)},
               command{.what = verb::put, .word = 96, .data = pattern(mib, 0)},
               command{.what = verb::put, .word = UINT64_MAX - 7, .data = pattern(40, 0)},
               command{.what = verb::get, .word = 96, .size = 40},
               command{.what = verb::atomic, .word = 128, .flag = true, .data = pattern(8, 0)});
  CAPTURE(static_cast<int>(access.what), access.word, access.data.size());
  const auto mode = access.what == verb::atomic ? ucx_error_mode::none : ucx_error_mode::peer;
  pairing both({meeting::by_address, mode, {"UCX_KEEPALIVE_INTERVAL=20ms"}});
  const window memory(both.stock, both.ours, 128);
  memory.get(0, 128);
  const std::size_t attempt = both.stock.post(access);
  CHECK(both.stock.await_failure() == "lost");
  CHECK(memory.is_as_modelled());
  if (access.what != verb::put) CHECK(both.stock.obey({verb::outcome, attempt}).status != "ok");
}

TEST_CASE("when stock closes an endpoint by force, whatever waits for that endpoint ends") {
  const bool first_connection = GENERATE(false, true);
  CAPTURE(first_connection);
  // Without its memory hooks, stock crashes when it aborts a rendezvous.
  pairing both({meeting::by_address, ucx_error_mode::peer, {"UCX_RNDV_THRESH=100000", "UCX_MEM_EVENTS=yes"}});
  const party& ours = both.ours;
  move_stream(both.stock, ours);
  both.meet(meeting::by_address);
  const std::size_t victim = first_connection ? 0 : 1;
  both.stock.endpoint = both.ours.endpoint = 1 - victim;

  both.stock.perform({.what = verb::write, .subject = victim, .data = "last"});
  both.stock.ask({.what = verb::send, .subject = victim, .word = 2, .data = pattern(mib, 0)});
  CHECK(ours.await({.what = verb::peek, .word = 2}).size == mib);
  const std::size_t sending = ours.post({.what = verb::send, .subject = victim, .word = 1, .flag = true});
  const std::size_t reading = ours.post({.what = verb::read, .subject = victim, .size = 6});
  both.stock.perform({.what = verb::close, .subject = victim, .flag = true});

  CHECK(ours.finish(sending).status == "lost");
  const answer rest = ours.finish(reading);
  CHECK(rest.status == "ended");
  CHECK(rest.data == "last##");
  CHECK(ours.finish(ours.post({.what = verb::receive, .word = 2, .size = mib})).status == "lost");
  CHECK(ours.finish(ours.post({.what = verb::write, .subject = victim, .data = "x"})).status != "ok");
  both.each_way(move_everything);
}

TEST_CASE("endpoints that stock opens and closes leave no descriptors behind") {
  pairing both({meeting::by_address, ucx_error_mode::peer});
  move_tagged(both.stock, both.ours);
  const auto descriptors = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  };
  const auto before = descriptors();
  party visitor = both.stock;
  for (int round = 0; round < 30; ++round) {
    visitor.connect(both.ours);
    if (round % 3 != 0) move_tagged(visitor, both.ours, {.synchronous = round % 3 == 1});
    visitor.perform({.what = verb::close, .subject = visitor.endpoint, .flag = round % 3 != 2});
  }
  both.each_way(move_everything);
  for (const auto limit = now() + patience; descriptors() > before && now() < limit;) both.yield();
  CHECK(descriptors() == before);
}

TEST_CASE("a stock process that merely makes no progress is waited for") {
  setting how;
  how.ours.keepalive_timeout = 2s;
  pairing both(how);
  both.process.signal(SIGSTOP);
  const std::size_t writing = both.ours.post({.what = verb::write, .data = "late"});
  both.ours.idle(2500ms);
  CHECK(both.ours.is_pending(writing));
  both.process.signal(SIGCONT);
  CHECK(both.stock.perform({.what = verb::read, .size = 4}).data == "late");
}

TEST_CASE("a stock worker that restarts on the same port is a new peer") {
  setting how{meeting::none};
  const std::uint16_t port = stack(how.ours).listen("127.0.0.1", 0).port();  // One that is free.
  how.environment = {"UCX_TCP_PORT_RANGE=" + std::to_string(port)};
  pairing both(how);
  both.stock.connect(both.ours);
  move_messages(both.stock, both.ours);
  both.ours.connect(both.stock);
  both.process.kill();
  CHECK(both.ours.await_failure() == "lost");

  const child successor([&] { become_stock(how); });
  both.stock.obey = [&](const command& order) { return successor.obey(order); };
  both.meet(meeting::by_address);
  both.each_way(move_everything);
}

}  // namespace interop
