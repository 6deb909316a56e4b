// The abstract Unix socket beside each pair of rings: it carries the hello, the doorbell and the hang-up.
#pragma once

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>

#include <ucxx/address/attributes.hpp>
#include <ucxx/base/array.hpp>
#include <ucxx/base/descriptor.hpp>
#include <ucxx/base/inlining.hpp>

namespace ucxx::impl::shm {

/// The dialer's first packet, sent with the file that holds the rings. Later releases may append to it.
struct hello {
  static constexpr std::uint32_t expected_magic = 0x6d687375;  // "ushm"

  std::uint32_t magic = expected_magic;
  std::uint32_t version = 1;
  worker_id from{};
  admission_token token{};
};

static_assert(sizeof(hello) == 32);

class socket_name {
 public:
  explicit socket_name(worker_id worker) noexcept {
    address_.sun_family = AF_UNIX;
    // The leading zero byte makes the name abstract: it has no file, and goes when the socket does.
    const int length = std::snprintf(&address_.sun_path[1], sizeof address_.sun_path - 1, "ucxx-shm-%016lx",
                                     static_cast<std::uint64_t>(worker));
    size_ = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1) + static_cast<socklen_t>(length);
  }

  [[nodiscard]] const sockaddr* get() const noexcept { return reinterpret_cast<const sockaddr*>(&address_); }
  [[nodiscard]] UCXX_TRIVIAL socklen_t size() const noexcept { return size_; }

 private:
  sockaddr_un address_{};
  socklen_t size_ = 0;
};

inline descriptor open_socket() {
  return {::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "socket"};
}

inline descriptor listen_as(worker_id worker) {
  descriptor socket = open_socket();
  const socket_name name(worker);
  if (::bind(socket.get(), name.get(), name.size()) != 0) raise_errno("bind");
  if (::listen(socket.get(), SOMAXCONN) != 0) raise_errno("listen");
  return socket;
}

/// The kernel's word on who is at the other end. The pid is 0 if it lies outside our PID namespace.
inline ucred credentials_of(const descriptor& socket) noexcept {
  ucred peer{.pid = 0, .uid = static_cast<uid_t>(-1), .gid = static_cast<gid_t>(-1)};  // nobody, if it fails
  socklen_t size = sizeof peer;
  ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer;
}

/// A hello with room for one descriptor, in the shape that sendmsg and recvmsg take.
class hello_packet {
 public:
  explicit hello_packet(const hello& content = {}) noexcept : content_(content) {
    message_.msg_iov = &piece_;
    message_.msg_iovlen = 1;
    message_.msg_control = control_.data();
    message_.msg_controllen = CMSG_LEN(sizeof(int));
  }
  hello_packet(const hello_packet&) = delete;
  hello_packet& operator=(const hello_packet&) = delete;
  ~hello_packet() = default;

  /// On failure errno says why.
  bool send(const descriptor& socket, const descriptor& file) noexcept {
    const int fd = file.get();
    header().cmsg_len = CMSG_LEN(sizeof fd);
    header().cmsg_level = SOL_SOCKET;
    header().cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(&header()), &fd, sizeof fd);
    return ::sendmsg(socket.get(), &message_, MSG_NOSIGNAL) >= 0;
  }

  /// Returns what recvmsg does. The packet stays queued, so its file survives our having no descriptor free.
  ssize_t peek(const descriptor& socket, descriptor& file) noexcept {
    const ssize_t size = ::recvmsg(socket.get(), &message_, MSG_PEEK | MSG_CMSG_CLOEXEC);
    if (size > 0 && message_.msg_controllen >= CMSG_LEN(sizeof(int)) && header().cmsg_type == SCM_RIGHTS) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(&header()), sizeof fd);
      file = descriptor(fd);
    }
    return size;
  }

  [[nodiscard]] bool file_was_withheld() const noexcept { return (message_.msg_flags & MSG_CTRUNC) != 0; }
  [[nodiscard]] UCXX_TRIVIAL const hello& content() const noexcept { return content_; }

 private:
  UCXX_TRIVIAL cmsghdr& header() noexcept { return *reinterpret_cast<cmsghdr*>(control_.data()); }

  hello content_;
  iovec piece_{&content_, sizeof content_};
  alignas(cmsghdr) array<std::byte, CMSG_SPACE(sizeof(int))> control_{};
  msghdr message_{};
};

inline bool any_ready(pollfd* watched, nfds_t size) noexcept {
  int count = 0;
  // A signal interrupts even a poll that does not wait.
  while ((count = ::poll(watched, size, 0)) < 0 && errno == EINTR) {
  }
  return count != 0;
}

/// A failure needs no handling: either earlier rings are still unread, or the peer is gone.
[[gnu::noinline]] inline void ring_doorbell(const descriptor& socket) noexcept {
  const char ring = 0;
  ::send(socket.get(), &ring, 1, MSG_NOSIGNAL);
}

/// Discards one packet. The socket stays readable if there are more.
inline void discard_packet(const descriptor& socket) noexcept {
  char ring = 0;
  ::recv(socket.get(), &ring, 1, 0);
}

}  // namespace ucxx::impl::shm
