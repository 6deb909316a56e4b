// The handshake socket of a stock client or server. It stays open beside the data connection, and closing it
// ends the session.
#pragma once

#include <array>
#include <utility>

#include <ucxx/transport/tcp/socket.hpp>
#include <ucxx/transport/tcp/wire.hpp>

namespace ucxx::impl::tcp {

class session {
 public:
  session(socket&& handshake, bool as_server, time_point deadline) noexcept
      : give_up(deadline), line_(std::move(handshake)), muted_(as_server) {}

  time_point give_up;  ///< By when the data connection must be open.
  bool ending = false;

  /// A stock client aborts if it is wired up before its last word to the listener.
  [[nodiscard]] bool is_muted() const noexcept { return muted_; }

  /// Returns whether that word has come now.
  bool hear_last_word() noexcept {
    std::array<std::byte, sizeof(envelope)> word{};
    if (!muted_ || line_.peek(word).size != word.size()) return false;
    line_.skip(word.size());
    muted_ = false;
    return true;
  }

  [[nodiscard]] bool is_closed_by_peer() const noexcept { return line_.hung_up(); }
  void close() noexcept { line_.stop_writing(); }

 private:
  socket line_;
  bool muted_;
};

}  // namespace ucxx::impl::tcp
