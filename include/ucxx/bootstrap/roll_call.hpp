// What every bootstrap says when ranks have not arrived.
#pragma once

#include <chrono>
#include <string>

#include <ucxx/base/clock.hpp>
#include <ucxx/base/error.hpp>
#include <ucxx/base/text.hpp>
#include <ucxx/base/vector.hpp>

namespace ucxx::impl {

/// How long a rank that has timed out goes on to find out who is missing.
inline constexpr duration roll_call_time = std::chrono::seconds{2};

/// "rank 3", or "ranks 1, 4-7", for at least one rank, in rising order.
[[gnu::cold]] inline std::string name_ranks(const vector<int>& ranks) {
  constexpr int most_runs = 32;
  std::string names = ranks.size() == 1 ? "rank " : "ranks ";
  std::size_t at = 0;
  for (int runs = 0; at < ranks.size() && runs < most_runs; ++runs, ++at) {
    const int first = ranks[at];
    while (at + 1 < ranks.size() && ranks[at + 1] == ranks[at] + 1) ++at;
    names += text("%s%d", runs != 0 ? ", " : "", first);
    if (ranks[at] != first) names += text("-%d", ranks[at]);
  }
  if (at < ranks.size()) names += text(" and %zu more", ranks.size() - at);
  return names;
}

[[gnu::cold]] inline std::string name_missing(const vector<int>& missing, int size) {
  if (missing.empty()) return "the last rank arrived just as the others gave up";
  return text("%s of %d did not arrive", name_ranks(missing).c_str(), size);
}

/// After a failure the ranks are out of step, so a later round could mix up their bytes.
[[noreturn, gnu::cold]] inline void raise_spent_bootstrap() {
  raise(errc::closed, "an earlier allgather of this bootstrap failed");
}

}  // namespace ucxx::impl
