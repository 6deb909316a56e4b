// Whether a worker per thread scales as a worker per process does: N pairs of each, all busy at once.
// Usage: threads [MOST_PAIRS]
#include <algorithm>
#include <array>
#include <barrier>
#include <cstdio>
#include <string>
#include <thread>
#include <vector>

#include <ucxx/ucxx.hpp>

#include "common.hpp"

namespace {

using stack = ucxx::worker<ucxx::shm>;
using blobs = std::vector<std::vector<std::byte>>;

struct workload {
  const char* name;
  std::size_t size;
  std::size_t window;  ///< Messages sent before each answer.
  int rounds;
};

constexpr std::array workloads{
    workload{"round trip, 8 B", 8, 1, 100'000}, workload{"stream, 8 B", 8, 256, 2000},
    workload{"stream, 64 KiB", 64 << 10, 16, 300}, workload{"stream, 4 MiB", 4 << 20, 4, 20}};

/// What `spawn` gives a process, for a thread.
struct thread_bootstrap {
  int index;
  blobs& board;
  std::barrier<>& turn;

  [[nodiscard]] int rank() const { return index; }
  [[nodiscard]] int size() const { return static_cast<int>(board.size()); }
  [[nodiscard]] blobs allgather(std::span<const std::byte> own) const {
    board[static_cast<std::size_t>(index)].assign(own.begin(), own.end());
    turn.arrive_and_wait();
    blobs all = board;
    turn.arrive_and_wait();
    return all;
  }
};

void exchange(const stack::endpoint& peer, bool sends, const workload& load, std::span<std::byte> buffer) {
  std::vector<ucxx::request> window;
  window.reserve(load.window);
  for (int round = 0; round < load.rounds; ++round) {
    for (std::size_t count = 0; count < load.window; ++count)
      window.push_back(sends ? peer.send(ucxx::tag{1}, buffer) : peer.recv(ucxx::tag{1}, buffer));
    ucxx::wait_all(window);
    window.clear();
    (sends ? peer.recv(ucxx::tag{2}, {}) : peer.send(ucxx::tag{2}, {})).wait();
  }
}

/// Rank 0 prints a row: for each workload, the median time per message of a pair, until the last has
/// finished.
template <ucxx::bootstrap Bootstrap>
void play(Bootstrap& ranks, const char* kind) {
  bench::pin(ranks.rank());
  stack worker;
  const auto job = ucxx::join(worker, ranks);
  if (job.rank() == 0) std::printf("%5d %-10s", job.size() / 2, kind);
  for (const workload& load : workloads) {
    std::vector<std::byte> buffer(load.size);
    std::vector<double> times(5);
    for (double& time : times) {
      job.barrier();
      const double start = bench::now();
      exchange(job[job.rank() ^ 1], job.rank() % 2 == 0, load, buffer);
      job.barrier();
      time = (bench::now() - start) / load.rounds / static_cast<double>(load.window);
    }
    if (job.rank() == 0) std::printf(" %16.3f", bench::median(times) * 1e6);
  }
  if (job.rank() == 0) std::printf("\n");
}

void play_on_threads(int count) {
  blobs board(static_cast<std::size_t>(count));
  std::barrier turn(count);
  std::vector<std::jthread> threads;
  threads.reserve(board.size());
  for (int index = 0; index < count; ++index) {
    threads.emplace_back([&, index] {
      thread_bootstrap ranks{index, board, turn};
      play(ranks, "threads");
    });
  }
}

}  // namespace

int main(int argc, char** argv) {
  const int most =
      argc > 1 ? std::stoi(argv[1]) : std::max(1, static_cast<int>(bench::usable_cores().size() / 2));
  std::printf("microseconds per message of each pair\n%5s %-10s", "pairs", "of");
  for (const workload& load : workloads) std::printf(" %16s", load.name);
  std::printf("\n");
  for (int pairs = 1; pairs <= most; pairs *= 2) {
    // The threads get a process of their own, because this one must have none when it forks.
    if (ucxx::spawn(2 * pairs, [](auto& ranks) { play(ranks, "processes"); }) != 0 ||
        ucxx::spawn(1, [&](auto& /*ranks*/) { play_on_threads(2 * pairs); }) != 0)
      return 1;
  }
}
