// An rc transport with a recorder in place of its worker, here or in a process of its own.
#pragma once

#include <poll.h>

#include <deque>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include <ucxx/transport/verbs/rc.hpp>

#include "processes/child.hpp"
#include "support/catch.hpp"
#include "support/rdma.hpp"

namespace rc_tests {

using namespace std::chrono_literals;
using connection = ucxx::rc::connection;
using result = ucxx::send_result;

/// What a peer needs to dial a party. It can travel as bytes.
struct card {
  ucxx::worker_id id{};
  ucxx::admission_token token{};
  std::array<std::byte, ucxx::rc::max_device_address> device{};
  std::array<std::byte, ucxx::rc::max_interface_address> address{};
  std::size_t index = 0;

  [[nodiscard]] ucxx::remote_interface remote() const {
    return {{ucxx::rc::attributes, device, address}, id, token, false, {}, index};
  }
};

/// The body of the frame with that number.
inline std::string body_of(std::size_t number, std::size_t size) {
  std::string body(size, '\0');
  for (std::size_t at = 0; at < size; ++at) body[at] = static_cast<char>(number * 131 + at * 7 + at / 256);
  return body;
}

inline result send(connection& link, std::size_t number, std::size_t size) {
  const std::string body = body_of(number, size);
  const ucxx::const_bytes all = std::as_bytes(std::span(body));
  return link.send({static_cast<std::uint8_t>(number), all.first(size / 3), all.subspan(size / 3, size / 3),
                    all.subspan(size / 3 * 2), true});
}

struct record {
  std::vector<std::string> frames;
  std::size_t accessed = 0;
  unsigned confirmed = 0;
  unsigned denied = 0;
  std::vector<std::string> lost;
  std::size_t frames_when_lost = 0;
};

class party final : public ucxx::transport_events {
 public:
  explicit party(const std::string& ports = support::rdma_ports().front(),
                 std::chrono::nanoseconds patience = 8s, ucxx::flush_read flushing = ucxx::flush_read::always)
      : transport({.id = id,
                   .token = token,
                   .net_devices = ports,
                   .keepalive_timeout = patience,
                   .flush_read = flushing}) {}

  ucxx::worker_id id = ucxx::impl::random_value<ucxx::worker_id>();
  ucxx::admission_token token = ucxx::impl::random_value<ucxx::admission_token>();
  ucxx::rc transport;
  std::vector<connection*> callers;
  std::vector<ucxx::worker_id> caller_ids;
  std::map<const ucxx::connection_base*, record> log;
  bool has_memory = true;
  std::size_t frames_per_wait = 5;  ///< After so many, it asks the transport to return.
  std::function<void(connection&)> on_frame;

  [[nodiscard]] card introduce(std::size_t index = 0) const {
    card made{.id = id, .token = token, .index = index};
    std::ranges::copy(transport.interfaces()[index].device, made.device.begin());
    std::ranges::copy(transport.interfaces()[index].address, made.address.begin());
    return made;
  }

  connection& dial(const card& other) { return transport.connect(other.remote()); }
  record& operator[](const connection& link) { return log[&link]; }
  unsigned poll() { return transport.service(*this); }

 private:
  void accepted(ucxx::connection_base& link, ucxx::worker_id from) noexcept override {
    link.unserved = !has_memory;
    if (link.unserved) return;
    callers.push_back(static_cast<connection*>(&link));
    caller_ids.push_back(from);
  }

  bool received(ucxx::connection_base& link, std::uint8_t frame_id,
                ucxx::const_bytes body) noexcept override {
    link.refused = !has_memory;
    if (link.refused) return false;
    std::vector<std::string>& frames = log[&link].frames;
    const bool in_turn = frame_id == static_cast<std::uint8_t>(frames.size());
    frames.push_back(in_turn ? std::string(reinterpret_cast<const char*>(body.data()), body.size())
                             : "out of turn");
    if (on_frame) on_frame(static_cast<connection&>(link));
    return frames.size() % frames_per_wait != 0;
  }

  void flushed(ucxx::connection_base& link) noexcept override {
    log[&link].lost.emplace_back("flushed, unasked");
  }
  void confirmed(ucxx::connection_base& link) noexcept override { ++log[&link].confirmed; }
  void accessed(ucxx::connection_base& link, std::size_t count) noexcept override {
    log[&link].accessed += count;
  }
  void denied(ucxx::connection_base& link) noexcept override { ++log[&link].denied; }

  void lost(ucxx::connection_base& link, std::string_view reason) noexcept override {
    log[&link].lost.emplace_back(reason);
    log[&link].frames_when_lost = log[&link].frames.size();
  }
};

/// Drives the parties as a worker would, until `done` or the limit. They sleep whenever they are idle, so a
/// missed wake-up shows.
template <std::predicate Done>
bool reaches(const std::vector<party*>& parties, Done done, std::chrono::nanoseconds limit = 30s) {
  const ucxx::impl::time_point end = ucxx::impl::after(limit);
  for (unsigned events = 1; !done();) {
    std::chrono::nanoseconds longest = end - ucxx::impl::clock::now();
    if (longest <= 0s) return false;
    if (events == 0) {
      std::vector<pollfd> descriptors;
      for (party* each : parties) {
        longest = std::min(longest, each->transport.prepare_sleep());
        descriptors.push_back({each->transport.descriptor(), POLLIN, 0});
      }
      ::poll(descriptors.data(), descriptors.size(),
             static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(longest).count()));
    }
    events = 0;
    for (party* each : parties) events += each->poll();
  }
  return true;
}

inline void idle(const std::vector<party*>& parties, std::chrono::nanoseconds span) {
  reaches(parties, [] { return false; }, span);
}

/// Sends frames of these sizes in turn, as far as the connection takes them.
struct stream {
  connection& link;
  std::size_t count;
  std::vector<std::size_t> sizes{8};
  std::size_t sent = 0;

  /// Whether all have been sent.
  bool pump() {
    while (sent < count && send(link, sent, sizes[sent % sizes.size()]) == result::done) ++sent;
    return sent == count;
  }

  [[nodiscard]] bool is_in(const record& got) const {
    if (got.frames.size() != count) return false;
    for (std::size_t number = 0; number < count; ++number) {
      if (got.frames[number] != body_of(number, sizes[number % sizes.size()])) return false;
    }
    return true;
  }
};

/// Two parties, on two ports if there are, and a connection that both ends may send on.
struct couple {
  explicit couple(ucxx::flush_read at_b = ucxx::flush_read::always)
      : b(support::rdma_ports().back(), 8s, at_b) {}

  party a{support::rdma_ports().front()};
  party b;
  connection& out = a.dial(b.introduce());
  connection& in = meet();

  template <std::predicate Done>
  bool reach(Done done) {
    return reaches({&a, &b}, done);
  }

 private:
  connection& meet() {
    REQUIRE(reach([&] { return !b.callers.empty() && b.callers[0]->status() == connection::state::open; }));
    return *b.callers[0];
  }
};

/// A party in a child process, which runs `body` and then makes no progress until it is killed.
struct remote_party {
  template <std::invocable<party&> Body>
  explicit remote_party(Body body)
      : process([&](const processes::child& self) {
          party own(support::rdma_ports().back());
          const card mine = own.introduce();
          self.tell(std::as_bytes(std::span(&mine, 1)));
          body(own);
          self.nudge();
          self.hear();
        }) {
    std::memcpy(&address, process.hear().data(), sizeof address);
  }

  processes::child process;
  card address;
};

}  // namespace rc_tests
