// Frames in a stream of bytes: cut anywhere, gathered in bursts, and safe once they count as sent.
#include <random>
#include <sstream>
#include <thread>

#include "support/skip.hpp"
#include "tcp/support.hpp"

using namespace support;
using namespace tcp_tests;

TEST_CASE("frames survive being cut at random places, whether expected, unexpected or truncated") {
  const std::vector<std::size_t> sizes{0, 1, 55, 56, 8178, 8179, 8180, 20000, 3, 41000, 100000, 9};
  std::minstd_rand random(4);
  for (int round = 0; round < 12; ++round) {
    workers t(plain_tcp);
    const std::size_t shortfall = round % 3 == 2 ? 1 : 0;
    std::string bytes = greeting_for(t.b);
    std::vector<std::string> got;
    for (const std::size_t size : sizes) {
      bytes += tagged(1, pattern(size, size));
      got.push_back(blank(size - std::min(size, shortfall)));
    }
    std::vector<ucxx::request> receives;
    const auto post_one = [&] { receives.push_back(t.b.recv(ucxx::tag{1}, got[receives.size()])); };
    while (round % 3 != 1 && receives.size() < sizes.size()) post_one();

    const raw_socket caller(port_of(t.b));
    for (std::string_view rest = bytes; !rest.empty();) {
      const std::string_view piece = rest.substr(0, 1 + random() % (1U << random() % 16));
      caller.write(piece);
      rest.remove_prefix(piece.size());
      t.spin();
      if (random() % 8 == 0 && receives.size() < sizes.size())
        post_one();  // Perhaps in the middle of a frame.
    }
    while (receives.size() < sizes.size()) post_one();

    for (std::size_t index = 0; index < sizes.size(); ++index) {
      if (got[index].size() < sizes[index]) {
        CHECK(t.finish(receives[index]) == ucxx::errc::truncated);
      } else {
        CHECK(t.succeed(receives[index]).size == sizes[index]);
        CHECK(same(got[index], pattern(sizes[index], sizes[index])));
      }
    }
  }
}

TEST_CASE("a frame arrives whole, whatever length the one before it has led the reader to expect") {
  constexpr std::size_t most = wire::reader::long_block;
  const std::array sizes{9UL, 30'000UL, most - 64, most - 8, most + 1};
  linked t(plain_tcp);
  t.transfer(t.ab, t.b, 1 << 20);  // So that the sockets' buffers have grown.
  for (const std::size_t before : sizes) {
    for (const std::size_t size : sizes) {
      CAPTURE(before, size);
      t.transfer(t.ab, t.b, before);
      // The second lies behind the first, and the read ends in one or the other.
      std::array sends{t.ab.send(ucxx::tag{1}, pattern(size, 1)), t.ab.send(ucxx::tag{1}, pattern(size, 2))};
      for (const std::size_t seed : {1UL, 2UL}) {
        std::string got = blank(size + 1);
        CHECK(t.succeed(t.b.recv(ucxx::tag{1}, got)).size == size);
        CHECK(same(got, pattern(size, seed) + blank(1)));
      }
      for (ucxx::request& each : sends) t.succeed(each);
    }
  }
}

TEST_CASE("a long put lands as it comes, and is refused if its region is released before the end") {
  namespace frames = ucxx::impl::wire;
  const bool released = GENERATE(false, true);
  workers t(plain_tcp);
  const std::string data = pattern(50000);
  std::string memory = blank(data.size() + 2);
  ucxx::region region = t.b.expose(memory);
  const frames::put_header header{ucxx::impl::region_key::unpack(region.key()).base + 1,
                                  ucxx::impl::endpoint_id::implicit, 0};
  const std::string bytes = greeting_for(t.b) + framed(frames::put, text_of(frames::bytes_of(header)) + data);
  const std::size_t late = 20000;
  const std::string early = blank(1) + data.substr(0, data.size() - late) + blank(late + 1);

  const raw_socket caller(port_of(t.b));
  caller.write(bytes.substr(0, bytes.size() - late));
  t.until([&] { return memory == early; });
  if (released) region = {};
  caller.write(bytes.substr(bytes.size() - late));

  const std::uint64_t endpoint = ucxx::impl::endpoint_id::implicit;
  const std::string answer =
      released ? framed(frames::rma_fault, text_of(frames::bytes_of(frames::fault_header{endpoint, 0})))
               : framed(frames::completed, text_of(frames::bytes_of(endpoint)));
  std::string heard;
  t.until([&] { return (heard += caller.read()).find(answer) != std::string::npos; });
  CHECK(same(memory, released ? early : blank(1) + data + blank(1)));
}

TEST_CASE("a lone send leaves at once, and a send that is held for a burst stays pending until it has left") {
  linked t(plain_tcp);
  t.transfer(t.ab, t.b, 8);
  t.spin();
  std::vector<ucxx::request> sends;
  sends.reserve(1000);
  for (std::uint64_t index = 0; index < 1000; ++index) sends.push_back(t.ab.send(ucxx::tag{index}, {}));
  CHECK(sends.front().ended());

  driver receiver_only;
  receiver_only.drive(t.b);
  for (std::uint64_t index = 0; index < sends.size(); ++index) {
    if (!sends[index].ended()) t.succeed(sends[index]);
    CHECK(receiver_only.succeed(t.b.recv(ucxx::any_tag, {})).tag == ucxx::tag{index});
  }
}

TEST_CASE("a few long sends leave at once in every step, even after short ones and an earlier stream") {
  linked t(plain_tcp);
  const std::string data = pattern(GENERATE(17000U, 40000U));
  std::string got = blank(data.size());
  // So that the sockets' buffers have grown.
  for (int count = 0; count < 3; ++count) t.transfer(t.ab, t.b, 1 << 20);
  for (int count = 0; count < 100; ++count) t.ab.send(ucxx::tag{3}, data).detach();
  t.succeed(t.ab.flush());
  for (int step = 0; step < 20; ++step) {
    std::this_thread::sleep_for(std::chrono::milliseconds(step == 0 ? 3 : 1));
    for (int count = 0; count < 3; ++count) t.succeed(t.ab.send(ucxx::tag{2}, {}));
    for (int count = 0; count < 4; ++count) REQUIRE(t.ab.send(ucxx::tag{1}, data).ended());
    for (int count = 0; count < 4; ++count) t.succeed(t.b.recv(ucxx::tag{1}, got));
  }
  CHECK(same(got, data));
}

TEST_CASE("the first two of a stream of long sends leave at once, and all arrive whole and in order") {
  linked t(plain_tcp);
  const std::string data = pattern(GENERATE(17000U, 23000U, 40000U, 85000U));
  // So that the sockets' buffers have grown and the last burst is a short one.
  for (int count = 0; count < 3; ++count) t.transfer(t.ab, t.b, 1 << 20);
  t.transfer(t.ab, t.b, 8);
  std::vector<ucxx::request> sends;
  sends.reserve(100);
  for (std::uint64_t index = 0; index < 100; ++index) {
    sends.push_back(t.ab.send(ucxx::tag{index}, data));
    if (index < 2) CHECK(sends.back().ended());
  }
  for (std::uint64_t index = 0; index < sends.size(); ++index) {
    std::string got = blank(data.size());
    CHECK(t.succeed(t.b.recv(ucxx::any_tag, got)).tag == ucxx::tag{index});
    CHECK(same(got, data));
  }
  t.succeed(sends);
}

TEST_CASE("an answer is never held back, although it follows a send at once") {
  linked t(plain_tcp);
  ucxx::request sync = t.ab.send_sync(ucxx::tag{1}, {});
  t.await_arrival(ucxx::tag{1});
  const ucxx::request before = t.ba.send(ucxx::tag{2}, {});
  CHECK(t.b.recv(ucxx::tag{1}, {}).ended());

  driver sender_only;
  sender_only.drive(t.a);
  sender_only.succeed(sync);
  sender_only.succeed(t.a.recv(ucxx::tag{2}, {}));
}

TEST_CASE("W12: what is sent while the socket is still connecting arrives") {
  workers t(plain_tcp, patient());
  // While a listener's backlog is full, the kernel leaves a caller to try again in a second.
  const int door = socket_that_listens(port_of(t.b));
  REQUIRE(::listen(door, 1) == 0);
  const std::array ahead{raw_socket(port_of(t.b)), raw_socket(port_of(t.b))};
  for (std::uint64_t from = 77; const raw_socket& each : ahead) each.write(greeting_for(t.b, from++));

  const endpoint ab = t.a_to_b();
  const std::array sizes{8UL, 20'000UL, 1'000'000UL};
  std::vector<ucxx::request> sends;
  sends.reserve(sizes.size());
  for (const std::size_t size : sizes) sends.push_back(ab.send(ucxx::tag{1}, pattern(size)));
  if (!contains(ab.describe(), "path: connecting"))
    skip("this kernel connects a socket despite a full backlog");
  REQUIRE(::listen(door, SOMAXCONN) == 0);
  for (const std::size_t size : sizes) {
    std::string got = blank(size);
    t.succeed(t.b.recv(ucxx::tag{1}, got));
    CHECK(same(got, pattern(size)));
  }
  t.succeed(sends);
}

TEST_CASE("a send and its flush need no call from the receiver") {
  linked t(plain_tcp);
  driver sender_only;
  sender_only.drive(t.a);
  const std::string data = pattern(20000);
  sender_only.succeed(t.ab.send(ucxx::tag{1}, data));
  sender_only.succeed(t.ab.flush());
  t.first.reset();

  std::string got = blank(data.size());
  t.succeed(t.b.recv(ucxx::tag{1}, got));
  CHECK(same(got, data));
}

TEST_CASE("a flush waits for bytes that are still in the sender's socket, and reports their loss") {
  for (const bool receiver_reads : {true, false}) {
    workers t(plain_tcp, always_eager());
    std::optional<raw_socket> receiver(port_of(t.a));
    receiver->write(greeting_for(t.a) + tagged(1, ""));
    const endpoint peer = t.a.reply_to(t.succeed(t.a.recv(ucxx::tag{1}, {})).source);
    // More than a receive buffer takes unread, but less than a send buffer holds.
    t.succeed(peer.send(ucxx::tag{1}, pattern(std::size_t{400} << 10)));
    ucxx::request flush = peer.flush();
    CHECK_FALSE(flush.wait_for(std::chrono::milliseconds(100)));
    if (!receiver_reads) receiver.reset();
    t.until([&] {
      if (receiver) receiver->discard();
      return flush.ended();
    });
    CHECK(flush.error() == (receiver_reads ? std::error_code() : ucxx::errc::peer_lost));
  }
}

TEST_CASE(
    "a worker whose socket is full wakes when there is room, even if it has not polled since the send") {
  const bool has_polled = GENERATE(false, true);
  CAPTURE(has_polled);
  ucxx::config chosen = quick();
  chosen.keepalive_timeout = std::chrono::minutes(10);  // So that no check of the peer is due.
  workers t(plain_tcp, chosen);
  const raw_socket receiver(port_of(t.a));
  receiver.write(greeting_for(t.a) + tagged(1, ""));
  ucxx::request first = t.a.recv(ucxx::tag{1}, {});
  ucxx::impl::engine& sender = ucxx::impl::request_access::engine_of(first);
  const ucxx::impl::link& lane = sender.peers.find(t.succeed(first).source)->lane;
  t.spin();

  // Straight to the transport, as an endpoint's sends poll now and then.
  const std::string data = pattern(100'000);
  const auto is_full = [&] {
    const ucxx::frame out{ucxx::impl::wire::eager_only, {}, bytes_of(data)};
    return lane.transport->send(*lane.connection, out) == ucxx::send_result::retry;
  };
  t.until([&] {
    if (is_full()) return true;
    for (int count = 0; count < 10'000; ++count) {
      if (is_full()) return !has_polled;
    }
    return false;
  });

  const bool sleeps = lane.transport->prepare_sleep() > std::chrono::nanoseconds::zero();
  if (has_polled) CHECK(sleeps);
  const driver nobody;
  nobody.until([&] {
    receiver.discard();
    pollfd entry{lane.transport->descriptor(), POLLIN, 0};
    return !sleeps || ::poll(&entry, 1, 1) == 1;
  });
}

TEST_CASE("flushes end as their bytes arrive, although later ones keep coming") {
  for (const bool own_endpoints : {true, false}) {
    CAPTURE(own_endpoints);
    linked t(plain_tcp, patient(always_eager()));
    t.transfer(t.ab, t.b, 1);
    std::string data = pattern(32'000);
    std::string got = blank(data.size());
    std::vector<ucxx::request> flushes;
    const auto send_and_flush = [&] {
      const endpoint through = own_endpoints ? t.a_to_b(false) : t.ab;
      through.send(ucxx::tag{1}, data).detach();
      flushes.push_back(through.flush());
    };
    // So many stay on their way that the socket is never empty.
    while (flushes.size() < 400) send_and_flush();
    for (int round = 0; round < 1600; ++round) {
      t.succeed(t.b.recv(ucxx::tag{1}, got));
      t.a.progress();
      send_and_flush();
    }
    CHECK(flushes[800].ended());
    t.succeed(flushes);
    while (t.b.probe(ucxx::any_tag)) {
    }
  }
}

TEST_CASE("workers that dial each other at once come to share one connection, and keep their order") {
  const auto ends_of = [](const endpoint& peer) {
    std::istringstream text(peer.describe().substr(peer.describe().find("path: ")));
    std::array<std::string, 4> words;
    for (std::string& each : words) text >> each;
    return std::pair(words[1], words[3]);
  };
  std::minstd_rand random(9);
  for (int round = 0; round < 20; ++round) {
    linked t(plain_tcp);
    const auto before = std::pair(ends_of(t.ab), ends_of(t.ba));
    REQUIRE(before.first.first != before.second.second);
    std::vector<ucxx::request> sends;
    std::uint64_t count = 0;
    t.until([&] {
      for (const endpoint* each : {&t.ab, &t.ba})
        sends.push_back(each->send(ucxx::tag{count}, pattern(random() % 20000)));
      ++count;
      // One side falls behind, so that it meets frames on both connections at once.
      for (worker& side = random() % 2 != 0 ? t.a : t.b; random() % 4 != 0;) side.progress();
      return count > 20 && ends_of(t.ab).first == ends_of(t.ba).second;
    });
    std::string got = blank(20000);
    for (std::uint64_t index = 0; index < count; ++index) {
      for (worker* side : {&t.a, &t.b})
        REQUIRE(t.succeed(side->recv(ucxx::any_tag, got)).tag == ucxx::tag{index});
    }
    t.succeed(sends);
    t.succeed(t.ab.close());
    t.succeed(t.ba.close());
  }
}

TEST_CASE("a worker that moves to the shared connection and goes loses nothing if word of the move is late") {
  linked t(plain_tcp);
  const bool a_moves = t.a.id() > t.b.id();
  worker& stayer = a_moves ? t.b : t.a;
  const endpoint& from_mover = a_moves ? t.ab : t.ba;
  const endpoint& from_stayer = a_moves ? t.ba : t.ab;
  const auto spin = [&] {
    for (const auto limit = now() + std::chrono::milliseconds(10); now() < limit;) t.spin();
  };
  for (const endpoint* each : {&t.ab, &t.ba}) each->send(ucxx::tag{0}, {}).detach();
  for (worker* each : {&t.a, &t.b}) t.succeed(each->recv(ucxx::tag{0}, {}));
  spin();
  // As a lost packet would, this holds back what the mover says on its own connection.
  ucxx::impl::descriptor delayed(::dup(socket_that_dialed(port_of(stayer))), "dup");
  const int on = 1;
  REQUIRE(::setsockopt(delayed.get(), IPPROTO_TCP, TCP_CORK, &on, sizeof on) == 0);
  from_mover.send(ucxx::tag{1}, pattern(8)).wait();
  from_mover.close().wait();
  (a_moves ? t.first : t.second).reset();

  std::string got = blank(8);
  ucxx::request receive = from_stayer.recv(ucxx::tag{1}, got);
  for (int count = 0; count < 3; ++count) {
    from_stayer.send(ucxx::tag{2}, {}).detach();  // These meet a reset.
    spin();
  }
  delayed = {};
  t.succeed(receive);
  CHECK(same(got, pattern(8)));
}

TEST_CASE("a writer keeps its buffer while bursts go on, and frees it when they turn to a trickle") {
  using namespace std::chrono_literals;
  wire::socket door(std::make_shared<wire::hub>(10s), boost::asio::ip::tcp::v4());
  door.listen({boost::asio::ip::address_v4::loopback(), 0});
  const raw_socket reader(door.local().port());
  reader.write("A caller is accepted once it has spoken.");
  wire::socket line;
  for (int tries = 0; !line && tries < 5000; ++tries, std::this_thread::sleep_for(1ms)) line = door.accept();
  REQUIRE(line);

  wire::writer out;
  const std::vector<std::byte> body(1000);
  const auto send_and_trim = [&](int frames) {
    for (int count = 0; count < frames; ++count) out.append({1, {}, body});
    for (int tries = 0; out.unwritten() != 0 && tries < 1'000'000; ++tries, reader.discard()) out.flush(line);
    REQUIRE(out.unwritten() == 0);
    out.trim();
    return out.capacity();
  };
  CHECK(send_and_trim(200) >= 200 * body.size());
  CHECK(send_and_trim(100) >= 200 * body.size());
  CHECK(send_and_trim(1) == 0);
}
