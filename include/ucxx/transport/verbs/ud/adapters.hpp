// This host's RDMA ports as a network of datagrams.
#pragma once

#include <map>

#include <ucxx/transport/verbs/cm/inquiries.hpp>
#include <ucxx/transport/verbs/ud/network.hpp>
#include <ucxx/transport/verbs/ud/queue_pair.hpp>

namespace ucxx::impl::ud {

/// An interface address. Any bytes beyond it are left for later versions.
struct queue_address {
  std::uint32_t number = 0;
  std::uint32_t key = 0;
  verbs::cm::place beacon{};
  std::uint16_t spare = 0;
};
static_assert(sizeof(queue_address) == 28);

class adapters {
  using route_table =
      std::map<std::array<std::byte, verbs::port_address::packed_size>, verbs::handle<ibv_ah>>;

 public:
  static constexpr std::size_t max_device_address = verbs::port_address::packed_size;
  static constexpr std::size_t max_interface_address = sizeof(queue_address);
  /// Leaves room in one packet for our header and the protocols'.
  static constexpr std::uint32_t framing = 64;
  /// What it costs to be reliable in software, so that RC is preferred.
  static constexpr double extra_latency = 30e-9;
  static constexpr interface_attributes attributes{
      .overhead = 105e-9,
      .bandwidth = 12e9,
      .latency = 600e-9 + extra_latency,
      .flags = capability::connect_to_interface | capability::messages | capability::wake_up,
      .segment_size = 4096 - framing};

  struct route {
    std::size_t from = 0;
    std::size_t mtu = 0;
    destination to;
    verbs::cm::place beacon{};
    verbs::port_address port{};
  };

  explicit adapters(const transport_context& context) : ports_(context), inquiries_(ports_) {
    for (std::size_t index = 0; index < ports_.size(); ++index) {
      const verbs::port& port = ports_[index];
      port_state& added = *port_states_.emplace_back(std::make_unique<port_state>(port));
      added.address = {added.pair.number(), added.pair.key(), added.beacon.where()};
      interface_address& own = interfaces_.emplace_back(port.interface(attributes, bytes_of(added.address)));
      own.attributes.latency += extra_latency;
      own.attributes.segment_size = verbs::bytes_in(port.address().mtu) - framing;
      own.paths = 1;
    }
  }

  [[nodiscard]] std::span<const interface_address> interfaces() const noexcept { return interfaces_; }

  [[nodiscard]] std::string_view why_unreachable(std::size_t from, const_bytes device,
                                                 const_bytes address) const noexcept {
    queue_address theirs;
    if (!take(address, theirs) || !verbs::is_addressable(theirs.number, theirs.key))
      return "the peer's interface address is malformed";
    return ports_[from].why_unreachable(device);
  }

  /// All the peers behind one port share an address handle. Throws errc::unreachable.
  route route_to(std::size_t from, const_bytes device, const_bytes address) {
    queue_address queue;
    if (const std::string_view why = why_unreachable(from, device, address);
        !why.empty() || !take(address, queue))
      raise(errc::unreachable, std::string(why));
    const verbs::port_address theirs = *verbs::port_address::unpack(device);
    route_table& routes = port_states_[from]->routes;
    auto found = routes.find(theirs.pack());
    if (found == routes.end())
      found = routes.emplace(theirs.pack(), ports_[from].address_handle(theirs)).first;
    return {from,
            verbs::bytes_in(verbs::path_mtu(ports_[from].address(), theirs)),
            {found->second.get(), queue.number, queue.key},
            queue.beacon,
            theirs};
  }

  [[nodiscard]] std::string describe(const route& way) const {
    return text("%s to queue pair %u, MTU %zu", ports_[way.from].name().c_str(), way.to.number, way.mtu);
  }

  [[nodiscard]] bool send(const route& way, const_bytes packet) noexcept {
    return port_states_[way.from]->pair.send(way.to, packet);
  }

  template <std::invocable<std::size_t, const_bytes> Arrived>
  unsigned poll(Arrived arrived) noexcept {
    unsigned count = 0;
    for (std::size_t from = 0; from < port_states_.size(); ++from)
      count += port_states_[from]->pair.poll([&](const_bytes packet) { arrived(from, packet); });
    return count;
  }

  [[nodiscard]] bool drain() noexcept {
    bool all = true;
    for (const std::unique_ptr<port_state>& each : port_states_) all = each->pair.drain() && all;
    return all;
  }

  void inquire(const route& way, std::uint64_t id) noexcept {
    const queue_address& own = port_states_[way.from]->address;
    inquiries_.start(id, own.beacon, way.beacon, way.port, own.number);
  }

  template <std::invocable<std::uint64_t, verdict> Judged>
  void service(Judged judged) noexcept {
    ports_.service([this](std::size_t from, verbs::adapter_event event) {
      queue_pair& pair = port_states_[from]->pair;
      if (event.fatal) pair.give_up();
      if (event.queue_pair != 0) pair.fail();
    });
    inquiries_.service(judged);
  }

  [[nodiscard]] int descriptor() const noexcept { return ports_.descriptor(); }

  [[nodiscard]] bool arm() noexcept {
    for (const std::unique_ptr<port_state>& each : port_states_) {
      if (!each->pair.arm()) return false;
    }
    return true;
  }

  [[nodiscard]] static time_point now() noexcept { return clock::now(); }

 private:
  struct port_state {
    explicit port_state(const verbs::port& port) : pair(port), beacon(port) {}

    route_table routes;  ///< First, as the queue pair may use them until it is destroyed.
    queue_pair pair;
    verbs::cm::beacon beacon;
    queue_address address;
  };

  verbs::port_set ports_;
  verbs::cm::inquiries inquiries_;
  std::vector<std::unique_ptr<port_state>> port_states_;
  std::vector<interface_address> interfaces_;
};

}  // namespace ucxx::impl::ud
