// An Asio socket that never blocks, and that neither an exec nor a fork hands on.
#pragma once

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>

#include <sys/eventfd.h>
#include <climits>
#include <memory>
#include <string>

#include <ucxx/base/fork_guard.hpp>
#include <ucxx/base/text.hpp>
#include <ucxx/transport/tcp/hub.hpp>

namespace ucxx::impl::tcp {

inline std::string text_of(const ip_endpoint& place) {
  return text(place.address().is_v6() ? "[%s]:%u" : "%s:%u", place.address().to_string().c_str(),
              place.port());
}

class socket {
 public:
  /// What a read or a write came to. Having to wait is no error, but a size of 0.
  struct moved {
    std::size_t size = 0;
    asio_error error;
  };

  socket() = default;

  socket(const std::shared_ptr<hub>& owner, asio::ip::tcp protocol)
      : socket(owner, protocol,
               descriptor(::socket(protocol.family(), SOCK_STREAM | SOCK_CLOEXEC, 0), "socket")) {}

  explicit operator bool() const noexcept { return open_ != nullptr; }

  void refuse_ipv4() const noexcept { set(IPPROTO_IPV6, IPV6_V6ONLY, 1); }

  /// Starts listening. A restarted server gets its port back at once.
  void listen(const ip_endpoint& at) {
    asio_error error;
    set(SOL_SOCKET, SO_REUSEADDR, 1);
    check(stream().bind(at, error), ("bind " + text_of(at)).c_str());
    // The kernel keeps a caller until it has said something, so a silent one costs no descriptor.
    set(IPPROTO_TCP, TCP_DEFER_ACCEPT, whole_seconds(open_->owner->patience));
    if (::listen(fd(), INT_MAX) != 0) raise_errno("listen");
  }

  /// Empty if nobody waits. Throws if this process lacks the resources, and the caller then stays queued.
  [[nodiscard]] socket accept() const {
    if (!open_->accepted) {
      // Asking first keeps a shortage from counting while nobody calls.
      if (state(POLLIN) == 0) return {};
      const int accepted = ::accept4(fd(), nullptr, nullptr, SOCK_CLOEXEC);
      if (accepted < 0 && errno == EAGAIN) return {};
      open_->accepted = descriptor(accepted, "accept");
    }
    open_->accepted_guard = {};  // It must go before the constructor closes that number.
    try {
      return {open_->owner, local().protocol(), std::move(open_->accepted)};
    } catch (...) {
      if (open_->accepted) open_->accepted_guard = fork_guard(open_->accepted.get());
      throw;
    }
  }

  /// Asio's own `connect` would wait for the outcome.
  [[nodiscard]] asio_error start_connect(const ip_endpoint& to) const noexcept {
    const bool started =
        ::connect(fd(), to.data(), static_cast<socklen_t>(to.size())) == 0 || errno == EINPROGRESS;
    return started ? asio_error() : asio_error(errno, boost::system::system_category());
  }

  /// Which of these poll(2) events hold now.
  [[nodiscard]] int state(short wanted) const noexcept {
    pollfd entry{fd(), wanted, 0};
    return ::poll(&entry, 1, 0) > 0 ? entry.revents : 0;
  }

  [[nodiscard]] bool hung_up() const noexcept { return state(POLLRDHUP) != 0; }

  [[nodiscard]] asio_error take_error() const noexcept {
    return {get<int>(SOL_SOCKET, SO_ERROR), boost::system::system_category()};
  }

  /// For a socket that is to carry frames.
  void tune() const noexcept {
    constexpr int tcp_rto_max_ms = 44;  // From Linux 6.15. It keeps the probes of a full window frequent.
    const int probe_interval = whole_seconds(open_->owner->patience / 8);
    set(IPPROTO_TCP, TCP_NODELAY, 1);
    // Loopback has no congestion, and an algorithm that paces for it costs a sixth of the bandwidth.
    if (local().address().is_loopback()) ::setsockopt(fd(), IPPROTO_TCP, TCP_CONGESTION, "reno", 4);
    set(SOL_SOCKET, SO_KEEPALIVE, 1);
    set(IPPROTO_TCP, TCP_KEEPIDLE, whole_seconds(open_->owner->patience / 4));
    set(IPPROTO_TCP, TCP_KEEPINTVL, probe_interval);
    set(IPPROTO_TCP, tcp_rto_max_ms, 1000 * std::min(probe_interval, 120));
  }

  template <class Buffers>
    requires asio::is_mutable_buffer_sequence<Buffers>::value
  moved read(const Buffers& into, asio::socket_base::message_flags flags = 0) noexcept {
    moved result;
    result.size = stream().receive(into, flags, result.error);
    if (result.error.value() == EAGAIN) result.error.clear();
    return result;
  }

  template <class Buffers>
    requires asio::is_const_buffer_sequence<Buffers>::value
  moved write(const Buffers& from, asio::socket_base::message_flags flags = 0) noexcept {
    moved result;
    result.size = stream().send(from, flags, result.error);
    if (result.error.value() == EAGAIN) result.error.clear();
    // It is a read that reports a loss, after all that has come, and some errors leave reading unharmed.
    if (result.error) ::shutdown(fd(), SHUT_RDWR);
    return result;
  }

  /// Copies what has come into `space`, and leaves it to be read.
  moved peek(mutable_bytes space) noexcept {
    return read(asio::buffer(space.data(), space.size()), asio::socket_base::message_peek);
  }

  /// Sends the part of a packet that a write with MSG_MORE has left waiting.
  void push() const noexcept { set(IPPROTO_TCP, TCP_NODELAY, 1); }

  void skip(std::size_t size) const noexcept { ::recv(fd(), nullptr, size, MSG_TRUNC); }

  void stop_writing() noexcept {
    asio_error ignored;  // A connection that is already gone needs no notice.
    stream().shutdown(asio::socket_base::shutdown_send, ignored);  // NOLINT(bugprone-unused-return-value)
  }

  /// Sends the acknowledgement that the kernel may be holding back.
  void acknowledge() const noexcept { set(IPPROTO_TCP, TCP_QUICKACK, 1); }

  /// Bytes written that the far host has not acknowledged.
  [[nodiscard]] std::size_t unacknowledged() const noexcept {
    int size = 0;
    ::ioctl(fd(), SIOCOUTQ, &size);
    return static_cast<std::size_t>(size);
  }

  /// For how long the far host has said nothing, if it owes an answer; else zero. Its kernel answers however
  /// busy the process is. TCP_USER_TIMEOUT would not do: it also ends a connection that is merely unread.
  [[nodiscard]] duration silence() const noexcept {
    const auto info = get<tcp_info>(IPPROTO_TCP, TCP_INFO);
    // The probes of a full window can be minutes apart, and one of them can simply be lost.
    const bool owed = info.tcpi_retransmits != 0 || info.tcpi_probes > (unacknowledged() != 0 ? 1 : 0);
    return std::chrono::milliseconds(owed ? std::min(info.tcpi_last_ack_recv, info.tcpi_last_data_recv) : 0);
  }

  [[nodiscard]] ip_endpoint local() const noexcept {
    asio_error ignored;
    return unmapped(open_->stream.local_endpoint(ignored));
  }

  /// Unspecified if the connection is gone.
  [[nodiscard]] ip_endpoint remote() const noexcept {
    asio_error ignored;
    return unmapped(open_->stream.remote_endpoint(ignored));
  }

  /// `interest` is a set of epoll events; 0 ends the watch.
  void watch(std::uint32_t interest, watcher* told) const {
    interest != 0 ? open_->owner->watch(fd(), interest, told) : open_->owner->forget(fd());
  }

 private:
  /// It shares the hub, as a listener may outlive its worker.
  struct open_socket {
    explicit open_socket(const std::shared_ptr<hub>& shared) : owner(shared), stream(shared->io) {}
    open_socket(const open_socket&) = delete;
    open_socket& operator=(const open_socket&) = delete;
    ~open_socket() {
      if (stream.is_open()) owner->forget(stream.native_handle());
    }

    std::shared_ptr<hub> owner;
    asio::ip::tcp::socket stream;
    fork_guard guard;
    descriptor accepted;  ///< A caller for whose socket there has been no memory yet.
    fork_guard accepted_guard;
  };

  /// Asio cannot open a socket with SOCK_CLOEXEC, so it is given one. If this throws, `file` keeps it.
  ///
  /// Asio adds whatever it is given to its reactor, which is never run, yet would be told of every packet. So
  /// it gets a stand-in, and the socket then takes over that number.
  socket(const std::shared_ptr<hub>& owner, asio::ip::tcp protocol, descriptor&& file)
      : open_(std::make_unique<open_socket>(owner)) {
    asio_error error;
    descriptor stand_in(::eventfd(0, EFD_CLOEXEC), "eventfd");
    check(stream().assign(protocol, stand_in.get(), error), "epoll_ctl");
    open_->guard = fork_guard(stand_in.release());
    if (::dup3(file.get(), fd(), O_CLOEXEC) < 0) raise_errno("dup3");
    file = {};
    check(stream().non_blocking(true, error), "ioctl");
  }

  /// An IPv6 listener also takes IPv4 callers.
  static ip_endpoint unmapped(const ip_endpoint& place) noexcept {
    if (place.address().is_v4() || !place.address().to_v6().is_v4_mapped()) return place;
    return {asio::ip::make_address_v4(asio::ip::v4_mapped, place.address().to_v6()), place.port()};
  }

  static int whole_seconds(duration span) noexcept {
    constexpr std::int64_t longest = 32767;  // That the keepalive options take.
    return static_cast<int>(std::clamp<std::int64_t>(span / std::chrono::seconds(1), 1, longest));
  }

  [[nodiscard]] asio::ip::tcp::socket& stream() const noexcept { return open_->stream; }
  [[nodiscard]] int fd() const noexcept { return stream().native_handle(); }

  void set(int level, int name, int value) const noexcept {
    ::setsockopt(fd(), level, name, &value, sizeof value);
  }

  template <class T>
    requires std::is_trivial_v<T>
  [[nodiscard]] T get(int level, int name) const noexcept {
    T value{};
    socklen_t size = sizeof value;
    ::getsockopt(fd(), level, name, &value, &size);
    return value;
  }

  std::unique_ptr<open_socket> open_;
};

}  // namespace ucxx::impl::tcp
