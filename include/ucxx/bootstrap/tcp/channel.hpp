// A TCP connection of the rendezvous, which carries its messages.
#pragma once

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <ucxx/base/array.hpp>
#include <ucxx/base/clock.hpp>
#include <ucxx/base/descriptor.hpp>
#include <ucxx/base/fork_guard.hpp>
#include <ucxx/bootstrap/tcp/messages.hpp>

namespace ucxx::impl::tcp_meeting {

/// Sleeps until one of the descriptors is ready. False if the deadline comes first.
inline bool await_any(pollfd* watched, std::size_t count, time_point deadline) {
  for (;;) {
    const timespec longest = as_timespec(std::max(deadline - clock::now(), duration::zero()));
    const int ready = ::ppoll(watched, count, &longest, nullptr);
    if (ready >= 0) return ready > 0;
    if (errno != EINTR) raise_errno("ppoll");
  }
}

/// A socket that never blocks. A forked child does not keep it open.
class channel {
 public:
  channel() = default;
  explicit channel(descriptor socket) noexcept : socket_(std::move(socket)), guard_(socket_.get()) {
    set(IPPROTO_TCP, TCP_NODELAY, 1);
  }
  channel(channel&&) noexcept = default;
  /// By swapping, so that the old socket's guard goes before the socket does.
  channel& operator=(channel other) noexcept {
    swap_values(socket_, other.socket_);
    swap_values(guard_, other.guard_);
    swap_values(unread_, other.unread_);
    swap_values(ended_, other.ended_);
    return *this;
  }

  explicit operator bool() const noexcept { return static_cast<bool>(socket_); }
  [[nodiscard]] int fd() const noexcept { return socket_.get(); }

  void set(int level, int name, int value) const noexcept {
    ::setsockopt(fd(), level, name, &value, sizeof value);
  }

  [[nodiscard]] bool await(short events, time_point deadline) const {
    pollfd watched{fd(), events, 0};
    return await_any(&watched, 1, deadline);
  }

  /// Removes from `bytes` what the socket takes. If the far end has gone that is all, and a read tells.
  void send_some(std::string_view& bytes) const noexcept {
    const ssize_t sent = ::send(fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent >= 0)
      bytes.remove_prefix(static_cast<std::size_t>(sent));
    else if (errno != EAGAIN)
      bytes = {};
  }

  /// False if the deadline comes first.
  bool send(std::string_view bytes, time_point deadline) const {  // NOLINT(modernize-use-nodiscard)
    for (send_some(bytes); !bytes.empty(); send_some(bytes)) {
      if (!await(POLLOUT, deadline)) return false;
    }
    return true;
  }

  /// Adds what has come to `unread`, until that holds `limit` bytes.
  void receive(std::size_t limit = SIZE_MAX) {
    array<char, 16384> chunk;  // NOLINT(*-member-init): recv fills it
    while (!ended_ && unread_.size() < limit) {
      const ssize_t got = ::recv(fd(), chunk.data(), std::min(chunk.size(), limit - unread_.size()), 0);
      if (got < 0 && errno == EAGAIN) return;
      ended_ = got <= 0;
      if (!ended_) unread_.append(chunk.data(), static_cast<std::size_t>(got));
    }
  }

  /// Whether nothing more will come. Messages may still be unread.
  [[nodiscard]] bool ended() const noexcept { return ended_; }
  [[nodiscard]] std::string_view unread() const noexcept { return unread_; }
  void skip(std::size_t size) { unread_.erase(0, size); }

  /// The next message, if all of it has come.
  std::optional<message> take() {
    if (unread_.size() < header_size) return std::nullopt;
    std::string_view rest = unread().substr(1);
    const std::uint64_t size = *decode<std::uint64_t>(rest);
    if (rest.size() < size) return std::nullopt;
    message next{static_cast<kind>(unread_[0]), std::string(rest.substr(0, size))};
    skip(header_size + size);
    return next;
  }

 private:
  descriptor socket_;
  fork_guard guard_;
  std::string unread_;
  bool ended_ = false;
};

}  // namespace ucxx::impl::tcp_meeting
