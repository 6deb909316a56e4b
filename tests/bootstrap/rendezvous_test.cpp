// The TCP rendezvous on loopback. The ranks are forked, and their forked bootstrap puts the steps in order.
#include <arpa/inet.h>
#include <sys/resource.h>

#include <ucxx/bootstrap/tcp.hpp>

#include "processes/ranks.hpp"

namespace {

using namespace std::chrono_literals;
using processes::contains;
using processes::expect;
using processes::expect_error;
using processes::mib;
using processes::run_bare;
using ucxx::errc;
using ucxx::forked_bootstrap;
using ucxx::tcp_bootstrap;
namespace rendezvous = ucxx::impl::tcp_meeting;

constexpr const char* loopback = "127.0.0.1";

/// A port that is bound but not listened at: rank 0 can have it, and the kernel gives it to nobody else.
class reservation {
 public:
  explicit reservation(int wanted = 0) {
    sockaddr_in at{AF_INET, htons(static_cast<std::uint16_t>(wanted)), {htonl(INADDR_LOOPBACK)}, {}};
    socklen_t size = sizeof at;
    if (::bind(socket.fd(), reinterpret_cast<sockaddr*>(&at), size) != 0) return;
    socket.set(SOL_SOCKET, SO_REUSEADDR, 1);
    ::getsockname(socket.fd(), reinterpret_cast<sockaddr*>(&at), &size);
    port = ntohs(at.sin_port);
  }

  /// Stands for another program's server, which waits for its client to speak.
  void occupy() const { expect(::listen(socket.fd(), 16) == 0); }

  rendezvous::channel socket{{::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket"}};
  std::uint16_t port = 0;  ///< 0 if the wanted one is taken.
};

void set(const char* name, const std::string& value) {
  ::setenv(name, value.c_str(), 1);  // NOLINT(concurrency-mt-unsafe): a rank has one thread
}

void set_job(int port, int own_rank, int size) {
  set("MASTER_ADDR", "localhost");
  set("MASTER_PORT", std::to_string(port));
  set("RANK", std::to_string(own_rank));
  set("WORLD_SIZE", std::to_string(size));
}

std::vector<std::byte> share_of(int owner, std::size_t unit) {
  std::vector<std::byte> share(static_cast<std::size_t>(owner) * unit, static_cast<std::byte>(owner));
  return share;
}

void check_allgather(tcp_bootstrap& ranks, std::size_t unit = 10) {
  const auto all = ranks.allgather(share_of(ranks.rank(), unit));
  expect(std::ssize(all) == ranks.size());
  for (int owner = 0; owner < ranks.size(); ++owner) {
    const std::vector<std::byte>& got = all[static_cast<std::size_t>(owner)];
    const std::vector<std::byte> sent = share_of(owner, unit);
    expect(got.size() == sent.size() &&
           (got.empty() || std::memcmp(got.data(), sent.data(), got.size()) == 0));
  }
}

void meet_and_check(std::uint16_t port, int own_rank, int size, const ucxx::bootstrap_options& chosen = {}) {
  tcp_bootstrap ranks(loopback, port, own_rank, size, chosen);
  check_allgather(ranks);
}

/// A plain connection, made as soon as rank 0 listens, that has said `bytes`.
rendezvous::channel call(std::uint16_t port, std::string_view bytes) {
  std::string trouble;
  for (;; ::usleep(1000)) {
    rendezvous::channel line = rendezvous::place(loopback, port).dial(ucxx::impl::never, trouble);
    if (line && line.send(bytes, ucxx::impl::never)) return line;
  }
}

std::string answer_to(std::uint16_t port, std::string_view bytes) {
  rendezvous::channel line = call(port, bytes);
  while (!line.ended() && line.await(POLLIN, ucxx::impl::never)) line.receive();
  return std::string(line.unread());
}

std::string hello(int own_rank, int size) {
  return rendezvous::framed(rendezvous::kind::hello, rendezvous::encode(own_rank) + rendezvous::encode(size));
}

}  // namespace

TEST_CASE("ranks meet in any order, gather any sizes, join, and can meet at the same port again") {
  const int size = GENERATE(1, 2, 5);
  CAPTURE(size);
  const reservation held;
  run_bare(size, [&](forked_bootstrap& forked) {
    for (const int last : {0, size - 1}) {
      if (forked.rank() == last) ::usleep(10'000);
      tcp_bootstrap ranks(loopback, held.port, forked.rank(), size);
      for (const std::size_t unit : {std::size_t{0}, std::size_t{7}, mib}) check_allgather(ranks, unit);
      processes::stack worker;
      expect(ucxx::join(worker, ranks).allgather(forked.rank()).back() == size - 1);
    }
  });
}

TEST_CASE("whichever rank times out, all name the one that never came") {
  const int impatient = GENERATE(0, 1);
  const reservation held;
  run_bare(2, [&](forked_bootstrap& forked) {
    forked.allgather({});
    expect_error(errc::timed_out, "ranks 2-3 of 4 did not arrive at 127.0.0.1:", [&] {
      meet_and_check(held.port, forked.rank(), 4, {.timeout = forked.rank() == impatient ? 700ms : 100s});
    });
  });
}

TEST_CASE("without rank 0 the others name it, and send nothing to a server that is not a rendezvous") {
  run_bare(1, [](forked_bootstrap& /*forked*/) {
    const reservation held;
    set("UCXX_BOOTSTRAP_TIMEOUT", "10ms");
    expect_error(errc::timed_out, "rank 0 of 2 did not arrive", [&] { meet_and_check(held.port, 1, 2); });
    held.occupy();
    expect_error(errc::timed_out, "does not answer as a ucxx rendezvous",
                 [&] { meet_and_check(held.port, 1, 2); });
    rendezvous::channel visit({::accept(held.socket.fd(), nullptr, nullptr), "accept"});
    visit.receive();
    expect(visit.ended() && visit.unread().empty());
    expect_error(errc::rejected, "UCXX_BOOTSTRAP_PORT", [&] { meet_and_check(held.port, 0, 2); });
  });
}

TEST_CASE("a rank that stalls after the meeting is named by the others") {
  const int stalled = GENERATE(0, 2);
  const reservation held;
  run_bare(3, [&](forked_bootstrap& forked) {
    forked.allgather({});
    tcp_bootstrap ranks(loopback, held.port, forked.rank(), 3, {.timeout = 700ms});
    if (forked.rank() != stalled) {
      expect_error(errc::timed_out, ucxx::impl::text("rank %d of 3 did not arrive", stalled),
                   [&] { ranks.allgather({}); });
      expect_error(errc::closed, "earlier", [&] { ranks.allgather({}); });
    }
    forked.allgather({});
    if (forked.rank() == stalled)
      expect_error(errc::timed_out, stalled == 0 ? "gave up on rank 0" : "rank 2 of 3",
                   [&] { ranks.allgather({}); });
  });
}

TEST_CASE("a rank that dies after the meeting is named without a timeout") {
  const int dying = GENERATE(0, 2);
  const reservation held;
  run_bare(3, [&](forked_bootstrap& forked) {
    tcp_bootstrap ranks(loopback, held.port, forked.rank(), 3, {.timeout = std::chrono::nanoseconds::max()});
    if (forked.rank() == dying) ::_exit(0);
    expect_error(errc::peer_lost, ucxx::impl::text("rank %d left", dying), [&] { ranks.allgather({}); });
  });
}

TEST_CASE("strays are told why they are refused, and the ranks meet all the same") {
  const reservation held;
  run_bare(2, [&](forked_bootstrap& forked) {
    const ucxx::bootstrap_options ours{.job_name = "ours"};
    if (forked.rank() == 0) return meet_and_check(held.port, 0, 2, ours);
    const rendezvous::channel silent = call(held.port, "");
    const rendezvous::channel halting = call(held.port, hello(1, 2).substr(0, 11));
    call(held.port, hello(1, 2).substr(0, 3));
    for (const std::string& noise : {std::string("GET / HTTP/1.0\r\n\r\n"), "\1" + std::string(2000, '\xff'),
                                     rendezvous::framed(rendezvous::kind::hello, "short")})
      expect(contains(answer_to(held.port, noise), "this port is for the ranks of a ucxx job"));
    expect_error(errc::rejected, "another job's", [&] { meet_and_check(held.port, 1, 2); });
    expect_error(errc::rejected, "has 2 ranks, not 3", [&] { meet_and_check(held.port, 1, 3, ours); });
    expect_error(errc::rejected, "another rank 0", [&] { meet_and_check(held.port, 0, 2, ours); });
    set("UCXX_BOOTSTRAP_JOB", "ours");
    meet_and_check(held.port, 1, 2);
  });
}

TEST_CASE("a duplicate is refused while the first lives, and may take its place once that has died") {
  const reservation held;
  const ucxx::shared_block board(sizeof(int));  // Forked ranks inherit the mapping.
  const std::atomic_ref cleared(*reinterpret_cast<int*>(board.bytes().data()));
  run_bare(3, [&](forked_bootstrap& forked) {
    if (forked.rank() == 0) return meet_and_check(held.port, 0, 3);
    if (forked.rank() == 1) {
      const rendezvous::channel first = call(held.port, hello(1, 3));
      for (const int wrong : {-1, 3}) expect(contains(answer_to(held.port, hello(wrong, 3)), "has no rank"));
      expect(contains(answer_to(held.port, hello(0, 3)), "rank 0 has come already"));
      expect_error(errc::rejected, "rank 1 has come already", [&] { meet_and_check(held.port, 1, 3); });
    }
    if (forked.rank() == 1) cleared = 1;
    while (cleared == 0) ::usleep(1000);
    meet_and_check(held.port, forked.rank(), 3);
  });
}

TEST_CASE("silent callers that use up rank 0's descriptors make way for a rank") {
  const reservation held;
  run_bare(2, [&](forked_bootstrap& forked) {
    std::vector<rendezvous::channel> silent(forked.rank() == 0 ? 0 : 12);
    for (rendezvous::channel& each : silent) each = call(held.port, "");
    if (forked.rank() == 1) return meet_and_check(held.port, 1, 2);
    const auto lowest_free = static_cast<rlim_t>(ucxx::impl::descriptor(::dup(0), "dup").get());
    rlimit usual{};
    ::getrlimit(RLIMIT_NOFILE, &usual);
    const rlimit few{lowest_free + 8, usual.rlim_max};
    expect(::setrlimit(RLIMIT_NOFILE, &few) == 0);
    meet_and_check(held.port, 0, 2);
  });
}

TEST_CASE("the variables give MASTER_PORT, or under torchrun another, or the one that the user names") {
  const reservation held;
  std::optional<reservation> store;
  std::optional<reservation> beside;
  for (int port = 29500; port < 30000; ++port) {
    store.emplace(port);
    beside.emplace(20000 + port % 9000);
    if (store->port != 0 && beside->port != 0) break;
  }
  REQUIRE((store->port != 0 && beside->port != 0));
  store->occupy();
  run_bare(2, [&](forked_bootstrap& forked) {
    // Rank 0 is told its port outright, so the two meet only if rank 1 works out the same.
    const auto meet_at = [&](std::uint16_t port) {
      tcp_bootstrap ranks = forked.rank() == 0 ? tcp_bootstrap(loopback, port, 0, 2, {.job_name = "none"})
                                               : tcp_bootstrap::from_environment();
      check_allgather(ranks);
    };
    set_job(held.port, 1, 2);
    set("UCXX_BOOTSTRAP_JOB", "none");
    meet_at(held.port);
    set_job(store->port, 1, 2);
    set("UCXX_BOOTSTRAP_JOB", "auto");
    set("TORCHELASTIC_RUN_ID", "none");
    meet_at(beside->port);
    if (forked.rank() == 1) set("UCXX_BOOTSTRAP_PORT", std::to_string(held.port));
    meet_at(held.port);
  });
}

TEST_CASE("bad arguments and variables are named") {
  run_bare(1, [](forked_bootstrap& /*forked*/) {
    const reservation held;
    expect_error(errc::invalid_argument, "a job of 2 has no rank 2",
                 [&] { meet_and_check(held.port, 2, 2); });
    expect_error(errc::invalid_argument, "a host and a port", [] { meet_and_check(0, 0, 1); });
    expect_error(errc::invalid_argument, "at most 1024",
                 [&] { meet_and_check(held.port, 0, 1, {.job_name = std::string(1025, 'x')}); });
    const auto refuses = [&](const char* name, const char* value, const char* cause) {
      set_job(held.port, 0, 1);
      set(name, value);
      expect_error(errc::invalid_config, cause, [] { static_cast<void>(tcp_bootstrap::from_environment()); });
    };
    refuses("MASTER_ADDR", "", "MASTER_ADDR is not set");
    refuses("MASTER_PORT", "65536", "MASTER_PORT is \"65536\"");
    refuses("WORLD_SIZE", "0", "WORLD_SIZE is \"0\"");
    refuses("RANK", "1", "from 0 to 0");
    refuses("UCXX_BOOTSTRAP_TIMEOUT", "soon", "UCXX_BOOTSTRAP_TIMEOUT is \"soon\"");
  });
}
