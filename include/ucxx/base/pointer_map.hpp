// Objects by 64-bit key. The hash table knows nothing of their type, so it is compiled once.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <utility>

#include <ucxx/base/list.hpp>
#include <ucxx/base/vector.hpp>

namespace ucxx::impl {

class key_index {
 public:
  /// Its list node is its place in the order of insertion.
  struct entry : list_node {
    std::uint64_t key = 0;
    entry* chained = nullptr;
  };

  list<entry> entries;

  [[nodiscard]] entry* find(std::uint64_t key) const noexcept {
    entry* at = size_ != 0 ? static_cast<entry*>(buckets_[bucket_of(key)]) : nullptr;
    while (at != nullptr && at->key != key) at = at->chained;
    return at;
  }

  /// After this, one `insert` cannot throw.
  void make_room() {
    if (size_ < buckets_.size()) return;
    buckets_ = vector<void*>(size_ == 0 ? 8 : 2 * size_);
    for (entry& each : entries) chain(each);
  }

  void insert(entry& added) noexcept {
    entries.push_back(added);
    chain(added);
    ++size_;
  }

  void erase(entry& gone) noexcept {
    void*& head = buckets_[bucket_of(gone.key)];
    auto* before = static_cast<entry*>(head);
    if (before == &gone) {
      head = gone.chained;
    } else {
      while (before->chained != &gone) before = before->chained;
      before->chained = gone.chained;
    }
    gone.unlink();
    --size_;
  }

 private:
  [[nodiscard]] std::size_t bucket_of(std::uint64_t key) const noexcept {
    return (key * 0x9e3779b97f4a7c15 >> 32) & (buckets_.size() - 1);
  }

  void chain(entry& each) noexcept {
    void*& head = buckets_[bucket_of(each.key)];
    each.chained = static_cast<entry*>(head);
    head = &each;
  }

  vector<void*> buckets_;
  std::size_t size_ = 0;
};

/// Owns its objects, whose addresses never change. A loop over it may erase the one it stands on.
template <class T>
class pointer_map {
  struct entry : key_index::entry {
    T value;
  };

 public:
  struct iterator {
    list<key_index::entry>::iterator at;

    T& operator*() const noexcept { return static_cast<entry&>(*at).value; }
    void operator++() noexcept { ++at; }
    bool operator==(const iterator& other) const noexcept { return at == other.at; }
  };

  pointer_map() = default;
  pointer_map(const pointer_map&) = delete;
  pointer_map& operator=(const pointer_map&) = delete;
  ~pointer_map() { clear(); }

  [[nodiscard]] iterator begin() const noexcept { return {index_.entries.begin()}; }
  [[nodiscard]] iterator end() const noexcept { return {index_.entries.end()}; }

  [[nodiscard]] T* find(std::uint64_t key) const noexcept {
    key_index::entry* found = index_.find(key);
    return found != nullptr ? &static_cast<entry*>(found)->value : nullptr;
  }

  /// The key must be new.
  template <class... Arguments>
    requires std::constructible_from<T, Arguments...>
  T& emplace(std::uint64_t key, Arguments&&... arguments) {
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

  void clear() noexcept {
    while (!index_.entries.empty()) erase(index_.entries.front().key);
  }

 private:
  mutable key_index index_;
};

}  // namespace ucxx::impl
