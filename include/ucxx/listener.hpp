// A server's port, at which clients ask to connect.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include <ucxx/base/replace.hpp>
#include <ucxx/connection_request.hpp>
#include <ucxx/impl/reception.hpp>

namespace ucxx::inline v1 {

/// From worker::listen, for use on that worker's thread. Destroying it closes the port, and leaves the
/// accepted endpoints alone. A moved-from listener can only be destroyed or assigned to.
template <transport... Transports>
class basic_listener {
 public:
  using connection_request = basic_connection_request<Transports...>;

  basic_listener(impl::engine& worker, std::string_view host, std::uint16_t port) {
    impl::with_exchange<Transports...>(worker, [&]<class T>(const impl::exchange<T>& over) {
      desk_ = new impl::reception_on<T, connection_request>(worker, over, host, port);
    });
  }
  basic_listener(basic_listener&& other) noexcept : desk_(impl::replace(other.desk_, nullptr)) {}
  basic_listener& operator=(basic_listener other) noexcept {
    impl::swap_values(desk_, other.desk_);
    return *this;
  }
  ~basic_listener() {
    if (desk_ != nullptr) desk_->dismiss();
  }

  /// The one that the system chose, if 0 was asked for.
  [[nodiscard]] std::uint16_t port() const noexcept { return desk_->port(); }

  /// Makes progress until a client calls. Empty if the deadline comes first; one in the past only looks.
  [[nodiscard]] std::optional<connection_request> next(
      std::chrono::steady_clock::time_point deadline = impl::never) {
    reception& desk = *desk_;
    if (desk.owner->in_callback) impl::raise(errc::wait_in_callback, "waiting for a client");
    const typename reception::hold kept(desk);
    std::optional<connection_request> found;
    impl::drive<impl::callbacks::run>(
        *desk.owner, [&] { return desk.is_closed() || (found = desk.take()).has_value(); }, deadline);
    if (desk.is_closed()) impl::raise(errc::closed, "waiting for a client");
    return found;
  }

  /// Waits for the next client, and accepts it. Throws errc::timed_out.
  [[nodiscard]] basic_endpoint<Transports...> accept(
      std::chrono::steady_clock::time_point deadline = impl::never) {
    std::optional<connection_request> request = next(deadline);
    if (!request) impl::raise(errc::timed_out, "no client has called");
    return request->accept();
  }

  /// Sets or replaces the callback for each client, those that wait already included. It accepts or rejects
  /// the request, or moves it away to answer later.
  template <std::invocable<connection_request&> Handler>
  void on_request(Handler handler) {
    desk_->set_handler(std::move(handler));
  }

 private:
  using reception = impl::reception<connection_request>;

  reception* desk_ = nullptr;
};

}  // namespace ucxx::inline v1
