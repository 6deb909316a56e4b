// What makes a worker's progress look at its memory lists. A kernel cannot wake a thread, so this polls.
#pragma once

#include <algorithm>
#include <chrono>
#include <new>

#include <ucxx/proto/core/engine_ref.hpp>

namespace ucxx::impl::kernel {

/// For as long as a kernel may be waiting for this worker's progress, which must then not wait for the
/// kernel.
class unmapping_pause {
 public:
  explicit unmapping_pause(engine& worker) noexcept : engine_(worker) {
    if (engine_->devices != nullptr) engine_->devices->pause_unmapping(true);
  }
  unmapping_pause(const unmapping_pause&) = delete;
  unmapping_pause& operator=(const unmapping_pause&) = delete;
  ~unmapping_pause() {
    if (engine_->devices != nullptr) engine_->devices->pause_unmapping(false);
  }

 private:
  engine_ref engine_;
};

/// A memory list, as the service sees it.
class relay_client : public list_node {
 public:
  [[nodiscard]] virtual bool has_relays() const noexcept = 0;
  /// Returns whether anything happened.
  virtual bool advance() noexcept = 0;
  virtual void note_loss(const peer& lost) noexcept = 0;
  /// Waits, for at most the linger, until what kernels have posted has arrived.
  virtual void drain() noexcept = 0;
  virtual void stop() noexcept = 0;

 protected:
  ~relay_client() = default;
};

/// It runs as a callback, because it posts operations and because a poll then costs nothing more in a program
/// with no list. It is due again at once while there is work, and after a pause that grows while there is
/// none, so that the worker can sleep.
class relay_service final : public service, task, alarm {
 public:
  static constexpr service_slot slot = service_slot::relay;

  explicit relay_service(engine& owner) noexcept : engine_(owner) {
    ring = [](engine& worker, alarm& due) noexcept { worker.ops.make_due(static_cast<relay_service&>(due)); };
  }

  void add(relay_client& client) noexcept {
    clients_.push_back(client);
    if (!client.has_relays()) return;
    ++relaying_;
    engine_.ops.add_caller();
    hurry();
  }

  void remove(relay_client& client) noexcept {
    client.unlink();
    if (!client.has_relays()) return;
    engine_.ops.drop_caller();
    if (--relaying_ == 0) rest();
  }

  /// Work is expected: ends the pause, and starts the pauses afresh.
  void hurry() noexcept {
    if (relaying_ == 0 || engine_.closed) return;
    last_work_ = clock::now();
    rest();
    engine_.ops.make_due(*this);
  }

  void bury(peer& lost) noexcept override {
    for (relay_client& each : clients_) each.note_loss(lost);
  }

  void finish() noexcept override {
    for (relay_client& each : clients_) each.drain();
  }

  void close() noexcept override {
    rest();
    for (relay_client& each : clients_) each.stop();
  }

 private:
  /// A pause is this fraction of the time without work, which bounds what it adds to the next post.
  static constexpr int pause_divisor = 16;
  static constexpr duration shortest_pause = std::chrono::microseconds(50);
  static constexpr duration longest_pause = std::chrono::milliseconds(5);

  void run(engine& /*owner*/) override {
    bool moved = false;
    for (relay_client& each : clients_) moved = each.advance() || moved;
    const time_point now = clock::now();
    if (moved) last_work_ = now;
    const duration pause = std::min<duration>((now - last_work_) / pause_divisor, longest_pause);
    if (pause < shortest_pause || !set_alarm(now + pause)) engine_.ops.make_due(*this);
  }

  void drop(engine& /*owner*/) noexcept override {}

  bool set_alarm(time_point end) noexcept {
    try {
      engine_.ops.deadlines.set(*this, end);
      return true;
    } catch (const std::bad_alloc&) {
      return false;
    }
  }

  /// Afterwards it is neither due nor timed.
  void rest() noexcept {
    unlink();
    engine_.ops.deadlines.stop(*this);
  }

  engine& engine_;
  list<relay_client> clients_;
  std::size_t relaying_ = 0;
  time_point last_work_;
};

}  // namespace ucxx::impl::kernel
