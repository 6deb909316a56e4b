// Peers in containers, behind a link that goes silent, or with other transports.
#include <sys/mount.h>

#include "faults/harness.hpp"
#include "faults/namespaces.hpp"

namespace {

using namespace faults;

/// Both sides call it: messages of each protocol, and accesses to memory that the peer has allocated.
void use_everything(const child& line, stack& worker, const endpoint& peer) {
  for (const std::size_t size : {std::size_t{8}, 100 * kib, 5 * mib}) converse(peer, size);
  const bytes out = pattern(mib, 1);
  bytes in(mib);
  const ucxx::region region = worker.allocate(mib);
  line.tell(region.key());
  const ucxx::remote_region remote = peer.attach(line.hear());
  remote.put(0, out).wait();
  peer.flush().wait();
  converse(peer, 8);
  std::array both{peer.recv(tag{1}, in), peer.send(tag{1}, region)};
  ucxx::wait_all(both);
  expect(in == out);
}

void expect_description(const endpoint& peer, std::string_view lane, std::string_view reason) {
  const std::string description = peer.describe();
  std::fputs(description.c_str(), stderr);
  expect(contains(description, "lane: " + std::string(lane)) && contains(description, reason));
}

/// A child confines itself and then makes a worker. Its `describe` must give the lane and the reason.
void check_confined(const std::function<void()>& confine, const char* lane, const char* reason) {
  if (!is_permitted(confine)) return support::skip("this system does not let a test confine itself so");
  const char* enabled = GENERATE("all", "tcp");
  const bool confined_dials = GENERATE(true, false);
  CAPTURE(enabled, confined_dials);
  const bool tcp_only = std::string_view(enabled) == "tcp";
  run_ranks(1, [&](ucxx::forked_bootstrap& /*bootstrap*/) {
    const auto talk = [&](const child& line, stack& worker, bool dials) {
      const endpoint peer = connect_along(line, worker);
      (dials ? peer.send_sync(tag{0}, {}) : worker.recv(tag{0}, {})).wait();
      use_everything(line, worker, peer);
      return peer;
    };
    const child confined([&](const child& line) {
      confine();
      stack worker(over(enabled));
      const endpoint peer = talk(line, worker, confined_dials);
      // Some reasons show only to the side that tried.
      expect_description(peer, tcp_only ? "tcp" : lane, tcp_only || !confined_dials ? "" : reason);
      peer.send(tag{2}, {}).wait();
      await_loss(peer);
    });
    stack worker(over(enabled));
    const endpoint peer = talk(confined, worker, !confined_dials);
    peer.recv(tag{2}, {}).wait();
    confined.kill();
    await_loss(peer);
  });
}

void mount_dev_shm(unsigned long flags) {
  enter_namespaces(CLONE_NEWNS);
  expect(::mount("none", "/dev/shm", "tmpfs", flags, "size=4k") == 0);
}

void become_another_user() {
  constexpr uid_t other = 12345;
  expect(::geteuid() != other && ::setresuid(other, other, other) == 0);
}

enum class load : std::uint8_t { idle, in_flight, full_buffers };
constexpr std::array loads{load::idle, load::in_flight, load::full_buffers};
constexpr std::array load_names{"idle", "with data in flight", "with full buffers"};

/// The shortest that is allowed.
constexpr auto keepalive_timeout = 2s;

ucxx::config impatient(ucxx::config chosen) {
  chosen.keepalive_timeout = keepalive_timeout;
  return chosen;
}

/// Every device there is, which inside a test's own namespace is the cable and loopback.
ucxx::config on_the_cable() { return {.read_environment = false}; }

/// More than any socket's buffers hold, in messages that wait for no answer.
std::vector<ucxx::request> flood(const endpoint& peer, const bytes& message) {
  std::vector<ucxx::request> sends;
  for (std::size_t sent = 0; sent < 16 * mib; sent += message.size())
    sends.push_back(peer.send(tag{1}, message));
  return sends;
}

void lose_to_silence(const cable_end& cable, load kind) {
  stack worker(impatient(on_the_cable()));
  const endpoint peer = connect_along(cable.line(), worker);
  converse(peer, 8);
  const bytes message = pattern(4 * kib, 1);
  meet_along(cable.line());
  std::vector<ucxx::request> pending;
  if (kind == load::full_buffers && cable.is_first()) {
    pending = flood(peer, message);
    expect(!pending.back().wait_for(500ms));
  }
  cable.cut();
  const clock::time_point cut = clock::now();
  if (kind == load::in_flight) pending = flood(peer, message);
  pending.push_back(peer.recv(tag{2}, {}));
  // Left to itself, the kernel would take a quarter of an hour, or for ever.
  // The default timeout of 30 s would fail this too.
  expect(pending.back().wait_for(20s) && pending.back().error() == errc::peer_lost);
  for (const ucxx::request& each : pending) expect(each.ended());
  std::printf("a silent link was reported after %.1f s, %s\n",
              std::chrono::duration<double>(clock::now() - cut).count(),
              load_names[static_cast<std::size_t>(kind)]);
}

/// The odd rank makes no call for three timeouts, while its partner waits or tries to send.
void outlast_computation(ucxx::forked_bootstrap& bootstrap, const endpoint& peer, load kind) {
  converse(peer, 8);
  bootstrap.allgather({});
  const bytes message = pattern(4 * kib, 1);
  if (bootstrap.rank() % 2 == 0) {
    std::vector<ucxx::request> sends;
    if (kind == load::full_buffers) sends = flood(peer, message);
    if (kind == load::in_flight) sends.push_back(peer.send_sync(tag{1}, message));
    sends.push_back(peer.send(tag{2}, {}));
    ucxx::wait_all(sends);
  } else {
    std::this_thread::sleep_for(3 * keepalive_timeout);
    bytes in(message.size());
    while (peer.recv(ucxx::any_tag, in).wait().tag == tag{1}) expect(in == message);
  }
  converse(peer);
}

}  // namespace

TEST_CASE("a peer in a PID namespace of its own is reached through shared memory, without direct copies") {
  check_confined([] { enter_namespaces(CLONE_NEWPID); }, "shm", "no, the peer is outside this PID namespace");
}

TEST_CASE("a peer in a user namespace of its own is reached through shared memory, without direct copies") {
  check_confined([] { enter_namespaces(0); }, "shm", "no, the kernel denies process_vm_readv");
}

TEST_CASE("a peer in an IPC namespace of its own is reached through shared memory") {
  check_confined([] { enter_namespaces(CLONE_NEWIPC); }, "shm", "not tcp: its score is");
}

TEST_CASE("a peer in a mount namespace with a tiny /dev/shm is reached through shared memory") {
  check_confined([] { mount_dev_shm(0); }, "shm", "not tcp: its score is");
}

TEST_CASE("a peer in a mount namespace with a read-only /dev/shm is reached through shared memory") {
  check_confined([] { mount_dev_shm(MS_RDONLY); }, "shm", "not tcp: its score is");
}

TEST_CASE("a peer that is denied cross-process copies is reached through shared memory") {
  check_confined([] { expect(processes::deny_own_copies()); }, "shm",
                 "no, the kernel denies process_vm_readv");
}

TEST_CASE("a peer of another user is reached over TCP") {
  check_confined(become_another_user, "tcp", "not shm: the peer runs as another user");
}

TEST_CASE("with shared memory alone, a peer of another user is refused by name") {
  if (!is_permitted(become_another_user)) return support::skip("only root can become another user");
  run_ranks(2, [](ucxx::forked_bootstrap& bootstrap) {
    if (bootstrap.rank() == 1) become_another_user();
    const rank self(bootstrap, over("shm"));
    expect_error(errc::unreachable, "another user", [&] { self.peer().send(tag{1}, {}).wait(); });
    self.meet();
  });
}

TEST_CASE("a peer in a network namespace of its own is reached over TCP") {
  if (!has_cable()) return support::skip(no_cable);
  run_ranks(1, [](ucxx::forked_bootstrap& /*bootstrap*/) {
    at_both_ends_of_a_cable([](const cable_end& cable) {
      stack worker(on_the_cable());
      const endpoint peer = connect_along(cable.line(), worker);
      expect_description(peer, "tcp", "not shm: the peer is in another network namespace");
      use_everything(cable.line(), worker, peer);
    });
  });
}

TEST_CASE("with no local port free, dialing fails by name and can be tried again") {
  if (!has_cable()) return support::skip(no_cable);
  run_ranks(1, [](ucxx::forked_bootstrap& /*bootstrap*/) {
    enter_namespaces(CLONE_NEWNET);
    const auto allow_ports = [](const std::string& range) {
      shell("echo " + range + " > /proc/sys/net/ipv4/ip_local_port_range");
    };
    shell("ip link set lo up");
    allow_ports("40000 40001");
    stack caller(over("tcp"));
    stack called(over("tcp"));
    const endpoint peer = caller.connect(called.address());
    expect_error(errc::out_of_resources, "", [&] { peer.send(tag{1}, {}).wait(); });
    allow_ports("40000 40100");
    peer.send(tag{1}, {}).wait();
    called.recv(tag{1}, {}).wait();
  });
}

TEST_CASE("a peer with other transports is reached by one in common, or refused by name") {
  run_ranks(3, [](ucxx::forked_bootstrap& bootstrap) {
    constexpr std::array enabled{"shm", "tcp", "all"};
    const auto own = static_cast<std::size_t>(bootstrap.rank());
    stack worker(over(enabled[own]));
    const std::vector<std::vector<std::byte>> addresses = bootstrap.allgather(worker.address());
    if (own < 2) {
      const std::string reason = enabled[own] + std::string(": the peer does not have it");
      expect_error(errc::unreachable, reason, [&] { return worker.connect(addresses[1 - own]); });
      return converse(worker.connect(addresses[2]));
    }
    for (const std::size_t other : {0U, 1U}) {
      const endpoint peer = worker.connect(addresses[other]);
      expect_description(peer, enabled[other], ": the peer does not have it");
      converse(peer);
    }
  });
}

// In these two, the loads run side by side because each takes seconds.

TEST_CASE(
    "a link that goes silent is reported on both sides: idle, with data in flight, and with full buffers") {
  if (!has_cable()) return support::skip(no_cable);
  run_ranks(loads.size(), [](ucxx::forked_bootstrap& bootstrap) {
    const load kind = loads[static_cast<std::size_t>(bootstrap.rank())];
    at_both_ends_of_a_cable([&](const cable_end& cable) { lose_to_silence(cable, kind); });
  });
}

TEST_CASE("a peer that computes for several keepalive timeouts is not lost, even with full buffers") {
  run_ranks(2 * loads.size() * transports.size(), [](ucxx::forked_bootstrap& bootstrap) {
    const auto pair = static_cast<std::size_t>(bootstrap.rank() / 2);
    stack worker(impatient(over(transports[pair / loads.size()])));
    const auto addresses = bootstrap.allgather(worker.address());
    outlast_computation(bootstrap, worker.connect(addresses[static_cast<std::size_t>(bootstrap.rank() ^ 1)]),
                        loads[pair % loads.size()]);
  });
}
