// A job's collectives, and the timeout of forked ranks.
#include <filesystem>
#include <iterator>

#include "processes/ranks.hpp"
#include "support/capture.hpp"

namespace {

using namespace std::chrono_literals;
using processes::bytes;
using processes::expect;
using processes::expect_error;
using processes::mib;
using processes::pattern;
using processes::rank;
using processes::run;
using processes::run_bare;
using processes::stack;
using ucxx::errc;

static_assert(ucxx::bootstrap<ucxx::job<ucxx::shm>>);

std::ptrdiff_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

/// Rank 1's is empty.
bytes share_of(std::size_t owner, std::size_t unit) { return pattern(owner == 1 ? 0 : unit + owner, owner); }

void check_collectives(const ucxx::job<ucxx::shm>& job, std::size_t size) {
  for (int root = 0; root < job.size(); ++root) {
    const bytes sent = pattern(size, static_cast<std::size_t>(root));
    bytes data = job.rank() == root ? sent : bytes(size);
    job.broadcast(root, data);
    expect(data == sent);
  }
  const std::vector<bytes> all = job.allgather(share_of(static_cast<std::size_t>(job.rank()), size));
  expect(std::ssize(all) == job.size());
  for (std::size_t owner = 0; owner < all.size(); ++owner) expect(all[owner] == share_of(owner, size));
}

}  // namespace

TEST_CASE("broadcast and allgather reach every rank, and keep clear of the application's messages") {
  const int ranks = GENERATE(1, 2, 3, 4, 6, 7);
  CAPTURE(ranks);
  run(ranks, {}, [&](rank& self) {
    const stack::endpoint& next = self.job[(self.index + 1) % ranks];
    const stack::endpoint& previous = self.job[(self.index + ranks - 1) % ranks];
    bytes tagged(8);
    bytes streamed(8);
    std::array posted{self.worker.recv(ucxx::any_tag, tagged), previous.read_some(streamed)};
    check_collectives(self.job, 0);
    check_collectives(self.job, 1000);

    double value = self.index == ranks - 1 ? 2.5 : 0;
    self.job.broadcast(ranks - 1, value);
    const std::vector<double> values = self.job.allgather(value * self.index);
    expect(std::ssize(values) == ranks);
    for (std::size_t at = 0; at < values.size(); ++at) expect(values[at] == 2.5 * static_cast<double>(at));
    struct cell {
      explicit cell(int given) : owner(given) {}
      cell(cell&&) = default;
      int owner;
    };
    expect(self.job.allgather(std::array{cell(0), cell(self.index)}).back().at(1).owner == ranks - 1);

    expect(!posted[0].ended() && !posted[1].ended());
    self.meet();
    next.send(ucxx::tag{0}, pattern(8, 1)).wait();
    next.write(pattern(8, 2)).wait();
    self.job.barrier();
    ucxx::wait_all(posted);
    expect(tagged == pattern(8, 1) && streamed == pattern(8, 2));
  });
}

TEST_CASE("collectives larger than a stream's window get through when nothing may be buffered") {
  run(3, {.unexpected_limit = 0}, [](rank& self) { check_collectives(self.job, 3 * mib); });
}

TEST_CASE("a job is the bootstrap of another") {
  run(3, {}, [](rank& self) {
    stack second;
    check_collectives(ucxx::join(second, self.job), 10);
  });
}

TEST_CASE("join makes no connection, and names the rank whose address is bad") {
  run_bare(4, [](ucxx::forked_bootstrap& bootstrap) {
    stack worker;
    const std::ptrdiff_t before = open_descriptors();
    const auto job = ucxx::join(worker, bootstrap);
    bootstrap.allgather({});
    worker.progress();
    expect(open_descriptors() == before);
    if (bootstrap.rank() == 2) return static_cast<void>(bootstrap.allgather({}));
    expect_error(errc::invalid_address,
                 "rank 2: ", [&] { static_cast<void>(ucxx::join(worker, bootstrap)); });
  });
}

TEST_CASE("every rank of a collective names the one that has exited") {
  const bool gathering = GENERATE(false, true);
  run(6, {}, [&](rank& self) {
    self.job.barrier();
    if (self.index == 2) ::_exit(0);
    expect_error(errc::peer_lost, "at rank 2",
                 [&] { gathering ? static_cast<void>(self.job.allgather(1)) : self.job.barrier(); });
    expect_error(errc::closed, "earlier", [&] { self.job.barrier(); });
  });
}

TEST_CASE("a collective says why its neighbour is lost") {
  run(2, {}, [](rank& self) {
    self.job.barrier();
    if (self.index == 1) ::_exit(0);
    expect_error(errc::peer_lost, "at rank 1: its ", [&] { self.job.barrier(); });
  });
}

TEST_CASE(
    "a collective times out with the missing rank, tells those who wait behind, and spares the endpoints") {
  run(4, {}, [](rank& self) {
    // Ranks 2 and 3 read from rank 1. Rank 0 does not, and has no timeout of its own.
    const std::chrono::nanoseconds timeout = self.index == 0 ? std::chrono::nanoseconds::max() : 20ms;
    if (self.index != 1) {
      expect_error(errc::timed_out, self.index == 3 ? "barrier: rank " : "barrier: rank 1,",
                   [&] { self.job.barrier(timeout); });
      self.job[1].send(ucxx::tag{1}, pattern(8, 1)).wait();
    }
    bytes in(8);
    for (int count = 0; self.index == 1 && count < 3; ++count) self.worker.recv(ucxx::tag{1}, in).wait();
    self.meet();
  });
}

TEST_CASE("the error of a collective is not reported again by a later flush") {
  run(2, {}, [](rank& self) {
    self.job.barrier();
    if (self.index == 1) ::_exit(0);
    expect_error(errc::peer_lost, "at rank 1", [&] { self.job.barrier(); });
    self.worker.progress();
    self.worker.flush().wait();
  });
}

TEST_CASE("a collective that a callback's exception ends leaves no rank waiting") {
  run(2, {}, [](rank& self) {
    if (self.index == 0) {
      self.worker.post([] { throw std::system_error(errc::unsupported, "mine"); });
      expect_error(errc::unsupported, "mine", [&] { self.job.barrier(); });
    }
    self.meet();
    if (self.index == 1) {
      self.job.barrier();
      expect_error(errc::peer_lost, "at rank 0", [&] { self.job.barrier(); });
    }
    self.meet();
  });
}

TEST_CASE(
    "a collective that fails while its write is queued blames its own rank, and sends that write whole") {
  run(2, {}, [](rank& self) {
    constexpr int ahead = 5000;  // They fill the ring.
    if (self.index == 0) {
      for (int count = 0; count < ahead; ++count) self.peer().send(ucxx::tag{1}, {}).detach();
      bool called = false;
      self.worker.post([&] {
        expect_error(errc::wait_in_callback, "at rank 0", [&] { self.job.barrier(); });
        called = true;
      });
      self.worker.progress_until([&] { return called; });
    }
    self.bootstrap.allgather({});
    if (self.index == 1) {
      for (int count = 0; count < ahead; ++count) self.worker.recv(ucxx::tag{1}, {}).wait();
      self.job.barrier();
      expect_error(errc::wait_in_callback, "at rank 0", [&] { self.job.barrier(); });
    } else {
      self.worker.flush().wait();
    }
    self.meet();
  });
}

TEST_CASE("ranks that disagree about a collective are told so") {
  run(2, {}, [](rank& self) {
    int value = 0;
    expect_error(errc::out_of_range, "rank 2", [&] { self.job.broadcast(2, value); });
    if (self.index == 0) {
      expect_error(errc::invalid_argument, "rank 1 gave data of another type",
                   [&] { static_cast<void>(self.job.allgather(value)); });
      expect_error(errc::invalid_argument, "rank 1 called barrier",
                   [&] { static_cast<void>(self.job.allgather(1)); });
    } else {
      expect(self.job.allgather(bytes(3))[0].size() == sizeof value);
      expect_error(errc::invalid_argument, "rank 0 called allgather", [&] { self.job.barrier(); });
    }
    self.meet();
  });
  run(2, {}, [](rank& self) {
    bytes data(self.index == 0 ? 5 : 6);
    if (self.index == 0)
      self.job.broadcast(0, data);
    else
      expect_error(errc::invalid_argument, "sends 5 bytes, and rank 1 expects 6",
                   [&] { self.job.broadcast(0, data); });
    self.meet();
  });
}

TEST_CASE("a broadcast takes no data from another root, or from an earlier broadcast") {
  run(2, {}, [](rank& self) {
    int value = 1;
    self.job.broadcast(self.index, value);
    if (self.index == 0) self.job.broadcast(0, value);
    if (self.index == 1)
      expect_error(errc::invalid_argument, "rank 0 has sent its broadcast 1 in place of 2",
                   [&] { self.job.broadcast(0, value); });
    self.meet();
  });
  run(4, {}, [](rank& self) {
    int value = 1;
    // With either root, rank 3 reads from rank 1 in the second round.
    if (self.index != 3) self.job.broadcast(0, value);
    if (self.index == 3)
      expect_error(errc::invalid_argument, "rank 1 names the root 0, and rank 3 the root 1",
                   [&] { self.job.broadcast(1, value); });
    self.meet();
  });
}

TEST_CASE("copies of a job take turns in its collectives, and share their failure") {
  run(3, {}, [](rank& self) {
    const ucxx::job<ucxx::shm> copy = self.job;
    check_collectives(self.index == 0 ? copy : self.job, 10);
    check_collectives(self.job, 10);
  });
  run(2, {}, [](rank& self) {
    const ucxx::job<ucxx::shm> copy = self.job;
    if (self.index == 1) ::_exit(0);
    expect_error(errc::peer_lost, "at rank 1", [&] { self.job.barrier(); });
    expect_error(errc::closed, "earlier", [&] { copy.barrier(); });
  });
}

TEST_CASE("a job with a rank of wire version 2 broadcasts without stamps") {
  struct with_older_rank {
    ucxx::forked_bootstrap& ranks;
    [[nodiscard]] int rank() const { return ranks.rank(); }
    [[nodiscard]] int size() const { return ranks.size(); }
    [[nodiscard]] std::vector<std::vector<std::byte>> allgather(ucxx::const_bytes address) const {
      if (rank() != 1) return ranks.allgather(address);
      return ranks.allgather(processes::altered(address, [](auto& fields) { fields.wire_version = 2; }));
    }
  };
  run_bare(2, [](ucxx::forked_bootstrap& bootstrap) {
    stack worker;
    with_older_rank ranks{bootstrap};
    std::array<std::uint8_t, 10> message{1, 1, 0, 0, 0, 0, 0, 0, 0, 42};  // The kind, the size and the data.
    if (ranks.rank() == 0) {
      std::uint8_t value = 0;
      const auto job = ucxx::join(worker, ranks);
      job.broadcast(1, value);
      expect(value == 42);
    } else {
      const std::vector<std::byte> other = ranks.allgather(worker.address())[0];
      const std::array endpoints{worker.connect(other),
                                 worker.connect(other)};  // The second is for collectives.
      endpoints[1].write(message).wait();
    }
    bootstrap.allgather({});
  });
}

TEST_CASE("a late rank whose own call succeeds is warned that the collective failed") {
  const std::string said = support::capture(STDERR_FILENO, [] {
    run(2, {}, [](rank& self) {
      if (self.index == 0) expect_error(errc::timed_out, "rank 1", [&] { self.job.barrier(1ms); });
      self.meet();
      if (self.index == 1) self.job.barrier();
      self.meet();
    });
  });
  CHECK(processes::contains(said, "never received: part of a collective that failed"));
}

TEST_CASE("what a failed collective leaves unread is not reported as never received") {
  const std::string said = support::capture(STDERR_FILENO, [] {
    run(2, {}, [](rank& self) {
      if (self.index == 0) {
        expect_error(errc::invalid_argument, "rank 1 called barrier",
                     [&] { static_cast<void>(self.job.allgather(1)); });
      } else {
        expect_error(errc::invalid_argument, "rank 0 called allgather", [&] { self.job.barrier(); });
      }
      self.meet();
    });
  });
  CHECK(said.empty());
}

TEST_CASE("forked ranks time out with the names of those that stay away") {
  const ucxx::shared_block board(sizeof(int));  // Forked ranks inherit the mapping.
  const std::atomic_ref gave_up(*reinterpret_cast<int*>(board.bytes().data()));
  const auto body = [&](ucxx::forked_bootstrap& bootstrap) {
    ::alarm(200);
    while (bootstrap.rank() != 1 && gave_up == 0) ::usleep(1000);
    expect_error(errc::timed_out, "ranks 0, 2-3 of 4 did not arrive", [&] { bootstrap.allgather({}); });
    gave_up = 1;
  };
  CHECK(ucxx::spawn(4, body, {.timeout = 20ms}) == 0);
}

TEST_CASE("a long list of missing ranks is cut short") {
  ucxx::impl::vector<int> odd;
  for (int each = 1; each < 200; each += 2) odd.push_back(each);
  CHECK(ucxx::impl::name_ranks(odd).ends_with(", 61, 63 and 68 more"));
}
