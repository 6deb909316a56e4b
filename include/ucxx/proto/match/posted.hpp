// The receives that wait for a message.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <new>

#include <ucxx/base/array.hpp>
#include <ucxx/base/concepts.hpp>
#include <ucxx/base/inlining.hpp>
#include <ucxx/proto/match/chains.hpp>
#include <ucxx/proto/match/pattern.hpp>
#include <ucxx/proto/match/slab.hpp>

namespace ucxx::impl {

/// The part of a receive that the queue links. While posted it must not move, nor its pattern change.
class posted_entry {
 public:
  match_pattern pattern;

  [[nodiscard]] UCXX_TRIVIAL bool is_posted() const noexcept { return slot_ != no_slot; }

 private:
  friend class posted_queue;
  static constexpr slot_id unindexed = no_slot - 1;

  posted_entry* next_ = nullptr;
  posted_entry* prev_ = nullptr;
  slot_id slot_ = no_slot;  ///< Its record in the index, or `unindexed`, or no_slot when it is not posted.
};

/// A list in posting order. Entries that a long scan has passed are also filed in a hash index, so that no
/// later scan passes them again. Those are always the oldest ones, and a hit in the index ends the search.
class posted_queue {
 public:
  posted_queue() = default;
  posted_queue(const posted_queue&) = delete;
  posted_queue& operator=(const posted_queue&) = delete;
  ~posted_queue() = default;

  [[nodiscard]] UCXX_TRIVIAL bool empty() const noexcept { return head_ == nullptr; }

  void push(posted_entry& entry) noexcept {
    entry.next_ = nullptr;
    entry.prev_ = tail_;
    entry.slot_ = posted_entry::unindexed;
    (tail_ != nullptr ? tail_->next_ : head_) = &entry;
    tail_ = &entry;
  }

  /// The oldest entry if `pop_front` can take it, which in a program that receives in order is always. Else
  /// null.
  [[nodiscard]] posted_entry* unindexed_front() const noexcept {
    return last_indexed_ == nullptr ? head_ : nullptr;
  }

  void pop_front() noexcept {
    head_->slot_ = no_slot;
    head_ = head_->next_;
    (head_ != nullptr ? head_->prev_ : tail_) = nullptr;
  }

  /// `pop_front` for as long as `takes` says so of the oldest entry. It must not use the queue.
  template <condition<posted_entry&> Takes>
  void pop_while(Takes takes) noexcept {
    if (unindexed_front() == nullptr) return;
    posted_entry* entry = head_;
    for (; entry != nullptr && takes(*entry); entry = entry->next_) entry->slot_ = no_slot;
    head_ = entry;
    (entry != nullptr ? entry->prev_ : tail_) = nullptr;
  }

  /// The oldest entry that accepts the message, or null. It stays posted.
  posted_entry* find(std::uint64_t tag, const void* source) noexcept {
    if (head_ == nullptr || head_->pattern.matches(tag, source)) [[likely]]
      return head_;
    return search(tag, source);
  }

  /// Does nothing to an entry that is not posted.
  void remove(posted_entry& entry) noexcept {
    if (entry.slot_ != posted_entry::unindexed) [[unlikely]] {
      if (!entry.is_posted()) return;
      unindex(entry);
    }
    (entry.prev_ != nullptr ? entry.prev_->next_ : head_) = entry.next_;
    (entry.next_ != nullptr ? entry.next_->prev_ : tail_) = entry.prev_;
    entry.slot_ = no_slot;
  }

  /// Removes every entry that `selects`, then hands each to `on_removed` in posting order. That may use the
  /// queue, and destroy or post again the entry it is given, but none whose turn is still to come.
  template <condition<posted_entry&> Selects, callable<posted_entry&> OnRemoved>
  [[gnu::noinline]] void remove_if(Selects selects, OnRemoved on_removed) {
    posted_entry* removed = nullptr;
    posted_entry** end = &removed;
    for (posted_entry* entry = head_; entry != nullptr; entry = entry->next_) {
      if (!selects(*entry)) continue;
      remove(*entry);
      *end = entry;
      end = &entry->next_;
    }
    *end = nullptr;
    while (removed != nullptr) {
      posted_entry& entry = *removed;
      removed = entry.next_;
      on_removed(entry);
    }
  }

 private:
  /// The indexed entries of one shape. A lookup asks each group in use.
  struct group {
    match_shape shape;
    std::size_t size = 0;
  };
  static constexpr unsigned max_groups = 64;
  /// Keeps the shape that looks at nothing, so it is a single chain, which can hold any pattern.
  static constexpr unsigned catch_all = 0;

  struct record {
    posted_entry* entry = nullptr;
    std::uint64_t sequence = 0;
    unsigned group = 0;
    slot_id next = no_slot;
  };

  [[gnu::noinline]] posted_entry* search(std::uint64_t tag, const void* source) noexcept {
    posted_entry* entry = oldest_indexed(tag, source);
    if (entry != nullptr) return entry;
    std::size_t passed = 0;
    for (entry = first_unindexed(); entry != nullptr && !entry->pattern.matches(tag, source); ++passed) {
      entry = entry->next_;
    }
    if (passed > match_scan_limit) index_until(entry);
    return entry;
  }

  posted_entry* oldest_indexed(std::uint64_t tag, const void* source) noexcept {
    // A pass of its own lets the cache misses of all the groups overlap.
    for (std::uint64_t rest = groups_in_use_; rest != 0; rest &= rest - 1) {
      const auto number = static_cast<unsigned>(std::countr_zero(rest));
      chains_.prefetch(groups_[number].shape.hash(tag, source, number));
    }
    const record* oldest = nullptr;
    for (std::uint64_t rest = groups_in_use_; rest != 0; rest &= rest - 1) {
      const auto number = static_cast<unsigned>(std::countr_zero(rest));
      const std::uint32_t hash = groups_[number].shape.hash(tag, source, number);
      static_cast<void>(chains_.find(hash, [&](slot_id id) {
        const record& each = records_[id];
        if (oldest != nullptr && oldest->sequence < each.sequence) return true;
        if (each.entry->pattern.matches(tag, source)) oldest = &each;
        return oldest == &each;
      }));
    }
    return oldest != nullptr ? oldest->entry : nullptr;
  }

  [[nodiscard]] posted_entry* first_unindexed() const noexcept {
    return last_indexed_ != nullptr ? last_indexed_->next_ : head_;
  }

  void index_until(const posted_entry* end) noexcept {
    slot_id id = no_slot;
    try {
      for (posted_entry* entry = first_unindexed(); entry != end; entry = entry->next_) {
        id = records_.acquire();
        index(*entry, id);
        id = no_slot;
      }
    } catch (const std::bad_alloc&) {
      // The rest stays unindexed, and is still found by scanning.
      if (id != no_slot) records_.release(id);
    }
  }

  void index(posted_entry& entry, slot_id id) {
    const match_shape shape = match_shape::of(entry.pattern);
    const unsigned number = group_for(shape);
    chains_.append(id, hash_of(entry, number));
    records_[id] = {.entry = &entry, .sequence = next_sequence_++, .group = number};
    ++groups_[number].size;
    groups_in_use_ |= std::uint64_t{1} << number;
    entry.slot_ = id;
    last_indexed_ = &entry;
  }

  [[nodiscard]] std::uint32_t hash_of(const posted_entry& entry, unsigned number) const noexcept {
    return groups_[number].shape.hash(entry.pattern.value, entry.pattern.source, number);
  }

  unsigned group_for(const match_shape& shape) noexcept {
    const std::uint64_t taken = groups_in_use_ | (std::uint64_t{1} << catch_all);
    for (std::uint64_t rest = taken; rest != 0; rest &= rest - 1) {
      const auto number = static_cast<unsigned>(std::countr_zero(rest));
      if (groups_[number].shape == shape) return number;
    }
    const auto vacant = static_cast<unsigned>(std::countr_one(taken));
    if (vacant == max_groups) return catch_all;
    groups_[vacant].shape = shape;
    return vacant;
  }

  [[gnu::noinline]] void unindex(const posted_entry& entry) noexcept {
    const unsigned number = records_[entry.slot_].group;
    if (--groups_[number].size == 0) groups_in_use_ &= ~(std::uint64_t{1} << number);
    chains_.erase(entry.slot_, hash_of(entry, number));
    records_.release(entry.slot_);
    if (last_indexed_ == &entry) last_indexed_ = entry.prev_;
  }

  posted_entry* head_ = nullptr;
  posted_entry* tail_ = nullptr;
  posted_entry* last_indexed_ = nullptr;
  std::uint64_t next_sequence_ = 0;
  std::uint64_t groups_in_use_ = 0;  ///< One bit each.
  slot_pool<record> records_;
  hash_chains chains_;
  array<group, max_groups> groups_{};
};

}  // namespace ucxx::impl
