// Holds a function of the user's, which may replace itself while it runs.
#pragma once

#include <ucxx/base/inlining.hpp>
#include <ucxx/base/replace.hpp>

namespace ucxx::impl {

template <class T>
concept abstract = __is_abstract(T);

template <abstract Handler>
class handler_slot {
 public:
  handler_slot() = default;
  handler_slot(const handler_slot&) = delete;
  handler_slot& operator=(const handler_slot&) = delete;
  ~handler_slot() { delete current_; }

  [[nodiscard]] UCXX_TRIVIAL bool empty() const noexcept { return current_ == nullptr; }

  /// Takes over `next`. One that is running is deleted when it returns.
  void reset(Handler* next = nullptr) noexcept {
    if (Handler* old = impl::replace(current_, next); old != running_) delete old;
  }

  template <class... Arguments>
    requires requires(Handler& handler, Arguments&... arguments) { handler.call(arguments...); }
  void call(Arguments&... arguments) {
    struct turn {
      handler_slot& slot;
      ~turn() {
        if (Handler* ran = impl::replace(slot.running_, nullptr); ran != slot.current_) delete ran;
      }
    } const current{*this};
    running_ = current_;
    running_->call(arguments...);
  }

 private:
  Handler* current_ = nullptr;
  Handler* running_ = nullptr;
};

}  // namespace ucxx::impl
