// The messages that wait for a receive.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <new>

#include <ucxx/base/array.hpp>
#include <ucxx/base/inlining.hpp>
#include <ucxx/proto/match/chains.hpp>
#include <ucxx/proto/match/pattern.hpp>
#include <ucxx/proto/match/slab.hpp>

namespace ucxx::impl {

/// While it is queued, `tag` and `source` must not change, nor `request` once find_request has been called.
struct alignas(64) unexpected_message {
  std::uint64_t tag = 0;
  void* source = nullptr;
  std::uint64_t size = 0;
  std::uint64_t request = 0;
  std::uint64_t address = 0;
  void* storage = nullptr;
  std::uint8_t kind = 0;

  // The rest belongs to the queue.
  std::uint16_t views = 0;  ///< One bit for each view that has filed it.
  slot_id id = no_slot;
  slot_id next = no_slot;
  slot_id prev = no_slot;
};
static_assert(sizeof(unexpected_message) == 64);

/// A list in arrival order. Messages that a long scan has passed are filed in a view, which is a hash index
/// for patterns of that shape, so that no later scan for the shape passes them again. A view always holds the
/// oldest messages, and a hit in it ends the search. Arrivals never touch the views.
class unexpected_queue {
 public:
  unexpected_queue() = default;
  unexpected_queue(const unexpected_queue&) = delete;
  unexpected_queue& operator=(const unexpected_queue&) = delete;
  ~unexpected_queue() = default;

  [[nodiscard]] UCXX_TRIVIAL bool empty() const noexcept { return head_ == no_slot; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  /// The oldest message, or null.
  UCXX_TRIVIAL unexpected_message* front() noexcept { return empty() ? nullptr : &messages_[head_]; }

  /// The message stays at its address until it is released. Throws std::bad_alloc, and then changes nothing.
  unexpected_message& push(std::uint64_t tag, void* source) {
    const slot_id id = messages_.acquire();
    unexpected_message& message = messages_[id];
    message = {.tag = tag, .source = source, .id = id, .prev = tail_};
    (tail_ != no_slot ? messages_[tail_].next : head_) = id;
    tail_ = id;
    ++size_;
    return message;
  }

  /// The oldest message that `pattern` accepts, or null. It stays queued.
  unexpected_message* find(const match_pattern& pattern) noexcept {
    unexpected_message* oldest = front();
    if (oldest == nullptr || pattern.matches(oldest->tag, oldest->source)) [[likely]] {
      return oldest;
    }
    return search({.pattern = pattern});
  }

  /// The oldest message with this tag, source and request, or null. It stays queued.
  unexpected_message* find_request(std::uint64_t tag, const void* source, std::uint64_t request) noexcept {
    return search({.pattern = {tag, ~std::uint64_t{0}, source}, .by_request = true, .request = request});
  }

  /// Takes a queued message out of matching. It stays valid until it is released.
  void remove(unexpected_message& message) noexcept {
    if (message.views != 0) [[unlikely]] {
      unindex(message);
    }
    (message.prev != no_slot ? messages_[message.prev].next : head_) = message.next;
    (message.next != no_slot ? messages_[message.next].prev : tail_) = message.prev;
    --size_;
  }

  /// Frees the slot of a message that has been removed.
  void release(unexpected_message& message) noexcept { messages_.release(message.id); }

 private:
  struct query {
    match_pattern pattern;
    bool by_request = false;
    std::uint64_t request = 0;

    [[nodiscard]] bool accepts(const unexpected_message& message) const noexcept {
      return pattern.matches(message.tag, message.source) && (!by_request || message.request == request);
    }
  };

  struct view {
    match_shape shape;
    bool by_request = false;
    slot_id last = no_slot;  ///< It holds this message and all older ones. Without any, it is vacant.
    std::uint64_t last_used = 0;
    hash_chains chains;

    [[nodiscard]] bool is_made_for(const query& wanted) const noexcept {
      return shape == match_shape::of(wanted.pattern) && by_request == wanted.by_request;
    }
    [[nodiscard]] bool can_answer(const query& wanted) const noexcept {
      return shape.is_within(match_shape::of(wanted.pattern)) && (!by_request || wanted.by_request);
    }
    [[nodiscard]] std::uint32_t hash(std::uint64_t tag, const void* source,
                                     std::uint64_t request) const noexcept {
      return shape.hash(tag, source, by_request ? request : 0);
    }
    [[nodiscard]] std::uint32_t hash(const unexpected_message& message) const noexcept {
      return hash(message.tag, message.source, message.request);
    }
  };
  static constexpr std::size_t max_views = 16;
  /// Filling a view costs several scans, so shapes that outnumber the views must not keep evicting each
  /// other. A view is replaced only when this many searches have not used it.
  static constexpr std::uint64_t idle_searches = 256;

  [[gnu::noinline]] unexpected_message* search(const query& wanted) noexcept {
    ++searches_;
    view* index = view_for(wanted);
    if (index == nullptr) return scan(wanted, nullptr);
    index->last_used = searches_;
    const std::uint32_t hash = index->hash(wanted.pattern.value, wanted.pattern.source, wanted.request);
    std::size_t passed = 0;
    const slot_id id = index->chains.find(hash, [&](slot_id each) {
      return wanted.accepts(messages_[each]) || (++passed > match_scan_limit && !index->is_made_for(wanted));
    });
    if (id == no_slot) return scan(wanted, index);
    return wanted.accepts(messages_[id]) ? &messages_[id] : scan(wanted, nullptr);
  }

  /// Searches the messages that `index` lacks, or all if it is null, and files those passed if they are many.
  unexpected_message* scan(const query& wanted, view* index) noexcept {
    slot_id id = index != nullptr ? first_unindexed(*index) : head_;
    const auto goes_on = [&] { return id != no_slot && !wanted.accepts(messages_[id]); };
    std::size_t passed = 0;
    for (; passed <= match_scan_limit && goes_on(); ++passed) id = messages_[id].next;
    if (passed > match_scan_limit && index == nullptr) index = claim_view(wanted);
    if (passed > match_scan_limit && index != nullptr) {
      // The filing lags behind the scan, which fetches each bucket for it.
      bool filing = true;
      for (; filing && goes_on(); id = messages_[id].next) {
        index->chains.prefetch(index->hash(messages_[id]));
        filing = index_next(*index);
      }
      while (filing && first_unindexed(*index) != id) filing = index_next(*index);
    }
    while (goes_on()) id = messages_[id].next;
    return id != no_slot ? &messages_[id] : nullptr;
  }

  /// The view made for such queries, or else one that looks at less. Every view costs memory and slows
  /// removal, so a query borrows one for as long as its chains prove short.
  view* view_for(const query& wanted) noexcept {
    view* borrowed = nullptr;
    for (unsigned rest = views_in_use_; rest != 0; rest &= rest - 1) {
      view& each = lowest_view(rest);
      if (each.is_made_for(wanted)) return &each;
      if (each.can_answer(wanted)) borrowed = &each;
    }
    return borrowed;
  }

  /// A vacant view, or else one that has long been idle, or else null.
  view* claim_view(const query& wanted) noexcept {
    for (view& each : views_) {
      if (each.last == no_slot) return &assign(each, wanted);
    }
    for (view& each : views_) {
      if (searches_ - each.last_used <= idle_searches) continue;
      while (each.last != no_slot) unindex(each, messages_[each.last]);
      return &assign(each, wanted);
    }
    return nullptr;
  }

  view& assign(view& vacant, const query& wanted) const noexcept {
    vacant.shape = match_shape::of(wanted.pattern);
    vacant.by_request = wanted.by_request;
    vacant.last_used = searches_;
    return vacant;
  }

  slot_id first_unindexed(const view& index) noexcept {
    return index.last != no_slot ? messages_[index.last].next : head_;
  }

  /// Files the oldest message that the view lacks. Without memory, it stays unindexed and is found by
  /// scanning.
  bool index_next(view& index) noexcept {
    unexpected_message& message = messages_[first_unindexed(index)];
    try {
      index.chains.append(message.id, index.hash(message));
    } catch (const std::bad_alloc&) {
      return false;
    }
    const std::uint16_t bit = bit_of(index);
    message.views |= bit;
    views_in_use_ |= bit;
    index.last = message.id;
    return true;
  }

  [[gnu::noinline]] void unindex(unexpected_message& message) noexcept {
    // A pass of its own lets the cache misses of all the views overlap.
    for (unsigned rest = message.views; rest != 0; rest &= rest - 1)
      lowest_view(rest).chains.prefetch(lowest_view(rest).hash(message));
    for (unsigned rest = message.views; rest != 0; rest &= rest - 1) unindex(lowest_view(rest), message);
  }

  void unindex(view& index, unexpected_message& message) noexcept {
    const std::uint16_t bit = bit_of(index);
    index.chains.erase(message.id, index.hash(message));
    message.views ^= bit;
    if (index.last != message.id) return;
    index.last = message.prev;
    if (index.last == no_slot) views_in_use_ ^= bit;
  }

  view& lowest_view(unsigned bits) noexcept {
    return views_[static_cast<std::size_t>(std::countr_zero(bits))];
  }
  [[nodiscard]] std::uint16_t bit_of(const view& index) const noexcept {
    return static_cast<std::uint16_t>(1U << (&index - views_.data()));
  }

  slot_id head_ = no_slot;
  slot_id tail_ = no_slot;
  std::size_t size_ = 0;
  slot_pool<unexpected_message> messages_;
  std::uint64_t searches_ = 0;
  std::uint16_t views_in_use_ = 0;  ///< One bit each.
  array<view, max_views> views_{};
};

}  // namespace ucxx::impl
