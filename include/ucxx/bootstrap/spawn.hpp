// Runs a function in several forked processes, and ends them all when one fails.
#pragma once

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <concepts>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <iostream>  // Next to free: in C++20, <memory> and <chrono> bring in the streams already.
#include <type_traits>

#include <ucxx/base/array.hpp>
#include <ucxx/base/error.hpp>
#include <ucxx/base/text.hpp>
#include <ucxx/base/vector.hpp>
#include <ucxx/bootstrap/concepts.hpp>
#include <ucxx/bootstrap/forked.hpp>

namespace ucxx::impl {

inline void flush_output() {
  // After sync_with_stdio(false) the C++ streams have buffers of their own.
  std::cout.flush();
  std::clog.flush();
  std::wcout.flush();
  std::wclog.flush();
  std::fflush(nullptr);
}

inline void die_with(pid_t parent) noexcept {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != parent) ::_exit(EXIT_FAILURE);  // It died before the request was made.
}

/// The caller forks a supervisor, which forks the ranks. In a process of its own, the supervisor learns how
/// each rank ended even if the caller ignores SIGCHLD or reaps every child from a handler.
class launch {
 public:
  using entry = int (*)(void* body, forked_bootstrap&);

  launch(int ranks, duration timeout, entry call, void* body)
      : meeting_(ranks, timeout), pids_(static_cast<std::size_t>(ranks)), call_(call), body_(body) {}

  int run() {
    flush_output();  // Or every rank would inherit what is buffered, and write it again.
    const pid_t caller = ::getpid();
    const pid_t supervisor = ::fork();
    if (supervisor < 0) raise_errno("fork");
    if (supervisor == 0) supervise(caller);
    // ECHILD also means that it has ended: the kernel or a handler reaped it.
    while (::waitpid(supervisor, nullptr, 0) < 0 && errno == EINTR) {
    }
    if (outcome_->fork_error != 0) {
      errno = outcome_->fork_error;
      raise_errno("fork");
    }
    if (outcome_->complete) return outcome_->status;
    std::fputs("ucxx::spawn: the process that watches the ranks was killed, and they with it\n", stderr);
    return EXIT_FAILURE;
  }

 private:
  struct outcome {
    int status;  ///< That of the first rank to fail.
    int fork_error;
    bool complete;
  };

  /// A rank that throws closes its connections while it unwinds, so a peer may fail first. This is its time
  /// to print the real cause.
  static constexpr int grace_milliseconds = 100;

  [[noreturn]] void supervise(pid_t caller) noexcept {
    die_with(caller);
    // None of the caller's handlers runs in the supervisor, and none of its calls is interrupted.
    sigset_t all;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, &caller_mask_);
    const struct sigaction default_action = {};
    ::sigaction(SIGCHLD, &default_action, &caller_action_);

    if (fork_ranks()) {
      while (running_ > 0 && outcome_->status == 0) reap(0);
      for (int waited = 0; running_ > 0 && waited < grace_milliseconds;) {
        if (reap(WNOHANG)) continue;
        ::usleep(1000);
        ++waited;
      }
    }
    for (const pid_t pid : pids_) {
      if (pid > 0) ::kill(pid, SIGKILL);
    }
    while (::wait(nullptr) > 0) {
    }
    outcome_->complete = true;
    ::_exit(EXIT_SUCCESS);
  }

  bool fork_ranks() noexcept {
    const pid_t supervisor = ::getpid();
    for (pid_t& pid : pids_) {
      pid = ::fork();
      if (pid == 0) be_rank(running_, supervisor);
      if (pid < 0) {
        outcome_->fork_error = errno;
        return false;
      }
      ++running_;
    }
    return true;
  }

  /// Returns whether a rank had ended.
  bool reap(int options) noexcept {
    int how = 0;
    const pid_t pid = ::waitpid(-1, &how, options);
    if (pid <= 0) return false;
    std::size_t rank = 0;
    while (pids_[rank] != pid) ++rank;
    pids_[rank] = 0;
    --running_;

    int status = WEXITSTATUS(how);
    if (WIFSIGNALED(how)) {
      status = 128 + WTERMSIG(how);
      const char* name = ::strsignal(WTERMSIG(how));  // NOLINT(concurrency-mt-unsafe): one thread here
      ::dprintf(STDERR_FILENO, "ucxx::spawn: rank %zu was killed by signal %d (%s)\n", rank, WTERMSIG(how),
                name);
    } else if (status != 0) {
      ::dprintf(STDERR_FILENO, "ucxx::spawn: rank %zu exited with status %d\n", rank, status);
    }
    if (outcome_->status == 0) outcome_->status = status;
    // After a failure the ranks in an allgather stay asleep, so that their errors do not bury the cause.
    if (outcome_->status == 0) meeting_.note_exit(static_cast<int>(rank));
    return true;
  }

  [[noreturn]] void be_rank(int rank, pid_t supervisor) noexcept {
    die_with(supervisor);
    ::sigaction(SIGCHLD, &caller_action_, nullptr);
    ::pthread_sigmask(SIG_SETMASK, &caller_mask_, nullptr);
    // Handlers run newest first, so a body that calls exit() leaves before it reaches the caller's.
    ::on_exit([](int status, void*) { leave(status); }, nullptr);
    // Line buffering keeps the lines of different ranks apart, and saves those of a rank that gets killed.
    static array<char, BUFSIZ> line;
    std::setvbuf(stdout, line.data(), _IOLBF, line.size());

    forked_bootstrap bootstrap(meeting_, rank);
    try {
      leave(call_(body_, bootstrap));
    } catch (const std::exception& error) {
      std::fprintf(stderr, "ucxx::spawn: rank %d threw: %s\n", rank, error.what());
    } catch (...) {
      std::fprintf(stderr, "ucxx::spawn: rank %d threw something that is not a std::exception\n", rank);
    }
    leave(EXIT_FAILURE);
  }

  [[noreturn]] static void leave(int status) noexcept {
    flush_output();
    // Only eight bits get through, and 256 must not read as success.
    ::_exit(status != 0 && status % 256 == 0 ? EXIT_FAILURE : status);
  }

  meeting meeting_;
  inherited<outcome> outcome_;
  vector<pid_t> pids_;
  int running_ = 0;
  entry call_;
  void* body_;
  sigset_t caller_mask_ = {};
  struct sigaction caller_action_ = {};
};

}  // namespace ucxx::impl

namespace ucxx::inline v1 {

/// Runs `body` in `ranks` forked processes and waits for them. Call it before making any worker or thread.
///
/// Returns 0, or the status of the first rank to fail: what it returned, 1 if it threw, 128 + N if signal N
/// killed it. The cause goes to stderr and the other ranks are killed. No rank outlives the caller.
/// Since a rank's end is noticed at once, there is no timeout unless one is asked for.
template <std::invocable<forked_bootstrap&> Body>
int spawn(int ranks, Body&& body, const bootstrap_options& chosen = {.timeout = impl::forever}) {
  using result = std::invoke_result_t<Body, forked_bootstrap&>;
  static_assert(std::is_void_v<result> || std::same_as<result, int>,
                "the body of ucxx::spawn must return void or an int exit status (0 is success)");
  if (ranks < 1)
    impl::raise(errc::invalid_argument, impl::text("spawn needs at least one rank, not %d", ranks));
  auto run = [&body](forked_bootstrap& bootstrap) {
    if constexpr (std::is_void_v<result>) {
      static_cast<Body&&>(body)(bootstrap);
      return 0;
    } else {
      return static_cast<Body&&>(body)(bootstrap);
    }
  };
  const auto call = [](void* erased, forked_bootstrap& bootstrap) -> int {
    return (*static_cast<decltype(run)*>(erased))(bootstrap);
  };
  return impl::launch(ranks, impl::timeout_of(chosen), call, &run).run();
}

}  // namespace ucxx::inline v1
