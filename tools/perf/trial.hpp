// One measurement: the leader orders batches of operations and times them, and the follower plays its part.
#pragma once

#include <algorithm>
#include <chrono>
#include <concepts>
#include <cstring>
#include <vector>

#include "report.hpp"
#include "traffic.hpp"

namespace ucxx::perf {

class trial {
 public:
  trial(session& with, const plan& wanted, const std::function<void()>& vet)
      : session_(with),
        plan_(wanted),
        traffic_(with, wanted, vet),
        window_(wanted.shape.window),
        ping_pong_(wanted.shape.test().pattern == pattern::ping_pong && with.role != role::both) {}

  result lead(progress& shown) {
    const double warm_up_time = plan_.iterations != 0 ? 0.1 : std::min(0.1, plan_.seconds / 3);
    double seconds = 0;
    for (std::uint64_t done = 0; done < plan_.warm_up && seconds < warm_up_time;) {
      const std::uint64_t count = std::min(batch_size_, plan_.warm_up - done);
      seconds += lead_batch(count, nullptr);
      done += count;
    }

    result found{.transport = std::string(tools::lane_of(session_.worker(), session_.peer()).transport)};
    seconds = 0;
    for (double fraction = 0; fraction < 1;) {
      const std::uint64_t count =
          plan_.iterations != 0 ? std::min(batch_size_, plan_.iterations - found.iterations) : batch_size_;
      seconds += lead_batch(count, &found.times);
      found.iterations += count;
      found.mean = seconds / static_cast<double>(found.iterations) / legs();
      fraction = plan_.iterations != 0
                     ? static_cast<double>(found.iterations) / static_cast<double>(plan_.iterations)
                     : seconds / plan_.seconds;
      shown.update(fraction, found.mean);
    }
    if (ping_pong_) session_.peer().flush().wait();
    found.copied_directly = session_.worker().counters().rendezvous_get != 0;
    found.crowded = impl::worker_access::engine_of(session_.worker()).crowded;
    order(0);
    conclude();
    return found;
  }

  void follow() {
    while (const std::uint64_t count = next_order()) {
      if (ping_pong_) {
        for (std::uint64_t turn = 0; turn < operations_in(count); ++turn) traffic_.answer();
      } else if (!plan_.shape.test().is_one_sided()) {
        traffic_.take_window(std::min(count, window_));
        for (std::uint64_t done = 0; done < count; done += window_)
          traffic_.take_window(std::min(count - done, window_));
      }
      total_ += operations_in(count);
    }
    if (ping_pong_) session_.peer().flush().wait();
    conclude();
  }

 private:
  using clock = std::chrono::steady_clock;

  /// Short enough for progress to show, and for the stamps to stay in cache.
  static constexpr double batch_time = 0.01;
  static constexpr std::uint64_t max_stamps = 4096;
  /// Reading the clock would be a good part of a round shorter than this, so such rounds are timed in groups.
  static constexpr double shortest_timed_round = 200e-9;
  static constexpr std::uint64_t rounds_in_group = 32;

  [[nodiscard]] double legs() const { return ping_pong_ ? 2 : 1; }

  /// A batch begins with a round that is not timed, in which the follower catches up.
  [[nodiscard]] std::uint64_t operations_in(std::uint64_t count) const {
    return count + std::min(count, window_) + (ping_pong_ ? 1 : 0);
  }

  /// 0 ends the trial.
  void order(std::uint64_t count) {
    session_.watchdog.rewind();
    if (session_.role == role::leader) session_.control().write(std::span(&count, 1)).wait();
    session_.worker().progress();
    session_.check_peer();
  }

  std::uint64_t next_order() {
    std::uint64_t count = 0;
    session_.watchdog.rewind();
    session_.control().read(std::span(&count, 1)).wait();
    return count;
  }

  /// Returns the seconds that `count` operations took.
  double lead_batch(std::uint64_t count, histogram* times) {
    order(count);
    if (session_.role == role::both) {
      time_rounds(count, [&](std::size_t now) { traffic_.give_and_take(now); });
    } else if (ping_pong_) {
      // Each round ends with a send, so the clock is read while a message is on its way.
      traffic_.give();
      time_rounds(count, [&](std::size_t) { traffic_.answer(); });
      traffic_.take();
    } else {
      time_rounds(count, [&](std::size_t now) { traffic_.give_window(now); });
    }
    total_ += operations_in(count);

    const auto between = [](clock::time_point a, clock::time_point b) {
      return std::chrono::duration<double>(std::max(b - a, clock::duration(1))).count();
    };
    for (std::size_t i = 1; times != nullptr && i < stamps_.size(); ++i) {
      const std::uint64_t operations = std::min(stamp_every_, count - (i - 1) * stamp_every_);
      times->add(between(stamps_[i - 1], stamps_[i]) / static_cast<double>(operations) / legs());
    }
    const double seconds = between(stamps_.front(), stamps_.back());
    adapt(count, seconds);
    return seconds;
  }

  template <std::invocable<std::size_t> Round>
  void time_rounds(std::uint64_t count, Round round) {
    stamps_.clear();
    stamps_.reserve(max_stamps + 1);
    round(std::min(count, window_));
    stamps_.push_back(clock::now());
    for (std::uint64_t done = 0; done < count;) {
      for (const std::uint64_t end = std::min(count, done + stamp_every_); done < end; done += window_)
        round(std::min(window_, end - done));
      stamps_.push_back(clock::now());
    }
  }

  void adapt(std::uint64_t count, double seconds) {
    const double round_time = seconds / static_cast<double>(count) * static_cast<double>(window_);
    if (!ping_pong_ && round_time < shortest_timed_round) stamp_every_ = window_ * rounds_in_group;
    const double rounds = std::min(batch_time, plan_.seconds / 4) / round_time;
    // It grows by steps, as the first rounds may be quick only because some buffer has room.
    const std::uint64_t most = std::min(4 * batch_size_, max_stamps * stamp_every_);
    batch_size_ = std::clamp(static_cast<std::uint64_t>(rounds) * window_, window_, most);
  }

  void conclude() {
    session_.exchange({});  // Whatever either side has flushed is now in place.
    together(session_.exchange, [&] {
      traffic_.verify(total_);
      return std::string();
    });
  }

  session& session_;
  const plan& plan_;
  traffic traffic_;
  const std::uint64_t window_;
  const bool ping_pong_;
  std::uint64_t batch_size_ = window_;
  std::uint64_t stamp_every_ = window_;
  std::uint64_t total_ = 0;
  std::vector<clock::time_point> stamps_;
};

}  // namespace ucxx::perf
