// Choosing lanes and rails, and striping over them.
#include "rails/pair.hpp"

using namespace support;
using namespace rail_tests;

namespace {

ucxx::config by(ucxx::rendezvous_scheme scheme) {
  ucxx::config chosen = on("connected", rendezvous_from(1000));
  chosen.rendezvous_scheme = scheme;
  return chosen;
}

ucxx::config expecting(unsigned endpoints, const char* transports, bool unified = false) {
  ucxx::config chosen = on(transports);
  chosen.expected_endpoints = endpoints;
  chosen.unified_mode = unified;
  return chosen;
}

std::size_t carried(const two& t, std::size_t index) {
  const card& at_a = two::adapter(t.a).cards[index];
  return at_a.frame_bytes + at_a.access_bytes + two::adapter(t.b).cards[index].access_bytes;
}

constexpr std::size_t rails_among(std::initializer_list<ucxx::impl::rail_candidate> offered,
                                  std::size_t limit) {
  return ucxx::impl::choose_rails(*offered.begin(), {offered.begin(), offered.size()}, limit).size();
}

constexpr ucxx::impl::rail_candidate wire(std::size_t index, double bandwidth, unsigned paths = 1) {
  return {{index, bandwidth, paths}, {index, bandwidth, paths}};
}

static_assert(rails_among({wire(0, 8e9), wire(1, 2e9), wire(2, 1.9e9)}, 4) == 2,
              "a quarter of the best is the least");
static_assert(rails_among({wire(0, 8e9), wire(1, 8e9), wire(2, 8e9)}, 2) == 2);

constexpr std::size_t second_among(std::initializer_list<ucxx::impl::rail_candidate> offered) {
  return ucxx::impl::choose_rails(*offered.begin(), {offered.begin(), offered.size()}, 2)[1].candidate;
}

static_assert(second_among({wire(0, 8e9), wire(1, 8e9), {{2, 8e9}, {2, 8e9}, 0, 1}}) == 2,
              "priority breaks a tie");
static_assert(second_among({wire(0, 8e9), wire(1, 8e9), {{2, 4e9}, {2, 4e9}, 0, 1}}) == 1, "and no more");

/// As capable as `datagram` and faster, but it does not scale.
struct brisk_model : datagram_model {
  static constexpr std::string_view name = "brisk";
  static constexpr ucxx::interface_attributes attributes{.overhead = 64e-9,
                                                         .bandwidth = 8e9,
                                                         .latency = 1e-6,
                                                         .flags = ucxx::capability::messages,
                                                         .segment_size = 4096};
  static constexpr std::size_t max_endpoints = 256;
};

/// It is on the first card only.
struct brisk : basic_fabric<brisk_model> {
  using basic_fabric::basic_fabric;
  [[nodiscard]] std::span<const ucxx::interface_address> interfaces() const noexcept {
    return basic_fabric::interfaces().first(1);
  }
};

std::string unified_choice(std::size_t cards, unsigned endpoints) {
  next_cards.assign(cards, {});
  return ucxx::worker<brisk, datagram>(expecting(endpoints, "all", true)).describe();
}

namespace frames = ucxx::impl::wire;

void forge(connected::connection& at, std::uint8_t id, ucxx::const_bytes body) {
  at.inbox.emplace_back(id, std::vector(body.begin(), body.end()));
}

}  // namespace

TEST_CASE("T2 on two lanes: every protocol divides a long message by bandwidth") {
  using enum ucxx::rendezvous_scheme;
  for (const ucxx::config& chosen : {on("connected", always_eager()), by(messages), by(get), by(put)}) {
    two t(chosen, {{.bandwidth = 6e9}, {.bandwidth = 2e9}});
    t.warm_up();
    t.transfer(t.ab, t.b, 4000000);
    CHECK(carried(t, 0) / 100000 == 30);
    CHECK(carried(t, 1) + 50000 > 1000000);
    CHECK(carried(t, 1) - 50000 < 1000000);
    const bool is_offloaded = chosen.rendezvous_scheme == get || chosen.rendezvous_scheme == put;
    CHECK((two::adapter(t.a).cards[0].frame_bytes < 1000) == is_offloaded);
    CHECK(contains(t.ab.describe(), "rail: interface 1"));
    for (const std::size_t size : {1U, 999U, 1000U, 8192U, 16384U, 16385U, 32768U, 1148544U})
      t.transfer(t.ba, t.a, size);
    CHECK(two::adapter(t.a).locked() + two::adapter(t.b).locked() == 0);
  }
}

TEST_CASE("a measured bandwidth does not change the shares of the rails") {
  ucxx::config chosen = on("connected", always_eager());
  chosen.link_costs = "connected.bandwidth=1MBs";
  for (const double at_peer : {50e9, 1e9}) {
    two t(chosen, chosen, {{.bandwidth = 50e9}, {.bandwidth = 50e9}},
          {{.bandwidth = at_peer}, {.bandwidth = at_peer}});
    t.warm_up();
    t.transfer(t.ab, t.b, 1000000);
    CHECK(carried(t, 1) > 450000);
    CHECK(carried(t, 1) < 550000);
  }
}

TEST_CASE("T2 on two lanes: unexpected, synchronous, truncated and active messages") {
  using enum ucxx::rendezvous_scheme;
  for (const ucxx::config& chosen :
       {on("connected"), on("connected", always_eager()), by(automatic), by(messages), by(get), by(put)}) {
    two t(chosen);
    t.warm_up();
    const std::string data = pattern(300001);
    for (const std::size_t room : {data.size(), data.size() - 1}) {
      std::string got = blank(room);
      ucxx::request send = t.ab.send_sync(ucxx::tag{3}, data);
      t.spin();
      CHECK(!send.ended());
      const std::error_code error = t.finish(t.b.recv(ucxx::tag{3}, got));
      CHECK((room == data.size() ? !error && same(got, data) : error == ucxx::errc::truncated));
      t.succeed(send);
    }
    std::optional<stack::active_message> kept;
    t.b.on(ucxx::am_id{1}, [&](auto& message) { kept = message.keep(); });
    ucxx::request send = t.ab.send(ucxx::am_id{1}, std::string("head"), data);
    t.until([&] { return kept.has_value(); });
    std::string got = blank(data.size());
    t.succeed(kept->receive(got));
    t.succeed(send);
    CHECK(same(got, data));
    CHECK(carried(t, 1) > data.size() * 9 / 10);
    CHECK(two::adapter(t.a).locked() + two::adapter(t.b).locked() == 0);
  }
}

TEST_CASE("a long message does not overtake a short one while a striped stream waits for credit") {
  // Which rail is next in turn depends on what the lane has carried.
  const std::size_t before = GENERATE(1U, 8192U);
  // After a first write of this much, the credit ends with a whole fragment, which leaves the run open.
  constexpr std::size_t odd_bytes =
      ucxx::impl::stream_state::window % (connected::attributes.segment_size - ucxx::impl::peer::header_room);
  for (const std::size_t lead : {0UL, odd_bytes}) {
    two t(on("connected", always_eager()));
    t.warm_up();
    t.transfer(t.ab, t.b, before);
    two::adapter(t.a).cards[0].stalled = true;
    const std::string stream = pattern(1500000);
    t.succeed(t.ab.write(stream.substr(0, lead)));
    ucxx::request write = t.ab.write(stream.substr(lead));
    t.until([&] { return t.b.counters().unexpected_bytes >= ucxx::impl::stream_state::window; });
    t.spin();
    CHECK(ucxx::impl::worker_access::engine_of(t.a).peers.find(t.b.id())->in_run == (lead != 0));

    two::adapter(t.b).cards[0].stalled = true;
    const std::string data = pattern(40000);
    t.succeed(t.ab.send(ucxx::tag{2}, std::string("short")));
    ucxx::request send = t.ab.send(ucxx::tag{2}, data);
    t.spin();
    two::adapter(t.a).cards[0].stalled = two::adapter(t.b).cards[0].stalled = false;
    std::string got = blank(stream.size());
    CHECK(t.succeed(t.b.recv(ucxx::tag{2}, got)).size == 5);
    CHECK(t.succeed(t.b.recv(ucxx::tag{2}, got)).size == data.size());
    t.succeed(t.ba.read(got));
    CHECK(same(got, stream));
  }
}

TEST_CASE("T11: a rail that lags holds back what was sent after its fragments, and nothing is reordered") {
  two t(on("connected", always_eager()));
  t.warm_up();
  two::adapter(t.b).cards[1].stalled = true;
  const std::vector<std::size_t> sizes{40000, 5, 30000, 0, 9000};
  std::vector<std::string> data;
  std::vector<std::string> got(sizes.size(), blank(40000));
  std::vector<ucxx::request> sends;
  std::vector<ucxx::request> receives;
  data.reserve(sizes.size());
  for (const std::size_t size : sizes) {
    sends.push_back(t.ab.send(ucxx::tag{2}, data.emplace_back(pattern(size, size))));
    receives.push_back(t.b.recv(ucxx::tag{2}, got[receives.size()]));
  }
  t.succeed(sends);
  t.spin();
  CHECK(std::ranges::none_of(receives, &ucxx::request::ended));
  CHECK(t.b.counters().unexpected_bytes != 0);

  two::adapter(t.b).cards[1].stalled = false;
  for (std::size_t index = 0; index < sizes.size(); ++index) {
    CHECK(t.succeed(receives[index]).size == sizes[index]);
    CHECK(same(got[index].substr(0, sizes[index]), data[index]));
  }
  CHECK(t.b.counters().unexpected_bytes == 0);
}

TEST_CASE("streams and active messages are striped too, and UCXX_MAX_EAGER_RAILS=1 stops that") {
  for (const unsigned rails : {1U, 2U}) {
    ucxx::config chosen = on("connected", always_eager());
    chosen.max_eager_rails = rails;
    two t(chosen);
    t.warm_up();
    const std::string data = pattern(3000000);
    std::string handled;
    std::string read = blank(data.size());
    t.b.on(ucxx::am_id{1}, [&](auto& message) { handled = text_of(message.data()); });
    ucxx::request write = t.ab.write(data);
    ucxx::request send = t.ab.send(ucxx::am_id{1}, std::string("head"), data);
    t.succeed(t.ba.read(read));
    t.until([&] { return !handled.empty(); });
    CHECK(same(read, data));
    CHECK(same(handled, data));
    CHECK((carried(t, 1) > data.size() * 9 / 10) == (rails == 2));
  }
}

TEST_CASE("a device with several paths has a connection for each") {
  ucxx::config chosen = by(ucxx::rendezvous_scheme::get);
  chosen.max_rendezvous_rails = 4;
  two t(chosen, {{.paths = 3}});
  t.warm_up();
  t.transfer(t.ab, t.b, 1000000);
  CHECK(contains(t.ab.describe(), "interface 0, path 2"));
  CHECK(!contains(t.ab.describe(), "path 3"));
}

TEST_CASE("a rail that leads nowhere costs no message, but one that is lost in use fails the peer") {
  two dead(on("connected"), {{}, {.dead = true}});
  dead.warm_up();
  dead.transfer(dead.ab, dead.b, 1000000);
  CHECK(carried(dead, 1) == 0);
  CHECK(two::adapter(dead.a).connections.size() == 1);

  two t(on("connected", always_eager()));
  t.warm_up();
  two::adapter(t.b).cards[1].stalled = true;
  const std::string data = pattern(1000000);
  std::string got = blank(data.size());
  ucxx::request receive = t.b.recv(ucxx::tag{1}, got);
  ucxx::request send = t.ab.send(ucxx::tag{1}, data);
  t.spin();
  connected::cut(two::adapter(t.a).connections.back());
  CHECK(t.finish(send) == ucxx::errc::peer_lost);
  CHECK(t.finish(receive) == ucxx::errc::peer_lost);
  CHECK(t.b.counters().unexpected_bytes == 0);
}

TEST_CASE("a peer that repeats a stripe, or sends a frame before it has a lane, is lost") {
  for (const bool on_lane : {true, false}) {
    two t;
    t.warm_up();
    ucxx::request receive = t.ba.recv(ucxx::tag{1}, {});
    std::list<connected::connection>& links = two::adapter(t.b).connections;
    for (int copy = 0; copy < 2; ++copy)
      forge(on_lane ? links.front() : links.back(), frames::stripe,
            frames::bytes_of(frames::stripe_header{}));
    CHECK(t.finish(receive) == ucxx::errc::peer_lost);
  }

  stack dialer(on("connected"));
  stack owner(on("connected"));
  std::string got = blank(100);
  const ucxx::request receive = owner.recv(ucxx::tag{1}, got);
  ucxx::remote_interface far_end;
  far_end.id = owner.id();
  far_end.auxiliary = true;
  const connected::connection& rail = two::adapter(dialer).connect(far_end);
  forge(*rail.far_end, frames::rts, frames::bytes_of(frames::rts_header{1, 1, 1, 0, got.size(), {}}));
  owner.progress();
  CHECK(rail.lost);
  CHECK(!receive.ended());
}

TEST_CASE("an offer that is read after its rail was lost is not taken") {
  two t(on("connected", always_eager()), {{}});
  t.warm_up();
  ucxx::remote_interface far_end;
  far_end.id = t.b.id();
  far_end.auxiliary = true;
  connected::connection& rail = *two::adapter(t.a).connect(far_end).far_end;
  t.b.progress();
  static_cast<ucxx::impl::link*>(rail.owner)->spent = true;
  forge(rail, frames::rail_offer, frames::bytes_of(frames::rail_header{8000000000, 0, 1}));
  t.b.progress();
  CHECK(!contains(t.ba.describe(), "rail:"));
}

TEST_CASE("a peer that is lost under an adapter's rendezvous leaves nothing registered or in flight") {
  for (const auto scheme : {ucxx::rendezvous_scheme::get, ucxx::rendezvous_scheme::put}) {
    two t(by(scheme));
    t.warm_up();
    const std::string data = pattern(4000000);
    std::string got = blank(data.size());
    ucxx::request receive = t.b.recv(ucxx::tag{1}, got);
    ucxx::request send = t.ab.send(ucxx::tag{1}, data);
    t.until([&] { return carried(t, 1) > 100000; });
    receive.cancel();
    connected::cut(two::adapter(t.a).connections.back());
    CHECK(t.finish(send) == ucxx::errc::peer_lost);
    CHECK(t.finish(receive) == ucxx::errc::peer_lost);
    for (const stack* each : {&t.a, &t.b}) {
      CHECK(two::adapter(*each).locked() == 0);
      CHECK(two::adapter(*each).connections.empty());
    }
  }
}

TEST_CASE("W18: an endpoint that only waits learns of its peer's end, whatever its lane") {
  for (const unsigned count : {1U, 257U}) {
    for (const bool has_rails : {false, true}) {
      stack waiter = with_cards({{}, {}}, expecting(count, "connected,datagram"));
      std::optional<stack> other(expecting(count, "connected,datagram"));
      driver both;
      both.drive(waiter);
      both.drive(other);
      const stack::endpoint to = waiter.connect(other->address());
      if (has_rails) {
        std::string data = pattern(100000);
        ucxx::request receive = other->recv(ucxx::tag{1}, data);
        both.succeed(to.send(ucxx::tag{1}, pattern(data.size())));
        both.succeed(receive);
        both.until([&] { return contains(to.describe(), "rail:"); });
      }
      const ucxx::request receive = to.recv(ucxx::tag{2}, {});
      both.spin();
      CHECK(!receive.ended());
      other.reset();
      CHECK(both.finish(receive) == ucxx::errc::peer_lost);
    }
  }
}

TEST_CASE("a worker of wire version 1 is offered no rail") {
  two t;
  ucxx::worker_address fields = ucxx::impl::unpack_worker_address(t.b.address(), {});
  fields.wire_version = 1;
  const auto older = ucxx::impl::pack_worker_address(fields);
  stack c = with_cards({{}, {}}, on("connected", always_eager()));
  t.drive(c);
  t.transfer(c.connect({older.data(), older.size()}), t.b, 1000000);
  CHECK(two::adapter(c).connections.size() == 1);
}

TEST_CASE("W13: above a transport's limit a scalable one is chosen, if there is one") {
  for (const unsigned count : {1U, 255U, 256U, 257U}) {
    two both(expecting(count, "connected,datagram"));
    both.transfer(both.ab, both.b, 100000);
    CHECK(contains(both.ab.describe(), count > 256 ? "lane: datagram" : "lane: connected"));
    CHECK(contains(both.ab.describe(), "UCXX_NUM_EPS") == (count > 256));
    const two alone(expecting(count, "connected"));
    CHECK(contains(alone.ab.describe(), "lane: connected"));
  }
}

TEST_CASE("W14: unified mode opens no transport that another outdoes, unless that one does not scale") {
  CHECK(contains(two(expecting(1, "connected,datagram")).a.describe(), "datagram: in use"));
  for (const unsigned count : {256U, 257U}) {
    two t(expecting(count, "connected,datagram", true));
    t.transfer(t.ab, t.b, 100000);
    CHECK(contains(t.a.describe(), count > 256 ? "datagram: in use" : "datagram: absent, in unified mode"));
    CHECK(contains(t.a.describe(), "connected: in use"));
  }
}

TEST_CASE("W14: unified mode keeps a slower transport that is on another device") {
  const std::string text = with_cards({{}}, expecting(1, "shm,datagram", true)).describe();
  CHECK((contains(text, "shm: in use") && contains(text, "datagram: in use")));
}

TEST_CASE("W14: of two transports that are equally capable, the endpoint count decides which is opened") {
  CHECK(contains(unified_choice(1, 256), "datagram: absent, in unified mode"));
  CHECK(contains(unified_choice(1, 257), "brisk: absent, in unified mode"));
}

TEST_CASE("W14: unified mode keeps a transport that is outdone on only one of its devices") {
  CHECK(contains(unified_choice(2, 1), "datagram: in use"));
}

TEST_CASE("W17: peers agree on the lane when a v2 address makes two speeds look alike") {
  ucxx::config chosen = on("connected");
  chosen.address_version = ucxx::address_v2;
  two t(chosen, chosen, {{.bandwidth = 4.3e9}, {.bandwidth = 4.5e9}}, {{}, {}});
  for (const stack::endpoint& each : {t.ab, t.ba}) CHECK(contains(each.describe(), "lane: connected"));
  const auto& lanes = two::adapter(t.a).connections;
  REQUIRE(lanes.size() == 2);
  CHECK(lanes.front().own_interface == lanes.back().own_interface);
}

TEST_CASE("W17: peers that share their hosts differently, or have opposite rail speeds, exchange any size") {
  for (const ucxx::address_version version : {ucxx::address_v1, ucxx::address_v2}) {
    ucxx::config few = on("connected");
    few.address_version = version;
    ucxx::config many = few;
    many.processes_per_node = 128;
    const std::vector<card> fast(2, {.bandwidth = 0x1p37});
    two crowded(few, many, fast, fast);
    two opposed(few, few, {{.bandwidth = 4e9}, {}}, {{}, {.bandwidth = 4e9}});
    for (two* t : {&crowded, &opposed}) {
      for (const std::size_t size : {1U, 100000U, 1000000U}) {
        t->transfer(t->ab, t->b, size);
        t->transfer(t->ba, t->a, size);
      }
      CHECK(carried(*t, 0) > 400000);
      CHECK(carried(*t, 1) > 400000);
    }
    // Alone, each would choose the other card. The slower end of each pair decides.
    two choosy(few, few, {{.bandwidth = 2e9}, {}}, {{.bandwidth = 16e9}, {.bandwidth = 4e9}});
    CHECK(contains(choosy.ab.describe(), "lane: connected"));
    CHECK(contains(choosy.ba.describe(), "lane: connected"));
    CHECK(two::adapter(choosy.a).connections.size() == 2);
    for (const connected::connection& lane : two::adapter(choosy.a).connections)
      CHECK(lane.own_interface == 1);
    CHECK(contains(crowded.ab.describe(), "1.1 GB/s, fragments"));
  }
}
