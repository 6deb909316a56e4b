// Puts one peer's frames back in the order sent, after they have come over several rails.
#pragma once

#include <ucxx/proto/budget.hpp>

namespace ucxx::impl {

/// A frame whose turn has come is handled where it lies. Only one that is early is copied, and that copy
/// counts as unexpected data.
class sequencer {
 public:
  sequencer(engine& owner, peer& from) noexcept : engine_(owner), from_(from) {}

  /// After std::bad_alloc, the same stripe may be given again.
  void take_stripe(const link& over, wire::reader body) {
    const const_bytes whole = body.rest();
    const std::uint32_t sequence = body.take<wire::stripe_header>().sequence;
    wire::require(early_.find(sequence) == nullptr && (lead_of(sequence) >= 0 || interrupted_ != 0),
                  "a stripe comes twice");
    if (lead_of(sequence) > 0) {
      return over.connection->auxiliary ? keep(early_, sequence, wire::stripe, whole)
                                        : hold(wire::stripe, whole);
    }
    if (sequence == next_) {
      open(over, whole);
      ++interrupted_;
    }
    catch_up();
    --interrupted_;
  }

  /// All that follows it on the lane then waits too. If this throws, nothing has changed.
  void hold(std::uint8_t id, const_bytes body) {
    keep(behind_, held_, id, body);
    ++held_;
    from_.intercepted = true;
  }

  void drop_all() noexcept {
    for (const kept_frame& each : early_) release(each);
    for (const kept_frame& each : behind_) release(each);
  }

 private:
  struct kept_frame {
    std::uint8_t id = 0;
    mutable_bytes body;
  };

  [[nodiscard]] std::int32_t lead_of(std::uint32_t sequence) const noexcept {
    return static_cast<std::int32_t>(sequence - next_);
  }

  void keep(pointer_map<kept_frame>& among, std::uint64_t key, std::uint8_t id, const_bytes body) {
    const kept_frame copy{id, {engine_.use<budget>().acquire(from_, body.size()), body.size()}};
    copy_bytes(copy.body.data(), body.data(), body.size());
    try {
      among.emplace(key, copy);
    } catch (const std::bad_alloc&) {
      release(copy);
      throw;
    }
  }

  void release(const kept_frame& gone) noexcept {
    engine_.use<budget>().release(gone.body.data(), gone.body.size());
  }

  /// Lets std::bad_alloc through only if the frame can be handled again.
  void deliver(const link& over, std::uint8_t id, const_bytes body) {
    try {
      engine_.in.dispatch(over, id, body);
    } catch (const std::bad_alloc&) {
      if (is_repeatable(id)) throw;
      engine_.peers.fail_for_exception(from_);
    }
  }

  void open(const link& over, const_bytes stripe) {
    wire::reader body(stripe);
    const auto header = body.take<wire::stripe_header>();
    wire::require(header.sequence == next_, "a stripe comes twice");
    wire::require(header.id != wire::stripe, "a stripe carries another");
    if (header.id != 0) deliver(over, header.id, body.rest());
    ++next_;
  }

  [[nodiscard]] bool is_due(const kept_frame& waiting) const {
    return waiting.id != wire::stripe ||
           lead_of(wire::reader(waiting.body).take<wire::stripe_header>().sequence) <= 0;
  }

  void catch_up() {
    while (from_.failure == success) {
      const kept_frame* oldest = behind_.find(handled_);
      if (early_.find(next_) != nullptr) {
        handle(early_, next_);
      } else if (oldest != nullptr && is_due(*oldest)) {
        handle(behind_, handled_);
        ++handled_;
      } else {
        from_.intercepted = oldest != nullptr;
        return;
      }
    }
  }

  /// If its handler throws, the frame stays, for the next try or for `drop_all`.
  void handle(pointer_map<kept_frame>& among, std::uint64_t key) {
    const kept_frame due = *among.find(key);
    due.id == wire::stripe ? open(from_.lane, due.body) : deliver(from_.lane, due.id, due.body);
    release(due);
    among.erase(key);
  }

  engine& engine_;
  peer& from_;
  std::uint32_t next_ = 0;
  /// Stripes that have been handled, and come again as a kept frame behind them found no memory. That way
  /// their transport does the retrying, with the patience that it has for any other frame.
  unsigned interrupted_ = 0;
  pointer_map<kept_frame> early_;   ///< From the rails, by sequence number.
  pointer_map<kept_frame> behind_;  ///< From the lane, by the count of those held before.
  std::uint64_t held_ = 0;
  std::uint64_t handled_ = 0;
};

}  // namespace ucxx::impl
