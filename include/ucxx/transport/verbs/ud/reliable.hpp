// A transport made of any network of datagrams: it admits dialers, sorts packets and keeps the time.
#pragma once

#include <unordered_map>

#include <ucxx/base/pointer_map.hpp>
#include <ucxx/base/random.hpp>
#include <ucxx/transport/verbs/ud/connection.hpp>

namespace ucxx::impl::ud {

template <datagram_network Network>
class reliable {
 public:
  using connection = ud::connection<Network>;

  static constexpr std::size_t max_device_address = Network::max_device_address;
  static constexpr std::size_t max_interface_address = Network::max_interface_address;
  static constexpr std::size_t max_short = 960;
  static constexpr std::size_t max_frame = ud::max_frame;
  static constexpr bool multirail = true;
  static constexpr bool cuts_frames = true;

  explicit reliable(const transport_context& context)
      : hub_(context),
        check_interval_(std::clamp<duration>(context.keepalive_timeout / connection::checks_per_timeout,
                                             tick_interval, std::chrono::seconds(4))),
        patience_(static_cast<std::uint64_t>(context.keepalive_timeout / check_interval_)) {}
  reliable(const reliable&) = delete;
  reliable& operator=(const reliable&) = delete;

  /// Sees the goodbyes out of the adapter, and turns away the dialers that have not been answered.
  ~reliable() {
    for (connection& each : connections_) each.close();
    const time_point limit = hub_.network.now() + std::chrono::seconds(1);
    for (bool done = false; !done && hub_.network.now() < limit;) {
      const unsigned found = hub_.network.poll([this](std::size_t from, const_bytes packet) {
        header head;
        if (take(packet, head) && head.kind == packet_kind::hello) answer(from, packet, false);
      });
      while (!hub_.due.empty() && hub_.due.front().send_due()) hub_.due.pop_front();
      done = hub_.due.empty() && hub_.network.drain() && found == 0;
    }
  }

  [[nodiscard]] std::span<const interface_address> interfaces() const noexcept {
    return hub_.network.interfaces();
  }

  [[nodiscard]] std::string_view why_unreachable(const remote_interface& remote) const noexcept {
    return hub_.network.why_unreachable(remote.from, remote.device, remote.address);
  }

  connection& connect(const remote_interface& remote) {
    connection& made = add(hub_.network.route_to(remote.from, remote.device, remote.address));
    made.dial(remote);
    return made;
  }

  static void close(connection& link) noexcept { link.close(); }

  unsigned progress(transport_events& events) noexcept {
    const unsigned count =
        hub_.network.poll([&](std::size_t from, const_bytes packet) { arrive(from, packet, events); });
    return hub_.due.empty() ? count : count + tend(events);
  }

  [[nodiscard]] int descriptor() const noexcept { return hub_.network.descriptor(); }

  unsigned service(transport_events& events) noexcept {
    if (const time_point now = hub_.network.now(); now >= next_tick_) tick(now);
    unsigned count = 0;
    hub_.network.service([&](std::uint64_t id, verdict found) {
      // A peer's last acknowledgements come before the news that it has gone.
      for (unsigned polls = 0; found == verdict::gone && polls < max_window && progress(events) != 0; ++polls)
        ++count;
      if (connection* about = connections_.find(id)) about->hear(found);
    });
    return count + tend(events);
  }

  duration prepare_sleep() noexcept {
    const time_point now = hub_.network.now();
    const time_point next = tick(now);
    if (!hub_.due.empty() || !hub_.network.arm()) return duration::zero();
    return next == never ? forever : next - now;
  }

 private:
  static constexpr duration tick_interval = std::chrono::milliseconds(1);
  /// A route costs a system call, and may be kept for good.
  static constexpr unsigned max_refusals = 64;

  connection& add(const typename Network::route& route) {
    std::uint64_t id = 0;
    while (id == 0 || connections_.find(id) != nullptr) id = random_value<std::uint64_t>();
    return connections_.emplace(id, hub_, id, route);
  }

  void arrive(std::size_t from, const_bytes packet, transport_events& events) noexcept {
    header head;
    if (!take(packet, head)) return;
    if (head.kind == packet_kind::hello) return answer(from, packet, true);
    connection* link = connections_.find(head.to);
    if (link != nullptr && link->own_interface == from) link->arrive(head, packet, events);
  }

  [[gnu::noinline]] void answer(std::size_t from, const_bytes body, bool takes_callers) noexcept {
    greeting hello;
    if (!take(body, hello) || hello.connection == 0 ||
        body.size() < 0U + hello.device_size + hello.address_size)
      return;
    const bool invited = same_token(hello.token, hub_.token);
    if (const auto known = callers_.find(hello.connection); invited && known != callers_.end())
      return known->second->greet(hello);
    const const_bytes device = body.first(hello.device_size);
    const const_bytes address = body.subspan(hello.device_size, hello.address_size);
    if (!hub_.network.why_unreachable(from, device, address).empty()) return;
    if (!invited && refusals_ == max_refusals) return;
    refusals_ += invited ? 0 : 1;
    try {
      const typename Network::route route = hub_.network.route_to(from, device, address);
      if (invited && takes_callers) return admit(hello, route);
      static_cast<void>(
          hub_.network.send(route, bytes_of(header{.to = hello.connection, .kind = packet_kind::refusal})));
    } catch (const std::exception&) {
      return;  // The dialer repeats its hello.
    }
  }

  void admit(const greeting& hello, const typename Network::route& route) {
    connection& made = add(route);
    try {
      callers_.emplace(hello.connection, &made);
    } catch (const std::bad_alloc&) {
      return connections_.erase(made.id());
    }
    made.greet(hello);
  }

  /// Acknowledgements cannot wait for the next poll: the application may not make one until the peer has
  /// them.
  [[gnu::noinline]] unsigned tend(transport_events& events) noexcept {
    unsigned count = 0;
    list<connection> blocked;
    while (!hub_.due.empty()) {
      connection& next = hub_.due.front();
      count += next.report(events);
      next.unlink();
      if (!next.send_due()) blocked.push_back(next);
    }
    while (!blocked.empty()) hub_.due.push_back(blocked.pop_front());
    return count;
  }

  /// Returns when it next has something to do.
  [[gnu::noinline]] time_point tick(time_point now) noexcept {
    if (now >= next_check_) {
      next_check_ = now + check_interval_;
      // Else a later dialer with a wrong token would never hear, and would wait for as long as this worker
      // lives.
      if (refusals_ != 0) --refusals_;
      for (connection& each : connections_) {
        if (!each.check(patience_)) continue;
        callers_.erase(each.caller());
        connections_.erase(each.id());
      }
    }
    time_point next = connections_.empty() ? never : next_check_;
    for (timer<Network>& each : hub_.waiting) next = std::min(next, each.owner.tick(now));
    next_tick_ = std::min(next, now + tick_interval);
    return next;
  }

  hub<Network> hub_;
  pointer_map<connection> connections_;
  std::unordered_map<std::uint64_t, connection*> callers_;  ///< By the dialer's id.
  duration check_interval_;
  std::uint64_t patience_;  ///< In checks.
  time_point next_tick_;
  time_point next_check_;
  unsigned refusals_ = 0;
};

}  // namespace ucxx::impl::ud
