// A hash table from a hash value to the slots filed under it, oldest first.
#pragma once

#include <cstddef>
#include <cstdint>

#include <ucxx/base/replace.hpp>
#include <ucxx/base/vector.hpp>
#include <ucxx/proto/match/slab.hpp>

namespace ucxx::impl {

/// The slots with one hash form a ring, and only the oldest, its leader, is linked into a bucket. So a key
/// that is queued a million times does not slow down its neighbours. The table knows no keys and never
/// touches the entries themselves: the caller checks each slot of a chain, which is nearly always a hit.
class hash_chains {
 public:
  /// The oldest slot with this hash, or no_slot.
  [[nodiscard]] slot_id first(std::uint32_t hash) const noexcept {
    if (chain_count_ == 0) return no_slot;
    slot_id id = buckets_[bucket_of(hash)];
    while (id != no_slot && links_[id].hash != hash) id = links_[id].next_leader;
    return id;
  }

  /// The next younger slot with the same hash, or no_slot.
  [[nodiscard]] slot_id next(slot_id id) const noexcept {
    const slot_id after = links_[id].next;
    return links_[after].next_leader == follower ? after : no_slot;
  }

  /// Throws std::bad_alloc, and then has filed nothing.
  void append(slot_id id, std::uint32_t hash) {
    links_.extend_to(id);
    if (const slot_id leader = first(hash); leader != no_slot) {
      const slot_id youngest = links_[leader].prev;
      links_[id] = {.hash = hash, .next = leader, .prev = youngest, .next_leader = follower};
      links_[youngest].next = id;
      links_[leader].prev = id;
      return;
    }
    if (chain_count_ == buckets_.size()) grow();
    slot_id& bucket = buckets_[bucket_of(hash)];
    links_[id] = {.hash = hash, .next = id, .prev = id, .next_leader = bucket};
    bucket = id;
    ++chain_count_;
  }

  /// Starts loading what erasing `id` will touch. GCC drops a call that only prefetches, unless it is
  /// inlined.
  void prefetch(slot_id id) const noexcept { __builtin_prefetch(&buckets_[bucket_of(links_[id].hash)]); }

  void erase(slot_id id) noexcept {
    const link gone = links_[id];
    links_[gone.prev].next = gone.next;
    links_[gone.next].prev = gone.prev;
    if (gone.next_leader == follower) return;

    slot_id* place = &buckets_[bucket_of(gone.hash)];
    while (*place != id) place = &links_[*place].next_leader;
    if (gone.next == id) {
      *place = gone.next_leader;
      --chain_count_;
    } else {
      *place = gone.next;
      links_[gone.next].next_leader = gone.next_leader;
    }
  }

 private:
  static constexpr slot_id follower = no_slot - 1;
  static constexpr std::size_t min_buckets = 64;

  struct link {
    std::uint32_t hash = 0;
    slot_id next = no_slot;
    slot_id prev = no_slot;
    slot_id next_leader = no_slot;  ///< In the same bucket; `follower` if this slot is no leader itself.
  };

  [[nodiscard]] std::size_t bucket_of(std::uint32_t hash) const noexcept {
    return hash & (buckets_.size() - 1);
  }

  [[gnu::noinline]] void grow() {
    vector<slot_id> other(buckets_.empty() ? min_buckets : 2 * buckets_.size(), no_slot);
    impl::swap_values(buckets_, other);
    for (slot_id id : other) {
      while (id != no_slot) {
        link& leader = links_[id];
        slot_id& bucket = buckets_[bucket_of(leader.hash)];
        const slot_id following = leader.next_leader;
        leader.next_leader = bucket;
        bucket = id;
        id = following;
      }
    }
  }

  slab<link> links_;
  vector<slot_id> buckets_;  ///< A power of two of them, and at least one per chain.
  std::size_t chain_count_ = 0;
};

}  // namespace ucxx::impl
