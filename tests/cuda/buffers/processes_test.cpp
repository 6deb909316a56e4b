// Device memory between processes. CUDA does not survive a fork, so only the children call it.
#include <memory>

#include <ucxx/device/host_mem_list.hpp>

#include "cuda/buffers/gpu.hpp"
#include "processes/child.hpp"

namespace {

using namespace gpu;

using rank = processes::basic_rank<ucxx::self, ucxx::shm, ucxx::tcp, ucxx::cuda_copy, ucxx::cuda_ipc>;

bool has_gpus(int count) {
  const processes::child probe([&](const processes::child&) { ::_exit(device_count() >= count ? 0 : 1); });
  return probe.join() == 0;
}

void run_pair(const std::function<void(rank&)>& body) {
  if (!has_gpus(1)) return support::skip("there is no GPU");
  CHECK(processes::succeeds(2, [&](ucxx::forked_bootstrap& ranks) {
    rank own(ranks, over(direct_route.transports));
    body(own);
    own.job.barrier();
  }));
}

bool issues_copies(const rank& own) { return own.worker.id() < own.peer().id(); }

/// There and back, each way with other bytes.
void ping_pong(rank& own, const buffer& memory, std::uint64_t seed) {
  for (const int sender : {0, 1}) {
    const bytes data = pattern(memory.size(), 2 * seed + static_cast<unsigned>(sender));
    if (own.index == sender) memory.fill(data);
    (own.index == sender ? own.peer().send(label, memory.span()) : own.peer().recv(label, memory.span()))
        .wait();
    expect(memory.holds(data));
  }
}

}  // namespace

TEST_CASE("one process issues the copies in both directions, through one mapping") {
  run_pair([](rank& own) {
    const buffer memory(mib + 3);
    for (std::uint64_t round = 0; round < 5; ++round) ping_pong(own, memory, round);
    expect(own.worker.counters().device_copies_direct == (issues_copies(own) ? 10 : 0));
    expect(own.worker.counters().device_bytes_staged == 0);
    if (is_stand_in()) expect(stand_in::mappings_made() == (issues_copies(own) ? 1 : 0));
    own.job.barrier();
  });
}

TEST_CASE("memory that is freed and allocated again is mapped afresh") {
  run_pair([](rank& own) {
    for (std::uint64_t round = 0; round < 6; ++round) {
      const buffer memory((4 - round % 3) * mib);
      ping_pong(own, memory, round);
    }
    expect(own.worker.counters().device_bytes_staged == 0);
  });
}

TEST_CASE(
    "a mapping is closed once its owner has freed the memory, but not while a kernel may need the relay") {
  if (!is_stand_in()) return support::skip("only the stand-in counts its mappings");
  run_pair([](rank& own) {
    const buffer kept(kib);
    ping_pong(own, kept, 0);
    bytes on_host(8);
    const ucxx::region region = own.worker.expose(on_host);
    const auto key = own.bytes_of(1 - own.index, region.key());
    std::optional<buffer> successor;
    {
      const ucxx::device::host_mem_list relayed(own.worker, {ucxx::device::counter_entry(key)});
      ping_pong(own, buffer(mib), 1);
      successor.emplace(mib);  // At the same address.
      // Long enough for a sweep at the owner, and then one here.
      const auto swept = std::chrono::steady_clock::now() + 3 * ucxx::impl::device_mappings::sweep_interval;
      expect(!own.worker.progress_until([] { return false; }, swept));
      expect(stand_in::mappings_open() == (issues_copies(own) ? 2 : 0));
    }
    if (!issues_copies(own)) return own.job.barrier();
    const auto limit = std::chrono::steady_clock::now() + patience;
    while (stand_in::mappings_open() != 1) {
      expect(std::chrono::steady_clock::now() < limit);
      own.worker.progress();
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    own.job.barrier();
  });
}

TEST_CASE("the mappings of a peer that has ended are closed, also by a worker that sleeps") {
  if (!is_stand_in()) return support::skip("only the stand-in counts its mappings");
  CHECK(processes::succeeds(1, [](ucxx::forked_bootstrap&) {
    const processes::child victim([](const processes::child& parent) {
      stack worker(over(direct_route.transports));
      const buffer memory(kib);
      const ucxx::device_region region = worker.expose(memory.span());
      parent.tell(worker.address());
      parent.tell(region.key());
      worker.recv(label, {}).wait();
    });
    stack worker(over(direct_route.transports));
    const stack::endpoint peer = worker.connect(victim.hear());
    static_cast<void>(peer.attach(victim.hear()));
    expect(stand_in::mappings_open() == 1);
    victim.kill();
    expect(comes_about(worker, [] { return stand_in::mappings_open() == 0; }));
  }));
}

TEST_CASE("the allocations that stay mapped are the 256 used last, and those that a remote_region holds") {
  if (!is_stand_in()) return support::skip("only the stand-in counts its mappings");
  run_pair([](rank& own) {
    const buffer exposed(pattern(8, 1));
    const ucxx::device_region region = own.worker.expose(exposed.span());
    const auto keys = own.bootstrap.allgather(region.key());
    const ucxx::remote_region remote = own.peer().attach(keys[static_cast<std::size_t>(1 - own.index)]);
    std::vector<std::unique_ptr<buffer>> all;
    for (std::uint64_t round = 0; round < 260; ++round)
      ping_pong(own, *all.emplace_back(std::make_unique<buffer>(8)), round);
    expect(stand_in::mappings_open() == (issues_copies(own) ? 256 : 1));
    expect(remote.device_pointer() != nullptr);
    const int made = stand_in::mappings_made();
    // The oldest is used again, and so it is not the one that makes way.
    for (const std::size_t index : {5U, 0U, 5U}) ping_pong(own, *all[index], 0);
    expect(stand_in::mappings_made() - made == (issues_copies(own) ? 1 : 0));
    own.job.barrier();
  });
}

TEST_CASE("memory that cannot be exported is copied by its owner, or staged if neither side's can be") {
  run_pair([](rank& own) {
    constexpr std::size_t size = 900 * kib;
    for (const int pooled : {0, 1}) {
      const std::uint64_t before = own.worker.counters().device_copies_direct;
      ping_pong(own, buffer(size, own.index == pooled ? source::pool : source::plain), 0);
      expect(own.worker.counters().device_copies_direct - before == (own.index == pooled ? 2 : 0));
    }
    expect(own.worker.counters().device_bytes_staged == 0);
    ping_pong(own, buffer(size, source::pool), 1);
    expect(own.worker.counters().device_bytes_staged == 2 * size);
  });
}

TEST_CASE("memory that the peer cannot map is staged") {
  if (!is_stand_in()) return support::skip("only the stand-in fails on demand");
  run_pair([](rank& own) {
    stand_in::refuse_mappings(true);
    const buffer memory(600 * kib);
    for (std::uint64_t round = 0; round < 2; ++round) ping_pong(own, memory, round);
    expect(own.worker.counters().device_bytes_staged == 4 * memory.size());
    const ucxx::device_region region = own.worker.expose(memory.span());
    const auto keys = own.bootstrap.allgather(region.key());
    const ucxx::remote_region remote = own.peer().attach(keys[static_cast<std::size_t>(1 - own.index)]);
    const buffer in(memory.size());
    remote.get(0, in.span()).wait();
    expect(remote.device_pointer() == nullptr && in.holds(pattern(in.size(), 3)));
    expect(cudaGetLastError() == cudaSuccess);
    own.job.barrier();
  });
}

TEST_CASE("a mapped region of device memory is accessed while its owner makes no call") {
  run_pair([](rank& own) {
    const bytes mine = pattern(mib, static_cast<unsigned>(own.index));
    const bytes theirs = pattern(mib, static_cast<unsigned>(1 - own.index));
    const buffer exposed(mib);
    const buffer out(mine);
    const buffer in(mib);
    const ucxx::device_region region = own.worker.expose(exposed.span());
    const auto keys = own.bootstrap.allgather(region.key());
    const ucxx::remote_region remote = own.peer().attach(keys[static_cast<std::size_t>(1 - own.index)]);
    expect(remote.device_pointer() != nullptr);
    for (const int turn : {0, 1}) {
      if (own.index == turn) {
        remote.put(0, out.span()).wait();
        own.peer().flush().wait();
        remote.get(0, in.span()).wait();
      }
      own.meet();
    }
    bytes through_pointer(mib);
    must(cudaMemcpy(through_pointer.data(), remote.device_pointer(), mib, cudaMemcpyDeviceToHost));
    expect(exposed.holds(theirs) && in.holds(mine) && through_pointer == mine);
    own.meet();
  });
}

TEST_CASE("a region that was attached for another device is mapped again for its owner's") {
  if (!has_gpus(2)) return support::skip("it takes two GPUs");
  run_pair([](rank& own) {
    const buffer exposed(mib);
    const ucxx::device_region region = own.worker.expose(exposed.span());
    const auto key = own.bootstrap.allgather(region.key())[static_cast<std::size_t>(1 - own.index)];
    must(cudaSetDevice(1));
    static_cast<void>(own.peer().attach(key));
    must(cudaSetDevice(0));
    expect(own.peer().attach(key).device_pointer() != nullptr);
    own.meet();
  });
}

TEST_CASE("the death of a peer ends every operation on device memory, even while the stream stands still") {
  if (!has_gpus(1)) return support::skip("there is no GPU");
  for (const route& how : routes) {
    CHECK(processes::succeeds(1, [&](ucxx::forked_bootstrap&) {
      const processes::child victim([&](const processes::child& parent) {
        stack worker(over(how.transports));
        const buffer memory(mib);
        const ucxx::device_region region = worker.expose(memory.span());
        parent.tell(worker.address());
        parent.tell(region.key());
        const stack::endpoint peer = worker.connect(parent.hear());
        std::array pending{peer.send(label, memory.span()), peer.recv(ucxx::tag{8}, memory.span())};
        peer.send(ucxx::tag{9}, {}).wait();
        ucxx::wait_all(pending);
      });
      stack worker(over(how.transports));
      const stack::endpoint peer = worker.connect(victim.hear());
      const ucxx::remote_region remote = peer.attach(victim.hear());
      victim.tell(worker.address());
      const buffer memory(mib);
      held_stream stream;
      const ucxx::cuda_span<char> span = memory.span(stream.get());
      std::array pending{peer.recv(label, span), peer.send(ucxx::tag{8}, span), peer.write(span),
                         peer.read(span),        remote.put(0, span),           remote.get(0, span)};
      peer.recv(ucxx::tag{9}, {}).wait();
      victim.kill();
      for (ucxx::request& each : pending) {
        // A get that came in frames may have all its bytes, and then waits only for the stream.
        if (&each == &pending.back()) stream.release();
        expect(each.wait_for(patience));
        expect(each.error() == ucxx::errc::peer_lost || &each == &pending.back());
      }
    }));
  }
}
