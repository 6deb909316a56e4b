// How the ends of a ring suit each kind of processor. docs/shm.md has what each choice gains.
#pragma once

#include <cstdint>

#include <ucxx/base/long_copy.hpp>
#include <ucxx/transport/shm/ring.hpp>

namespace ucxx::impl::shm {

/// The defaults are for a processor that we know nothing of. No choice changes what a peer must understand.
struct tuning {
  /// Whether the producer prepares for a burst while it is idle, and measures how far away the consumer is.
  bool has_chiplets = false;
  /// Whether it takes a line early by writing to it, and not by a prefetch. The line must then be free.
  bool claims_by_stores = false;
  /// Whether the consumer of a burst of small frames asks for the lines of a later one.
  bool fetches_ahead = true;
  /// A reply to another chiplet takes the baton if it follows within so many nanoseconds, one reading of the
  /// clock included.
  std::uint8_t max_turnaround = 0;
  /// How many frames ahead the producer prefetches, if they take two slots each. For wider ones it is 2.
  std::uint8_t narrowest_lead = 4;
  /// Whether the first frame after a receive may be wider than others, and asks for no later slots.
  bool widens_lone_frames = false;
  /// A shorter frame loses more to the annex's TLB misses than it gains.
  std::uint16_t least_annexed = 1024;
  // From these lengths, asking for all of a frame's lines at once gains the producer and the consumer
  // nothing.
  std::uint16_t claim_below = least_long_frame;
  std::uint16_t prefetch_below = least_long_frame;
  /// From this size, a payload for another chiplet goes around the caches.
  std::uint16_t least_uncached = 2048;
  /// Shorter frames go to a new area each. Unless it is 0, prepared ones go to the annex too.
  std::uint16_t spread_below = 0;
  /// The longest frame whose lines are asked for several frames early, in a stream to another chiplet.
  std::uint16_t max_pipelined = 0;
  /// From this length, the fragments of a longer message keep to one area, and leave the cache to its
  /// buffers.
  std::uint32_t own_area_from = UINT32_MAX;
  /// The longest burst whose lines are taken while idle, for a consumer that shares a cache. Past this it
  /// gains nothing, and in an exchange it holds up the peer's frames.
  std::uint32_t max_prepared_near = 72 * 1024;
  /// The bytes that a poll takes. A peer can refill the ring as fast as it is emptied, and our own sends
  /// would wait until it had no more. Between chiplets, though, copying one way at a time is faster.
  std::uint32_t max_batch = bulk_size / 2;
  /// From this length, clearing lines takes them sooner than a store to each.
  std::uint32_t least_cleared = UINT32_MAX;
};

constexpr tuning tuning_for(processor kind) noexcept {
  tuning chosen;
  if (kind >= processor::zen3) {
    chosen.has_chiplets = true;
    chosen.claim_below = least_long_copy;
    chosen.prefetch_below = 1024;
    if (kind == processor::zen3) chosen.least_uncached = 1280;
  }
  if (kind >= processor::zen4) {
    chosen.claims_by_stores = kind == processor::zen4;
    chosen.spread_below = least_long_copy;
    chosen.least_annexed = max_small_frame + 1;
  }
  if (kind >= processor::zen5) {
    chosen.fetches_ahead = false;
    chosen.max_turnaround = 70;
    chosen.narrowest_lead = 2;
    chosen.widens_lone_frames = true;
    chosen.spread_below = least_long_frame + max_small_frame;  // Room for a whole segment's header.
    chosen.max_pipelined = 3072 + cache_line;
    chosen.own_area_from = 32 * 1024;
    chosen.max_prepared_near = 4096 + max_small_frame;
    chosen.max_batch = bulk_size;
    chosen.least_cleared = least_string_copy;
  }
  return chosen;
}

}  // namespace ucxx::impl::shm
