// How the two processes of a benchmark coordinate, outside the library that is being measured.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <concepts>
#include <cstdint>
#include <cstdio>
#include <span>
#include <string>
#include <vector>

#include "common.hpp"

namespace bench {

/// Both processes map one empty file. Its atomics are sequentially consistent, and so publish the blobs.
class meeting {
 public:
  /// Pins each process to a core of its own.
  explicit meeting(const std::string& folder) {
    ::alarm(patience);
    orders_ = ::open((folder + "/orders").c_str(), O_RDONLY | O_CLOEXEC);
    const int file = ::open((folder + "/meeting").c_str(), O_RDWR | O_CLOEXEC);
    require(file >= 0 && ::ftruncate(file, sizeof(shared)) == 0, "cannot open the meeting file");
    shared_ =
        static_cast<shared*>(::mmap(nullptr, sizeof(shared), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
    require(shared_ != MAP_FAILED, "cannot map the meeting file");
    ::close(file);
    rank_ = shared_->arrivals++;
    require(usable_cores().size() >= 2, "the benchmark needs two cores");
    pin(static_cast<int>(rank_));
  }

  [[nodiscard]] bool first() const { return rank_ == 0; }

  /// Sleeps until there is one for both.
  char next_order() {
    char order = 0;
    require(::read(orders_, &order, 1) == 1, "the orders have ended early");
    ::alarm(patience);
    barrier([] {});
    return order;
  }

  /// A pipe takes all that was printed for the order in one piece.
  static void answer() {
    std::puts("done");
    std::fflush(stdout);
  }

  template <std::invocable Progress>
  void barrier(Progress progress) {
    const std::uint64_t round = ++mine().round;
    while (theirs().round < round) progress();
  }

  std::vector<std::byte> exchange(std::span<const std::byte> blob) {
    require(blob.size() <= mine().blob.size(), "a blob is too long");
    std::ranges::copy(blob, mine().blob.begin());
    mine().size = blob.size();
    barrier([] {});
    std::vector<std::byte> result(theirs().blob.begin(),
                                  theirs().blob.begin() + static_cast<long>(theirs().size));
    barrier([] {});
    return result;
  }

  /// The first process's value.
  std::uint64_t agree(std::uint64_t value) {
    if (first()) shared_->agreed = value;
    barrier([] {});
    value = shared_->agreed;
    barrier([] {});
    return value;
  }

  /// Seconds for one core to see the other's store. A hypervisor moves virtual cores nearer and farther
  /// apart, which changes every other figure more than the choice of library does.
  double core_distance() {
    constexpr int rounds = 200;
    barrier([] {});
    const double start = now();
    for (int round = 0; round < rounds; ++round) {
      const std::uint64_t turn = mine().round + 1;
      if (first()) mine().round.store(turn, std::memory_order_release);  // It publishes nothing but itself.
      while (theirs().round < turn) {
      }
      if (!first()) mine().round.store(turn, std::memory_order_release);
    }
    return (now() - start) / rounds / 2;
  }

 private:
  /// Seconds from one order to the next. If the other process dies, this one spins.
  static constexpr unsigned patience = 120;

  struct alignas(128) side {
    std::atomic<std::uint64_t> round;
    std::size_t size;
    std::array<std::byte, 8192> blob;
  };

  struct shared {
    std::atomic<std::size_t> arrivals;
    std::atomic<std::uint64_t> agreed;
    std::array<side, 2> sides;
  };

  [[nodiscard]] side& mine() const { return shared_->sides.at(rank_); }
  [[nodiscard]] side& theirs() const { return shared_->sides.at(1 - rank_); }

  int orders_ = -1;
  shared* shared_;
  std::size_t rank_;
};

}  // namespace bench
