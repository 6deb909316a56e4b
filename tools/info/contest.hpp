// The protocols' bids for one operation over one link, in the form that the pictures need.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <ucxx/base/text.hpp>
#include <ucxx/proto/select/table.hpp>

#include "../units.hpp"

namespace ucxx::info {

struct contest {
  struct bid {
    std::string name;
    impl::vector<impl::piece> pieces;
    bool wins = false;  ///< At some size.

    /// Empty if it cannot carry that size.
    [[nodiscard]] std::optional<double> seconds_at(std::uint64_t size) const {
      for (const impl::piece& each : pieces) {
        if (each.first <= size && size <= each.last) return each.time.at(static_cast<double>(size));
      }
      return std::nullopt;
    }
  };

  struct range {
    std::uint64_t first = 0;
    std::uint64_t last = 0;
    std::size_t winner = 0;  ///< Among the bids.
  };

  contest(std::string heading, const impl::candidate_list& candidates, const threshold_table& table,
          bool burst)
      : title(std::move(heading)) {
    for (const candidate& each : candidates) {
      std::string name(each.name);
      if (!each.variant.empty()) name.append(" (").append(each.variant).append(")");
      bids.push_back({name, impl::flatten(each.cost, burst)});
    }
    std::uint64_t first = 0;
    for (const threshold_table::entry& each : table) {
      if (each.valid) {
        ranges.push_back({first, each.last, each.candidate});
        bids[each.candidate].wins = true;
      }
      first = each.last + 1;
    }
  }

  std::string title;
  std::vector<bid> bids;
  std::vector<range> ranges;
};

inline std::string range_text(std::uint64_t first, std::uint64_t last) {
  return std::to_string(first) + " .. " + (last == max_message_size ? "inf" : std::to_string(last));
}

/// Neighbours differ also for readers who confuse red and green.
inline const char* colour_of(std::size_t bid) {
  constexpr std::array<const char*, 10> colours{"#0072b2", "#e69f00", "#56b4e9", "#009e73", "#cc79a7",
                                                "#7f3c8d", "#8c6d31", "#a6a600", "#444444", "#d55e00"};
  return colours[bid % colours.size()];
}

}  // namespace ucxx::info
