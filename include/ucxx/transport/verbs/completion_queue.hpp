// A completion queue that can wake a sleeping worker through its port's channel.
#pragma once

#include <ucxx/transport/verbs/port.hpp>

namespace ucxx::impl::verbs {

/// An overrun ruins it, so it needs an entry for every request that could complete or be flushed.
class completion_queue {
 public:
  completion_queue(const port& owner, std::size_t entries)
      : queue_(own(::ibv_create_cq(owner.context(), static_cast<int>(entries), this, owner.channel(), 0),
                   "ibv_create_cq")) {}
  completion_queue(const completion_queue&) = delete;
  completion_queue& operator=(const completion_queue&) = delete;
  ~completion_queue() = default;

  [[nodiscard]] ibv_cq* get() const noexcept { return queue_.get(); }

  /// Fills the front of `space`. A queue that fails gives nothing, and its port gets an event.
  [[nodiscard]] std::span<ibv_wc> poll(std::span<ibv_wc> space) const noexcept {
    const int found = ::ibv_poll_cq(get(), static_cast<int>(space.size()), space.data());
    if (found <= 0) return {};
    ++counts.fruitful_polls;
    counts.completions += static_cast<unsigned>(found);
    return space.first(static_cast<std::size_t>(found));
  }

  /// Makes the next completion signal the channel. One that is there already does not, so poll again before
  /// sleeping. False if the device refuses.
  [[nodiscard]] bool arm() noexcept {
    if (armed_) return true;
    ++counts.arm_calls;
    armed_ = ::ibv_req_notify_cq(get(), 0) == 0;
    return armed_;
  }

  /// Takes one event from the channel, if it has any.
  static void take_event(ibv_comp_channel* channel) noexcept {
    ibv_cq* queue = nullptr;
    void* self = nullptr;
    if (::ibv_get_cq_event(channel, &queue, &self) != 0) return;
    ::ibv_ack_cq_events(queue, 1);
    static_cast<completion_queue*>(self)->armed_ = false;
  }

 private:
  handle<ibv_cq> queue_;
  bool armed_ = false;
};

}  // namespace ucxx::impl::verbs
