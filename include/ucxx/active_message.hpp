// An active message, as its handler gets it.
#pragma once

#include <concepts>
#include <utility>

#include <ucxx/base/replace.hpp>
#include <ucxx/endpoint.hpp>

namespace ucxx::inline v1 {

/// Its bytes last as long as it does. That is until the handler returns, unless the handler keeps it.
template <transport... Transports>
class basic_active_message {
 public:
  basic_active_message(impl::engine& worker, impl::am_arrival& arrival) noexcept
      : engine_(worker), arrival_(&arrival) {}
  basic_active_message(basic_active_message&& other) noexcept
      : engine_(std::move(other.engine_)), arrival_(impl::replace(other.arrival_, nullptr)) {}
  basic_active_message& operator=(basic_active_message other) noexcept {
    impl::swap_values(engine_, other.engine_);
    impl::swap_values(arrival_, other.arrival_);
    return *this;
  }
  UCXX_FAST_PATH ~basic_active_message() {
    if (arrival_ != nullptr) service().discard(*arrival_);
  }

  [[nodiscard]] am_id id() const noexcept { return am_id{arrival_->id}; }
  [[nodiscard]] worker_id source() const noexcept { return arrival_->origin->remote.id; }
  [[nodiscard]] const_bytes header() const noexcept { return arrival_->header(); }

  /// Of the data, in bytes.
  [[nodiscard]] std::size_t size() const noexcept { return arrival_->pending.size; }

  /// False while the data is still at its sender, as it is large or this worker has no room for it.
  [[nodiscard]] bool has_data() const noexcept { return arrival_->has_data(); }

  /// Aligned to 16 bytes. Unless `has_data`, this blocks while it fetches the data, and throws
  /// std::system_error if that fails; `receive` does neither, and saves a copy.
  [[nodiscard]] const_bytes data() const {
    if (!has_data()) [[unlikely]]
      service().fetch(*arrival_);
    return arrival_->data();
  }

  /// Brings the data into the caller's buffer. The request does not need the message.
  template <receivable Buffer = mutable_bytes>
  request receive(Buffer&& buffer, const options& chosen = {}) const noexcept {
    return impl::request_access::of(
        *engine_,
        service().receive(*arrival_, impl::to_payload<impl::direction::in>(std::forward<Buffer>(buffer)),
                          chosen));
  }

  /// An endpoint to the sender. If that asked with `options::reply`, it is the one paired with the sender's,
  /// unless that had been closed here when the message arrived.
  [[nodiscard]] basic_endpoint<Transports...> reply() const noexcept {
    return basic_endpoint<Transports...>({*engine_, engine_->peers.for_replies(*arrival_->origin)});
  }

  /// Moves the message out of the handler's hands, to be read or received later.
  [[nodiscard]] basic_active_message keep() noexcept { return std::move(*this); }

 private:
  [[nodiscard]] impl::am_service& service() const noexcept { return engine_->use<impl::am_service>(); }

  impl::engine_ref engine_;
  impl::am_arrival* arrival_;
};

}  // namespace ucxx::inline v1

namespace ucxx::impl {

template <class Message, std::invocable<Message&> Function>
class am_handler_of final : public am_handler {
 public:
  explicit am_handler_of(Function&& function) : function_(std::move(function)) {}

  void call(engine& owner, am_arrival& arrival) override {
    Message message(owner, arrival);
    function_(message);
  }

 private:
  Function function_;
};

}  // namespace ucxx::impl
