// Tagged transfers in every datatype and protocol: rows T1 to T11, matching and back-pressure.
#include <stdexcept>

#include "support/buffers.hpp"

using namespace support;
using ucxx::errc;
using ucxx::request;
using ucxx::tag;
using scheme = ucxx::rendezvous_scheme;

namespace {

struct transfer_case {
  datatype from = datatype::contiguous;
  datatype to = datatype::contiguous;
  bool expected = false;
  bool sync = false;
  bool truncated = false;
};

/// In the virtual machine every seventh, which still has each pairing of datatypes.
std::vector<transfer_case> whole_product() {
  std::vector<transfer_case> all;
  int index = 0;
  for (const datatype from : datatypes) {
    for (const datatype to : datatypes) {
      for (int bits = 0; bits < 8; ++bits) {
        if (index++ % sized(1, 7) == 0)
          all.push_back({from, to, (bits & 1) != 0, (bits & 2) != 0, (bits & 4) != 0});
      }
    }
  }
  return all;
}

template <ucxx::sendable Data>
request post(const endpoint& to, bool sync, tag label, Data&& data) {
  return sync ? to.send_sync(label, std::forward<Data>(data)) : to.send(label, std::forward<Data>(data));
}

void run(linked& t, const transfer_case& c, std::size_t size) {
  CAPTURE(size, c.from, c.to, c.expected, c.sync, c.truncated);
  constexpr tag label{0x111337};
  const std::string data = pattern(size, size);
  const std::size_t capacity = c.truncated ? size / 2 : size;
  buffer source(t.a, c.from, data, 3);
  buffer target(t.b, c.to, blank(capacity), 7);
  const auto post_receive = [&] {
    return target.use([&](auto&& into) { return t.b.recv({0x1337, 0xffff}, into); });
  };

  request receive = c.expected ? post_receive() : request();
  request send = source.use([&](auto&& from) { return post(t.ab, c.sync, label, from); });
  if (!c.expected) {
    t.await_arrival(label);
    if (c.sync) CHECK_FALSE(send.ended());
    receive = post_receive();
  }
  CHECK(t.finish(receive) == (capacity < size ? errc::truncated : std::error_code()));
  t.succeed(send);

  std::error_code ignored;
  const ucxx::completion done = receive.wait(ignored);
  CHECK((done.tag == label && done.size == size && done.source == t.a.id()));
  CHECK((source.intact() && target.intact()));
  if (capacity == size) CHECK(same(target.content(), data));
}

/// Runs a case, and returns by how much a counter of either side has moved.
auto counted(linked& t, const transfer_case& c, std::size_t size) {
  const std::array before{t.a.counters(), t.b.counters()};
  run(t, c, size);
  return [before, after = std::array{t.a.counters(), t.b.counters()}](std::uint64_t ucxx::counters::* which) {
    return std::max(after[0].*which - before[0].*which, after[1].*which - before[1].*which);
  };
}

using count = ucxx::counters;

/// Null where the cost model has a choice.
std::uint64_t count::* counter_for(scheme forced, const setup& how, const transfer_case& c) {
  const bool flat = c.from <= datatype::allocated && c.to <= datatype::allocated;
  const bool mappable = how.maps && c.from == datatype::allocated;
  const bool direct = flat && (how.copies || how.offloads);
  if (c.truncated || forced == scheme::messages || !(mappable || direct)) return &count::rendezvous_rtr;
  if (forced == scheme::mapped && mappable) return &count::rendezvous_mapped;
  if (!direct) return nullptr;
  if (forced == scheme::get) return &count::rendezvous_get;
  if (forced == scheme::put) return &count::rendezvous_rtr;
  if (forced == scheme::split && how.splits)
    return mappable ? &count::rendezvous_mapped : &count::rendezvous_get;
  return nullptr;
}

void check_eager(linked& t, const transfer_case& c, std::size_t size) {
  const auto moved = counted(t, c, size);
  CHECK(moved(c.sync ? &count::sent_eager_sync : &count::sent_eager) == 1);
  CHECK(moved(c.sync ? &count::expected_eager_sync : &count::expected_eager) == (c.expected ? 1 : 0));
  CHECK(moved(c.sync ? &count::unexpected_eager_sync : &count::unexpected_eager) == (c.expected ? 0 : 1));
  CHECK(moved(&count::sent_rendezvous) == 0);
}

void check_rendezvous(linked& t, const transfer_case& c, std::size_t size, scheme forced) {
  CAPTURE(forced, c.from, c.to, c.truncated);
  const auto moved = counted(t, c, size);
  CHECK(moved(&count::sent_rendezvous) == 1);
  CHECK(moved(c.expected ? &count::expected_rendezvous : &count::unexpected_rendezvous) == 1);
  CHECK(moved(&count::rendezvous_get) + moved(&count::rendezvous_rtr) + moved(&count::rendezvous_mapped) ==
        1);
  if (const auto which = counter_for(forced, t.how, c)) CHECK(moved(which) == 1);
}

/// Runs `test` with eager and with rendezvous, for a receive posted first and for a message that came first.
void each_path(const std::function<void(linked&, bool expected)>& test) {
  for (const bool eager : {true, false}) {
    each_setup(eager ? always_eager() : rendezvous_from(1), [&](linked& t) {
      for (const bool expected : {true, false}) {
        CAPTURE(eager, expected);
        test(t, expected);
      }
    });
  }
}

}  // namespace

TEST_CASE(
    "T1, T3, T4, T5: every pairing of datatypes, expected or not, synchronous or not, whole or truncated") {
  each_setup([](linked& t) {
    const std::vector<transfer_case> cases = whole_product();
    std::minstd_rand random(7);
    for (const transfer_case& c : cases) {
      run(t, c, 0);
      for (std::size_t decade = 1; decade <= 1000; decade *= 10) run(t, c, decade + random() % (9 * decade));
    }
    // Multiples of 64 keep the blocks of a strided buffer few. The steps share no factor with the product.
    for (std::size_t i = 0; i < cases.size(); i += 3) run(t, cases[i], 64 * (160 + random() % 1400));
    for (std::size_t i = 0; i < cases.size(); i += 11) run(t, cases[i], 64 * (1600 + random() % 14000));
    for (std::size_t i = 0; i < cases.size(); i += 17) run(t, cases[i], 1'148'544);
    for (std::size_t i = 0; i < cases.size(); i += 67)
      run(t, cases[i], 6400 * (160 + random() % sized(1400UL, 100)));
  });
}

TEST_CASE("T2, T10: eager by copy and by zero copy") {
  for (const bool staged : {true, false}) {
    ucxx::config chosen = always_eager();
    chosen.bcopy_threshold = staged ? 0 : ucxx::threshold::automatic;
    chosen.zcopy_threshold = staged ? ucxx::threshold::infinite : 0;
    each_setup(chosen, [&](linked& t) {
      CHECK(contains(t.ab.describe(), "(direct)") == !staged);
      for (const transfer_case& c : whole_product()) check_eager(t, c, 20'000);
      check_eager(t, {}, 1000);
      check_eager(t, {}, sized(1'148'544UL, 300'000));
    });
  }
}

TEST_CASE("T2, T10: rendezvous by every scheme") {
  for (const scheme forced :
       {scheme::automatic, scheme::messages, scheme::get, scheme::put, scheme::split, scheme::mapped}) {
    ucxx::config chosen = rendezvous_from(1000);
    chosen.rendezvous_scheme = forced;
    each_setup(chosen, [&](linked& t) {
      for (const transfer_case& c : whole_product()) check_rendezvous(t, c, 20'000, forced);
      check_eager(t, {}, 999);
      check_rendezvous(t, {}, 1000, forced);
      // Direct copies go a mebibyte at a time.
      for (const datatype type : {datatype::contiguous, datatype::allocated})
        check_rendezvous(t, {type, type}, sized(2'500'001UL, 250'001), forced);
      if (forced == scheme::put)
        CHECK(contains(t.ab.describe(), "rendezvous (put)") == (t.how.maps || t.how.offloads));
    });
  }
}

TEST_CASE("T2: under the put scheme, an invited sender needs nothing more of the receiver") {
  ucxx::config chosen = rendezvous_from(1000);
  chosen.rendezvous_scheme = scheme::put;
  each_setup(chosen, [](linked& t) {
    if (!t.how.copies || t.how.alone) return;
    const std::string data = pattern(100'000);
    std::string got = blank(data.size());
    request send = t.ab.send(tag{1}, data);
    t.await_arrival(tag{1});
    request receive = t.b.recv(tag{1}, got);
    REQUIRE(send.wait_for(patience));
    CHECK(same(got, data));
    t.succeed(receive);
  });
}

TEST_CASE("T3: a synchronous send stays pending until a receive matches") {
  each_setup([](linked& t) {
    std::string got = blank(8);
    request send = t.ab.send_sync(tag{1}, pattern(8));
    const request other = t.b.recv(tag{2}, got);
    t.await_arrival(tag{1});
    t.spin();
    CHECK_FALSE(send.ended());
    t.succeed(t.b.recv(tag{1}, got));
    t.succeed(send);
  });
}

TEST_CASE("T3: a long synchronous send stays pending too, in fragments or by rendezvous") {
  for (const ucxx::config& chosen : {always_eager(), rendezvous_from(1000)}) {
    each_setup(chosen, [](linked& t) {
      std::string got = blank(300'000);
      request send = t.ab.send_sync(tag{1}, pattern(got.size()));
      // An early answer would arrive ahead of the end of this round trip.
      t.transfer(t.ab, t.b, 1);
      t.transfer(t.ba, t.a, 1);
      CHECK_FALSE(send.ended());
      t.succeed(t.b.recv(tag{1}, got));
      t.succeed(send);
    });
  }
}

TEST_CASE("T3: a probe is no receive, and does not end a synchronous send") {
  each_setup([](linked& t) {
    request send = t.ab.send_sync(tag{1}, {});
    t.await_arrival(tag{1});
    ucxx::message found = t.b.probe(tag{1}).value();
    t.transfer(t.ba, t.a, 1);  // An early answer would arrive ahead of it.
    CHECK_FALSE(send.ended());
    t.succeed(t.b.recv(found, {}));
    t.succeed(send);
  });
}

TEST_CASE("T5: an unpack error at the first or a later fragment fails the receive alone") {
  each_path([](linked& t, bool expected) {
    for (const std::size_t fails_at : {0UL, 30'000UL, 39'999UL}) {
      std::string got = blank(40'000);
      generic target{.bytes = got, .fails_at = fails_at};
      request receive = expected ? t.b.recv(tag{1}, target) : request();
      request send = t.ab.send_sync(tag{1}, pattern(got.size()));
      if (!expected) {
        t.await_arrival(tag{1});
        receive = t.b.recv(tag{1}, target);
      }
      CHECK(t.finish(receive) == generic::failure());
      t.succeed(send);
      CHECK(target.used_properly());
      t.transfer(t.ab, t.b, 100);
    }
  });
}

TEST_CASE("T5: an unpack error in a copy from the sender's mapped memory fails the receive alone") {
  ucxx::config chosen = rendezvous_from(1);
  chosen.rendezvous_scheme = scheme::mapped;
  each_setup(chosen, [](linked& t) {
    std::string got = blank(40'000);
    generic target{.bytes = got, .fails_at = 30'000};
    const ucxx::region source = t.a.allocate(got.size());
    request send = t.ab.send(tag{1}, source.bytes());
    CHECK(t.finish(t.b.recv(tag{1}, target)) == generic::failure());
    t.succeed(send);
    CHECK(target.used_properly());
    CHECK(t.b.counters().rendezvous_mapped == (t.how.maps ? 1 : 0));
  });
}

TEST_CASE("T5: a packer or an unpacker that fails to start is neither used nor finished") {
  struct unwilling : generic {
    static std::error_code start() { return failure(); }
  };
  each_setup([](linked& t) {
    std::string data = pattern(8);
    unwilling both{{.bytes = data}};
    CHECK(t.finish(t.ab.send(tag{1}, both)) == generic::failure());
    CHECK(t.finish(t.b.recv(tag{1}, both)) == generic::failure());
    CHECK((both.next == 0 && both.finishes == 0));
  });
}

TEST_CASE("T5: a pack error fails the send, and the receive too if the message had begun") {
  each_path([](linked& t, bool expected) {
    t.transfer(t.ab, t.b, 1);  // With a connection, an offer leaves as it is posted.
    for (const std::size_t fails_at : {0UL, 300'000UL}) {  // Beyond the first fragment of any transport.
      for (const bool sync : {false, true}) {
        CAPTURE(fails_at, sync);
        std::string data = pattern(310'000);
        std::string got = blank(data.size());
        generic source{.bytes = data, .fails_at = fails_at};
        request receive = expected ? t.b.recv(tag{1}, got) : request();
        const std::uint64_t offers = t.a.counters().sent_rendezvous;
        const request send = post(t.ab, sync, tag{1}, source);
        const bool begun = fails_at != 0 || t.a.counters().sent_rendezvous != offers;
        if (!expected && begun) t.await_arrival(tag{1});
        if (!expected) receive = t.b.recv(tag{1}, got);
        CHECK(t.finish(send) == generic::failure());
        CHECK(source.used_properly());
        t.transfer(t.ab, t.b, 100);
        if (!begun) receive.cancel();
        CHECK(t.finish(receive) == (begun ? errc::pack_failed : errc::canceled));
      }
    }
  });
}

TEST_CASE("T5: a packer may throw, and a canceled unpacker is finished") {
  struct thrower {
    static std::size_t size() { return 8; }
    static void pack(std::size_t /*offset*/, ucxx::mutable_bytes /*out*/) { throw std::logic_error("no"); }
  };
  each_setup([](linked& t) {
    CHECK(t.finish(t.ab.send(tag{1}, thrower{})) == errc::pack_failed);
    generic target;
    t.b.recv(tag{1}, target).cancel();
    CHECK(target.used_properly());
  });
}

TEST_CASE("T6: peek leaves a message queued, and probe takes it") {
  each_setup(rendezvous_from(1000), [](linked& t) {
    for (const std::size_t size : {10UL, 100'000UL}) {
      CHECK_FALSE((t.b.peek(ucxx::any_tag) || t.b.probe(ucxx::any_tag)));
      request send = t.ab.send(tag{0x111337}, pattern(size));
      t.await_arrival(tag{0x111337});
      CHECK_FALSE((t.b.peek(tag{0x1337}) || t.b.probe(tag{0x1337})));
      CHECK(t.b.peek({0x1337, 0xffff}).value().size == size);
      ucxx::message found = t.b.probe({0x1337, 0xffff}).value();
      CHECK((found.tag == tag{0x111337} && found.size == size && found.source == t.a.id()));

      std::string got = blank(size);
      const request rival = t.b.recv(ucxx::any_tag, got);
      if (t.how.rdma && size < 1000)
        t.until([&] { return send.ended(); });  // It may need an acknowledgement.
      t.spin();
      CHECK_FALSE(rival.ended());
      CHECK(send.ended() == (size < 1000));
      t.succeed(t.b.recv(found, got));
      t.succeed(send);
      CHECK(same(got, pattern(size)));
      CHECK(t.finish(t.b.recv(found, got)) == errc::invalid_argument);
    }
  });
}

TEST_CASE("T6: dropping a probed message discards it and ends its send") {
  each_path([](linked& t, bool sync) {
    const std::string data = pattern(600'000);
    request send = post(t.ab, sync, tag{1}, data);
    t.until([&] { return t.b.probe(tag{1}).has_value(); });
    t.succeed(send);
    t.transfer(t.ab, t.b, 100);
    CHECK_FALSE(t.b.peek(ucxx::any_tag));
    CHECK(t.b.counters().unexpected_bytes == 0);
  });
}

TEST_CASE("T7: synchronous rendezvous at many sizes and offsets") {
  each_setup(rendezvous_from(1000), [](linked& t) {
    const std::string data = pattern(65'536 + 128);
    for (std::size_t size = 1024, i = 0; size <= 65'536; size += 16UL * 63, ++i) {
      const std::string_view from = std::string_view(data).substr(16 * (i % 9), size);
      const std::size_t offset = 16 * (i / 9 % 9);
      std::string got = blank(offset + size + 16);
      request send = t.ab.send_sync(tag{1}, from);
      t.succeed(t.b.recv(tag{1}, std::span(got).subspan(offset, size)));
      t.succeed(send);
      CHECK(same(got, blank(offset).append(from).append(blank(16))));
    }
  });
}

TEST_CASE("T8: an iov of 20 pieces meets one whose pieces are null but the last") {
  each_path([](linked& t, bool forwards) {
    std::string data = pattern(30'000);
    std::string got = blank(data.size());
    std::array<std::span<char>, 20> even;
    std::array<std::span<char>, 20> sparse;
    for (std::size_t i = 0; i < even.size(); ++i)
      even[i] = std::span(forwards ? data : got).subspan(i * 1500, 1500);
    sparse.back() = forwards ? got : data;
    request send = t.ab.send(tag{1}, ucxx::iov{forwards ? even : sparse});
    t.succeed(t.b.recv(tag{1}, ucxx::iov{forwards ? sparse : even}));
    t.succeed(send);
    CHECK(same(got, data));
  });
}

TEST_CASE("T8: the fragments of an iov may be packed and unpacked from the back") {
  const std::string data = pattern(60);
  const std::vector<std::string> source{data.substr(0, 7), "", data.substr(7, 30), data.substr(37)};
  std::vector<std::string> got{blank(25), blank(25), blank(10)};
  const ucxx::iov from{source};
  const ucxx::iov to{got};
  for (const std::size_t offset : {45UL, 30UL, 15UL, 0UL}) {
    std::array<std::byte, 15> fragment{};
    from.pack(offset, fragment);
    to.unpack(offset, fragment);
  }
  CHECK(got[0] + got[1] + got[2] == data);
}

TEST_CASE("an iov can be sent again after its pieces have changed, and sending leaves it as it was") {
  each_setup([](linked& t) {
    std::vector<std::string> pieces(3);
    const ucxx::iov all{pieces};
    const auto before = std::bit_cast<std::array<std::byte, sizeof all>>(all);
    for (const std::size_t size : {0UL, 4UL, 100'000UL, 1UL}) {
      pieces = {pattern(size), "", "body"};
      std::string got = blank(size + 4);
      request send = t.ab.send(tag{1}, all);
      t.succeed(t.b.recv(tag{1}, got));
      t.succeed(send);
      CHECK(same(got, pattern(size) + "body"));
      CHECK(std::bit_cast<std::array<std::byte, sizeof all>>(all) == before);
    }
  });
}

TEST_CASE("a packer that throws as it is moved in fails its send") {
  struct immovable {
    immovable() = default;
    // NOLINTNEXTLINE(*-noexcept-move-*,*-exception-escape): that is the case under test
    immovable(immovable&& /*other*/) { throw 1; }
    static std::size_t size() { return 1; }
    static void pack(std::size_t /*offset*/, std::span<std::byte> /*out*/) {}
  };
  each_setup([](linked& t) { CHECK(t.finish(t.ab.send(tag{1}, immovable{})) == errc::pack_failed); });
}

TEST_CASE("T9: an operation runs in the caller's storage, or elsewhere while that is taken") {
  each_setup([](linked& t) {
    ucxx::operation_storage sending;
    ucxx::operation_storage receiving;
    for (const std::size_t size : {8UL, 300'000UL}) {
      std::array got{blank(size), blank(size)};
      std::vector<request> all;
      for (std::size_t i = 0; i < got.size(); ++i) {
        all.push_back(t.b.recv(tag{i}, got[i], {.storage = &receiving}));
        all.push_back(t.ab.send_sync(tag{i}, pattern(size, i), {.storage = &sending}));
        CHECK((sending.in_use() && receiving.in_use()));
      }
      t.succeed(all);
      all.clear();
      CHECK_FALSE((sending.in_use() || receiving.in_use()));
      CHECK((got == std::array{pattern(size, 0), pattern(size, 1)}));
    }
  });
}

TEST_CASE("T10: a message counts as one kind of send and as one kind of receive") {
  each_path([](linked& t, bool expected) {
    for (const bool sync : {false, true}) {
      const auto moved = counted(t, {.expected = expected, .sync = sync}, 2000);
      CHECK(moved(&count::sent_eager) + moved(&count::sent_eager_sync) + moved(&count::sent_rendezvous) == 1);
      std::uint64_t received = 0;
      for (const auto which :
           {&count::expected_eager, &count::expected_eager_sync, &count::expected_rendezvous,
            &count::unexpected_eager, &count::unexpected_eager_sync, &count::unexpected_rendezvous})
        received += moved(which);
      CHECK(received == 1);
    }
  });
}

TEST_CASE("T10: a short send that has to wait counts once, and an active message is no tagged send") {
  each_setup(rendezvous_from(1000), [](linked& t) {
    const std::size_t burst = sized(3000UL, 100);  // More than a ring holds.
    for (std::size_t i = 0; i < burst; ++i) t.ab.send(tag{1}, {}).detach();
    for (std::size_t i = 0; i < burst; ++i) t.succeed(t.b.recv(tag{1}, {}));
    t.b.on(ucxx::am_id{1}, [](auto&) {});
    for (const std::size_t size : {8UL, 2000UL}) t.succeed(t.ab.send(ucxx::am_id{1}, {}, pattern(size)));
    CHECK(t.a.counters().sent_eager == burst);
    CHECK(t.a.counters().sent_rendezvous == 0);
  });
}

TEST_CASE("T10: only the fragments that come before their receive count as unexpected") {
  ucxx::config chosen = always_eager();
  chosen.segment_size = 1024;
  each_setup(chosen, [](linked& t) {
    // On an RDMA port the segments cannot be set, and are 8 KiB at most.
    const std::size_t size = t.how.rdma ? 32'768 : 4096;
    run(t, {.expected = true}, size);
    CHECK(t.b.counters().unexpected_fragments == 0);
    request send = t.ab.send(tag{1}, pattern(size));
    t.transfer(t.ab, t.b, 1);
    const std::uint64_t early = t.b.counters().unexpected_fragments;
    CHECK((t.how.rdma ? early >= 3 : early == 3));
    t.succeed(send);
  });
}

TEST_CASE("T11: messages match in the order sent, whatever their protocols") {
  each_setup(rendezvous_from(30'000), [](linked& t) {
    for (const bool expected : {true, false}) {
      std::minstd_rand random(11);
      std::vector<std::string> data;
      std::vector<std::string> got(sized(100UL, 40), blank(50'000));
      std::vector<request> sends;
      std::vector<request> receives;
      const auto post_receives = [&] {
        for (std::string& each : got) receives.push_back(t.b.recv({0, 1UL << 32}, each));
      };
      if (expected) post_receives();
      for (std::size_t i = 0; i < got.size(); ++i) {
        data.push_back(pattern(std::array{0UL, 8UL, 2000UL, 20'000UL, 50'000UL}[random() % 5], i));
        sends.push_back(random() % 3 == 0 ? t.ab.send_sync(tag{i}, std::string(data[i]))
                                          : t.ab.send(tag{i}, std::string(data[i])));
      }
      if (!expected) {
        t.await_arrival(tag{got.size() - 1});
        post_receives();
      }
      for (std::size_t i = 0; i < got.size(); ++i) {
        const ucxx::completion done = t.succeed(receives[i]);
        CHECK(done.tag.value == i);
        CHECK(same(got[i].substr(0, done.size), data[i]));
      }
      t.succeed(sends);
    }
  });
}

namespace {

/// A burst of messages of one size, whose receives are alike but for one.
struct odd_burst {
  enum class oddity : std::uint8_t { none, short_buffer, other_tag, deadline, missing };
  static constexpr std::size_t count = 21;

  linked& t;
  oddity kind;
  std::size_t odd_one;
  std::size_t size;
  std::vector<std::string> got{count, blank(size)};
  std::vector<request> receives{count};
  request bystander{};

  static tag tag_of(std::size_t i) { return tag{i << 8 | i % 2}; }
  [[nodiscard]] bool is(oddity wanted, std::size_t i) const { return kind == wanted && i == odd_one; }

  void post_receive(std::size_t i) {
    if (is(oddity::other_tag, i)) bystander = t.b.recv(tag{2}, {});
    if (is(oddity::short_buffer, i)) got[i].pop_back();
    ucxx::options chosen;
    if (is(oddity::deadline, i)) chosen.deadline = std::chrono::steady_clock::now() + std::chrono::hours(1);
    receives[i] = t.b.recv({i % 2, 0xff}, got[i], chosen);
  }

  void check_receive(std::size_t i) {
    CHECK(t.finish(receives[i]) == (is(oddity::short_buffer, i) ? errc::truncated : std::error_code()));
    std::error_code failure;
    const ucxx::completion done = receives[i].wait(failure);
    CHECK((done.tag == tag_of(i) && done.size == size && done.source == t.a.id()));
    CHECK((failure || got[i] == pattern(size, i)));
  }

  void run() {
    CAPTURE(kind, size, odd_one);
    const std::uint64_t expected_before = t.b.counters().expected_eager;
    const std::size_t posted = kind == oddity::missing ? odd_one : count;
    for (std::size_t i = 0; i < posted; ++i) post_receive(i);
    std::vector<std::string> data(count);
    std::vector<request> sends(count);
    for (std::size_t i = 0; i < count; ++i) sends[i] = t.ab.send(tag_of(i), data[i] = pattern(size, i));
    if (posted < count) t.await_arrival(tag_of(count - 1));
    for (std::size_t i = posted; i < count; ++i) post_receive(i);

    for (std::size_t i = 0; i < count; ++i) check_receive(i);
    t.succeed(sends);
    CHECK(bystander.ended() == (kind != oddity::other_tag));
    CHECK(t.b.counters().expected_eager - expected_before == posted);
  }
};

}  // namespace

TEST_CASE("a burst of like messages is matched as if they had come one by one") {
  each_setup([](linked& t) {
    using enum odd_burst::oddity;
    t.transfer(t.ab, t.b, 1);
    std::size_t odd_one = 0;
    for (const auto kind : {none, short_buffer, other_tag, deadline, missing}) {
      for (const std::size_t size : {2UL, 8UL, 48UL}) {
        odd_one = (odd_one + 4) % odd_burst::count;
        odd_burst{t, kind, odd_one, size}.run();
      }
    }
  });
}

TEST_CASE("a receive from one peer passes over the messages of others") {
  each_setup([](linked& t) {
    if (t.how.alone) return;
    worker c(over(t.how));
    t.drive(c);
    const endpoint cb = c.connect(t.b.address());
    std::string got = blank(8);
    request posted = t.ba.recv(tag{1}, got);
    t.succeed(cb.send(tag{1}, pattern(8, 1)));
    t.await_arrival(tag{1});
    CHECK_FALSE(posted.ended());
    t.succeed(t.ab.send(tag{1}, pattern(8, 2)));
    CHECK(t.succeed(posted).source == t.a.id());

    t.succeed(t.ab.send(tag{1}, pattern(8, 3)));
    t.transfer(t.ab, t.b, 1);
    t.succeed(t.ba.recv(tag{1}, got));
    CHECK(got == pattern(8, 3));
    CHECK(t.succeed(t.b.recv(tag{1}, got)).source == c.id());
  });
}

TEST_CASE("reply_to reaches the source of a message, and no stranger") {
  each_setup<workers>(quick(), [](workers& t) {
    t.succeed(t.a_to_b().send(tag{1}, {}));
    const endpoint back = t.b.reply_to(t.succeed(t.b.recv(tag{1}, {})).source);
    CHECK(back.id() == t.a.id());
    t.transfer(back, t.a, 300'000);
    CHECK(thrown_by([&] { static_cast<void>(t.b.reply_to(ucxx::worker_id{1})); }).code == errc::unreachable);
  });
}

TEST_CASE("past the unexpected limit senders hold back, order is kept, and a later tag gets through") {
  ucxx::config chosen = always_eager();
  chosen.unexpected_limit = 16'384;
  each_setup(chosen, [](linked& t) {
    std::vector<request> sends;
    for (std::size_t i = 0; i < sized(200UL, 50); ++i) {
      sends.push_back(t.ab.send(tag{1}, pattern(1000, i)));
      // The answer comes behind any notice to hold back.
      t.transfer(t.ab, t.b, 0);
      t.transfer(t.ba, t.a, 0);
    }
    CHECK(t.b.counters().unexpected_bytes < 2UL * 16'384);
    CHECK_FALSE(sends.back().ended());
    t.transfer(t.ab, t.b, 100'000);

    std::string got = blank(1000);
    for (std::size_t i = 0; i < sends.size(); ++i) {
      t.succeed(t.b.recv(tag{1}, got));
      CHECK(same(got, pattern(1000, i)));
    }
    t.succeed(sends);
    t.transfer(t.ba, t.a, 0);
    CHECK(t.b.counters().unexpected_bytes == 0);
    check_eager(t, {}, 1000);
  });
}

TEST_CASE("a receive carries nothing over from an earlier one") {
  each_setup([](linked& t) {
    for (int round = 0; round < 3; ++round) {
      std::string got = blank(8);
      request filled = t.ba.recv(tag{5}, got);
      t.succeed(t.ab.send(tag{5}, pattern(8)));
      CHECK(t.finish(filled) == std::error_code());
      CHECK(got == pattern(8));
      filled = {};

      request canceled = t.ba.recv(tag{6}, got);
      CHECK_FALSE(canceled.ended());
      canceled.cancel();
      std::error_code outcome;
      const ucxx::completion result = canceled.wait(outcome);
      CHECK((outcome == errc::canceled && result.size == 0 && result.tag == tag{0}));
    }
  });
}

TEST_CASE("posted columns can be filled in a burst, out of order, in part, for a callback, or not at all") {
  each_setup([](linked& t) {
    constexpr std::size_t columns = 7;
    std::array<int, 3 * columns> matrix{};
    std::vector<request> receives;
    receives.reserve(columns);
    for (std::size_t column = 0; column < columns; ++column)
      receives.push_back(t.b.recv(tag{column}, ucxx::strided{&matrix[column], 3, columns}));
    bool called = false;
    std::move(receives[5]).then([&](std::error_code error, ucxx::completion) { called = !error; });
    receives[6].cancel();

    std::vector<request> sends;
    for (const int column : {0, 1, 2, 4, 3, 5}) {
      std::vector<int> values{column + 10, column + 20, column + 30};
      if (column == 2) values.pop_back();
      sends.push_back(t.ab.send(tag{column}, std::move(values)));
    }
    t.until([&] { return called; });
    for (std::size_t column = 0; column < 5; ++column)
      CHECK(receives[column].wait().size == (column == 2 ? 8U : 12U));
    CHECK(t.finish(receives[6]) == errc::canceled);
    CHECK(matrix ==
          std::array{10, 11, 12, 13, 14, 15, 0, 20, 21, 22, 23, 24, 25, 0, 30, 31, 0, 33, 34, 35, 0});
    for (request& each : sends) CHECK(t.finish(each) == std::error_code());
  });
}
