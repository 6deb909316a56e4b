// One RC queue pair to a peer: frames under credits, accesses, and what it reports to the worker.
#pragma once

#include <cstring>
#include <string>

#include <ucxx/base/list.hpp>
#include <ucxx/transport/verbs/port_set.hpp>
#include <ucxx/transport/verbs/rc/intake.hpp>
#include <ucxx/transport/verbs/rc/send_queue.hpp>

namespace ucxx::impl::verbs::rc {

/// What a transport's connections share, whichever their port.
struct agenda {
  list<connection> tended;  ///< Those that each poll must visit.
  batch outgoing;
};

class connection : public connection_base, public list_node {
 public:
  enum class state : std::uint8_t {
    dialing,    ///< Its request has had no answer.
    answering,  ///< It has answered, and must not send until the dialer's queue pair is ready.
    open,
    failing,  ///< It has yet to report that.
    failed,
    closed,
  };

  connection(agenda& shared, port_state& over, state start, std::size_t peer_max_message)
      : agenda_(shared),
        port_(over),
        state_(start),
        max_access_(std::min<std::size_t>(over.device.max_message(), peer_max_message)),
        pair_(over),
        out_(pair_, over.staging, shared.outgoing),
        in_(*this, over.receives) {
    repeats = true;
    own_interface = over.index;
    over.add(pair_.number(), *this);
  }
  connection(const connection&) = delete;
  connection& operator=(const connection&) = delete;
  ~connection() {
    unlink();
    port_.remove(pair_.number());
  }

  /// Never `posted`: the adapter has a message's last frame at once, and then needs no further call.
  [[gnu::noinline, gnu::flatten]] send_result send(const frame& out) noexcept {
    if (state_ != state::open || credits_ == 0 || !out_.send(out, {out.id, in_.owed(), 1})) [[unlikely]]
      return refusal();
    --credits_;
    in_.note_credited();
    ++frames_sent_;
    if (out.awaited) frames_awaited_ = frames_sent_;
    return after_posting(send_result::done);
  }

  send_result post(const remote_access& access) noexcept {
    if (state_ != state::open) return refusal();
    if (!is_well_formed(access)) [[unlikely]] {
      fail("a remote access is too long, or an atomic one is not of 8 aligned bytes");
      return send_result::failed;
    }
    // A read makes the peer's adapter finish its writes to memory. One of no bytes need not.
    const bool had_room =
        access.what == remote_access::kind::confirm ? out_.read_back(anchor_) : out_.post(access);
    return had_room ? after_posting(send_result::posted) : refusal();
  }

  [[nodiscard]] std::size_t max_access() const noexcept { return max_access_; }

  bool confirm() noexcept {
    if (state_ > state::open) return frames_safe() >= frames_awaited_;
    if (frames_safe() == frames_sent_) return true;
    frames_to_confirm_ = frames_sent_;
    if (owes_upkeep()) keep_up();
    enlist();
    return false;
  }

  [[nodiscard]] std::string path() const {
    return text("%s, queue pair %u%s", port_.device.name().c_str(), pair_.number(),
                state_ < state::open ? ", connecting" : "");
  }

  // The rest is for the transport.

  [[nodiscard]] state status() const noexcept { return state_; }
  [[nodiscard]] bool is_denied() const noexcept { return out_.is_denied(); }
  [[nodiscard]] port_state& over() const noexcept { return port_; }
  [[nodiscard]] queue_pair& pair() noexcept { return pair_; }
  [[nodiscard]] std::uint64_t frames_received() const noexcept { return in_.delivered(); }

  /// Once its queue pair is connected to `theirs`. The dialer's first send opens the acceptor's end.
  void meet(const endpoint_record& theirs) noexcept {
    anchor_ = {theirs.anchor_address, theirs.anchor_key};
    needs_no_confirm = (theirs.flags & endpoint_record::no_flush_read) != 0;
    if (state_ != state::dialing) return;
    state_ = state::open;
    out_.send_label({});
  }

  /// Takes a receive completion, with its buffer. False is the worker's hint to return.
  bool receive(const ibv_wc& done, transport_events& events) noexcept {
    const auto buffer = static_cast<buffer_pool::index>(done.wr_id);
    const auto mark = std::bit_cast<label>(done.imm_data);
    if (!admit(done, mark) || mark.has_frame == 0) [[unlikely]] {
      port_.receives.give_back(buffer);
      return true;
    }
    const bool go_on = in_.take({buffer, static_cast<std::uint16_t>(done.byte_len), mark.id}, events);
    expects_reply_ = !go_on;
    if (owes_credits() || in_.is_holding()) enlist();
    return go_on;
  }

  /// Reports all but a failure. Returns how many things happened.
  unsigned tend(transport_events& events) noexcept {
    const std::uint64_t acknowledged = out_.frames_acknowledged();
    if (out_.awaits_completion()) out_.reap();
    notice_failure();
    if (has_parted_) [[unlikely]]
      follow_parting();
    // A keep-alive's completion is no news.
    unsigned count = out_.frames_acknowledged() != acknowledged ? 1 : 0;
    if (in_.is_holding()) count += in_.offer_again(events);
    if (owes_upkeep()) keep_up();
    if (const std::size_t finished = out_.take_accessed(); finished != 0) {
      events.accessed(*this, finished);
      ++count;
    }
    if (is_confirmed()) {
      frames_to_confirm_ = 0;
      events.confirmed(*this);
      ++count;
    }
    if (!needs_tending()) unlink();
    return count;
  }

  /// Says `lost` or `denied`, unless frames have yet to be delivered. Returns whether it did.
  bool report_failure(transport_events& events) noexcept {
    // The peer may have closed because its adapter refused an access, and that is the better explanation.
    while (out_.reap()) {
    }
    if (in_.is_holding()) return false;
    state_ = state::failed;
    unlink();
    if (const std::size_t finished = out_.take_accessed(); finished != 0) events.accessed(*this, finished);
    out_.is_denied() ? events.denied(*this) : events.lost(*this, reason_.data());
    return true;
  }

  /// For a connection that is tended.
  [[nodiscard]] duration prepare_sleep() noexcept {
    if (in_.is_holding()) return std::chrono::milliseconds(1);
    if (has_news() || (owes_upkeep() && out_.has_slot())) return {};
    if (!out_.awaits_completion()) return forever;
    return pair_.completions().arm() && !out_.reap() ? forever : duration::zero();
  }

  /// An idle queue pair never learns that its peer has gone.
  void keep_alive() noexcept {
    if (!out_.awaits_completion()) out_.probe();
    enlist();
  }

  /// The adapter says that the queue pair, or the whole device, has failed.
  void take_event(adapter_event event) noexcept {
    if (state_ > state::open) return;
    // A failed request explains it better, and is found even if it was not signalled.
    while (out_.reap()) {
    }
    notice_failure();
    fail("the adapter reports: ", ::ibv_event_type_str(event.type));
  }

  /// The peer has closed, after it had received that many frames.
  void part(std::uint64_t frames) noexcept {
    frames_parted_ = std::min(frames, frames_sent_);
    has_parted_ = true;
    follow_parting();
  }

  /// What has arrived is still delivered.
  [[gnu::cold, gnu::noinline]] void fail(const char* reason, const char* detail = "") noexcept {
    if (state_ > state::open) return;
    static_cast<void>(std::snprintf(reason_.data(), reason_.size(), "%s%s", reason, detail));
    state_ = state::failing;
    enlist();
  }

  void close() noexcept {
    agenda_.outgoing.post();
    pair_.stop();
    state_ = state::closed;
    unlink();
  }

 private:
  void enlist() noexcept {
    if (!linked()) agenda_.tended.push_back(*this);
  }

  send_result after_posting(send_result success) noexcept {
    if (out_.awaits_completion() || out_.has_accessed()) enlist();
    return out_.has_failed() ? refusal() : success;
  }

  [[gnu::noinline]] send_result refusal() noexcept {
    notice_failure();
    return state_ > state::open ? send_result::failed : send_result::retry;
  }

  void notice_failure() noexcept {
    if (out_.has_failed()) [[unlikely]]
      explain_failure();
  }

  /// A peer closes a channel on which its adapter has refused an access, and that news can overtake the
  /// refusal. So the accesses get their completions first. If the peer has gone, its lane says so at once.
  [[gnu::cold, gnu::noinline]] void follow_parting() noexcept {
    if (!auxiliary || !out_.awaits_access()) fail("it closed the connection");
  }

  [[gnu::cold, gnu::noinline]] void explain_failure() noexcept {
    if (out_.status() == IBV_WC_SUCCESS) {
      // NOLINTNEXTLINE(concurrency-mt-unsafe): the text of a known code is a constant
      return fail("the adapter refused a work request: ", std::strerror(out_.post_error()));
    }
    if (out_.status() == IBV_WC_RETRY_EXC_ERR)
      return fail("its adapter does not answer: the process has ended, or its host or a link is down");
    fail("a work request failed: ", ::ibv_wc_status_str(out_.status()));
  }

  [[nodiscard]] bool is_well_formed(const remote_access& access) const noexcept {
    using enum remote_access::kind;
    if (access.what == fetch_add || access.what == compare_swap)
      return access.local.size() == 8 && access.remote.address % 8 == 0;
    return access.local.size() <= (access.registered ? max_access_ : max_frame);
  }

  /// Checks what the peer has sent, and takes its credits.
  bool admit(const ibv_wc& done, label mark) noexcept {
    if (state_ > state::failing || broke_protocol_) [[unlikely]]
      return false;
    if (done.status != IBV_WC_SUCCESS) [[unlikely]] {
      fail("a receive failed: ", ::ibv_wc_status_str(done.status));
      return false;
    }
    const bool labelled = done.opcode == IBV_WC_RECV && (done.wc_flags & IBV_WC_WITH_IMM) != 0;
    if (!labelled || credits_ + mark.credits > window || (mark.has_frame != 0 && !in_.expects_frame()))
        [[unlikely]] {
      broke_protocol_ = true;
      fail("it broke the protocol: ", labelled ? "it miscounts its credits" : "a message has no label");
      return false;
    }
    credits_ += mark.credits;
    if (state_ == state::answering) state_ = state::open;
    return true;
  }

  [[nodiscard]] std::uint64_t frames_safe() const noexcept {
    return std::max(out_.frames_acknowledged(), frames_parted_);
  }
  [[nodiscard]] bool is_confirmed() const noexcept {
    return frames_to_confirm_ != 0 && frames_safe() >= frames_to_confirm_;
  }
  [[nodiscard]] bool has_news() const noexcept {
    return state_ == state::failing || out_.has_accessed() || is_confirmed() ||
           (state_ == state::open && out_.has_failed());
  }

  [[nodiscard]] bool needs_tending() const noexcept {
    return (state_ == state::open && out_.awaits_completion()) || owes_upkeep() || has_news() ||
           in_.is_holding();
  }

  [[nodiscard]] bool needs_probe() const noexcept {
    const bool frames_wait = frames_to_confirm_ > frames_safe() && out_.has_silent_frame();
    return (frames_wait || out_.has_silent_access()) && !out_.awaits_completion();
  }
  /// They wait a little longer for a frame to carry them if the application has all that it was waiting for.
  [[nodiscard]] bool owes_credits() const noexcept {
    return in_.owed() >= (expects_reply_ ? window / 4 * 3 : window / 2);
  }
  [[nodiscard]] bool owes_upkeep() const noexcept {
    return state_ == state::open && (owes_credits() || needs_probe());
  }

  /// Credits that no frame has carried back go alone. They need none, so two full windows cannot deadlock.
  [[gnu::noinline]] void keep_up() noexcept {
    if (owes_credits() && out_.has_slot()) {
      out_.send_label({.credits = in_.owed()});
      in_.note_credited();
    }
    if (needs_probe()) out_.probe();
  }

  agenda& agenda_;
  port_state& port_;
  state state_;
  bool broke_protocol_ = false;
  bool expects_reply_ = false;
  bool has_parted_ = false;
  unsigned credits_ = window;
  std::uint64_t frames_sent_ = 0;
  std::uint64_t frames_awaited_ = 0;     ///< Up to the last one that was awaited.
  std::uint64_t frames_to_confirm_ = 0;  ///< 0 unless `confirm` has said no.
  std::uint64_t frames_parted_ = 0;
  std::size_t max_access_;
  keyed_address anchor_;
  queue_pair pair_;
  send_queue out_;
  intake in_;
  std::array<char, 320> reason_{};
};

}  // namespace ucxx::impl::verbs::rc
