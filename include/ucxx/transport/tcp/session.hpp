// The handshake socket of a stock client or server. It stays open beside the data connection, and closing it
// ends the session. Stock UCX then drops what it has not read, so a probe on the data connection goes first.
#pragma once

#include <array>
#include <utility>

#include <ucxx/transport/tcp/outlet.hpp>
#include <ucxx/transport/tcp/socket.hpp>
#include <ucxx/transport/tcp/wire.hpp>

namespace ucxx::impl::tcp {

class session {
 public:
  /// The data connection must be open by `give_up`.
  session(socket&& handshake, outlet& data, bool as_server, time_point give_up) noexcept
      : line_(std::move(handshake)), data_(data), give_up_(give_up), muted_(as_server) {}

  [[nodiscard]] bool is_overdue() const noexcept { return clock::now() > give_up_; }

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

  [[nodiscard]] bool was_closed_here_first() const noexcept { return closed_first_; }

  /// Asks for the probe. False if it has done so before.
  bool start_ending() noexcept {
    if (std::exchange(ending_, true)) return false;
    data_.probe();
    return true;
  }

  /// For each answer to a probe on `link`, the data connection. The last one ends a session that is ending.
  void note_answer(connection_base& link, transport_events& events) noexcept {
    if (!ending_ || data_.is_probing()) return;
    closed_first_ = !is_closed_by_peer();
    if (!closed_first_) events.parted(link);
    line_.stop_writing();
  }

 private:
  socket line_;
  outlet& data_;
  time_point give_up_;
  bool muted_;
  bool ending_ = false;
  bool closed_first_ = false;
};

}  // namespace ucxx::impl::tcp
