// The RDMA transport with a reliable-connected queue pair for each peer, on InfiniBand and RoCE.
#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include <ucxx/transport/offload.hpp>
#include <ucxx/transport/verbs/cm/switchboard.hpp>
#include <ucxx/transport/verbs/port_set.hpp>
#include <ucxx/transport/verbs/rc/session.hpp>

namespace ucxx::inline v1 {

class rc {
 public:
  using connection = impl::verbs::rc::connection;
  using registration = impl::verbs::registration;
  using call = impl::verbs::cm::call;
  using door = std::shared_ptr<impl::verbs::cm::doorman>;

  static constexpr std::string_view name = "ucxx_rc";
  static constexpr interface_attributes attributes{
      .overhead = 75e-9,
      .bandwidth = 12e9,
      .latency = 600e-9,
      .priority = 30,
      .flags = capability::connect_to_interface | capability::messages | capability::wake_up |
               capability::put | capability::get | capability::atomic64,
      .segment_size = impl::verbs::rc::segment_size};
  static constexpr std::size_t max_device_address = impl::verbs::port_address::packed_size;
  static constexpr std::size_t max_interface_address = sizeof(impl::verbs::rc::doorway);
  static constexpr std::size_t max_short = impl::verbs::rc::segment_size;
  static constexpr std::size_t max_frame = impl::verbs::rc::max_frame;
  static constexpr std::size_t max_staged = impl::verbs::rc::segment_size;
  static constexpr bool multirail = true;
  static constexpr scaling_limits scaling{.max_endpoints = 256};
  static constexpr registration_cost registering{.overhead = 30e-6, .per_byte = 0.06e-9};

  explicit rc(const transport_context& context)
      : ports_(context), id_(context.id), token_(context.token), patience_(context.keepalive_timeout) {
    for (std::size_t at = 0; at < ports_.size(); ++at) {
      if (ports_[at].limits().max_srq > 0) add_rail(ports_[at], context);
    }
    if (port_states_.empty()) impl::raise(errc::unsupported, "no RDMA device here has shared receive queues");
  }
  rc(const rc&) = delete;
  rc& operator=(const rc&) = delete;
  ~rc() {
    for (const auto& [cookie, link] : sessions_) {
      if (link->status() != state::closed) link->close();
    }
    for (const std::unique_ptr<port_state>& each : port_states_) each->mail.see_off();
  }

  [[nodiscard]] std::span<const interface_address> interfaces() const noexcept { return interfaces_; }

  [[nodiscard]] std::string_view why_unreachable(const remote_interface& remote) const noexcept {
    const std::optional<doorway> way_in = impl::verbs::rc::read_record<doorway>(remote.address);
    if (!way_in || !way_in->is_sound())
      return "the peer's interface address is malformed, or of another version";
    return port_states_[remote.from]->device.why_unreachable(remote.device);
  }

  connection& connect(const remote_interface& remote) {
    if (const std::string_view why = why_unreachable(remote); !why.empty())
      impl::raise(errc::unreachable, std::string(why));
    session& link = add(*port_states_[remote.from], remote.device,
                        impl::verbs::rc::read_record<doorway>(remote.address).value(),
                        impl::random_value<std::uint64_t>() << 1, static_cast<std::uint8_t>(remote.path));
    link.dial(id_, remote);
    schedule(link);
    return link;
  }

  void close(connection& link) noexcept {
    static_cast<session&>(link).close();
    schedule(static_cast<session&>(link));
  }

  [[nodiscard]] registration register_memory(std::size_t interface, mutable_bytes memory,
                                             memory_rights rights, std::uint64_t address) const {
    const impl::verbs::port& device = port_states_[interface]->device;
    return {device.domain(), memory, impl::verbs::access_for(rights, device.has_atomics()), address};
  }

  unsigned progress(transport_events& events) noexcept {
    unsigned count = 0;
    // What the worker sends meanwhile is posted together at the end.
    agenda_.outgoing.hold();
    for (const std::unique_ptr<port_state>& each : port_states_) {
      if (!each->has_arrival()) each->receives.top_up();
      for (bool go_on = true; go_on && each->has_fetched(); ++count) go_on = receive(*each, events);
    }
    if (!agenda_.tended.empty()) count += tend(events);
    agenda_.outgoing.release();
    return count;
  }

  [[nodiscard]] int descriptor() const noexcept { return ports_.descriptor(); }

  unsigned service(transport_events& events) noexcept {
    const bool called = ports_.service(
        [&](std::size_t port, impl::verbs::adapter_event event) { on_device_event(ports_[port], event); });
    if (called) {
      inquiries_.service([&](std::uint64_t cookie, impl::verbs::cm::verdict found) {
        if (const auto about = sessions_.find(cookie); about != sessions_.end()) about->second->hear(found);
      });
    }
    const unsigned calls = called && switchboard_ ? switchboard_->service() : 0;
    const impl::time_point now = impl::clock::now();
    return calls + (now >= due_ ? tick(now, events) : 0) + progress(events);
  }

  std::chrono::nanoseconds prepare_sleep() noexcept {
    agenda_.outgoing.post();
    impl::duration longest = due_ == impl::never ? impl::forever : due_ - impl::clock::now();
    for (const std::unique_ptr<port_state>& each : port_states_) {
      if (!each->arrivals.arm()) longest = std::min<impl::duration>(longest, std::chrono::milliseconds(1));
      if (each->has_arrival()) return {};
    }
    for (connection& link : agenda_.tended) longest = std::min(longest, link.prepare_sleep());
    return std::max(longest, impl::duration::zero());
  }

  // Clients and servers.

  [[nodiscard]] door listen(std::string_view host, std::uint16_t port,
                            impl::verbs::cm::doorman::listener called) {
    return ports_.need(switchboard_).listen(host, port, std::move(called));
  }

  [[nodiscard]] static std::uint16_t port_of(const impl::verbs::cm::doorman& listening) noexcept {
    return listening.port();
  }

  [[nodiscard]] call dial(std::string_view host, std::uint16_t port) {
    return ports_.need(switchboard_).dial(host, port);
  }

 private:
  using doorway = impl::verbs::rc::doorway;
  using note = impl::verbs::rc::note;
  using note_kind = impl::verbs::rc::note_kind;
  using port_state = impl::verbs::rc::port_state;
  using session = impl::verbs::rc::session;
  using state = connection::state;

  void add_rail(const impl::verbs::port& device, const transport_context& context) {
    const bool needs_read = context.flush_read == flush_read::automatic
                                ? !device.is_soft_roce()
                                : context.flush_read == flush_read::always;
    const port_state& added = *port_states_.emplace_back(
        std::make_unique<port_state>(device, static_cast<std::uint8_t>(port_states_.size()), needs_read));
    interface_address own = device.interface(attributes, impl::bytes_of(added.door()));
    if (!device.has_atomics()) own.attributes.flags ^= capability::atomic64;
    own.paths = context.paths;
    interfaces_.push_back(own);
  }

  static impl::verbs::rc::addressee addressee(const port_state& from, const_bytes device,
                                              const doorway& way_in) {
    return {from.device, impl::verbs::port_address::unpack(device).value(), way_in};
  }

  session& add(port_state& over, const_bytes device, const doorway& way_in, std::uint64_t cookie,
               std::uint8_t path) {
    auto made =
        std::make_unique<session>(agenda_, over, addressee(over, device, way_in), cookie, path, patience_);
    return *sessions_.emplace(cookie, std::move(made)).first->second;
  }

  void schedule(const session& link) noexcept { due_ = std::min(due_, link.due()); }

  [[gnu::noinline, gnu::flatten]] unsigned tend(transport_events& events) noexcept {
    unsigned count = 0;
    // What a connection reports may add others to the list, but never takes one out.
    for (connection& link : agenda_.tended) {
      count += link.tend(events);
      if (link.status() == state::failing) [[unlikely]]
        count += conclude(static_cast<session&>(link), events);
    }
    return count;
  }

  bool receive(port_state& over, transport_events& events) noexcept {
    const ibv_wc& done = over.take_arrival();
    if (connection* link = over.find(done.qp_num)) [[likely]]
      return link->receive(done, events);
    receive_astray(over, done, events);
    return true;
  }

  /// A wire-up note, or what was still on its way to a connection that is gone.
  [[gnu::noinline]] void receive_astray(port_state& over, const ibv_wc& done,
                                        transport_events& events) noexcept {
    if (done.qp_num != over.mail.number()) {
      over.receives.give_back(static_cast<std::uint32_t>(done.wr_id));
    } else if (const std::optional<note> words = over.mail.receive(done)) {
      hear(over, *words, events);
    }
  }

  /// Takes all that had arrived when it was called.
  unsigned drain(port_state& over, transport_events& events) noexcept {
    unsigned count = 0;
    for (; count < port_state::capacity && over.has_arrival(); ++count) receive(over, events);
    return count;
  }

  [[gnu::noinline]] unsigned conclude(session& link, transport_events& events) noexcept {
    const unsigned count = drain(link.over(), events);
    if (!link.report_failure(events)) return count;
    if (link.is_denied()) link.warn_peer();
    return count + 1;
  }

  [[gnu::noinline]] void hear(port_state& over, const note& words, transport_events& events) noexcept {
    if (const auto found = sessions_.find(words.cookie); found != sessions_.end())
      return found->second->hear(words);
    if (!words.door.is_sound() || !over.device.why_unreachable(words.device).empty()) return;
    if (words.kind == note_kind::answer) return turn_away(over, words, note_kind::closed);
    if (words.kind != note_kind::request || words.cookie % 2 == 0) return;
    if (words.to != id_ || !impl::same_token(words.token, token_))
      return turn_away(over, words, note_kind::refused);
    try {
      session& link = add(over, words.device, words.door, words.cookie, words.path);
      link.prepare(words);
      events.accepted(link, words.from);
      if (link.unserved) {
        sessions_.erase(words.cookie);  // The dialer will ask again.
        return;
      }
      link.answer();
      schedule(link);
    } catch (const std::bad_alloc&) {
      sessions_.erase(words.cookie);  // Likewise.
    } catch (const std::exception& error) {
      sessions_.erase(words.cookie);
      impl::warn("a peer's RDMA connection cannot be accepted", error.what());
      turn_away(over, words, note_kind::unable);
    }
  }

  static void turn_away(port_state& over, const note& words, note_kind why) noexcept {
    try {
      over.mail.send(addressee(over, words.device, words.door), over.new_note(why, words.cookie ^ 1));
    } catch (const std::exception&) {
      return;  // As if the note had been lost.
    }
  }

  [[gnu::noinline]] unsigned tick(impl::time_point now, transport_events& events) noexcept {
    // An answer may be waiting, and a closed connection's last receives must be out before it is destroyed.
    unsigned count = 0;
    agenda_.outgoing.hold();
    for (const std::unique_ptr<port_state>& each : port_states_) count += drain(*each, events);
    agenda_.outgoing.release();
    due_ = impl::never;
    for (const auto& [cookie, link] : sessions_) {
      if (link->due() <= now) link->tick(now, inquiries_);
      schedule(*link);
    }
    // Their buffers may be what another is waiting for.
    return count + static_cast<unsigned>(std::erase_if(
                       sessions_, [](const auto& entry) { return entry.second->is_finished(); }));
  }

  void on_device_event(const impl::verbs::port& device, impl::verbs::adapter_event event) noexcept {
    if (!event.fatal && event.queue_pair == 0) return;
    for (const auto& [cookie, link] : sessions_) {
      if (&link->over().device == &device && (event.fatal || link->pair().number() == event.queue_pair))
        link->take_event(event);
    }
  }

  impl::verbs::port_set ports_;
  worker_id id_;
  admission_token token_;
  impl::duration patience_;
  impl::time_point due_ = impl::never;
  impl::verbs::rc::agenda agenda_;
  std::vector<std::unique_ptr<port_state>> port_states_;
  std::vector<interface_address> interfaces_;
  impl::verbs::cm::inquiries inquiries_{ports_};
  std::unique_ptr<impl::verbs::cm::switchboard> switchboard_;
  std::unordered_map<std::uint64_t, std::unique_ptr<session>> sessions_;  ///< By cookie.
};

}  // namespace ucxx::inline v1
