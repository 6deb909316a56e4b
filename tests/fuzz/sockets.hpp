// Plain sockets, with which the fuzzer stands at the far end of a worker's TCP connections.
#pragma once

#include <net/if.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <fstream>

#include <ucxx/base/descriptor.hpp>

#include "fuzz/input.hpp"

namespace fuzz {

/// Moves this process to a network of its own, which has only loopback. A worker dials the addresses that its
/// peers give it, and those that the fuzzer makes up must lead nowhere. It also lets the ports be fixed.
inline bool enter_private_network() {
  if (::unshare(CLONE_NEWNET) != 0) {
    const uid_t user = ::geteuid();
    const gid_t group = ::getegid();
    if (::unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0) return false;
    std::ofstream("/proc/self/setgroups") << "deny";
    std::ofstream("/proc/self/uid_map") << user << ' ' << user << " 1";
    std::ofstream("/proc/self/gid_map") << group << ' ' << group << " 1";
  }
  const ucxx::impl::descriptor control(::socket(AF_INET, SOCK_DGRAM, 0), "socket");
  ifreq loopback{};
  std::memcpy(loopback.ifr_name, "lo", 3);
  loopback.ifr_flags = IFF_UP;
  return ::ioctl(control.get(), SIOCSIFFLAGS, &loopback) == 0;
}

/// Over loopback, what it writes has arrived when the call returns. An empty one does nothing.
class line {
 public:
  line() = default;

  static line listen(std::uint16_t port) {
    line made(::socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0));
    made.set(SOL_SOCKET, SO_REUSEADDR, 1);
    require(made.at(port, ::bind) && ::listen(made.socket_.get(), 8) == 0, "the fuzzer cannot listen");
    return made;
  }

  static line dial(std::uint16_t port) {
    line made(::socket(AF_INET, SOCK_STREAM, 0));
    require(made.at(port, ::connect), "the worker's port is closed");
    return made;
  }

  /// Empty if nobody calls.
  [[nodiscard]] line accept() const {
    const int accepted = ::accept(socket_.get(), nullptr, nullptr);
    return accepted < 0 ? line() : line(accepted);
  }

  explicit operator bool() const noexcept { return static_cast<bool>(socket_); }

  void write(ucxx::const_bytes data) const noexcept {
    ::send(socket_.get(), data.data(), data.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  }

  void read_into(bytes& held) const {
    static std::array<std::byte, 65536> space;
    const ssize_t size = ::recv(socket_.get(), space.data(), space.size(), MSG_DONTWAIT);
    if (size > 0) held.insert(held.end(), space.begin(), space.begin() + size);
  }

  void stop_writing() const noexcept { ::shutdown(socket_.get(), SHUT_WR); }

 private:
  explicit line(int opened) : socket_(opened, "socket") {
    set(IPPROTO_TCP, TCP_NODELAY, 1);
    set(SOL_SOCKET, SO_LINGER, linger{1, 0});  // Closing resets it, and leaves no port in TIME_WAIT.
  }

  template <class Value>
  void set(int level, int option, Value value) const noexcept {
    ::setsockopt(socket_.get(), level, option, &value, sizeof value);
  }

  bool at(std::uint16_t port, int (*call)(int, const sockaddr*, socklen_t)) const noexcept {
    const sockaddr_in place{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
    return call(socket_.get(), reinterpret_cast<const sockaddr*>(&place), sizeof place) == 0;
  }

  ucxx::impl::descriptor socket_;
};

}  // namespace fuzz
