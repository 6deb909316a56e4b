// Two processes exchange messages over shared memory, and print the protocols used and the speed reached.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <span>
#include <stdexcept>
#include <vector>

#include <ucxx/ucxx.hpp>

namespace {

using stack = ucxx::worker<ucxx::shm>;

/// Bounces a message `rounds` times, and returns the seconds that one way takes.
double ping_pong(const stack::endpoint& peer, bool first, std::size_t size, int rounds) {
  const std::vector<char> out(size, 'x');
  std::vector<char> in(size);
  auto start = std::chrono::steady_clock::now();
  for (int round = -rounds / 4; round < rounds; ++round) {
    if (round == 0) start = std::chrono::steady_clock::now();  // The earlier rounds are the warm-up.
    if (first) peer.send(ucxx::tag{1}, out).wait();
    peer.recv(ucxx::tag{1}, in).wait();
    if (!first) peer.send(ucxx::tag{1}, out).wait();
  }
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  if (in != out) throw std::runtime_error("the message changed on its way");
  return elapsed.count() / rounds / 2;
}

}  // namespace

int main() {
  return ucxx::spawn(2, [](auto& bootstrap) {
    stack worker;
    const auto job = ucxx::join(worker, bootstrap);
    const bool first = job.rank() == 0;
    const stack::endpoint& peer = job[1 - job.rank()];
    if (first)
      std::printf("%s\n%10s %14s %16s\n", peer.describe().c_str(), "bytes", "latency (us)",
                  "bandwidth (GB/s)");
    for (std::size_t size = 8; size <= std::size_t{16} << 20; size *= 8) {
      const auto rounds =
          static_cast<int>(std::clamp<std::size_t>((std::size_t{256} << 20) / size, 8, 50000));
      const double seconds = ping_pong(peer, first, size, rounds);
      if (first)
        std::printf("%10zu %14.3f %16.2f\n", size, seconds * 1e6, static_cast<double>(size) / seconds / 1e9);
    }
  });
}
