// Driving a worker from a Boost.Asio io_context, and awaiting its requests with any completion token.
#pragma once

#include <concepts>
#include <memory>
#include <optional>
#include <utility>

#include <boost/asio/any_io_executor.hpp>
#include <boost/asio/append.hpp>
#include <boost/asio/associated_cancellation_slot.hpp>
#include <boost/asio/basic_waitable_timer.hpp>
#include <boost/asio/dispatch.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/basic_stream_descriptor.hpp>
#include <boost/asio/post.hpp>

#include <ucxx/worker.hpp>

namespace ucxx::impl {

/// The part of an `async_wait` that does not depend on its handler. It keeps the request, to cancel it by.
class asio_wait : public list_node {
 public:
  /// Lives in a cancellation slot, which may go before or after the wait does.
  class canceler {
   public:
    explicit canceler(asio_wait& target) noexcept : target_(&target) { target.canceler_ = this; }
    canceler(const canceler&) = delete;
    canceler& operator=(const canceler&) = delete;
    ~canceler() {
      if (target_ != nullptr) target_->canceler_ = nullptr;
    }

    void operator()(boost::asio::cancellation_type type) const noexcept {
      using enum boost::asio::cancellation_type;
      if (target_ == nullptr) return;
      // Total cancellation promises no side effects, and a read cannot give back what it has taken.
      const operation& op = request_access::operation_of(target_->pending);
      const bool has_taken = op.kind == op_kind::read && op.size != 0;
      if ((type & (has_taken ? terminal | partial : all)) != none) target_->pending.cancel();
    }

   private:
    friend asio_wait;
    asio_wait* target_;
  };

  explicit asio_wait(request&& started) noexcept : pending(std::move(started)) {}
  asio_wait(const asio_wait&) = delete;
  asio_wait& operator=(const asio_wait&) = delete;

  /// Posts the handler and frees this. The request has ended.
  virtual void finish() = 0;

  request pending;

 protected:
  ~asio_wait() {
    unlink();
    if (canceler_ != nullptr) canceler_->target_ = nullptr;
  }

 private:
  canceler* canceler_ = nullptr;
};

/// A driver's state, which the handlers that it has queued keep alive.
class asio_loop final : public event_loop, public std::enable_shared_from_this<asio_loop> {
 public:
  asio_loop(boost::asio::io_context& io, engine& worker, boost::asio::any_io_executor serial)
      : executor(std::move(serial)), engine_(worker), io_(io.get_executor()), readable_(io_), timer_(io_) {
    if (worker.ops.bell.loop != nullptr)
      raise(errc::invalid_argument, "the worker has an asio_driver already");
  }
  asio_loop(const asio_loop&) = delete;
  asio_loop& operator=(const asio_loop&) = delete;
  ~asio_loop() { readable_.release(); }

  boost::asio::any_io_executor executor;
  list<asio_wait> waits;

  void start() {
    readable_.assign(engine_->install<watch_service>().fd());
    // Another thread may take the first turn at once, so that comes last.
    engine_->ops.bell.loop = this;
    try {
      schedule();
    } catch (...) {
      engine_->ops.bell.loop = nullptr;
      throw;
    }
  }

  void stop() noexcept {
    const engine_ref worker = std::move(engine_);
    worker->ops.bell.loop = nullptr;
    worker->ops.bell.disarm();
    worker->disown_if_forked();
    readable_.release();
    timer_.cancel();
    for (asio_wait& each : waits) each.pending.cancel();
    // A handler may free the buffer, so it has to wait for the operation's end.
    while (!waits.empty()) {
      await_end(*worker, request_access::operation_of(waits.front().pending));
      waits.front().finish();
    }
    work_.reset();
  }

  void rouse() noexcept override {
    try {
      schedule();
    } catch (const std::bad_alloc&) {
      engine_->ops.bell.ring();
    }
  }

 private:
  using io_executor = boost::asio::io_context::executor_type;

  /// An answer that comes this soon is found without the cost of a sleep on either side.
  static constexpr duration busy_period = std::chrono::microseconds(50);

  void schedule() {
    if (impl::replace(scheduled_, true)) return;
    try {
      boost::asio::post(executor, [self = shared_from_this()] {
        self->scheduled_ = false;
        self->take_turn();
      });
    } catch (...) {
      scheduled_ = false;
      throw;
    }
  }

  /// One poll at a time, so that the application's other handlers run in between.
  void take_turn() {
    if (!engine_) return;
    const engine_ref worker = engine_;  // A callback may destroy the driver.
    worker->ops.bell.disarm();
    if (worker->closed) return work_.reset();
    try {
      if (progress(*worker) != 0) busy_until_ = clock::now() + busy_period;
    } catch (...) {
      schedule();  // The application may catch this and run the io_context again.
      throw;
    }
    if (!engine_) return;
    const bool busy = worker->closed || clock::now() < busy_until_;
    const duration longest = busy ? duration::zero() : prepare_sleep(*worker);
    longest == duration::zero() ? schedule() : sleep(after(longest));
  }

  void sleep(time_point limit) {
    if (engine_->ops.callers == 0) {
      work_.reset();
    } else if (!work_) {
      work_.emplace(io_);
    }
    if (!watching_) {
      readable_.async_wait(boost::asio::posix::descriptor_base::wait_read,
                           wake_up{shared_from_this(), false});
      io_.on_work_finished();
      watching_ = true;
    }
    // An alarm that is set too early stays: it costs one idle turn, and moving it a system call each time.
    if (limit < alarm_) {
      timer_.expires_at(limit);
      timer_.async_wait(wake_up{shared_from_this(), true});
      io_.on_work_finished();
      alarm_ = limit;
    }
  }

  /// The driver's own waits must not keep `io.run()` from returning. So `sleep` takes each off the
  /// io_context's count of work, and this puts it back for the io_context to take off.
  struct wake_up {
    std::shared_ptr<asio_loop> loop;
    bool by_timer;

    void operator()(const boost::system::error_code& outcome) const {
      loop->io_.on_work_started();
      if (outcome == boost::asio::error::operation_aborted) return;
      boost::asio::dispatch(loop->executor, [*this] {
        if (by_timer) {
          loop->alarm_ = never;
        } else {
          loop->watching_ = false;
        }
        if (!loop->scheduled_) loop->take_turn();
      });
    }
  };

  engine_ref engine_;  ///< Empty once stopped.
  io_executor io_;
  std::optional<boost::asio::executor_work_guard<io_executor>> work_;
  boost::asio::posix::basic_stream_descriptor<io_executor> readable_;
  boost::asio::basic_waitable_timer<clock, boost::asio::wait_traits<clock>, io_executor> timer_;
  bool scheduled_ = false;
  bool watching_ = false;
  time_point alarm_ = never;
  time_point busy_until_;
};

/// The handler, with the outcome of a request that has ended.
template <std::move_constructible Handler>
auto with_outcome(Handler handler, request& ended) {
  std::error_code error;
  const completion done = ended.wait(error);
  return boost::asio::append(std::move(handler),
                             error ? boost::system::error_code(error) : boost::system::error_code(), done);
}

template <std::move_constructible Handler>
class asio_wait_of final : public callback, public asio_wait {
 public:
  asio_wait_of(request&& started, Handler&& handler, const boost::asio::any_io_executor& home)
      : asio_wait(std::move(started)),
        handler_(std::move(handler)),
        home_(home),
        work_(boost::asio::get_associated_executor(handler_, home)) {}

  void run(engine& /*owner*/) override { finish(); }
  /// Unlike a callback, a handler is owed its call even when the worker goes.
  void drop(engine& /*owner*/) noexcept override { finish(); }

  void finish() override {
    request ended = std::move(pending);
    auto call = with_outcome(std::move(handler_), ended);
    const auto work = std::move(work_);
    const boost::asio::any_io_executor home = std::move(home_);
    callback::unlink();
    request_access::engine_of(ended).memory.destroy(*this);
    boost::asio::post(home, std::move(call));
  }

 private:
  Handler handler_;
  boost::asio::any_io_executor home_;
  boost::asio::executor_work_guard<boost::asio::associated_executor_t<Handler, boost::asio::any_io_executor>>
      work_;
};

struct start_asio_wait {
  template <std::move_constructible Handler>
  void operator()(Handler handler, request pending) const {
    if (!request_access::has_engine(pending)) return complete_undriven(std::move(handler), {});
    engine& worker = request_access::engine_of(pending);
    auto* loop = static_cast<asio_loop*>(worker.ops.bell.loop);
    if (loop == nullptr) {
      pending = {};  // First, as the handler may free its buffer.
      return complete_undriven(std::move(handler), make_error_code(errc::invalid_argument));
    }
    if (pending.ended()) return boost::asio::post(loop->executor, with_outcome(std::move(handler), pending));

    auto slot = boost::asio::get_associated_cancellation_slot(handler);
    operation& op = request_access::operation_of(pending);
    worker.ops.extras_of(op);
    auto& wait =
        worker.memory.create<asio_wait_of<Handler>>(std::move(pending), std::move(handler), loop->executor);
    worker.ops.call_at_end(op, wait);
    loop->waits.push_back(wait);
    if (slot.is_connected()) slot.template emplace<asio_wait::canceler>(wait);
  }

  template <std::move_constructible Handler>
  static void complete_undriven(Handler handler, boost::system::error_code error) {
    // Posting a handler that has no executor would start threads for it, or not compile, by Boost's release.
    using none = boost::asio::associated_executor_t<void (*)()>;
    if constexpr (std::same_as<boost::asio::associated_executor_t<Handler>, none>) {
      std::move(handler)(error, completion{});
    } else {
      boost::asio::post(boost::asio::append(std::move(handler), error, completion{}));
    }
  }
};

}  // namespace ucxx::impl

namespace ucxx::inline v1 {

/// While it lives, `io.run()` drives the worker, and sleeps when that is idle. It counts as work for as long
/// as the worker has something to call: an `async_wait`, a `then`, or a handler.
///
/// It must go before the io_context, on the worker's thread or strand; the worker may go at any time. Its
/// destructor cancels the requests under `async_wait`, waits for them to end, and posts their handlers.
class asio_driver {
 public:
  /// Throws errc::invalid_argument if the worker has a driver already.
  template <worker_traits Traits, transport... Transports>
  asio_driver(boost::asio::io_context& io, basic_worker<Traits, Transports...>& worker)
      : asio_driver(io, worker, io.get_executor()) {}

  /// For an io_context that several threads run. Use the worker only on `strand`, which is one of `io`'s.
  template <worker_traits Traits, transport... Transports>
  asio_driver(boost::asio::io_context& io, basic_worker<Traits, Transports...>& worker,
              boost::asio::any_io_executor strand)
      : loop_(std::make_shared<impl::asio_loop>(io, impl::worker_access::engine_of(worker),
                                                std::move(strand))) {
    loop_->start();
  }

  asio_driver(const asio_driver&) = delete;
  asio_driver& operator=(const asio_driver&) = delete;
  ~asio_driver() { loop_->stop(); }

 private:
  std::shared_ptr<impl::asio_loop> loop_;
};

/// Completes with `(boost::system::error_code, completion)` when the request has ended: once, by a post to
/// the handler's executor, or else to the driver's. The code compares equal to a ucxx::errc, which is
/// invalid_argument if the request's worker has no asio_driver. An empty request succeeds.
///
/// Call it, and emit its cancellation signal, where the worker is driven. That does `request::cancel`.
template <boost::asio::completion_token_for<void(boost::system::error_code, completion)> Token>
auto async_wait(request pending, Token&& token) {
  return boost::asio::async_initiate<Token, void(boost::system::error_code, completion)>(
      impl::start_asio_wait{}, token, std::move(pending));
}

}  // namespace ucxx::inline v1
