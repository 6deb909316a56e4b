// The costs that need no second library to judge: starting a worker, matching in long queues, strided sends.
#include <algorithm>
#include <cstdio>
#include <fstream>
#include <numeric>
#include <random>
#include <vector>

#include <ucxx/ucxx.hpp>

#include "common.hpp"

namespace {

double resident_mib() {
  double size = 0;
  double resident = 0;
  std::ifstream("/proc/self/statm") >> size >> resident;
  return resident * static_cast<double>(::getpagesize()) / (1 << 20);
}

/// In a fresh process, as a program's first worker is.
void start_up() {
  ucxx::spawn(1, [](auto& /*bootstrap*/) {
    const double before = resident_mib();
    const double start = bench::now();
    ucxx::worker<ucxx::self, ucxx::shm> worker;
    const double took = bench::now() - start;
    std::printf("first worker: ready in %.3f ms, adds %.2f MiB\n\n", took * 1e3, resident_mib() - before);
  });
}

/// Seconds per message, sending or receiving included, to empty a queue of `count` entries in random order.
/// Entry i is matched under masks[i % masks.size()], and its tag has bits outside each mask.
double match_time(std::size_t count, bool posted, const std::vector<std::uint64_t>& masks) {
  ucxx::worker<ucxx::self> worker;
  const auto loop = worker.connect(worker.address());
  std::vector<std::uint64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::mt19937 random(1);
  std::array<std::byte, 8> buffer{};
  std::vector<ucxx::request> receives;
  receives.reserve(count);
  const auto tag_of = [](std::uint64_t i) { return ucxx::tag{i << 8 | (i & 0xff) | i << 40}; };
  const auto send = [&](std::uint64_t i) { loop.send(tag_of(i), buffer).wait(); };
  const auto receive = [&](std::uint64_t i) {
    receives.push_back(worker.recv({tag_of(i), masks[i % masks.size()]}, buffer));
  };

  std::vector<double> times;
  for (int round = 0; round < 7; ++round) {
    for (std::uint64_t i = 0; i < count; ++i) posted ? receive(i) : send(i);
    worker.progress();
    std::ranges::shuffle(order, random);
    const double start = bench::now();
    for (const std::uint64_t i : order) posted ? send(i) : receive(i);
    ucxx::wait_all(receives);
    times.push_back((bench::now() - start) / static_cast<double>(count));
    receives.clear();
  }
  return bench::median(times);
}

void matching() {
  const std::vector<std::pair<const char*, std::vector<std::uint64_t>>> cases{
      {"exact", {UINT64_MAX}},
      {"one mask", {0xffffff00}},
      {"four masks", {0xffffff00, 0xffffff0000000000, 0xffff00ff, 0xffff0000000000ff}}};
  std::printf(
      "| ns per match | posted, 10,000 | posted, 100,000 | unexpected, 10,000 | unexpected, 100,000 |\n");
  std::printf("|---|--:|--:|--:|--:|\n");
  for (const auto& [name, masks] : cases) {
    std::printf("| %s |", name);
    for (const bool posted : {true, false}) {
      for (const std::size_t count : {10'000U, 100'000U})
        std::printf(" %.0f |", match_time(count, posted, masks) * 1e9);
    }
    std::printf("\n");
  }
}

/// One-way seconds for a column that is gathered at one end and scattered at the other.
double column_time(const ucxx::worker<ucxx::shm>::endpoint& peer, bool first, std::size_t rows,
                   bool by_hand) {
  constexpr std::size_t columns = 33;
  std::vector<double> matrix(rows * columns, 1.0);
  std::vector<double> packed(rows);
  const auto give = [&] {
    if (!by_hand) return peer.send(ucxx::tag{1}, ucxx::strided{matrix.data(), rows, columns}).wait();
    for (std::size_t row = 0; row < rows; ++row) packed[row] = matrix[row * columns];
    return peer.send(ucxx::tag{1}, packed).wait();
  };
  const auto take = [&] {
    if (!by_hand) return void(peer.recv(ucxx::tag{1}, ucxx::strided{matrix.data(), rows, columns}).wait());
    peer.recv(ucxx::tag{1}, packed).wait();
    for (std::size_t row = 0; row < rows; ++row) matrix[row * columns] = packed[row];
  };
  const std::size_t rounds = 1'000'000 / (rows + 200) + 2;
  const double start = bench::now();
  for (std::size_t round = 0; round < rounds; ++round) {
    if (first) give();
    take();
    if (!first) give();
  }
  return (bench::now() - start) / static_cast<double>(rounds) / 2;
}

int columns() {
  return ucxx::spawn(2, [](auto& bootstrap) {
    ucxx::worker<ucxx::shm> worker;
    const auto job = ucxx::join(worker, bootstrap);
    const bool first = job.rank() == 0;
    if (first)
      std::printf(
          "\n| Doubles in the column | strided (us) | packed by hand (us) | ratio |\n|--:|--:|--:|--:|\n");
    for (const std::size_t rows : {16U, 128U, 1000U, 10'000U, 100'000U}) {
      std::vector<double> strided;
      std::vector<double> by_hand;
      std::vector<double> ratios;
      for (int round = 0; round < 21; ++round) {
        strided.push_back(column_time(job[1 - job.rank()], first, rows, false));
        by_hand.push_back(column_time(job[1 - job.rank()], first, rows, true));
        ratios.push_back(strided.back() / by_hand.back());
      }
      if (first) {
        std::printf("| %zu | %.3f | %.3f | %.2f |\n", rows, bench::median(strided) * 1e6,
                    bench::median(by_hand) * 1e6, bench::median(ratios));
      }
    }
  });
}

}  // namespace

int main() {
  start_up();
  matching();
  return columns();
}
