// Two workers that dial each other at once have two connections. Used one way each, every message would be
// answered by a bare acknowledgement, which adds half to the latency. So both come to use the lower id's.
//
//   low, on its own connection:  invite
//   high, on its own:            leave       its last frame there
//   high, on low's:              follow      low reads no further until it has seen `leave`
#pragma once

#include <cstdint>

#include <ucxx/transport/tcp/outlet.hpp>
#include <ucxx/transport/tcp/wire.hpp>

namespace ucxx::impl::tcp {

class connection;

/// One connection's part in that. What it says waits in the outlets until their connections are tended.
class merger {
 public:
  merger(connection& owner, outlet& out) noexcept : owner_(owner), out_(out) {}
  merger(const merger&) = delete;
  merger& operator=(const merger&) = delete;
  ~merger() {
    if (other_ != nullptr) other_->other_ = nullptr;
  }

  void pair_with(merger& other) noexcept {
    other_ = &other;
    other.other_ = this;
  }

  [[nodiscard]] connection* twin() const noexcept { return other_ != nullptr ? &other_->owner_ : nullptr; }
  [[nodiscard]] bool is_invited() const noexcept { return stage_ == stage::invited && other_ != nullptr; }
  /// Where this connection's frames go now; null if it still carries them.
  [[nodiscard]] connection* successor() const noexcept { return stage_ == stage::left ? twin() : nullptr; }
  [[nodiscard]] bool awaits_twin() const noexcept {
    return stage_ == stage::followed && other_ != nullptr && other_->stage_ != stage::abandoned;
  }

  /// False if there is no memory for it, and the two then stay apart.
  bool invite() noexcept {
    if (!out_.make_room()) return false;
    out_.say(conn_event::invite);
    return true;
  }

  /// For one that is invited. The twin gets as large a buffer, so that what could be sent without new memory
  /// still can.
  bool try_to_leave() noexcept {
    outlet& next = other_->out_;
    if (!out_.is_settled() || !next.make_room(out_.capacity() + outlet::event_size) || !out_.make_room())
      return false;
    out_.say(conn_event::leave);
    out_.flush();
    next.say(conn_event::follow);
    stage_ = stage::left;
    return true;
  }

  void hear(conn_event event) noexcept {
    if (other_ == nullptr) return;
    if (event == conn_event::invite && other_->stage_ == stage::apart) other_->stage_ = stage::invited;
    if (event == conn_event::leave && stage_ == stage::apart) stage_ = stage::abandoned;
    if (event == conn_event::follow && stage_ == stage::apart) stage_ = stage::followed;
  }

  /// The `leave` may have been lost with the connection, but all before it had been acknowledged.
  void note_loss() noexcept { hear(conn_event::leave); }

 private:
  enum class stage : std::uint8_t {
    apart,
    // At the higher id, on its own connection.
    invited,
    left,
    // At the lower id.
    abandoned,  ///< The peer's connection, after `leave`.
    followed,   ///< Its own, after `follow`.
  };

  stage stage_ = stage::apart;
  merger* other_ = nullptr;
  connection& owner_;
  outlet& out_;
};

}  // namespace ucxx::impl::tcp
