// Rails, registration and remote memory access on real verbs.
#include <sys/mman.h>

#include <list>

#include "support/harness.hpp"
#include "support/skip.hpp"

using namespace support;

namespace {

ucxx::config on_ports(std::size_t count, ucxx::config chosen = patient()) {
  chosen.net_devices = "lo";
  for (std::size_t index = 0; index < count; ++index) chosen.net_devices += "," + rdma_ports()[index];
  return chosen;
}

ucxx::config by(ucxx::rendezvous_scheme scheme) {
  ucxx::config chosen = rendezvous_from(1000, patient());
  chosen.rendezvous_scheme = scheme;
  return chosen;
}

constexpr setup over_rc{.name = "rc", .transports = "rc"};
constexpr setup over_both{.name = "rc and ud", .transports = "rc,ud"};

void await_rails(linked& t) {
  t.transfer(t.ab, t.b, 50000);
  t.until([&] { return contains(t.ab.describe(), "rail:") && contains(t.ba.describe(), "rail:"); });
}

/// `b` has a region, and makes no progress once the channel to it is made.
struct one_sided : linked {
  explicit one_sided(const ucxx::config& chosen = patient()) : linked(over_rc, chosen) {
    succeed(remote.put(0, std::array<std::uint64_t, 1>{}));
    succeed(ab.flush());
    alone.drive(a);
  }

  std::vector<std::uint64_t> memory = std::vector<std::uint64_t>(40000);
  std::optional<ucxx::region> region = b.expose(memory);
  ucxx::remote_region remote = ab.attach(region->key());
  driver alone;
};

/// Sends 16 KiB in two frames, each of which arrives as a message.
struct in_halves {
  static constexpr std::uint8_t frame_id = 200;
  static constexpr std::size_t half = 8192;

  static constexpr void bid(ucxx::selection& request) {
    request.add({.name = "in halves", .cost = {2 * half, 2 * half, {.local_cpu = {1e-9, 0}}}});
  }

  static bool send(ucxx::outgoing& message) {
    while (message.frames_sent() < 2) {
      if (!message.send({}, message.data().subspan(message.frames_sent() * half, half))) return false;
    }
    return true;
  }

  static void receive(ucxx::incoming& arrived) { arrived.deliver(ucxx::tag{1}, arrived.body()); }
};

struct halving_traits {
  using protocols = ucxx::protocol_list<in_halves>;
};

}  // namespace

TEST_CASE("T2 on two lanes") {
  if (rdma_ports().size() < 2) return skip("there is only one RDMA port");
  using enum ucxx::rendezvous_scheme;
  for (const ucxx::config& chosen : {patient(always_eager()), by(messages), by(get), by(put)}) {
    linked t(over_rc, on_ports(2, chosen));
    await_rails(t);
    CHECK(contains(t.ab.describe(), rdma_ports()[1]));
    for (const std::size_t size : {1000U, 16385U, 300001U}) {
      t.transfer(t.ab, t.b, size);
      t.transfer(t.ba, t.a, size);
    }
    CHECK((t.b.counters().rendezvous_get != 0) == (chosen.rendezvous_scheme == get));
  }
  linked t({.name = "ud", .transports = "ud"}, on_ports(2, patient(always_eager())));
  await_rails(t);
  t.transfer(t.ab, t.b, 300001);
}

TEST_CASE("over ud, agreeing on a rail leaves a worker's destructor nothing to wait for") {
  if (rdma_ports().size() < 2) return skip("there is only one RDMA port");
  linked t({.name = "ud", .transports = "ud"}, on_ports(2, patient(always_eager())));
  t.transfer(t.ab, t.b, 8);
  ucxx::request flush = t.a.flush();
  t.succeed(flush);
  const std::string data = pattern(20000);
  ucxx::request send = t.ba.send(ucxx::tag{1}, data);
  bool would_wait = false;
  t.until([&] {
    would_wait =
        would_wait || ucxx::impl::has_unfinished_business(ucxx::impl::request_access::engine_of(flush));
    return contains(t.ab.describe(), rdma_ports()[1]) && contains(t.ba.describe(), rdma_ports()[1]);
  });
  CHECK_FALSE(would_wait);
  std::string got = blank(data.size());
  t.succeed(t.a.recv(ucxx::tag{1}, got));
  t.succeed(send);
}

TEST_CASE("a read is shared among the paths of one device") {
  ucxx::config chosen = by(ucxx::rendezvous_scheme::get);
  chosen.ib_paths = 2;
  linked t(over_rc, chosen);
  await_rails(t);
  CHECK(contains(t.ab.describe(), "interface 0, path 1"));
  t.transfer(t.ab, t.b, 300001);
}

TEST_CASE("a transfer longer than the device's message limit arrives whole") {
  linked t(over_rc, by(ucxx::rendezvous_scheme::get));
  t.transfer(t.ab, t.b, (std::size_t{8} << 20) + 4097);  // Soft-RoCE's is 8 MiB.
  CHECK(t.b.counters().rendezvous_get == 1);
}

TEST_CASE("an address that was unmapped and mapped again delivers its new bytes") {
  constexpr std::size_t size = 65536;
  for (const auto scheme : {ucxx::rendezvous_scheme::get, ucxx::rendezvous_scheme::put}) {
    linked t(over_rc, by(scheme));
    void* place = nullptr;
    for (std::size_t round = 0; round < 3; ++round) {
      const int where = place != nullptr ? MAP_FIXED : 0;
      place = ::mmap(place, 2 * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | where, -1, 0);
      REQUIRE(place != MAP_FAILED);
      const std::span both(static_cast<char*>(place), 2 * size);
      const std::string data = pattern(size, round);
      std::ranges::copy(data, both.begin());
      ucxx::request receive = t.b.recv(ucxx::tag{1}, both.last(size));
      t.succeed(t.ab.send(ucxx::tag{1}, both.first(size)));
      t.succeed(receive);
      CHECK(same({&both[size], size}, data));
    }
    ::munmap(place, 2 * size);
  }
}

TEST_CASE("puts, gets and 64-bit atomics need nothing of the owner") {
  one_sided t;
  for (const std::size_t size : {1U, 220U, 8192U, 8193U, 300001U}) {
    const std::string data = pattern(size, size);
    t.alone.succeed(t.remote.put_signal(19, data, {.offset = 0}));
    t.alone.succeed(t.ab.flush());
    CHECK(same(text_of(t.region->bytes().subspan(19, size)), data));
    std::string got = blank(size);
    t.alone.succeed(t.remote.get(19, got));
    CHECK(same(got, data));
  }
  std::uint64_t old = 0;
  t.alone.succeed(t.remote.fetch_xor(0, 0b110, old));
  CHECK(old == 5);
  t.alone.succeed(t.remote.compare_swap(0, 3, 9, old));
  CHECK(t.memory[0] == 9);
}

TEST_CASE("a put or a get that is quicker to copy than to register is one request, and registers nothing") {
  one_sided t;
  t.alone.succeed(t.remote.put(0, pattern(20000)));
  const ucxx::verbs_counters before = ucxx::verbs_counts();
  constexpr std::size_t rounds = 10;
  for (std::size_t round = 0; round < rounds; ++round) {
    const std::string data = pattern(30001, round);
    std::string got = blank(data.size());
    t.alone.succeed(t.remote.put(5, data));
    t.alone.succeed(t.remote.get(5, got));
    CHECK(same(got, data));
  }
  CHECK(ucxx::verbs_counts().registrations == before.registrations);
  // Keep-alives may add a few.
  CHECK((ucxx::verbs_counts().send_requests - before.send_requests) / (2 * rounds) == 1);
}

TEST_CASE("a stale key fails its own access, and neither the accesses behind it nor the endpoint") {
  one_sided t;
  std::array<std::uint64_t, 2> other{};
  const ucxx::region kept = t.b.expose(other);
  const ucxx::remote_region valid = t.ab.attach(kept.key());
  t.region.reset();
  const std::array<std::uint64_t, 1> value{3};
  ucxx::request before = valid.put(0, value);
  ucxx::request stale = t.remote.put(0, std::string(1000, 'x'));
  ucxx::request after = valid.add(8, std::uint64_t{1});
  CHECK(t.finish(stale) == ucxx::errc::invalid_key);
  t.succeed(before);
  t.succeed(after);
  t.succeed(t.ab.flush());
  CHECK(other == std::array<std::uint64_t, 2>{3, 1});

  // A short put has ended by then. The one behind it is posted again from its own copy.
  std::array<std::uint64_t, 1> changing{4};
  CHECK(t.remote.put(0, changing).ended());
  ucxx::request behind = valid.put(0, changing);
  t.succeed(behind);
  changing = {5};
  CHECK(t.finish(t.ab.flush()) == ucxx::errc::invalid_key);
  CHECK(other[0] == 4);
  t.transfer(t.ab, t.b, 10);
}

TEST_CASE("each channel has a queue pair") {
  one_sided t;
  const endpoint second = t.a.connect(t.b.address(), {.channel = 1});
  t.succeed(second.attach(t.region->key()).add(0, std::uint64_t{2}));
  CHECK(contains(second.describe(), "channels for puts, gets and atomics: 2"));
  CHECK(t.memory[0] == 2);
}

TEST_CASE(
    "W13, W14 and W15: above 256 endpoints RC gives way to UD, and the adapter's atomics to the "
    "processor's") {
  for (const unsigned count : {255U, 256U, 257U}) {
    ucxx::config chosen = patient();
    chosen.expected_endpoints = count;
    chosen.unified_mode = count != 255;
    linked t(over_both, chosen);
    t.transfer(t.ab, t.b, 10000);
    CHECK(contains(t.ab.describe(), count > 256 ? "lane: ud" : "lane: rc"));
    CHECK(contains(t.a.describe(), "ud: in use") == (count != 256));
    CHECK(contains(t.a.describe(), count > 256 ? "atomics: by the processor" : "atomics: by the adapter"));
  }
}

TEST_CASE("W15: peers on RC, on UD and on shared memory count on one word") {
  worker owner(over({.transports = "shm,rc,ud"}, patient()));
  const ucxx::region region = owner.allocate(4096);
  driver all;
  all.drive(owner);
  std::list<worker> others;
  std::vector<ucxx::request> adds;
  for (const char* transports : {"rc", "ud", "shm", "shm,rc"}) {
    worker& other = others.emplace_back(over({.transports = transports}, patient()));
    all.drive(other);
    const endpoint to = other.connect(owner.address());
    const ucxx::remote_region remote = to.attach(region.key());
    for (int round = 0; round < 10; ++round) adds.push_back(remote.add(0, std::uint64_t{1}));
  }
  all.succeed(adds);
  CHECK(region.as<std::uint64_t>()[0] == 40);
  for (worker& each : others) all.succeed(each.flush());
  all.succeed(owner.flush());
}

TEST_CASE("W17: peers with 1 and 128 processes on their hosts exchange any size") {
  ucxx::config many = patient();
  many.processes_per_node = 128;
  linked t(over_both, on_ports(rdma_ports().size()), on_ports(rdma_ports().size(), many));
  for (const std::size_t size : {1U, 100000U, 1000000U}) {
    t.transfer(t.ab, t.b, size);
    t.transfer(t.ba, t.a, size);
  }
  CHECK(contains(t.ab.describe(), "lane: rc"));
  CHECK(contains(t.ba.describe(), "lane: rc"));
}

TEST_CASE("a flush reads back unless the region's owner says that it need not") {
  using enum ucxx::flush_read;
  for (const ucxx::flush_read mode : {automatic, always, never}) {
    CAPTURE(mode);
    ucxx::config chosen = patient();
    chosen.ib_flush_read = mode;
    one_sided t(chosen);
    constexpr std::uint64_t rounds = 20;
    const ucxx::verbs_counters before = ucxx::verbs_counts();
    for (std::uint64_t round = 1; round <= rounds; ++round) {
      t.remote.put(0, std::array{round}).detach();
      t.alone.succeed(t.ab.flush());
      if (mode != never || emulated()) CHECK(t.memory[0] == round);
    }
    // Keep-alives may add a few.
    const std::uint64_t each = (ucxx::verbs_counts().send_requests - before.send_requests) / rounds;
    if (mode != automatic || emulated()) CHECK(each == (mode == always ? 2 : 1));
  }
}

TEST_CASE("a close succeeds though the owner's worker has ended before a put could be read back") {
  ucxx::config chosen = on_ports(1);
  chosen.transports = "rc";
  chosen.ib_flush_read = ucxx::flush_read::always;
  worker writer(chosen);
  std::optional<worker> owner(chosen);
  driver both;
  both.drive(writer);
  both.drive(owner);
  std::string memory = blank(1000);
  const std::string data = pattern(memory.size());
  const ucxx::region region = owner->expose(memory);
  const endpoint to = writer.connect(owner->address());
  both.succeed(to.attach(region.key()).put(0, data));
  both.succeed(to.send(ucxx::tag{1}, {}));
  both.succeed(owner->recv(ucxx::tag{1}, {}));
  owner.reset();
  both.succeed(to.close());
  CHECK(memory == data);
}

TEST_CASE("a send by a user's protocol needs no further call once it has ended") {
  ucxx::basic_worker<halving_traits, ucxx::rc> a(on_ports(1));
  ucxx::basic_worker<halving_traits, ucxx::rc> b(on_ports(1));
  const auto ab = a.connect(b.address());
  driver both;
  driver receiver;
  both.drive(a);
  both.drive(b);
  receiver.drive(b);
  const std::string data = pattern(2 * in_halves::half);
  for (int round = 0; round < 10; ++round) {
    both.succeed(ab.send(ucxx::tag{1}, data));
    for (const std::size_t offset : {std::size_t{0}, in_halves::half}) {
      std::string got = blank(in_halves::half);
      receiver.succeed(b.recv(ucxx::tag{1}, got));
      CHECK(same(got, data.substr(offset, in_halves::half)));
    }
  }
}
