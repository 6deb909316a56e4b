// Endpoints, messages and workers that go while something is still under way.
#include <thread>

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
    CHECK(both.finish(both.ab.write(pattern(8))) == errc::closed);
  });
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
