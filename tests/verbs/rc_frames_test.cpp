// The rc transport's frames and accesses, and the work requests that they cost.
#include <sys/resource.h>

#include "support/skip.hpp"
#include "verbs/rc_party.hpp"

using namespace rc_tests;

namespace {

static_assert(ucxx::waking_transport<ucxx::rc> && ucxx::buffering_transport<ucxx::rc>);
static_assert(ucxx::offloading_transport<ucxx::rc> && ucxx::multirail_transport<ucxx::rc>);
static_assert(ucxx::limited_transport<ucxx::rc>);

using kind = ucxx::remote_access::kind;
using ucxx::impl::verbs::rc::window;

/// Memory of one party's, which its keys name by an address other than its own.
struct exposed {
  exposed(party& owner, std::size_t size, ucxx::memory_rights rights = ucxx::memory_rights::all)
      : words(size / 8),
        base((std::uint64_t{1} << 40) + reinterpret_cast<std::uintptr_t>(words.data()) % 65536),
        keys(owner.transport.register_memory(0, bytes(), rights, base)) {}

  ucxx::mutable_bytes bytes() { return std::as_writable_bytes(std::span(words)); }
  [[nodiscard]] ucxx::keyed_address remote(std::size_t offset = 0) const {
    return {base + offset, keys.remote_key()};
  }
  [[nodiscard]] ucxx::keyed_address local() const { return {base, keys.local_key()}; }

  std::vector<std::uint64_t> words;
  std::uint64_t base;
  ucxx::rc::registration keys;
};

ucxx::mutable_bytes bytes_of_word(std::uint64_t& word) { return std::as_writable_bytes(std::span(&word, 1)); }

/// Only the poster makes progress.
void perform(couple& t, const std::vector<ucxx::remote_access>& accesses) {
  const std::size_t total = t.a[t.out].accessed + accesses.size();
  std::size_t posted = 0;
  const auto post_the_rest = [&] {
    while (posted < accesses.size() && t.out.post(accesses[posted]) == result::posted) ++posted;
    return t.a[t.out].accessed >= total;
  };
  REQUIRE(reaches({&t.a}, post_the_rest));
  REQUIRE(t.a[t.out].accessed == total);
}

}  // namespace

TEST_CASE("frames of every size cross in both directions at once, whole and in order") {
  couple t;
  const std::vector<std::size_t> sizes{0, 1, 8, 219, 220, 221, 4096, 4097, ucxx::rc::max_frame};
  stream there{t.out, 200, sizes};
  stream back{t.in, 200, sizes};
  // Both windows are full before either side has looked at what came.
  REQUIRE(t.reach([&] {
    there.pump();
    back.pump();
    return t.b[t.in].frames.size() == 200 && t.a[t.out].frames.size() == 200;
  }));
  CHECK((there.is_in(t.b[t.in]) && back.is_in(t.a[t.out])));
  CHECK(t.b.caller_ids == std::vector{t.a.id});
  CHECK((t.a[t.out].lost.empty() && t.b[t.in].lost.empty()));
}

TEST_CASE("a small frame is one inline request, most are unsignalled, and it needs no further call") {
  couple t;
  const ucxx::verbs_counters before = ucxx::verbs_counts();
  stream flood{t.out, 1000};
  flood.pump();
  const ucxx::verbs_counters after = ucxx::verbs_counts();
  CHECK(flood.sent == window);
  CHECK(send(t.out, window, 8) == result::retry);
  CHECK(after.send_requests - before.send_requests == window);
  CHECK(after.inline_requests - before.inline_requests == window);
  CHECK(after.signalled_requests - before.signalled_requests == 2);
  CHECK(reaches({&t.b}, [&] { return t.b[t.in].frames.size() == window; }));
  CHECK(reaches({&t.a}, [&] { return send(t.out, window, 8) == result::done; }));
}

TEST_CASE("credits wait longer for a reply to carry them if the last frame ended a wait") {
  const std::size_t frames = GENERATE(31U, 32U, 47U, 48U);
  const bool all_end_waits = GENERATE(false, true);
  CAPTURE(frames, all_end_waits);
  couple t;
  t.b.frames_per_wait = all_end_waits ? 1 : 1000;
  stream flood{t.out, frames};
  REQUIRE(flood.pump());
  REQUIRE(reaches({&t.b}, [&] { return flood.is_in(t.b[t.in]); }));
  flood.count = window + 1;
  const bool are_due = frames >= (all_end_waits ? 48U : 32U);
  CHECK(reaches({&t.a}, [&] { return flood.pump(); }, are_due ? 30s : 100ms) == are_due);
}

TEST_CASE("fragments share calls while the adapter is busy, and none is left behind") {
  const bool is_cut_short = GENERATE(false, true);
  CAPTURE(is_cut_short);
  couple t;
  constexpr std::size_t count = 30;
  const stream expected{t.out, count, {4000}};
  const std::uint64_t before = ucxx::verbs_counts().send_calls;
  for (std::size_t number = 0; number < count; ++number) {
    const std::string body = body_of(number, 4000);
    REQUIRE(t.out.send({.id = static_cast<std::uint8_t>(number),
                        .payload = std::as_bytes(std::span(body)),
                        .continued = is_cut_short || number + 1 < count}) == result::done);
  }
  CHECK(ucxx::verbs_counts().send_calls - before <= count / 2);
  if (is_cut_short) static_cast<void>(t.a.transport.prepare_sleep());
  CHECK(reaches({&t.b}, [&] { return expected.is_in(t.b[t.in]); }));
}

TEST_CASE("receives are posted, completions polled and answers sent in batches") {
  couple t;
  stream requests{t.out, 40};
  stream answers{t.in, 0};
  t.b.on_frame = [&](connection&) {
    ++answers.count;
    answers.pump();
  };
  REQUIRE(requests.pump());
  REQUIRE(reaches({&t.a}, [&] { return t.out.confirm(); }));
  const ucxx::verbs_counters before = ucxx::verbs_counts();
  REQUIRE(reaches({&t.b}, [&] { return answers.sent == 40; }));
  const ucxx::verbs_counters after = ucxx::verbs_counts();
  CHECK(after.send_calls - before.send_calls <= 12);
  CHECK(after.receive_calls - before.receive_calls <= 3);
  CHECK(after.fruitful_polls - before.fruitful_polls <= 8);
  CHECK(reaches({&t.a}, [&] { return answers.is_in(t.a[t.out]); }));
}

TEST_CASE("confirm waits for the peer's adapter but not for its processor") {
  couple t;
  CHECK(t.out.confirm());
  REQUIRE(send(t.out, 0, 8) == result::done);
  CHECK(!t.out.confirm());
  // The completion must end a sleep. The keep-alive's timer would hide it if it did not.
  pollfd entry{t.a.transport.descriptor(), POLLIN, 0};
  if (t.a.transport.prepare_sleep() > 0s) CHECK(::poll(&entry, 1, 30'000) == 1);
  CHECK(reaches({&t.a}, [&] { return t.a[t.out].confirmed == 1; }));
  CHECK(t.out.confirm());
}

TEST_CASE("more senders than a shared receive queue has windows for all get through") {
  party hub;
  party senders;
  std::deque<stream> streams;
  for (int count = 0; count < 5; ++count) streams.push_back({senders.dial(hub.introduce()), 100});
  REQUIRE(reaches({&hub, &senders}, [&] {
    return std::ranges::all_of(streams,
                               [](stream& each) { return each.link.status() == connection::state::open; });
  }));
  for (stream& each : streams) each.pump();
  idle({&senders}, 30ms);
  CHECK(reaches({&hub, &senders}, [&] {
    for (stream& each : streams) each.pump();
    return std::ranges::all_of(hub.callers,
                               [&](connection* each) { return hub[*each].frames.size() == 100; });
  }));
  REQUIRE(hub.callers.size() == streams.size());
  for (const connection* each : hub.callers) CHECK(streams[0].is_in(hub[*each]));
}

TEST_CASE("a shared receive queue grows to a window for each of its senders") {
  rlimit locked{};
  ::getrlimit(RLIMIT_MEMLOCK, &locked);
  if (locked.rlim_cur < (16U << 20)) return support::skip("ulimit -l is below 16 MiB");
  party hub;
  party senders;
  std::deque<stream> streams;
  for (int count = 0; count < 3; ++count) streams.push_back({senders.dial(hub.introduce()), 1});
  const auto have_arrived = [&] {
    return std::ranges::all_of(streams, [](stream& each) { return each.pump() && each.link.confirm(); });
  };
  REQUIRE(reaches({&hub, &senders}, have_arrived));
  REQUIRE(reaches({&hub}, [&] {
    return std::ranges::all_of(hub.callers, [&](connection* each) { return !hub[*each].frames.empty(); });
  }));
  for (stream& each : streams) each.count = window;
  CHECK(reaches({&senders}, have_arrived));
}

TEST_CASE("if no more memory can be locked, a peer that takes nothing leaves buffers for the others") {
  const processes::child limited([](const processes::child&) {
    // No limit binds root, and a device serves only the user who has opened it.
    processes::expect(::geteuid() != 0 || ::setuid(65534) == 0);
    couple t;
    stream other{t.a.dial(t.b.introduce()), 100, {1000}};
    processes::expect(t.reach([&] { return other.link.status() == connection::state::open; }));
    const rlimit little{64 << 10, 64 << 10};
    processes::expect(::setrlimit(RLIMIT_MEMLOCK, &little) == 0);
    t.in.pair().stop();
    stream stuck{t.out, window, {1000}};
    processes::expect(!stuck.pump() && stuck.sent != 0);
    processes::expect(send(other.link, other.sent++, 1000) == result::done);
    processes::expect(t.reach([&] { return other.pump() && other.is_in(t.b[*t.b.callers[1]]); }));
  });
  CHECK(limited.join() == 0);
}

TEST_CASE("frames that the worker refuses come again in order, and before the news of a close") {
  couple t;
  t.b.has_memory = false;
  stream some{t.out, 20};
  REQUIRE(some.pump());
  REQUIRE(t.reach([&] { return t.out.confirm(); }));
  idle({&t.b}, 10ms);
  CHECK(t.b.transport.prepare_sleep() <= 1ms);  // No descriptor says when there is memory again.
  t.a.transport.close(t.out);
  idle({&t.b}, 50ms);
  CHECK((t.b[t.in].frames.empty() && t.b[t.in].lost.empty()));
  t.b.has_memory = true;
  REQUIRE(reaches({&t.b}, [&] { return !t.b[t.in].lost.empty(); }));
  CHECK((some.is_in(t.b[t.in]) && t.b[t.in].frames_when_lost == 20));
}

TEST_CASE("writes and reads move the bytes, embedded, staged or registered") {
  couple t;
  exposed target(t.b, 1 << 17);
  exposed source(t.a, 1 << 17, ucxx::memory_rights::source);
  exposed sink(t.a, 1 << 17, ucxx::memory_rights::destination);
  CHECK(t.out.max_access() >= source.bytes().size());
  for (const std::size_t size :
       {std::size_t{0}, std::size_t{8}, std::size_t{221}, ucxx::rc::max_staged, std::size_t{1} << 17}) {
    for (const bool registered : {false, true}) {
      if (!registered && size > ucxx::rc::max_staged) continue;
      CAPTURE(size, registered);
      std::memcpy(source.words.data(), body_of(size + (registered ? 1 : 0), size).data(), size);
      const auto keyed = [&](const exposed& own) {
        return registered ? std::optional(own.local()) : std::nullopt;
      };
      perform(t, {{kind::write, source.bytes().first(size), keyed(source), target.remote()},
                  {kind::confirm},
                  {kind::read, sink.bytes().first(size), keyed(sink), target.remote()}});
      CHECK((target.words == source.words && sink.words == source.words));
    }
  }
}

TEST_CASE("a burst of short writes is mostly unsignalled, and completes without another post") {
  couple t;
  exposed target(t.b, 300UL * 8);
  std::vector<std::uint64_t> values(300);
  std::vector<ucxx::remote_access> writes;
  for (std::size_t at = 0; at < values.size(); ++at) {
    values[at] = at * at + 1;
    writes.push_back({kind::write, bytes_of_word(values[at]), {}, target.remote(at * 8)});
  }
  const std::uint64_t before = ucxx::verbs_counts().signalled_requests;
  perform(t, writes);
  CHECK(ucxx::verbs_counts().signalled_requests - before <= 40);
  perform(t, {{kind::confirm}});
  CHECK(target.words == values);
}

TEST_CASE("each end tells the other whether its writes need confirming") {
  const couple t(ucxx::flush_read::never);
  CHECK((t.out.needs_no_confirm && !t.in.needs_no_confirm));
}

TEST_CASE("atomics return the old value, and follow earlier writes") {
  couple t;
  if ((t.a.transport.interfaces()[0].attributes.flags & t.b.transport.interfaces()[0].attributes.flags &
       ucxx::capability::atomic64) == 0)
    return support::skip("the device has no atomics");
  exposed target(t.b, 8);
  std::array<std::uint64_t, 4> words{40};
  perform(t, {{kind::write, bytes_of_word(words[0]), {}, target.remote()},
              {kind::fetch_add, bytes_of_word(words[1]), {}, target.remote(), 2},
              {kind::compare_swap, bytes_of_word(words[2]), {}, target.remote(), 7, 41},
              {kind::compare_swap, bytes_of_word(words[3]), {}, target.remote(), 9, 42}});
  CHECK(words == std::array<std::uint64_t, 4>{40, 40, 42, 42});
  CHECK(target.words[0] == 9);

  CHECK(t.out.post({kind::fetch_add, bytes_of_word(words[0]), {}, target.remote(4), 1}) == result::failed);
  REQUIRE(t.reach([&] { return t.a[t.out].lost.size() == 1; }));
  // Soft-RoCE would refuse it too, but in other words.
  CHECK(t.a[t.out].lost[0].find("aligned") != std::string::npos);
}

TEST_CASE("an access beyond its key is denied after the earlier ones, and the other end is lost") {
  for (const int mistake : {0, 1, 2}) {
    CAPTURE(mistake);
    couple t;
    exposed target(t.b, 32);
    const exposed read_only(t.b, 8, ucxx::memory_rights::remote_read);
    std::uint64_t one = 1;
    const std::array wrong{target.remote(32), read_only.remote(),
                           ucxx::keyed_address{target.base, target.keys.remote_key() ^ 1}};
    for (const ucxx::keyed_address place :
         {target.remote(0), target.remote(8), wrong[static_cast<std::size_t>(mistake)], target.remote(16)})
      REQUIRE(t.out.post({kind::write, bytes_of_word(one), {}, place}) == result::posted);
    REQUIRE(t.reach([&] { return t.a[t.out].denied == 1 && t.b[t.in].lost.size() == 1; }));
    CHECK((t.a[t.out].accessed == 2 && t.a[t.out].lost.empty()));
    CHECK(target.words == std::vector<std::uint64_t>{1, 1, 0, 0});
    CHECK(t.out.post({kind::confirm}) == result::failed);
  }
}

TEST_CASE("the end whose access is denied tells the other, which need not find that out by itself") {
  couple t;
  const exposed target(t.b, 8);
  std::uint64_t one = 1;
  REQUIRE(t.out.post({kind::write, bytes_of_word(one), {}, target.remote(8)}) == result::posted);
  REQUIRE(reaches({&t.a}, [&] { return t.a[t.out].denied == 1; }));
  // Unlike `service`, `progress` sends no keep-alive and reads none of the adapter's events.
  const ucxx::impl::time_point limit = ucxx::impl::after(30s);
  while (t.b[t.in].lost.empty() && ucxx::impl::clock::now() < limit) t.b.transport.progress(t.b);
  CHECK(t.b[t.in].lost.size() == 1);
}

TEST_CASE("no write lands through a connection that has been closed") {
  couple t;
  const exposed target(t.b, 8);
  std::uint64_t one = 1;
  t.b.transport.close(t.in);
  REQUIRE(t.out.post({kind::write, bytes_of_word(one), {}, target.remote()}) == result::posted);
  REQUIRE(reaches({&t.a}, [&] { return !t.a[t.out].lost.empty(); }));
  idle({&t.a}, 20ms);
  CHECK((t.a[t.out].accessed == 0 && target.words[0] == 0));
}

TEST_CASE("a channel learns what became of its accesses, though the peer's goodbye overtakes that") {
  if (!support::emulated()) return support::skip(support::not_emulated);
  const bool is_stale = GENERATE(true, false);
  CAPTURE(is_stale);
  couple t;
  t.out.auxiliary = true;
  const exposed target(t.b, 16);
  std::uint64_t one = 1;
  const support::tampering slow("tc qdisc add dev veth1 root netem delay 100ms",
                                "tc qdisc del dev veth1 root");
  for (const std::size_t offset : {0U, is_stale ? 16U : 8U})
    REQUIRE(t.out.post({kind::write, bytes_of_word(one), {}, target.remote(offset)}) == result::posted);
  t.out.part(0);
  const record& heard = t.a[t.out];
  REQUIRE(reaches({&t.a}, [&] { return heard.denied != 0 || !heard.lost.empty(); }));
  CHECK(heard.accessed == (is_stale ? 1 : 2));
  CHECK(heard.denied == (is_stale ? 1 : 0));
  CHECK(heard.lost == std::vector<std::string>(is_stale ? 0 : 1, "it closed the connection"));
}

TEST_CASE("a connection takes the pair of ports that it is told") {
  if (support::rdma_ports().size() < 2) return support::skip("there is only one RDMA port");
  const std::string both = support::rdma_ports().front() + "," + support::rdma_ports().back();
  party a(both);
  party b(both);
  REQUIRE(a.transport.interfaces().size() == 2);
  for (const std::size_t pair : {0U, 1U, 2U, 3U}) {
    const card theirs = b.introduce(pair % 2);
    ucxx::remote_interface remote = theirs.remote();
    remote.from = pair / 2;
    remote.auxiliary = pair != 0;
    if (!a.transport.why_unreachable(remote).empty()) continue;
    b.callers.clear();
    stream one{a.transport.connect(remote), 1};
    REQUIRE(
        reaches({&a, &b}, [&] { return one.pump() && !b.callers.empty() && one.is_in(b[*b.callers[0]]); }));
    const connection& in = *b.callers[0];
    CHECK((one.link.own_interface == pair / 2 && one.link.peer_interface == pair % 2));
    CHECK((in.own_interface == pair % 2 && in.peer_interface == pair / 2));
    CHECK((in.auxiliary == remote.auxiliary && one.link.auxiliary == remote.auxiliary));
  }
}
