// A ucxx worker in this process and stock UCX in a child, behind one interface.
#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <functional>
#include <random>

#include "support/catch.hpp"
#include "ucxx_side.hpp"

namespace interop {

using namespace std::chrono_literals;
using ucxx::ucx_error_mode;

/// Different for each seed. Its period is a prime, so a piece that lands in the wrong place shows.
inline std::string pattern(std::size_t size, std::size_t seed) {
  constexpr std::size_t period = 4093;
  std::minstd_rand random(seed + 1);
  std::string bytes(std::min(size, period), '\0');
  for (char& each : bytes) each = static_cast<char>(random() >> 8);
  while (bytes.size() < size) bytes += bytes.substr(0, size - bytes.size());
  return bytes;
}

/// Keeps Catch2 from printing megabytes.
inline bool same(const std::string& left, const std::string& right) { return left == right; }

inline bool mentions(const std::string& text, const char* part) {
  return text.find(part) != std::string::npos;
}

inline std::string variable(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): there is one thread
  return value != nullptr ? value : otherwise;
}

/// A process that obeys commands on its standard input.
class child {
 public:
  explicit child(const std::function<void()>& body) {
    std::array<int, 2> ends{};
    REQUIRE(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0);
    socket_ = {ends[0], "socketpair"};
    const ucxx::impl::descriptor theirs(ends[1]);
    const timeval limit{patience.count(), 0};
    for (const int direction : {SO_RCVTIMEO, SO_SNDTIMEO})
      REQUIRE(::setsockopt(socket_.get(), SOL_SOCKET, direction, &limit, sizeof limit) == 0);
    process_ = ::fork();
    REQUIRE(process_ >= 0);
    if (process_ == 0) run(body, theirs.get());
  }
  child(const child&) = delete;
  child& operator=(const child&) = delete;
  ~child() { kill(); }

  [[nodiscard]] answer obey(const command& order) const {
    const channel to(socket_.get());
    to.send(order);
    return to.receive<answer>();
  }

  void signal(int number) const { ::kill(process_, number); }

  void kill() {
    if (process_ == 0) return;
    signal(SIGKILL);
    ::waitpid(std::exchange(process_, 0), nullptr, 0);
  }

 private:
  [[noreturn]] void run(const std::function<void()>& body, int input) noexcept {
    socket_ = {};
    ::dup2(input, STDIN_FILENO);
    body();
    std::_Exit(0);
  }

  ucxx::impl::descriptor socket_;
  pid_t process_ = 0;
};

/// One side, as a scenario sees it. Every wait fails the test instead of hanging.
struct party {
  std::string name;
  std::string host;
  std::function<answer(const command&)> obey;
  /// Lets the side that is in this process move on.
  std::function<void()> yield;
  /// The endpoint that scenarios use.
  std::size_t endpoint = 0;
  /// Stock 1.22 starts none over TCP in error mode peer, whoever its peer is.
  bool starts_atomics = true;

  [[nodiscard]] bool is_stock() const { return name == "stock"; }

  /// For a command that must succeed.
  answer ask(const command& order) const {  // NOLINT(modernize-use-nodiscard): the check may be all
    answer result = obey(order);
    REQUIRE(result.status == "ok");
    return result;
  }

  [[nodiscard]] std::size_t post(const command& order) const { return ask(order).number; }

  /// Repeats a question for as long as that is its answer.
  [[nodiscard]] answer await(const command& question, const std::string& meanwhile = "pending") const {
    for (const auto limit = now() + patience; now() < limit; yield()) {
      if (answer result = obey(question); result.status != meanwhile) return result;
    }
    FAIL(name << " still answers \"" << meanwhile << '"');
    return {};
  }

  [[nodiscard]] answer finish(std::size_t operation) const { return await({verb::outcome, operation}); }

  answer succeed(std::size_t operation) const {  // NOLINT(modernize-use-nodiscard): the check may be all
    INFO("at " << name);
    answer result = finish(operation);
    REQUIRE(result.status == "ok");
    return result;
  }
  // NOLINTNEXTLINE(modernize-use-nodiscard): the check may be all
  answer perform(const command& order) const { return succeed(post(order)); }

  [[nodiscard]] bool is_pending(std::size_t operation) const {
    return obey({verb::outcome, operation}).status == "pending";
  }

  [[nodiscard]] std::string health() const { return obey({verb::health, endpoint}).status; }
  [[nodiscard]] std::string await_failure() const { return await({verb::health, endpoint}, "ok").status; }

  /// Gives things a fair chance to happen, before a check that they have not.
  void idle(std::chrono::milliseconds span) const {
    for (const auto limit = now() + span; now() < limit;) yield();
  }

  void connect(const party& to) {
    endpoint = post({.what = verb::connect, .data = to.ask({verb::address}).data});
  }

  /// Returns the client id that the server saw.
  std::uint64_t dial(party& server, bool with_id = false) {
    const std::uint64_t port = server.ask({.what = verb::listen, .data = server.host}).word;
    endpoint = post({.what = verb::dial, .subject = port, .flag = with_id, .data = server.host});
    const answer client = server.await({verb::accepted});
    REQUIRE(client.status == "ok");
    server.endpoint = client.number;
    return client.word;
  }
};

enum class meeting : std::uint8_t { none, by_address, stock_listens, ucxx_listens };

inline ucxx::config admitting(ucx_error_mode mode) {
  ucxx::config chosen;
  chosen.read_environment = false;
  chosen.transports = "tcp";
  chosen.net_devices = variable("INTEROP_DEVICE", "lo");
  // The destructor of a worker must not wait for a stock process that has no more to say.
  chosen.linger = std::chrono::milliseconds(100);
  chosen.ucx_peers = true;
  chosen.ucx_error_mode = mode;
  return chosen;
}

struct setting {
  meeting way = meeting::by_address;
  ucx_error_mode mode = ucx_error_mode::none;
  std::vector<std::string> environment{};  ///< Of the stock process.
  ucxx::config ours = admitting(mode);
};

/// INTEROP_STOCK names the stock program. INTEROP_DEVICE, INTEROP_HOST and INTEROP_STOCK_HOST are for a run
/// in which that is a wrapper that enters another network namespace.
inline void become_stock(const setting& how) {
  // Hooking mmap takes the newer releases longer than most tests do.
  std::vector<std::string> words{"env", "UCX_TLS=tcp", "UCX_NET_DEVICES=" + variable("INTEROP_DEVICE", "lo"),
                                 "UCX_MEM_EVENTS=no"};
  words.insert(words.end(), how.environment.begin(), how.environment.end());
  words.push_back(variable("INTEROP_STOCK", "stock"));
  words.emplace_back(how.mode == ucx_error_mode::peer ? "peer" : "none");
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& each : words) arguments.push_back(each.data());
  arguments.push_back(nullptr);
  ::execvp(arguments[0], arguments.data());
}

struct pairing {
  explicit pairing(const setting& how) : process([&] { become_stock(how); }), local(std::in_place, how.ours) {
    stock.starts_atomics = how.mode == ucx_error_mode::none;
    meet(how.way);
  }
  pairing(const pairing&) = delete;
  pairing& operator=(const pairing&) = delete;
  ~pairing() { process.kill(); }

  void meet(meeting way) {
    if (way == meeting::stock_listens) ours.dial(stock);
    if (way == meeting::ucxx_listens) stock.dial(ours);
    if (way != meeting::by_address) return;
    ours.connect(stock);
    stock.connect(ours);
  }

  void each_way(const std::function<void(party& from, party& to)>& scenario) {
    for (party* from : {&ours, &stock}) {
      INFO("from " << from->name);
      scenario(*from, from == &ours ? stock : ours);
    }
  }

  void yield() {
    constexpr std::chrono::microseconds nap{200};
    if (!local || local->progress() == 0) ::usleep(nap.count());
  }

  child process;
  std::optional<ucxx_side> local;
  party ours{"ucxx", variable("INTEROP_HOST", "127.0.0.1"),
             [this](const command& order) { return local->obey(order); }, [this] { yield(); }};
  party stock{"stock", variable("INTEROP_STOCK_HOST", "127.0.0.1"),
              [this](const command& order) { return process.obey(order); }, [this] { yield(); }};
};

inline std::string name_of(const setting& how) {
  constexpr std::array ways{"no endpoints yet", "by address", "stock listens", "ucxx listens"};
  return std::string(ways.at(static_cast<std::size_t>(how.way))) +
         (how.mode == ucx_error_mode::peer ? ", error mode peer" : ", error mode none");
}

/// Every way to meet, in both error modes. Call it once in a test case, which then runs for each.
inline setting each_setting() {
  return {GENERATE(meeting::by_address, meeting::stock_listens, meeting::ucxx_listens),
          GENERATE(ucx_error_mode::none, ucx_error_mode::peer)};
}

/// Every way to meet, in the mode in which stock reports failures.
inline setting each_meeting() {
  return {GENERATE(meeting::by_address, meeting::stock_listens, meeting::ucxx_listens), ucx_error_mode::peer};
}

}  // namespace interop
