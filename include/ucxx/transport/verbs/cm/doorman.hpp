// A listener on librdmacm.
#pragma once

#include <deque>
#include <functional>

#include <ucxx/transport/verbs/cm/call.hpp>

namespace ucxx::impl::verbs::cm {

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

}  // namespace ucxx::impl::verbs::cm
