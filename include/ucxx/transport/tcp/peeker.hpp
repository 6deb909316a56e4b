// How a socket is read. In a long exchange of short messages and replies on loopback, the bytes may be only
// peeked at, and taken out in batches. The kernel then joins each packet to the one that is still there, and
// frees it on the sender's core, so fewer cache lines pass between the two.
#pragma once

#include <cstdint>
#include <utility>

#include <ucxx/transport/tcp/peek_gauge.hpp>
#include <ucxx/transport/tcp/socket.hpp>

namespace ucxx::impl::tcp {

/// Closing a socket that holds bytes drops those that it has yet to send, and a process may exit at any time.
/// So bytes stay only while each write is one short reply, which loopback delivers within the call.
class peeker {
 public:
  /// The kernel joins 17 packets at most.
  static constexpr unsigned batch = 16;
  /// The most bytes in one read or write of such an exchange. Longer packets gain less than they cost.
  static constexpr std::size_t max_turn = 256;
  /// After this many empty reads the exchange is over. The bytes left might even keep the next ones out.
  static constexpr unsigned max_silence = 256;

  /// The socket may be replaced, or be none yet.
  explicit peeker(socket& line) noexcept : line_(line) {}
  peeker(const peeker&) = delete;
  peeker& operator=(const peeker&) = delete;
  ~peeker() { stop(); }

  /// For a socket that is to carry frames. Without this call it is never peeked at.
  void allow() noexcept { allowed_ = line_.is_loopback() && line_.make_peeks_advance(); }

  template <class Buffers>
    requires asio::is_mutable_buffer_sequence<Buffers>::value
  socket::moved read(const Buffers& into) noexcept {
    const socket::moved got = line_.read(into, peeks_ ? asio::socket_base::message_peek : 0);
    if (got.size == 0) {
      if (++silence_ == max_silence) stop();
      return got;
    }
    silence_ = 0;
    if (peeks_) seen_ += got.size;
    if (std::exchange(owes_reply_, true) || got.size > max_turn) stop();
    return got;
  }

  /// Writing has got that far in the stream. A socket that epoll watches must keep no bytes, or it would
  /// always be ready.
  void note_written(std::uint64_t position, bool is_watched) noexcept {
    const std::uint64_t size = position - std::exchange(written_, position);
    if (size == 0) return;
    if (!std::exchange(owes_reply_, false) || size > max_turn || is_watched || !allowed_) return stop();
    if (++replies_ == batch) end_batch(size);
  }

  /// Takes out what has been seen, and reads as usual until there have been further batches of replies.
  void stop() noexcept {
    clear();
    began_ = {};
  }

 private:
  void clear() noexcept {
    if (seen_ != 0) line_.skip(std::exchange(seen_, 0));
    peeks_ = false;
    replies_ = 0;
  }

  void end_batch(std::uint64_t last_reply) noexcept {
    clear();
    const time_point now = clock::now();
    const time_point began = std::exchange(began_, now);
    peeks_ = began != time_point() ? gauge_.after_batch(now - began) : gauge_.at_start();
    if (peeks_ && line_.unacknowledged() > last_reply) stop();
  }

  socket& line_;
  std::size_t seen_ = 0;  ///< Bytes that have been handed over, and are still in the socket.
  std::uint64_t written_ = 0;
  time_point began_;  ///< When this batch did, if it follows another.
  peek_gauge gauge_;
  unsigned replies_ = 0;
  unsigned silence_ = 0;
  bool allowed_ = false;
  bool peeks_ = false;
  bool owes_reply_ = false;
};

}  // namespace ucxx::impl::tcp
