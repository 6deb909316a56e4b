// What all the sockets of one worker share: an Asio context, and the one descriptor that the worker sleeps
// on.
#pragma once

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <utility>
#include <vector>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>

#include <ucxx/base/clock.hpp>
#include <ucxx/base/error.hpp>
#include <ucxx/base/poller.hpp>
#include <ucxx/transport/types.hpp>

namespace ucxx::impl::tcp {

namespace asio = boost::asio;
using ip_address = asio::ip::address;
using ip_endpoint = asio::ip::tcp::endpoint;
using asio_error = boost::system::error_code;

/// Asio's own exception is no std::system_error.
inline void check(const asio_error& error, const char* call) {
  if (!error) return;
  errno = error.value();
  raise_errno(call);
}

/// Whoever wants to know that a socket is ready. The call may be spurious.
class watcher {
 public:
  /// Returns how much happened.
  virtual unsigned ready(transport_events& events) noexcept = 0;

 protected:
  ~watcher() = default;
};

/// The context is never run: Asio does not give out its reactor's descriptor, so readiness comes from a
/// poller of our own, and every call on a socket is a synchronous one that does not block.
class hub {
 public:
  explicit hub(duration silence_limit) : patience(silence_limit) {
    try {
      const asio::ip::tcp::socket first(io);  // Makes the reactor, which takes descriptors.
    } catch (const boost::system::system_error& error) {
      check(error.code(), "Asio's reactor");
    }
  }

  asio::io_context io{BOOST_ASIO_CONCURRENCY_HINT_UNSAFE};
  duration patience;  ///< How long the far end of a socket may stay silent when it owes an answer.

  [[nodiscard]] int descriptor() const noexcept { return poller_.fd(); }

  /// Replaces any earlier watch of that descriptor. Without a watcher, readiness only ends a sleep.
  void watch(int fd, std::uint32_t interest, watcher* told) {
    const auto index = static_cast<std::size_t>(fd);
    if (index >= watchers_.size()) watchers_.resize(index + 1);
    poller_.forget(fd);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a number, because one watcher may close another's socket
    poller_.watch(fd, interest, reinterpret_cast<void*>(index));
    watchers_[index] = told;
  }

  void forget(int fd) noexcept {
    poller_.forget(fd);
    if (static_cast<std::size_t>(fd) < watchers_.size()) watchers_[static_cast<std::size_t>(fd)] = nullptr;
  }

  unsigned dispatch(transport_events& events) noexcept {
    std::array<epoll_event, 256> space;  // NOLINT(*-member-init): the kernel fills it
    unsigned count = 0;
    for (const epoll_event& event : poller_.ready(space)) {
      watcher* told = watchers_[reinterpret_cast<std::size_t>(event.data.ptr)];
      count += told != nullptr ? told->ready(events) : 1;
    }
    return count;
  }

 private:
  poller poller_;
  std::vector<watcher*> watchers_;  ///< By descriptor.
};

}  // namespace ucxx::impl::tcp
