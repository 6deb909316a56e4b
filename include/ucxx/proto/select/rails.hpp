// Which further connections are worth making to a peer, for their bandwidth.
#pragma once

#include <algorithm>
#include <cstddef>

#include <ucxx/base/slice.hpp>
#include <ucxx/base/static_vector.hpp>

namespace ucxx::impl {

inline constexpr std::size_t max_rails = 4;

/// One end of a rail.
struct rail_end {
  std::size_t interface = 0;
  double bandwidth = 0;
  unsigned paths = 1;
};

struct rail_candidate {
  rail_end own;
  rail_end theirs;
  double delay = 0;  ///< Latency and the sender's overhead.
  unsigned priority = 0;

  [[nodiscard]] constexpr double bandwidth() const noexcept {
    return std::min(own.bandwidth, theirs.bandwidth);
  }
};

struct rail_choice {
  rail_candidate over;
  std::size_t candidate = 0;  ///< Its index among those offered.
  unsigned path = 0;
};

using rail_choices = static_vector<rail_choice, max_rails>;

/// What a device has left for one more rail, or 0 if its paths are used up.
constexpr double spare_bandwidth(const rail_end& end, unsigned in_use) noexcept {
  return in_use >= end.paths ? 0 : end.bandwidth * (end.paths - in_use) / end.paths;
}

/// How many of the chosen have the same interface as `other` at that end.
constexpr unsigned rails_at(const rail_choices& chosen, rail_end rail_candidate::* end,
                            const rail_candidate& other) noexcept {
  unsigned count = 0;
  for (const rail_choice& taken : chosen)
    count += (taken.over.*end).interface == (other.*end).interface ? 1 : 0;
  return count;
}

/// The first of the result is the lane. Each of the others is the best of those left for a 256 KiB message.
constexpr rail_choices choose_rails(const rail_candidate& lane, slice<rail_candidate> offered,
                                    std::size_t limit) {
  constexpr double typical_size = 256 << 10;
  constexpr double worst_ratio = 4;  // A slower rail would only hold the others up.
  double fastest = lane.bandwidth();
  for (const rail_candidate& each : offered) fastest = std::max(fastest, each.bandwidth());

  rail_choices chosen{{.over = lane}};
  while (chosen.size() < limit) {
    rail_choice best;
    double best_score = 0;
    for (std::size_t index = 0; index < offered.size(); ++index) {
      const rail_candidate& each = offered[index];
      const unsigned here = rails_at(chosen, &rail_candidate::own, each);
      const unsigned there = rails_at(chosen, &rail_candidate::theirs, each);
      const double ours = spare_bandwidth(each.own, here);
      const double theirs = spare_bandwidth(each.theirs, there);
      if (ours == 0 || theirs == 0 || each.bandwidth() * worst_ratio < fastest) continue;
      // The small term lets the faster end break a tie.
      const double score =
          1 / (typical_size / (std::min(ours, theirs) + (ours + theirs) / 1000) + each.delay);
      const double margin = 1e-6 * (score + best_score);
      if (score > best_score + margin ||
          (score > best_score - margin && each.priority > best.over.priority)) {
        best = {each, index, here};
        best_score = score;
      }
    }
    if (best_score == 0) break;
    chosen.push_back(best);
  }
  return chosen;
}

}  // namespace ucxx::impl
