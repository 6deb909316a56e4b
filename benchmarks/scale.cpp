// What many peers cost, and how a worker fares on a crowded core. It prints a table in under a minute.
#include <malloc.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include <ucxx/transport/tcp.hpp>
#include <ucxx/ucxx.hpp>

#include "common.hpp"

namespace {

using namespace std::chrono_literals;
using stack = ucxx::worker<ucxx::self, ucxx::shm, ucxx::tcp>;
using bootstrap = ucxx::forked_bootstrap;
using ucxx::tag;

ucxx::config over(const char* transports) {
  return {.transports = transports, .net_devices = "lo", .read_environment = false};
}

void row(const char* what, const char* transport, const std::string& figure) {
  std::printf("| %s | %s | %s |\n", what, transport, figure.c_str());
}

template <std::invocable<bootstrap&> Body>
void run(int ranks, Body body) {
  bench::require(ucxx::spawn(ranks, body) == 0, "a rank failed");
}

/// What this process holds. The kernel's own memory for sockets is not in it.
struct footprint {
  double heap = static_cast<double>(::mallinfo2().uordblks + ::mallinfo2().hblkhd);
  double resident = resident_bytes();
  double descriptors =
      static_cast<double>(std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}));

  /// Without code, which a forked process faults in again.
  static double resident_bytes() {
    std::ifstream status("/proc/self/status");
    double total = 0;
    for (std::string word; status >> word;) {
      if (double kib = 0; (word == "RssAnon:" || word == "RssShmem:") && status >> kib) total += kib * 1024;
    }
    return total;
  }

  [[nodiscard]] std::string growth_for_each_of(int count) const {
    const footprint now;
    return ucxx::impl::text("%.0f B of heap, %.1f KiB resident, %.1f descriptors", (now.heap - heap) / count,
                            (now.resident - resident) / count / 1024,
                            (now.descriptors - descriptors) / count);
  }
};

/// Seconds for one round trip of 8 bytes.
template <ucxx::transport... Transports>
double round_trip(ucxx::worker<Transports...>& worker, const ucxx::basic_endpoint<Transports...>& peer,
                  bool first, int rounds) {
  std::array<std::byte, 8> data{};
  const double start = bench::now();
  for (int round = 0; round < rounds; ++round) {
    if (first) peer.send(tag{1}, data).wait();
    worker.recv(tag{1}, data).wait();
    if (!first) peer.send(tag{1}, data).wait();
  }
  return (bench::now() - start) / rounds;
}

void all_to_all(const char* transport) {
  constexpr int ranks = 128;
  run(ranks, [&](bootstrap& others) {
    stack worker(over(transport));
    const auto job = ucxx::join(worker, others);
    const std::vector<char> out(1024, static_cast<char>(job.rank()));
    std::vector<std::vector<char>> in(ranks, out);
    std::vector<double> times;
    for (int round = 0; round < 6; ++round) {
      others.allgather({});
      const double start = bench::now();
      std::vector<ucxx::request> requests;
      for (int distance = 1; distance < ranks; ++distance) {
        const int other = job.rank() ^ distance;
        requests.push_back(job[other].recv(tag{round}, in[static_cast<std::size_t>(other)]));
        requests.push_back(job[other].send(tag{round}, out));
      }
      ucxx::wait_all(requests);
      job.barrier();
      times.push_back(bench::now() - start);
    }
    for (std::size_t other = 0; other < ranks; ++other)
      bench::require(in[other].back() == static_cast<char>(other), "a message is wrong");
    if (job.rank() != 0) return;
    row("128 processes all-to-all, 1 KiB", transport,
        ucxx::impl::text("%.0f ms with connecting, then %.0f ms", times[0] * 1e3,
                         bench::median({times.begin() + 1, times.end()}) * 1e3));
  });
}

void unused_endpoints(bool distinct) {
  run(1, [&](bootstrap& /*others*/) {
    constexpr int count = 10'000;
    stack worker(over("all"));
    ucxx::worker_address fields = ucxx::impl::unpack_worker_address(worker.address(), {});
    std::vector<ucxx::impl::vector<std::byte>> addresses;
    for (std::uint64_t index = 0; index < count; ++index) {
      fields.id = ucxx::worker_id{distinct ? 1 + index : 1};
      addresses.push_back(ucxx::impl::pack_worker_address(fields));
    }
    std::vector<stack::endpoint> endpoints;
    endpoints.reserve(count);
    const footprint before;
    const double start = bench::now();
    for (const auto& address : addresses) endpoints.push_back(worker.connect(address));
    const double each = (bench::now() - start) / count;
    row(distinct ? "each of 10,000 unused endpoints, to as many peers"
                 : "each of 10,000 unused endpoints, to one peer",
        "any", ucxx::impl::text("%.1f us, ", each * 1e6) + before.growth_for_each_of(count));
  });
}

/// Ranks 0 and 1 each have two workers, and only one of those has talked to the 127 other ranks. Taking
/// turns between the two gives both the same machine.
void idle_peers(const char* transport) {
  constexpr int idlers = 127;
  run(2 + idlers, [&](bootstrap& others) {
    stack crowded(over(transport));
    stack alone(over(transport));
    const auto crowded_addresses = others.allgather(crowded.address());
    const auto alone_addresses = others.allgather(alone.address());
    if (others.rank() >= 2) {
      for (const std::size_t busy : {0U, 1U})
        crowded.connect(crowded_addresses[busy]).send_sync(tag{0}, {}).wait();
      others.allgather({});
      return static_cast<void>(others.allgather({}));
    }
    const bool first = others.rank() == 0;
    const footprint before;
    for (int count = 0; count < idlers; ++count) crowded.recv(tag{0}, {}).wait();
    crowded.progress_until([] { return false; }, std::chrono::steady_clock::now() + 50ms);
    others.allgather({});
    if (first)
      row("each of 127 peers, after one short message", transport, before.growth_for_each_of(idlers));

    bench::pin(others.rank());
    const stack::endpoint crowded_peer = crowded.connect(crowded_addresses[first ? 1 : 0]);
    const stack::endpoint lone_peer = alone.connect(alone_addresses[first ? 1 : 0]);
    const int rounds = std::string_view(transport) == "tcp" ? 3'000 : 100'000;
    std::vector<double> with_idlers;
    std::vector<double> without;
    for (int turn = 0; turn < 15; ++turn) {
      with_idlers.push_back(round_trip(crowded, crowded_peer, first, rounds) / 2);
      without.push_back(round_trip(alone, lone_peer, first, rounds) / 2);
    }
    if (first) {
      row("ping-pong latency with 127 idle peers", transport,
          ucxx::impl::text("%.3f us, against %.3f us with none: %+.0f%%", bench::median(with_idlers) * 1e6,
                           bench::median(without) * 1e6,
                           (bench::median(with_idlers) / bench::median(without) - 1) * 100));
      const std::clock_t start = std::clock();
      crowded.progress_until([] { return false; }, std::chrono::steady_clock::now() + 2s);
      row("CPU while waiting 2 s with 128 idle peers", transport,
          ucxx::impl::text("%.2f%%", static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC / 2 * 100));
    }
    others.allgather({});
  });
}

/// Short turns give both stacks the same machine. Several pairs even out where their rings happen to lie.
void idle_tcp() {
  run(2, [](bootstrap& others) {
    bench::pin(others.rank());
    const bool first = others.rank() == 0;
    std::vector<double> ratios;
    for (int pair = 0; pair < 20; ++pair) {
      ucxx::worker<ucxx::shm, ucxx::tcp> with(over("all"));
      ucxx::worker<ucxx::shm> without(over("all"));
      const auto with_peer = with.connect(others.allgather(with.address())[first ? 1 : 0]);
      const auto without_peer = without.connect(others.allgather(without.address())[first ? 1 : 0]);
      for (int turn = 0; turn < 15; ++turn) {
        const double time = round_trip(with, with_peer, first, 10'000);
        ratios.push_back(time / round_trip(without, without_peer, first, 10'000));
      }
    }
    if (first)
      row("ping-pong latency with idle TCP in the stack", "shm",
          ucxx::impl::text("%+.1f%%", (bench::median(ratios) - 1) * 100));
  });
}

void one_core(const char* transport) {
  run(2, [&](bootstrap& others) {
    bench::pin(0);
    stack worker(over(transport));
    const auto job = ucxx::join(worker, others);
    std::vector<double> times(9);
    for (double& time : times) time = round_trip(worker, job[1 - job.rank()], job.rank() == 0, 2'000);
    if (job.rank() == 0)
      row("round trip with both ranks on one core", transport,
          ucxx::impl::text("%.1f us", bench::median(times) * 1e6));
  });
}

/// From the call of `kill` until a receive from the victim has ended.
void notice_kills(const char* transport) {
  run(1, [&](bootstrap& /*others*/) {
    stack worker(over(transport));
    std::vector<double> times(100);
    for (double& time : times) {
      const pid_t victim = ::fork();
      bench::require(victim >= 0, "cannot fork");
      if (victim == 0) {
        stack doomed(over(transport));
        const stack::endpoint survivor = doomed.connect(worker.address());
        survivor.send(tag{1}, {}).wait();
        std::error_code lost;
        survivor.recv(tag{2}, {}).wait(lost);
        ::_exit(EXIT_FAILURE);
      }
      ucxx::request tied = worker.reply_to(worker.recv(tag{1}, {}).wait().source).recv(tag{2}, {});
      tied.wait_for(2ms);
      const double start = bench::now();
      ::kill(victim, SIGKILL);
      bench::require(tied.wait_for(10s) && tied.error() == ucxx::errc::peer_lost, "a kill went unnoticed");
      time = bench::now() - start;
      ::waitpid(victim, nullptr, 0);
    }
    row("time to notice a kill, of 100", transport,
        ucxx::impl::text("%.2f ms at the median, %.2f ms at worst", bench::median(times) * 1e3,
                         std::ranges::max(times) * 1e3));
  });
}

}  // namespace

int main() {
  std::printf("| What | Transport | Result |\n|---|---|---|\n");
  unused_endpoints(true);
  unused_endpoints(false);
  idle_tcp();
  for (const auto measure : {all_to_all, idle_peers, one_core, notice_kills}) {
    measure("shm");
    measure("tcp");
  }
}
