// What ends a worker's sleep besides its transports: other threads, and calls made while its event loop
// rests.
#pragma once

#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <atomic>
#include <concepts>
#include <utility>

#include <ucxx/base/descriptor.hpp>
#include <ucxx/base/inlining.hpp>
#include <ucxx/base/replace.hpp>
#include <ucxx/proto/core/operation.hpp>

namespace ucxx::impl {

/// An event loop that would rather be called than have the descriptor tell it.
class event_loop {
 public:
  virtual void rouse() noexcept = 0;

 protected:
  ~event_loop() = default;
};

/// `post` is for any thread, and the rest for the one that has the worker. Once rung, it stays readable until
/// someone is about to sleep on it, so no poll in between can swallow a wake-up.
class doorbell {
 public:
  doorbell() = default;
  doorbell(const doorbell&) = delete;
  doorbell& operator=(const doorbell&) = delete;
  ~doorbell() = default;

  event_loop* loop = nullptr;

  [[nodiscard]] UCXX_TRIVIAL int fd() const noexcept { return event_.get(); }

  /// Null only wakes the worker. All of it is under the lock, so `job` may destroy the worker.
  [[gnu::noinline]] void post(task* job) noexcept {
    const hold locked(mutex_);
    if (job != nullptr) posted_.push_back(*job);
    has_post_.store(true, std::memory_order_relaxed);
    ring_locked();
  }

  /// Relaxed, as are the stores: it only says when to take the lock, which orders everything else.
  [[nodiscard]] bool has_post() const noexcept { return has_post_.load(std::memory_order_relaxed); }

  /// Returns 1 if anyone has posted, so that a wait looks at its condition again.
  unsigned collect(list<task>& ready) noexcept {
    if (!has_post()) return 0;
    const hold locked(mutex_);
    has_post_.store(false, std::memory_order_relaxed);
    while (!posted_.empty()) ready.push_back(posted_.pop_front());
    return 1;
  }

  [[gnu::noinline]] void ring() noexcept {
    if (is_inherited()) return;
    const hold locked(mutex_);
    ring_locked();
  }

  /// Before a sleep. Returns whether it had been rung. It goes on ringing while there is post to collect.
  [[gnu::noinline]] bool hush() noexcept {
    if (is_inherited()) return false;
    const hold locked(mutex_);
    if (!rung_) return false;
    eventfd_t count = 0;
    if (!has_post()) rung_ = ::eventfd_read(fd(), &count) != 0;
    return true;
  }

  /// An event loop is going to sleep, and whatever is done to the worker meanwhile must `stir` it.
  void arm() noexcept { armed_ = ever_armed_ = true; }
  void disarm() noexcept { armed_ = false; }
  [[nodiscard]] UCXX_TRIVIAL bool ever_armed() const noexcept { return ever_armed_; }

  /// For whatever leaves work for the next poll, and can happen outside one.
  void stir() noexcept {
    if (armed_) [[unlikely]]
      rouse();
  }

  /// A forked child that drops its handles must not ring or silence its parent's bell.
  [[nodiscard]] UCXX_TRIVIAL bool is_inherited() const noexcept { return ::getpid() != process_; }

 private:
  /// <mutex> would add to every program's build.
  struct hold {
    explicit hold(pthread_mutex_t& mutex) noexcept : held(mutex) { ::pthread_mutex_lock(&held); }
    hold(const hold&) = delete;
    hold& operator=(const hold&) = delete;
    ~hold() { ::pthread_mutex_unlock(&held); }
    pthread_mutex_t& held;
  };

  void ring_locked() noexcept {
    if (!impl::replace(rung_, true)) ::eventfd_write(fd(), 1);
  }

  [[gnu::noinline]] void rouse() noexcept {
    disarm();
    loop != nullptr ? loop->rouse() : ring();
  }

  bool armed_ = false;
  bool ever_armed_ = false;
  std::atomic<bool> has_post_ = false;
  bool rung_ = false;
  pid_t process_ = ::getpid();
  descriptor event_{::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd"};
  list<task> posted_;
  pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
};

/// It is on the heap, because the worker's pool belongs to the worker's thread.
template <std::invocable Function>
class posted_task final : public task {
 public:
  explicit posted_task(Function&& function) : function_(std::move(function)) {}

  void run(engine& owner) override {
    Function call = std::move(function_);
    drop(owner);
    std::move(call)();
  }

  void drop(engine& /*owner*/) noexcept override { delete this; }

 private:
  Function function_;
};

}  // namespace ucxx::impl
