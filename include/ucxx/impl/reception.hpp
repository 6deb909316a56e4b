// The clients that wait at a listener's port for the application's answer.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include <ucxx/base/handler_slot.hpp>
#include <ucxx/proto/calls/caller.hpp>
#include <ucxx/proto/core/engine_ref.hpp>

namespace ucxx::impl {

/// It can leave callers in the kernel's queue while too many wait for an answer.
template <class Door>
concept pacing_door = requires(Door& door) { door->hold_back(true); };

/// The clients that wait at one port. As a task, it gives the next of them to the user's handler.
template <class Request>
class reception : public task {
 public:
  explicit reception(engine& worker) : owner(worker) {}
  reception(const reception&) = delete;
  reception& operator=(const reception&) = delete;
  virtual ~reception() {
    unlink();
    if (!handler_.empty()) owner->ops.drop_caller();
  }

  engine_ref owner;

  [[nodiscard]] virtual std::uint16_t port() const noexcept = 0;

  /// Passes over the clients that have given up.
  std::optional<Request> take() {
    for (arrival& oldest : callers_) {
      std::optional<Request> next;
      if (!oldest.line.hung_up()) next.emplace(*owner, std::move(oldest.line), std::move(oldest.words));
      callers_.erase(arrived_ - callers_.size());
      pace(callers_.size() >= max_invited);
      if (next) return next;
    }
    return std::nullopt;
  }

  template <std::invocable<Request&> Function>
  void set_handler(Function function) {
    const bool is_first = handler_.empty();
    handler_.reset(new handler_of<Function>(std::move(function)));
    if (is_first) owner->ops.add_caller();
    schedule();
  }

  /// Keeps it alive while callbacks run, as one of those may destroy the listener.
  class hold {
   public:
    explicit hold(reception& kept) noexcept : kept_(kept) { ++kept.holds_; }
    hold(const hold&) = delete;
    hold& operator=(const hold&) = delete;
    ~hold() { kept_.release(); }

   private:
    reception& kept_;
  };

  [[nodiscard]] bool is_closed() const noexcept { return dismissed_ || owner->closed; }

  void dismiss() noexcept {
    dismissed_ = true;
    release();
  }

 protected:
  template <calling_transport T>
  void arrive(T::call&& from, vector<std::byte>&& words) {
    if (owner->closed || callers_.size() == max_waiting || !exchange<T>(*owner).screen(from, words)) return;
    callers_.emplace(arrived_, arrival{{std::type_identity<T>{}, std::move(from)}, std::move(words)});
    ++arrived_;
    pace(callers_.size() >= max_invited);
    schedule();
  }

  /// While it is `crowded`, further clients had better wait outside.
  virtual void pace(bool crowded) noexcept = 0;

 private:
  struct arrival {
    caller line;
    vector<std::byte> words;
  };

  struct handler {
    virtual ~handler() = default;
    virtual void call(Request& request) = 0;
  };

  template <std::invocable<Request&> Function>
  struct handler_of final : handler {
    explicit handler_of(Function&& given) : function(std::move(given)) {}
    void call(Request& request) override { function(request); }
    Function function;
  };

  /// Each holds a descriptor or a queue pair. One more is hung up on, and calls again if it has a deadline.
  static constexpr std::uint64_t max_waiting = 512;
  /// Leaves room for those that are in the doorway.
  static constexpr std::uint64_t max_invited = max_waiting - 64;

  void release() noexcept {
    if (--holds_ == 0) delete this;
  }

  void schedule() noexcept {
    if (!handler_.empty() && !callers_.empty() && !linked() && !owner->closed) owner->ops.make_due(*this);
  }

  void run(engine& /*worker*/) override {
    std::optional<Request> next = take();
    schedule();
    if (!next) return;
    const hold kept(*this);
    handler_.call(*next);
  }

  void drop(engine& /*worker*/) noexcept override {}

  pointer_map<arrival> callers_;  ///< By their number in order of arrival.
  std::uint64_t arrived_ = 0;
  handler_slot<handler> handler_;
  unsigned holds_ = 1;
  bool dismissed_ = false;
};

/// A reception behind a door of `T`.
template <calling_transport T, class Request>
class reception_on final : public reception<Request> {
 public:
  reception_on(engine& worker, const exchange<T>& over, std::string_view host, std::uint16_t port)
      : reception<Request>(worker),
        door_(over.transport().listen(host, port, [this](T::call&& from, call_message&& request) {
          this->template arrive<T>(std::move(from), std::move(request.data));
        })) {}

  [[nodiscard]] std::uint16_t port() const noexcept override { return T::port_of(*door_); }

 private:
  void pace([[maybe_unused]] bool crowded) noexcept override {
    if constexpr (pacing_door<typename T::door>) door_->hold_back(crowded);
  }

  T::door door_;
};

}  // namespace ucxx::impl
