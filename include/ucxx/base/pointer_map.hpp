// Objects by 64-bit key. The hash table knows nothing of their type, so it is compiled once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include <ucxx/base/concepts.hpp>
#include <ucxx/base/inlining.hpp>
#include <ucxx/base/list.hpp>
#include <ucxx/base/replace.hpp>

namespace ucxx::impl {

/// Each peer has several, most of them empty or nearly so. Those have a single bucket, which lies within.
class key_index {
 public:
  /// Its list node is its place in the order of insertion.
  struct entry : list_node {
    std::uint64_t key = 0;
    entry* chained = nullptr;
  };

  key_index() = default;
  key_index(const key_index&) = delete;
  key_index& operator=(const key_index&) = delete;
  ~key_index() { free_buckets(); }

  list<entry> entries;

  [[nodiscard]] UCXX_TRIVIAL std::size_t size() const noexcept { return size_; }

  [[nodiscard]] entry* find(std::uint64_t key) noexcept {
    entry* at = bucket_of(key);
    while (at != nullptr && at->key != key) at = at->chained;
    return at;
  }

  /// After this, one `insert` cannot throw.
  void make_room() {
    if (size_ <= mask_ || size_ < unhashed) return;
    auto* larger = new entry*[std::size_t{2} * size_]();
    free_buckets();
    buckets_ = larger;
    mask_ = 2 * size_ - 1;
    for (entry& each : entries) chain(each);
  }

  void insert(entry& added) noexcept {
    entries.push_back(added);
    chain(added);
    ++size_;
  }

  void erase(entry& gone) noexcept {
    entry** place = &bucket_of(gone.key);
    while (*place != &gone) place = &(*place)->chained;
    *place = gone.chained;
    gone.unlink();
    --size_;
  }

 private:
  static constexpr std::uint32_t unhashed = 4;

  entry*& bucket_of(std::uint64_t key) noexcept {
    return mask_ == 0 ? only_ : buckets_[(key * 0x9e3779b97f4a7c15 >> 32) & mask_];
  }

  void chain(entry& each) noexcept { each.chained = impl::replace(bucket_of(each.key), &each); }

  void free_buckets() const noexcept {
    if (mask_ != 0) delete[] buckets_;
  }

  // NOLINTBEGIN(readability-identifier-naming): they are private, though the union's are not
  union {
    entry* only_ = nullptr;  ///< While `mask_` is 0.
    entry** buckets_;
  };
  // NOLINTEND(readability-identifier-naming)
  std::uint32_t mask_ = 0;
  std::uint32_t size_ = 0;
};

/// Owns its objects, whose addresses never change. A loop over it may erase the one it stands on.
template <class T>
class pointer_map {
  struct entry : key_index::entry {
    T value;
  };

 public:
  struct iterator : list_cursor {
    UCXX_TRIVIAL T& operator*() const noexcept { return static_cast<entry*>(at)->value; }
  };

  UCXX_TRIVIAL pointer_map() = default;
  pointer_map(const pointer_map&) = delete;
  pointer_map& operator=(const pointer_map&) = delete;
  UCXX_TRIVIAL ~pointer_map() { clear(); }

  [[nodiscard]] UCXX_TRIVIAL bool empty() const noexcept { return index_.entries.empty(); }
  [[nodiscard]] UCXX_TRIVIAL std::size_t size() const noexcept { return index_.size(); }
  [[nodiscard]] iterator begin() const noexcept { return {index_.entries.begin()}; }
  [[nodiscard]] UCXX_TRIVIAL const list_node* end() const noexcept { return index_.entries.end(); }

  [[nodiscard]] UCXX_TRIVIAL T* find(std::uint64_t key) const noexcept {
    key_index::entry* found = index_.find(key);
    return found != nullptr ? &static_cast<entry*>(found)->value : nullptr;
  }

  /// The key must be new.
  template <class... Arguments>
    requires made_from<T, Arguments...>
  UCXX_TRIVIAL T& emplace(std::uint64_t key, Arguments&&... arguments) {
    index_.make_room();
    auto* added = new entry{{{}, key}, T(std::forward<Arguments>(arguments)...)};
    index_.insert(*added);
    return added->value;
  }

  /// The key must be there.
  void erase(std::uint64_t key) noexcept {
    auto* gone = static_cast<entry*>(index_.find(key));
    index_.erase(*gone);
    delete gone;
  }

  /// The first key must be there, and the second new.
  void rekey(std::uint64_t from, std::uint64_t to) noexcept {
    key_index::entry& moved = *index_.find(from);
    index_.erase(moved);
    moved.key = to;
    index_.insert(moved);
  }

  void clear() noexcept {
    while (!index_.entries.empty()) erase(index_.entries.front().key);
  }

 private:
  mutable key_index index_;
};

}  // namespace ucxx::impl
