// Connecting and disconnecting: the W rows, with each kind of traffic and address, paired and unpaired.
#include <ucxx/address/codec.hpp>

#include "support/harness.hpp"

using namespace support;
using ucxx::am_id;
using ucxx::errc;
using ucxx::request;
using ucxx::tag;

namespace {

enum class traffic : std::uint8_t { tags, stream, puts, atomics };

struct variant {
  ucxx::address_version version = ucxx::address_v1;
  bool unified = false;
  bool paired = true;
  traffic kind = traffic::tags;

  [[nodiscard]] ucxx::config applied_to(ucxx::config chosen) const {
    chosen.address_version = version;
    chosen.unified_mode = unified;
    return chosen;
  }
};

/// Any two of the three choices meet in all their values.
constexpr std::array<variant, 4> variants{{{ucxx::address_v1, false, true},
                                           {ucxx::address_v2, false, false},
                                           {ucxx::address_v1, true, false},
                                           {ucxx::address_v2, true, true}}};

/// In the virtual machine only two, which have each value of each choice.
std::vector<variant> address_variants() {
  if (emulated()) return {variants[1], {ucxx::address_v1, true, true}};
  return {variants.begin(), variants.end()};
}

/// In the virtual machine, each variant with one kind of traffic.
void each_variant(const ucxx::config& chosen, const std::function<void(workers&, variant)>& test) {
  for (std::size_t i = 0; i < variants.size(); ++i) {
    variant v = variants[i];
    for (const traffic kind : {traffic::tags, traffic::stream, traffic::puts, traffic::atomics}) {
      if (emulated() && kind != static_cast<traffic>(i)) continue;
      v.kind = kind;
      CAPTURE(v.version, v.unified, v.paired, kind);
      each_setup<workers>(v.applied_to(chosen), [&](workers& t) { test(t, v); });
    }
  }
}

/// A new endpoint with messages posted on it. The receiver has done nothing for them yet.
class channel {
 public:
  channel(worker& from, worker& to, variant v, std::size_t count, std::size_t size)
      : from_(from), to_(to), how_(v), count_(count), size_(size), data_(pattern(count * size, id_)) {
    out = from.connect(to.address(), {true, v.paired});
    if (v.paired && &from == &to) in_ = to.connect(from.address(), {.no_loopback = true});
    if (v.kind == traffic::stream && !v.paired) out->send(am_id{id_}, {}, {}, {.reply = true}).detach();
    std::optional<ucxx::remote_region> remote;
    if (v.kind >= traffic::puts) {
      region_ = v.kind == traffic::puts ? to.expose(got_) : to.expose(std::span(&counter_, 1));
      remote.emplace(out->attach(region_.key()));
    }
    for (std::size_t i = 0; i < count; ++i) {
      const std::string_view part(data_.data() + i * size, size);
      switch (v.kind) {
        case traffic::tags: out->send(tag{id_}, part).detach(); break;
        case traffic::stream: out->write(part).detach(); break;
        case traffic::puts: remote->put(i * size, part).detach(); break;
        case traffic::atomics: remote->add(0, std::uint64_t{1}).detach(); break;
      }
    }
  }

  /// Receives them all, and waits until the sender has no more use for their bytes.
  void check(const driver& t) {
    if (how_.kind == traffic::tags) {
      for (std::size_t i = 0; i < count_; ++i) {
        const request receive = to_.recv(tag{id_}, std::span(got_.data() + i * size_, size_));
        if (!receive.ended()) t.until([&] { return receive.ended(); });
      }
    }
    if (how_.kind == traffic::stream) t.succeed(reader(t).read(got_));
    t.succeed(from_.flush());
    CHECK((how_.kind == traffic::atomics ? counter_ == count_ : same(got_, data_)));
  }

  std::optional<endpoint> out;

 private:
  const endpoint& reader(const driver& t) {
    if (!in_ && how_.paired) in_ = to_.connect(from_.address());
    if (!in_) to_.on(am_id{id_}, [this](auto& message) { in_ = message.reply(); });
    t.until([&] { return in_.has_value(); });
    return *in_;
  }

  static std::uint16_t next_id() {
    static std::uint16_t last = 0;
    return last = static_cast<std::uint16_t>(last % 64 + 1);
  }

  worker& from_;
  worker& to_;
  variant how_;
  std::uint16_t id_ = next_id();
  std::size_t count_;
  std::size_t size_;
  std::string data_;
  std::string got_ = blank(data_.size());
  std::uint64_t counter_ = 0;
  ucxx::region region_;
  std::optional<endpoint> in_;
};

/// Whether what is written to one endpoint comes out of the other.
void check_paired(const driver& t, const endpoint& from, const endpoint& to, std::size_t seed) {
  std::string got = blank(16);
  t.succeed(from.write(pattern(16, seed)));
  t.succeed(to.read(got));
  CHECK(got == pattern(16, seed));
}

/// Of the transport in the harness's stack that has that checksum.
unsigned priority_of(std::uint16_t checksum) {
#ifdef UCXX_TEST_VERBS
  if (checksum == ucxx::impl::name_checksum(ucxx::rc::name)) return ucxx::rc::attributes.priority;
#endif
  return checksum == ucxx::impl::name_checksum(ucxx::tcp::name) ? ucxx::tcp::attributes.priority : 0;
}

}  // namespace

TEST_CASE("W1: an address is small, and unpacks to the worker's id, name and interfaces") {
  using codec = ucxx::address_codec<ucxx::address_v2>;
  for (const variant& v : address_variants()) {
    ucxx::config chosen = v.applied_to(quick());
    chosen.address_debug_info = true;
    each_setup<workers>(chosen, [&](workers& t) {
      CHECK(t.a.address().size() <= 2048);
      CHECK(t.b.connect(t.a.address()).id() == t.a.id());
      if (v.unified) return;  // Only a worker with the same interfaces can complete it.
      const ucxx::worker_address found = codec::unpack(t.a.address());
      CHECK((found.id == t.a.id() && found.version == v.version));
      CHECK(found.name.ends_with(":" + std::to_string(::getpid())));
      REQUIRE_FALSE(found.interfaces.empty());
      for (const ucxx::interface_record& each : found.interfaces) {
        CHECK(each.attributes.priority == priority_of(each.checksum));
        CHECK(each.system_device == ucxx::unknown_system_device);
      }
    });
  }
}

TEST_CASE("W3, W12: one side connects and sends at once, and the other receives") {
  for (const ucxx::config& chosen : {quick(), rendezvous_from(1)}) {
    each_variant(chosen, [&](workers& t, variant v) {
      for (const std::size_t size : {1UL, 100'000UL}) channel(t.a, t.b, v, 3, size).check(t);
      if (v.kind == traffic::tags && chosen.rendezvous_threshold == 1)
        CHECK(t.a.counters().sent_rendezvous == 6);
    });
  }
}

TEST_CASE("W4: one worker connects to ten, itself among them") {
  for (std::size_t i = 0; i < variants.size(); ++i) {
    variant v = variants[i];
    v.kind = static_cast<traffic>(i);
    for (const setup& how : possible_setups()) {
      CAPTURE(i, how.name);
      ucxx::config chosen = over(how, v.applied_to(quick()));
      chosen.transports += ",self";
      std::deque<worker> all;
      std::deque<channel> channels;
      driver t;
      while (all.size() < (how.alone ? 1 : sized(10UL, i == 0 ? 10 : 2))) {
        t.drive(all.emplace_back(chosen));
        channels.emplace_back(all.front(), all.back(), v, 4, 100);
      }
      for (channel& each : channels) each.check(t);
    }
  }
}

TEST_CASE("W4: ten endpoints to one peer are all usable") {
  each_variant(quick(), [](workers& t, variant v) {
    std::deque<channel> channels;
    while (channels.size() < 10) channels.emplace_back(t.a, t.b, v, 4, 100);
    for (channel& each : channels) {
      each.check(t);
      t.transfer(*each.out, t.b, 8);
      each.out->close().detach();  // The others must stay open.
    }
  });
}

TEST_CASE("W5: connect, send and disconnect, over and over") {
  each_setup<workers>(quick(), [](workers& t) {
    for (int round = 0; round < sized(30, 2); ++round)
      channel(t.a, t.b, {}, sized(10'000UL, 500), 8).check(t);
  });
  for (variant v : address_variants()) {
    each_setup<workers>(v.applied_to(quick()), [&](workers& t) {
      // Streams come first, while both sides have made equally many endpoints.
      for (const traffic kind : {traffic::stream, traffic::tags, traffic::puts, traffic::atomics}) {
        v.kind = kind;
        for (int round = 0; round < sized(250, 4); ++round) channel(t.a, t.b, v, 1, 8).check(t);
      }
    });
  }
}

TEST_CASE("W5: endpoints that come and go leave nothing behind, and spare one that stays") {
  each_setup(patient(), [](linked& t) {
    t.succeed(t.ab.write(pattern(16, 1001)));  // No later endpoint may read it.
    for (std::size_t round = 0; round < sized(1000UL, 10); ++round) {
      const endpoint ab = t.a_to_b();
      check_paired(t, ab, t.b_to_a(), round);
    }
    std::string got = blank(16);
    t.succeed(t.ba.read(got));
    CHECK(got == pattern(16, 1001));
    check_paired(t, t.ba, t.ab, 1);
    const auto& kept = ucxx::impl::worker_access::engine_of(t.a).peers.find(t.b.id())->endpoints;
    // Its own, the one for replies, and where the worker is alone, `ba`.
    t.until([&] { return kept.size() == (t.how.alone ? 3U : 2U); });
  });
}

TEST_CASE("W6: disconnecting with no traffic needs nothing of the peer, whichever worker goes first") {
  for (const variant& v : address_variants()) {
    for (const bool a_first : {true, false}) {
      each_setup<workers>(v.applied_to(patient()), [&](workers& t) {
        const auto start = now();
        static_cast<void>(t.a_to_b(v.paired));
        // A close waits until the end of its stream has left, and so for a connection.
        if (!t.how.rdma) t.a_to_b(v.paired).close().wait();
        (a_first ? t.first : t.second).reset();
        (a_first ? t.second : t.first).reset();
        CHECK(now() - start < patience);
      });
    }
  }
}

TEST_CASE("W6: a worker does not linger for a peer that it never dialed") {
  each_setup<workers>(patient(), [](workers& t) {
    const auto start = now();
    static_cast<void>(t.a_to_b());
    t.first.reset();
    CHECK(now() - start < patience);
  });
}

TEST_CASE("W7: all that was sent before a disconnect is received after it") {
  for (const bool zero_copy : {true, false}) {
    ucxx::config chosen = quick();
    chosen.zcopy_threshold = zero_copy ? 0 : ucxx::threshold::infinite;
    each_variant(chosen, [](workers& t, variant v) {
      for (const std::size_t count : {1UL, sized(100UL, 5), sized(200UL, 40)}) {
        channel sent(t.a, t.b, v, count, 8000);
        sent.out.reset();
        t.spin();
        sent.check(t);
      }
    });
  }
}

TEST_CASE("W8: a peer replies after the first side has disconnected") {
  for (const variant& v : address_variants()) {
    for (const bool made_before : {true, false}) {
      each_setup<workers>(v.applied_to(patient()), [&](workers& t) {
        std::optional<endpoint> ab = t.a_to_b(v.paired);
        std::optional<endpoint> ba;
        if (made_before) ba = t.b_to_a(v.paired);
        t.transfer(*ab, t.b, 100);
        t.succeed(ab->close());
        ab.reset();
        t.spin();
        if (!made_before) ba = t.b_to_a(v.paired);
        for (const std::size_t size : {8UL, 300'000UL}) t.transfer(*ba, t.a, size);
        t.succeed(ba->close());
      });
    }
  }
}

TEST_CASE("W8: an endpoint made after its pair has closed can still write to it") {
  each_setup<workers>(patient(), [](workers& t) {
    const endpoint ab = t.a_to_b();
    t.succeed(ab.close());
    t.transfer(t.a_to_b(false), t.b, 1);  // It arrives behind the end of the stream.
    check_paired(t, t.b_to_a(), ab, 1);
  });
}

TEST_CASE("W9: a close with a thousand sends pending ends before any receive, and loses none") {
  // A rendezvous could not end before its receive.
  each_variant(patient(always_eager()), [](workers& t, variant v) {
    channel sent(t.a, t.b, v, sized(1000UL, 100), 8000);
    std::vector<std::error_code> outcomes;
    sent.out->close().then([&](std::error_code error, ucxx::completion) { outcomes.push_back(error); });
    t.until([&] { return !outcomes.empty(); });
    sent.check(t);
    CHECK(outcomes == std::vector<std::error_code>(1));
  });
}

TEST_CASE("W9: a close ends only after the sends before it") {
  each_setup(patient(always_eager()), [](linked& t) {
    const std::string data = pattern(8000);
    std::vector<request> sends(sized(1000UL, 100));
    for (request& each : sends) each = t.ab.send(tag{1}, data);
    t.succeed(t.ab.close());
    CHECK(std::ranges::all_of(sends, &request::ended));
    t.succeed(sends);
    std::string got = data;
    for (std::size_t taken = 0; taken < sends.size(); ++taken) t.succeed(t.b.recv(tag{1}, got));
  });
}

TEST_CASE("W10: both sides connect at once, and their n-th endpoints pair up") {
  for (const variant& v : address_variants()) {
    each_setup<workers>(v.applied_to(quick()), [&](workers& t) {
      std::vector<std::array<endpoint, 2>> pairs;
      for (std::size_t i = 0; i < sized(40UL, 10); ++i) {
        if (!v.paired) static_cast<void>(t.a_to_b(false));  // It takes no turn.
        pairs.push_back({t.a_to_b(), t.b_to_a()});
        for (std::size_t side = 0; side < 2; ++side) pairs[i][side].write(pattern(16, 2 * i + side)).detach();
      }
      std::string got = blank(16);
      for (std::size_t i = 2 * pairs.size(); i-- > 0;) {
        t.succeed(pairs[i / 2][1 - i % 2].read(got));
        CHECK(got == pattern(16, i));
      }
    });
  }
}

TEST_CASE("W10, T11: messages keep their order when the two sides' dials cross") {
  each_setup(always_eager(), [](linked& t) {
    if (t.how.alone) return;
    const std::size_t count = sized(3000UL, 100);  // More than a ring holds.
    for (std::size_t i = 0; i < count; ++i) {
      t.ab.send(tag{i}, {}).detach();
      t.ba.send(tag{i}, {}).detach();
      if (i == count / 2) t.a.progress();
    }
    for (worker* each : {&t.b, &t.a}) {
      for (std::size_t i = 0; i < count; ++i)
        REQUIRE(t.succeed(each->recv(ucxx::any_tag, {})).tag.value == i);
    }
  });
}

TEST_CASE("W11: a worker's endpoints to itself each read their own stream, or pair up without loopback") {
  for (const variant& v : address_variants()) {
    for (const setup& how : possible_setups()) {
      ucxx::config chosen = over(how, v.applied_to(quick()));
      if (!how.maps) chosen.transports += ",self";
      worker own(chosen);
      driver t;
      t.drive(own);
      for (const bool no_loopback : {false, true}) {
        for (const bool progress : {false, true}) {
          CAPTURE(how.name, no_loopback, progress);
          const endpoint one = own.connect(own.address(), {.no_loopback = no_loopback});
          t.succeed(one.write(pattern(8)));
          if (progress) t.spin();
          const endpoint two = own.connect(own.address(), {.no_loopback = no_loopback});
          const std::array readers = no_loopback ? std::array{two, one} : std::array{one, two};
          check_paired(t, two, readers[1], 1);
          std::string got = blank(8);
          t.succeed(readers[0].read(got));
          CHECK(got == pattern(8));
        }
      }
    }
  }
}

TEST_CASE("W12: an endpoint finds the bytes that arrived before it was made") {
  each_setup<workers>(quick(), [](workers& t) {
    const endpoint ab = t.a_to_b();
    t.succeed(ab.write(pattern(16)));
    t.transfer(ab, t.b, 1);  // It arrives behind them.
    std::string got = blank(16);
    t.succeed(t.b_to_a().read(got));
    CHECK(got == pattern(16));
  });
}

TEST_CASE("W12: an endpoint made after its pair has closed finds the stream ended") {
  each_setup<workers>(patient(), [](workers& t) {
    const endpoint ab = t.a_to_b();
    t.succeed(ab.close());
    t.spin();
    std::string got = blank(1);
    CHECK(t.finish(t.b_to_a().read(got)) == errc::end_of_stream);
    const endpoint next = t.a_to_b();
    check_paired(t, next, t.b_to_a(), 1);
  });
}

TEST_CASE("W17: peers with different processes per node, or address versions, agree on the lane") {
  for (const variant& v : address_variants()) {
    ucxx::config crowded = v.applied_to(quick());
    crowded.processes_per_node = 128;
    ucxx::config other = v.applied_to(quick());
    if (!v.paired)
      other.address_version = v.version == ucxx::address_v1 ? ucxx::address_v2 : ucxx::address_v1;
    for (const setup& how : possible_setups()) {
      CAPTURE(how.name, v.version, v.unified);
      linked t(how, crowded, other);
      const auto lane = [](const endpoint& peer) {
        const std::string text = peer.describe();
        return text.substr(text.find("lane: "), text.find(" (") - text.find("lane: "));
      };
      CHECK(lane(t.ab) == lane(t.ba));
      for (const std::size_t size : {1UL, 100'000UL, sized(1'000'000UL, 300'000)}) {
        t.transfer(t.ab, t.b, size);
        t.transfer(t.ba, t.a, size);
      }
    }
  }
}

TEST_CASE("W20: peers with different segment sizes exchange eager messages") {
  for (const variant& v : address_variants()) {
    for (const std::size_t size_at_a : {1024UL, 5000UL, 16'384UL}) {
      std::array chosen{v.applied_to(always_eager()), v.applied_to(always_eager())};
      chosen[0].segment_size = size_at_a;
      chosen[1].segment_size = 1024 + 16'384 - size_at_a;
      for (const setup& how : possible_setups()) {
        CAPTURE(how.name, v.version, v.unified, size_at_a);
        linked t(how, chosen[0], chosen[1]);
        for (const std::size_t size : {1023UL, 1025UL, 5001UL, 16'384UL, 50'000UL}) {
          t.transfer(t.ab, t.b, size);
          t.transfer(t.ba, t.a, size);
        }
        CHECK(t.a.counters().sent_rendezvous + t.b.counters().sent_rendezvous == 0);
      }
    }
  }
}
