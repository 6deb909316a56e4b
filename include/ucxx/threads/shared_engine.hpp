// The lock around a worker that threads share, and how they wait without holding it.
#pragma once

#include <poll.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>

#include <ucxx/proto/core/engine_ref.hpp>
#include <ucxx/proto/core/watch.hpp>

namespace ucxx::impl {

/// Recursive, because callbacks run under it and may use or drop shared handles.
class worker_lock {
 public:
  // The counts are relaxed: they only tell `step_aside` when to come back, and the mutex orders the rest.
  void lock() {
    contenders_.fetch_add(1, std::memory_order_relaxed);
    mutex_.lock();
    contenders_.fetch_sub(1, std::memory_order_relaxed);
    entries_.store(entries_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    ++depth_;
  }

  void unlock() noexcept {
    --depth_;
    mutex_.unlock();
  }

  [[nodiscard]] bool nested() const noexcept { return depth_ > 1; }
  [[nodiscard]] bool contended() const noexcept { return contenders_.load(std::memory_order_relaxed) != 0; }

  /// A mutex is not fair: a thread that unlocked and locked it in a loop would keep the others out.
  void step_aside() {
    const unsigned before = entries_.load(std::memory_order_relaxed);
    unlock();
    do {
      ::sched_yield();
    } while (contended() && entries_.load(std::memory_order_relaxed) == before);
    lock();
  }

 private:
  std::recursive_mutex mutex_;
  unsigned depth_ = 0;
  std::atomic<unsigned> contenders_ = 0;
  std::atomic<unsigned> entries_ = 0;
};

/// Of the threads that wait, the latest *leads*: it drives the worker, and wakes each of the others when that
/// one's condition holds. It has the lock for one poll at a time, and sleeps without it.
class shared_engine {
 public:
  /// In falling order of their claim to lead.
  enum class role : std::uint8_t {
    ordinary,
    background,  ///< Leads only while no ordinary thread waits, which then sees its own messages first.
    destructor,  ///< Runs no callbacks, and so leads only while nobody else waits.
  };

  /// The lock, for code that may end what others wait for.
  class visit {
   public:
    explicit visit(shared_engine& shared) : shared_(shared), held_(shared.lock_) {}
    visit(const visit&) = delete;
    visit& operator=(const visit&) = delete;
    ~visit() {
      if (!nested() && shared_.release_satisfied()) shared_.engine_->ops.bell.stir();
    }

    /// Whether this thread had the lock already, and so cannot let go of it to wait.
    [[nodiscard]] bool nested() const noexcept { return shared_.lock_.nested(); }

   private:
    shared_engine& shared_;
    std::lock_guard<worker_lock> held_;
  };

  explicit shared_engine(engine& worker) : engine_(worker), fd_(worker.install<watch_service>().fd()) {}

  [[nodiscard]] engine& worker() const noexcept { return *engine_; }

  /// Says whether `done` came before `limit`. It runs on any thread, and not again once it has been true.
  bool wait(const visit& held, std::function<bool()> done, time_point limit, role as = role::ordinary) {
    if (done()) return true;
    if (held.nested()) return false;
    waiter self(*this, std::move(done), as);
    do {
      if (&waiters_.back() == &self) {
        lead(self, limit);
      } else if (limit == never) {
        self.turn.wait(lock_);
      } else {
        self.turn.wait_until(lock_, limit);
      }
    } while (!self.satisfied && (limit == never || clock::now() < limit));
    return self.satisfied;
  }

 private:
  /// As long as a sleep and a wake-up would take, a few times over.
  static constexpr duration busy_period = std::chrono::microseconds(100);

  struct waiter : list_node {
    waiter(shared_engine& of, std::function<bool()> condition, role as)
        : shared(of), done(std::move(condition)), rank(as) {
      for (waiter& each : shared.waiters_) {
        if (each.rank >= rank) continue;
        link_before(each);
        return;
      }
      shared.waiters_.push_back(*this);
    }
    waiter(const waiter&) = delete;
    waiter& operator=(const waiter&) = delete;
    ~waiter() {
      const bool led = &shared.waiters_.back() == this;
      unlink();
      if (led && !shared.waiters_.empty()) shared.alert(shared.waiters_.back());
    }

    [[nodiscard]] callbacks mode() const noexcept {
      return rank == role::destructor ? callbacks::hold : callbacks::run;
    }

    shared_engine& shared;
    std::function<bool()> done;
    role rank;
    bool satisfied = false;
    time_point busy_until = clock::now() + busy_period;
    std::condition_variable_any turn;
  };

  void alert(waiter& whom) const noexcept {
    &whom == sleeper_ ? engine_->ops.bell.ring() : whom.turn.notify_one();
  }

  /// Returns whether a condition has polled and found something, which may satisfy one that came before it.
  bool release_satisfied() noexcept {
    engine_->found_work = false;
    for (waiter& each : waiters_) {
      if (each.satisfied || !each.done()) continue;
      each.satisfied = true;
      alert(each);
    }
    return engine_->found_work;
  }

  void lead(waiter& self, time_point limit) {
    engine_->service_if_due();
    const unsigned events = self.mode() == callbacks::run ? engine_->poll_and_call() : engine_->poll();
    const bool found_more = release_satisfied();
    if (self.satisfied) return;
    const time_point now = clock::now();
    if (events != 0 || found_more) self.busy_until = now + busy_period;
    // An earlier leader may still be asleep. That poll has rung for it, and the bell must ring until it
    // wakes.
    const bool may_sleep = now >= self.busy_until && sleeper_ == nullptr;
    if (may_sleep) {
      const duration longest = std::min(prepare_sleep(*engine_, self.mode()), limit - now);
      if (longest > duration::zero()) return sleep(self, longest);
    }
    if ((events == 0 && !may_sleep) || lock_.contended()) lock_.step_aside();
  }

  void sleep(waiter& self, duration longest) {
    sleeper_ = &self;
    lock_.unlock();
    pollfd readable{fd_, POLLIN, 0};
    sleep_on(&readable, 1, longest);
    lock_.lock();
    sleeper_ = nullptr;
    engine_->ops.bell.disarm();
    engine_->service_soon();
  }

  worker_lock lock_;
  engine_ref engine_;
  int fd_;
  list<waiter> waiters_;
  waiter* sleeper_ = nullptr;
};

}  // namespace ucxx::impl
