// What every bootstrap takes, and how each words a timeout.
#pragma once

#include <chrono>
#include <cstdlib>
#include <string>
#include <string_view>

#include <ucxx/base/clock.hpp>
#include <ucxx/base/error.hpp>
#include <ucxx/base/text.hpp>
#include <ucxx/base/units.hpp>
#include <ucxx/base/vector.hpp>

namespace ucxx::inline v1 {

/// The UCXX_* variable named beside each field overrides it.
struct bootstrap_options {
  /// How long one call waits for the other ranks; nanoseconds::max() is for ever. UCXX_BOOTSTRAP_TIMEOUT
  std::chrono::nanoseconds timeout = std::chrono::minutes{5};
  /// A TCP rendezvous admits only the callers that give the same. UCXX_BOOTSTRAP_JOB
  std::string job_name = {};
};

}  // namespace ucxx::inline v1

namespace ucxx::impl {

/// Empty if it is not set.
inline std::string_view environment_value(const char* name) noexcept {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): ucxx never sets one
  return trim(value != nullptr ? value : "");
}

[[noreturn, gnu::cold]] inline void reject_variable(const char* name, const char* accepted) {
  const std::string_view value = environment_value(name);
  raise(errc::invalid_config, value.empty() ? text("%s is not set: expected %s", name, accepted)
                                            : text("%s is \"%.*s\": expected %s", name,
                                                   static_cast<int>(value.size()), value.data(), accepted));
}

inline duration timeout_of(const bootstrap_options& chosen) {
  duration timeout = chosen.timeout;
  const std::string_view value = environment_value("UCXX_BOOTSTRAP_TIMEOUT");
  if (!value.empty() && !parse_time(value, timeout))
    reject_variable("UCXX_BOOTSTRAP_TIMEOUT", "a time such as 500ms, 2s or 1m, or inf");
  return timeout;
}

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
