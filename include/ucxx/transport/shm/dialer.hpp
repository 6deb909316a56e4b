// Reaches another worker's listener without blocking, and without that worker having to make a call.
#pragma once

#include <string_view>

#include <ucxx/base/inlining.hpp>
#include <ucxx/transport/shm/connection.hpp>
#include <ucxx/transport/shm/socket.hpp>

namespace ucxx::impl::shm {

class dialer {
 public:
  static constexpr std::string_view another_user = "it runs as another user";

  dialer() = default;
  dialer(connection& link, descriptor file, worker_id to, const hello& greeting) noexcept
      : link_(&link), file_(std::move(file)), to_(to), greeting_(greeting) {}

  /// True once it is through. If not, and with no refusal, the listener's backlog is full, or the kernel's
  /// count of descriptors in flight.
  bool advance() noexcept {
    if (!refusal_.empty()) return false;
    if (!connected_) {
      const socket_name name(to_);
      if (::connect(link_->socket().get(), name.get(), name.size()) != 0) return setback();
      connected_ = true;
    }
    // Anyone can take over the name of a worker that has gone, and must not be given its token.
    peer_ = credentials_of(link_->socket());
    if (peer_.uid != ::geteuid()) return refuse(another_user);
    return hello_packet(greeting_).send(link_->socket(), file_) || setback();
  }

  bool refuse(std::string_view reason) noexcept {
    refusal_ = reason;
    return false;
  }

  [[nodiscard]] UCXX_TRIVIAL connection& link() const noexcept { return *link_; }
  [[nodiscard]] UCXX_TRIVIAL pid_t peer_pid() const noexcept { return peer_.pid; }
  [[nodiscard]] UCXX_TRIVIAL std::string_view refusal() const noexcept { return refusal_; }

 private:
  bool setback() noexcept {
    if (errno == EAGAIN || errno == ETOOMANYREFS || errno == ENOBUFS || errno == ENOMEM) return false;
    return refuse("it refused the connection: its worker or its process has ended");
  }

  connection* link_ = nullptr;
  descriptor file_;
  worker_id to_{};
  hello greeting_;
  ucred peer_{};
  bool connected_ = false;
  std::string_view refusal_;
};

}  // namespace ucxx::impl::shm
