// A channel as a kernel sees it: the queue to the relay, the relay's reports, and a grid's arrivals.
#pragma once

#include <cstddef>
#include <cstdint>

#include <ucxx/device/team.hpp>

namespace ucxx::impl::kernel {

/// Of a list's peers. Beyond 64 they share bits, so a call may then fail for a peer that it did not name.
using peer_set = word;

UCXX_HOST_DEVICE constexpr peer_set only(std::size_t peer) noexcept { return word{1} << peer % 64; }

/// One piece of work for the relay, in host memory.
struct alignas(64) descriptor {
  word turn = 0;                      ///< Its ticket plus one, stored last.
  const std::byte* source = nullptr;  ///< Null for an increment.
  word offset = 0;                    ///< Within the entry.
  word amount = 0;                    ///< The length, or the increment.
  peer_set depends_on = 0;            ///< If one of these has failed, the relay drops it.
  std::uint32_t entry = 0;
  bool ends_batch = false;
};

/// What the relay says of a channel, in host memory.
struct alignas(64) report {
  word completed = 0;  ///< The tickets below this have taken effect or failed, and their slots are free.
  word faulted = 0;    ///< Whether there is anything in `channel::faults`.
  word stopped = 0;    ///< A status, once `completed` will never reach some ticket.
};

static_assert(sizeof(descriptor) == 64 && sizeof(report) == 64);

/// It lies in the kernel's own memory, as a GPU's read-modify-writes on host memory are slow or not atomic.
struct alignas(128) channel {
  /// A block may be this many grid-level calls ahead of the last one that all blocks have made.
  static constexpr word grid_window = 256;

  // Constant. The first three point to host memory, and are null if the list has only direct entries.
  descriptor* queue = nullptr;
  report* relay = nullptr;
  word* faults = nullptr;     ///< For each peer, 0 or a verdict with the first ticket that failed.
  word* next_call = nullptr;  ///< For each block, the number of its next grid-level call.
  word depth = 0;             ///< A power of two.
  word peers = 0;
  std::int64_t timeout = 0;

  alignas(128) word posted = 0;
  word broken = 0;      ///< A status, once a call has given up half-way: no later increment may be made.
  word grid_calls = 0;  ///< Those that every block has made.
  word arrivals[grid_window]{};  // NOLINT(modernize-avoid-c-arrays): a kernel cannot index std::array

  /// `done`, or why the channel is broken.
  [[nodiscard]] UCXX_HOST_DEVICE status health() const noexcept {
    // Acquire: what the call that broke it off had stored comes before whatever we do about that.
    return static_cast<status>(load_acquire<scope::gpu>(&broken));
  }

  /// It counts every post that happened before the call.
  [[nodiscard]] UCXX_HOST_DEVICE word tickets_given() const noexcept {
    return load_acquire<scope::gpu>(&posted);
  }

  /// Waits for a slot. The verdict's number is the ticket after this one.
  [[nodiscard]] UCXX_HOST_DEVICE verdict post(const descriptor& work) noexcept {
    // The ticket only has to be unique: `turn` publishes the slot.
    const word ticket = fetch_add(&posted, 1);
    if (ticket >= depth) {
      const status room = poll_for(timeout, [&] { return reached(ticket - depth + 1); });
      if (failed(room)) return break_off(room);
    }
    descriptor& slot = queue[ticket & (depth - 1)];
    slot.source = work.source;
    slot.offset = work.offset;
    slot.amount = work.amount;
    slot.depends_on = work.depends_on;
    slot.entry = work.entry;
    slot.ends_batch = work.ends_batch;
    // For the relay: the slot, the source's bytes, and the direct stores that an increment will announce.
    store_release<scope::system>(&slot.turn, ticket + 1);
    return verdict::of(status::pending, ticket + 1);
  }

  /// How the tickets below `end` have fared with those peers.
  [[nodiscard]] UCXX_HOST_DEVICE status outcome(word end, peer_set with) const noexcept {
    if (end == 0) return status::done;
    const status progress = reached(end);
    // `reached` has acquired the faults of those tickets.
    if (progress != status::done || load_acquire<scope::system>(&relay->faulted) == 0) return progress;
    for (std::size_t peer = 0; peer < peers; ++peer) {
      if ((only(peer) & with) == 0) continue;
      const verdict fault{load_acquire<scope::system>(&faults[peer])};
      if (fault.bits != 0 && fault.number() < end) return fault.outcome();
    }
    return status::done;
  }

  /// Waits for all that has been posted.
  [[nodiscard]] UCXX_HOST_DEVICE status drain(peer_set with) const noexcept {
    const word end = tickets_given();
    return end == 0 ? status::done : poll_for(timeout, [&] { return outcome(end, with); });
  }

  /// For a call that cannot do its part. Waits on the channel end with `reason` from now on.
  UCXX_HOST_DEVICE verdict break_off(status reason) noexcept {
    // Release: whoever learns of the break, here or at the relay, sees what this call had posted.
    store_release<scope::gpu>(&broken, static_cast<word>(reason));
    if (relay != nullptr) store_release<scope::system>(&relay->stopped, static_cast<word>(reason));
    return verdict::of(reason);
  }

  /// For each block's leader, once its block has done its share of a grid-level call. The last to come calls
  /// `finish`. None waits for another, so the launch need not be cooperative. The verdict's number is what
  /// `grid_calls` will then be. If the blocks' fingerprints differ, one has left out a call.
  template <callable Finish>
  [[nodiscard]] UCXX_HOST_DEVICE verdict arrive(const position& place, std::uint32_t fingerprint,
                                                Finish finish) noexcept {
    // A block that the previous launch lacked is behind. No call ends without it, so `ended` is its number.
    // Acquire: the `arrivals` word of each call that has ended is then seen cleared.
    const word ended = load_acquire<scope::gpu>(&grid_calls);
    const word call = next_call[place.block] > ended ? next_call[place.block] : ended;
    next_call[place.block] = call + 1;
    if (call - ended >= grid_window) {
      const status room = poll_for(timeout, [&] { return grid_reached(call - grid_window + 1); });
      if (failed(room)) return break_off(room);
    }
    word* const arrived = &arrivals[call % grid_window];
    // The low half counts the blocks, and the high half sums their fingerprints.
    const word own = word{fingerprint} << 32 | 1;
    // Each block releases its stores here, and the last acquires them all for the release in `finish`.
    const word sum = fetch_add(arrived, own) + own;
    if (static_cast<std::uint32_t>(sum) == place.blocks) {
      if (sum == own * place.blocks) {
        finish();
      } else {
        break_off(status::invalid_argument);
      }
      store_release<scope::gpu>(arrived, 0);
      // For the blocks that wait: the cleared word, every block's stores, and the tickets of `finish`.
      store_release<scope::gpu>(&grid_calls, call + 1);
    }
    return verdict::of(status::pending, call + 1);
  }

  [[nodiscard]] UCXX_HOST_DEVICE status grid_reached(word calls) const noexcept {
    // In this order, so that a failure of those calls' `finish` is seen.
    const bool ended = load_acquire<scope::gpu>(&grid_calls) >= calls;
    const status trouble = health();
    return ended || failed(trouble) ? trouble : status::pending;
  }

 private:
  /// Acquires from the relay: it has done with those tickets' slots and sources.
  [[nodiscard]] UCXX_HOST_DEVICE status reached(word end) const noexcept {
    if (load_acquire<scope::system>(&relay->completed) >= end) return status::done;
    const word reason = load_acquire<scope::system>(&relay->stopped);
    if (reason == 0) return status::pending;
    // It may have completed them between the two loads.
    return load_acquire<scope::system>(&relay->completed) >= end ? status::done : static_cast<status>(reason);
  }
};

}  // namespace ucxx::impl::kernel
