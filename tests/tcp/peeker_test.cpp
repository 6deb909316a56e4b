// Bytes that have been delivered, but are left in their socket during an exchange of short messages.
#include <sys/ioctl.h>

#include <random>

#include "support/skip.hpp"
#include "tcp/support.hpp"

using namespace support;
using namespace tcp_tests;

namespace {

constexpr const char* cannot_peek = "this kernel has no SO_PEEK_OFF for TCP";

bool kernel_can_peek() {
  const auto hub = std::make_shared<wire::hub>(patience);
  return wire::socket(hub, boost::asio::ip::tcp::v4()).make_peeks_advance();
}

/// A worker that answers a plain socket, and holds bytes of it.
struct exchange : workers {
  exchange() : workers(plain_tcp, always_eager()) {
    for (int round = 0; round < 100'000 && (round == 0 || held() == 0); ++round) take_turns();
    REQUIRE(held() != 0);
  }

  void take_turns(bool far_end_reads = true) {
    hear("ping");
    succeed(back.send(ucxx::tag{1}, {}));
    if (far_end_reads) far_end.discard();
  }

  endpoint meet() {
    far_end.write(greeting_for(a) + tagged(1, ""));
    return a.reply_to(succeed(a.recv(ucxx::tag{1}, {})).source);
  }

  void hear(const std::string& data) {
    std::string got = blank(data.size());
    far_end.write(tagged(1, data));
    REQUIRE(succeed(a.recv(ucxx::tag{1}, got)).size == data.size());
    REQUIRE(same(got, data));
  }

  /// What the worker's socket has to read.
  [[nodiscard]] int held() const {
    int size = 0;
    REQUIRE(::ioctl(near_end, FIONREAD, &size) == 0);
    return size;
  }

  raw_socket far_end{port_of(a)};
  endpoint back = meet();
  int near_end = socket_that_dialed(far_end.port());
};

}  // namespace

TEST_CASE("a socket keeps the bytes of an exchange only while each side takes short turns") {
  if (!kernel_can_peek()) return skip(cannot_peek);
  exchange t;
  const std::string long_turn = pattern(wire::peeker::max_turn + 1);
  SECTION("a second reply") { t.succeed(t.back.send(ucxx::tag{1}, {})); }
  SECTION("a long reply") {
    t.hear("ping");
    t.succeed(t.back.send(ucxx::tag{1}, long_turn));
  }
  SECTION("a second message") {
    t.hear("ping");
    t.hear("again");
  }
  SECTION("a long message") { t.hear(long_turn); }
  SECTION("a message that is read straight into its buffer") { t.hear(pattern(60'000)); }
  SECTION("a flush that has nothing to wait for") {
    t.hear("which acknowledges all");
    t.succeed(t.back.flush());
  }
  SECTION("silence") {
    for (unsigned count = 0; count < wire::peeker::max_silence; ++count) t.a.progress();
  }
  SECTION("the worker's sleep") { static_cast<void>(t.a.prepare_sleep()); }
  CHECK(t.held() == 0);
  t.hear("the next");
}

TEST_CASE("a socket keeps no more than a batch of an exchange, and none while replies wait in it") {
  if (!kernel_can_peek()) return skip(cannot_peek);
  exchange t;
  const auto most_held = [&](bool far_end_reads) {
    int most = 0;
    // So many batches that some are peeked at, whichever way is faster.
    for (unsigned round = 0; round < 200 * wire::peeker::batch; ++round) {
      most = std::max(most, t.held());
      t.take_turns(far_end_reads);
    }
    return static_cast<std::size_t>(most);
  };
  CHECK(most_held(true) == (wire::peeker::batch - 1) * tagged(1, "ping").size());
  // More than a receive buffer takes unread, but less than a send buffer holds.
  t.succeed(t.back.send(ucxx::tag{1}, pattern(std::size_t{400} << 10)));
  CHECK(most_held(false) == 0);
}

TEST_CASE("the gauge comes to choose the faster way of reading, although its times are noisy and change") {
  std::minstd_rand random(3);
  wire::peek_gauge gauge;
  bool peeks = gauge.at_start();
  for (const int peeking_takes : {92'000, 103'000, 92'000}) {
    int faster = 0;
    for (int batch = 0; batch < 2000; ++batch) {
      faster += peeks == (peeking_takes < 100'000) ? 1 : 0;
      const auto noise = static_cast<int>(random() % 500) * 10;
      peeks = gauge.after_batch(std::chrono::nanoseconds((peeks ? peeking_takes : 100'000) + noise));
    }
    CHECK(faster > 1700);
  }
}

TEST_CASE("a peer's end is noticed at once in an exchange, and a worker's own end is no reset") {
  if (!kernel_can_peek()) return skip(cannot_peek);
  exchange t;
  const int far_end = socket_that_dialed(port_of(t.a));
  SECTION("the peer's") {
    t.far_end.write(tagged(2, "last"));
    REQUIRE(::shutdown(far_end, SHUT_WR) == 0);
    std::string got = blank(4);
    ucxx::request last = t.back.recv(ucxx::tag{2}, got);
    const ucxx::request none = t.back.recv(ucxx::tag{3}, {});
    t.spin();
    CHECK(none.error() == ucxx::errc::peer_lost);
    t.succeed(last);
    CHECK(got == "last");
  }
  SECTION("its own") {
    t.hear("which acknowledges all, and so leaves nothing to flush");
    t.first.reset();
    t.until([&] { return t.far_end.was_dropped(); });
    pollfd entry{far_end, 0, 0};
    CHECK(::poll(&entry, 1, 0) == 0);
  }
}

TEST_CASE("long exchanges that other traffic interrupts deliver every message once and in order") {
  linked t(plain_tcp);
  std::minstd_rand random(5);
  const auto some_size = [&]() -> std::size_t {
    return random() % 50 != 0 ? random() % 200 : random() % 9000;
  };
  for (int round = 0; round < 5000; ++round) {
    t.transfer(t.ab, t.b, some_size());
    if (random() % 100 == 0) t.transfer(t.ab, t.b, some_size());
    t.transfer(t.ba, t.a, some_size());
    if (random() % 100 == 0) t.succeed(t.ba.flush());
  }
  t.spin();
  for (worker* each : {&t.a, &t.b}) CHECK_FALSE(each->peek(ucxx::any_tag));
}
