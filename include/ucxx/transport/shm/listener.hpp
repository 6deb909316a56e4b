// Lets in the dialers that run as the same user and quote the worker's token.
#pragma once

#include <cstring>

#include <ucxx/base/clock.hpp>
#include <ucxx/base/concepts.hpp>
#include <ucxx/base/fork_guard.hpp>
#include <ucxx/base/inlining.hpp>
#include <ucxx/base/mapping.hpp>
#include <ucxx/base/replace.hpp>
#include <ucxx/base/text.hpp>
#include <ucxx/base/vector.hpp>
#include <ucxx/transport/shm/ring_file.hpp>
#include <ucxx/transport/shm/socket.hpp>

namespace ucxx::impl::shm {

class listener {
 public:
  struct caller {
    descriptor socket;
    pid_t pid = 0;
    time_point give_up;
  };

  listener(worker_id worker, const admission_token& token) : socket_(listen_as(worker)), token_(token) {}

  [[nodiscard]] UCXX_TRIVIAL const descriptor& socket() const noexcept { return socket_; }

  /// Whether a caller waits because this process lacks the resources.
  [[nodiscard]] UCXX_TRIVIAL bool is_starved() const noexcept { return starved_; }
  /// Whether `admit` must be called again although the socket reports nothing new.
  [[nodiscard]] UCXX_TRIVIAL bool unfinished() const noexcept { return starved_ || !callers_.empty(); }

  /// Calls `welcome(caller, file, id)` for each caller whose hello is in order. When resources run out the
  /// caller stays queued, because it may have written messages that it counts as sent.
  template <callable<caller&, const descriptor&, worker_id> Welcome>
  void admit(Welcome welcome) noexcept {
    try {
      do {
        for (std::size_t index = 0; index < callers_.size();) {
          if (hear(callers_[index], welcome)) {
            callers_.erase(index);
          } else {
            ++index;
          }
        }
      } while (accept_one());
      starved_ = false;
    } catch (const std::exception& error) {
      if (!impl::replace(starved_, true)) warn("a shared-memory peer waits to be accepted", error.what());
    }
  }

 private:
  static constexpr duration hello_timeout = std::chrono::seconds(30);

  bool accept_one() {
    // Asking first keeps a shortage from counting while nobody calls.
    if (pollfd calls{socket_.get(), POLLIN, 0}; !any_ready(&calls, 1)) return false;
    callers_.make_room();
    const int accepted = ::accept4(socket_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (accepted < 0 && errno == EAGAIN) return false;
    descriptor socket(accepted, "accept");
    const ucred peer = credentials_of(socket);
    if (peer.uid == ::geteuid()) callers_.push_back({std::move(socket), peer.pid, after(hello_timeout)});
    return true;
  }

  /// Returns whether the caller is dealt with, one way or the other.
  template <callable<caller&, const descriptor&, worker_id> Welcome>
  bool hear(caller& from, Welcome& welcome) {
    hello_packet packet;
    descriptor file;
    const ssize_t size = packet.peek(from.socket, file);
    if (size < 0 && errno == EAGAIN) return clock::now() > from.give_up;
    if (size != sizeof(hello) || !is_invited(packet.content())) return true;
    if (!file && packet.file_was_withheld()) raise(errc::out_of_resources, "recvmsg");
    if (sealed_size(file) >= sizeof(ring_pair)) welcome(from, file, packet.content().from);
    return true;
  }

  [[nodiscard]] bool is_invited(const hello& greeting) const noexcept {
    return greeting.magic == hello::expected_magic && same_token(greeting.token, token_);
  }

  descriptor socket_;
  fork_guard guard_{socket_.get()};
  admission_token token_;
  vector<caller> callers_;
  bool starved_ = false;
};

}  // namespace ucxx::impl::shm
