// Endpoints, messages and workers that go while something is still under way.
#include <thread>

#include "support/capture.hpp"
#include "support/harness.hpp"

namespace {

using namespace support;
using ucxx::errc;
using ucxx::tag;

TEST_CASE("a worker's flush does not wait for an endpoint that was dropped unused", "[teardown]") {
  each_setup<workers>(quick(), [](workers& both) {
    static_cast<void>(both.a_to_b());
    both.succeed(both.a.flush());
  });
}

TEST_CASE("the end of a dropped endpoint's stream leaves once a read has made the connection", "[teardown]") {
  each_setup<workers>(quick(), [](workers& both) {
    std::optional<endpoint> dropped = both.a_to_b();
    const endpoint far_end = both.b_to_a();
    const endpoint kept = both.a_to_b();
    dropped.reset();
    std::string got = blank(1);
    const ucxx::request dials = kept.read(got);
    both.spin();
    CHECK(both.finish(far_end.read(got)) == errc::end_of_stream);
  });
}

TEST_CASE("endpoints dropped before there is a connection are freed, and their streams still end",
          "[teardown]") {
  for (const bool a_dials : {true, false}) {
    each_setup<workers>(patient(), [&](workers& both) {
      if (both.how.alone) return;
      const std::size_t count = sized(5000UL, 50);  // More ends than a ring holds.
      std::optional<endpoint> dropped_last = both.a_to_b();
      std::optional<endpoint> writer = both.a_to_b();
      for (std::size_t round = 0; round < count; ++round) {
        static_cast<void>(both.a_to_b());
        static_cast<void>(both.a_to_b(false));
      }
      const endpoint kept = both.a_to_b();
      both.spin();
      // The three that are held, and the first that was dropped.
      CHECK(ucxx::impl::worker_access::engine_of(both.a).peers.find(both.b.id())->endpoints.size() == 4);
      dropped_last.reset();

      std::vector<endpoint> far_ends;
      far_ends.reserve(count + 3);
      for (std::size_t number = 0; number < count + 3; ++number) far_ends.push_back(both.b_to_a());
      if (!a_dials) both.transfer(far_ends.back(), both.a, 1);
      writer->write(pattern(9)).detach();
      writer.reset();
      std::string got = blank(9);
      both.succeed(far_ends[1].read(got));
      CHECK(got == pattern(9));
      for (std::size_t number = 0; number < count + 2; ++number)
        REQUIRE(both.finish(far_ends[number].read(got)) == errc::end_of_stream);
      both.succeed(kept.write(pattern(9, 1)));
      both.succeed(far_ends.back().read(got));
      far_ends.clear();
      both.succeed(both.b.flush());
    });
  }
}

TEST_CASE("writes whose deadline has passed end well or time out, however many there are", "[teardown]") {
  each_setup(quick(), [](linked& both) {
    const std::string data = pattern(1000);
    for (int count = 0; count < sized(2000, 300); ++count) {
      const std::error_code outcome = both.finish(both.ab.write(data, {.deadline = now()}));
      REQUIRE((!outcome || outcome == errc::timed_out));
    }
  });
}

TEST_CASE("bytes that nobody can read any more stop counting against the budget", "[teardown]") {
  each_setup<workers>(quick(), [](workers& both) {
    bool handled = false;
    both.b.on(ucxx::am_id{1}, [&](auto& /*message*/) { handled = true; });
    const endpoint client = both.a_to_b(false);
    both.succeed(client.send(ucxx::am_id{1}, {}, {}, {.reply = true}));
    both.succeed(client.write(pattern(5000)));
    both.until([&] { return handled && both.b.counters().unexpected_bytes >= 5000; });
    both.succeed(client.close());
    both.until([&] { return both.b.counters().unexpected_bytes == 0; });
  });
}

TEST_CASE("a write that breaks off makes the later ones fail, so the reader sees no gap", "[teardown]") {
  struct failing {
    static std::size_t size() { return 400'000; }
    static std::error_code pack(std::size_t offset, std::span<std::byte> out) {
      std::fill(out.begin(), out.end(), std::byte{1});
      return offset == 0 ? std::error_code() : std::make_error_code(std::errc::io_error);
    }
  };
  each_setup(quick(), [](linked& both) {
    CHECK(both.finish(both.ab.write(failing{})) == std::errc::io_error);
    ucxx::request later = both.ab.write(pattern(8));
    CHECK(both.finish(later) == errc::closed);
    CHECK(contains(thrown_by([&] { later.wait(); }).what, "an earlier write broke off"));

    std::string got = blank(failing::size());
    const ucxx::request read = both.ba.read(got);
    both.succeed(both.ab.close({.deadline = now() + patience}));
    CHECK(both.finish(read) == errc::pack_failed);
  });
}

TEST_CASE("a reply endpoint that nobody holds ends its stream once the sender has closed", "[teardown]") {
  each_setup<workers>(patient(), [](workers& both) {
    both.b.on(ucxx::am_id{1}, [](auto& message) { message.reply().write(pattern(8)).detach(); });
    const endpoint client = both.a_to_b(false);
    std::string got = blank(8);
    for (int round = 0; round < 2; ++round) {
      both.succeed(client.send(ucxx::am_id{1}, {}, {}, {.reply = true}));
      both.succeed(client.read(got));
    }
    both.succeed(client.send(ucxx::am_id{1}, {}, {}, {.reply = true}));
    both.succeed(client.close());
    both.succeed(client.read(got));
    CHECK(both.finish(client.read(got)) == errc::end_of_stream);
  });
}

TEST_CASE("the ends of streams that the application never held are not answered", "[teardown]") {
  workers both(scripted_setup);
  script& answers = scripted::of(both.b.id());
  answers.records = true;
  both.succeed(both.a_to_b(false).send(tag{1}, {}));
  both.succeed(both.b.recv(tag{1}, {}));
  both.spin();
  CHECK(answers.sent.empty());
}

TEST_CASE("a dropped endpoint is no reader, though its sends go on", "[teardown]") {
  enum class last_reader : std::uint8_t { handle, read, message };
  const last_reader last = GENERATE(last_reader::handle, last_reader::read, last_reader::message);
  ucxx::config chosen = quick();
  chosen.unexpected_limit = 10'000;
  each_setup<workers>(chosen, [&](workers& both) {
    const endpoint ab = both.a_to_b();
    std::optional<endpoint> ba = both.b_to_a();
    std::optional<worker::active_message> kept;
    both.b.on(ucxx::am_id{1}, [&](auto& message) { kept = message.keep(); });
    std::string got = blank(100);
    ucxx::request unmatched = ba->send_sync(tag{1}, {});
    if (last == last_reader::read) ba->read(got).detach();
    if (last == last_reader::message) both.succeed(ab.send(ucxx::am_id{1}, {}, {}, {.reply = true}));
    both.until([&] { return kept || last != last_reader::message; });
    if (last != last_reader::handle) ba.reset();

    const ucxx::request write = ab.write(pattern(3'000'000));
    if (last != last_reader::read) both.until([&] { return both.b.counters().unexpected_bytes >= 1 << 20; });
    ba.reset();
    kept.reset();
    CHECK(both.finish(write) == errc::closed);
    both.until([&] { return both.b.counters().unexpected_bytes < 1000; });
    if (last == last_reader::read) CHECK(got == pattern(100));
    both.succeed(both.a.recv(tag{1}, {}));
    both.succeed(unmatched);
  });
}

TEST_CASE("a dropped endpoint's failure goes to the worker's flush, which names the peer", "[teardown]") {
  const bool is_dropped = GENERATE(false, true);
  linked both(setups[2]);
  std::array<char, 8> memory{};
  const endpoint through = both.a_to_b(false);
  (is_dropped ? both.a_to_b(false) : through).attach(both.b.expose(memory).key()).put(0, pattern(8)).detach();
  both.transfer(both.ab, both.b, 1);
  both.spin();
  both.succeed(both.a.reply_to(both.b.id()).flush());
  const thrown failure = thrown_by([&] { both.a.flush().wait(); });
  CHECK(failure.code == errc::invalid_key);
  CHECK(contains(failure.what, ucxx::impl::text("%016lx", static_cast<std::uint64_t>(both.b.id()))));
  both.succeed(both.a.flush());
}

TEST_CASE("a get that had failed when it was detached is reported by its endpoint's flush", "[teardown]") {
  linked both(setups[2]);
  both.transfer(both.ab, both.b, 1);
  std::array<char, 8> memory{};
  ucxx::request get = both.ab.attach(both.b.expose(memory).key()).get(0, memory);
  CHECK(both.finish(get) == errc::invalid_key);
  std::move(get).detach();
  CHECK(both.finish(both.ab.flush()) == errc::invalid_key);
}

TEST_CASE("a send that a departing worker refuses says why", "[teardown]") {
  const bool is_offered = GENERATE(false, true);
  linked both(setups[2], rendezvous_from(1000));
  ucxx::request send = both.ab.send_sync(tag{1}, pattern(is_offered ? 5000 : 1));
  both.await_arrival(tag{1});
  // Its destructor would do this first, and may then linger for others.
  ucxx::impl::worker_access::engine_of(both.b).close_services();
  const thrown failure = thrown_by([&] { send.wait(); });
  CHECK(failure.code == errc::peer_lost);
  CHECK(contains(failure.what, "destroyed before it had received a message"));
  CHECK(thrown_by([&] { both.ab.flush().wait(); }).what == failure.what);
}

TEST_CASE("a worker that goes names what came from a peer that it had yet to let in", "[teardown]") {
  linked both(setups[1]);
  both.ab.send(tag{0xabc}, pattern(8)).wait();
  CHECK(contains(capture(STDERR_FILENO, [&] { both.second.reset(); }), "a message with tag 0xabc"));
}

TEST_CASE("a worker that goes refuses the active messages that its handlers have not seen", "[teardown]") {
  const std::string data = pattern(1 << 20);
  ucxx::request send;
  {
    ucxx::worker<ucxx::self> alone(patient());
    alone.on(ucxx::am_id{1}, [](auto& /*message*/) { FAIL("a destructor runs no handler"); });
    send = alone.connect(alone.address()).send(ucxx::am_id{1}, {}, data);
    CHECK(!alone.peek(ucxx::any_tag));
  }
  // Had it waited for the linger instead, the send would have been `closed`.
  CHECK(send.error() == errc::peer_lost);
}

TEST_CASE("a worker that goes finishes the eager message that it has matched", "[teardown]") {
  const std::string data = pattern(1 << 20);
  std::string got = blank(data.size());
  workers both(setups[1], patient(always_eager()));
  ucxx::request send = both.a_to_b().send(tag{1}, data);
  ucxx::request receive = both.b.recv(tag{1}, got);
  for (int round = 0; round < 1'000'000 && both.b.counters().expected_eager == 0; ++round) both.b.progress();
  REQUIRE(!receive.ended());
  std::jthread sender([&] { send.wait_for(patience); });
  both.second.reset();
  sender.join();
  CHECK(!receive.error());
  CHECK(same(got, data));
}

TEST_CASE("a receiver finishes alone when the sender leaves in the middle of its frames", "[teardown]") {
  linked both(setups[1]);
  const std::string data = pattern(1'500'000);
  std::string got = blank(data.size());
  both.transfer(both.ab, both.b, 8);
  ucxx::request send = both.ab.send(tag{1}, data);
  both.await_arrival(tag{1});
  ucxx::request receive = both.b.recv(tag{1}, got);
  both.a.progress();  // Fills the ring, and no more.
  REQUIRE(receive.wait_for(patience));
  CHECK(same(got, data));
  both.succeed(send);
}

}  // namespace
