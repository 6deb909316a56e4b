// Traffic between healthy processes: transfers, sleeping, many peers, barriers and remote memory.
#include <atomic>
#include <ctime>
#include <fstream>
#include <numeric>
#include <thread>

#include "processes/ranks.hpp"
#include "support/catch.hpp"
#include "support/skip.hpp"

namespace {

using namespace processes;
using namespace std::chrono_literals;
using ucxx::tag;

/// Spread evenly over the orders of magnitude, with both extremes.
std::vector<std::size_t> random_sizes(int sender) {
  std::mt19937 random(static_cast<unsigned>(sender));
  std::vector<std::size_t> sizes{0, 1, 24 * mib + 1};
  while (sizes.size() < 60) {
    const std::size_t limit = std::size_t{2} << random() % 22;
    sizes.push_back(random() % limit);
  }
  std::shuffle(sizes.begin(), sizes.end(), random);
  return sizes;
}

/// Messages laid end to end, in memory from the heap or from worker::allocate.
class batch {
 public:
  batch(stack& worker, int sender, bool allocated) : sizes_(random_sizes(sender)) {
    const std::size_t total = std::accumulate(sizes_.begin(), sizes_.end(), std::size_t{0});
    content_ = pattern(total, static_cast<std::uint64_t>(sender));
    heap_.resize(allocated ? 0 : total);
    memory_ = allocated ? worker.allocate(total) : worker.expose(heap_);
  }

  void fill() { std::memcpy(memory_.data(), content_.data(), content_.size()); }
  [[nodiscard]] bool filled() const {
    return std::memcmp(memory_.data(), content_.data(), content_.size()) == 0;
  }
  [[nodiscard]] std::size_t count() const { return sizes_.size(); }

  ucxx::mutable_bytes next() {
    const std::size_t size = sizes_[index_++];
    return memory_.bytes().subspan(std::exchange(offset_, offset_ + size), size);
  }

 private:
  std::vector<std::size_t> sizes_;
  bytes content_;
  bytes heap_;
  ucxx::region memory_;
  std::size_t index_ = 0;
  std::size_t offset_ = 0;
};

/// Both ranks send all their messages at once. Half of the receives are posted early and half late.
void exchange_random_sizes(rank& self, bool allocated_out, bool allocated_in) {
  batch out(self.worker, self.index, allocated_out);
  batch in(self.worker, 1 - self.index, allocated_in);
  out.fill();
  std::vector<ucxx::request> requests;
  requests.reserve(in.count() + out.count());
  for (std::size_t i = 0; i < in.count() / 2; ++i) requests.push_back(self.worker.recv(tag{1}, in.next()));
  for (std::size_t i = 0; i < out.count(); ++i) requests.push_back(self.peer().send(tag{1}, out.next()));
  self.job.barrier();
  for (std::size_t i = in.count() / 2; i < in.count(); ++i)
    requests.push_back(self.worker.recv(tag{1}, in.next()));
  ucxx::wait_all(requests);
  expect(in.filled());
}

void use_scheme(const char* name) {
  ::setenv("UCXX_RNDV_SCHEME", name, 1);  // NOLINT(concurrency-mt-unsafe): one thread
}

/// Rank 0 sends, and makes no further call until rank 1 has it all.
void receive_unaided(rank& self, std::span<char> buffer) {
  const bytes content = pattern(buffer.size(), 1);
  self.job.barrier();
  if (self.index == 0) {
    std::ranges::copy(content, buffer.begin());
    ucxx::request sending = self.peer().send(tag{1}, buffer);
    self.meet();
    sending.wait();
  } else {
    self.worker.recv(tag{1}, buffer).wait();
    expect(std::memcmp(buffer.data(), content.data(), content.size()) == 0);
    self.meet();
  }
}

/// Only a process that blocks in the kernel has state S. One that spins or yields stays at R.
void await_sleep_of(pid_t pid) {
  for (std::string status; !contains(status, ") S "); std::this_thread::sleep_for(1ms)) {
    std::getline(std::ifstream("/proc/" + std::to_string(pid) + "/stat"), status);
  }
}

/// Rank 0 runs `sleeper`, which cannot end until rank 1 has run `waker`.
template <std::invocable Sleeper, std::invocable Waker>
void sleep_and_wake(rank& self, Sleeper sleeper, Waker waker) {
  self.job.barrier();
  const pid_t pid = self.pid_of(0);
  if (self.index == 0) {
    const std::clock_t start = std::clock();
    sleeper();
    expect(std::clock() - start < CLOCKS_PER_SEC / 5);
  } else {
    await_sleep_of(pid);
    std::this_thread::sleep_for(600ms);
    waker();
  }
  self.job.barrier();
}

void all_to_all(rank& self, std::size_t size) {
  const auto seed = [](int from, int to) {
    return static_cast<std::uint64_t>(from) << 8 | static_cast<std::uint64_t>(to);
  };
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

/// Zeroed words that peers map, or else reach through messages.
struct shared_words {
  shared_words(rank& self, bool mapped)
      : own(mapped ? self.worker.allocate(sizeof heap) : self.worker.expose(heap)),
        first(self.attach(0, own)) {
    expect(first.is_mapped() == mapped);
  }

  std::array<std::uint64_t, 4096> heap{};
  ucxx::region own;
  ucxx::remote_region first;  ///< Rank 0's.
};

}  // namespace

TEST_CASE("T2: random sizes cross both ways at once under each UCXX_RNDV_SCHEME") {
  const std::string scheme = GENERATE("auto", "messages", "get", "put", "split", "mapped");
  CAPTURE(scheme);
  const bool may_copy = ranks_may_copy();
  run_bare(2, [&](ucxx::forked_bootstrap& bootstrap) {
    use_scheme(scheme.c_str());
    rank self(bootstrap, {.rendezvous_threshold = scheme == "auto" ? ucxx::threshold::automatic : 4 * kib});
    exchange_random_sizes(self, false, false);
    const ucxx::counters count = self.worker.counters();
    expect(count.rendezvous_mapped == 0);
    if (scheme == "messages" || scheme == "put")
      expect(count.rendezvous_rtr > 0 && count.rendezvous_get == 0);
    if (may_copy && (scheme == "get" || scheme == "split"))
      expect(count.rendezvous_get > 0 && count.rendezvous_rtr == 0);
  });
}

TEST_CASE("T2: random sizes cross both ways between allocated buffers, and between those and the heap") {
  const std::string scheme = GENERATE("auto", "put", "mapped");
  CAPTURE(scheme);
  run_bare(2, [&](ucxx::forked_bootstrap& bootstrap) {
    use_scheme(scheme.c_str());
    rank self(bootstrap, {});
    exchange_random_sizes(self, true, true);
    expect((self.worker.counters().rendezvous_mapped > 0) == (scheme != "put"));
    exchange_random_sizes(self, self.index == 0, self.index == 0);
  });
}

TEST_CASE("the receiver finishes a split copy alone when the sender makes no call") {
  if (!ranks_may_copy()) return support::skip(no_cross_process_copy);
  run(2, {.rendezvous_scheme = ucxx::rendezvous_scheme::split}, [](rank& self) {
    bytes buffer(9 * mib + 1);
    receive_unaided(self, buffer);
    expect(self.index == 0 || self.worker.counters().rendezvous_get == 1);
  });
}

TEST_CASE("the receiver finishes a mapped split alone, with no cross-process copy") {
  run(2, {.cross_process_copy = false}, [](rank& self) {
    const ucxx::region buffer = self.worker.allocate(9 * mib + 1);
    receive_unaided(self, buffer.as<char>());
    expect(self.index == 0 || self.worker.counters().rendezvous_mapped == 1);
  });
}

TEST_CASE("a waiting receiver sleeps, and a message wakes it") {
  run(2, {}, [](rank& self) {
    sleep_and_wake(
        self, [&] { self.worker.recv(tag{1}, {}).wait(); }, [&] { self.peer().send(tag{1}, {}).wait(); });
  });
}

TEST_CASE("a sender sleeps on a full ring, and room wakes it") {
  run(2, {.rendezvous_threshold = ucxx::threshold::infinite}, [](rank& self) {
    const bytes out = pattern(mib, 1);
    bytes in(mib);
    sleep_and_wake(
        self, [&] { self.peer().send(tag{1}, out).wait(); }, [&] { self.worker.recv(tag{1}, in).wait(); });
    expect(self.index == 0 || in == out);
  });
}

TEST_CASE("no wake-up is lost in thousands of randomly spaced exchanges") {
  run(2, {.rendezvous_threshold = ucxx::threshold::infinite}, [](rank& self) {
    std::mt19937 random(static_cast<unsigned>(self.index));
    // The pauses straddle the moment at which a waiting peer goes to sleep.
    const auto pause = [&] { std::this_thread::sleep_for(random() % 800 * 1us); };
    const bytes ringful = pattern(300 * kib, 1);
    bytes in(ringful.size());
    for (int turn = 0; turn < 3000; ++turn) {
      const std::span out = std::span(ringful).first(turn % 7 == 0 ? ringful.size() : 8);
      if (turn % 2 == self.index) {
        pause();
        self.peer().send(tag{turn}, out).wait();
      } else {
        if (out.size() == ringful.size()) pause();
        const ucxx::completion done = self.worker.recv(ucxx::any_tag, in).wait();
        expect(done.tag == tag{turn} && done.size == out.size());
      }
    }
  });
}

TEST_CASE("W4: twelve ranks exchange all to all, also after their rings have long been idle") {
  run(12, {}, [](rank& self) {
    for (const std::size_t size : {std::size_t{8}, 20 * kib, 400 * kib}) {
      all_to_all(self, size);
      self.job.barrier();
      // Polling without ever sleeping is what makes a worker stop looking at its idle rings.
      for (int poll = 0; self.index < 2 && poll < 30000; ++poll) self.worker.progress();
      self.meet();
    }
    all_to_all(self, 8);
    self.job.barrier();
  });
}

TEST_CASE("a barrier holds every rank, and keeps clear of the application's tags and streams") {
  const int ranks = GENERATE(1, 2, 3, 4, 5, 8);
  CAPTURE(ranks);
  const ucxx::shared_block board(sizeof(int));  // Forked ranks inherit the mapping.
  const std::atomic_ref arrivals(*reinterpret_cast<int*>(board.bytes().data()));
  run(ranks, {}, [&](rank& self) {
    const stack::endpoint& next = self.job[(self.index + 1) % ranks];
    const stack::endpoint& previous = self.job[(self.index + ranks - 1) % ranks];
    bytes in(100);
    ucxx::request anything = self.worker.recv(ucxx::any_tag, in);
    next.write(pattern(100, 1)).wait();
    for (int round = 1; round <= 40; ++round) {
      if (round % ranks == self.index) std::this_thread::sleep_for(1ms);
      ++arrivals;
      self.job.barrier();
      expect(arrivals >= round * ranks);
    }
    expect(!anything.ended());
    previous.read(in).wait();
    expect(in == pattern(100, 1));
    ucxx::request more = previous.read_some(in);
    self.job.barrier();
    expect(!more.ended());
    self.meet();
  });
}

TEST_CASE("concurrent atomics from four ranks lose no update") {
  const bool mapped = GENERATE(true, false);
  CAPTURE(mapped);
  constexpr std::uint64_t ranks = 4;
  const std::uint64_t rounds = mapped ? 20000 : 200;
  run(ranks, {}, [&](rank& self) {
    const shared_words words(self, mapped);
    self.job.barrier();
    std::uint64_t guess = 0;
    for (std::uint64_t round = 0; round < rounds; ++round) {
      std::uint64_t ticket = 0;
      words.first.fetch_add(0, 1, ticket).wait();
      words.first.add(8, ticket).wait();
      words.first.add(16, std::uint32_t{3}).wait();
      // Each failure is another rank's success, so this ends.
      for (std::uint64_t old = 0;; guess = old) {
        words.first.compare_swap(24, guess, guess + 1, old).wait();
        if (old == guess) break;
      }
      ++guess;
    }
    self.job[0].flush().wait();
    self.job.barrier();
    if (self.index != 0) return;
    const std::uint64_t total = ranks * rounds;
    const std::array expected{total, total * (total - 1) / 2, 3 * total, total};
    expect(std::ranges::equal(words.own.as<std::uint64_t>().first(4), expected));
  });
}

TEST_CASE("whoever sees the counter of a put_signal also sees its data") {
  const bool mapped = GENERATE(true, false);
  CAPTURE(mapped);
  run(2, {}, [&](rank& self) {
    const shared_words words(self, mapped);
    const std::atomic_ref counter(words.own.as<std::uint64_t>()[0]);
    for (std::uint64_t round = 1; round <= 200; ++round) {
      const bytes data = pattern(round * 160, round);
      self.job.barrier();
      if (self.index == 1) {
        words.first.put_signal(8, data, {.offset = 0}).wait();
        continue;
      }
      // Acquire: the data precedes the counter.
      while (counter.load(std::memory_order_acquire) != round) self.worker.progress();
      expect(std::memcmp(words.own.data() + 8, data.data(), data.size()) == 0);
    }
    self.job.barrier();
  });
}
