// A hash table from a hash value to the slots filed under it, oldest first.
#pragma once

#include <cstddef>
#include <cstdint>

#include <ucxx/base/concepts.hpp>
#include <ucxx/base/inlining.hpp>
#include <ucxx/base/replace.hpp>
#include <ucxx/base/vector.hpp>
#include <ucxx/proto/match/slab.hpp>

namespace ucxx::impl {

/// Each hash has one bucket, found by linear probing, which names its oldest slot. So a key that is queued
/// once costs one cache miss, and one that is queued a million times does not slow down its neighbours: its
/// slots form a ring of their own. The table knows no keys and never touches the entries themselves: the
/// caller checks each slot of a chain, which is nearly always a hit.
class hash_chains {
 public:
  /// The oldest slot with this hash at which `stops` says so, or no_slot.
  template <condition<slot_id> Stops>
  [[nodiscard]] slot_id find(std::uint32_t hash, Stops stops) const noexcept {
    if (chain_count_ == 0) return no_slot;
    const bucket chain = buckets_[place_of(hash)];
    for (slot_id id = chain.oldest; id != no_slot;) {
      if (stops(id)) return id;
      id = chain.has_ring() ? links_[id].next : chain.oldest;
      if (id == chain.oldest) break;
    }
    return no_slot;
  }

  /// Throws std::bad_alloc, and then has filed nothing.
  void append(slot_id id, std::uint32_t hash) {
    if (2 * chain_count_ >= buckets_.size()) grow();
    bucket& chain = buckets_[place_of(hash)];
    if (chain.oldest == no_slot) {
      chain = {.key = hash & ~ring_bit, .oldest = id};
      ++chain_count_;
      return;
    }
    links_.extend_to(id > chain.oldest ? id : chain.oldest);
    if (!chain.has_ring()) links_[chain.oldest] = {chain.oldest, chain.oldest};
    chain.key |= ring_bit;
    const slot_id youngest = impl::replace(links_[chain.oldest].prev, id);
    links_[youngest].next = id;
    links_[id] = {.next = chain.oldest, .prev = youngest};
  }

  /// `id` must be filed under `hash`.
  void erase(slot_id id, std::uint32_t hash) noexcept {
    const std::size_t place = place_of(hash);
    bucket& chain = buckets_[place];
    if (!chain.has_ring()) return vacate(place);
    const link gone = links_[id];
    links_[gone.prev].next = gone.next;
    links_[gone.next].prev = gone.prev;
    if (chain.oldest == id) chain.oldest = gone.next;
    if (gone.next == gone.prev) chain.key &= ~ring_bit;
  }

  /// GCC drops a call that only prefetches, unless it is inlined.
  UCXX_FAST_PATH void prefetch(std::uint32_t hash) const noexcept {
    if (!buckets_.empty()) __builtin_prefetch(&buckets_[home_of(hash)]);
  }

 private:
  static constexpr std::uint32_t ring_bit = std::uint32_t{1} << 31;
  static constexpr std::size_t min_buckets = 64;

  struct bucket {
    std::uint32_t key = 0;  ///< The hash, whose top bit gives way to `ring_bit`.
    slot_id oldest = no_slot;

    [[nodiscard]] UCXX_TRIVIAL bool has_ring() const noexcept { return (key & ring_bit) != 0; }
  };

  struct link {
    slot_id next = no_slot;
    slot_id prev = no_slot;
  };

  [[nodiscard]] UCXX_TRIVIAL std::size_t wrap(std::size_t place) const noexcept {
    return place & (buckets_.size() - 1);
  }
  [[nodiscard]] std::size_t home_of(std::uint32_t hash) const noexcept { return wrap(hash & ~ring_bit); }

  /// The hash's bucket, or the vacant one that it would get.
  [[nodiscard]] std::size_t place_of(std::uint32_t hash) const noexcept {
    std::size_t place = home_of(hash);
    while (buckets_[place].oldest != no_slot && ((buckets_[place].key ^ hash) & ~ring_bit) != 0)
      place = wrap(place + 1);
    return place;
  }

  /// Moves up each later bucket whose probe would otherwise stop at the gap.
  void vacate(std::size_t gap) noexcept {
    for (std::size_t place = wrap(gap + 1); buckets_[place].oldest != no_slot; place = wrap(place + 1)) {
      if (wrap(place - home_of(buckets_[place].key)) < wrap(place - gap)) continue;
      buckets_[gap] = buckets_[place];
      gap = place;
    }
    buckets_[gap] = {};
    --chain_count_;
  }

  [[gnu::noinline]] void grow() {
    vector<bucket> other(buckets_.empty() ? min_buckets : 2 * buckets_.size(), bucket{});
    impl::swap_values(buckets_, other);
    for (const bucket& chain : other) {
      if (chain.oldest != no_slot) buckets_[place_of(chain.key)] = chain;
    }
  }

  slab<link> links_;        ///< Only those of the slots in a ring mean anything.
  vector<bucket> buckets_;  ///< A power of two of them, at most half in use.
  std::size_t chain_count_ = 0;
};

}  // namespace ucxx::impl
