// The threshold selector: worked cases at compile time, and random ones against brute force.
#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <random>
#include <stdexcept>
#include <string_view>
#include <system_error>
#include <vector>

#include <ucxx/proto/select/cache.hpp>
#include <ucxx/proto/select/table.hpp>

#include "support/catch.hpp"

using namespace ucxx;

namespace {

constexpr std::uint64_t max = max_message_size;
constexpr threshold automatic = threshold::automatic;
constexpr threshold infinite = threshold::infinite;

struct row {
  std::string_view name;
  std::uint64_t last;
};

constexpr threshold_table table_of(std::initializer_list<candidate> candidates, bool multi_send = false) {
  return impl::build_table({candidates.begin(), candidates.size()}, multi_send);
}

constexpr bool has_rows(const threshold_table& table, std::initializer_list<row> rows) {
  return std::ranges::equal(table, rows, [](const threshold_table::entry& entry, const row& expected) {
    return entry.name == expected.name && entry.last == expected.last &&
           entry.valid == (entry.name != "none");
  });
}

constexpr candidate linear(std::string_view name, line time, threshold from = automatic,
                           unsigned priority = 0) {
  return {.name = name, .cost = {0, max, {.local_cpu = time}}, .threshold = from, .priority = priority};
}

// Thresholds and priorities.
constexpr threshold_table four_protocols(threshold bcopy, threshold zcopy, threshold rndv) {
  return table_of(
      {{.name = "short", .protocol = 7, .cost = {0, 100, {.local_cpu = {10, 1}}}, .is_short = true},
       linear("bcopy", {40, 0.5}, bcopy, 20),
       linear("zcopy", {290, 0.25}, zcopy, 30),
       linear("rndv", {1540, 0.125}, rndv, 60)});
}
constexpr threshold_table by_cost = four_protocols(automatic, automatic, automatic);
static_assert(has_rows(by_cost, {{"short", 60}, {"bcopy", 1000}, {"zcopy", 10000}, {"rndv", max}}));
static_assert(by_cost.find(60).is_short && by_cost.find(60).protocol == 7 && !by_cost.find(61).is_short);
static_assert(by_cost.find(max).time == line{1540, 0.125});
static_assert(has_rows(four_protocols(automatic, automatic, 500),
                       {{"short", 60}, {"bcopy", 499}, {"rndv", max}}));
static_assert(has_rows(four_protocols(automatic, automatic, infinite),
                       {{"short", 60}, {"bcopy", 1000}, {"zcopy", max}}));
static_assert(has_rows(four_protocols(automatic, 2000, automatic),
                       {{"short", 60}, {"bcopy", 1999}, {"zcopy", 10000}, {"rndv", max}}));
static_assert(has_rows(four_protocols(0, automatic, automatic),
                       {{"bcopy", 1000}, {"zcopy", 10000}, {"rndv", max}}));
static_assert(has_rows(four_protocols(50, 5000, 3000), {{"short", 49}, {"bcopy", 2999}, {"rndv", max}}));

// Rounding and ties. In the third the lines cross at the sample point, and UCX keeps A for every size.
static_assert(has_rows(table_of({linear("A", {0, 1}), linear("B", {100.25, 0})}), {{"A", 100}, {"B", max}}));
static_assert(has_rows(table_of({linear("A", {0, 1}), linear("B", {100.5, 0})}), {{"A", 101}, {"B", max}}));
static_assert(has_rows(table_of({linear("A", {0, 1}), linear("B", {0.5, 0})}), {{"A", 1}, {"B", max}}));
static_assert(has_rows(table_of({linear("A", {5, 1}), linear("B", {5, 1})}), {{"A", max}}));
// A crossing beyond every size, and beyond every double.
static_assert(has_rows(table_of({linear("A", {0, 1e-300}), linear("B", {1e100, 0})}), {{"A", max}}));

// All disabled.
static_assert(has_rows(table_of({linear("A", {10, 1}, infinite, 20), linear("B", {110, 0.5}, 1000, 30)}),
                       {{"A", 200}, {"B", max}}));
static_assert(has_rows(table_of({linear("A", {10, 1}, infinite, 20), linear("B", {110, 0.5}, infinite, 30)}),
                       {{"A", 200}, {"B", max}}));

// Gaps.
constexpr std::array<candidate, 2> apart{{{.name = "A", .cost = {0, 100, {.local_cpu = {10, 1}}}},
                                          {.name = "B", .cost = {200, 1000, {.local_cpu = {10, 1}}}}}};
static_assert(has_rows(impl::build_table(apart, false),
                       {{"A", 100}, {"none", 199}, {"B", 1000}, {"none", max}}));
static_assert(has_rows(table_of({}), {{"none", max}}) && has_rows(threshold_table{}, {{"none", max}}));

// Two variants of one protocol do not merge.
static_assert(has_rows(table_of({linear("A", {0, 1}), linear("A", {100, 0})}), {{"A", 100}, {"A", max}}));

// Sum against envelope.
constexpr cost_factors copying{.local_cpu = {100, 0.5}, .local_transport = {0, 0.25}, .latency = {200, 0}};
constexpr cost_factors direct{.local_cpu = {300, 0}, .local_transport = {0, 0.25}, .latency = {1000, 0}};
constexpr std::array<candidate, 2> rivals{
    {{.name = "A", .cost = {0, max, copying}}, {.name = "B", .cost = {0, max, direct}}}};
static_assert(has_rows(impl::build_table(rivals, false), {{"A", 2000}, {"B", max}}));
static_assert(has_rows(impl::build_table(rivals, true), {{"A", 400}, {"B", max}}));
static_assert(impl::flatten(rivals[1].cost, true).front().last == 1200);

// Pipelining.
constexpr cost fragment{
    0, 1024, {.local_cpu = {128, 0.5}, .local_transport = {0, 0.25}, .latency = {200, 0}}};
constexpr cost pipeline = fragment.pipelined(max);
static_assert(pipeline.segments()[1].first == 1025 &&
              impl::total(pipeline.segments()[1].factors) == line{584, 0.625});
static_assert(has_rows(table_of({{.name = "A", .cost = pipeline}, linear("B", {2584, 0.125})}),
                       {{"A", 4000}, {"B", max}}));
static_assert(fragment.pipelined(1024).segments().size() == 1 && cost{}.pipelined(max).empty());
static_assert(cost(0, 0, copying).pipelined(max).segments().size() == 1);

// The peer's view and bias.
constexpr cost every_factor{0, max, {{2, 0}, {4, 0}, {6, 0}, {8, 0}, {10, 0}, {12, 0}, {14, 2}}};
static_assert(every_factor.peer_view().segments()[0].factors ==
              cost_factors{{4, 0}, {2, 0}, {8, 0}, {6, 0}, {12, 0}, {10, 0}, {14, 2}});
static_assert(every_factor.biased(0.25).segments()[0].factors ==
              cost_factors{{1.5, 0}, {3, 0}, {4.5, 0}, {6, 0}, {7.5, 0}, {9, 0}, {10.5, 1.5}});

/// Random costs whose numbers are exact in binary, and whose ranges end below `sizes` or never.
class generator {
 public:
  static constexpr std::uint64_t sizes = 200;

  explicit generator(unsigned seed) : random_(seed) {}

  unsigned below(unsigned bound) { return static_cast<unsigned>(random_() % bound); }

  cost::segment segment() {
    cost::segment result{.first = below(2) == 0 ? 0 : below(sizes),
                         .last = below(2) == 0 ? max : below(sizes)};
    for (const auto resource : impl::resources)
      result.factors.*resource = {below(256) / 4.0, below(16) / 16.0};
    result.factors.latency.constant = below(64);
    return result;
  }

  cost two_ranges() {
    const cost::segment a = segment();
    const cost::segment b = segment();
    return cost(a.first, a.last, a.factors).add(b.first, b.last, b.factors);
  }

  impl::candidate_list candidates() {
    impl::candidate_list list(1 + below(5));
    for (candidate& each : list) {
      const std::array<threshold, 4> choices{automatic, automatic, infinite, std::uint64_t{below(sizes)}};
      each = {.cost = two_ranges(), .threshold = choices[below(4)], .priority = below(3)};
    }
    return list;
  }

 private:
  std::mt19937 random_;
};

std::optional<cost_factors> factors_at(const cost& whole, std::uint64_t size) {
  for (const cost::segment& each : whole.segments()) {
    if (each.first <= size && size <= each.last) return each.factors;
  }
  return std::nullopt;
}

double time_at(const candidate& sender, std::uint64_t size, bool multi_send) {
  const cost_factors factors = *factors_at(sender.cost, size);
  const auto bytes = static_cast<double>(size);
  double sum = factors.latency.at(bytes);
  double busiest = 0;
  for (const auto resource : impl::resources) {
    sum += (factors.*resource).at(bytes);
    busiest = std::max(busiest, (factors.*resource).at(bytes));
  }
  return multi_send ? busiest : sum;
}

std::vector<const candidate*> allowed_at(const impl::candidate_list& candidates, std::uint64_t size) {
  std::vector<const candidate*> able;
  unsigned priority = 0;
  for (const candidate& each : candidates) {
    if (!factors_at(each.cost, size)) continue;
    able.push_back(&each);
    if (each.threshold.bytes <= size) priority = std::max(priority, each.priority);
  }
  std::vector<const candidate*> allowed = able;
  std::erase_if(allowed, [&](const candidate* each) {
    return each->priority < priority || (each->threshold != automatic && each->threshold.bytes > size);
  });
  return allowed.empty() ? able : allowed;
}

bool is_near_best(const threshold_table& table, const impl::candidate_list& candidates, std::uint64_t size,
                  bool multi_send) {
  const auto allowed = allowed_at(candidates, size);
  const threshold_table::entry& entry = table.find(size);
  if (allowed.empty() || !entry.valid) return allowed.empty() && !entry.valid;
  const candidate& winner = candidates[entry.candidate];
  // Crossings are rounded, so the winner may lose by what the steepest line gains in half a byte, for each
  // envelope that it went through.
  const double slack = multi_send ? 1 : 3;
  return std::ranges::count(allowed, &winner) == 1 &&
         std::ranges::all_of(allowed, [&](const candidate* each) {
           return time_at(winner, size, multi_send) <= time_at(*each, size, multi_send) + slack;
         });
}

}  // namespace

TEST_CASE("a table gives each size to the cheapest candidate allowed", "[select]") {
  const bool multi_send = GENERATE(false, true);
  for (unsigned seed = 0; seed < 150; ++seed) {
    CAPTURE(multi_send, seed);
    const impl::candidate_list candidates = generator(seed).candidates();
    const threshold_table table = impl::build_table(candidates, multi_send);
    REQUIRE(table[table.size() - 1].last == max);
    for (std::size_t i = 1; i < table.size(); ++i) {
      REQUIRE(table[i - 1].last < table[i].last);
      REQUIRE((table[i - 1].valid != table[i].valid || table[i - 1].candidate != table[i].candidate));
    }
    for (std::uint64_t size = 0; size < (1U << 30); size += size < generator::sizes ? 1 : size / 4) {
      if (!is_near_best(table, candidates, size, multi_send)) FAIL("wrong winner at " << size);
    }
  }
}

TEST_CASE("add and aggregate work size by size", "[select]") {
  for (unsigned seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    generator random(seed);
    const cost a = random.two_ranges();
    const cost b = random.two_ranges();
    const cost::segment extra = random.segment();
    const cost sum = cost(a).add(extra.first, extra.last, extra.factors);
    const cost both = aggregate(a, b);
    for (std::size_t i = 1; i < sum.segments().size(); ++i) {
      REQUIRE(sum.segments()[i - 1].last < sum.segments()[i].first);
    }
    for (std::uint64_t i = 0; i <= generator::sizes + 1; ++i) {
      const std::uint64_t size = i <= generator::sizes ? i : max;
      const auto of_a = factors_at(a, size);
      const auto of_b = factors_at(b, size);
      const bool added = extra.first <= size && size <= extra.last;
      REQUIRE(factors_at(sum, size) ==
              (added ? impl::add_factors(of_a.value_or(cost_factors{}), extra.factors) : of_a));
      REQUIRE(factors_at(both, size) ==
              (of_a && of_b ? std::optional(impl::add_factors(*of_a, *of_b)) : std::nullopt));
    }
  }
}

TEST_CASE("a cost or a table that outgrows its capacity throws", "[select]") {
  cost full;
  for (std::uint64_t i = 0; i < cost::max_segments; ++i) full.add(i, i, copying);
  CHECK_THROWS_AS(full.add(100, 200, copying), std::system_error);
  CHECK(full.segments().size() == cost::max_segments);

  impl::candidate_list many;
  for (std::uint64_t i = 0; i < threshold_table::max_entries; ++i) many.push_back({.cost = {i, i, copying}});
  CHECK_THROWS_AS(impl::build_table(many, false), std::system_error);
}

TEST_CASE("the cache builds each table once and never moves it", "[select]") {
  impl::selection_cache cache;
  std::size_t builds = 0;
  const auto build = [&] {
    ++builds;
    return by_cost;
  };
  std::array<const threshold_table*, 100> tables{};
  for (std::uint64_t i = 0; i < 100; ++i) tables[i] = &cache.find(0 - i, build);
  for (std::uint64_t i = 0; i < 200; ++i) REQUIRE(&cache.find(0 - i / 2, build) == tables[i / 2]);
  CHECK(builds == tables.size());
}

TEST_CASE("a build may use the cache, and may fail", "[select]") {
  impl::selection_cache cache;
  const auto named = [](std::string_view name) { return [name] { return table_of({linear(name, {})}); }; };

  SECTION("another key") {
    const auto outer = [&] {
      CHECK(cache.find(2, named("inner"))[0].name == "inner");
      return named("outer")();
    };
    CHECK(cache.find(1, outer)[0].name == "outer");
    CHECK(cache.find(2, named("again"))[0].name == "inner");
  }
  SECTION("the same key") {
    const auto outer = [&] {
      cache.find(1, named("inner"));
      return named("outer")();
    };
    CHECK(cache.find(1, outer)[0].name == "inner");
  }
  SECTION("an exception") {
    CHECK_THROWS_AS(cache.find(1, []() -> threshold_table { throw std::runtime_error("no"); }),
                    std::runtime_error);
    CHECK(cache.find(1, named("second try"))[0].name == "second try");
  }
}
