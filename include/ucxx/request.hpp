// The handle to an operation, and the ways of learning that it has ended.
#pragma once

#include <chrono>
#include <concepts>
#include <string>
#include <system_error>
#include <utility>

#include <ucxx/base/replace.hpp>
#include <ucxx/proto/core/drive.hpp>
#include <ucxx/proto/core/engine_ref.hpp>
#include <ucxx/proto/core/error_context.hpp>

// nvcc would warn at every assignment to a request, for discarding the reference that it returns.
#ifdef __NVCC__
#define UCXX_MUST_USE
#else
#define UCXX_MUST_USE [[nodiscard]]
#endif

namespace ucxx::impl {

template <std::invocable<std::error_code, completion> Function>
struct callback_of final : callback {
  explicit callback_of(Function&& given) : function(std::move(given)) {}

  /// The memory goes back first, so that a callback which posts again gets the same block.
  void run(engine& owner) override {
    Function call = std::move(function);
    const std::error_code outcome = error;
    const completion done = result;
    drop(owner);
    std::move(call)(outcome, done);
  }

  void drop(engine& owner) noexcept override { owner.memory.destroy(*this); }

  Function function;
};

struct request_access;

}  // namespace ucxx::impl

namespace ucxx::inline v1 {

/// Use it on the thread that drives its worker. Dropping it cancels a receive that has not matched and waits
/// for anything else, for at most config::linger; after that it fails the peer. A default-constructed or
/// moved-from request counts as ended without error.
class UCXX_MUST_USE request {
 public:
  request() = default;
  UCXX_FAST_PATH request(request&& other) noexcept
      : engine_(std::move(other.engine_)),
        tag_or_key_(other.tag_or_key_),
        op_(impl::replace(other.op_, nullptr)),
        size_(other.size_) {}
  request& operator=(request other) noexcept {
    impl::swap_values(engine_, other.engine_);
    impl::swap_values(op_, other.op_);
    impl::swap_values(tag_or_key_, other.tag_or_key_);
    impl::swap_values(size_, other.size_);
    return *this;
  }
  UCXX_FAST_PATH ~request() {
    if (op_ == nullptr) return;
    if (!op_->ended()) [[unlikely]]
      abandon(*engine_, *op_);
    engine_->ops.release(*op_);
  }

  /// Drives the worker until the operation ends, running callbacks meanwhile. Throws std::system_error if
  /// it failed. Inside a callback it must have ended already.
  UCXX_FAST_PATH completion wait() {
    if (!wait_until(impl::never) || status() != impl::success) [[unlikely]]
      raise();
    return result();
  }

  completion wait(std::error_code& outcome) {
    outcome = wait_until(impl::never) ? error() : errc::wait_in_callback;
    if (outcome && ended()) note_reported();
    return result();
  }

  /// Returns whether it has ended, well or badly. The operation goes on either way. Inside a callback it
  /// returns at once.
  template <class Rep, class Period>
  bool wait_for(std::chrono::duration<Rep, Period> span) {
    return ended() || wait_until(impl::after(span));
  }

  /// Makes progress once, and returns whether it has ended.
  bool test() {
    if (!ended()) impl::progress(*impl::engine_ref(*engine_));
    return ended();
  }

  /// Whether it has ended, without making progress.
  [[nodiscard]] bool ended() const noexcept { return op_ == nullptr || op_->ended(); }

  /// The outcome, once it has ended.
  [[nodiscard]] std::error_code error() const noexcept {
    if (op_ != nullptr) return op_->ended() ? impl::operations::error_of(*op_) : std::error_code();
    return status() == impl::success ? std::error_code() : make_error_code(status());
  }

  /// Asks for the operation to end with errc::canceled. That works for a receive or a send that has not been
  /// matched; anything further along ends as it would have. Wait to learn which it was.
  void cancel() noexcept {
    if (op_ != nullptr) engine_->cancel(*op_, errc::canceled);
  }

  /// Gives the request up for a callback, which runs inside a later `progress` or `wait`, even if the
  /// operation has ended already. If the worker is destroyed first, it is dropped without being run. An
  /// empty request has no worker, and calls it at once.
  template <std::invocable<std::error_code, completion> Function>
  void then(Function function) && {
    if (!engine_) return static_cast<void>(std::move(function)(std::error_code(), completion()));
    if (!ended()) engine_->ops.extras_of(*op_);
    hand_over(engine_->memory.create<impl::callback_of<Function>>(std::move(function)));
  }

  /// Lets the operation run on unobserved. If a send fails or has failed, the endpoint's next flush says so.
  UCXX_FAST_PATH void detach() && noexcept {
    if (!ended()) {
      impl::replace(op_, nullptr)->let_go();
    } else if (status() != impl::success && !is_reported()) [[unlikely]] {
      leave_for_flush(*engine_, op_, tag_or_key_);
    }
    const request spent(std::move(*this));
  }

 private:
  friend impl::request_access;

  /// In place of a size: there was no memory for the operation.
  static constexpr std::uint64_t no_memory = UINT64_MAX;
  /// In place of an endpoint's key: no flush is to hear of the error.
  static constexpr std::uint64_t reported = 1;

  request(impl::engine& worker, impl::operation* op, std::uint64_t tag_or_key, std::uint64_t size) noexcept
      : engine_(worker), tag_or_key_(tag_or_key), op_(op), size_(size) {}

  /// For an error that a wait has given the caller, so that `detach` does not leave it for the flush too.
  UCXX_FAST_PATH void note_reported() noexcept { tag_or_key_ = reported; }
  [[nodiscard]] UCXX_FAST_PATH bool is_reported() const noexcept { return tag_or_key_ == reported; }

  [[nodiscard]] errc status() const noexcept {
    if (op_ != nullptr) return op_->status;
    return size_ == no_memory && engine_ ? errc::out_of_resources : impl::success;
  }

  [[nodiscard]] UCXX_FAST_PATH completion result() const noexcept {
    if (op_ != nullptr) return engine_->ops.result_of(*op_);
    if (!engine_ || size_ == no_memory) return {};
    return {tag{tag_or_key_}, size_, engine_->id};
  }

  UCXX_FAST_PATH bool wait_until(impl::time_point limit) { return ended() || drive(limit); }

  [[gnu::noinline, gnu::flatten]] bool drive(impl::time_point limit) {
    if (engine_->in_callback) return false;
    // A callback may move from this request, or destroy the worker.
    const impl::engine_ref worker = engine_;
    const auto done = [this] { return ended(); };
    return (limit == impl::never && impl::spin(*worker, done)) ||
           impl::drive<impl::callbacks::run>(*worker, done, limit);
  }

  /// Static, so that a temporary request can stay in registers.
  [[gnu::noinline]] static void abandon(impl::engine& worker, impl::operation& op) noexcept {
    impl::begin_abandon(worker, op);
    impl::await_end(worker, op);
  }

  [[gnu::cold, gnu::noinline]] static void leave_for_flush(impl::engine& worker,
                                                           const impl::operation* failed,
                                                           std::uint64_t endpoint_key) noexcept {
    worker.peers.leave_for_flush(
        endpoint_key, failed != nullptr ? impl::unreported::when_dropped(*failed) : errc::out_of_resources);
  }

  void hand_over(impl::callback& waiter) noexcept {
    const impl::engine_ref worker = engine_;
    const bool is_due = ended();
    if (is_due) {
      waiter.error = error();
      waiter.result = result();
    } else {
      worker->ops.call_at_end(*op_, waiter);
      impl::replace(op_, nullptr)->let_go();
    }
    *this = {};  // First, as the callback may own the operation's storage.
    if (is_due) worker->closed ? waiter.drop(*worker) : worker->ops.make_due(waiter);
  }

  [[noreturn, gnu::cold, gnu::noinline]] void raise() {
    if (!ended()) throw std::system_error(make_error_code(errc::wait_in_callback));
    note_reported();
    const std::string context = op_ != nullptr ? impl::context_of(*engine_, *op_) : std::string();
    throw context.empty() ? std::system_error(error()) : std::system_error(error(), context);
  }

  impl::engine_ref engine_;
  // A request that succeeded at once has no operation, and keeps its result here: a tag and a size. Any other
  // may fail, and keeps the key of the endpoint whose flush would then hear of it, or 0 for the worker's.
  // `op_` parts the two words, as one 16-byte load of them would stall behind the stores that wrote them.
  std::uint64_t tag_or_key_ = 0;
  impl::operation* op_ = nullptr;
  std::uint64_t size_ = 0;
};

static_assert(sizeof(request) == 32);

}  // namespace ucxx::inline v1

namespace ucxx::impl {

/// How the rest of the library makes requests and looks inside them.
struct request_access {
  /// `op` is null if there was no memory for one.
  UCXX_FAST_PATH static request of(engine& worker, operation* op,
                                   const endpoint_state* through = nullptr) noexcept {
    return {worker, op, through != nullptr ? through->key() : 0, request::no_memory};
  }

  UCXX_FAST_PATH static request done(engine& worker, std::uint64_t tag, std::size_t size) noexcept {
    return {worker, nullptr, tag, size};
  }

  static engine& engine_of(const request& pending) noexcept { return *pending.engine_; }
  static bool has_engine(const request& any) noexcept { return static_cast<bool>(any.engine_); }
  static operation& operation_of(const request& pending) noexcept { return *pending.op_; }
  static bool succeeded(const request& each) noexcept { return each.ended() && each.status() == success; }

  /// Empty unless it has ended, and its peer's record explains the error.
  static const char* cause_of(const request& failed) noexcept {
    return failed.op_ != nullptr && failed.ended() ? impl::cause_of(*failed.engine_, *failed.op_) : "";
  }
};

}  // namespace ucxx::impl
