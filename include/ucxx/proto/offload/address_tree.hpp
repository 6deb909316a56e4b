// Entries in the order of their addresses, of which any can come or go in logarithmic time.
#pragma once

#include <cstdint>

#include <ucxx/base/replace.hpp>

namespace ucxx::impl {

/// A treap that links entries which others own. A std::map would lengthen the build of every program.
class address_tree {
 public:
  struct entry {
    std::uint64_t start = 0;
    std::uint64_t serial = 0;  ///< Orders those with the same start.
    entry* lower = nullptr;
    entry* higher = nullptr;
  };

  void insert(entry& added) noexcept {
    added.serial = ++inserted_;
    entry** place = &root_;
    while (*place != nullptr && rank_of(**place) > rank_of(added)) place = &side_for(added, **place);
    // What hung there is split between its two sides.
    entry** lower = &added.lower;
    entry** higher = &added.higher;
    for (entry* rest = impl::replace(*place, &added); rest != nullptr;) {
      entry**& open_end = precedes(*rest, added) ? lower : higher;
      *open_end = rest;
      open_end = &side_for(added, *rest);
      rest = *open_end;
    }
    *lower = *higher = nullptr;
  }

  /// It must be there.
  void erase(const entry& gone) noexcept {
    entry** place = &root_;
    while (*place != &gone) place = &side_for(gone, **place);
    entry* lower = gone.lower;
    entry* higher = gone.higher;
    while (lower != nullptr && higher != nullptr) {
      entry*& next = rank_of(*lower) > rank_of(*higher) ? lower : higher;
      *place = next;
      place = &side_for(gone, *next);
      next = *place;
    }
    *place = lower != nullptr ? lower : higher;
  }

  /// The one with the highest start that is not above `address`, and the latest of those; or null.
  [[nodiscard]] const entry* last_up_to(std::uint64_t address) const noexcept {
    const entry* found = nullptr;
    for (const entry* at = root_; at != nullptr; at = at == found ? at->higher : at->lower) {
      if (at->start <= address) found = at;
    }
    return found;
  }

 private:
  static bool precedes(const entry& first, const entry& second) noexcept {
    return first.start != second.start ? first.start < second.start : first.serial < second.serial;
  }

  static entry*& side_for(const entry& sought, entry& at) noexcept {
    return precedes(sought, at) ? at.lower : at.higher;
  }

  /// No entry is below one of a lower rank. The tree is shallow as ranks have nothing to do with the order.
  static std::uint64_t rank_of(const entry& of) noexcept {
    constexpr std::uint64_t golden = 0x9e3779b97f4a7c15;
    const std::uint64_t spread = of.serial * golden;
    return (spread ^ spread >> 32) * golden;
  }

  entry* root_ = nullptr;
  std::uint64_t inserted_ = 0;
};

}  // namespace ucxx::impl
