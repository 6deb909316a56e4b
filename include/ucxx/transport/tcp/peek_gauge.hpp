// Whether peeking pays. It saves a twelfth between chiplets and costs a fortieth within one, and a hypervisor
// moves its guest's cores around. So now and then a batch is read the other way, and timed.
#pragma once

#include <algorithm>

#include <ucxx/base/clock.hpp>

namespace ucxx::impl::tcp {

class peek_gauge {
 public:
  /// Takes how long a whole batch of exchanges took, and returns whether the next one is to peek.
  bool after_batch(duration took) noexcept {
    if (is_trial_) {
      const bool peeking_won = (took < usual_) != prefers_peeking();
      votes_ = std::clamp(votes_ + (peeking_won ? 1 : -1), 0, max_votes);
    }
    usual_ = took;
    // The last digits serve as dice. In step with the peer's trials, ours could measure those instead.
    is_trial_ = !is_trial_ && took.count() % trial_odds == 0;
    return prefers_peeking() != is_trial_;
  }

  /// The same for the first batch that can be timed. A trial that was broken off says nothing.
  bool at_start() noexcept {
    is_trial_ = false;
    return prefers_peeking();
  }

 private:
  static constexpr int max_votes = 7;
  /// A prime, which no clock's resolution is a multiple of.
  static constexpr int trial_odds = 13;

  [[nodiscard]] bool prefers_peeking() const noexcept { return votes_ > max_votes / 2; }

  duration usual_{};
  int votes_ = max_votes / 2;
  bool is_trial_ = false;
};

}  // namespace ucxx::impl::tcp
