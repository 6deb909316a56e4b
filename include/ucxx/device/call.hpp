// The stages of one call on a memory list: check it, copy what is mapped, and post and signal the rest.
#pragma once

#include <cstddef>
#include <cstdint>

#include <ucxx/device/channel.hpp>
#include <ucxx/device/copy.hpp>

namespace ucxx::impl::kernel {

/// An entry of a list, as uploaded.
struct alignas(16) entry {
  const std::byte* local = nullptr;  ///< Null if it has only counters.
  std::byte* remote = nullptr;       ///< Null if it is relayed.
  word length = 0;
  std::uint32_t peer = 0;
  std::uint32_t misalignment = 0;  ///< The remote address modulo 8.

  [[nodiscard]] UCXX_HOST_DEVICE constexpr bool holds(word offset, word count) const noexcept {
    return offset <= length && count <= length - offset;
  }
};

static_assert(sizeof(entry) == 32);

struct piece {
  unsigned entry = 0;
  std::size_t local_offset = 0;
  std::size_t remote_offset = 0;
  std::size_t length = 0;
};

struct signal {
  unsigned entry = 0;
  std::size_t offset = 0;
  word increment = 0;
  bool is_wanted = false;
};

/// `Pieces` gives the piece for each index below `count`.
template <callable<unsigned> Pieces>
struct call {
  const entry* entries;
  unsigned entry_count;
  Pieces pieces;
  unsigned count;
  signal counter;
  bool no_delay;

  // Found by `check`.
  peer_set peers = 0;
  unsigned relayed_end = 0;  ///< One past the last piece that is relayed.

  /// Every thread checks it all, on what none may change meanwhile, so they agree without a word.
  [[nodiscard]] UCXX_HOST_DEVICE status check() noexcept {
    for (unsigned index = 0; index < count; ++index) {
      const piece part = pieces(index);
      if (part.entry >= entry_count) return status::invalid_entry;
      const entry& named = entries[part.entry];
      if (named.local == nullptr && part.length != 0) return status::invalid_entry;
      if (!named.holds(part.local_offset, part.length) || !named.holds(part.remote_offset, part.length))
        return status::out_of_range;
      if (part.length == 0) continue;
      peers |= only(named.peer);
      if (named.remote == nullptr) relayed_end = index + 1;
    }
    if (!counter.is_wanted) return status::done;
    if (counter.entry >= entry_count) return status::invalid_entry;
    const entry& named = entries[counter.entry];
    if (!named.holds(counter.offset, sizeof(word))) return status::out_of_range;
    peers |= only(named.peer);
    return (named.misalignment + counter.offset) % sizeof(word) == 0 ? status::done : status::misaligned;
  }

  [[nodiscard]] UCXX_HOST_DEVICE bool needs_finish() const noexcept {
    return relayed_end != 0 || counter.is_wanted;
  }

  /// Tells most calls apart, and all that differ in whether they raise a counter.
  [[nodiscard]] UCXX_HOST_DEVICE std::uint32_t fingerprint() const noexcept {
    constexpr word mix = 0x9e3779b97f4a7c15;
    const word all =
        ((((count + peers * mix) * mix + counter.entry) * mix + counter.offset) * mix + counter.increment) *
        mix;
    return static_cast<std::uint32_t>(all >> 32) << 1 | (counter.is_wanted ? 1 : 0);
  }

  UCXX_HOST_DEVICE void copy_direct(const share& mine) const noexcept {
    copier work(mine);
    for (unsigned index = 0; index < count; ++index) {
      const piece part = pieces(index);
      const entry& named = entries[part.entry];
      if (named.remote != nullptr && part.length != 0)
        work.copy(named.remote + part.remote_offset, named.local + part.local_offset, part.length);
    }
  }

  /// For one thread, once all have copied. If the verdict is `pending`, its number is the tickets to await.
  UCXX_HOST_DEVICE verdict finish(channel& through) const noexcept {
    verdict last = verdict::of(through.health());
    for (unsigned index = 0; index < relayed_end && !failed(last.outcome()); ++index) {
      const piece part = pieces(index);
      const entry& named = entries[part.entry];
      if (named.remote != nullptr || part.length == 0) continue;
      last = through.post({.source = named.local + part.local_offset,
                           .offset = part.remote_offset,
                           .amount = part.length,
                           .depends_on = only(named.peer),
                           .entry = part.entry,
                           .ends_batch = no_delay && index + 1 == relayed_end});
    }
    return counter.is_wanted && !failed(last.outcome()) ? raise_counter(through) : last;
  }

 private:
  UCXX_HOST_DEVICE verdict raise_counter(channel& through) const noexcept {
    std::byte* const remote = entries[counter.entry].remote;
    if (remote == nullptr) {
      return through.post({.offset = counter.offset,
                           .amount = counter.increment,
                           .depends_on = peers,
                           .entry = counter.entry,
                           .ends_batch = no_delay});
    }
    // It must not overtake relayed data. Nor can it follow that through the relay: a host's increment of
    // device memory is not atomic with those of kernels.
    const status earlier = through.drain(peers);
    if (earlier == status::timed_out || earlier == status::closed) return through.break_off(earlier);
    // For whoever reads the counter: the stores of all the call's threads, and all that went before them.
    if (earlier == status::done)
      add_release(reinterpret_cast<word*>(remote + counter.offset), counter.increment);
    return verdict::of(earlier);
  }
};

}  // namespace ucxx::impl::kernel
