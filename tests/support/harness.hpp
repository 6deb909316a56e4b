// Runs a test over every set-up. To add a transport, name it in `worker` and give it a line in `setups`.
#pragma once

#include <array>
#include <chrono>
#include <cstring>
#include <functional>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include <ucxx/transport/self.hpp>
#include <ucxx/transport/shm.hpp>
#include <ucxx/wait.hpp>
#include <ucxx/worker.hpp>

#include "support/catch.hpp"
#include "support/hosts.hpp"
#include "support/rdma.hpp"
#include "support/scripted.hpp"

#ifdef UCXX_TEST_VERBS
#include <ucxx/transport/verbs.hpp>
#endif

namespace support {

#ifdef UCXX_TEST_VERBS
using worker = ucxx::worker<ucxx::self, ucxx::shm, scripted, hosted_tcp, ucxx::rc, ucxx::ud>;
#else
using worker = ucxx::worker<ucxx::self, ucxx::shm, scripted, hosted_tcp>;
#endif
using endpoint = worker::endpoint;

struct setup {
  const char* name = "";
  const char* transports = "";
  bool alone = false;   ///< One worker plays both parts.
  bool copies = false;  ///< It reads and writes the peer's memory.
  bool maps = false;    ///< It maps what the peer has allocated.
  bool splits = false;  ///< Both sides can share one copy.
  std::size_t tcp_segment = 0;
  bool rdma = false;  ///< Its lane is on an RDMA port, where only the peer's worker can accept a connection.
  bool offloads = false;  ///< The lane's adapter reads and writes the peer's memory.
};

inline constexpr setup scripted_setup{.name = "scripted", .transports = "scripted"};

inline constexpr std::array setups{
    setup{.name = "self", .transports = "self", .alone = true, .copies = true, .maps = true},
    setup{.name = "shm", .transports = "shm", .copies = true, .maps = true, .splits = true},
    setup{.name = "shm without cross-process copy", .transports = "shm", .maps = true},
    scripted_setup,
    setup{.name = "tcp", .transports = "tcp"},
    setup{.name = "tcp in short fragments", .transports = "tcp", .tcp_segment = 8192},
    setup{.name = "mixed", .transports = "all", .copies = true, .maps = true, .splits = true},
};

inline constexpr std::array rdma_setups{
    setup{.name = "rc", .transports = "rc", .rdma = true, .offloads = true},
    setup{.name = "ud", .transports = "ud", .rdma = true},
    setup{.name = "shm + rc", .transports = "shm,rc", .copies = true, .maps = true, .splits = true},
};

/// Between hosts, only TCP is. Under verbs/run, those of RDMA take the place of all.
inline std::vector<setup> possible_setups() {
  if (!rdma_ports().empty()) return {rdma_setups.begin(), rdma_setups.end()};
  std::vector<setup> found(setups.begin(), setups.end());
  if (!hosts().empty())
    std::erase_if(found, [](const setup& how) { return how.transports != std::string_view("tcp"); });
  return found;
}

/// Longer than anything takes on any machine. Only a failing test waits this long.
inline constexpr std::chrono::seconds patience{30};

inline std::chrono::steady_clock::time_point now() { return std::chrono::steady_clock::now(); }

/// A destructor waits for the linger on a peer that the same thread would have to drive, so that is short.
/// Flushes over Soft-RoCE go as they would on hardware.
inline ucxx::config quick() {
  return {.net_devices = hosts().empty() ? "lo" : "wire4",
          .linger = std::chrono::milliseconds(100),
          .read_environment = false,
          .ib_flush_read = ucxx::flush_read::always};
}

/// For tests in which the linger must not run out: it also bounds `close`, deadlines and `data`.
inline ucxx::config patient(ucxx::config chosen = quick()) {
  chosen.linger = patience;
  return chosen;
}

inline ucxx::config rendezvous_from(ucxx::threshold size, ucxx::config chosen = quick()) {
  chosen.rendezvous_threshold = size;
  return chosen;
}

/// The cost model then prefers frames to a direct copy on any processor, as it does on AMD's.
inline ucxx::config preferring_frames(ucxx::config chosen = quick()) {
  chosen.uncached_bandwidth = 200e9;
  return chosen;
}

inline ucxx::config always_eager() { return rendezvous_from(ucxx::threshold::infinite); }

inline ucxx::config over(const setup& how, ucxx::config chosen = quick()) {
  chosen.transports = how.transports;
  if (!rdma_ports().empty() && chosen.net_devices == "lo") chosen.net_devices += "," + rdma_ports().front();
  chosen.cross_process_copy = how.copies;
  chosen.tcp_segment_size = chosen.segment_size != 0 ? chosen.segment_size : how.tcp_segment;
  return chosen;
}

/// Bytes that differ with the position and with the seed.
inline std::string pattern(std::size_t size, std::size_t seed = 0) {
  constexpr std::size_t period = 65521;
  static const std::string noise = [] {
    std::minstd_rand random(1);
    std::string bytes(period, '\0');
    for (char& each : bytes) each = static_cast<char>(random() >> 8);
    return bytes;
  }();
  std::string bytes = noise.substr(seed * 257 % period, size);
  while (bytes.size() < size) bytes.append(noise, 0, size - bytes.size());
  return bytes;
}

inline std::string blank(std::size_t size) {
  return std::string(size, '\0');  // NOLINT(modernize-return-braced-init-list): that would be two characters
}

inline std::string text_of(ucxx::const_bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

inline ucxx::const_bytes bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

/// Keeps Catch2 from printing megabytes.
inline bool same(std::string_view left, std::string_view right) { return left == right; }

inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

struct thrown {
  std::error_code code{};
  std::string what{};
};

inline thrown thrown_by(const std::function<void()>& action) {
  try {
    action();
  } catch (const std::system_error& error) {
    return {error.code(), error.what()};
  }
  return {};
}

/// Drives workers from one thread. Every wait fails the test instead of hanging.
class driver {
 public:
  template <class Worker>
  void drive(Worker& added) {
    steps_.emplace_back([&added] { return added.progress(); });
  }

  /// Drives it for as long as it exists.
  template <class Worker>
  void drive(std::optional<Worker>& added) {
    steps_.emplace_back([&added] { return added ? added->progress() : 0U; });
  }

  void until(const std::function<bool()>& done) const {
    for (const auto limit = now() + patience; !done(); step()) {
      if (now() > limit) FAIL("what the test waits for does not happen");
    }
  }

  /// Gives things a fair chance to happen, before a check that they have not.
  void spin() const {
    for (int round = 0; round < 32; ++round) step();
  }

  /// Returns its error, if any.
  [[nodiscard]] std::error_code finish(const ucxx::request& pending) const {
    until([&] { return pending.ended(); });
    return pending.error();
  }

  ucxx::completion succeed(ucxx::request& pending) const {
    REQUIRE(finish(pending).message() == std::error_code().message());
    return pending.wait();
  }
  ucxx::completion succeed(ucxx::request&& pending) const { return succeed(pending); }

  void succeed(std::vector<ucxx::request>& all) const {
    for (ucxx::request& each : all) succeed(each);
  }

 private:
  void step() const {
    for (const auto& each : steps_) each();
  }

  std::vector<std::function<unsigned()>> steps_;
};

/// Workers `a` and `b`, which are one and the same if the set-up is alone.
struct workers : driver {
  workers(const setup& chosen, const ucxx::config& for_a, const ucxx::config& for_b)
      : how(chosen),
        first(std::in_place, over(how, for_a)),
        second(how.alone ? std::nullopt : std::optional<worker>(std::in_place, over(how, for_b))) {
    drive(first);
    drive(second);
  }
  explicit workers(const setup& chosen, const ucxx::config& both = quick()) : workers(chosen, both, both) {}
  workers(const workers&) = delete;
  workers& operator=(const workers&) = delete;

  /// Over RDMA a worker's destructor may wait for its peer's answer, and nobody would be driving that.
  ~workers() {
    if (rdma_ports().empty() || !first || !second) return;
    std::array flushes{a.flush(), b.flush()};
    for (const auto limit = now() + std::chrono::seconds(1); now() < limit;) {
      if (flushes[0].ended() && flushes[1].ended()) break;
      // It polls, but runs none of the callbacks that the test has left behind.
      for (worker* each : {&a, &b}) static_cast<void>(each->peek(ucxx::any_tag));
    }
    for (ucxx::request& each : flushes) each.cancel();
  }

  /// The n-th endpoints of these two are paired, provided that `a_to_b` is called first.
  endpoint a_to_b(bool paired = true) { return a.connect(b.address(), {true, paired}); }
  endpoint b_to_a(bool paired = true) { return b.connect(a.address(), {true, paired}); }

  /// Until a message with that tag waits at `b`.
  void await_arrival(ucxx::tag label) {
    until([&] { return b.peek(label).has_value(); });
  }

  /// Moves one tagged message, and checks it.
  void transfer(const endpoint& from, worker& to, std::size_t size) const {
    constexpr ucxx::tag label{0x7a5f};
    const std::string data = pattern(size, size);
    std::string got = blank(size);
    ucxx::request send = from.send(label, data);
    CHECK(succeed(to.recv(label, got)).size == size);
    succeed(send);
    CHECK(same(got, data));
  }

  setup how;
  std::optional<worker> first;
  std::optional<worker> second;
  worker& a = *first;
  worker& b = second ? *second : *first;
};

/// Two workers with a pair of endpoints.
struct linked : workers {
  using workers::workers;

  endpoint ab = a_to_b();
  endpoint ba = b_to_a();
};

template <class Workers = linked>
void each_setup(const ucxx::config& chosen, const std::type_identity_t<std::function<void(Workers&)>>& test) {
  for (const setup& how : possible_setups()) {
    INFO("set-up: " << how.name);
    Workers fresh(how, chosen);
    test(fresh);
  }
}

inline void each_setup(const std::function<void(linked&)>& test) { each_setup(quick(), test); }

}  // namespace support
