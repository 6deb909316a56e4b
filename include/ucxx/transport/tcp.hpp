// The transport between hosts, on Boost.Asio. Its framing is UCX's, so it also reaches stock UCX.
#pragma once

#include <functional>
#include <memory>
#include <unordered_map>

#include <ucxx/base/random.hpp>
#include <ucxx/transport/concepts.hpp>
#include <ucxx/transport/tcp/call.hpp>
#include <ucxx/transport/tcp/connection.hpp>
#include <ucxx/transport/tcp/doorman.hpp>
#include <ucxx/transport/tcp/interfaces.hpp>
#include <ucxx/transport/tcp/places.hpp>

namespace ucxx::inline v1 {

class tcp {
 public:
  using connection = impl::tcp::connection;
  using call = impl::tcp::call;
  using door = std::unique_ptr<impl::tcp::doorman>;

  static constexpr std::string_view name = "tcp";
  static constexpr interface_attributes attributes{
      .overhead = 2e-6,
      .bandwidth = 4e9,
      .latency = 4e-6,
      .priority = 1,
      .flags = capability::connect_to_interface | capability::messages | capability::wake_up,
      .segment_size = 256 << 10};
  static constexpr std::size_t max_device_address = impl::tcp::device_codec::max_size;
  static constexpr std::size_t max_interface_address = 2;
  static constexpr std::size_t max_short = 8192;
  static constexpr std::size_t max_frame = impl::tcp::max_frame;

  explicit tcp(const transport_context& context)
      : id_(context.id),
        token_(context.token),
        admits_stock_(context.ucx_peers),
        interfaces_(context.net_devices, attributes_for(context)),
        hub_(std::make_shared<impl::tcp::hub>(context.keepalive_timeout)),
        entrance_(interfaces_.listen(hub_), hub_->patience,
                  [this](socket& caller, transport_events& events) { return hear(caller, events); }) {
    doors_.push_back(entrance_);
  }
  tcp(const tcp&) = delete;
  tcp& operator=(const tcp&) = delete;
  ~tcp() {
    while (!doors_.empty()) doors_.front().shut();
  }

  [[nodiscard]] std::span<const interface_address> interfaces() const noexcept {
    return interfaces_.published();
  }

  [[nodiscard]] std::string_view why_unreachable(const remote_interface& remote) const noexcept {
    return interfaces_.locate(remote).why_not;
  }

  connection& connect(const remote_interface& remote) {
    impl::tcp::greeting words;
    if (!remote.stock) words.introduction = {.from = id_, .to = remote.id, .token = remote.token};

    return add(remote.id, remote.stock, [&](connection& link) {
      link.dial({hub_, interfaces_.candidates(remote.siblings), interfaces_, words});
      if (!remote.stock) dialed_[remote.id] = &link;
    });
  }

  void close(connection& link) noexcept {
    std::erase_if(expected_, [&](const auto& entry) { return entry.second == &link; });
    if (const auto found = dialed_.find(link.remote()); found != dialed_.end() && found->second == &link)
      dialed_.erase(found);
    connections_.erase(&link);
  }

  unsigned progress(transport_events& events) noexcept {
    if (agenda_.lively_polls == 0 && agenda_.tended.empty()) [[likely]]
      return 0;
    return work(events);
  }

  [[nodiscard]] int descriptor() const noexcept { return hub_->descriptor(); }

  unsigned service(transport_events& events) noexcept {
    unsigned count = deliver(events, [&] {
      return hub_->dispatch(events) + (agenda_.unwatched != nullptr ? agenda_.unwatched->pull(events) : 0);
    });
    const impl::time_point now = impl::clock::now();
    for (doorman& each : doors_) count += each.due() <= now ? each.ready(events) : 0;
    if (now >= next_check_) {
      next_check_ = impl::after(hub_->patience / 8);
      for (const auto& [key, link] : connections_) count += link->check(events, hub_->patience);
    }
    return count;
  }

  std::chrono::nanoseconds prepare_sleep() noexcept {
    if (agenda_.unwatched != nullptr) {
      agenda_.unwatched->watch_again();
      return {};
    }
    impl::time_point due = connections_.empty() ? impl::never : next_check_;
    for (const connection& link : agenda_.tended) due = std::min(due, link.due());
    for (const doorman& each : doors_) due = std::min(due, each.due());
    return due == impl::never ? impl::forever : std::max(due - impl::clock::now(), impl::duration::zero());
  }

  // Clients and servers.

  [[nodiscard]] door listen(std::string_view host, std::uint16_t port,
                            std::function<void(call&&, call_message&&)> called) {
    auto opened = std::make_unique<doorman>(impl::tcp::listen_at(hub_, impl::tcp::resolve(*hub_, host, port)),
                                            hub_->patience,
                                            [called = std::move(called)](socket& caller, transport_events&) {
                                              return hear_client(caller, called);
                                            });
    doors_.push_back(*opened);
    return opened;
  }

  [[nodiscard]] static std::uint16_t port_of(const impl::tcp::doorman& listening) noexcept {
    return listening.port();
  }

  [[nodiscard]] call dial(std::string_view host, std::uint16_t port) {
    try {
      return call({hub_, impl::tcp::resolve(*hub_, host, port)});
    } catch (const std::system_error& error) {
      if (error.code() != errc::unreachable) throw;
      throw call_failed(error.what());  // A name may appear only once its server has started.
    }
  }

  /// The call's own socket carries the frames, so a client needs no port but the listener's.
  connection& promote(call& answered, worker_id remote) {
    return add(remote, false, [&](connection& link) {
      link.prepare_for(answered.line());
      link.take_over(answered.line());
    });
  }

  // Stock UCX.

  [[nodiscard]] worker_id stock_name(const interface_address& remote) const {
    return impl::tcp::name_of(interfaces_.locate(remote).place);
  }

  /// Where a stock client or server is to open its data connection. The same for each use on one call.
  stock_meeting meeting_for(call& open) const {
    const interface_address& own = interfaces()[interfaces_.nearest(open.line().local().address())];
    if (open.record.key == 0) {
      open.record = {impl::tcp::load<decltype(open.record.port)>(own.address),
                     impl::random_value<std::uint64_t>()};
    }
    return {own, impl::tcp::bytes_of(open.record)};
  }

  /// The side with the lower listening address dials.
  connection& meet_stock(call& open, const_bytes their_record, worker_id remote) {
    using namespace impl::tcp;
    if (their_record.size() < sizeof(endpoint_record))
      impl::raise(errc::invalid_address, "the endpoint record is short");
    const auto theirs = load<endpoint_record>(their_record);
    const ip_endpoint there(open.line().remote().address(), ntohs(load<std::uint16_t>(theirs.port)));
    const ip_endpoint here = interfaces_[interfaces_.nearest(open.line().local().address())].place;
    if (here.address() != open.line().local().address()) {
      impl::raise(errc::unreachable, "stock UCX needs a second connection to " +
                                         text_of(open.line().local()) +
                                         ", which is not an address of a device in UCXX_NET_DEVICES");
    }
    return add(remote, true, [&](connection& link) {
      link.accompany(std::move(open.line()), open.is_at_server(), impl::after(hub_->patience));
      if (precedes(here, there)) {
        return link.dial({hub_, {there}, interfaces_, {.request = {.keyed = 1, .number = theirs.key}}});
      }
      const std::uint64_t key = open.record.key;  // No reference can bind to the field.
      expected_.emplace(key, &link);
      entrance_.reconsider();
    });
  }

 private:
  using doorman = impl::tcp::doorman;
  using socket = impl::tcp::socket;

  /// With several connections, every so many polls ask epoll about the others.
  static constexpr unsigned polls_per_sweep = 4;

  static interface_attributes attributes_for(const transport_context& context) noexcept {
    interface_attributes chosen = attributes;
    if (context.network_segment_size != 0) chosen.segment_size = context.network_segment_size;
    return chosen;
  }

  template <std::invocable<connection&> Start>
  connection& add(worker_id remote, bool stock, Start start) {
    auto made = std::make_unique<connection>(agenda_, remote, stock);
    connection& link = *made;
    connections_.emplace(&link, std::move(made));
    try {
      start(link);
    } catch (...) {
      close(link);
      throw;
    }
    return link;
  }

  [[gnu::noinline]] unsigned work(transport_events& events) noexcept {
    ++agenda_.polls;
    if (agenda_.unwatched != nullptr && agenda_.unwatched != agenda_.hot) agenda_.unwatched->watch_again();
    // Whoever waited for that write has better to do than read.
    if (const unsigned count = tend(events); count != 0 || agenda_.lively_polls == 0) return count;
    --agenda_.lively_polls;
    return deliver(events, [&] {
      const unsigned count = agenda_.hot != nullptr ? agenda_.hot->pull(events) : 0;
      const bool sweep = connections_.size() > 1 && agenda_.polls % polls_per_sweep == 0;
      return sweep ? count + hub_->dispatch(events) : count;
    });
  }

  unsigned tend(transport_events& events) noexcept {
    unsigned count = 0;
    // What a connection reports may add others to the list, but never takes one out.
    for (connection& link : agenda_.tended) count += link.tend(events);
    return count;
  }

  /// The answers to all that `read` brings go out together.
  template <std::invocable Read>
  unsigned deliver(transport_events& events, Read read) noexcept {
    agenda_.delivering = true;
    const unsigned count = read();
    agenda_.delivering = false;
    return count == 0 ? 0 : count + tend(events);
  }

  /// Lets a caller in if it quotes this worker's token, or is stock UCX and that is allowed.
  bool hear(socket& caller, transport_events& events) {
    using namespace impl::tcp;
    std::array<std::byte, greeting::max_size> space{};
    const heard_greeting heard = read_greeting({space.data(), caller.peek(space).size});
    if (heard.found != heard_greeting::verdict::whole) return heard.found == heard_greeting::verdict::junk;
    const auto& [request, listens_at, introduction] = heard.content;
    if (introduction ? introduction->to != id_ || introduction->token != token_ : !welcomes_stock(caller))
      return true;
    if (request.keyed != 0) return hear_expected(caller, request.number, heard.size);
    const worker_id from = introduction ? worker_id{introduction->from} : name_of(listens_at);
    add(from, !introduction, [&](connection& link) {
      link.welcome(!introduction || introduction->wants_answer != 0);
      link.prepare_for(caller);
      events.accepted(link, from);
      if (link.unserved) {
        caller.watch(0, nullptr);
        impl::raise(errc::out_of_resources, "the worker has no memory for it");
      }
      link.take_over(caller, heard.size);
      if (const auto own = dialed_.find(from); own != dialed_.end()) own->second->meet_twin(link, id_ < from);
    });
    return true;
  }

  bool welcomes_stock(const socket& caller) {
    if (!admits_stock_ && !std::exchange(has_refused_stock_, true)) {
      impl::warn(("stock UCX at " + impl::tcp::text_of(caller.remote()) + " was turned away").c_str(),
                 "UCXX_UCX_PEERS (config::ucx_peers) is off");
    }
    return admits_stock_;
  }

  /// The caller may be ahead of the handshake that makes its key known.
  bool hear_expected(socket& caller, std::uint64_t key, std::size_t greeting_size) {
    const auto found = expected_.find(key);
    if (found == expected_.end()) return false;
    found->second->prepare_for(caller);
    found->second->take_over(caller, greeting_size);
    expected_.erase(found);
    return true;
  }

  static bool hear_client(socket& caller, const std::function<void(call&&, call_message&&)>& called) {
    std::optional<call_message> request;
    try {
      request = call::hear(caller);
    } catch (const call_failed&) {
      return true;  // Junk.
    }
    if (!request) return false;
    caller.watch(0, nullptr);
    called(call(std::move(caller)), std::move(*request));
    return true;
  }

  impl::tcp::agenda agenda_;
  worker_id id_;
  admission_token token_;
  bool admits_stock_;
  bool has_refused_stock_ = false;
  impl::time_point next_check_;
  impl::tcp::interfaces interfaces_;
  std::shared_ptr<impl::tcp::hub> hub_;
  impl::list<doorman> doors_;
  doorman entrance_;
  std::unordered_map<const connection*, std::unique_ptr<connection>> connections_;
  std::unordered_map<worker_id, connection*> dialed_;
  std::unordered_map<std::uint64_t, connection*> expected_;  ///< By the key that stock UCX will quote.
};

}  // namespace ucxx::inline v1
