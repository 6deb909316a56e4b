// The accesses that wait for one connection or are in flight on it.
#pragma once

#include <algorithm>

#include <ucxx/proto/offload/adapter.hpp>
#include <ucxx/proto/offload/job.hpp>

namespace ucxx::impl {

class access_queue final : public link_user {
 public:
  access_queue(engine& owner, adapter& through, bounce_area& bounce) noexcept
      : engine_(owner), adapter_(through), bounce_(bounce) {}

  link* over = nullptr;  ///< Null for a channel that has yet to be dialed, or to be dialed again.
  bool barred = false;   ///< It is a channel that cannot be had.

  /// The job may end in any later poll, but not in this call.
  void push(const job& wanted) {
    job& next = engine_.memory.create<job>(wanted);
    if (takes_whole(next.access) && post(next, next.access)) return flying_.push_back(next);
    waiting_.push_back(next);
    pump();
  }

  /// Posts a short_put, unless it would have to wait. Throws std::bad_alloc.
  bool put_now(endpoint_state& through, keyed_address to, const_bytes data) {
    if (!is_clear()) return false;
    short_put& put = short_put::make(engine_.memory, to, data);
    if (!takes_whole(put.access) || !post(put, put.access)) {
      put.free(engine_.memory);
      return false;
    }
    flying_.push_back(put);
    put.begin(engine_.ops, through);
    return true;
  }

  /// Posts what there is room for, and returns how much that was.
  [[gnu::noinline]] unsigned pump() noexcept {
    unsigned count = 0;
    for (; !waiting_.empty(); ++count) {
      if (over == nullptr || !post_piece(waiting_.front())) {
        // A completion is sure to come if anything is in flight.
        if (!is_busy()) engine_.ops.ask_for_tending();
        break;
      }
    }
    return count;
  }

  [[nodiscard]] bool needs_no_confirm() const noexcept {
    return over != nullptr && over->connection->needs_no_confirm;
  }
  [[nodiscard]] bool has_waiting() const noexcept { return !waiting_.empty(); }

  /// Ends the jobs that wait, and none of which has been posted.
  unsigned return_all() noexcept {
    unsigned count = 0;
    for (; !waiting_.empty(); ++count) end(waiting_.front(), job::outcome::returned);
    return count;
  }

  /// Ends the read that was queued behind writes, if all those have failed or been canceled. It might
  /// otherwise wait for a connection that nothing else needs.
  unsigned drop_needless_read() noexcept {
    if (is_busy() || waiting_.empty()) return 0;
    job& next = waiting_.front();
    if (next.access.what != remote_access::kind::confirm || next.op->kind != op_kind::internal ||
        next.op->endpoint->writes_visible != next.op->endpoint->writes_done)
      return 0;
    end(next, job::outcome::returned);
    return 1;
  }

  /// For an operation that has not started.
  void forget(const operation& op) noexcept {
    for (job& each : waiting_) {
      if (each.op == &op) free(each);
    }
  }

  /// For a peer that is being buried, which ends the operations.
  void forget_all() noexcept {
    for (list<job>* jobs : {&flying_, &waiting_}) {
      for (job& each : *jobs) {
        if (each.op != nullptr) {
          free(each);
        } else {
          end(each, job::outcome::returned);
        }
      }
    }
  }

 private:
  static constexpr bounce_area::loan no_loan = bounce_area::loan::none;

  [[nodiscard]] bool is_busy() const noexcept {
    return !flying_.empty() || (!waiting_.empty() && waiting_.front().pending != 0);
  }
  [[nodiscard]] job& oldest() const noexcept { return flying_.empty() ? waiting_.front() : flying_.front(); }

  [[nodiscard]] bool is_clear() const noexcept { return over != nullptr && waiting_.empty(); }
  [[nodiscard]] bool takes_whole(const remote_access& access) const noexcept {
    return is_clear() && access.local.size() <= max_piece(access);
  }

  [[nodiscard]] std::size_t max_piece(const remote_access& of) const noexcept {
    const std::size_t longest = adapter_.max_access(*over->connection);
    return of.registered ? longest : std::min(longest, adapter_.max_staged);
  }

  bool post(job& next, const remote_access& piece) noexcept {
    if (over->remote->failure != success || adapter_.post(*over->connection, piece) != send_result::posted)
      return false;
    engine_.ops.bell.stir();
    next.posted += piece.local.size();
    ++next.pending;
    next.needs_no_confirm = needs_no_confirm();
    if (next.op != nullptr && next.op->phase == phase::unstarted) next.op->phase = phase::moving;
    return true;
  }

  bool post_piece(job& next) noexcept {
    remote_access piece = next.access;
    if (!piece.registered && piece.local.size() > adapter_.max_staged && !bounce(next, piece)) return false;
    const std::size_t left = piece.local.size() - next.posted;
    piece.local = piece.local.subspan(next.posted, std::min(left, max_piece(piece)));
    piece.remote.address += next.posted;
    if (piece.registered) piece.registered->address += next.posted;
    if (!post(next, piece)) return false;
    if (piece.local.size() == left) {
      next.unlink();
      flying_.push_back(next);
    }
    return true;
  }

  /// False if it had better wait for room. If none is sure to come, the transport stages it piece by piece.
  bool bounce(job& next, remote_access& access) noexcept {
    const std::size_t interface = over->connection->own_interface;
    if (next.loan == no_loan && next.posted == 0) next.loan = bounce_.lend(access, interface);
    if (next.loan == no_loan) return next.posted != 0 || flying_.empty() || !bounce_.has_loans();
    bounce_.redirect(access, next.loan, interface);
    return true;
  }

  [[gnu::flatten]] void accessed(std::size_t count) noexcept override {
    for (; count != 0 && is_busy(); --count) {
      job& first = oldest();
      has_unseen_write_ = first.access.what == remote_access::kind::write && !first.needs_no_confirm;
      if (--first.pending == 0 && !flying_.empty()) end(first, job::outcome::done);
    }
    if (has_waiting()) pump();
  }

  /// Only a denial tells what has become of the jobs in flight: none has been performed. Any other loss
  /// may be that of the peer's adapter, with the writes that it has acknowledged.
  bool lets_go(bool denied) noexcept override {
    if (!denied && (is_busy() || has_unseen_write_)) return false;
    has_unseen_write_ = false;
    over = nullptr;
    barred = !denied;
    job* refused = is_busy() ? &oldest() : nullptr;
    while (!flying_.empty()) {
      job& last = flying_.back();
      last.unlink();
      waiting_.push_front(last);
    }
    for (job& each : waiting_) each.posted = each.pending = 0;
    if (refused != nullptr) end(*refused, job::outcome::denied);
    engine_.ops.ask_for_tending();
    return true;
  }

  void end(job& ended, job::outcome result) noexcept {
    if (ended.op == nullptr) return static_cast<short_put&>(ended).end(engine_, result);
    ended.unlink();
    if (ended.loan != no_loan && result == job::outcome::done) bounce_.deliver(ended.access, ended.loan);
    ended.on_end(engine_, ended, result);
    free(ended);
  }

  void free(job& gone) noexcept {
    gone.unlink();
    bounce_.take_back(gone.loan);
    engine_.memory.destroy(gone);
  }

  engine& engine_;
  adapter& adapter_;
  bounce_area& bounce_;
  list<job> flying_;               ///< Posted whole.
  list<job> waiting_;              ///< The first may be posted in part.
  bool has_unseen_write_ = false;  ///< The last access to complete on `over` was one that needs a `confirm`.
};

}  // namespace ucxx::impl
