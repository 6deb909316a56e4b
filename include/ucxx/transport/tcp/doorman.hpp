// Accepts callers and holds them until they have said who they are. Those who never do cost a bounded amount.
#pragma once

#include <functional>
#include <list>
#include <vector>

#include <ucxx/base/list.hpp>
#include <ucxx/transport/tcp/socket.hpp>

namespace ucxx::impl::tcp {

/// Its list node is its place among those that the transport serves when their time comes.
class doorman final : watcher, public list_node {
 public:
  /// Peeks at what a caller has said. True if that settles it: the socket has then been taken, or is to be
  /// dropped. After an exception it is asked again.
  using listener = std::function<bool(socket&, transport_events&)>;

  doorman(std::vector<socket> doors, duration patience, listener hear)
      : doors_(std::move(doors)),
        port_(doors_.front().local().port()),
        patience_(patience),
        hear_(std::move(hear)) {
    // Edge-triggered, so that a caller we have no descriptor for does not keep the worker awake.
    for (const socket& door : doors_) door.watch(EPOLLIN | EPOLLET, this);
  }
  doorman(const doorman&) = delete;
  doorman& operator=(const doorman&) = delete;
  ~doorman() { unlink(); }

  [[nodiscard]] std::uint16_t port() const noexcept { return port_; }

  /// For one that outlives its transport.
  void shut() noexcept {
    unlink();
    callers_.clear();
    doors_.clear();
  }

  /// When `ready` must be called, even if no socket reports anything.
  [[nodiscard]] time_point due() const noexcept {
    return std::min(again_, callers_.empty() ? never : callers_.front().give_up);
  }

  /// Whether a caller waits because this process lacks the resources.
  [[nodiscard]] bool is_starved() const noexcept { return starved_; }

  /// For when the answer to a waiting caller may have changed.
  void reconsider() noexcept { again_ = {}; }

  /// While this is on, new callers stay in the kernel's queue.
  void hold_back(bool on) noexcept {
    if (std::exchange(holds_back_, on) && !on) reconsider();
  }

  unsigned ready(transport_events& events) noexcept override {
    unsigned count = 0;
    again_ = never;
    try {
      const time_point now = clock::now();
      count += static_cast<unsigned>(callers_.remove_if(
          [&](caller& each) { return is_settled(each.line, events) || now >= each.give_up; }));
      for (const socket& door : doors_) count += admit(door, events);
      starved_ = false;
    } catch (const std::exception& error) {
      again_ = after(retry_interval);
      if (!std::exchange(starved_, true)) warn("a TCP peer waits to be accepted", error.what());
    }
    return count;
  }

 private:
  struct caller {
    socket line;
    time_point give_up;
  };

  /// A real peer says all in its first packet or two, so it is the junk that gets pushed out.
  static constexpr std::size_t max_callers = 64;
  static constexpr duration retry_interval = std::chrono::milliseconds(5);

  bool is_settled(socket& line, transport_events& events) {
    // It was taken by a call that then threw.
    if (!line) return true;
    // Asked first: whatever came before the end is then there to be heard.
    const bool ended = line.hung_up();
    return hear_(line, events) || ended;
  }

  /// Takes a limited number, so that a flood of callers does not hold up the worker.
  unsigned admit(const socket& door, transport_events& events) {
    for (unsigned count = 0; count < max_callers; ++count) {
      if (holds_back_) return count;
      // Its place is made first, since a caller may already have written what it counts as sent.
      std::list<caller> place(1);
      caller& added = place.front() = {door.accept(), after(patience_)};
      if (!added.line) return count;
      callers_.splice(callers_.end(), place);
      if (is_settled(added.line, events)) {
        callers_.pop_back();
        continue;
      }
      added.line.watch(EPOLLIN | EPOLLET, this);
      if (callers_.size() > max_callers) callers_.pop_front();
    }
    reconsider();
    return max_callers;
  }

  std::vector<socket> doors_;
  std::uint16_t port_;
  duration patience_;
  listener hear_;
  std::list<caller> callers_;
  time_point again_ = never;
  bool starved_ = false;
  bool holds_back_ = false;
};

}  // namespace ucxx::impl::tcp
