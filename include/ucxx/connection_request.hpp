// A client that waits at a listener, to be accepted or rejected.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include <ucxx/base/replace.hpp>
#include <ucxx/endpoint.hpp>
#include <ucxx/proto/calls/caller.hpp>

namespace ucxx::inline v1 {

/// The last argument of `worker.connect(host, port)`.
struct client_options {
  /// Any number, for the server to tell its clients apart by.
  std::optional<std::uint64_t> client_id{};
  /// Until then the client tries again while nobody listens. Without one, it tries once.
  std::chrono::steady_clock::time_point deadline = std::chrono::steady_clock::time_point::max();
};

/// For use on its worker's thread. Dropping it unanswered rejects the client.
template <transport... Transports>
class basic_connection_request {
 public:
  basic_connection_request(impl::engine& worker, impl::caller&& line, impl::vector<std::byte>&& words)
      : engine_(worker),
        client_id_(impl::handshake::unpack({words.data(), words.size()}).client_id),
        origin_(line.origin()),
        line_(std::move(line)),
        words_(std::move(words)) {}
  basic_connection_request(basic_connection_request&& other) noexcept { swap(other); }
  basic_connection_request& operator=(basic_connection_request other) noexcept {
    swap(other);
    return *this;
  }
  ~basic_connection_request() { reject(); }

  [[nodiscard]] std::optional<std::uint64_t> client_id() const noexcept { return client_id_; }

  /// The client's IP address and port.
  [[nodiscard]] const std::string& origin() const noexcept { return origin_; }

  /// Does not block. The endpoint is paired with the one that the client's `connect` returns. Throws
  /// errc::invalid_argument if the request has been answered.
  basic_endpoint<Transports...> accept() {
    if (!line_) impl::raise(errc::invalid_argument, "the connection request has been answered");
    impl::endpoint_state& endpoint = line_.accept(*engine_, {words_.data(), words_.size()});
    line_ = {};
    return basic_endpoint<Transports...>({*engine_, endpoint});
  }

  /// The client's `connect` throws errc::rejected. It does nothing to a request that has been answered.
  void reject() noexcept {
    if (line_) line_.reject();
    line_ = {};
  }

 private:
  void swap(basic_connection_request& other) noexcept {
    impl::swap_values(engine_, other.engine_);
    impl::swap_values(client_id_, other.client_id_);
    impl::swap_values(origin_, other.origin_);
    impl::swap_values(line_, other.line_);
    impl::swap_values(words_, other.words_);
  }

  impl::engine_ref engine_;
  std::optional<std::uint64_t> client_id_;
  std::string origin_;
  impl::caller line_;
  impl::vector<std::byte> words_;
};

}  // namespace ucxx::inline v1
