// The threshold table, which gives the protocol for each message size, and the contest that fills it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include <ucxx/base/slice.hpp>
#include <ucxx/base/static_vector.hpp>
#include <ucxx/base/threshold.hpp>
#include <ucxx/base/vector.hpp>
#include <ucxx/proto/select/cost.hpp>
#include <ucxx/proto/select/envelope.hpp>

namespace ucxx::impl {
class table_builder;
}  // namespace ucxx::impl

namespace ucxx::inline v1 {

/// One way to carry out an operation. The characters of its names must outlive the tables built from it.
struct candidate {
  std::string_view name{};
  std::string_view variant{};  ///< Such as the rendezvous scheme. May be empty.
  std::uint8_t protocol = 0;   ///< The caller's index, handed back in the table.
  ucxx::cost cost{};
  /// Below a numeric threshold the candidate is a last resort. From there on it shuts out those of lower
  /// priority, and competes on cost with the rest. With an infinite one it is always a last resort.
  ucxx::threshold threshold = ucxx::threshold::automatic;
  unsigned priority = 0;
  bool is_short = false;
};

/// Consecutive ranges of sizes, from 0 to max_message_size, each with the candidate that won it.
class threshold_table {
 public:
  /// The defaults are the placeholder, which holds the sizes that no candidate can send.
  struct entry {
    std::uint64_t last = max_message_size;
    std::uint8_t protocol = 0;
    bool is_short = false;
    bool valid = false;
    std::uint32_t candidate = 0;  ///< The winner's position among the candidates.
    std::string_view name = "none";
    std::string_view variant{};
    line time{};  ///< The winner's cost where the range begins.
  };
  static constexpr std::size_t max_entries = 32;

  /// A table that can send nothing.
  constexpr threshold_table() { entries_.push_back({}); }

  [[nodiscard]] constexpr const entry& find(std::uint64_t bytes) const noexcept {
    const entry* at = begin();
    while (at->last < bytes) ++at;  // The final entry ends at the largest size.
    return *at;
  }

  [[nodiscard]] constexpr std::size_t size() const noexcept { return entries_.size(); }
  [[nodiscard]] constexpr const entry* begin() const noexcept { return entries_.begin(); }
  [[nodiscard]] constexpr const entry* end() const noexcept { return entries_.end(); }
  constexpr const entry& operator[](std::size_t index) const noexcept { return entries_[index]; }

 private:
  friend impl::table_builder;

  impl::static_vector<entry, max_entries> entries_;
};

}  // namespace ucxx::inline v1

namespace ucxx::impl {

using candidate_list = vector<candidate>;

/// Walks up the sizes in steps within which no cost line and no threshold changes.
class table_builder {
 public:
  constexpr table_builder(slice<candidate> candidates, bool multi_send) : candidates_(candidates) {
    for (std::size_t id = 0; id < candidates.size(); ++id) {
      for (const piece& each : flatten(candidates[id].cost, multi_send)) {
        pieces_.push_back({each.first, each.last, each.time, id});
      }
    }
  }

  [[nodiscard]] constexpr threshold_table build() const {
    threshold_table table;
    table.entries_.clear();
    for (std::uint64_t first = 0;;) {
      const std::uint64_t last = end_of_step(first);
      const vector<contender> pool = contenders(first);
      // The placeholder's cost is infinite, which constant evaluation cannot compute with. It loses to any
      // candidate, so it simply takes the steps that have none.
      if (pool.empty()) {
        append(table, {.last = last});
      } else {
        for (const piece& won : lower_envelope(pool, first, last)) append(table, entry_for(won));
      }
      if (last == max_message_size) return table;
      first = last + 1;
    }
  }

 private:
  [[nodiscard]] constexpr std::uint64_t threshold_of(std::size_t id) const noexcept {
    return candidates_[id].threshold.bytes;
  }
  [[nodiscard]] constexpr bool is_automatic(std::size_t id) const noexcept {
    return candidates_[id].threshold == threshold::automatic;
  }
  [[nodiscard]] constexpr bool is_numeric(std::size_t id) const noexcept {
    return !is_automatic(id) && candidates_[id].threshold != threshold::infinite;
  }
  [[nodiscard]] constexpr bool is_forced(std::size_t id, std::uint64_t size) const noexcept {
    return is_numeric(id) && threshold_of(id) <= size;
  }

  [[nodiscard]] constexpr std::uint64_t end_of_step(std::uint64_t first) const noexcept {
    std::uint64_t last = max_message_size;
    for (const piece& each : pieces_) {
      if (each.last < first) continue;
      std::uint64_t end = each.last;
      if (each.first > first) {
        end = each.first - 1;
      } else if (is_numeric(each.id) && threshold_of(each.id) > first && threshold_of(each.id) <= end) {
        end = threshold_of(each.id) - 1;
      }
      last = std::min(last, end);
    }
    return last;
  }

  /// The candidates that can send `size` and that the thresholds allow, or if they allow none, all that can.
  [[nodiscard]] constexpr vector<contender> contenders(std::uint64_t size) const {
    vector<contender> able;
    unsigned forced_priority = 0;
    for (const piece& each : pieces_) {
      if (size < each.first || size > each.last) continue;
      able.push_back({each.time, each.id});
      const unsigned priority = candidates_[each.id].priority;
      if (is_forced(each.id, size) && priority > forced_priority) forced_priority = priority;
    }
    vector<contender> allowed;
    for (const contender& each : able) {
      const bool enabled = is_automatic(each.id) || is_forced(each.id, size);
      if (enabled && candidates_[each.id].priority >= forced_priority) allowed.push_back(each);
    }
    return allowed.empty() ? able : allowed;
  }

  [[nodiscard]] constexpr threshold_table::entry entry_for(const piece& won) const noexcept {
    const candidate& winner = candidates_[won.id];
    return {.last = won.last,
            .protocol = winner.protocol,
            .is_short = winner.is_short,
            .valid = true,
            .candidate = static_cast<std::uint32_t>(won.id),
            .name = winner.name,
            .variant = winner.variant,
            .time = won.time};
  }

  static constexpr void append(threshold_table& table, const threshold_table::entry& next) {
    auto& entries = table.entries_;
    if (!entries.empty() && entries.back().valid == next.valid &&
        entries.back().candidate == next.candidate) {
      entries.back().last = next.last;
    } else {
      entries.push_back(next);
    }
  }

  slice<candidate> candidates_;
  vector<piece> pieces_;  ///< Of every candidate, in order of registration.
};

/// Gives each size to the cheapest candidate that the thresholds allow, the earlier one on a tie, or else to
/// the placeholder. Throws errc::out_of_range if that takes more than threshold_table::max_entries.
[[nodiscard]] constexpr threshold_table build_table(slice<candidate> candidates, bool multi_send) {
  return table_builder(candidates, multi_send).build();
}

}  // namespace ucxx::impl
