// What the library adds to an 8-byte ping-pong: ucxx in turns with a bare ring that only passes cache lines.
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <vector>

#include <ucxx/ucxx.hpp>

#include "common.hpp"

namespace {

struct alignas(64) line {
  std::atomic<std::uint64_t> turn;
  std::uint64_t payload;
};
using bare_ring = std::array<line, 1024>;

constexpr int rounds = 5000;

template <std::invocable Give, std::invocable Take>
double one_way(bool first, Give give, Take take) {
  const double start = bench::now();
  for (int round = 0; round < rounds; ++round) {
    if (first) give();
    take();
    if (!first) give();
  }
  return (bench::now() - start) / rounds / 2;
}

void compare(const ucxx::worker<ucxx::shm>::endpoint& peer, bool first, bare_ring& out, const bare_ring& in) {
  std::uint64_t word = 0;
  std::uint64_t given = 0;
  std::uint64_t taken = 0;
  const auto give = [&] {
    line& next = out[given++ % out.size()];
    next.payload = word;
    next.turn.store(given, std::memory_order_release);  // Publishes the payload.
  };
  const auto take = [&] {
    const line& next = in[taken++ % in.size()];
    while (next.turn.load(std::memory_order_acquire) != taken) {  // Sees the payload.
    }
    word = next.payload;
  };
  const auto send = [&] { peer.send(ucxx::tag{1}, std::span(&word, 1)).wait(); };
  const auto receive = [&] { peer.recv(ucxx::tag{1}, std::span(&word, 1)).wait(); };

  std::vector<double> bare;
  std::vector<double> ours;
  std::vector<double> ratios;
  for (int pair = 0; pair < 501; ++pair) {
    ours.push_back(one_way(first, send, receive));
    bare.push_back(one_way(first, give, take));
    ratios.push_back(ours.back() / bare.back());
  }
  if (first)
    std::printf("ucxx %.3f us, bare ring %.3f us, ratio %.2f\n", bench::median(ours) * 1e6,
                bench::median(bare) * 1e6, bench::median(ratios));
}

}  // namespace

int main() {
  void* shared =
      ::mmap(nullptr, 2 * sizeof(bare_ring), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) return 1;
  auto* rings = static_cast<bare_ring*>(shared);
  return ucxx::spawn(2, [&](auto& bootstrap) {
    ::alarm(60);
    const int rank = bootstrap.rank();
    bench::pin(rank);
    ucxx::worker<ucxx::shm> worker;
    const auto job = ucxx::join(worker, bootstrap);
    compare(job[1 - rank], rank == 0, rings[rank], rings[1 - rank]);
  });
}
