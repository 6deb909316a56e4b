// The frames that one connection receives: delivering them, and counting the credits to give back.
#pragma once

#include <utility>

#include <ucxx/transport/verbs/rc/receive_queue.hpp>

namespace ucxx::impl::verbs::rc {

class intake {
 public:
  struct arrival {
    buffer_pool::index buffer;
    std::uint16_t size;
    std::uint8_t id;
  };

  intake(connection_base& owner, receive_queue& buffers) noexcept : owner_(owner), buffers_(buffers) {}
  intake(const intake&) = delete;
  intake& operator=(const intake&) = delete;
  ~intake() {
    for (; is_holding(); ++delivered_) buffers_.give_back(held_[delivered_ % window].buffer);
    if (arrived_ != 0) buffers_.remove_sender();
  }

  [[nodiscard]] std::uint64_t delivered() const noexcept { return delivered_; }
  /// Whether frames wait because the worker had no memory for the first of them.
  [[nodiscard]] bool is_holding() const noexcept { return delivered_ != arrived_; }
  /// Whether the peer has a credit for another frame.
  [[nodiscard]] bool expects_frame() const noexcept { return arrived_ - credited_ < window; }

  [[nodiscard]] std::uint8_t owed() const noexcept {
    return static_cast<std::uint8_t>(delivered_ - credited_);
  }
  void note_credited() noexcept { credited_ = delivered_; }

  /// The frame must be expected. False is the worker's hint to return.
  bool take(arrival next, transport_events& events) noexcept {
    if (arrived_ == 0) [[unlikely]]
      buffers_.add_sender();
    const bool first = !is_holding();
    held_[arrived_++ % window] = next;
    return !first || offer(next, events);
  }

  /// Returns how many of the held frames the worker took.
  [[gnu::cold, gnu::noinline]] unsigned offer_again(transport_events& events) noexcept {
    const std::uint64_t before = delivered_;
    while (is_holding() && offer(held_[delivered_ % window], events)) {
    }
    return static_cast<unsigned>(delivered_ - before);
  }

 private:
  bool offer(arrival next, transport_events& events) noexcept {
    const bool go_on = events.received(owner_, next.id, {buffers_.data(next.buffer), next.size});
    if (std::exchange(owner_.refused, false)) [[unlikely]]
      return false;
    ++delivered_;
    buffers_.give_back(next.buffer);
    return go_on;
  }

  connection_base& owner_;
  receive_queue& buffers_;
  std::uint64_t arrived_ = 0;
  std::uint64_t delivered_ = 0;
  std::uint64_t credited_ = 0;
  std::array<arrival, window> held_{};
};

}  // namespace ucxx::impl::verbs::rc
