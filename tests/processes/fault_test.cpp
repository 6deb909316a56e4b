// Processes that exit, die, fork, dawdle, or are denied something.
#include <optional>

#include "processes/child.hpp"
#include "processes/ranks.hpp"
#include "processes/system.hpp"
#include "support/capture.hpp"
#include "support/catch.hpp"
#include "support/skip.hpp"

namespace {

using namespace processes;
using namespace std::chrono_literals;
using ucxx::errc;
using ucxx::tag;
using scheme = ucxx::rendezvous_scheme;

bool has_seccomp() {
  return succeeds(1, [](auto&) { expect(deny_own_copies()); });
}

/// Ranks 0 and 1 send to each other in turn, twice each.
void take_turns(rank& self, std::size_t size) {
  for (int turn = 0; turn < 4; ++turn) {
    const bytes out = pattern(size, static_cast<std::uint64_t>(turn));
    if (turn % 2 == self.index) {
      self.peer().send(tag{turn}, out).wait();
      continue;
    }
    bytes in(size);
    self.peer().recv(tag{turn}, in).wait();
    expect(in == out);
  }
}

constexpr std::size_t unfinished_size = 16 * mib;

/// Starts a send of `unfinished_size` unless `idle`, takes it one step further when nudged, and then stalls.
void be_victim(const child& line, ucxx::const_bytes survivor, const ucxx::config& chosen, bool idle) {
  stack worker(chosen);
  const stack::endpoint peer = worker.connect(survivor);
  bytes memory(unfinished_size);
  const ucxx::region region = worker.expose(memory);
  peer.send(tag{1}, pattern(100, 1)).wait();
  const ucxx::request sending = idle ? ucxx::request() : peer.send(tag{2}, memory);
  line.tell(worker.address());
  line.tell(region.key());
  line.hear();
  worker.progress();
  line.nudge();
  line.hear();
}

void outlive_victim(rank& self, const ucxx::config& chosen, bool idle) {
  const child line([&](const child& own) { be_victim(own, self.worker.address(), chosen, idle); });
  const stack::endpoint victim = self.worker.connect(line.hear());
  const std::vector<std::byte> key = line.hear();
  bytes large(unfinished_size);
  bytes small(100);
  std::vector<ucxx::request> doomed;
  doomed.push_back(self.worker.recv(idle ? tag{3} : tag{2}, large));
  self.worker.progress_until([&] {
    const ucxx::counters count = self.worker.counters();
    return idle ? count.unexpected_eager > 0 : count.expected_eager + count.expected_rendezvous > 0;
  });
  if (idle) doomed.clear();
  line.nudge();
  line.hear();

  const ucxx::remote_region remote = victim.attach(key);
  std::uint64_t old = 0;
  ucxx::request from_anyone = self.worker.recv(tag{9}, {});
  doomed.push_back(victim.recv(tag{4}, small));
  doomed.push_back(victim.read(small));
  doomed.push_back(victim.send_sync(tag{5}, {}));
  doomed.push_back(remote.get(0, small));
  doomed.push_back(remote.fetch_add(0, 1, old));
  remote.put(0, small).detach();
  doomed.push_back(victim.flush());
  doomed.push_back(victim.send(tag{6}, bytes(unfinished_size)));
  for (const ucxx::request& each : doomed) expect(!each.ended());

  line.kill();
  for (ucxx::request& each : doomed) expect_error(errc::peer_lost, "its process ended", [&] { each.wait(); });
  expect_error(errc::peer_lost, "its process ended", [&] { victim.send(tag{7}, {}).wait(); });
  expect(contains(victim.describe(), "its process ended"));
  victim.recv(tag{1}, small).wait();
  expect(small == pattern(100, 1));

  expect(!from_anyone.ended());
  self.meet();
  expect(from_anyone.wait().source == self.peer().id());
}

void survive_a_kill(const ucxx::config& chosen, bool idle = false) {
  run(2, chosen, [&](rank& self) {
    if (self.index == 0) {
      outlive_victim(self, chosen, idle);
    } else {
      self.meet();
      self.peer().send(tag{9}, {}).wait();
    }
    take_turns(self, mib);
  });
}

}  // namespace

TEST_CASE("transfers fall back to the ring when either process is denied cross-process copies") {
  if (!has_seccomp()) return support::skip("a process cannot install a seccomp filter here");
  const int denied = GENERATE(0, 1);
  const scheme forced = GENERATE(scheme::automatic, scheme::get, scheme::put, scheme::split);
  CAPTURE(denied, forced);
  run(2, {.rendezvous_threshold = 64 * kib, .rendezvous_scheme = forced}, [&](rank& self) {
    if (self.index == denied) expect(deny_own_copies());
    take_turns(self, 5 * mib + 1);
    if (self.index == denied) {
      expect(contains(self.peer().describe(), "no, the kernel denies process_vm_readv"));
      expect(self.worker.counters().rendezvous_get == 0);
    }
    self.meet();
  });
}

TEST_CASE("transfers fall back to the ring when cross-process copies are denied only after the probe") {
  if (!ranks_may_copy()) return support::skip(no_cross_process_copy);
  if (!has_seccomp()) return support::skip("a process cannot install a seccomp filter here");
  const int denied = GENERATE(0, 1);
  const scheme forced = GENERATE(scheme::automatic, scheme::get, scheme::put, scheme::split);
  CAPTURE(denied, forced);
  run(2, {.rendezvous_threshold = 64 * kib, .rendezvous_scheme = forced}, [&](rank& self) {
    self.job.barrier();
    expect(contains(self.peer().describe(), "the peer's memory: yes"));
    if (self.index == denied) expect(deny_own_copies());
    take_turns(self, 5 * mib + 1);
    // In a split the other side may take every piece, and the denial then goes unnoticed.
    if (self.index == denied && (forced == scheme::get || forced == scheme::put))
      expect(contains(self.peer().describe(), "no, the kernel denies process_vm_readv"));
    self.meet();
  });
}

TEST_CASE("W7: a late receiver gets everything from a sender that has exited") {
  const bool connects_first = GENERATE(true, false);
  const bool destroys_worker = GENERATE(true, false);
  CAPTURE(connects_first, destroys_worker);
  constexpr std::size_t count = 50;
  run_bare(2, [&](ucxx::forked_bootstrap& bootstrap) {
    stack worker;
    const auto addresses = bootstrap.allgather(worker.address());
    if (bootstrap.rank() == 0) {
      const stack::endpoint receiver = worker.connect(addresses[1]);
      for (std::size_t i = 0; i < count; ++i) receiver.send(tag{i}, pattern(i * 100, i)).wait();
      receiver.write(pattern(10000, 1)).wait();
      if (!destroys_worker) ::_exit(0);
      return;
    }
    std::optional<stack::endpoint> sender;
    if (connects_first) sender = worker.connect(addresses[0]);
    expect_error(errc::peer_lost, "rank 0 exited", [&] { bootstrap.allgather({}); });
    if (!connects_first) sender = worker.connect(addresses[0]);
    for (std::size_t i = 0; i < count; ++i) {
      bytes in(i * 100);
      expect(sender->recv(ucxx::any_tag, in).wait().tag == tag{i} && in == pattern(i * 100, i));
    }
    bytes in(10000);
    sender->read(in).wait();
    expect(in == pattern(10000, 1));
    expect_error(errc::peer_lost, "", [&] { sender->recv(ucxx::any_tag, in).wait(); });
  });
}

TEST_CASE("a worker's destructor sees its detached sends through") {
  run(2, {}, [](rank& self) {
    if (self.index == 0) self.peer().send(tag{1}, pattern(8 * mib, 1)).detach();
    self.meet();
    if (self.index == 0) return;
    bytes in(8 * mib);
    self.worker.recv(tag{1}, in).wait();
    expect(in == pattern(8 * mib, 1));
  });
}

TEST_CASE("a peer killed while idle fails what is tied to it, and nothing else") { survive_a_kill({}, true); }

TEST_CASE("a peer killed in the middle of an eager message fails what is tied to it, and nothing else") {
  survive_a_kill({.rendezvous_threshold = ucxx::threshold::infinite});
}

TEST_CASE("a peer killed in the middle of a rendezvous fails what is tied to it, and nothing else") {
  const scheme forced = GENERATE(scheme::messages, scheme::get, scheme::put, scheme::split);
  CAPTURE(forced);
  survive_a_kill({.rendezvous_threshold = 64 * kib, .rendezvous_scheme = forced});
}

TEST_CASE("a dialer with the wrong token is not admitted") {
  run(2, {}, [](rank& self) {
    const std::vector<std::byte> address = self.bytes_of(1, self.worker.address());
    if (self.index == 0) {
      using codec = ucxx::address_codec<ucxx::address_v1, ucxx::shm>;
      const ucxx::worker_address real = codec::unpack(address);
      const auto send_quoting = [&](const ucxx::admission_token& token, tag label) {
        stack stranger;
        const auto repacked = codec::pack(real.id, token, {{{real.interfaces[0].device_address}}});
        stranger.connect(repacked).send_sync(label, {}).wait();
      };
      ucxx::admission_token wrong = *real.token;
      wrong.back() ^= std::byte{1};
      expect_error(errc::peer_lost, "", [&] { send_quoting(wrong, tag{1}); });
      send_quoting(*real.token, tag{2});
    } else {
      expect(self.worker.recv(ucxx::any_tag, {}).wait().tag == tag{2});
    }
    self.job.barrier();
  });
}

TEST_CASE("a dropped request waits for config.linger, and then fails the peer") {
  const bool allocated = GENERATE(false, true);
  CAPTURE(allocated);
  run(2, {.rendezvous_threshold = 64 * kib, .linger = 100ms}, [&](rank& self) {
    bytes heap(mib);
    const ucxx::region buffer = allocated ? self.worker.allocate(mib) : self.worker.expose(heap);
    if (self.index == 0) {
      const auto start = std::chrono::steady_clock::now();
      static_cast<void>(self.peer().send(tag{1}, buffer));
      expect(std::chrono::steady_clock::now() - start >= 100ms);
      expect_error(errc::peer_lost, "config.linger", [&] { self.peer().send(tag{2}, {}).wait(); });
    }
    self.meet();
    // The sender has its buffer back, so what that holds now must not pass for the message.
    if (self.index == 1) expect_error(errc::peer_lost, "", [&] { self.peer().recv(tag{1}, buffer).wait(); });
    self.meet();
  });
}

TEST_CASE("a worker's destructor gives up after config.linger, with a warning") {
  bool passed = false;
  const std::string errors = support::capture(STDERR_FILENO, [&] {
    passed = succeeds(2, [](ucxx::forked_bootstrap& bootstrap) {
      const rank self(bootstrap, {.rendezvous_threshold = 64 * kib, .linger = 100ms});
      bytes buffer(mib);
      if (self.index == 0) return self.peer().send(tag{1}, std::move(buffer)).detach();
      expect_error(errc::peer_lost, "rank 0 exited", [&] { self.meet(); });
      expect_error(errc::peer_lost, "", [&] { self.peer().recv(tag{1}, buffer).wait(); });
    });
  });
  CAPTURE(errors);
  CHECK(passed);
  CHECK(contains(errors, "within config.linger"));
}

TEST_CASE("a forked child that destroys its copies leaves the parent unharmed") {
  constexpr std::size_t kinds = 6;
  const std::size_t first = GENERATE(0U, 1U, 2U, 3U, 4U, 5U);
  CAPTURE(first);
  run_bare(2, [&](ucxx::forked_bootstrap& bootstrap) {
    std::optional<rank> self(std::in_place, bootstrap, ucxx::config{.rendezvous_threshold = 64 * kib});
    const stack::endpoint& peer = self->peer();
    ucxx::region region = self->worker.allocate(mib);
    const bytes out = pattern(mib, 1);
    std::ranges::copy(out, region.as<char>().begin());
    std::optional<stack::active_message> kept;
    self->worker.on(ucxx::am_id{1}, [&](stack::active_message& message) { kept = message.keep(); });
    bytes in(mib);
    ucxx::request posted = peer.recv(tag{9}, in);
    std::array sending{peer.send(tag{8}, region), peer.send(ucxx::am_id{1}, {}, out)};
    self->worker.progress_until([&] { return kept.has_value(); });
    std::optional<ucxx::message> probed = self->worker.probe(tag{8});
    self->meet();
    peer.send(tag{9}, pattern(100, 1)).wait();  // It lies in the ring while the child lives.
    self->meet();

    const child copy([&](const child&) {
      for (std::size_t step = 0; step < kinds; ++step) {
        switch ((first + step) % kinds) {
          case 0: posted = {}; break;
          case 1: sending = {}; break;
          case 2: probed.reset(); break;
          case 3: kept.reset(); break;
          case 4: region = {}; break;
          default: self.reset();
        }
      }
    });
    expect(copy.join() == 0);
    self->meet();

    expect(posted.wait().size == 100 && !sending[0].ended() && !sending[1].ended());
    self->job.barrier();
    probed->receive(in).wait();
    expect(in == out);
    expect(std::ranges::equal(kept->data(), std::as_bytes(std::span(out))));
    ucxx::wait_all(sending);
    std::array streaming{peer.write(out), peer.read(in)};
    ucxx::wait_all(streaming);
    take_turns(*self, mib);
  });
}

TEST_CASE("workers put nothing in /dev/shm, and leave no descriptor or mapping behind") {
  run_bare(2, [](ucxx::forked_bootstrap& bootstrap) {
    const std::ptrdiff_t before = open_descriptors();
    for (int round = 0; round < 5; ++round) {
      rank self(bootstrap, {});
      const ucxx::region region = self.worker.allocate(mib);
      const ucxx::remote_region remote = self.attach(1 - self.index, region);
      bytes in(mib);
      ucxx::request receiving = self.worker.recv(tag{9}, in);
      self.peer().send(tag{9}, region).wait();
      receiving.wait();
      expect(contains(mappings(), "ucxx-rings") && !contains(mappings(), "/dev/shm"));
      self.job.barrier();
    }
    expect(open_descriptors() == before);
    // The names of the bootstrap's own files are all that may remain.
    const std::string left = mappings();
    for (std::size_t at = left.find("memfd:"); at != std::string::npos; at = left.find("memfd:", at + 1))
      expect(std::string_view(left).substr(at).starts_with("memfd:ucxx-spawn"));
  });
}
