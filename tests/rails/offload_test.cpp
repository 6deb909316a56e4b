// Puts, gets, atomics and registration through an adapter.
#include <sys/mman.h>

#include <ucxx/device/host_mem_list.hpp>

#include "rails/pair.hpp"
#include "support/skip.hpp"

using namespace support;
using namespace rail_tests;
using ucxx::impl::bounce_area;

namespace {

/// `b` has a region, and makes no progress once `a` is connected to it.
struct one_sided : two {
  explicit one_sided(const ucxx::config& chosen = on("connected")) : two(chosen) {
    spin();
    alone.drive(a);
  }

  void cut_all() const {
    for (connected::connection& each : adapter(a).connections) connected::cut(each);
  }

  std::vector<std::uint64_t> memory = std::vector<std::uint64_t>(40000);
  std::optional<ucxx::region> region = b.expose(memory);
  ucxx::remote_region remote = ab.attach(region->key());
  driver alone;
};

ucxx::config with_atomics(ucxx::atomic_mode mode, const char* transports = "connected") {
  ucxx::config chosen = on(transports);
  chosen.atomic_mode = mode;
  return chosen;
}

/// A put of it keeps its request until the adapter has answered.
constexpr std::array<std::byte, ucxx::impl::short_put::max_size + 1> too_long_to_copy{std::byte{3}};

}  // namespace

TEST_CASE("puts and gets of any length need nothing of the owner, and a flush makes a put visible") {
  one_sided t;
  for (const std::size_t size : {1U, 1024U, 1025U, 15000U, 100000U, 300001U}) {
    const std::string data = pattern(size, size);
    t.alone.succeed(t.remote.put(3, data));
    t.alone.succeed(t.ab.flush());
    CHECK(same(text_of(t.region->bytes().subspan(3, size)), data));
    std::string got = blank(size);
    t.alone.succeed(t.remote.get(3, got));
    CHECK(same(got, data));
  }
  CHECK(two::adapter(t.a).locked() == bounce_area::size);
}

TEST_CASE("a flush shares the round trip of the put before it, and does not vouch for a later one") {
  one_sided t;
  t.alone.succeed(t.remote.put(0, std::array<std::uint64_t, 1>{1}));
  t.alone.succeed(t.ab.flush());

  t.remote.put(0, std::array<std::uint64_t, 1>{2}).detach();
  ucxx::request first = t.ab.flush();
  CHECK(two::adapter(t.a).in_flight() == 2);
  t.remote.put(8, std::array<std::uint64_t, 1>{3}).detach();
  ucxx::request second = t.ab.flush();
  t.alone.succeed(first);
  CHECK(t.memory[0] == 2);
  t.alone.succeed(second);
  CHECK(t.memory[1] == 3);
}

TEST_CASE("a flush ends at once if one poll finishes the accesses before it, and else waits or fails") {
  one_sided t;
  std::array<std::uint64_t, 3> got{};
  const auto get = [&](std::size_t word) { t.remote.get(8 * word, std::span(&got.at(word), 1)).detach(); };
  std::ranges::fill(t.memory, 7U);
  t.alone.succeed(t.remote.add(24, std::uint64_t{0}));  // The channel is there.

  get(0);
  ucxx::request lone = t.ab.flush();
  CHECK((lone.ended() && got[0] == 7));
  t.succeed(lone);

  // This adapter finishes one access in a poll.
  get(1);
  get(2);
  ucxx::request later = t.ab.flush();
  CHECK((!later.ended() && got[2] == 0));
  t.alone.succeed(later);
  CHECK(got[2] == 7);

  t.region.reset();
  get(0);
  CHECK(t.finish(t.ab.flush()) == ucxx::errc::invalid_key);
}

TEST_CASE("a flush from the destructor of a sent container does not poll inside the poll") {
  struct lease : std::string {
    std::shared_ptr<void> on_release;
  };
  one_sided t;
  t.transfer(t.ab, t.b, 1);
  std::array<std::uint64_t, 1> word{};
  std::optional<ucxx::request> flush;
  bool ended_at_once = true;
  const auto get_and_flush = [&](void*) {
    t.remote.get(0, word).detach();
    ended_at_once = flush.emplace(t.ab.flush()).ended();
  };
  t.ab.send_sync(ucxx::tag{2}, lease{pattern(8), {nullptr, get_and_flush}}).detach();
  std::string got = blank(8);
  t.succeed(t.b.recv(ucxx::tag{2}, got));
  t.until([&] { return flush.has_value(); });
  CHECK_FALSE(ended_at_once);
  t.succeed(*flush);
}

TEST_CASE("a worker's flush covers the puts of an endpoint that has been dropped") {
  one_sided t;
  t.succeed(t.a.connect(t.b.address()).attach(t.region->key()).put(0, std::array<std::uint64_t, 1>{7}));
  t.succeed(t.a.flush());
  CHECK(t.memory[0] == 7);
}

TEST_CASE("a signal or an access behind a fence follows the data, whichever way it goes") {
  for (const ucxx::atomic_mode mode : {ucxx::atomic_mode::cpu, ucxx::atomic_mode::device}) {
    one_sided t(with_atomics(mode));
    const std::vector<std::uint64_t> data(30000, 5);
    ucxx::request put = t.remote.put_signal(16, data, {.offset = 0});
    t.until([&] { return t.memory[0] == 1; });
    CHECK(t.memory[30001] == 5);
    t.succeed(put);

    t.succeed(t.remote.put(16, std::array<std::uint64_t, 1>{6}));
    t.ab.fence();
    ucxx::request add = t.remote.add(8, std::uint32_t{1});
    t.until([&] { return t.memory[1] == 1; });
    CHECK(t.memory[2] == 6);
  }
}

TEST_CASE(
    "every 64-bit atomic works through an adapter that can only add and compare, under contention too") {
  one_sided t;
  std::uint64_t old = 0;
  t.memory[0] = 0b1100;
  t.alone.succeed(t.remote.fetch_xor(0, 0b0110, old));
  CHECK(old == 0b1100);
  t.alone.succeed(t.remote.fetch_and(0, 0b0011, old));
  CHECK(old == 0b1010);
  t.alone.succeed(t.remote.swap(0, 9, old));
  CHECK(old == 0b0010);
  t.alone.succeed(t.remote.compare_swap(0, 8, 1, old));
  t.alone.succeed(t.remote.fetch_add(0, 1, old));
  CHECK(old == 9);
  std::vector<ucxx::request> all;
  all.reserve(64);
  for (unsigned bit = 0; bit < 64; ++bit) all.push_back(t.remote.bit_or(8, std::uint64_t{1} << bit));
  t.alone.succeed(all);
  CHECK(t.memory[1] == UINT64_MAX);
}

TEST_CASE("the first atomic needs nothing of the owner, though it takes another adapter than the puts") {
  two t(on("connected"), {{.bandwidth = 1e9}, {.bandwidth = 8e9}});
  std::array<std::uint64_t, 2> memory{};
  const ucxx::region region = t.b.expose(memory);
  const ucxx::remote_region remote = t.ab.attach(region.key());
  t.spin();
  driver alone;
  alone.drive(t.a);
  alone.succeed(remote.put(8, std::array<std::uint64_t, 1>{1}));
  alone.succeed(remote.add(0, std::uint64_t{7}));
  CHECK(memory[0] == 7);
  for (const card& each : two::adapter(t.a).cards) CHECK(each.access_bytes == 8);
}

TEST_CASE("W15: all peers use the owner's one atomic domain, whatever they reach it by") {
  for (const unsigned endpoints : {1U, 256U, 257U}) {
    ucxx::config chosen = on("all");
    chosen.expected_endpoints = endpoints;
    stack owner = with_cards({{}, {}}, chosen);
    const ucxx::region region = owner.allocate(4096);
    std::uint64_t done = 0;
    for (const char* transports : {"shm", "shm,connected", "connected", "datagram"}) {
      stack other(on(transports));
      driver both;
      both.drive(owner);
      both.drive(other);
      const stack::endpoint to = other.connect(owner.address());
      const ucxx::remote_region remote = to.attach(region.key());
      CHECK(remote.is_mapped() == contains(transports, "shm"));
      std::uint64_t old = 0;
      both.succeed(remote.fetch_add(0, 1, old));
      CHECK(old == done);
      both.succeed(remote.add(0, std::uint64_t{1}));
      both.succeed(remote.put_signal(8, std::array{done}, {.offset = 0}));
      both.succeed(to.flush());
      CHECK(region.as<std::uint64_t>()[1] == std::exchange(done, done + 3));
      CHECK(region.as<std::uint64_t>()[0] == done);
    }
    CHECK(two::adapter(owner).atomics == (endpoints <= 256 ? done : 0));
  }
  CHECK(thrown_by([] { stack(with_atomics(ucxx::atomic_mode::device, "datagram")).progress(); }).code ==
        ucxx::errc::invalid_config);
}

TEST_CASE(
    "W16: a key and its region may be released in the completion of the flush after an adapter's atomic") {
  for (const char* transports : {"connected", "datagram"}) {
    two t(on(transports), on("connected,datagram"), {{}}, {{}});
    std::array<std::uint64_t, 1> memory{};
    std::optional<ucxx::region> region = t.b.expose(memory);
    std::optional<ucxx::remote_region> remote = t.ab.attach(region->key());
    remote->add(0, std::uint64_t{7}).detach();
    t.ab.flush().then([&](std::error_code error, ucxx::completion) {
      CHECK((!error && memory[0] == 7));
      remote.reset();
      region.reset();
    });
    t.until([&] { return !region; });
    t.succeed(t.a.flush());
    CHECK(two::adapter(t.b).atomics == 1);
    CHECK(two::adapter(t.b).locked() == 0);
  }
}

TEST_CASE("W16: a flush waits for an atomic at the owner's adapter, though a later put is answered first") {
  two t(on("datagram"), on("connected,datagram"), {{}}, {{}});
  std::array<std::uint64_t, 2> memory{};
  const ucxx::region region = t.b.expose(memory);
  const ucxx::remote_region remote = t.ab.attach(region.key());
  two::adapter(t.b).cards[0].stalled = true;
  remote.add(0, std::uint64_t{7}).detach();
  ucxx::request flush = t.ab.flush();
  t.spin();
  remote.put(8, std::array{std::uint64_t{1}}).detach();
  t.spin();
  CHECK((memory[0] == 0 && memory[1] == 1));
  CHECK(!flush.ended());
  two::adapter(t.b).cards[0].stalled = false;
  t.succeed(flush);
  CHECK(memory[0] == 7);
}

TEST_CASE("a worker that is destroyed while it passes an atomic to its adapter still answers") {
  stack asker = with_cards({{}}, on("datagram"));
  std::optional<stack> owner(on("connected,datagram", patient()));
  std::array<std::uint64_t, 1> memory{5};
  const ucxx::region region = owner->expose(memory);
  std::uint64_t old = 0;
  ucxx::request add = asker.connect(owner->address()).attach(region.key()).fetch_add(0, 1, old);
  owner->progress();
  REQUIRE(memory[0] == 5);
  owner.reset();
  driver alone;
  alone.drive(asker);
  alone.succeed(add);
  CHECK((old == 5 && memory[0] == 6));
}

TEST_CASE("an owner that once could not reach its adapter passes it the atomics of later peers") {
  stack owner = with_cards({{}}, on("connected,datagram"));
  std::array<std::uint64_t, 1> memory{};
  const ucxx::region region = owner.expose(memory);
  for (const bool dead : {true, false}) {
    two::adapter(owner).cards[0].dead = dead;
    stack asker(on("datagram"));
    driver both;
    both.drive(owner);
    both.drive(asker);
    std::uint64_t old = 0;
    const ucxx::request add = asker.connect(owner.address()).attach(region.key()).fetch_add(0, 1, old);
    CHECK(both.finish(add) == (dead ? make_error_code(ucxx::errc::peer_lost) : std::error_code()));
  }
  CHECK(memory[0] == 1);
}

TEST_CASE("a put that has been made in place is not canceled while its signal waits for the adapter") {
  two t(on("shm,connected"));
  const ucxx::region region = t.b.allocate(4096);
  const ucxx::remote_region remote = t.ab.attach(region.key());
  REQUIRE(remote.is_mapped());
  ucxx::request put = remote.put_signal(8, std::array<std::uint64_t, 1>{4}, {.offset = 0});
  CHECK((!put.ended() && region.as<std::uint64_t>()[1] == 4));
  put.cancel();
  t.succeed(put);
  CHECK(region.as<std::uint64_t>()[0] == 1);
}

TEST_CASE("a stale key fails its own access, and neither the accesses behind it nor the endpoint") {
  one_sided t;
  std::array<std::uint64_t, 2> other{};
  const ucxx::region kept = t.b.expose(other);
  const ucxx::remote_region valid = t.ab.attach(kept.key());
  t.region.reset();
  const std::array<std::uint64_t, 1> value{3};
  ucxx::request before = valid.put(0, value);
  ucxx::request stale = t.remote.put(0, too_long_to_copy);
  ucxx::request after = valid.add(8, std::uint64_t{1});
  CHECK(t.finish(stale) == ucxx::errc::invalid_key);
  t.succeed(before);
  t.succeed(after);
  t.succeed(t.ab.flush());
  CHECK(other == std::array<std::uint64_t, 2>{3, 1});
  CHECK(t.memory[0] == 0);
  t.transfer(t.ab, t.b, 10);
}

TEST_CASE("a stale key does not reach a message whose buffer has the region's base and adapter key") {
  constexpr std::size_t size = 65536;
  ucxx::config chosen = on("connected", rendezvous_from(1000));
  chosen.rendezvous_scheme = ucxx::rendezvous_scheme::get;
  two t(chosen, {{}});
  two::adapter(t.b).reuses_keys = true;
  std::string memory = blank(4 * size);
  std::optional<ucxx::region> region = t.b.expose(memory);
  const ucxx::remote_region stale = t.ab.attach(region->key());
  // A program that is not position-independent has its heap among the bases.
  const std::uint64_t offset = 2 * size - region->base() % size;
  void* const wanted = std::bit_cast<void*>(region->base() + offset);
  region.reset();
  const auto unmap = [](void* start) { ::munmap(start, size); };
  const std::unique_ptr<void, decltype(unmap)> place(
      ::mmap(wanted, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), unmap);
  if (place.get() != wanted) return skip("nothing can be mapped at a low address");

  const std::span buffer(static_cast<char*>(wanted), size);
  std::ranges::copy(pattern(size), buffer.begin());
  ucxx::request send = t.ba.send(ucxx::tag{1}, buffer);
  t.spin();
  REQUIRE(two::adapter(t.b).locked() == size);
  std::array<std::uint64_t, 1> word{};
  CHECK(t.finish(stale.get(offset, word)) == ucxx::errc::invalid_key);
  CHECK(word[0] == 0);
  std::string got = blank(size);
  t.succeed(t.a.recv(ucxx::tag{1}, got));
  t.succeed(send);
  CHECK(same(got, pattern(size)));
}

TEST_CASE("a short put ends at once, and the flush reports its stale key, though not those behind it") {
  one_sided t;
  std::array<std::uint64_t, 2> other{};
  const ucxx::region kept = t.b.expose(other);
  const ucxx::remote_region valid = t.ab.attach(kept.key());
  t.succeed(valid.add(0, std::uint64_t{0}));  // The channel is there.
  t.region.reset();
  const bool has_next_channel = GENERATE(true, false);
  std::array<std::uint64_t, 1> value{3};
  CHECK(valid.put(0, value).ended());
  CHECK(t.remote.put(0, value).ended());
  value = {4};
  CHECK(valid.put(8, value).ended());
  value = {5};
  two::adapter(t.b).cards[0].dead = !has_next_channel;
  CHECK(t.finish(t.ab.flush()) == ucxx::errc::invalid_key);
  CHECK(other == std::array<std::uint64_t, 2>{3, 4});
  CHECK(t.memory[0] == 0);
  t.succeed(t.ab.flush());
}

TEST_CASE("a flush reports a short put that was lost with its peer") {
  one_sided t;
  REQUIRE(t.remote.put(0, std::array<std::uint64_t, 1>{3}).ended());
  connected::cut(two::adapter(t.a).connections.back());
  CHECK(t.finish(t.ab.flush()) == ucxx::errc::peer_lost);
  CHECK(t.finish(t.remote.put(0, std::array<std::uint64_t, 1>{3})) == ucxx::errc::peer_lost);
  CHECK_FALSE(ucxx::impl::request_access::engine_of(t.ab.flush()).ops.any_outgoing());
}

TEST_CASE("a flush reports a put that the peer's adapter had, if the peer is lost before it is read back") {
  const bool is_channel_alone = GENERATE(true, false);
  const bool is_flush_first = GENERATE(true, false);
  CAPTURE(is_channel_alone, is_flush_first);
  one_sided t;
  t.alone.succeed(t.remote.put(0, too_long_to_copy));
  std::list<connected::connection>& links = two::adapter(t.a).connections;
  connected::cut(links.back());
  if (!is_channel_alone) connected::cut(links.front());
  if (!is_flush_first) t.alone.spin();
  CHECK(t.finish(t.ab.flush()) == ucxx::errc::peer_lost);
  CHECK(t.memory[0] == 0);
}

TEST_CASE("a flush fails if a stale key has cost the channel of its put, and no other can be had") {
  one_sided t;
  std::array<std::uint64_t, 1> word{};
  const ucxx::remote_region stale = t.ab.attach(t.b.expose(word).key());
  t.alone.succeed(t.remote.put(0, too_long_to_copy));
  two::adapter(t.b).cards[0].dead = true;
  const ucxx::request get = stale.get(0, word);
  CHECK(t.finish(get) == ucxx::errc::invalid_key);
  CHECK(t.finish(t.ab.flush()) == ucxx::errc::unreachable);
  t.succeed(t.remote.put(0, std::array<std::uint64_t, 1>{4}));
  t.succeed(t.ab.flush());
  CHECK(t.memory[0] == 4);
}

TEST_CASE("a flush succeeds though the owner has died on the signal of the last put") {
  one_sided t(with_atomics(GENERATE(ucxx::atomic_mode::cpu, ucxx::atomic_mode::device)));
  t.succeed(t.remote.put_signal(8, std::array<std::uint64_t, 1>{4}, {.offset = 0}));
  t.until([&] { return t.memory[0] == 1; });
  t.spin();
  t.cut_all();
  t.succeed(t.ab.flush());
  CHECK(t.memory[1] == 4);
}

TEST_CASE("a get or an atomic behind a put has read it back, so a flush then needs no owner") {
  one_sided t(with_atomics(ucxx::atomic_mode::device));
  std::array<std::uint64_t, 1> word{4};
  t.alone.succeed(t.remote.put(8, word));
  t.alone.succeed(GENERATE(true, false) ? t.remote.get(0, word) : t.remote.add(0, std::uint64_t{1}));
  t.cut_all();
  t.succeed(t.ab.flush());
  CHECK(t.memory[1] == 4);
}

TEST_CASE("a close succeeds though the owner has left on a message that followed the last put") {
  const bool is_close_first = GENERATE(true, false);
  stack writer = with_cards({{}}, on("connected"));
  std::optional<stack> owner(on("connected"));
  driver both;
  both.drive(writer);
  both.drive(owner);
  std::array<std::byte, too_long_to_copy.size()> memory{};
  const ucxx::region region = owner->expose(memory);
  const stack::endpoint to = writer.connect(owner->address());
  both.succeed(to.attach(region.key()).put(0, too_long_to_copy));
  both.succeed(to.send(ucxx::tag{1}, {}));
  both.succeed(owner->recv(ucxx::tag{1}, {}));
  if (!is_close_first) owner.reset();
  ucxx::request closing = to.close();
  owner.reset();
  both.succeed(closing);
  CHECK(memory == too_long_to_copy);
}

TEST_CASE("a goodbye through one of the owner's adapters does not vouch for the puts that another had") {
  one_sided t;
  t.alone.succeed(t.remote.put(0, too_long_to_copy));
  t.cut_all();
  connected::connection& lane = two::adapter(t.a).connections.front();
  lane.peer_said_goodbye = true;
  lane.peer_interface ^= 1;
  CHECK(t.finish(t.ab.flush()) == ucxx::errc::peer_lost);
}

TEST_CASE("a goodbye through a channel vouches for its puts, though it comes before the lane's") {
  one_sided t;
  t.alone.succeed(t.remote.put(0, too_long_to_copy));
  // With this behind them, the channel is let go by itself.
  std::array<std::byte, 8> got{};
  t.alone.succeed(t.a.connect(t.b.address()).attach(t.region->key()).get(0, got));
  connected::connection& channel = two::adapter(t.a).connections.back();
  REQUIRE(channel.auxiliary);
  channel.peer_said_goodbye = true;
  connected::cut(channel);
  t.alone.spin();
  CHECK(t.finish(t.ab.flush()) == std::error_code());
}

TEST_CASE("the loss of a channel whose puts have been read back costs no peer") {
  one_sided t;
  t.alone.succeed(t.remote.put(0, too_long_to_copy));
  t.alone.succeed(t.ab.flush());
  connected::cut(two::adapter(t.a).connections.back());
  t.spin();
  t.succeed(t.remote.put(0, std::array<std::uint64_t, 1>{4}));
  t.succeed(t.ab.flush());
  CHECK(t.memory[0] == 4);
}

TEST_CASE("a flush behind a put that is denied or canceled leaves nothing waiting for the owner") {
  one_sided t;
  const bool denied = GENERATE(false, true);
  const stack::endpoint used = denied ? t.ab : t.a.connect(t.b.address(), {.channel = 1});
  const ucxx::remote_region remote = used.attach(t.region->key());
  t.region.reset();
  ucxx::request put = remote.put(0, too_long_to_copy);
  ucxx::request flush = used.flush();
  if (!denied) put.cancel();
  CHECK(t.alone.finish(put) == (denied ? ucxx::errc::invalid_key : ucxx::errc::canceled));
  t.alone.succeed(flush);
  t.alone.spin();
  CHECK(ucxx::impl::request_access::engine_of(flush).peers.find(used.id())->waiting.empty());
}

TEST_CASE("each channel has a connection of its own, and an access that waits for one can be canceled") {
  one_sided t;
  const std::size_t before = two::adapter(t.a).connections.size();
  const stack::endpoint second = t.a.connect(t.b.address(), {.channel = 1});
  const ucxx::remote_region remote = second.attach(t.region->key());
  ucxx::request add = remote.add(0, std::uint64_t{1});
  t.alone.spin();
  CHECK(two::adapter(t.a).connections.size() == before + 1);
  add.cancel();
  CHECK(t.alone.finish(add) == ucxx::errc::canceled);
  t.succeed(remote.add(0, std::uint64_t{2}));
  CHECK(t.memory[0] == 2);
}

TEST_CASE("each channel of a memory list has a connection of its own") {
  one_sided t;
  const std::string data = pattern(8);
  const std::vector<ucxx::device::entry> entries{{data.data(), t.region->key(), 0, data.size()}};
  const ucxx::device::host_mem_list list(t.a, entries, {.channels = 3});
  t.spin();
  CHECK(contains(t.ab.describe(), "channels for puts, gets and atomics: 3"));
}

TEST_CASE("D1: a kernel's puts to the same bytes keep their order, though only the first goes in frames") {
  one_sided t;
  const std::string data = pattern(100000);
  const std::vector<ucxx::device::entry> entries{{data.data(), t.region->key(), 0, data.size()}};
  const ucxx::device::host_mem_list list(t.a, entries, {});
  t.spin();
  two::adapter(t.a).locked_limit = 0;
  ucxx::device::request last;
  list.view().put(0, 0, 0, data.size());
  list.view().put(0, 8, 0, 8, 0, ucxx::device::flags::none, &last);
  t.alone.until([&] { return two::adapter(t.a).cards[0].frame_bytes > 8192; });
  t.alone.spin();
  t.until([&] { return last.progress() == ucxx::device::status::done; });
  CHECK(same(text_of(t.region->bytes().first(data.size())), data.substr(8, 8) + data.substr(8)));
}

TEST_CASE("accesses go in frames if no channel can be had, and fail if theirs is lost under them") {
  two t;
  t.transfer(t.ab, t.b, 1);
  std::array<std::uint64_t, 1> memory{};
  const ucxx::region region = t.b.expose(memory);
  two::adapter(t.b).cards[0].dead = true;
  t.succeed(t.ab.attach(region.key()).put(0, std::array<std::uint64_t, 1>{4}));
  t.succeed(t.ab.flush());
  CHECK(memory[0] == 4);

  two::adapter(t.b).cards[0].dead = false;
  const ucxx::remote_region again = t.ab.attach(region.key());
  t.spin();
  std::array<std::uint64_t, 1> got{};
  CHECK(again.get(0, got).wait_for(patience));  // The owner makes no progress.

  one_sided busy;
  ucxx::request add = busy.remote.add(0, std::uint64_t{1});
  connected::cut(two::adapter(busy.a).connections.back());
  CHECK(busy.finish(add) == ucxx::errc::peer_lost);
}

TEST_CASE("a buffer in a region is not registered again, and outlasts the region for as long as it is sent") {
  two t(on("connected", rendezvous_from(1000)));
  std::string data = pattern(500000);
  std::string got = blank(data.size());
  std::optional<ucxx::region> region = t.a.expose(data);
  const std::size_t locked = two::adapter(t.a).locked();
  ucxx::request send = t.ab.send(ucxx::tag{1}, data);
  t.spin();
  CHECK(two::adapter(t.a).locked() == locked);
  region.reset();
  t.succeed(t.b.recv(ucxx::tag{1}, got));
  t.succeed(send);
  CHECK(same(got, data));
  CHECK(t.b.counters().rendezvous_get == 1);
  CHECK(two::adapter(t.a).locked() == 0);
}

TEST_CASE("without locked memory a region is refused, and a transfer goes in frames") {
  for (const ucxx::rendezvous_scheme scheme : {ucxx::rendezvous_scheme::get, ucxx::rendezvous_scheme::put}) {
    for (const bool at_sender : {true, false}) {
      ucxx::config chosen = on("connected", rendezvous_from(1000));
      chosen.rendezvous_scheme = scheme;
      two t(chosen);
      stack& poor = at_sender ? t.a : t.b;
      two::adapter(poor).locked_limit = 5000;
      t.transfer(t.ab, t.b, 100000);
      CHECK(thrown_by([&] { static_cast<void>(poor.allocate(4096)); }).code == ucxx::errc::out_of_resources);
      CHECK(two::adapter(poor).locked() == 0);
    }
  }
}

TEST_CASE("the tree of regions finds the last one up to an address, as they come and go in any order") {
  using ucxx::impl::address_tree;
  address_tree tree;
  std::vector<address_tree::entry> entries(300);
  std::multimap<std::uint64_t, const address_tree::entry*> expected;
  std::minstd_rand random(7);
  for (int round = 0; round < 5000; ++round) {
    address_tree::entry& chosen = entries[random() % entries.size()];
    if (std::erase_if(expected, [&](const auto& each) { return each.second == &chosen; }) != 0) {
      tree.erase(chosen);
    } else {
      chosen.start = 1 + random() % 100;
      tree.insert(chosen);
      expected.emplace(chosen.start, &chosen);
    }
    const std::uint64_t address = random() % 102;
    const auto next = expected.upper_bound(address);
    REQUIRE(tree.last_up_to(address) == (next != expected.begin() ? std::prev(next)->second : nullptr));
  }
}

TEST_CASE("the tree of regions stays shallow, though their addresses rise, fall or repeat") {
  using ucxx::impl::address_tree;
  const std::uint64_t stride = GENERATE(std::uint64_t{4096}, -std::uint64_t{4096}, std::uint64_t{0});
  address_tree tree;
  std::vector<address_tree::entry> entries(20000);
  for (std::size_t index = 0; index < entries.size(); ++index) {
    entries[index].start = (std::uint64_t{1} << 40) + index * stride;
    tree.insert(entries[index]);
  }
  for (std::size_t index = 0; index < entries.size(); index += 2) tree.erase(entries[index]);
  std::vector<const address_tree::entry*> level;
  for (std::size_t index = 1; index < entries.size(); index += 2) level.push_back(&entries[index]);
  // Each round keeps those that are one step further from the root. A random tree has about 32 levels.
  for (int depth = 0; depth < 50; ++depth) {
    for (const address_tree::entry* each : std::exchange(level, {})) {
      if (each->lower != nullptr) level.push_back(each->lower);
      if (each->higher != nullptr) level.push_back(each->higher);
    }
  }
  CHECK(level.empty());
}
