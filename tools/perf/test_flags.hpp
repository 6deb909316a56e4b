// The flags that describe tests, on the command line or on a line of a batch file, and the plans that they
// make.
#pragma once

#include <algorithm>
#include <chrono>
#include <numeric>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include <ucxx/base/spelling.hpp>
#include <ucxx/base/text.hpp>
#include <ucxx/base/units.hpp>

#include "plan.hpp"

namespace ucxx::perf {

/// As typed. An empty one was not given.
struct test_flags {
  std::string tests{};
  std::string sizes = "8";
  std::string iterations{};
  std::string time{};
  std::string warm_up = "10000";
  std::string window = "0";
  std::string header_size = "0";
  std::string layouts = "contig";
  std::string piece_stride = "0";
  std::string memory = "host";
  shape switches{};
};

inline constexpr std::uint64_t max_size = std::uint64_t{1} << 40;
inline constexpr std::uint64_t max_count = std::uint64_t{1} << 50;
inline constexpr std::uint64_t max_window = 65536;
inline constexpr std::uint64_t max_pieces = 4096;

[[noreturn]] inline void refuse(const char* flag, std::string_view value, const std::string& expected) {
  throw std::invalid_argument(std::string(flag) + " has \"" + std::string(value) + "\": expected " +
                              expected);
}

inline std::uint64_t number(const char* flag, std::string_view text, std::uint64_t least,
                            std::uint64_t most) {
  std::uint64_t value = 0;
  if (!impl::parse_size(impl::trim(text), value) || value < least || value > most)
    refuse(flag, text, impl::text("a whole number from %lu to %lu", least, most));
  return value;
}

inline std::chrono::nanoseconds time_span(const char* flag, std::string_view text, bool may_be_infinite) {
  std::chrono::nanoseconds span{};
  const bool valid = impl::parse_time(impl::trim(text), span) && span.count() > 0;
  if (!valid || (span == std::chrono::nanoseconds::max() && !may_be_infinite))
    refuse(flag, text, "a time such as 200ms or 5s");
  return span;
}

/// Unlike a loop over take_item, it gives an empty list one empty item to be refused.
inline std::vector<std::string_view> items_of(std::string_view list) {
  std::vector<std::string_view> items{impl::take_item(list)};
  while (!list.empty()) items.push_back(impl::take_item(list));
  return items;
}

inline std::vector<std::uint8_t> chosen_tests(std::string_view list) {
  std::string names = "all";
  for (const test& each : tests) names.append(", ").append(each.name);
  std::vector<std::uint8_t> chosen;
  for (const std::string_view word : items_of(list)) {
    const std::size_t before = chosen.size();
    for (std::size_t index = 0; index < tests.size() && !word.empty(); ++index) {
      if (word == "all" || word == tests[index].name || word == tests[index].alias)
        chosen.push_back(static_cast<std::uint8_t>(index));
    }
    if (chosen.size() != before) continue;
    const std::string nearest(impl::nearest_word(word, names));
    refuse("-t", word, "one of " + names + (nearest.empty() ? "" : " (did you mean " + nearest + "?)"));
  }
  return chosen;
}

/// "8,100,4K..1M": a range doubles, and ends with its last size.
inline std::vector<std::uint64_t> swept_sizes(std::string_view list) {
  std::vector<std::uint64_t> sizes;
  for (const std::string_view item : items_of(list)) {
    if (item.find_first_of(":-", 1) != std::string_view::npos)
      refuse("-s", item, "FIRST..LAST for a sweep; SIZE:COUNT gives the pieces for -D iov");
    const std::size_t dots = item.find("..");
    const std::uint64_t first = number("-s", item.substr(0, dots), 0, max_size);
    const std::uint64_t last =
        dots == std::string_view::npos ? first : number("-s", item.substr(dots + 2), first, max_size);
    for (std::uint64_t size = first; size < last; size = std::max<std::uint64_t>(2 * size, 1))
      sizes.push_back(size);
    sizes.push_back(last);
  }
  return sizes;
}

/// "16,48,1024:4"
inline std::vector<std::uint64_t> piece_sizes(std::string_view list) {
  std::vector<std::uint64_t> pieces;
  for (std::string_view item : items_of(list)) {
    const bool repeated = item.find(':') != std::string_view::npos;
    const std::uint64_t size =
        number("-s, with -D iov,", impl::take_item(item, ':'), 1, max_size / max_pieces);
    pieces.insert(pieces.end(), repeated ? number("-s, as a count,", item, 1, max_pieces) : 1, size);
    if (pieces.size() > max_pieces) refuse("-s", list, impl::text("at most %lu pieces", max_pieces));
  }
  return pieces;
}

/// "X" for both sides, or "X,Y" for the source and the target. Each says whether it is `second`.
inline std::array<bool, 2> per_side(const char* flag, std::string_view list, const std::string& first,
                                    const std::string& second) {
  const std::string expected = first + " or " + second + ", once or for each side";
  const std::vector<std::string_view> words = items_of(list);
  for (const std::string_view word : words) {
    if (words.size() > 2 || (word != first && word != second)) refuse(flag, list, expected);
  }
  return {words.front() == second, words.back() == second};
}

/// All but the test, the size and the window.
inline plan common_plan(const test_flags& flags) {
  plan common{.shape = flags.switches};
  if (impl::one_of(flags.layouts, "short, shortiov, bcopy, zcopy"))
    refuse("-D", flags.layouts,
           "contig or iov. The size picks the protocol, as UCXX_ZCOPY_THRESH and others allow");
  const std::array<bool, 2> scattered = per_side("-D", flags.layouts, "contig", "iov");
  const std::array<bool, 2> on_gpu = per_side("-m", flags.memory, "host", "cuda");
  common.shape.source = {scattered[0], on_gpu[0]};
  common.shape.target = {scattered[1], on_gpu[1]};
  if ((scattered[0] && on_gpu[0]) || (scattered[1] && on_gpu[1]))
    refuse("-D", flags.layouts, "contig where -m is cuda");
  common.shape.header_size = number("-H", flags.header_size, 0, 8192);
  common.shape.piece_stride = number("-i", flags.piece_stride, 0, max_size / max_pieces);
  if (scattered[0] || scattered[1]) common.pieces = piece_sizes(flags.sizes);
  if (common.shape.piece_stride != 0 &&
      (common.pieces.empty() || common.shape.piece_stride < std::ranges::max(common.pieces)))
    refuse("-i", flags.piece_stride, "-D iov, and no less than the longest piece");

  if (!flags.iterations.empty()) common.iterations = number("-n", flags.iterations, 1, max_count);
  common.seconds =
      std::chrono::duration<double>(time_span("--time", flags.time.empty() ? "300ms" : flags.time, false))
          .count();
  common.warm_up = number("-w", flags.warm_up, 0, max_count);
  return common;
}

/// Empty if the test can run in this shape.
inline std::string_view objection(const shape& wanted) {
  const test& kind = wanted.test();
  const bool scattered = wanted.source.scattered || wanted.target.scattered;
  const bool on_gpu = wanted.source.on_gpu || wanted.target.on_gpu;
  const bool watches_memory = kind.is_one_sided() && kind.pattern == pattern::ping_pong;
  if (on_gpu && (kind.is_atomic() || watches_memory || wanted.echo)) return "needs -m host";
  if (kind.is_atomic() && scattered) return "takes no -D iov";
  if (kind.is_atomic() && wanted.size != 4 && wanted.size != 8) return "needs -s 4 or -s 8";
  if (wanted.size == 0 && (kind.is_one_sided() || kind.operation == operation::stream))
    return "needs a size above 0";
  if (wanted.echo && (kind.is_one_sided() || kind.pattern != pattern::ping_pong || scattered))
    return "takes no --echo, which is for the latency of contiguous messages";
  return {};
}

/// Each operation in flight has a buffer of its own, so the default keeps those to 16 MiB where it can.
inline std::uint64_t window_for(const shape& wanted, std::uint64_t given) {
  const pattern turns = wanted.test().pattern;
  if (turns == pattern::ping_pong) return 1;
  if (given != 0) return given;
  if (turns == pattern::one_by_one) return 1;
  return std::clamp<std::uint64_t>((16 << 20) / std::max<std::uint64_t>(wanted.size, 1), 2, 64);
}

/// A row for each test and size that go together, so that one sweep serves `-t all`. Throws if there is none.
/// An empty label stands for the test's name.
inline std::vector<plan> plans_of(const test_flags& flags, const std::string& label) {
  plan next = common_plan(flags);
  const std::uint64_t window = number("-O", flags.window, 0, max_window);
  const std::vector<std::uint64_t> sizes =
      next.pieces.empty()
          ? swept_sizes(flags.sizes)
          : std::vector{std::accumulate(next.pieces.begin(), next.pieces.end(), std::uint64_t{0})};
  const bool takes_what_fits = impl::one_of("all", flags.tests);
  std::vector<plan> plans;
  for (const std::uint8_t index : chosen_tests(flags.tests.empty() ? "tag_lat" : flags.tests)) {
    next.shape.test_index = index;
    next.label = label.empty() ? tests[index].name : label;
    const std::size_t before = plans.size();
    for (const std::uint64_t size : sizes) {
      next.shape.size = size;
      next.shape.window = window_for(next.shape, window);
      if (next.iterations != 0) next.shape.window = std::min(next.shape.window, next.iterations);
      if (objection(next.shape).empty()) plans.push_back(next);
    }
    if (plans.size() == before && !takes_what_fits)
      throw std::invalid_argument(std::string(tests[index].name) + " " + std::string(objection(next.shape)));
  }
  if (plans.empty()) throw std::invalid_argument("no test can run with these flags");
  return plans;
}

}  // namespace ucxx::perf
