// What a protocol costs, as piecewise-linear functions of the message size.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include <ucxx/base/array.hpp>
#include <ucxx/base/slice.hpp>
#include <ucxx/base/static_vector.hpp>

namespace ucxx::inline v1 {

inline constexpr std::uint64_t max_message_size = ~std::uint64_t{0};

/// Seconds, as a function of bytes.
struct line {
  double constant = 0;
  double per_byte = 0;

  [[nodiscard]] constexpr double at(double bytes) const noexcept { return constant + per_byte * bytes; }

  friend constexpr line operator+(line a, line b) noexcept {
    return {a.constant + b.constant, a.per_byte + b.per_byte};
  }
  friend constexpr line operator*(line a, double scale) noexcept {
    return {a.constant * scale, a.per_byte * scale};
  }
  friend constexpr bool operator==(line, line) = default;
};

/// The time a message takes from each resource. A lone message pays the sum. In a burst the resources work
/// side by side and the latency is hidden, so each message pays only for the busiest one.
struct cost_factors {
  line local_cpu{};
  line remote_cpu{};
  line local_transport{};
  line remote_transport{};
  line local_copy{};  ///< An asynchronous copy between kinds of memory.
  line remote_copy{};
  line latency{};

  friend constexpr bool operator==(const cost_factors&, const cost_factors&) = default;
};

}  // namespace ucxx::inline v1

namespace ucxx::impl {

/// Every factor but the latency.
inline constexpr array<line cost_factors::*, 6> resources{
    &cost_factors::local_cpu,        &cost_factors::remote_cpu, &cost_factors::local_transport,
    &cost_factors::remote_transport, &cost_factors::local_copy, &cost_factors::remote_copy};

constexpr cost_factors add_factors(cost_factors a, const cost_factors& b) noexcept {
  for (const auto resource : resources) a.*resource = a.*resource + b.*resource;
  a.latency = a.latency + b.latency;
  return a;
}

/// The cost of many overlapping fragments: the busiest resource works for each, the others show only once.
constexpr cost_factors pipeline_factors(const cost_factors& fragment, double fragment_size) noexcept {
  cost_factors result{.latency = {fragment.latency.at(fragment_size), 0}};
  auto busiest = resources[0];
  for (const auto resource : resources) {
    (result.*resource).constant = (fragment.*resource).at(fragment_size);
    if ((result.*resource).constant > (result.*busiest).constant) busiest = resource;
  }
  result.*busiest = fragment.*busiest + line{0, (fragment.*busiest).constant / fragment_size};
  return result;
}

}  // namespace ucxx::impl

namespace ucxx::inline v1 {

/// Cost factors over ranges of sizes, both ends included. A size in no range is one the protocol cannot send.
/// An operation that would need more than `max_segments` ranges throws errc::out_of_range.
class cost {
 public:
  struct segment {
    std::uint64_t first = 0;
    std::uint64_t last = 0;
    cost_factors factors{};
  };
  static constexpr std::size_t max_segments = 8;

  constexpr cost() = default;
  /// Empty if `first > last`.
  constexpr cost(std::uint64_t first, std::uint64_t last, const cost_factors& factors) {
    append(first, last, factors);
  }

  [[nodiscard]] constexpr bool empty() const noexcept { return segments_.empty(); }
  /// Sorted and disjoint.
  [[nodiscard]] constexpr std::span<const segment> segments() const noexcept {
    return {segments_.data(), segments_.size()};
  }

  /// Adds `factors` to each size from `first` to `last`. Those that were in no range join one.
  constexpr cost& add(std::uint64_t first, std::uint64_t last, const cost_factors& factors) {
    cost sum;
    bool pending = first <= last;  // Whether some of the range, from `first` on, is still to be added.
    for (const segment& old : segments_) {
      if (pending && first < old.first) {
        pending = last >= old.first;
        sum.append(first, pending ? old.first - 1 : last, factors);
        first = old.first;
      }
      if (!pending || first > old.last) {
        sum.segments_.push_back(old);
        continue;
      }
      pending = last > old.last;
      if (old.first < first) sum.append(old.first, first - 1, old.factors);
      sum.append(first, pending ? old.last : last, impl::add_factors(old.factors, factors));
      if (last < old.last) sum.append(last + 1, old.last, old.factors);
      first = old.last + 1;
    }
    if (pending) sum.append(first, last, factors);
    return *this = sum;
  }

  /// The same work as the other side sees it: local and remote change places.
  [[nodiscard]] constexpr cost peer_view() const noexcept {
    cost result = *this;
    for (segment& each : result.segments_) {
      const cost_factors mine = each.factors;
      each.factors = {.local_cpu = mine.remote_cpu,
                      .remote_cpu = mine.local_cpu,
                      .local_transport = mine.remote_transport,
                      .remote_transport = mine.local_transport,
                      .local_copy = mine.remote_copy,
                      .remote_copy = mine.local_copy,
                      .latency = mine.latency};
    }
    return result;
  }

  /// Cheaper by `fraction` (0.01 is 1 %), so that it wins a close contest.
  [[nodiscard]] constexpr cost biased(double fraction) const noexcept {
    cost result = *this;
    for (segment& each : result.segments_) {
      for (const auto resource : impl::resources) {
        each.factors.*resource = each.factors.*resource * (1 - fraction);
      }
      each.factors.latency = each.factors.latency * (1 - fraction);
    }
    return result;
  }

  /// Extended up to `limit` by sending longer messages as overlapping fragments of the largest size here.
  [[nodiscard]] constexpr cost pipelined(std::uint64_t limit) const {
    cost result = *this;
    const std::uint64_t fragment = empty() ? 0 : segments_.back().last;
    if (fragment > 0 && fragment < limit) {
      result.append(fragment + 1, limit,
                    impl::pipeline_factors(segments_.back().factors, static_cast<double>(fragment)));
    }
    return result;
  }

 private:
  constexpr void append(std::uint64_t first, std::uint64_t last, const cost_factors& factors) {
    if (first <= last) segments_.push_back({first, last, factors});
  }

  impl::static_vector<segment, max_segments> segments_;
};

/// The cost of doing both, for the sizes that both can do.
[[nodiscard]] constexpr cost aggregate(const cost& a, const cost& b) {
  cost both;
  for (const cost::segment& x : impl::slice(a.segments())) {
    for (const cost::segment& y : impl::slice(b.segments())) {
      both.add(std::max(x.first, y.first), std::min(x.last, y.last), impl::add_factors(x.factors, y.factors));
    }
  }
  return both;
}

}  // namespace ucxx::inline v1
