#include <poll.h>
#include <sys/resource.h>
#include <sys/time.h>

#include <algorithm>
#include <stdexcept>

#include <ucxx/bootstrap/spawn.hpp>

#include "support/capture.hpp"
#include "support/catch.hpp"

// Catch2's assertions are lost in a forked process, so a rank reports through its status and its output.
namespace {

using ucxx::forked_bootstrap;
using ucxx::impl::descriptor;

static_assert(ucxx::bootstrap<forked_bootstrap>);
static_assert(!ucxx::bootstrap<int>);

struct result {
  int status = -1;
  std::string out;
  std::string err;

  [[nodiscard]] bool says(const char* text) const { return err.find(text) != std::string::npos; }
};

template <class Action>
result observe(Action action) {
  result seen;
  seen.err = support::capture(
      STDERR_FILENO, [&] { seen.out = support::capture(STDOUT_FILENO, [&] { seen.status = action(); }); });
  return seen;
}

template <class Body>
result run(int ranks, Body body) {
  return observe([&] { return ucxx::spawn(ranks, body); });
}

/// Runs `action` in a process of its own, so that it can change what belongs to a whole process.
template <class Action>
result isolated(Action action) {
  return observe([&] {
    const pid_t child = ::fork();
    if (child == 0) std::exit(action());  // NOLINT(concurrency-mt-unsafe): one thread
    int how = -1;
    ::waitpid(child, &how, 0);
    return WIFEXITED(how) ? WEXITSTATUS(how) : -1;
  });
}

/// Stands for a rank that would never end by itself. What it prints shows that nobody ended it.
int hang() {
  for (unsigned left = 20; left > 0;) left = ::sleep(left);  // NOLINT(concurrency-mt-unsafe): one thread
  std::puts("outlived");
  return 0;
}

int die_of(int signal) {
  std::signal(signal, SIG_DFL);
  return std::raise(signal);
}

std::vector<std::byte> blob(int rank, std::size_t size) {
  std::vector<std::byte> bytes(size);
  for (std::size_t i = 0; i < size; ++i) bytes[i] = std::byte((i % 251) + static_cast<std::size_t>(rank));
  return bytes;
}

/// Rank r gives `unit * r` bytes. Returns an exit status.
int gather_and_check(forked_bootstrap& b, std::size_t unit) {
  const auto of = [&](int rank) { return blob(rank, unit * static_cast<std::size_t>(rank)); };
  const auto all = b.allgather(of(b.rank()));
  for (int rank = 0; rank < b.size(); ++rank) {
    if (all.at(static_cast<std::size_t>(rank)) != of(rank)) return 1;
  }
  return std::ssize(all) == b.size() ? 0 : 1;
}

}  // namespace

TEST_CASE("spawn runs each rank once, in a process of its own") {
  int changed = 0;
  result seen = run(4, [&](auto& b) {
    changed = 1;
    std::printf("%d", b.rank() + b.size());
  });
  std::ranges::sort(seen.out);
  CHECK(seen.status == 0);
  CHECK(seen.out == "4567");
  CHECK(seen.err.empty());
  CHECK(changed == 0);
}

TEST_CASE("spawn refuses fewer than one rank") {
  const int ranks = GENERATE(0, -1);
  std::error_code code;
  try {
    ucxx::spawn(ranks, [](auto&) {});
  } catch (const std::system_error& error) {
    code = error.code();
  }
  CHECK(code == ucxx::errc::invalid_argument);
}

TEST_CASE("a failing rank is named, and the others are ended") {
  const auto fail = [](int (*how)()) {
    const result seen = run(3, [&](auto& b) { return b.rank() == 1 ? how() : hang(); });
    CHECK(seen.out.empty());
    CHECK_FALSE(seen.says("rank 0"));
    return seen;
  };
  SECTION("by its status") {
    const result seen = fail([] { return 3; });
    CHECK(seen.status == 3);
    CHECK(seen.says("rank 1 exited with status 3"));
  }
  SECTION("by a status that does not fit in a byte") {
    CHECK(fail([] { return 256; }).status != 0);
    CHECK(fail([] { return -1; }).status != 0);
  }
  SECTION("by an exception") {
    const result seen = fail([]() -> int { throw std::runtime_error("no luck"); });
    CHECK(seen.status == 1);
    CHECK(seen.says("rank 1 threw: no luck"));
    CHECK(fail([]() -> int { throw 7; }).says("rank 1 threw something"));
  }
  SECTION("by a signal") {
    const result seen = fail([] { return die_of(SIGTERM); });
    CHECK(seen.status == 128 + SIGTERM);
    CHECK(seen.says("rank 1 was killed by signal 15 (Terminated)"));
  }
}

TEST_CASE("ranks that wait in an allgather do not bury the cause of a failure") {
  const result seen = run(8, [](auto& b) { return b.rank() == 5 ? 9 : gather_and_check(b, 1); });
  CHECK(seen.status == 9);
  CHECK(seen.err == "ucxx::spawn: rank 5 exited with status 9\n");
}

TEST_CASE("allgather delivers blobs of any size, round after round") {
  const auto body = [](auto& b) {
    int wrong = gather_and_check(b, 3'000'001);
    for (std::size_t round = 0; round < 300; ++round) wrong |= gather_and_check(b, round * 37 % 101);
    return wrong;
  };
  CHECK(run(GENERATE(1, 3), body).status == 0);
}

TEST_CASE("spawn runs more ranks than it may open descriptors") {
  const result seen = isolated([] {
    const rlimit few{.rlim_cur = 64, .rlim_max = 64};
    ::setrlimit(RLIMIT_NOFILE, &few);
    return ucxx::spawn(160, [](auto& b) { return gather_and_check(b, 1); });
  });
  CHECK(seen.status == 0);
}

TEST_CASE("a rank that leaves early gives the others an error, each time they ask") {
  const result seen = run(3, [](auto& b) {
    b.allgather({});
    for (int attempt = 0; b.rank() != 2 && attempt < 3; ++attempt) {
      try {
        b.allgather({});
      } catch (const std::system_error& error) {
        const bool named = std::string(error.what()).starts_with("rank 2 exited without joining");
        if (named && error.code() == ucxx::errc::peer_lost) std::putchar('x');
      }
    }
  });
  CHECK(seen.status == 0);
  CHECK(seen.out == "xxxxxx");
}

TEST_CASE("output is neither repeated nor lost") {
  const bool synchronized = GENERATE(true, false);
  const result seen = isolated([&] {
    std::ios::sync_with_stdio(synchronized);
    std::printf("a");
    std::cout << "b";
    return ucxx::spawn(2, [](auto&) {
      std::printf("c");
      std::cout << "d";
    });
  });
  std::string letters = seen.out;
  std::ranges::sort(letters);
  CHECK(letters == "abccdd");
}

TEST_CASE("the lines of a rank that gets killed are kept") {
  const result seen = run(2, [](auto& b) {
    if (b.rank() == 0) std::cout << "last words" << '\n';
    b.allgather({});
    return b.rank() == 0 ? hang() : 1;
  });
  CHECK(seen.out == "last words\n");
}

TEST_CASE("only the caller runs its exit handlers") {
  const result seen = isolated([] {
    std::atexit([] { std::printf("handler"); });
    return ucxx::spawn(2, [](auto& b) {
      b.allgather({});
      if (b.rank() == 1) std::exit(4);  // NOLINT(concurrency-mt-unsafe): one thread
    });
  });
  CHECK(seen.status == 4);
  CHECK(seen.out == "handler");
}

TEST_CASE("no rank outlives a caller that is killed") {
  std::array<int, 2> ends{};
  REQUIRE(::pipe(ends.data()) == 0);
  const descriptor reader(ends[0]);
  descriptor writer(ends[1]);
  const result seen = isolated([] {
    const pid_t caller = ::getpid();
    return ucxx::spawn(3, [&](auto& b) {
      b.allgather({});
      if (b.rank() == 0) ::kill(caller, SIGKILL);
      return hang();
    });
  });
  CHECK(seen.status == -1);
  // Every process inherited the pipe, which hangs up when the last has gone.
  writer = {};
  pollfd hang_up{.fd = reader.get(), .events = 0, .revents = 0};
  CHECK(::poll(&hang_up, 1, 10'000) == 1);
}

TEST_CASE("the caller's other children are left for it to reap") {
  const pid_t other = ::fork();
  if (other == 0) ::_exit(5);
  CHECK(run(2, [](auto&) {}).status == 0);
  int how = 0;
  REQUIRE(::waitpid(other, &how, 0) == other);
  CHECK(WEXITSTATUS(how) == 5);
}

TEST_CASE("spawn works whatever the caller does with SIGCHLD, and leaves that as it is") {
  const sighandler_t reap_all = [](int) {
    while (::waitpid(-1, nullptr, WNOHANG) > 0) {
    }
  };
  const sighandler_t handler = GENERATE(true, false) ? SIG_IGN : reap_all;
  const result seen = isolated([&] {
    std::signal(SIGCHLD, handler);
    const auto kept = [&](auto&&...) { return std::signal(SIGCHLD, handler) == handler ? 0 : 1; };
    const int good = ucxx::spawn(2, kept);
    const int bad = ucxx::spawn(2, [](auto& b) { return b.rank() == 0 ? die_of(SIGTERM) : hang(); });
    std::printf("%d %d %d", good, bad, kept());
    return 0;
  });
  CHECK(seen.out == "0 143 0");
  CHECK(seen.says("rank 0 was killed by signal 15"));
}

TEST_CASE("spawn and allgather carry on when signals interrupt them") {
  const auto interrupt_often = [] {
    struct sigaction action = {};
    action.sa_handler = [](int) {};
    ::sigaction(SIGALRM, &action, nullptr);
    const timeval period{.tv_sec = 0, .tv_usec = 1000};
    const itimerval timer{.it_interval = period, .it_value = period};
    ::setitimer(ITIMER_REAL, &timer, nullptr);
  };
  const result seen = isolated([&] {
    interrupt_often();
    return ucxx::spawn(2, [&](auto& b) {
      if (b.rank() == 0)
        interrupt_often();
      else
        ::usleep(50'000);
      return gather_and_check(b, 100'000);
    });
  });
  CHECK(seen.status == 0);
}
