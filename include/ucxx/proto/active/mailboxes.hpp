// For each active-message id, its handler, or the messages that wait for one.
#pragma once

#include <ucxx/base/concepts.hpp>
#include <ucxx/base/handler_slot.hpp>
#include <ucxx/base/vector.hpp>
#include <ucxx/proto/active/arrival.hpp>

namespace ucxx::impl {

/// The user's function for one id. It takes over the arrival.
class am_handler {
 public:
  virtual ~am_handler() = default;
  virtual void call(engine& owner, am_arrival& arrival) = 0;
};

class mailboxes {
 public:
  explicit mailboxes(engine& owner) noexcept : engine_(owner) {}
  mailboxes(const mailboxes&) = delete;
  mailboxes& operator=(const mailboxes&) = delete;
  ~mailboxes() {
    for (mailbox* each : boxes_) delete each;
  }

  [[nodiscard]] bool has_handler(std::uint16_t id) const noexcept {
    return exists(id) && !boxes_[id]->handler.empty();
  }

  /// What came before there was a handler. The first call for an id makes its mailbox, and may throw.
  list<task>& backlog(std::uint16_t id) { return (exists(id) ? *boxes_[id] : add(id)).backlog; }

  /// The messages that came before the handler become due.
  template <extends<am_handler> Handler, class Function>
    requires std::constructible_from<Handler, Function>
  void set_handler(std::uint16_t id, Function&& function) {
    list<task>& waiting = backlog(id);
    const bool is_first = !has_handler(id);
    boxes_[id]->handler.reset(new Handler(std::forward<Function>(function)));
    if (is_first) engine_.ops.add_caller();
    while (!waiting.empty()) engine_.ops.make_due(waiting.pop_front());
  }

  /// Its mailbox must exist. Returns whether its handler is now due.
  bool enqueue(am_arrival& arrival) noexcept {
    if (engine_.closed) [[unlikely]] {
      arrival.drop(engine_);
      return false;
    }
    mailbox& box = *boxes_[arrival.id];
    (box.handler.empty() ? box.backlog : engine_.ops.ready).push_back(arrival);
    return !box.handler.empty();
  }

  void dispatch(am_arrival& arrival) { boxes_[arrival.id]->handler.call(engine_, arrival); }

  void close() noexcept {
    // NOLINTNEXTLINE(modernize-loop-convert): a handler's destructor may poll, and so add a mailbox
    for (std::size_t id = 0; id < boxes_.size(); ++id) {
      mailbox* const box = boxes_[id];
      if (box == nullptr) continue;
      box->handler.reset();
      while (!box->backlog.empty()) box->backlog.pop_front().drop(engine_);
    }
  }

 private:
  struct mailbox {
    handler_slot<am_handler> handler;
    list<task> backlog;
  };

  [[nodiscard]] bool exists(std::uint16_t id) const noexcept {
    return id < boxes_.size() && boxes_[id] != nullptr;
  }

  [[gnu::noinline]] mailbox& add(std::uint16_t id) {
    if (id >= boxes_.size()) boxes_.resize(id + std::size_t{1});
    boxes_[id] = new mailbox;
    return *boxes_[id];
  }

  engine& engine_;
  vector<mailbox*> boxes_;
};

}  // namespace ucxx::impl
