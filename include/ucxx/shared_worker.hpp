// A worker that several threads use at once, and handles that can be reached only under its lock.
#pragma once

#include <chrono>
#include <concepts>
#include <functional>
#include <memory>
#include <type_traits>
#include <utility>

#include <ucxx/threads/shared_engine.hpp>
#include <ucxx/worker.hpp>

namespace ucxx::inline v1 {

/// A request of a shared_worker. Its members are those of `request`, for any thread, and several threads may
/// wait for it or cancel it at once. Neither waiting nor dropping it holds up the other threads.
class UCXX_MUST_USE shared_request {
 public:
  shared_request() = default;
  /// Moving a request touches nothing of its worker's, so it needs no lock.
  shared_request(std::shared_ptr<impl::shared_engine> shared, request started) noexcept
      : shared_(std::move(shared)), request_(std::move(started)) {}
  shared_request(shared_request&&) noexcept = default;
  shared_request& operator=(shared_request other) noexcept {
    std::swap(shared_, other.shared_);
    std::swap(request_, other.request_);
    return *this;
  }
  ~shared_request() {
    if (!shared_) return;
    const visit held(*shared_);
    if (!request_.ended() && !held.nested()) abandon(held);
    request_ = {};
  }

  completion wait() {
    if (!shared_) return {};
    const visit held(*shared_);
    if (!wait_until(held, impl::never)) impl::raise(errc::wait_in_callback, "a wait under the worker's lock");
    return request_.wait();
  }

  completion wait(std::error_code& outcome) {
    if (!shared_) return request_.wait(outcome);
    const visit held(*shared_);
    if (wait_until(held, impl::never)) return request_.wait(outcome);
    outcome = errc::wait_in_callback;
    return {};
  }

  template <class Rep, class Period>
  bool wait_for(std::chrono::duration<Rep, Period> span) {
    return !shared_ || wait_until(visit(*shared_), impl::after(span));
  }

  bool test() { return wait_for(impl::duration::zero()); }

  void cancel() noexcept {
    if (!shared_) return;
    const visit held(*shared_);
    request_.cancel();
  }

  /// The callback runs under the lock, on whichever thread is driving the worker.
  template <std::invocable<std::error_code, completion> Function>
  void then(Function function) && {
    if (!shared_) return std::move(request_).then(std::move(function));
    const visit held(*shared_);
    std::move(request_).then(std::move(function));
  }

  void detach() && noexcept {
    if (!shared_) return;
    const visit held(*shared_);
    std::move(request_).detach();
  }

 private:
  using visit = impl::shared_engine::visit;
  using role = impl::shared_engine::role;

  bool wait_until(const visit& held, impl::time_point limit, role as = role::ordinary) {
    return shared_->wait(held, [this] { return request_.ended(); }, limit, as);
  }

  void abandon(const visit& held) {
    impl::engine& worker = shared_->worker();
    impl::operation& op = impl::request_access::operation_of(request_);
    impl::begin_abandon(worker, op);
    if (!wait_until(held, impl::after(worker.linger), role::destructor))
      worker.give_up(op, impl::outlasted_linger);
  }

  std::shared_ptr<impl::shared_engine> shared_;
  request request_;
};

template <class Handle>
class guarded;

}  // namespace ucxx::inline v1

namespace ucxx::impl {

/// It cannot hold a handle, since none of those is trivially copyable.
template <class T>
concept plain_result = std::is_void_v<T> || std::is_trivially_copyable_v<T> ||
                       std::is_trivially_copyable_v<typename T::value_type>;

template <class T>
inline constexpr bool is_guarded = std::same_as<T, shared_request>;
template <class Handle>
inline constexpr bool is_guarded<guarded<Handle>> = true;

/// Calls the function under the lock, and lets no handle out of there bare.
template <class Target, std::invocable<Target&> Function>
auto call_locked(const std::shared_ptr<shared_engine>& shared, Target& target, Function& function) {
  using result = std::remove_cvref_t<std::invoke_result_t<Function&, Target&>>;
  const shared_engine::visit held(*shared);
  if constexpr (std::same_as<result, request>) {
    return shared_request(shared, function(target));
  } else if constexpr (plain_result<result> || is_guarded<result>) {
    return function(target);
  } else {
    return guarded<result>(shared, std::make_unique<result>(function(target)));
  }
}

}  // namespace ucxx::impl

namespace ucxx::inline v1 {

/// An endpoint, a region or any other handle of a shared_worker. Even copying or destroying one touches the
/// worker, so it is kept where only `with` reaches it. It may outlive the worker, as the handle may.
template <class Handle>
class guarded {
 public:
  guarded(std::shared_ptr<impl::shared_engine> shared, std::unique_ptr<Handle> handle) noexcept
      : shared_(std::move(shared)), handle_(std::move(handle)) {}
  guarded(guarded&&) noexcept = default;
  guarded& operator=(guarded other) noexcept {
    std::swap(shared_, other.shared_);
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~guarded() {
    if (!shared_) return;
    const impl::shared_engine::visit held(*shared_);
    handle_.reset();
  }

  /// Calls `function(handle)` under the worker's lock, for any thread. Calls may nest. If it returns a
  /// request, this returns a shared_request; if plain data, that; and if anything else, a `guarded` one.
  template <std::invocable<Handle&> Function>
  auto with(Function function) const {  // NOLINT(modernize-use-nodiscard): the function may return nothing
    return impl::call_locked(shared_, *handle_, function);
  }

 private:
  std::shared_ptr<impl::shared_engine> shared_;
  std::unique_ptr<Handle> handle_;
};

class progress_thread;

/// Owns a worker for any number of threads. Callbacks and handlers run under its lock, on a thread that is
/// waiting.
template <class Worker>
  requires requires(Worker& worker) { impl::worker_access::engine_of(worker); }
class shared_worker {
 public:
  explicit shared_worker(const config& chosen = {}) : shared_worker(std::make_unique<Worker>(chosen)) {}

  /// As guarded::with, for the worker. A wait on a bare handle in there keeps the lock, so it is for set-up.
  template <std::invocable<Worker&> Function>
  auto with(Function function) const {  // NOLINT(modernize-use-nodiscard): the function may return nothing
    return worker_.with(std::move(function));
  }

  /// As the worker's, but other threads go on meanwhile. `done` is called under the lock, by any thread,
  /// until it is true. It must not throw.
  template <std::predicate Done>
  bool progress_until(Done done,  // NOLINT(modernize-use-nodiscard): without a deadline it is always true
                      std::chrono::steady_clock::time_point deadline = impl::never) const {
    const auto driven = shared_;  // A callback may destroy the worker.
    const impl::shared_engine::visit held(*driven);
    if (held.nested()) impl::raise(errc::wait_in_callback, "progress_until under the worker's lock");
    return driven->wait(held, std::ref(done), deadline);
  }

  // These need no lock.
  [[nodiscard]] const_bytes address() const noexcept { return bare_->address(); }
  void wake() const noexcept { bare_->wake(); }
  template <std::invocable Function>
  void post(Function function) const {
    bare_->post(std::move(function));
  }

 private:
  friend progress_thread;

  explicit shared_worker(std::unique_ptr<Worker> worker)
      : bare_(worker.get()),
        shared_(std::make_shared<impl::shared_engine>(impl::worker_access::engine_of(*worker))),
        worker_(shared_, std::move(worker)) {}

  const Worker* bare_;
  std::shared_ptr<impl::shared_engine> shared_;
  guarded<Worker> worker_;
};

}  // namespace ucxx::inline v1
