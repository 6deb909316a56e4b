// The protocol of ucxx::ud over a network in memory, which has its own clock and misbehaves on request.
#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include <ucxx/transport/verbs/ud/reliable.hpp>

namespace simulation {

namespace ud = ucxx::impl::ud;
using datagram = std::vector<std::byte>;

inline ud::header header_of(ucxx::const_bytes packet) {
  ud::header head;
  return ud::take(packet, head) ? head : ud::header();
}

/// Everything between the transports. There is one at a time.
struct medium {
  static inline medium* current = nullptr;

  medium() { current = this; }
  medium(const medium&) = delete;
  medium& operator=(const medium&) = delete;
  ~medium() { current = nullptr; }

  bool chance(unsigned percent) { return random() % 100 < percent; }

  [[nodiscard]] std::size_t count(ud::packet_kind kind) const {
    return static_cast<std::size_t>(
        std::ranges::count_if(log, [&](const auto& each) { return header_of(each.second).kind == kind; }));
  }

  // Percentages of the packets.
  unsigned lost = 0;
  unsigned repeated = 0;
  unsigned reordered = 0;
  unsigned without_room = 0;
  std::function<bool(const ud::header&)> drops = [](const ud::header&) { return false; };
  std::optional<ud::verdict> verdict;  ///< The answer to every inquiry.

  ucxx::impl::time_point now{std::chrono::hours(1)};
  std::minstd_rand random{5};
  std::map<std::uint16_t, std::deque<datagram>> queues;  ///< By host.
  std::vector<std::pair<std::uint16_t, datagram>> log;   ///< All that was sent, and where to.
};

/// Its device address is its MTU, and its interface address the number of its host.
class network {
 public:
  static constexpr std::size_t max_device_address = 2;
  static constexpr std::size_t max_interface_address = 2;

  struct route {
    std::size_t from = 0;
    std::size_t mtu = 0;
    std::uint16_t host = 0;
  };

  explicit network(const ucxx::transport_context& context)
      : host_(static_cast<std::uint16_t>(context.id)),
        mtu_(static_cast<std::uint16_t>(context.segment_size)) {}

  [[nodiscard]] std::span<const ucxx::interface_address> interfaces() const { return {&own_, 1}; }

  static std::string_view why_unreachable(std::size_t /*from*/, ucxx::const_bytes device,
                                          ucxx::const_bytes address) {
    std::uint16_t mtu = 0;
    return ud::take(device, mtu) && mtu >= ud::least_mtu && address.size() == 2 ? "" : "malformed";
  }

  [[nodiscard]] route route_to(std::size_t from, ucxx::const_bytes device, ucxx::const_bytes address) const {
    std::uint16_t mtu = 0;
    std::uint16_t host = 0;
    if (!ud::take(device, mtu) || !ud::take(address, host)) throw std::logic_error("an unchecked address");
    return {from, std::min(mtu, mtu_), host};
  }

  static std::string describe(const route& way) { return std::to_string(way.mtu); }

  bool send(const route& way, ucxx::const_bytes packet) {
    if (net_.chance(net_.without_room)) return false;
    const datagram& copy = net_.log.emplace_back(way.host, datagram(packet.begin(), packet.end())).second;
    if (packet.size() > way.mtu || net_.chance(net_.lost) || net_.drops(header_of(packet))) return true;
    std::deque<datagram>& queue = net_.queues[way.host];
    for (int copies = net_.chance(net_.repeated) ? 2 : 1; copies != 0; --copies) {
      const std::size_t ahead = net_.chance(net_.reordered) ? net_.random() % (queue.size() + 1) : 0;
      queue.insert(queue.end() - static_cast<std::ptrdiff_t>(ahead), copy);
    }
    return true;
  }

  unsigned poll(const std::function<void(std::size_t, ucxx::const_bytes)>& arrived) {
    unsigned count = 0;
    for (std::deque<datagram>& queue = net_.queues[host_]; !queue.empty() && count < 16; ++count) {
      const datagram next = std::move(queue.front());
      queue.pop_front();
      arrived(0, next);
    }
    return count;
  }

  void inquire(const route& /*way*/, std::uint64_t id) { inquiries_.push_back(id); }

  void service(const std::function<void(std::uint64_t, ud::verdict)>& judged) {
    for (const std::uint64_t id : std::exchange(inquiries_, {})) {
      if (net_.verdict) judged(id, *net_.verdict);
    }
  }

  static bool drain() { return true; }
  static int descriptor() { return -1; }
  bool arm() { return net_.queues[host_].empty() && inquiries_.empty(); }
  [[nodiscard]] ucxx::impl::time_point now() const { return net_.now; }

 private:
  medium& net_ = *medium::current;
  std::uint16_t host_;
  std::uint16_t mtu_;
  ucxx::interface_address own_{{}, ucxx::impl::bytes_of(mtu_), ucxx::impl::bytes_of(host_)};
  std::vector<std::uint64_t> inquiries_;
};

using transport = ud::reliable<network>;

/// A transport, and a record of what it has reported.
class host final : public ucxx::transport_events {
 public:
  static constexpr std::chrono::seconds keepalive{8};

  explicit host(std::uint16_t number, std::uint32_t mtu = 1024)
      : context_{.id = ucxx::worker_id{number},
                 .token = {std::byte(number)},
                 .segment_size = mtu,
                 .keepalive_timeout = keepalive},
        wire(std::in_place, context_) {}

  [[nodiscard]] ucxx::remote_interface way_in() const {
    return {wire->interfaces()[0], context_.id, context_.token};
  }

  /// As a worker does, it sleeps for as long as it is told, unless a packet comes.
  void run() {
    const ucxx::impl::time_point now = medium::current->now;
    if (!wire || paused || (now < wakes_ && medium::current->queues[number()].empty())) return;
    wire->service(*this);
    wire->progress(*this);
    wakes_ = now + std::min<ucxx::impl::duration>(wire->prepare_sleep(), std::chrono::hours(1));
  }

  ucxx::send_result send(transport::connection& over, const ucxx::frame& out) {
    wakes_ = {};
    return over.send(out);
  }

  [[nodiscard]] std::uint16_t number() const { return static_cast<std::uint16_t>(context_.id); }

 private:
  void accepted(ucxx::connection_base& connection, ucxx::worker_id from) noexcept override {
    connection.unserved = std::exchange(turns_away, false);
    if (!connection.unserved) callers.emplace_back(from, static_cast<transport::connection*>(&connection));
  }

  bool received(ucxx::connection_base& connection, std::uint8_t id,
                ucxx::const_bytes body) noexcept override {
    connection.refused = medium::current->chance(refused);
    if (!connection.refused) frames.emplace_back(id, datagram(body.begin(), body.end()));
    return true;
  }

  void flushed(ucxx::connection_base& /*connection*/) noexcept override { story += "flushed;"; }
  void confirmed(ucxx::connection_base& /*connection*/) noexcept override { story += "confirmed;"; }
  void lost(ucxx::connection_base& /*connection*/, std::string_view why) noexcept override {
    story += "lost;";
    reason = why;
  }

  ucxx::transport_context context_;
  ucxx::impl::time_point wakes_;

 public:
  std::optional<transport> wire;
  bool paused = false;
  bool turns_away = false;  ///< The next caller, once, as if for lack of memory.
  unsigned refused = 0;     ///< Likewise, this percentage of the frames.

  std::vector<std::pair<ucxx::worker_id, transport::connection*>> callers;
  std::vector<std::pair<std::uint8_t, datagram>> frames;
  std::string story;
  std::string reason;
};

/// Two hosts, of which `a` has dialed `b`.
struct pair : medium {
  explicit pair(std::uint32_t mtu_at_b = 1024) : b(2, mtu_at_b) {}

  void step(ucxx::impl::duration span = std::chrono::microseconds(500)) {
    now += span;
    a.run();
    b.run();
  }

  void run_for(ucxx::impl::duration span) {
    for (int slice = 0; slice < 400; ++slice) step(span / 400);
  }

  void until(const std::function<bool()>& done) {
    for (int steps = 0; !done(); step()) {
      if (++steps == 100'000) throw std::runtime_error("what the test waits for does not happen");
    }
  }

  /// Returns the far end of `ab`.
  transport::connection& connect() {
    until([&] { return !b.callers.empty(); });
    return *b.callers.front().second;
  }

  host a{1};
  host b;
  transport::connection& ab = a.wire->connect(b.way_in());
};

}  // namespace simulation
