// A transport with several interfaces and an adapter, all within one thread, whose timing a test controls. It
// is stricter than Soft-RoCE: nothing completes when posted, and a write shows only after a read, an atomic
// or its target's `close`.
#pragma once

#include <array>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <ucxx/transport/offload.hpp>

namespace rail_tests {

struct card {
  double bandwidth = 8e9;
  unsigned paths = 1;
  bool stalled = false;  ///< Nothing arrives through it.
  bool dead = false;     ///< A connection through it is lost at once.
  std::size_t frame_bytes = 0;
  std::size_t access_bytes = 0;
};

/// The cards of the next worker to be made.
inline std::vector<card> next_cards{{}, {}};

template <class Model>
class basic_fabric {
  struct registered {
    basic_fabric* home;
    std::size_t interface;
    ucxx::mutable_bytes memory;
    ucxx::memory_rights rights;
    std::uint64_t address;
  };

 public:
  static constexpr std::string_view name = Model::name;
  static constexpr ucxx::interface_attributes attributes = Model::attributes;
  static constexpr std::size_t max_device_address = 1;
  static constexpr std::size_t max_interface_address = 0;
  static constexpr std::size_t max_short = 256;
  static constexpr std::size_t max_frame = std::size_t{16} << 10;
  static constexpr bool multirail = true;
  static constexpr ucxx::scaling_limits scaling{Model::max_endpoints};
  static constexpr ucxx::registration_cost registering{1e-6, 0};
  static constexpr std::size_t max_staged = Model::max_staged;

  struct registration {
    std::shared_ptr<const std::uint32_t> key;

    [[nodiscard]] std::uint32_t local_key() const { return *key; }
    [[nodiscard]] std::uint32_t remote_key() const { return *key; }
  };

  struct connection : ucxx::connection_base {
    connection(basic_fabric& at, ucxx::worker_id to) : home(at), peer(to) { repeats = true; }

    ucxx::send_result send(const ucxx::frame& out) noexcept {
      if (far_end == nullptr || far_end->inbox.size() >= depth) return ucxx::send_result::retry;
      std::vector<std::byte>& body = far_end->inbox.emplace_back(out.id, out.size()).second;
      out.copy_to(body.data());
      home.cards[own_interface].frame_bytes += out.size();
      return ucxx::send_result::done;
    }

    ucxx::send_result post(const ucxx::remote_access& access) noexcept {
      if (far_end == nullptr) return ucxx::send_result::failed;
      if (!far_end->announced || accesses.size() >= depth) return ucxx::send_result::retry;
      if (access.local.size() > (access.registered ? max_access() : max_staged)) std::abort();
      accesses.push_back(access);
      return ucxx::send_result::posted;
    }

    static std::size_t max_access() noexcept { return 100000; }

    static constexpr std::size_t depth = 8;
    basic_fabric& home;
    ucxx::worker_id peer;
    bool announced = true;
    bool lost = false;
    connection* far_end = nullptr;
    std::deque<std::pair<std::uint8_t, std::vector<std::byte>>> inbox;
    std::deque<ucxx::remote_access> accesses;
    std::deque<std::pair<ucxx::keyed_address, std::vector<std::byte>>> unseen;
  };

  std::vector<card> cards = next_cards;
  std::size_t locked_limit = SIZE_MAX;
  bool reuses_keys = false;  ///< A registration gets the key of the one before, if that is free.
  std::size_t atomics = 0;   ///< Those that its own adapter has carried out.
  std::list<connection> connections;

  explicit basic_fabric(const ucxx::transport_context& context) : id_(context.id) {
    static constexpr std::array<std::byte, 4> devices{std::byte{0}, std::byte{1}, std::byte{2}, std::byte{3}};
    for (const card& each : cards) {
      ucxx::interface_address added{
          attributes, {&devices[interfaces_.size()], 1}, {}, each.bandwidth, each.paths};
      added.attributes.bandwidth = 0;
      interfaces_.push_back(added);
    }
    members[id_] = this;
  }
  basic_fabric(const basic_fabric&) = delete;
  basic_fabric& operator=(const basic_fabric&) = delete;
  ~basic_fabric() {
    if (locked() != 0) std::abort();
    while (!connections.empty()) close(connections.front());
    members.erase(id_);
  }

  static basic_fabric& of(ucxx::worker_id worker) { return *members.at(worker); }

  [[nodiscard]] std::span<const ucxx::interface_address> interfaces() const noexcept { return interfaces_; }

  /// The n-th cards of all workers are on one switch.
  [[nodiscard]] static std::string_view why_unreachable(const ucxx::remote_interface& remote) noexcept {
    return remote.from == remote.index ? "" : "another switch";
  }

  connection& connect(const ucxx::remote_interface& remote) {
    connection& ours = add(remote.id, remote);
    ours.lost = !members.contains(remote.id) || of(remote.id).cards[remote.index].dead;
    if (ours.lost) return ours;
    ours.far_end = &of(remote.id).add(id_, remote);
    ours.far_end->far_end = &ours;
    ours.far_end->announced = false;
    return ours;
  }

  void close(connection& link) noexcept {
    if (link.far_end != nullptr) {
      reveal(*link.far_end);
      link.far_end->peer_said_goodbye = true;
    }
    cut(link);
    connections.remove_if([&](const connection& each) { return &each == &link; });
  }

  static void cut(connection& link) noexcept {
    if (link.far_end == nullptr) return;
    link.lost = link.far_end->lost = true;
    std::exchange(link.far_end, nullptr)->far_end = nullptr;
  }

  unsigned progress(ucxx::transport_events& events) noexcept {
    unsigned count = 0;
    for (connection& link : connections) {
      if (!std::exchange(link.announced, true)) events.accepted(link, link.peer);
      if (cards[link.own_interface].stalled) continue;
      for (; !link.inbox.empty(); link.inbox.pop_front(), ++count) {
        events.received(link, link.inbox.front().first, link.inbox.front().second);
        if (std::exchange(link.refused, false)) break;
      }
      if (!link.accesses.empty() && link.far_end != nullptr) count += advance(link, events);
      if (std::exchange(link.lost, false)) events.lost(link, "the cable is cut");
    }
    return count;
  }

  registration register_memory(std::size_t interface, ucxx::mutable_bytes memory, ucxx::memory_rights rights,
                               std::uint64_t address) {
    static std::uint32_t last_key = 0;
    if (memory.size() > locked_limit - locked())
      ucxx::impl::raise(ucxx::errc::out_of_resources, "too much is locked");
    const std::uint32_t chosen = reuses_keys && !keys.contains(last_key) ? last_key : ++last_key;
    const auto added = keys.emplace(chosen, registered{this, interface, memory, rights, address}).first;
    return {{&added->first, [](const std::uint32_t* key) { keys.erase(std::uint32_t{*key}); }}};
  }

  [[nodiscard]] std::size_t locked() const {
    std::size_t total = 0;
    for (const auto& [key, each] : keys) total += each.home == this ? each.memory.size() : 0;
    return total;
  }

  [[nodiscard]] std::size_t in_flight() const {
    std::size_t total = 0;
    for (const connection& link : connections) total += link.accesses.size();
    return total;
  }

 private:
  using enum ucxx::memory_rights;
  using kind = ucxx::remote_access::kind;

  connection& add(ucxx::worker_id peer, const ucxx::remote_interface& asked) {
    connection& added = connections.emplace_back(*this, peer);
    added.auxiliary = asked.auxiliary;
    added.own_interface = added.peer_interface = static_cast<std::uint8_t>(asked.index);
    return added;
  }

  static std::byte* locate(const connection& at, ucxx::keyed_address place, std::size_t size,
                           ucxx::memory_rights needed) {
    const auto found = keys.find(place.key);
    if (found == keys.end()) return nullptr;
    const auto& [home, interface, memory, rights, address] = found->second;
    const bool allowed = home == &at.home && interface == at.own_interface &&
                         (rights == needed || rights == all || needed == source);
    const bool inside = place.address >= address && place.address - address + size <= memory.size();
    return allowed && inside ? memory.data() + (place.address - address) : nullptr;
  }

  unsigned advance(connection& link, ucxx::transport_events& events) {
    const ucxx::remote_access access = link.accesses.front();
    link.accesses.pop_front();
    const std::size_t size = access.local.size();
    if (access.registered && locate(link, *access.registered, size,
                                    access.what == kind::read ? destination : source) != access.local.data())
      std::abort();
    cards[link.own_interface].access_bytes += size;
    if (perform(link, access)) {
      events.accessed(link, 1);
    } else {
      reveal(link);
      cut(link);
      link.lost = false;
      events.denied(link);
    }
    return 1;
  }

  static void reveal(connection& link) {
    for (const auto& [place, bytes] : std::exchange(link.unseen, {})) {
      if (std::byte* target = locate(*link.far_end, place, bytes.size(), remote_write))
        std::memcpy(target, bytes.data(), bytes.size());
    }
  }

  static bool perform(connection& link, const ucxx::remote_access& access) {
    if (access.what != kind::write) reveal(link);
    if (access.what == kind::confirm) return true;
    const ucxx::memory_rights plain = access.what == kind::write ? remote_write : remote_read;
    const bool is_atomic = access.what > kind::read;
    std::byte* target = locate(*link.far_end, access.remote, access.local.size(), is_atomic ? all : plain);
    if (target == nullptr) return false;
    if (access.what == kind::write) {
      link.unseen.emplace_back(access.remote, std::vector(access.local.begin(), access.local.end()));
      return true;
    }
    std::memcpy(access.local.data(), target, access.local.size());
    if (!is_atomic) return true;
    ++link.far_end->home.atomics;
    auto& word = *reinterpret_cast<std::uint64_t*>(target);
    if (access.what == kind::fetch_add) word += access.operand;
    if (access.what == kind::compare_swap && word == access.expected) word = access.operand;
    return true;
  }

  static inline std::map<ucxx::worker_id, basic_fabric*> members;
  static inline std::map<std::uint32_t, registered> keys;

  ucxx::worker_id id_;
  std::vector<ucxx::interface_address> interfaces_;
};

struct connected_model {
  static constexpr std::string_view name = "connected";
  static constexpr ucxx::interface_attributes attributes{
      .overhead = 64e-9,
      .bandwidth = 8e9,
      .latency = 1e-6,
      .flags = ucxx::capability::messages | ucxx::capability::put | ucxx::capability::get |
               ucxx::capability::atomic64,
      .segment_size = 8192};
  static constexpr std::size_t max_endpoints = 256;
  static constexpr std::size_t max_staged = 1024;
};

/// With nothing staged, it is no offloading_transport.
struct datagram_model {
  static constexpr std::string_view name = "datagram";
  static constexpr ucxx::interface_attributes attributes{.overhead = 128e-9,
                                                         .bandwidth = 8e9,
                                                         .latency = 1e-6,
                                                         .flags = ucxx::capability::messages,
                                                         .segment_size = 4096};
  static constexpr std::size_t max_endpoints = SIZE_MAX;
  static constexpr std::size_t max_staged = 0;
};

using connected = basic_fabric<connected_model>;
using datagram = basic_fabric<datagram_model>;

}  // namespace rail_tests
