// Deadlines on the steady clock, with arithmetic that saturates instead of overflowing.
#pragma once

#include <chrono>
#include <ctime>

namespace ucxx::impl {

using clock = std::chrono::steady_clock;
using time_point = clock::time_point;
using duration = std::chrono::nanoseconds;

inline constexpr time_point never = time_point::max();
inline constexpr duration forever = duration::max();

/// Longer than this counts as for ever.
inline constexpr duration century = std::chrono::hours(24 * 365 * 100);

inline time_point after(duration span) noexcept {
  if (span >= century) return never;
  return span > duration::zero() ? clock::now() + span : clock::now();
}

template <class Rep, class Period>
time_point after(std::chrono::duration<Rep, Period> span) noexcept {
  if (span >= std::chrono::duration<double>(century)) return never;
  return span > span.zero() ? after(std::chrono::ceil<duration>(span)) : clock::now();
}

inline timespec as_timespec(duration span) noexcept {
  return {span.count() / std::nano::den, span.count() % std::nano::den};
}

}  // namespace ucxx::impl
