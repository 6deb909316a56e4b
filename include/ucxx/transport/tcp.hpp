// The transport between hosts, on Boost.Asio. Its framing is UCX's, so it also reaches stock UCX.
#pragma once

#include <functional>
#include <memory>

#include <ucxx/base/random.hpp>
#include <ucxx/transport/concepts.hpp>
#include <ucxx/transport/dialing.hpp>
#include <ucxx/transport/tcp/call.hpp>
#include <ucxx/transport/tcp/device_codec.hpp>
#include <ucxx/transport/tcp/doorman.hpp>
#include <ucxx/transport/tcp/interfaces.hpp>
#include <ucxx/transport/tcp/places.hpp>
#include <ucxx/transport/tcp/switchboard.hpp>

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
  static constexpr bool multirail = true;
  static constexpr scaling_limits scaling{.max_endpoints = 256};

  explicit tcp(const transport_context& context)
      : id_(context.id),
        interfaces_(context.net_devices, attributes_for(context)),
        hub_(std::make_shared<impl::tcp::hub>(context.keepalive_timeout)),
        entrance_(interfaces_.listen(hub_), hub_->patience,
                  [this](socket& caller, transport_events& events) { return board_.hear(caller, events); }),
        board_(context, poll_state_, interfaces_) {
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

  [[nodiscard]] std::string_view why_unreachable(const remote_interface& remote) const {
    const auto [place, why_not] = interfaces_.locate(remote);
    if (!why_not.empty() || !remote.auxiliary) return why_not;
    return interfaces_.can_have_rail(remote.from, place) ? "" : "the two devices are not on one subnet";
  }

  connection& connect(const remote_interface& remote) {
    if (remote.auxiliary) return connect_rail(remote);
    impl::tcp::greeting words;
    if (!remote.stock) words.introduction = {.from = id_, .to = remote.id, .token = remote.token};

    return board_.add(remote.id, remote.stock, [&](connection& link) {
      link.dial({hub_, interfaces_.candidates(remote.siblings), interfaces_, words, chosen_devices()});
      if (!remote.stock) board_.note_dialed(link);
    });
  }

  void close(connection& link) noexcept { board_.close(link); }

  unsigned progress(transport_events& events) noexcept {
    if (poll_state_.lively_polls == 0 && poll_state_.tended.empty()) [[likely]]
      return 0;
    return work(events);
  }

  [[nodiscard]] int descriptor() const noexcept { return hub_->descriptor(); }

  unsigned service(transport_events& events) noexcept {
    unsigned count = deliver(events, [&] {
      return hub_->dispatch(events) +
             (poll_state_.unwatched != nullptr ? poll_state_.unwatched->pull(events) : 0);
    });
    const impl::time_point now = impl::clock::now();
    for (doorman& each : doors_) count += each.due() <= now ? each.ready(events) : 0;
    if (entrance_.is_starved()) events.caller_waits();
    if (now >= next_check_) {
      next_check_ = impl::after(hub_->patience / 8);
      for (const auto& [key, link] : board_.connections()) count += link->check(events, hub_->patience);
    }
    return count;
  }

  std::chrono::nanoseconds prepare_sleep() noexcept {
    if (poll_state_.unwatched != nullptr) {
      poll_state_.unwatched->watch_again();
      return {};
    }
    impl::time_point due = board_.connections().empty() ? impl::never : next_check_;
    for (const connection& link : poll_state_.tended) due = std::min(due, link.due());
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
    return impl::dial_retryably([&] { return call({hub_, impl::tcp::resolve(*hub_, host, port)}); });
  }

  /// The call's own socket carries the frames, so a client needs no port but the listener's.
  connection& promote(call& answered, worker_id remote) {
    return board_.add(remote, false, [&](connection& link) {
      link.own_interface = interfaces_.card_at(answered.line().local().address());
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
      open.record = {impl::load<decltype(open.record.port)>(own.address),
                     impl::random_value<std::uint64_t>()};
    }
    return {own, impl::bytes_of(open.record)};
  }

  /// The side with the lower listening address dials.
  connection& meet_stock(call& open, const_bytes their_record, worker_id remote) {
    using namespace impl::tcp;
    if (their_record.size() < sizeof(endpoint_record))
      impl::raise(errc::invalid_address, "the endpoint record is short");
    const auto theirs = impl::load<endpoint_record>(their_record);
    const ip_endpoint there(open.line().remote().address(), ntohs(impl::load<std::uint16_t>(theirs.port)));
    const ip_endpoint here = interfaces_[interfaces_.nearest(open.line().local().address())].place;
    if (here.address() != open.line().local().address()) {
      impl::raise(errc::unreachable, "stock UCX needs a second connection to " +
                                         text_of(open.line().local()) +
                                         ", which is not an address of a device in UCXX_NET_DEVICES");
    }
    return board_.add(remote, true, [&](connection& link) {
      link.accompany(std::move(open.line()), open.is_at_server(), impl::after(hub_->patience));
      if (precedes(here, there)) {
        return link.dial(
            {hub_, {there}, interfaces_, {.request = {.keyed = 1, .number = theirs.key}}, chosen_devices()});
      }
      board_.expect(open.record.key, link);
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

  [[nodiscard]] impl::tcp::dialer::filter chosen_devices() const {
    return [this](const impl::tcp::ip_address& source) { return !interfaces_.device_with(source).empty(); };
  }

  connection& connect_rail(const remote_interface& remote) {
    const impl::tcp::greeting words{
        .introduction = {
            {.from = id_, .to = remote.id, .token = remote.token, .flags = impl::tcp::hello::auxiliary}}};
    const auto is_that_device = [this, from = remote.from](const impl::tcp::ip_address& source) {
      return interfaces_.device_with(source) == interfaces_[from].card.name;
    };
    return board_.add(remote.id, false, [&](connection& link) {
      link.auxiliary = true;
      link.dial({hub_, {interfaces_.locate(remote).place}, interfaces_, words, is_that_device});
    });
  }

  [[gnu::noinline]] unsigned work(transport_events& events) noexcept {
    ++poll_state_.polls;
    if (poll_state_.unwatched != nullptr && poll_state_.unwatched != poll_state_.hot)
      poll_state_.unwatched->watch_again();
    // Whoever waited for that write has better to do than read.
    if (const unsigned count = tend(events); count != 0 || poll_state_.lively_polls == 0) return count;
    --poll_state_.lively_polls;
    return deliver(events, [&] {
      const unsigned count = poll_state_.hot != nullptr ? poll_state_.hot->pull(events) : 0;
      const bool sweep = board_.connections().size() > 1 && poll_state_.polls % polls_per_sweep == 0;
      return sweep ? count + hub_->dispatch(events) : count;
    });
  }

  unsigned tend(transport_events& events) noexcept {
    unsigned count = 0;
    // What a connection reports may add others to the list, but never takes one out.
    for (connection& link : poll_state_.tended) count += link.tend(events);
    return count;
  }

  /// The answers to all that `read` brings go out together.
  template <std::invocable Read>
  unsigned deliver(transport_events& events, Read read) noexcept {
    poll_state_.delivering = true;
    const unsigned count = read();
    poll_state_.delivering = false;
    return count == 0 ? 0 : count + tend(events);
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

  impl::tcp::poll_state poll_state_;
  worker_id id_;
  impl::time_point next_check_;
  impl::tcp::interfaces interfaces_;
  std::shared_ptr<impl::tcp::hub> hub_;
  impl::list<doorman> doors_;
  doorman entrance_;
  impl::tcp::switchboard board_;
};

}  // namespace ucxx::inline v1
