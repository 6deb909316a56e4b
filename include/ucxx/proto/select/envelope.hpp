// Envelopes of lines over a range of sizes, and the one line per range that they make of a cost.
#pragma once

#include <cstddef>
#include <cstdint>

#include <ucxx/base/slice.hpp>
#include <ucxx/base/vector.hpp>
#include <ucxx/proto/select/cost.hpp>

namespace ucxx::impl {

/// A line, and the caller's number for it.
struct contender {
  line time{};
  std::size_t id = 0;
};

/// A range of sizes, both ends included, and the line that holds there.
struct piece {
  std::uint64_t first = 0;
  std::uint64_t last = 0;
  line time{};
  std::size_t id = 0;
};

/// The last size that `leader` keeps against `rival`: their crossing, rounded half up.
constexpr std::uint64_t last_size_ahead(line leader, line rival) noexcept {
  constexpr double beyond_sizes = 0x1p64;
  const double lead = rival.constant - leader.constant;
  const double loss_per_byte = leader.per_byte - rival.per_byte;
  // Constant evaluation rejects a quotient that overflows and a cast that is out of range, so test first.
  const bool crosses = loss_per_byte > 0 && lead < loss_per_byte * beyond_sizes;
  if (!crosses) return max_message_size;
  if (lead < 0) return 0;
  const double rounded = lead / loss_per_byte + 0.5;
  return rounded < beyond_sizes ? static_cast<std::uint64_t>(rounded) : max_message_size;
}

/// Splits the sizes from `first` to `last` by which line of `pool`, not empty, is lowest. The earlier line
/// wins a tie. Unlike in UCX, it still gives way if the other is lower from there on.
constexpr vector<piece> lower_envelope(vector<contender> pool, std::uint64_t first, std::uint64_t last) {
  vector<piece> pieces;
  for (;;) {
    const double sample = static_cast<double>(first) + (first == last ? 0 : 0.5);
    auto* lowest = pool.begin();
    for (auto* each = pool.begin(); each != pool.end(); ++each) {
      if (each->time.at(sample) < lowest->time.at(sample)) lowest = each;
    }
    // A line that is overtaken never leads again. Dropping it ends the loop even where doubles are too
    // coarse to tell neighbouring sizes apart.
    const contender leader = *lowest;
    pool.erase(static_cast<std::size_t>(lowest - pool.begin()));

    std::uint64_t end = last;
    for (const contender& rival : pool) {
      const std::uint64_t kept = last_size_ahead(leader.time, rival.time);
      if (kept < end) end = kept < first ? first : kept;
    }
    pieces.push_back({first, end, leader.time, leader.id});
    if (end == last) return pieces;
    first = end + 1;
  }
}

/// The time of the busiest resource at each size of `segment`. The later resource wins a tie.
constexpr vector<piece> upper_envelope(const cost::segment& segment) {
  vector<contender> mirrored(resources.size());
  for (std::size_t i = 0; i < resources.size(); ++i) {
    mirrored[resources.size() - 1 - i] = {segment.factors.*resources[i] * -1, i};
  }
  vector<piece> pieces = lower_envelope(mirrored, segment.first, segment.last);
  for (piece& each : pieces) each.time = segment.factors.*resources[each.id];
  return pieces;
}

constexpr line total(const cost_factors& factors) noexcept {
  line sum;
  for (const auto resource : resources) sum = sum + factors.*resource;
  return sum + factors.latency;
}

/// The time per message, of one alone or of one in a burst, as sorted and disjoint pieces.
constexpr vector<piece> flatten(const cost& whole, bool multi_send) {
  vector<piece> pieces;
  for (const cost::segment& segment : slice(whole.segments())) {
    if (multi_send) {
      for (const piece& each : upper_envelope(segment)) pieces.push_back(each);
    } else {
      pieces.push_back({segment.first, segment.last, total(segment.factors)});
    }
  }
  return pieces;
}

}  // namespace ucxx::impl
