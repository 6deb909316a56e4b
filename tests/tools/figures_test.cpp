// The arithmetic of ucxx-perf: percentiles, and the fit of the cost model.
#include <cmath>

#include "../../tools/perf/fit.hpp"
#include "../../tools/perf/histogram.hpp"
#include "support/catch.hpp"

namespace {

bool within(double found, double wanted, double share) { return std::abs(found - wanted) <= wanted * share; }

/// A machine whose frames move 10 GB/s up to 1 MiB and 5 GB/s beyond, and whose two copiers do 4 GB/s each.
ucxx::perf::link_times known_machine() {
  ucxx::perf::link_times times{.small_alone = 200e-9, .small_in_burst = 30e-9, .copiers = 2};
  for (std::uint64_t size = 16 << 10; size <= 32 << 20; size *= 2) {
    const auto bytes = static_cast<double>(size);
    times.large.push_back(
        {size, 200e-9 + bytes / (size <= 1 << 20 ? 10e9 : 5e9), 800e-9 + 2e-6 + bytes / 8e9});
  }
  return times;
}

}  // namespace

TEST_CASE("a percentile is that of the sorted samples, to a fifth of a percent") {
  ucxx::perf::histogram times;
  for (int i = 0; i < 1000; ++i) times.add((i * 377 % 1000 + 1) * 1e-7);
  for (const double rank : {0.1, 25.0, 50.0, 99.0, 99.9})
    CHECK(within(times.percentile(rank), rank * 1e-6, 0.002));
  CHECK(within(times.percentile(0), times.least(), 0.002));
  CHECK(times.percentile(100) == times.most());

  ucxx::perf::histogram one;
  one.add(3.0);
  CHECK(one.percentile(50) == 3.0);
}

TEST_CASE("the fit recovers the figures of a known machine") {
  const ucxx::perf::link_fit found = fit(known_machine());
  CHECK(within(found.costs.overhead, 30e-9, 1e-6));
  CHECK(within(found.costs.latency, 140e-9, 1e-6));
  CHECK(within(found.costs.bandwidth, 10e9, 1e-6));
  CHECK(within(found.costs.copy_overhead, 2e-6, 1e-6));
  CHECK(within(found.costs.copy_bandwidth, 4e9, 1e-6));
  CHECK(found.cached_size == 1 << 20);
  CHECK(within(found.uncached_bandwidth, 10e9, 1e-6));
}

TEST_CASE("copies that slow down at the largest size are not overpriced below it, nor favoured there") {
  ucxx::perf::link_times times = known_machine();
  ucxx::perf::timed_size& largest = times.large.back();
  largest.by_copy *= 1.7;
  const ucxx::perf::link_fit found = fit(times);
  const auto by_copy = [&](std::uint64_t size) {
    return 800e-9 + found.costs.copy_overhead + static_cast<double>(size) / (2 * found.costs.copy_bandwidth);
  };
  for (const ucxx::perf::timed_size& each : times.large) {
    if (&each != &largest) CHECK(within(by_copy(each.size), each.by_copy, 0.05));
  }
  const double in_frames =
      static_cast<double>(largest.size) * (1 / found.costs.bandwidth + 1 / found.uncached_bandwidth);
  CHECK(within(by_copy(largest.size) - in_frames, largest.by_copy - largest.in_frames, 0.01));
}

TEST_CASE("the overhead of fragments is not counted in the bandwidth too") {
  ucxx::perf::link_times times = known_machine();
  times.segment_size = 8192;
  for (ucxx::perf::timed_size& each : times.large)
    each.in_frames += 30e-9 * (static_cast<double>(each.size) / 8192 - 1);
  CHECK(within(fit(times).costs.bandwidth, 10e9, 1e-6));
}

TEST_CASE("an adapter's copies give the bandwidth of its link") {
  ucxx::perf::link_times times = known_machine();
  times.by_adapter = true;
  for (ucxx::perf::timed_size& each : times.large)
    each.by_copy = 1e-6 + static_cast<double>(each.size) / 25e9;
  CHECK(within(fit(times).costs.bandwidth, 25e9, 1e-6));
  CHECK(fit(times).costs.copy_bandwidth == 0);
}

TEST_CASE("times that contradict each other still give valid settings") {
  const ucxx::perf::link_fit found = fit(ucxx::perf::link_times{
      .small_alone = 1e-3, .small_in_burst = 1, .large = {{1024, 1e-6, 1e-4}, {4096, 1e-7, 1e-6}}});
  for (const double figure :
       {found.costs.latency, found.costs.overhead, found.costs.bandwidth, found.costs.copy_overhead,
        found.costs.copy_bandwidth, found.uncached_bandwidth}) {
    CHECK((figure >= 1e-9 && std::isfinite(figure)));
  }
}
