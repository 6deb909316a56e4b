// The transport between processes of one user on one host.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>

#include <ucxx/base/host.hpp>
#include <ucxx/base/pointer_map.hpp>
#include <ucxx/base/poller.hpp>
#include <ucxx/base/replace.hpp>
#include <ucxx/base/slice.hpp>
#include <ucxx/base/vector.hpp>
#include <ucxx/transport/concepts.hpp>
#include <ucxx/transport/shm/connection.hpp>
#include <ucxx/transport/shm/dialer.hpp>
#include <ucxx/transport/shm/listener.hpp>

namespace ucxx::inline v1 {

class shm {
 public:
  using connection = impl::shm::connection;

  static constexpr std::string_view name = "ucxx_shm";
  static constexpr interface_attributes attributes{.overhead = 16e-9,
                                                   .bandwidth = 12e9,
                                                   .latency = 128e-9,
                                                   .flags = capability::connect_to_interface |
                                                            capability::messages | capability::put |
                                                            capability::get | capability::wake_up,
                                                   .segment_size = 8192};
  static constexpr copy_attributes copy{.overhead = 2e-6, .bandwidth = 5.5e9};
  static constexpr std::size_t max_device_address = 16;
  static constexpr std::size_t max_interface_address = 0;
  static constexpr std::size_t max_short = attributes.segment_size;
  static constexpr std::size_t max_frame = impl::shm::max_frame;

  explicit shm(const transport_context& context)
      : id_(context.id), may_copy_(context.cross_process_copy), listener_(context.id, context.token) {
    if (context.segment_size != 0) interface_.attributes.segment_size = context.segment_size;
    // Edge-triggered, so that a caller we have no descriptor for does not keep the worker awake.
    poller_.watch(listener_.socket().get(), EPOLLIN | EPOLLET);
  }

  [[nodiscard]] std::span<const interface_address> interfaces() const noexcept { return {&interface_, 1}; }

  [[nodiscard]] std::string_view why_unreachable(const remote_interface& remote) const noexcept {
    location theirs{};
    if (remote.device.size() < sizeof theirs) return "the peer's device address is malformed";
    std::memcpy(&theirs, remote.device.data(), sizeof theirs);
    if (theirs.host != location_.host) return "the peer is on another host";
    return theirs.network == location_.network ? "" : "the peer is in another network namespace";
  }

  /// Throws errc::unreachable for a peer of another user, which its address does not show.
  connection& connect(const remote_interface& remote) {
    impl::descriptor file = impl::create_sealed_file(
        "ucxx-rings", impl::is_amd() ? sizeof(impl::shm::annexed_pair) : sizeof(impl::shm::ring_pair));
    dialers_.make_room();
    connection& link = add(impl::shm::open_socket(), file, impl::shm::role::dialer, remote.id);
    impl::shm::dialer attempt(link, std::move(file), remote.id, {.from = id_, .token = remote.token});
    if (try_dial(attempt)) return link;
    if (attempt.refusal() == impl::shm::dialer::another_user) {
      close(link);
      impl::raise(errc::unreachable, "the peer runs as another user");
    }
    dialers_.push_back(std::move(attempt));
    return link;
  }

  void close(connection& link) noexcept {
    link.announce_close();
    if (link.uses_annex()) --annexes_;
    link.unlink();
    unwatch(link);
    // Unlike close, this reaches the peer although a forked child holds the socket too.
    ::shutdown(link.socket().get(), SHUT_RDWR);
    for (std::size_t index = dialers_.size(); index-- > 0;) {
      if (&dialers_[index].link() == &link) dialers_.erase(index);
    }
    const auto remote = static_cast<std::uint64_t>(link.remote());
    impl::vector<connection*>& siblings = *by_peer_.find(remote);
    for (std::size_t index = siblings.size(); index-- > 0;) {
      siblings[index] == &link ? siblings.erase(index) : siblings[index]->outlive(link);
    }
    if (siblings.empty()) by_peer_.erase(remote);
    connections_.erase(static_cast<std::uint64_t>(link.socket().get()));
  }

  unsigned progress(transport_events& events) noexcept {
    unsigned count = 0;
    for (connection& link : polled_) count += link.deliver(events);
    if (++sweeps_ % sweeps_per_review == 0) [[unlikely]]
      count += park_idle();
    return count;
  }

  [[nodiscard]] int descriptor() const noexcept { return poller_.fd(); }

  unsigned service(transport_events& events) noexcept {
    std::array<epoll_event, 256> space;  // NOLINT(*-member-init): the kernel fills it
    const impl::slice<epoll_event> ready = poller_.ready(space);
    for (const epoll_event& event : ready) {
      if (event.data.ptr != nullptr) attend(*static_cast<connection*>(event.data.ptr), event.events, events);
    }
    // A sleep that merely timed out leaves the wake requests standing, so that the next can rely on them.
    if (!ready.empty() && impl::replace(slept_, false)) {
      for (connection& link : polled_) link.unpark();
    }
    for (connection& link : polled_) {
      if (annexes_ < max_annexes && link.open_annex()) ++annexes_;
      link.review_distance();
    }
    std::size_t count = ready.size();
    for (std::size_t index = dialers_.size(); index-- > 0;) {
      if (!redial(dialers_[index], events)) continue;
      dialers_.erase(index);
      ++count;
    }
    // Also after a loss: the peer may have dialed us, and written its last messages there.
    if (count != 0 || has_callers_waiting()) count += admit(events);
    return static_cast<unsigned>(count);
  }

  std::chrono::nanoseconds prepare_sleep() noexcept {
    slept_ = true;
    impl::duration longest = dialers_.empty() && !has_callers_waiting() ? impl::forever : retry_interval;
    for (connection& link : polled_) {
      if (!link.request_wake()) longest = impl::shm::store_delay;
      if (!link.waits_for_memory() && link.has_work()) return {};
      if (link.waits_for_memory()) longest = std::min(longest, retry_interval);
    }
    return longest;
  }

 private:
  /// Abstract sockets are confined to a network namespace, so that is part of where a worker is.
  struct location {
    std::uint64_t host;
    std::uint64_t network;
  };

  static constexpr unsigned sweeps_per_review = 8192;
  /// Polling this many idle rings costs less than a doorbell would.
  static constexpr unsigned always_polled = 4;
  /// With more than `max_few` connections, one that is silent for `least_silent` reviews is parked even if
  /// fewer than `always_polled` are idle. It is unlikely to be a neighbour's.
  static constexpr std::size_t max_few = std::size_t{2} * always_polled;
  static constexpr std::uint32_t least_silent = 64;
  /// It bounds the memory. With more busy rings than this, their own areas overflow a core's cache.
  static constexpr unsigned max_annexes = 4;
  static constexpr std::chrono::nanoseconds retry_interval = std::chrono::milliseconds(5);

  connection& add(impl::descriptor&& socket, const impl::descriptor& file, impl::shm::role side,
                  worker_id remote) {
    const auto peer = static_cast<std::uint64_t>(remote);
    impl::vector<connection*>* siblings = by_peer_.find(peer);
    if (siblings == nullptr) siblings = &by_peer_.emplace(peer);
    try {
      siblings->make_room();
      const auto key = static_cast<std::uint64_t>(socket.get());
      siblings->push_back(&connections_.emplace(key, polled_, std::move(socket), file, side, remote));
    } catch (...) {
      if (siblings->empty()) by_peer_.erase(peer);
      throw;
    }
    siblings->back()->expect_replies_on(*siblings->front());
    return *siblings->back();
  }

  /// Returns false if the connection cannot be watched, and so cannot be trusted to report a loss.
  bool watch(connection& link) const noexcept {
    const impl::descriptor& exit_notice = link.peer().exit_notice();
    // The exit notice shows as EPOLLRDNORM, which tells it from the doorbell's EPOLLIN.
    return poller_.try_watch(link.socket().get(), EPOLLIN | EPOLLRDHUP, &link) &&
           (!exit_notice || poller_.try_watch(exit_notice.get(), EPOLLRDNORM, &link));
  }

  void unwatch(const connection& link) const noexcept {
    poller_.forget(link.socket().get());
    poller_.forget(link.peer().exit_notice().get());
  }

  bool try_dial(impl::shm::dialer& attempt) noexcept {
    if (!attempt.advance()) return false;
    attempt.link().establish(impl::shm::process(attempt.peer_pid(), may_copy_));
    if (watch(attempt.link())) return true;
    attempt.link().hang_up();
    attempt.refuse(unwatchable);
    return false;
  }

  bool redial(impl::shm::dialer& attempt, transport_events& events) noexcept {
    if (try_dial(attempt)) return true;
    if (attempt.refusal().empty()) return false;
    events.lost(attempt.link(), attempt.refusal());
    return true;
  }

  [[nodiscard]] bool has_callers_waiting() const noexcept {
    return listener_.unfinished() || !unserved_.empty();
  }

  unsigned admit(transport_events& events) noexcept {
    listener_.admit([&](impl::shm::listener::caller& caller, const impl::descriptor& file, worker_id from) {
      connection& link = add(std::move(caller.socket), file, impl::shm::role::acceptor, from);
      impl::shm::discard_packet(link.socket());
      unserved_.push_back(link);
      link.establish(impl::shm::process(caller.pid, may_copy_));
    });
    unsigned count = 0;
    for (connection& link : unserved_) {
      events.accepted(link, link.remote());
      if (link.unserved) break;
      link.unlink();
      link.unpark();
      if (!watch(link)) events.lost(link, unwatchable);
      ++count;
    }
    if (listener_.is_starved() || !unserved_.empty()) events.caller_waits();
    return count;
  }

  void attend(connection& link, std::uint32_t what, transport_events& events) const noexcept {
    if (what == EPOLLIN) {
      impl::shm::discard_packet(link.socket());
      link.unpark();
      return;
    }
    unwatch(link);
    link.hang_up();
    events.lost(link, link.closed_by_peer() ? "its worker closed the connection" : "its process ended");
  }

  /// Returns 1 if it met work, which the caller must then come back for.
  [[gnu::noinline]] unsigned park_idle() noexcept {
    unsigned idle = 0;
    unsigned work = 0;
    for (connection& link : polled_) {
      const impl::shm::idleness found = link.review_idleness();
      if (found.has_received) continue;
      const bool is_bystander = connections_.size() > max_few && found.silent_reviews >= least_silent;
      if (!is_bystander && ++idle <= always_polled) continue;
      const bool reliable = link.request_wake();
      if (link.has_work()) {
        link.unpark();
        work = 1;
      } else if (reliable) {
        link.unlink();
      }
    }
    return work;
  }

  static constexpr std::string_view unwatchable = "epoll has no room to watch it (fs.epoll.max_user_watches)";

  impl::list<connection> polled_;
  impl::list<connection> unserved_;  ///< Admitted, and waiting for the worker to have memory for them.
  unsigned sweeps_ = 0;
  unsigned annexes_ = 0;
  bool slept_ = false;
  worker_id id_;
  bool may_copy_;
  location location_{impl::host_id(), impl::network_namespace()};
  interface_address interface_{.attributes = attributes,
                               .device = {reinterpret_cast<const std::byte*>(&location_), sizeof location_}};
  impl::poller poller_;
  impl::shm::listener listener_;
  impl::pointer_map<connection> connections_;             ///< By socket.
  impl::pointer_map<impl::vector<connection*>> by_peer_;  ///< Oldest first.
  impl::vector<impl::shm::dialer> dialers_;
};

}  // namespace ucxx::inline v1
