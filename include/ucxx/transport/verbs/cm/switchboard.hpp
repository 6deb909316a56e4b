// A transport's listeners and calls on librdmacm.
#pragma once

#include <netdb.h>
#include <sched.h>

#include <deque>
#include <functional>

#include <ucxx/base/spelling.hpp>
#include <ucxx/transport/verbs/cm/call.hpp>

namespace ucxx::impl::verbs::cm {

/// An empty host is every address of this one, for a listener. Throws errc::unreachable. It may wait for DNS.
inline std::vector<place> resolve(std::string_view host, std::uint16_t port) {
  if (host.empty()) return {{{}, port}};  // IPv6's wildcard takes IPv4 too.
  host = bare_host(host);
  const std::string name(host);
  addrinfo wanted{};
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  if (const int error = ::getaddrinfo(name.c_str(), nullptr, &wanted, &first); error != 0)
    raise(errc::unreachable, "looking up \"" + name + "\": " + ::gai_strerror(error));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> list(first, ::freeaddrinfo);
  std::vector<place> places;
  for (const addrinfo* each = first; each != nullptr; each = each->ai_next)
    places.push_back({place::of(*each->ai_addr).address, port});
  return places;
}

/// Listens at one port, and picks up each call to hear its first message.
class doorman final : client {
 public:
  using listener = std::function<void(call&&, call_message&&)>;
  /// Makes a line of a request.
  using receiver = std::function<std::shared_ptr<line>(id_handle)>;

  /// Listens at all that this host's RDMA ports have of the places.
  doorman(const manager& events, std::vector<place> places, receiver pick_up, listener called)
      : pick_up_(std::move(pick_up)), called_(std::move(called)), port_(places.front().port) {
    for (place& at : places) {
      at.port = port_;
      id_handle id = events.make_id(*this, RDMA_PS_TCP);
      int one_family = 0;  // Whatever net.ipv6.bindv6only says.
      ::rdma_set_option(id.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &one_family, sizeof one_family);
      if (::rdma_bind_addr(id.get(), socket_address(at).get()) == 0 && ::rdma_listen(id.get(), 0) == 0) {
        port_ = ntohs(::rdma_get_src_port(id.get()));
        ids_.push_back(std::move(id));
        continue;
      }
      const int cause = errno == ENODEV ? EADDRNOTAVAIL : errno;
      if (ids_.empty() && (cause != EADDRNOTAVAIL || &at == &places.back()))
        throw std::system_error(cause, std::generic_category(), "listening for RDMA at " + at.spelled());
    }
  }
  doorman(const doorman&) = delete;
  doorman& operator=(const doorman&) = delete;
  ~doorman() { shut(); }

  [[nodiscard]] std::uint16_t port() const noexcept { return port_; }

  /// Hands over the callers that have spoken, and returns how many.
  unsigned serve() noexcept {
    unsigned count = 0;
    std::erase_if(callers_, [&](const std::shared_ptr<line>& caller) {
      try {
        if (std::optional<call_message> request = caller->hear()) {
          ++count;
          called_(call(caller), std::move(*request));
          return true;
        }
      } catch (const std::exception& error) {
        warn("an RDMA client is hung up on", error.what());
        caller->shut();
      }
      if (caller->has_ended()) caller->shut();
      return caller->is_shut();
    });
    return count;
  }

  /// It may then outlive its transport.
  void shut() noexcept {
    ids_.clear();
    for (; !callers_.empty(); callers_.pop_front()) callers_.front()->shut();
  }

 private:
  /// A real client speaks at once, so it is the silent that get pushed out.
  static constexpr std::size_t max_callers = 128;

  /// A request that is dropped is rejected.
  void on(event happened) noexcept override {
    if (!happened.caller || !line::is_ours(happened)) return;
    try {
      callers_.push_back(pick_up_(std::move(happened.caller)));
    } catch (const call_failed&) {
      return;
    } catch (const std::exception& error) {
      return warn("an RDMA client is hung up on", error.what());
    }
    if (callers_.size() <= max_callers) return;
    serve();
    for (; callers_.size() > max_callers; callers_.pop_front()) callers_.front()->shut();
  }

  receiver pick_up_;
  listener called_;
  std::uint16_t port_;
  std::vector<id_handle> ids_;
  std::deque<std::shared_ptr<line>> callers_;
};

/// The routing table chooses the port of a call, so this has them all open, whichever carry the traffic.
class switchboard {
 public:
  switchboard() : ports_(transport_context{}) { ports_.watch(manager_.descriptor()); }
  switchboard(const switchboard&) = delete;
  switchboard& operator=(const switchboard&) = delete;

  /// A client that is still waiting for its answer is rejected, and each answer gets a moment to arrive.
  ~switchboard() {
    for (const std::weak_ptr<doorman>& each : doors_) {
      if (const std::shared_ptr<doorman> door = each.lock()) door->shut();
    }
    for (const std::shared_ptr<line>& each : lines_) each->say(-1, {});
    const time_point limit = after(std::chrono::seconds(1));
    for (const std::shared_ptr<line>& each : lines_) {
      for (each->poll(); each->is_sending() && clock::now() < limit; each->poll()) ::sched_yield();
      each->shut();
    }
  }

  /// Readable when `service` has something to do.
  [[nodiscard]] int descriptor() const noexcept { return ports_.descriptor(); }

  [[nodiscard]] std::shared_ptr<doorman> listen(std::string_view host, std::uint16_t port,
                                                doorman::listener called) {
    auto opened = std::make_shared<doorman>(
        manager_, resolve(host, port), [this](id_handle caller) { return add(std::move(caller)); },
        std::move(called));
    std::erase_if(doors_, [](const std::weak_ptr<doorman>& each) { return each.expired(); });
    doors_.push_back(opened);
    return opened;
  }

  [[nodiscard]] call dial(std::string_view host, std::uint16_t port) {
    try {
      return call(add(resolve(host, port)));
    } catch (const std::system_error& error) {
      if (error.code() != errc::unreachable) throw;
      throw call_failed(error.what());  // A name may appear only once its server has started.
    }
  }

  /// Returns how many things happened.
  unsigned service() noexcept {
    // A line hears of a device's trouble through its completions, or from the connection manager.
    unsigned count = ports_.service([](std::size_t, device_event) {}) ? manager_.dispatch() : 0;
    for (const std::shared_ptr<line>& each : lines_) each->poll();
    for (const std::weak_ptr<doorman>& each : doors_) {
      if (const std::shared_ptr<doorman> door = each.lock()) count += door->serve();
    }
    std::erase_if(lines_, [](const std::shared_ptr<line>& each) { return each->is_shut(); });
    return count;
  }

 private:
  template <class Start>
    requires std::constructible_from<line, manager&, port_set&, Start>
  std::shared_ptr<line> add(Start start) {
    return lines_.emplace_back(std::make_shared<line>(manager_, ports_, std::move(start)));
  }

  port_set ports_;
  manager manager_;
  std::vector<std::shared_ptr<line>> lines_;
  std::vector<std::weak_ptr<doorman>> doors_;
};

}  // namespace ucxx::impl::verbs::cm
