// Waiting: spin briefly, then yield, then sleep on the doorbell and the transports' descriptors.
#pragma once

#include <poll.h>
#include <sched.h>
#include <sys/resource.h>

#include <algorithm>

#include <ucxx/base/array.hpp>
#include <ucxx/base/concepts.hpp>
#include <ucxx/proto/core/engine.hpp>

namespace ucxx::impl {

inline void sleep_on(pollfd* descriptors, nfds_t count, duration longest) noexcept {
  const timespec timeout = as_timespec(longest);
  ::ppoll(descriptors, count, &timeout, nullptr);
}

/// A poll of an adapter calls its driver and takes a lock there, which is pause enough.
inline void pause_between_polls(const engine& waiting) noexcept {
  if (waiting.offload == nullptr) relax();
}

/// Decides what to do each time a poll finds nothing.
class idler {
 public:
  /// Spinning pays only while the peer runs on another core. On a shared one it just keeps the peer waiting.
  /// And while memory is short, each poll costs an exception for every peer whose frame waits.
  static unsigned spin_limit(const engine& waiting) noexcept {
    return waiting.crowded || waiting.in.starved ? 4 : 2048;
  }

  /// `longest_sleep` is for a caller who has other workers to drive as well.
  explicit idler(engine& waiting, duration longest_sleep = forever) noexcept
      : engine_(waiting), longest_sleep_(longest_sleep) {}

  void reset() noexcept { idle_polls_ = 0; }

  void idle(time_point limit) noexcept {
    if (++idle_polls_ <= spin_limit(engine_)) [[likely]]
      return pause_between_polls(engine_);
    give_way(limit);
  }

 private:
  /// Several times what a wake-up costs, so that sleeping adds little to the waits that end in it.
  static constexpr duration yield_period = std::chrono::microseconds(500);

  static long context_switches() noexcept {
    rusage usage{};
    ::getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nivcsw;
  }

  [[gnu::noinline]] void give_way(time_point limit) noexcept {
    const time_point now = clock::now();
    if (idle_polls_ == spin_limit(engine_) + 1) {
      sleep_from_ = now + yield_period;
      // One yield does not tell: the scheduler may pass over the others until a later one.
      const long switches = context_switches();
      engine_.crowded = impl::replace(engine_.switches_seen, switches) != switches;
      ::sched_yield();
      engine_.in.starved = false;
      idle_polls_ = spin_limit(engine_) + 1;
    } else if (now < sleep_from_) {
      ::sched_yield();
    } else {
      sleep(std::min(longest_sleep_, std::min(limit, engine_.ops.deadlines.next_expiry()) - now));
    }
    engine_.service_if_due();
  }

  void sleep(duration longest) noexcept {
    doorbell& bell = engine_.ops.bell;
    const bool was_rung = bell.hush();
    array<pollfd, max_transports + 1> descriptors{{{bell.fd(), POLLIN, 0}}};
    nfds_t count = 1;
    for (any_transport* each : engine_.transports.open()) {
      longest = std::min(longest, each->prepare_sleep());
      descriptors[count++] = {each->descriptor(), POLLIN, 0};
    }
    // The wait's condition may have polled, and found something.
    if (!impl::replace(engine_.found_work, false) && longest > duration::zero())
      sleep_on(descriptors.data(), count, longest);
    // An event loop that this wait is holding up has yet to hear it.
    if (was_rung && bell.ever_armed()) bell.ring();
    engine_.service_soon();
  }

  engine& engine_;
  duration longest_sleep_;
  unsigned idle_polls_ = 0;
  time_point sleep_from_;
};

enum class callbacks : std::uint8_t { run, hold };

/// Drives the engine until `done`, and says whether that came before `limit`. It polls at least once.
template <callbacks Mode, condition Done>
[[gnu::noinline]] bool drive(engine& worker, Done done, time_point limit = never) {
  if (limit != never) worker.service_if_due();
  idler pace(worker);
  for (;;) {
    const unsigned events = Mode == callbacks::run ? worker.poll_and_call() : worker.poll();
    if (done()) return true;
    if (limit != never && clock::now() >= limit) return false;
    events != 0 ? pace.reset() : pace.idle(limit);
  }
}

/// The start of a wait, as a tight loop: every instruction in it delays the sight of a message. False after a
/// few hundred polls.
template <condition Done>
[[gnu::flatten]] bool spin(engine& worker, Done& done) {
  worker.note_wait();
  bool in_vain = false;
  for (unsigned left = std::min(idler::spin_limit(worker), 256U); left != 0; --left) {
    in_vain = worker.spin_once(in_vain) == 0;
    if (in_vain) {
      pause_between_polls(worker);
    } else if (done()) {
      return true;
    }
  }
  return false;
}

/// What `worker::progress` does.
[[gnu::noinline]] inline unsigned progress(engine& worker) {
  worker.service_if_due();
  return worker.poll_and_call();
}

/// For a request that is dropped before its end, and has then to wait for that.
inline void begin_abandon(engine& worker, operation& op) noexcept {
  worker.disown_if_forked();
  if (op.is_unmatched_receive()) worker.cancel(op, errc::canceled);
}

inline constexpr const char* outlasted_linger = "it left an operation unfinished for config.linger";

/// Waits for an operation on behalf of a destructor: without callbacks, and no longer than the linger.
[[gnu::noinline]] inline void await_end(engine& worker, operation& op) noexcept {
  if (op.ended()) return;
  if (!drive<callbacks::hold>(worker, [&] { return op.ended(); }, after(worker.linger))) {
    worker.give_up(op, outlasted_linger);
  }
}

}  // namespace ucxx::impl
