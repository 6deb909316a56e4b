// One shared-memory connection: a ring in each direction, the socket beside them and the process beyond.
#pragma once

#include <ucxx/base/array.hpp>
#include <ucxx/base/clock.hpp>
#include <ucxx/base/fork_guard.hpp>
#include <ucxx/base/inlining.hpp>
#include <ucxx/base/list.hpp>
#include <ucxx/base/mapping.hpp>
#include <ucxx/base/shared_block.hpp>
#include <ucxx/transport/shm/idleness.hpp>
#include <ucxx/transport/shm/intake.hpp>
#include <ucxx/transport/shm/process.hpp>
#include <ucxx/transport/shm/producer.hpp>
#include <ucxx/transport/shm/pulse.hpp>
#include <ucxx/transport/shm/ring_file.hpp>
#include <ucxx/transport/shm/socket.hpp>

namespace ucxx::impl::shm {

/// Its list node is its place among the connections being polled. The others are parked: their peer rings
/// the doorbell, so idle peers cost a busy one nothing.
class connection : public connection_base, public list_node {
 public:
  /// If this throws, the caller still has its socket.
  connection(list<connection>& polled, descriptor&& socket, const descriptor& file, role side,
             worker_id remote)
      : file_(file, side),
        out_(file_.outgoing()),
        in_(file_.incoming(), file_.incoming_annex()),
        remote_(remote),
        polled_(polled),
        socket_(std::move(socket)) {
    repeats = true;
    favours_frames = is_amd();
    out_.set_open(false);
  }

  UCXX_FAST_PATH send_result send(const frame& out) noexcept {
    if (!out_.push(out)) [[unlikely]]
      return note_full();
    rouse();
    return send_result::done;
  }

  UCXX_FAST_PATH void rouse() const noexcept {
    if (out_.must_wake()) [[unlikely]]
      ring_doorbell(socket_);
  }

  void expect_send() const noexcept { out_.expect_short_push(); }

  [[nodiscard]] UCXX_TRIVIAL std::string_view why_no_copy() const noexcept { return peer_.why_no_copy(); }

  /// The check comes after: only a peer that is still there vouches for what its buffer held.
  bool read(mutable_bytes to, std::uint64_t address) noexcept {
    const bool has_read = peer_.read(to, address);
    // Keeps the kernel's loads of the bytes ahead of ours of `producer_closed`.
    std::atomic_thread_fence(std::memory_order_acquire);
    return has_read && peer_is_there();
  }

  /// The check comes before: a peer that has left may have reused its buffer, or passed on its process id.
  bool write(const_bytes from, std::uint64_t address) noexcept {
    return peer_is_there() && peer_.write(from, address);
  }

  [[nodiscard]] std::span<std::atomic<std::uint64_t>> claims(claim_set set) const noexcept {
    return (set == claim_set::ours ? out_.shared() : in_.shared()).claims.items;
  }

  [[nodiscard]] shared_block map(shared_block::handle block) const { return {peer_.pid(), block}; }

  // The rest is for the transport.

  void establish(process peer) noexcept {
    peer_ = std::move(peer);
    out_.set_open(true);
    unpark();
  }

  /// What is already in the ring can still be delivered.
  void hang_up() noexcept {
    out_.set_open(false);
    unpark();
  }

  /// Tells a peer that copies our memory to stop trusting it.
  void announce_close() const noexcept {
    // Sequentially consistent: pairs with closed_by_peer.
    out_.shared().producer_closed.store(1);
    // It is visible before the plain stores with which the application reuses a buffer.
    std::atomic_thread_fence(std::memory_order_seq_cst);
  }

  [[nodiscard]] bool closed_by_peer() const noexcept {
    // Sequentially consistent: pairs with announce_close.
    return in_.shared().producer_closed.load() != 0;
  }

  /// Hands over at most a ringful of frames, so that one busy peer cannot hold up the rest.
  UCXX_FLATTENED unsigned deliver(transport_events& events) noexcept {
    consumer::item next{};
    consumer::state state = in_.pop(next);
    if (state == consumer::state::empty) {
      out_.use_idle_time();
      return 0;
    }
    unsigned count = 0;
    std::size_t bytes = 0;
    bool in_runs = true;
    for (; state == consumer::state::ready; state = in_.pop(next)) {
      if (++count > 2) in_.look_ahead();
      bool go_on = events.received(*this, next.id, next.body);
      if (!go_on && refused) [[unlikely]]
        return put_frame_back(next, count);
      const bool is_short = next.cells != 0;
      if (go_on && in_runs && is_short && in_.ring_has_frame()) {
        const runs done = deliver_runs(events, next);
        count += done.taken;
        go_on = done.go_on;
        in_runs = !done.declined;
      }
      if (!go_on || count >= slot_count) break;
      // Short frames are given back after the batch, and long ones at once: the producer may be waiting.
      if (is_short) continue;
      give_back();
      bytes += next.body.size();
      if (bytes >= in_.max_batch() && !out_.distance().far()) break;
    }
    if (state == consumer::state::corrupt) events.lost(*this, "its ring holds a corrupt frame");
    give_back();
    expect_reply(next);
    return count;
  }

  /// Asks for the doorbell. Returns whether the request has stood so long that, if `has_work` is false next,
  /// the doorbell is sure to ring for whatever comes.
  [[nodiscard]] bool request_wake() noexcept {
    const bool for_frames = in_.request_wake();
    const bool for_room = blocked_ && out_.request_wake();
    const time_point now = clock::now();
    if (for_frames || for_room) reliable_from_ = now + store_delay;
    return now >= reliable_from_;
  }

  [[nodiscard]] bool waits_for_memory() const noexcept { return traffic_at_refusal_ == in_.traffic(); }

  [[nodiscard]] bool has_work() noexcept {
    const bool unblocked = blocked_ && out_.has_news();
    if (unblocked) blocked_ = false;
    return unblocked || in_.has_frame();
  }

  void unpark() noexcept {
    in_.withdraw_wake_request();
    if (!linked()) polled_.push_back(*this);
  }

  idleness review_idleness() noexcept { return idleness_.review(in_.traffic(), out_.slots_used()); }

  void review_distance() noexcept {
    if (out_.tuned().has_chiplets && pulse_.is_due(in_.traffic())) measure_distance();
  }

  /// Within a chiplet, slots are faster than the baton.
  void adapt_to_distance(bool far, duration max_turnaround) noexcept {
    if (far) watch_baton();
    in_.set_passing(far ? max_turnaround : duration());
    replies_->out_.set_far(far);
  }

  /// For another connection with the same peer, which is about to be destroyed.
  [[gnu::noinline]] void outlive(connection& other) noexcept {
    replies_ = this;
    if (other.in_.replies() == &out_) other.in_.stop_passing();
    if (in_.replies() != &other.out_) return;
    in_.stop_passing();
    inherited_ = other.file_.release();
  }

  /// Returns whether it starts to write to its annex now.
  bool open_annex() noexcept {
    annex* const more = file_.outgoing_annex();
    if (more == nullptr || !out_.merits_annex()) return false;
    out_.use(*more);
    return true;
  }
  [[nodiscard]] UCXX_TRIVIAL bool uses_annex() const noexcept { return out_.uses_annex(); }

  /// Two workers that dial each other at once have two connections, and each sends on the one it had first.
  void expect_replies_on(connection& other) noexcept { replies_ = &other; }

  [[nodiscard]] UCXX_TRIVIAL worker_id remote() const noexcept { return remote_; }
  [[nodiscard]] UCXX_TRIVIAL const descriptor& socket() const noexcept { return socket_; }
  [[nodiscard]] UCXX_TRIVIAL const process& peer() const noexcept { return peer_; }

 private:
  [[gnu::noinline, gnu::flatten]] void measure_distance() noexcept {
    pulse_.beat(in_.shared(), replies_->out_.shared(), in_.traffic());
    // Relaxed: it guards no data.
    replies_->brings_uncached = in_.shared().producer_far.load(std::memory_order_relaxed) != 0;
    replies_->is_far = pulse_.far();
    if (out_.tuned().max_turnaround != 0)
      adapt_to_distance(pulse_.far(), std::chrono::nanoseconds(out_.tuned().max_turnaround));
  }

  /// Does nothing the second time. With two connections, both sides choose the file with the lower number.
  void watch_baton() noexcept {
    connection& lane = *replies_;
    // Two connections with one file lead from a worker to itself.
    const bool is_loop = &lane != this && lane.file_.number() == file_.number();
    if (has_baton_ || lane.has_baton_ || file_.number() == 0 || is_loop) return;
    has_baton_ = lane.has_baton_ = true;
    const ring_file& home = lane.file_.number() < file_.number() ? lane.file_ : file_;
    in_.watch(home.baton_line(), home.number(), home.baton_side(), lane.out_);
  }

  UCXX_FAST_PATH void give_back() noexcept {
    if (in_.release()) [[unlikely]]
      ring_doorbell(socket_);
  }

  /// As late as can be, and not for a long frame: the peer polls the reply's line, and takes it back unless
  /// the reply follows at once.
  UCXX_FAST_PATH void expect_reply(const consumer::item& last) const noexcept {
    const std::size_t size = last.body.size();
    size <= max_small_frame ? replies_->out_.expect_push(size) : replies_->out_.expect_long_push(size);
  }

  struct runs {
    unsigned taken = 0;
    bool go_on = true;
    bool declined = false;  ///< The worker has left some, so looking for more would be wasted.
  };

  /// Offers the frames that follow `last` and are like it, several at a time.
  [[gnu::noinline, gnu::flatten]] runs deliver_runs(transport_events& events,
                                                    const consumer::item last) noexcept {
    for (unsigned taken = 0;;) {
      frame_run run = in_.peek_run(last);
      const std::uint32_t found = run.count;
      if (found == 0) return {taken};
      const bool go_on = events.received_run(*this, run);
      in_.skip(last, run.count);
      taken += run.count;
      if (!go_on || run.count < found) return {taken, go_on, true};
    }
  }

  /// Returns how many of the frames were taken.
  [[gnu::noinline]] unsigned put_frame_back(const consumer::item last, unsigned offered) noexcept {
    refused = false;
    in_.unpop(last);
    traffic_at_refusal_ = in_.traffic();
    return offered - 1;
  }

  /// A broken connection also answers `retry`: `service` reports the loss, with its reason.
  [[gnu::noinline]] send_result note_full() noexcept {
    blocked_ = out_.is_open();
    if (blocked_ && !linked()) unpark();
    return send_result::retry;
  }

  [[nodiscard]] bool peer_is_there() const noexcept {
    array<pollfd, 2> notices{{{socket_.get(), POLLRDHUP, 0}, {peer_.exit_notice().get(), POLLIN, 0}}};
    return !any_ready(notices.data(), notices.size()) && !closed_by_peer();
  }

  ring_file file_;
  producer out_;
  intake in_;
  bool blocked_ = false;

  bool has_baton_ = false;  ///< One is ordered by either of its rings, and may lie in its file.
  mapping inherited_;       ///< Another's file, in which the baton may lie.
  pulse pulse_;

  connection* replies_ = this;
  worker_id remote_;
  idleness_gauge idleness_;
  std::uint64_t traffic_at_refusal_ = UINT64_MAX;
  time_point reliable_from_;
  list<connection>& polled_;
  descriptor socket_;
  fork_guard guard_{socket_.get()};
  process peer_;
};

}  // namespace ucxx::impl::shm
