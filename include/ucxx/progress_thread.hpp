// A thread that drives a shared worker while the application computes.
#pragma once

#include <pthread.h>

#include <csignal>
#include <memory>
#include <thread>

#include <ucxx/shared_worker.hpp>

namespace ucxx::inline v1 {

/// While it lives, transfers finish, peers' accesses are served and callbacks run with no call from the
/// application. It sleeps when there is nothing to do, and while another thread waits on the worker.
///
/// An exception from a callback that it runs ends the program, as on any thread. Do not destroy it in a
/// callback or inside `with`.
class progress_thread {
 public:
  template <class Worker>
  explicit progress_thread(const shared_worker<Worker>& worker) : shared_(worker.shared_) {
    const signals_blocked inherited;
    thread_ = std::thread([this] {
      shared_->wait(
          visit(*shared_), [this] { return stopping_; }, impl::never, impl::shared_engine::role::background);
    });
  }

  progress_thread(const progress_thread&) = delete;
  progress_thread& operator=(const progress_thread&) = delete;
  ~progress_thread() {
    {
      const visit held(*shared_);
      stopping_ = true;
    }
    thread_.join();
  }

 private:
  using visit = impl::shared_engine::visit;

  /// The application's signals are for its own threads. Those of faults stay, for its crash handler.
  class signals_blocked {
   public:
    signals_blocked() noexcept {
      sigset_t blocked;
      ::sigfillset(&blocked);
      for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGSYS, SIGTRAP}) ::sigdelset(&blocked, fault);
      ::pthread_sigmask(SIG_BLOCK, &blocked, &before_);
    }
    signals_blocked(const signals_blocked&) = delete;
    signals_blocked& operator=(const signals_blocked&) = delete;
    ~signals_blocked() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

   private:
    sigset_t before_{};
  };

  std::shared_ptr<impl::shared_engine> shared_;
  bool stopping_ = false;  ///< Under the worker's lock.
  std::thread thread_;
};

}  // namespace ucxx::inline v1
