// The distribution of any number of times, in fixed memory.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

namespace ucxx::perf {

/// A bucket is the leading bits of a float, which gives 256 to each doubling.
class histogram {
 public:
  /// `seconds` is not negative.
  void add(double seconds) {
    ++counts_[std::bit_cast<std::uint32_t>(static_cast<float>(seconds)) >> dropped_bits];
    ++total_;
    least_ = std::min(least_, seconds);
    most_ = std::max(most_, seconds);
  }

  [[nodiscard]] double least() const { return least_; }
  [[nodiscard]] double most() const { return most_; }

  /// The time that `rank` percent of the samples do not exceed, to within 0.2 %. There must be a sample.
  [[nodiscard]] double percentile(double rank) const {
    const double wanted = std::max(1.0, std::ceil(rank * static_cast<double>(total_) / 100));
    if (wanted >= static_cast<double>(total_)) return most_;
    std::uint32_t bucket = 0;
    for (std::uint64_t seen = counts_[0]; static_cast<double>(seen) < wanted;) seen += counts_[++bucket];
    const auto middle = std::bit_cast<float>(bucket << dropped_bits | 1U << (dropped_bits - 1));
    return std::clamp<double>(middle, least_, most_);
  }

 private:
  static constexpr unsigned dropped_bits = 15;

  std::vector<std::uint64_t> counts_ = std::vector<std::uint64_t>(std::size_t{1} << (31 - dropped_bits));
  std::uint64_t total_ = 0;
  double least_ = std::numeric_limits<double>::infinity();
  double most_ = 0;
};

}  // namespace ucxx::perf
