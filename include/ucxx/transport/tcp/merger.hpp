// Two workers that dial each other at once have two connections. Used one way each, every message would be
// answered by a bare acknowledgement, which adds half to the latency. So both come to use the lower id's.
//
//   low, on its own connection:  invite
//   high, on its own:            leave       its last frame there
//   high, on low's:              follow      low reads no further until it has seen `leave`
#pragma once

#include <cstdint>

#include <ucxx/transport/tcp/wire.hpp>

namespace ucxx::impl::tcp {

class connection;

/// One connection's part in that.
class merger {
 public:
  merger() = default;
  merger(const merger&) = delete;
  merger& operator=(const merger&) = delete;
  ~merger() {
    if (other_ != nullptr) other_->other_ = nullptr;
  }

  /// Each is given with the connection that it belongs to.
  static void pair(merger& first, connection& its, merger& second, connection& theirs) noexcept {
    first.other_ = &second;
    first.twin_ = &theirs;
    second.other_ = &first;
    second.twin_ = &its;
  }

  [[nodiscard]] connection* twin() const noexcept { return other_ != nullptr ? twin_ : nullptr; }
  [[nodiscard]] bool is_invited() const noexcept { return stage_ == stage::invited && other_ != nullptr; }
  /// Where this connection's frames go now; null if it still carries them.
  [[nodiscard]] connection* successor() const noexcept { return stage_ == stage::left ? twin() : nullptr; }
  [[nodiscard]] bool awaits_twin() const noexcept {
    return stage_ == stage::followed && other_ != nullptr && other_->stage_ != stage::abandoned;
  }

  void leave() noexcept { stage_ = stage::left; }

  void hear(conn_event event) noexcept {
    if (other_ == nullptr) return;
    if (event == conn_event::invite && other_->stage_ == stage::apart) other_->stage_ = stage::invited;
    if (event == conn_event::leave && stage_ == stage::apart) stage_ = stage::abandoned;
    if (event == conn_event::follow && stage_ == stage::apart) stage_ = stage::followed;
  }

 private:
  enum class stage : std::uint8_t { apart, invited, left, abandoned, followed };

  stage stage_ = stage::apart;
  merger* other_ = nullptr;
  connection* twin_ = nullptr;
};

}  // namespace ucxx::impl::tcp
