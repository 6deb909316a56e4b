// Peers that restart, close, stop, fork, are signaled, misbehave or sleep.
#include <sched.h>
#include <sys/socket.h>

#include <csignal>
#include <random>

#include "faults/harness.hpp"
#include "faults/intrusion.hpp"

namespace {

using namespace faults;

constexpr std::size_t large = 8 * mib;

/// Shows its address and a key, talks, and stalls. Each life has its region at the same place.
void serve_a_region(const child& line, const ucxx::config& chosen) {
  stack worker(chosen);
  const ucxx::region region = worker.allocate(kib);
  line.tell(worker.address());
  line.tell(region.key());
  const endpoint peer = worker.connect(line.hear());
  converse(peer);
  peer.recv(tag{1}, {}).wait();
  expect(!worker.peek(ucxx::any_tag));
  line.nudge();
  line.hear();
}

struct life {
  life(stack& worker, const ucxx::config& chosen)
      : process([&](const child& line) { serve_a_region(line, chosen); }),
        address(process.hear()),
        key(process.hear()),
        peer(worker.connect(address)),
        remote(peer.attach(key)) {
    process.tell(worker.address());
    converse(peer);
  }

  void end() const {
    peer.send_sync(tag{1}, {}).wait();
    process.hear();
    process.kill();
    await_loss(peer);
  }

  child process;
  std::vector<std::byte> address;
  std::vector<std::byte> key;
  endpoint peer;
  ucxx::remote_region remote;
};

void send_close_exit(const child& line, const ucxx::config& chosen, std::size_t count, bool pauses = false) {
  stack worker(chosen);
  const endpoint peer = connect_along(line, worker);
  for (std::size_t index = 0; index < count; ++index) peer.send(tag{index}, pattern(4 * kib, index)).detach();
  peer.write(pattern(100, 1)).detach();
  peer.close().wait();
  if (pauses) {
    line.nudge();
    line.hear();
  }
  ::_exit(0);
}

void receive_from_the_departed(const endpoint& peer, std::size_t count) {
  bytes in(4 * kib);
  for (std::size_t index = 0; index < count; ++index)
    expect(peer.recv(ucxx::any_tag, in).wait().tag == tag{index} && in == pattern(4 * kib, index));
  in.resize(100);
  peer.read(in).wait();
  expect(in == pattern(100, 1));
  expect_error(errc::end_of_stream, "", [&] { peer.read(in).wait(); });
  await_loss(peer);
}

/// Each signal's handler, and whether it is blocked.
std::vector<std::pair<void (*)(int), int>> dispositions() {
  sigset_t blocked;
  ::pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  std::vector<std::pair<void (*)(int), int>> all;
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction action = {};
    ::sigaction(number, nullptr, &action);
    all.emplace_back(action.sa_handler, ::sigismember(&blocked, number));
  }
  return all;
}

volatile std::sig_atomic_t signaled = 0;

/// A rogue process does its harm to its one connection, which must fail for the cause given. Rank 1 carries
/// on.
void survive(rank& self, const ucxx::config& chosen, std::string_view cause,
             const std::function<void(const endpoint&)>& harm) {
  if (self.index == 0) {
    const child rogue([&](const child& line) {
      stack worker(chosen);
      const endpoint peer = connect_along(line, worker);
      converse(peer, 8);
      peer.send_sync(tag{1}, {}).wait();
      harm(peer);
      await_loss(peer);
    });
    const endpoint peer = connect_along(rogue, self.worker);
    converse(peer, 8);
    peer.recv(tag{1}, {}).wait();
    await_loss(peer, cause);
    expect(rogue.join() == 0);
  }
  converse(self.peer());
}

void confine_to_two_cores() {
  cpu_set_t allowed;
  expect(::sched_getaffinity(0, sizeof allowed, &allowed) == 0);
  for (std::size_t cpu = CPU_SETSIZE; cpu-- > 0 && CPU_COUNT(&allowed) > 2;) CPU_CLR(cpu, &allowed);
  expect(::sched_setaffinity(0, sizeof allowed, &allowed) == 0);
}

}  // namespace

TEST_CASE("a restarted peer gets a new connection, and its old keys and its old id are refused") {
  on_each_transport(1, [](rank& self, const ucxx::config& chosen) {
    const life first(self.worker, chosen);
    first.end();
    const life second(self.worker, chosen);
    bytes in(8);
    expect_error(errc::invalid_key, "another worker's", [&] { return second.peer.attach(first.key); });
    expect_error(errc::peer_lost, "", [&] { first.remote.get(0, in).wait(); });
    expect_error(errc::peer_lost, "", [&] { self.worker.connect(first.address).send(tag{2}, {}).wait(); });

    // The old address, had the new process been given the same port.
    const auto stale = altered(first.address, [&](ucxx::worker_address& fields) {
      fields.interfaces = ucxx::impl::unpack_worker_address(second.address, {}).interfaces;
    });
    stack uninformed(chosen);
    expect_error(errc::peer_lost, "", [&] { uninformed.connect(stale).send_sync(tag{2}, {}).wait(); });

    second.remote.get(0, in).wait();
    second.end();
  });
}

TEST_CASE("a receiver that makes its first call after send, close and exit gets everything") {
  on_each_transport(1, [](rank& self, const ucxx::config& chosen) {
    constexpr std::size_t count = 5;
    const child sender([&](const child& line) { send_close_exit(line, chosen, count); });
    const endpoint peer = connect_along(sender, self.worker);
    expect(sender.join() == 0);
    receive_from_the_departed(peer, count);
  });
}

TEST_CASE("a receiver with no descriptor for the call of a sender that has exited gets everything later") {
  if (sanitized) return support::skip(processes::sanitizer_descriptors);
  on_each_transport(1, [](rank& self, const ucxx::config& chosen) {
    constexpr std::size_t count = 5;
    const child sender([&](const child& line) { send_close_exit(line, chosen, count, true); });
    const endpoint peer = connect_along(sender, self.worker);
    sender.hear();
    const ucxx::request dialing = peer.send(tag{1}, {});
    sender.nudge();
    expect(sender.join() == 0);
    std::vector<ucxx::impl::descriptor> hoard = processes::hoard_descriptors(0);
    expect(sleeps_when_idle(self.worker, 400));
    hoard.clear();
    receive_from_the_departed(peer, count);
  });
}

TEST_CASE("a late receiver gets everything from a sender that closes and exits with a message unread") {
  const std::size_t count = GENERATE(50U, 250U, 2000U);
  CAPTURE(count);
  on_each_transport(1, [&](rank& self, const ucxx::config& chosen) {
    const child sender([&](const child& line) { send_close_exit(line, chosen, count); });
    const endpoint peer = connect_along(sender, self.worker);
    expect(self.worker.progress_until([&] { return self.worker.peek(tag{0}).has_value(); }));
    std::this_thread::sleep_for(100ms);
    // A socket that is closed with bytes unread, or is written to afterwards, drops what it has yet to send.
    peer.send(tag{1}, {}).detach();
    std::this_thread::sleep_for(20ms);
    receive_from_the_departed(peer, count);
    expect(sender.join() == 0);
  });
}

TEST_CASE(
    "an idle receiver gets a whole ring of the shortest active messages from a sender that was killed") {
  run_ranks(1, [](ucxx::forked_bootstrap&) {
    using counter = std::array<std::uint32_t, 1>;
    const child sender([](const child& line) {
      stack worker(over("shm"));
      const endpoint peer = connect_along(line, worker);
      converse(peer, 8);
      line.hear();
      for (counter sent{}; sent[0] < 10000; ++sent[0]) {
        const ucxx::request send = peer.send(ucxx::am_id{1}, {}, {});
        if (send.ended()) continue;
        line.tell(std::as_bytes(std::span(sent)));
        line.hear();
      }
    });
    stack worker(over("shm"));
    std::uint32_t handled = 0;
    worker.on(ucxx::am_id{1}, [&](auto&) { ++handled; });
    const endpoint peer = connect_along(sender, worker);
    converse(peer, 8);
    worker.progress_until([] { return false; }, clock::now() + 10ms);
    sender.nudge();
    const auto sent = ucxx::impl::load<std::uint32_t>(sender.hear());
    sender.kill();
    // It meets the frames and the loss in one poll, and after idle time takes one frame at a time.
    worker.progress();
    await_loss(peer);
    expect(sent > ucxx::impl::shm::slot_count && handled == sent);
  });
}

TEST_CASE("both sides close together, and each gets all that the other sent") {
  on_each_transport(2, [](ucxx::forked_bootstrap& bootstrap, const ucxx::config& chosen) {
    for (std::size_t size = 1; size <= large; size *= 4) {
      const rank self(bootstrap, chosen);
      const bytes out = pattern(size, size);
      bytes message(size);
      bytes stream(size);
      std::array work{self.peer().recv(tag{1}, message), self.peer().read(stream),
                      self.peer().send(tag{1}, out), self.peer().write(out), self.peer().close()};
      ucxx::wait_all(work);
      expect(message == out && stream == out);
      expect_error(errc::end_of_stream, "", [&] { self.peer().read(stream).wait(); });
    }
  });
}

TEST_CASE("a close against a stopped peer ends by its deadline, and the peer loses nothing if it resumes") {
  on_each_transport(1, [](rank& self, const ucxx::config& chosen) {
    const bytes out = pattern(8 * large, 1);
    const child stopped([&](const child& line) {
      stack worker(chosen);
      const endpoint peer = connect_along(line, worker);
      converse(peer, 8);
      expect(::raise(SIGSTOP) == 0);
      bytes in(out.size());
      peer.read(in).wait();
      expect(in == out);
    });
    const endpoint peer = connect_along(stopped, self.worker);
    converse(peer, 8);
    expect(::waitpid(stopped.pid(), nullptr, WUNTRACED) == stopped.pid());
    ucxx::request writing = peer.write(out);
    expect_error(errc::timed_out, "", [&] { peer.close({.deadline = clock::now() + 50ms}).wait(); });
    ::kill(stopped.pid(), SIGCONT);
    writing.wait();
    peer.flush().wait();
    expect(stopped.join() == 0);
  });
}

TEST_CASE("a worker that goes names its unreceived messages by peer and tag, in a bounded number of lines") {
  for (const char* transport : transports) {
    CAPTURE(transport);
    const ucxx::impl::inherited<ucxx::worker_id> sender;
    const std::string log = run_ranks(2, [&](ucxx::forked_bootstrap& bootstrap) {
      rank self(bootstrap, over(transport));
      if (self.index == 0) {
        sender[0] = self.worker.id();
        for (int index = 0; index < 100; ++index) self.peer().send(tag{0xabc00 + index}, bytes(12)).wait();
        self.peer().send(ucxx::am_id{1}, {}, {}).wait();
        self.peer().write(bytes(1)).wait();
      }
      self.job.barrier();
    });
    CAPTURE(log);
    const auto id = static_cast<std::uint64_t>(sender[0]);
    CHECK(contains(log, ucxx::impl::text("a message with tag 0xabc00, 12 bytes from worker %016lx\n", id)));
    CHECK(contains(log, "never received: 94 more\n"));
    CHECK(std::ranges::count(log, '\n') == 9);
  }
}

TEST_CASE("a forked child neither harms its parent's traffic nor hides its death") {
  on_each_transport(1, [](rank& self, const ucxx::config& chosen) {
    const child parent([&](const child& line) {
      std::optional<stack> worker(chosen);
      const endpoint peer = connect_along(line, *worker);
      line.tell(worker->address());
      converse(peer);
      expect(child([&](const child&) { worker.reset(); }).join() == 0);
      converse(peer);
      fork_lingerer(line);
      await_loss(peer);
    });
    const endpoint peer = connect_along(parent, self.worker);
    const std::vector<std::byte> address = parent.hear();
    converse(peer);
    converse(peer);
    peer.flush().wait();
    parent.hear();
    parent.kill();
    await_loss(peer);
    stack latecomer(chosen);
    await_loss(latecomer.connect(address));
    parent.nudge();
  });
}

TEST_CASE("frequent signals disturb nothing, and no disposition changes") {
  on_each_transport(2, [](ucxx::forked_bootstrap& bootstrap, const ucxx::config& chosen) {
    struct sigaction action = {};  // Without SA_RESTART.
    action.sa_handler = [](int) { signaled = 1; };
    expect(::sigaction(SIGUSR1, &action, nullptr) == 0);
    const auto before = dispositions();
    signal_self(SIGUSR1, 1us, 100us);
    for (std::size_t size = 1; size <= large; size *= 2) {
      const rank self(bootstrap, chosen);
      converse(self.peer(), size);
      if (self.index == 0) ::usleep(2000);
      converse(self.peer(), size);
      self.job.barrier();
      expect(dispositions() == before);
    }
    expect(signaled == 1);
  });
}

TEST_CASE("sending to a dead peer ends with peer_lost, not with SIGPIPE") {
  on_each_transport(1, [](rank& self, const ucxx::config& chosen) {
    expect(std::signal(SIGPIPE, SIG_DFL) != SIG_ERR);
    const child victim([&](const child& line) {
      stack worker(chosen);
      const endpoint peer = connect_along(line, worker);
      converse(peer, 8);
      polls_while_idle(worker, 10ms);  // It asks for the doorbell.
      line.nudge();
      line.hear();
    });
    const endpoint peer = connect_along(victim, self.worker);
    converse(peer, 8);
    victim.hear();
    victim.kill();
    expect_error(errc::peer_lost, "", [&] {
      for (int count = 0; count < 100'000; ++count) peer.send(tag{1}, pattern(100, 1)).wait();
    });
  });
}

TEST_CASE("a socket that is shut down under a worker fails that peer on both sides, and no other") {
  on_each_transport(2, [](rank& self, const ucxx::config& chosen) {
    survive(self, chosen, "", [](const endpoint& peer) {
      for (const int socket : connected_sockets()) ::shutdown(socket, SHUT_RDWR);
      peer.send(tag{2}, {}).detach();
    });
  });
}

TEST_CASE("a socket that refuses writes but could still be read fails its peer, which need make no call") {
  run_ranks(1, [](ucxx::forked_bootstrap&) {
    stack worker(over("tcp"));
    const child idle([](const child& line) {
      stack other(over("tcp"));
      converse(connect_along(line, other), 8);
      line.hear();
    });
    const endpoint peer = connect_along(idle, worker);
    converse(peer, 8);
    for (const int socket : connected_sockets()) {
      int domain = 0;
      socklen_t size = sizeof domain;
      ::getsockopt(socket, SOL_SOCKET, SO_DOMAIN, &domain, &size);
      if (domain != AF_UNIX) ::shutdown(socket, SHUT_WR);
    }
    expect_error(errc::peer_lost, "", [&] { peer.send(tag{1}, {}).wait(); });
    idle.nudge();
    expect(idle.join() == 0);
  });
}

TEST_CASE("a corrupt frame fails its peer by name, and no other") {
  namespace wire = ucxx::impl::wire;
  on_each_transport(2, [](rank& self, const ucxx::config& chosen) {
    const auto survive_frame = [&](std::uint8_t id, ucxx::const_bytes body, std::string_view cause) {
      survive(self, chosen, cause, [&](const endpoint& peer) { send_raw(peer, id, body); });
    };
    survive_frame(127, {}, "an id that this worker's protocols do not know");
    survive_frame(wire::eager_only, std::array<std::byte, 3>{}, "shorter than its header");
    survive_frame(wire::ats, wire::bytes_of(wire::sized_ack_header{77, wire::status::ok, 0}),
                  "names a request");
    survive_frame(wire::eager_middle, wire::bytes_of(wire::fragment_header{1, 0}), "belongs to no message");
    survive_frame(wire::stream, wire::bytes_of(std::uint64_t{3}), "an endpoint that cannot exist");
    survive(self, chosen, "", chosen.transports == "shm" ? scribble_on_ring : scribble_on_sockets);
  });
}

TEST_CASE("a peer of a later wire version is served") {
  on_each_transport(2, [](rank& self, const ucxx::config& /*chosen*/) {
    const auto later = altered(self.worker.address(), [](auto& fields) { ++fields.wire_version; });
    const std::vector<std::vector<std::byte>> addresses = self.bootstrap.allgather(later);
    converse(self.worker.connect(addresses[self.index == 0 ? 1 : 0]));
  });
}

TEST_CASE("an idle worker sleeps") {
  on_each_transport(2, [](rank& self, const ucxx::config& /*chosen*/) {
    converse(self.peer());
    self.job.barrier();
    self.meet();
    expect(sleeps_when_idle(self.worker, 20));  // Far under 1% of a core.
    self.meet();
  });
}

TEST_CASE("no wake-up is lost in 100,000 randomly spaced exchanges, with 32 ranks on two cores") {
  constexpr int ranks = 32;
  constexpr int turns = (sanitized ? 10'000 : 100'000) / (ranks / 2);
  on_each_transport(ranks, [](rank& self, const ucxx::config& /*chosen*/) {
    confine_to_two_cores();
    const endpoint& partner = self.job[self.index ^ 1];
    std::minstd_rand random(static_cast<unsigned>(self.index) + 1);
    long slept = 0;
    for (int turn = 0; turn < turns; ++turn) {
      if (turn % 2 == self.index % 2) {
        // The pauses straddle the moments at which the partner goes to sleep, and comes to rely on the
        // doorbell.
        std::this_thread::sleep_for(400us + random() % 800 * 1us);
        partner.send(tag{turn}, {}).wait();
      } else {
        const long before = times_asleep();
        expect(partner.recv(ucxx::any_tag, {}).wait().tag == tag{turn});
        slept += times_asleep() != before ? 1 : 0;
      }
    }
    expect(slept != 0);
    if (self.index == 0) std::printf("rank 0 slept in %ld of %d waits\n", slept, turns / 2);
    self.job.barrier();
  });
}

TEST_CASE("16 ranks on two cores exchange all to all") {
  on_each_transport(16, [](rank& self, const ucxx::config& /*chosen*/) {
    confine_to_two_cores();
    for (const std::size_t size : {std::size_t{8}, 20 * kib, 400 * kib}) {
      for (int distance = 1; distance < self.job.size(); ++distance)
        converse(self.job[self.index ^ distance], size);
      self.job.barrier();
    }
  });
}
