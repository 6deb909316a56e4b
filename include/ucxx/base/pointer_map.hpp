// Objects by 64-bit key. Every use shares one hash table instantiation, which keeps compile times down.
#pragma once

#include <concepts>
#include <cstdint>
#include <utility>
#include <unordered_map>

namespace ucxx::impl {

/// Owns its objects, whose addresses never change.
template <class T>
class pointer_map {
 public:
  pointer_map() = default;
  pointer_map(const pointer_map&) = delete;
  pointer_map& operator=(const pointer_map&) = delete;
  ~pointer_map() { clear(); }

  [[nodiscard]] T* find(std::uint64_t key) const noexcept {
    const auto found = items_.find(key);
    return found == items_.end() ? nullptr : static_cast<T*>(found->second);
  }

  /// The key must be new.
  template <class... Arguments>
  T& emplace(std::uint64_t key, Arguments&&... arguments) {
    void*& place = items_[key];
    try {
      place = new T(std::forward<Arguments>(arguments)...);
    } catch (...) {
      items_.erase(key);
      throw;
    }
    return *static_cast<T*>(place);
  }

  void erase(std::uint64_t key) noexcept {
    delete find(key);
    items_.erase(key);
  }

  template <std::predicate<T&> Doomed>
  void erase_if(Doomed doomed) noexcept {
    for (auto at = items_.begin(); at != items_.end();) {
      auto* item = static_cast<T*>(at->second);
      if (doomed(*item)) {
        delete item;
        at = items_.erase(at);
      } else {
        ++at;
      }
    }
  }

  void clear() noexcept {
    for_each([](T& item) { delete &item; });
    items_.clear();
  }

  /// `visit` must not add or erase.
  template <std::invocable<T&> Visit>
  void for_each(Visit visit) const {
    for (const auto& item : items_) visit(*static_cast<T*>(item.second));
  }

 private:
  std::unordered_map<std::uint64_t, void*> items_;
};

}  // namespace ucxx::impl
