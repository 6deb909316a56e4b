// Whether this side replies before its peer has taken the baton's line back. If not, slots are faster.
#pragma once

#include <algorithm>
#include <cstdint>

#include <ucxx/base/clock.hpp>
#include <ucxx/base/replace.hpp>

namespace ucxx::impl::shm {

/// Reading the clock makes a reply late, so while they are prompt it times few of them.
class turnaround {
 public:
  [[nodiscard]] bool is_prompt() const noexcept { return strikes_ < max_strikes; }

  /// One that has been late gets another try.
  void allow(duration longest) noexcept {
    longest_ = longest;
    strikes_ = std::min(strikes_, max_strikes - 1);
  }

  void note_request() noexcept {
    is_timing_ = strikes_ != 0 || ++requests_ % requests_per_timing == 0;
    if (is_timing_) [[unlikely]]
      since_ = clock::now();
  }

  void note_reply() noexcept {
    if (impl::replace(is_timing_, false)) [[unlikely]]
      strikes_ = clock::now() - since_ > longest_ ? strikes_ + 1 : 0;
  }

 private:
  static constexpr unsigned requests_per_timing = 256;
  /// So that one interrupted reply changes nothing.
  static constexpr unsigned max_strikes = 2;

  bool is_timing_ = false;
  unsigned requests_ = 0;
  unsigned strikes_ = 0;
  time_point since_;
  duration longest_{};
};

}  // namespace ucxx::impl::shm
