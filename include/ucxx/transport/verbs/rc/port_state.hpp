// What the connections of one port share: receiving, buffers to send from, and the mailbox.
#pragma once

#include <unordered_map>

#include <ucxx/transport/verbs/cm/beacon.hpp>
#include <ucxx/transport/verbs/rc/mailbox.hpp>
#include <ucxx/transport/verbs/rc/receive_queue.hpp>

namespace ucxx::impl::verbs::rc {

class connection;

class port_state {
 public:
  /// Twice what can be posted, since the mailbox's receives may be flushed and posted again.
  static constexpr std::size_t capacity = 2 * (receive_queue::max_buffers + mailbox::receives);
  static constexpr std::uint32_t staging_step = 32;

  port_state(const port& owner, std::uint8_t position, bool needs_read)
      : device(owner),
        index(position),
        needs_flush_read(needs_read),
        arrivals(owner, capacity),
        receives(owner),
        staging(owner.domain(), staging_step),
        anchor(owner.domain(), sizeof(std::uint64_t), IBV_ACCESS_REMOTE_READ),
        mail(owner, arrivals),
        beacon_(owner),
        door_{.beacon = beacon_.where(),
              .queue_pair = mail.number(),
              .queue_key = mail.key(),
              .max_message = owner.max_message()} {}

  const port& device;
  std::uint8_t index;
  bool needs_flush_read;
  completion_queue arrivals;
  receive_queue receives;
  buffer_pool staging;
  pinned_buffer anchor;
  mailbox mail;

  [[nodiscard]] const doorway& door() const noexcept { return door_; }

  /// With what says where it comes from.
  [[nodiscard]] note new_note(note_kind kind, std::uint64_t cookie) const noexcept {
    return {
        .kind = kind, .interface = index, .cookie = cookie, .device = device.address().pack(), .door = door_};
  }

  /// Whether `take_arrival` has one to give. Completions are fetched in batches.
  [[nodiscard]] bool has_arrival() noexcept {
    if (fetched_.empty()) fetched_ = arrivals.poll(space_);
    return !fetched_.empty();
  }
  [[nodiscard]] bool has_fetched() const noexcept { return !fetched_.empty(); }

  const ibv_wc& take_arrival() noexcept {
    const ibv_wc& next = fetched_.front();
    fetched_ = fetched_.subspan(1);
    return next;
  }

  void add(std::uint32_t queue_pair, connection& link) { connections_[queue_pair] = &link; }

  void remove(std::uint32_t queue_pair) noexcept {
    connections_.erase(queue_pair);
    latest_ = {};
  }

  [[nodiscard]] connection* find(std::uint32_t queue_pair) noexcept {
    return latest_.first == queue_pair ? latest_.second : look_up(queue_pair);
  }

 private:
  [[gnu::noinline]] connection* look_up(std::uint32_t queue_pair) noexcept {
    const auto found = connections_.find(queue_pair);
    return found == connections_.end() ? nullptr : (latest_ = *found).second;
  }

  cm::beacon beacon_;
  doorway door_;
  std::array<ibv_wc, 16> space_{};
  std::span<ibv_wc> fetched_;
  std::pair<std::uint32_t, connection*> latest_;
  std::unordered_map<std::uint32_t, connection*> connections_;
};

}  // namespace ucxx::impl::verbs::rc
