// Real processes over each RDMA set-up: traffic, sleeping, exits, kills and forks.
#include <filesystem>
#include <fstream>
#include <thread>

#include "processes/child.hpp"
#include "support/harness.hpp"

namespace {

using namespace std::chrono_literals;
using processes::bytes;
using processes::child;
using processes::expect;
using processes::expect_error;
using processes::kib;
using processes::pattern;
using support::endpoint;
using support::sized;
using support::worker;
using ucxx::errc;
using ucxx::tag;

template <ucxx::transport... Transports>
processes::basic_rank<Transports...> rank_like(const ucxx::basic_endpoint<Transports...>&);
using rank = decltype(rank_like(std::declval<endpoint>()));

ucxx::config alert() {
  ucxx::config chosen = support::patient();
  chosen.keepalive_timeout = 2s;
  return chosen;
}

/// Those with shared memory are left out unless asked for: most of this would not reach their adapter.
void each_stack(const std::function<void(const ucxx::config&)>& test, bool with_shm = false) {
  for (const support::setup& how : support::possible_setups()) {
    CAPTURE(how.name);
    if (with_shm || !how.maps) test(support::over(how, alert()));
  }
}

void run(int ranks, const std::function<void(rank&)>& body, bool with_shm = false) {
  each_stack(
      [&](const ucxx::config& chosen) {
        processes::run_bare(ranks, [&](ucxx::forked_bootstrap& bootstrap) {
          rank self(bootstrap, chosen);
          body(self);
        });
      },
      with_shm);
}

void all_to_all(rank& self, std::size_t size) {
  const auto seed = [&](int from, int to) { return size + static_cast<std::size_t>(16 * from + to); };
  std::vector<bytes> in(static_cast<std::size_t>(self.job.size()), bytes(size));
  std::vector<ucxx::request> requests;
  for (int other = 0; bytes & buffer : in) {
    requests.push_back(self.job[other].recv(tag{1}, buffer));
    requests.push_back(self.job[other].send(tag{1}, pattern(size, seed(self.index, other))));
    ++other;
  }
  ucxx::wait_all(requests);
  for (int other = 0; const bytes& buffer : in) expect(buffer == pattern(size, seed(other++, self.index)));
}

/// Only a process that blocks in the kernel has state S. One that spins or yields stays at R.
void await_sleep_of(pid_t pid) {
  for (std::string status; !processes::contains(status, ") S "); std::this_thread::sleep_for(5ms))
    std::getline(std::ifstream("/proc/" + std::to_string(pid) + "/stat"), status);
}

std::ptrdiff_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

/// Runs in a process with one worker, beside a child with another. Each has an endpoint to the other.
void with_child(const std::function<void(worker&, const endpoint&, const child&)>& parent,
                const std::function<void(std::optional<worker>&, const endpoint&, const child&)>& body) {
  each_stack([&](const ucxx::config& chosen) {
    processes::run_bare(1, [&](ucxx::forked_bootstrap& /*bootstrap*/) {
      const child other([&](const child& line) {
        std::optional<worker> own(std::in_place, chosen);
        line.tell(own->address());
        body(own, own->connect(line.hear()), line);
      });
      worker own(chosen);
      other.tell(own.address());
      parent(own, own.connect(other.hear()), other);
    });
  });
}

}  // namespace

TEST_CASE("W4: ranks exchange all to all, and their atomics lose no update") {
  const int ranks = sized(6, 3);
  run(
      ranks,
      [&](rank& self) {
        for (const std::size_t size : {std::size_t{8}, 5 * kib, sized(4000 * kib, 100 * kib)})
          all_to_all(self, size);
        std::array<std::uint64_t, 2> words{};
        const ucxx::region own = self.worker.expose(words);
        const ucxx::remote_region first = self.attach(0, own);
        const std::uint64_t rounds = sized(1000UL, 10);
        for (std::uint64_t round = 0; round < rounds; ++round) {
          std::uint64_t ticket = 0;
          first.fetch_add(0, 1, ticket).wait();
          first.add(8, ticket).wait();
        }
        self.job[0].flush().wait();
        self.job.barrier();
        const std::uint64_t total = static_cast<std::uint64_t>(ranks) * rounds;
        expect(self.index != 0 || words == std::array{total, total * (total - 1) / 2});
      },
      true);
}

TEST_CASE("a waiting receiver sleeps, and no wake-up is lost") {
  run(2, [](rank& self) {
    self.job.barrier();
    const pid_t pid = self.pid_of(0);
    if (self.index == 1) await_sleep_of(pid);
    std::mt19937 random(static_cast<unsigned>(self.index));
    // The pauses straddle the moment at which a waiting peer goes to sleep.
    for (int turn = 1; turn <= sized(2000, 40); ++turn) {
      if (turn % 2 == self.index) {
        std::this_thread::sleep_for(random() % sized(800U, 20'000) * 1us);
        self.peer().send(tag{turn}, {}).wait();
      } else {
        expect(self.worker.recv(ucxx::any_tag, {}).wait().tag == tag{turn});
      }
    }
  });
}

TEST_CASE("W7: what has completed, or what a destructor has seen to, outlives its sender") {
  for (const bool destroys_worker : {true, false}) {
    CAPTURE(destroys_worker);
    constexpr std::size_t count = 20;
    with_child(
        [&](worker& own, const endpoint& sender, const child& line) {
          bytes large(200 * kib);
          ucxx::request last = sender.recv(tag{count}, large);
          // It sees nothing but the sender's end.
          expect_error(errc::peer_lost, "", [&] { sender.recv(tag{count + 1}, {}).wait(); });
          expect(line.join() == 0 && last.wait().size == large.size() && large == pattern(large.size(), 1));
          for (std::size_t i = 0; i < count; ++i) {
            bytes in(i * 50);
            expect(own.recv(ucxx::any_tag, in).wait().tag == tag{i} && in == pattern(i * 50, i));
          }
        },
        [&](std::optional<worker>& own, const endpoint& receiver, const child& /*line*/) {
          std::vector<ucxx::request> sends;
          sends.reserve(count + 1);
          for (std::size_t i = 0; i < count; ++i) sends.push_back(receiver.send(tag{i}, pattern(i * 50, i)));
          sends.push_back(receiver.send(tag{count}, pattern(200 * kib, 1)));
          if (!destroys_worker) {
            ucxx::wait_all(sends);
            ::_exit(0);
          }
          for (ucxx::request& each : sends) std::move(each).detach();
          own.reset();
        });
  }
}

TEST_CASE("a killed peer fails what is tied to it and nothing else, whether or not anything is under way") {
  for (const bool idle : {true, false}) {
    CAPTURE(idle);
    with_child(
        [&](worker& own, const endpoint& victim, const child& line) {
          victim.send_sync(tag{1}, {}).wait();
          victim.recv(tag{2}, {}).wait();
          line.hear();
          bytes small(100);
          const ucxx::request from_anyone = own.recv(tag{9}, {});
          std::vector<ucxx::request> doomed;
          doomed.push_back(victim.recv(tag{3}, small));
          doomed.push_back(victim.read(small));
          if (!idle) doomed.push_back(victim.send_sync(tag{4}, bytes(300 * kib)));
          line.kill();
          for (ucxx::request& each : doomed) expect_error(errc::peer_lost, "", [&] { each.wait(); });
          expect_error(errc::peer_lost, "", [&] { victim.send(tag{5}, {}).wait(); });
          expect(!from_anyone.ended());
        },
        [](std::optional<worker>& /*own*/, const endpoint& peer, const child& line) {
          peer.recv(tag{1}, {}).wait();
          peer.send(tag{2}, {}).wait();
          line.nudge();
          ::pause();
        });
  }
}

TEST_CASE(
    "a forked child that destroys its copies leaves the parent unharmed, and workers leave nothing open") {
  each_stack([](const ucxx::config& chosen) {
    processes::run_bare(2, [&](ucxx::forked_bootstrap& bootstrap) {
      std::ptrdiff_t before = 0;
      // The libraries keep some descriptors from their first use.
      for (int round = 0; round < 2; ++round) {
        before = open_descriptors();
        std::optional<rank> self(std::in_place, bootstrap, chosen);
        bytes memory = pattern(8 * kib, 1);
        ucxx::region region = self->worker.expose(memory);
        const ucxx::remote_region remote = self->attach(1 - self->index, region);
        self->job.barrier();
        const child copy([&](const child&) {
          region = {};
          self.reset();
        });
        expect(copy.join() == 0);
        remote.put(0, pattern(8 * kib, 2)).wait();
        self->peer().flush().wait();
        all_to_all(*self, 20 * kib);
        expect(memory == pattern(8 * kib, 2));
        self->job.barrier();
      }
      expect(open_descriptors() == before);
    });
  });
}

TEST_CASE("puts and gets that are copied still carry the right bytes while a forked child lives") {
  run(2, [](rank& self) {
    bytes memory(20 * kib);
    const ucxx::region region = self.worker.expose(memory);
    const ucxx::remote_region remote = self.attach(1 - self.index, region);
    const auto round_trip = [&](unsigned seed) {
      bytes got(memory.size());
      remote.put(0, pattern(memory.size(), seed)).wait();
      self.peer().flush().wait();
      remote.get(0, got).wait();
      self.job.barrier();
      expect(got == pattern(got.size(), seed) && memory == got);
      self.job.barrier();
    };
    round_trip(1);
    const child copy([](const child& parent) { parent.hear(); });
    round_trip(2);
    copy.nudge();
    expect(copy.join() == 0);
  });
}
