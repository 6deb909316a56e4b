// A worker's regions, by the addresses that frames name them with.
#pragma once

#include <ucxx/base/address_ranges.hpp>
#include <ucxx/base/concepts.hpp>
#include <ucxx/base/error.hpp>
#include <ucxx/transport/types.hpp>

namespace ucxx::impl {

struct exposed_range {
  std::uint64_t start = 0;
  std::uint64_t size = 0;
  std::byte* data = nullptr;
  bool removed = false;

  [[nodiscard]] UCXX_TRIVIAL std::byte* at(std::uint64_t address) const noexcept {
    return data + (address - start);
  }
};

/// A region's base is no pointer, though aligned like one, and is never given out again. So a stale key
/// cannot reach a later region.
template <extends<exposed_range> Region>
class region_table {
 public:
  /// The bases lie between `first` and `last`, and keep the pointers' alignment up to `spacing`.
  region_table(std::uint64_t first, std::uint64_t last, std::uint64_t spacing) noexcept
      : next_(first + spacing), last_(last), spacing_(spacing) {}

  /// Sets its range, and returns its base.
  std::uint64_t add(mutable_bytes memory, Region added = {}) {
    const std::uint64_t base = next_ + number_of(memory.data()) % spacing_;
    if (base > last_ || memory.size() > last_ - base)
      raise(errc::out_of_resources, "the addresses for regions are used up");
    static_cast<exposed_range&>(added) = {base, memory.size(), memory.data()};
    regions_.push_back(added);
    next_ = (base + memory.size()) / spacing_ * spacing_ + spacing_;
    return base;
  }

  /// Closing each gap at once would make it quadratic to remove many, so that waits until half are gaps.
  void remove(std::uint64_t base) noexcept {
    regions_[first_after(regions_, base) - 1].removed = true;
    if (2 * ++gaps_ >= regions_.size()) close_gaps();
  }

  /// Null unless the whole range lies in one region.
  [[nodiscard]] const Region* find(std::uint64_t address, std::uint64_t size) const noexcept {
    const Region* found = range_around(regions_, address, size);
    return found != nullptr && !found->removed ? found : nullptr;
  }

 private:
  void close_gaps() noexcept {
    std::size_t kept = 0;
    for (const Region& each : regions_) {
      if (!each.removed) regions_[kept++] = each;
    }
    for (; gaps_ != 0; --gaps_) regions_.pop_back();
  }

  vector<Region> regions_;
  std::size_t gaps_ = 0;
  std::uint64_t next_;
  std::uint64_t last_;
  std::uint64_t spacing_;
};

}  // namespace ucxx::impl
