// A worker's access queues: one for each rail that a rendezvous has used, and one for each channel.
//
// An adapter breaks a connection on which it meets a stale key. So puts, gets and atomics, whose keys are the
// application's, have connections of their own, the channels, and such a mistake costs no message.
#pragma once

#include <ucxx/base/address_ranges.hpp>
#include <ucxx/proto/offload/queue.hpp>

namespace ucxx::impl {

class access_queues {
 public:
  access_queues(engine& owner, adapter& through) noexcept : engine_(owner), adapter_(through) {}

  access_queue& of_rail(link& over) {
    access_queue& queue = find(*over.remote, number_of(&over)).queue;
    over.user = &queue;
    queue.over = &over;
    return queue;
  }

  /// A later poll dials it if need be.
  access_queue& of_channel(const endpoint_state& endpoint, const gate& through) {
    // Odd, and so unlike the address of a link.
    const std::uint64_t key = 1U | unsigned{endpoint.channel} << 8U | unsigned{through.own_interface} << 16U |
                              unsigned{through.peer_interface} << 24U;
    entry& found = find(endpoint.remote, key);
    if (!found.through.open) [[unlikely]] {
      found.through = through;
      engine_.ops.ask_for_tending();
    }
    return found.queue;
  }

  unsigned tend() noexcept {
    unsigned count = 0;
    for (of_peer& each : peers_) {
      for (entry& place : each.queues) {
        if (each.with.failure != success) break;
        access_queue& queue = place.queue;
        if (place.through.open) count += queue.drop_needless_read();
        if (queue.over == nullptr && !queue.barred) dial(each.with, place);
        count += queue.barred ? queue.return_all() : queue.pump();
      }
    }
    return count;
  }

  void forget(const operation& op) noexcept {
    if (of_peer* found = peers_.find(number_of(&op.endpoint->remote))) {
      for (entry& each : found->queues) each.queue.forget(op);
    }
  }

  void bury(const peer& lost) noexcept {
    of_peer* found = peers_.find(number_of(&lost));
    if (found == nullptr) return;
    for (entry& each : found->queues) each.queue.forget_all();
    peers_.erase(number_of(&lost));
  }

  /// Has the next poll try again for the channels that could not be had.
  void unbar(const peer& with) noexcept {
    if (of_peer* found = peers_.find(number_of(&with))) {
      for (entry& each : found->queues) {
        if (impl::replace(each.queue.barred, false)) engine_.ops.ask_for_tending();
      }
    }
  }

  void shut_down() noexcept { bounce_.close(); }

  [[nodiscard]] unsigned channels_to(const peer& with) const noexcept {
    unsigned count = 0;
    if (const of_peer* found = peers_.find(number_of(&with))) {
      for (const entry& each : found->queues)
        count += each.through.open && each.queue.over != nullptr ? 1 : 0;
    }
    return count;
  }

 private:
  struct entry {
    entry(engine& owner, adapter& over, bounce_area& bounce) noexcept : queue(owner, over, bounce) {}

    access_queue queue;
    gate through;  ///< Open for a channel.
  };

  struct of_peer {
    explicit of_peer(peer& other) noexcept : with(other) {}

    peer& with;
    pointer_map<entry> queues;
  };

  entry& find(peer& with, std::uint64_t key) {
    of_peer* known = peers_.find(number_of(&with));
    if (known == nullptr) known = &peers_.emplace(number_of(&with), with);
    entry* found = known->queues.find(key);
    return found != nullptr ? *found : known->queues.emplace(key, engine_, adapter_, bounce_);
  }

  void dial(peer& to, entry& channel) noexcept {
    try {
      const transport_set& transports = engine_.transports;
      const worker_address remote = transports.unpack(to.address);
      for (const transport_set::pair& each :
           transports.pairs(transports.position_of(adapter_.transport), remote)) {
        if (each.remote.from == channel.through.own_interface &&
            each.remote.index == channel.through.peer_interface)
          channel.queue.over = engine_.peers.dial_beside(to, each, 0, channel.queue);
      }
    } catch (const std::exception& error) {
      warn("accesses to a peer's memory go in frames", error.what());
    }
    channel.queue.barred = channel.queue.over == nullptr;
  }

  engine& engine_;
  adapter& adapter_;
  bounce_area bounce_{adapter_};
  pointer_map<of_peer> peers_;
};

}  // namespace ucxx::impl
