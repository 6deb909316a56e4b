// Making memory lists, and the relay step by step: the test's own thread is the kernel.
#include <array>
#include <thread>

#include "device/cpu.hpp"
#include "device/rig.hpp"

using namespace device_test;
using ucxx::errc;
using ucxx::device::entry;
using ucxx::device::flags;
using ucxx::device::host_mem_list;
using ucxx::device::list_view;

namespace {

using host_rig = rig<cpu<support::worker>>;
using tracker = ucxx::device::request;

route over_shm() { return {"shm", only_over("shm"), false, true}; }

status finish(const host_rig& t, tracker& pending) {
  t.until([&] { return pending.progress() != status::pending; });
  return pending.progress();
}

/// Drives `a` and one peer, so that the other stands still.
support::driver only_with(host_rig& t, host_rig::party& peer) {
  support::driver some;
  some.drive(t.a.worker);
  some.drive(peer.worker);
  return some;
}

}  // namespace

TEST_CASE("a list rejects an entry with a part missing, and names it") {
  host_rig t(over_shm());
  const auto refusal = [&](const std::function<void(entry&)>& spoil) {
    entry second = t.entry_to(t.b);
    spoil(second);
    return support::thrown_by([&] { t.list({t.entry_to(t.c), second}); });
  };
  CHECK(!refusal([](entry&) {}).code);
  CHECK(refusal([](entry& e) { e.local = nullptr; }).code == errc::invalid_argument);
  CHECK(refusal([](entry& e) { e.key = {}; }).code == errc::invalid_argument);
  CHECK(refusal([](entry& e) { e.length = 0; }).code == errc::invalid_argument);
  CHECK(support::contains(refusal([](entry& e) { e.length = 0; }).what, "entry 1 "));
  CHECK(refusal([](entry& e) { e.key = e.key.first(20); }).code == errc::invalid_key);
  CHECK(support::contains(refusal([](entry& e) { e.key = e.key.first(20); }).what, "entry 1 "));
  CHECK(refusal([](entry& e) { e.remote_offset = 33; }).code == errc::out_of_range);
  CHECK(refusal([](entry& e) { e.remote_offset = SIZE_MAX; }).code == errc::out_of_range);
  CHECK(refusal([](entry& e) { e = ucxx::device::counter_entry(e.key, 4); }).code == errc::misaligned);

  support::worker stranger(support::quick());
  const ucxx::region foreign = stranger.allocate(host_rig::room);
  CHECK(refusal([&](entry& e) { e.key = foreign.key(); }).code == errc::unreachable);
  CHECK(support::thrown_by([&] { t.list({}); }).code == errc::invalid_argument);
  for (const ucxx::device::list_options& bad : {ucxx::device::list_options{.channels = 0},
                                                {.channels = 257},
                                                {.queue_depth = 0},
                                                {.queue_depth = 12},
                                                {.timeout = {}}})
    CHECK(support::thrown_by([&] { t.usual_list(bad); }).code == errc::invalid_argument);
}

TEST_CASE("D9: the remote pointer is the peer's memory where that is mapped") {
  host_rig t(over_shm());
  const ucxx::region mapped = t.b.worker->allocate(64);
  const host_mem_list list = t.list({t.entry_to(t.b), {t.source.data(), mapped.key(), 5, 8}});
  const list_view view = list.view();
  CHECK((list.size() == 2 && view.size() == 2 && view.channels() == 1));
  CHECK((!list.is_direct(0) && list.is_direct(1) && !list.is_direct(2)));
  CHECK((view.remote_pointer(0) == nullptr && view.remote_pointer(2) == nullptr));
  CHECK(list_view().remote_pointer(0) == nullptr);
  *static_cast<char*>(view.remote_pointer(1)) = 'x';
  CHECK(mapped.as<char>()[5] == 'x');

  // With no increment the last entry is data like the others, and this one needs no progress.
  CHECK(view.put_all() == status::pending);
  CHECK(support::text_of(mapped.bytes().subspan(5, 8)) == t.source.substr(0, 8));
  tracker pending;
  CHECK(view.put_some(nullptr, nullptr, nullptr, nullptr, 1, 0, 0, 0, 0, flags::none, &pending) ==
        status::invalid_argument);
  CHECK(pending.progress() == status::invalid_argument);
  CHECK(view.put(0, 0, 0, 1, 0, flags::none, &pending) == status::pending);
  CHECK(finish(t, pending) == status::done);
}

TEST_CASE("D2: threads that add to one mapped counter lose no increment") {
  constexpr std::uint64_t threads = 4;
  constexpr std::uint64_t adds = 100'000;
  host_rig t({"direct", only_over("shm"), true, true});
  const host_mem_list list = t.usual_list();
  REQUIRE(list.is_direct(1));
  run_grid({.threads = threads}, [view = list.view()] {
    for (std::uint64_t done = 0; done < adds; ++done) view.counter_add(1, 1);
  });
  CHECK(t.b.counter() == threads * adds);
}

TEST_CASE("D3: the last entry is the counter if there is an increment, and data if there is none") {
  host_rig t(over_shm());
  const host_mem_list list = t.list({t.entry_to(t.b, 0, 0, 10), t.entry_to(t.b, 50, host_rig::room, 16)});
  tracker pending;
  list.view().put_all(3, 0, flags::none, &pending);
  REQUIRE(finish(t, pending) == status::done);
  CHECK((t.b.counter(0) == 3 && t.b.counter(1) == 0));
  list.view().put_all(0, 0, flags::none, &pending);
  REQUIRE(finish(t, pending) == status::done);
  CHECK(t.b.memory->read().substr(host_rig::room, 16) == t.source.substr(50, 16));
}

TEST_CASE("D4: with no increment, put_some needs no counter") {
  host_rig t(over_shm());
  const host_mem_list list = t.list({t.entry_to(t.b, 0, 1, 3)});
  const unsigned index = 0;
  const std::size_t offset = 0;
  const std::size_t length = 3;
  tracker pending;
  list.view().put_some(&index, &offset, &offset, &length, 1, 0, 0, 0, 0, flags::none, &pending);
  CHECK(finish(t, pending) == status::done);
  CHECK(t.b.data().substr(1, 3) == t.source.substr(0, 3));
}

TEST_CASE("D5: a block meets before it copies, and again before its leader raises the counter") {
  /// Stands for the other threads, and notes what they would find at each meeting.
  struct witness final : ucxx::impl::kernel::meeting_point {
    host_rig t{{"direct", only_over("shm"), true, true}};
    std::vector<std::pair<bool, std::uint64_t>> copied_and_counter;

    std::uint64_t meet(bool /*leads*/, std::uint64_t value) noexcept override {
      copied_and_counter.emplace_back(support::same(t.b.data(), t.source), t.b.counter());
      return value;
    }
  } others;
  const host_mem_list list = others.t.usual_list();
  run_grid({}, [&] {
    ucxx::impl::kernel::this_host_thread.block = &others;
    list.view().put_all<level::block>(1);
  });
  CHECK(others.copied_and_counter == decltype(others.copied_and_counter){{false, 0}, {true, 0}, {true, 1}});
}

TEST_CASE("D5: counters on the host") {
  std::uint64_t counter = 7;
  ucxx::device::counter_init(&counter);
  CHECK(ucxx::device::counter_wait(&counter, 1, {1000}) == status::timed_out);
  ucxx::device::counter_write(&counter, 3);
  CHECK(ucxx::device::counter_read(&counter) == 3);
  CHECK(ucxx::device::counter_wait(&counter, 2) == status::done);
}

TEST_CASE("D5, D6: a stalled channel holds up its own increment, and no other channel") {
  host_rig t(over_shm());
  const host_mem_list list = t.list({t.entry_to(t.b), t.entry_to(t.c), t.c.counter_entry()}, {.channels = 2});
  const list_view view = list.view();
  tracker stalled;
  tracker free;
  view.put(0, 0, 0, 100, 0);
  view.counter_add(2, 1, 0, 0, flags::none, &stalled);
  view.put(1, 0, 0, 100, 1);
  view.counter_add(2, 1, 8, 1, flags::none, &free);
  only_with(t, t.c).until([&] { return free.progress() == status::done; });
  CHECK((t.c.counter(0) == 0 && t.c.counter(1) == 1));
  CHECK(stalled.wait(1000) == status::timed_out);
  CHECK(stalled.progress() == status::pending);
  CHECK(finish(t, stalled) == status::done);
  CHECK(t.c.counter(0) == 1);
}

TEST_CASE("D7: no_delay keeps a call out of the batch of those that follow") {
  for (const flags how : {flags::none, flags::no_delay}) {
    host_rig t(over_shm());
    const host_mem_list list = t.list({t.entry_to(t.b), t.entry_to(t.c)});
    tracker first;
    tracker second;
    list.view().put(1, 0, 0, 100, 0, how, &first);
    list.view().put(0, 0, 0, 100, 0, flags::none, &second);
    const support::driver some = only_with(t, t.c);
    some.until([&] { return how == flags::none ? t.c.data()[1] != 0 : first.progress() == status::done; });
    some.spin();
    CHECK(first.progress() == (how == flags::none ? status::pending : status::done));
    CHECK(finish(t, second) == status::done);
  }
}

TEST_CASE("D7: an increment with no_delay does not wait for the put that follows it") {
  host_rig t(over_shm());
  const host_mem_list list = t.list({t.entry_to(t.b), t.c.counter_entry()});
  tracker first;
  tracker second;
  list.view().counter_add(1, 1, 0, 0, flags::no_delay, &first);
  list.view().put(0, 0, 0, 100, 0, flags::none, &second);
  only_with(t, t.c).until([&] { return first.progress() == status::done; });
  CHECK(t.c.counter() == 1);
  CHECK(finish(t, second) == status::done);
}

TEST_CASE("D5: a direct increment waits for the relayed data before it") {
  host_rig t(over_shm());
  const ucxx::region counter = t.c.worker->allocate(8);
  const host_mem_list list = t.list({t.entry_to(t.b), ucxx::device::counter_entry(counter.key())});
  REQUIRE(list.is_direct(1));
  std::atomic<status> outcome = status::pending;
  const std::jthread kernel([&] { outcome = list.view().put_all(1); });
  only_with(t, t.c).spin();
  CHECK(outcome == status::pending);
  t.until([&] { return ucxx::device::counter_read(counter.as<std::uint64_t>().data()) == 1; });
  CHECK(support::same(t.b.data(), t.source));
  t.until([&] { return outcome == status::done; });
}

TEST_CASE("D5: a direct increment is not made if the relayed data before it does not arrive") {
  host_rig t(over_shm());
  const ucxx::region counter = t.c.worker->allocate(8);
  const host_mem_list list = t.list({t.entry_to(t.b), ucxx::device::counter_entry(counter.key())},
                                    {.timeout = std::chrono::milliseconds(1)});
  REQUIRE(list.is_direct(1));
  CHECK(list.view().put_all(1) == status::timed_out);  // Nothing drives the relay meanwhile.
  CHECK(counter.as<std::uint64_t>()[0] == 0);
  t.until([&] { return support::same(t.b.data(), t.source); });
  t.spin();
}

TEST_CASE("D5, D6: data that fails stops its counter, and nothing that went before or to other peers") {
  host_rig t(over_shm());
  host_mem_list list = t.list({t.entry_to(t.b), t.entry_to(t.c), t.c.counter_entry()});
  const list_view view = list.view();
  std::array<tracker, 3> calls;
  view.put(0, 0, 0, 10, 0, flags::none, calls.data());
  REQUIRE(finish(t, calls[0]) == status::done);
  view.put(0, 0, 0, 10, 0, flags::none, calls.data());
  view.put(1, 0, 0, 10, 0, flags::none, &calls[2]);
  REQUIRE(finish(t, calls[2]) == status::done);

  t.b.memory.reset();
  view.put_all(1, 0, flags::none, &calls[1]);
  view.counter_add(2, 1, 8, 0, flags::none, &calls[2]);
  CHECK(finish(t, calls[1]) == status::invalid_key);
  CHECK(finish(t, calls[2]) == status::done);
  CHECK(calls[0].progress() == status::done);
  CHECK((t.c.counter(0) == 0 && t.c.counter(1) == 1));
  CHECK(view.flush() == status::invalid_key);
  CHECK(support::thrown_by([&] { list.flush(); }).code == errc::invalid_key);
  CHECK(!support::thrown_by([&] { list.flush(); }).code);
}

TEST_CASE("a post that finds no room in time breaks its channel alone") {
  host_rig t(over_shm());
  host_mem_list list =
      t.usual_list({.channels = 2, .queue_depth = 2, .timeout = std::chrono::milliseconds(1)});
  const list_view view = list.view();
  CHECK(view.put(0, 0, 0, 1) == status::pending);
  CHECK(view.put(0, 1, 1, 1) == status::pending);
  CHECK(view.put(0, 2, 2, 1) == status::timed_out);
  CHECK(view.counter_add(1, 1) == status::timed_out);
  tracker other;
  view.counter_add(1, 1, 8, 1, flags::none, &other);
  CHECK(finish(t, other) == status::done);
  t.until([&] { return t.b.data()[1] != 0; });
  t.spin();
  CHECK((t.b.data()[2] == 0 && t.b.counter(0) == 0));
  CHECK(support::thrown_by([&] { list.flush(); }).code == errc::timed_out);
}

TEST_CASE("the host's flush and the list's destructor finish what was posted") {
  host_rig t({"mapped", only_over("shm"), true, false});
  host_mem_list list = t.usual_list();
  list.view().put_all(1);
  list.flush();
  CHECK(t.b.counter() == 1);
  list.view().put_all(1);
  list = t.usual_list();
  CHECK(t.b.counter() == 2);
}

TEST_CASE("a worker's destructor finishes what was posted to its lists") {
  host_rig t({"mapped", only_over("shm"), true, false});
  const host_mem_list list = t.usual_list();
  list.view().put_all(1);
  t.a.worker.reset();
  CHECK(t.b.counter() == 1);
}

TEST_CASE("the host's flush has a deadline") {
  host_rig t(over_shm());
  host_mem_list list = t.usual_list();
  tracker pending;
  list.view().put_all(1, 0, flags::none, &pending);
  CHECK(support::thrown_by([&] { list.flush(support::now()); }).code == errc::timed_out);
  CHECK(finish(t, pending) == status::done);
}

TEST_CASE("an idle list lets its worker sleep, and a sleeping worker still relays") {
  host_rig t({"mapped", only_over("shm"), true, false});
  const host_mem_list list = t.usual_list();
  t.until([&] { return t.a.worker->prepare_sleep() > std::chrono::microseconds(200); });
  list.view().counter_add(1, 1);
  CHECK(t.a.worker->progress_until([&] { return t.b.counter() == 1; }, support::now() + support::patience));
}

TEST_CASE("destroying the worker ends the waits on its lists") {
  host_rig t({"mapped", only_over("shm"), true, false});
  host_mem_list list = t.usual_list();
  t.spin();
  t.a.worker.reset();
  tracker pending;
  list.view().put(0, 0, 0, 1, 0, flags::none, &pending);
  CHECK(pending.wait() == status::closed);
  const std::uint64_t counter = 0;
  CHECK(ucxx::device::counter_wait(&counter, 1, list.view().limit()) == status::closed);
  CHECK(support::thrown_by([&] { list.flush(); }).code == errc::closed);
}

TEST_CASE("a list cannot be made to a peer that is lost") {
  host_rig t(over_shm());
  const host_mem_list first = t.usual_list();
  t.spin();
  t.b.worker.reset();
  const std::uint64_t counter = 0;
  const ucxx::device::wait_limit glance{1, first.view().limit().failure};
  t.until([&] { return ucxx::device::counter_wait(&counter, 1, glance) == status::peer_lost; });
  CHECK(support::thrown_by([&] { t.usual_list(); }).code == errc::peer_lost);
}
