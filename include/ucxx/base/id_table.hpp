// Ids for objects that a peer names: an index and a generation, so a stale or invented id finds nothing.
#pragma once

#include <concepts>
#include <cstdint>

#include <ucxx/base/vector.hpp>

namespace ucxx::impl {

template <class T>
concept identified = std::same_as<decltype(T::id), std::uint64_t>;

/// The object keeps its own id, and with it the generation, so a slot is one word. No id is 0.
template <identified T>
class id_table {
 public:
  void insert(T& object) {
    if (free_ == none) {
      slots_.push_back(vacant(none));
      free_ = static_cast<std::uint32_t>(slots_.size() - 1);
    }
    const std::uint32_t index = free_;
    free_ = static_cast<std::uint32_t>(slots_[index] >> 1);
    slots_[index] = reinterpret_cast<std::uintptr_t>(&object);
    if (++generation_ == 0) generation_ = 1;
    object.id = std::uint64_t{generation_} << 32 | index;
  }

  void erase(T& object) noexcept {
    const auto index = static_cast<std::uint32_t>(object.id);
    slots_[index] = vacant(free_);
    free_ = index;
    object.id = 0;
  }

  [[nodiscard]] T* find(std::uint64_t id) const noexcept {
    const auto index = static_cast<std::uint32_t>(id);
    if (index >= slots_.size() || (slots_[index] & 1) != 0) return nullptr;
    auto* object = reinterpret_cast<T*>(slots_[index]);  // NOLINT(performance-no-int-to-ptr)
    return object->id == id ? object : nullptr;
  }

 private:
  static constexpr std::uint32_t none = UINT32_MAX;

  /// Odd, which no pointer to a T is.
  static constexpr std::uint64_t vacant(std::uint32_t next) noexcept { return std::uint64_t{next} << 1 | 1; }

  vector<std::uint64_t> slots_;
  std::uint32_t free_ = none;
  std::uint32_t generation_ = 0;
};

}  // namespace ucxx::impl
