// One TCP connection to a worker, from dialing to its loss. It decides when its parts run, and tells the
// worker what came of it: `dial_state` dials, the reader and the outlet move frames, the merger joins it
// with a twin, and a session ties it to a stock client or server.
#pragma once

#include <optional>
#include <stdexcept>
#include <string>

#include <ucxx/transport/tcp/dial_state.hpp>
#include <ucxx/transport/tcp/frame_sorter.hpp>
#include <ucxx/transport/tcp/merger.hpp>
#include <ucxx/transport/tcp/outlet.hpp>
#include <ucxx/transport/tcp/poll_state.hpp>
#include <ucxx/transport/tcp/session.hpp>

namespace ucxx::impl::tcp {

/// Its list node is its place among the tended.
class connection final : public connection_base, public list_node, watcher {
 public:
  connection(poll_state& shared, worker_id remote, bool is_stock) noexcept
      : poll_state_(shared), remote_(remote), out_(line_, is_stock), merger_(*this, out_) {
    stock = is_stock;
    repeats = true;
    peer_interface = interfaces::max_count;  // Unknown, and none of the peer's.
  }
  connection(const connection&) = delete;
  connection& operator=(const connection&) = delete;
  ~connection() {
    unlink();
    poll_state_.forget(*this);
    // Closing with unread bytes sends a reset, from which the peer would not learn what has arrived.
    // The twin goes next, but the peer may give both up at the first sign.
    for (const connection* each : {this, merger_.twin()}) {
      if (each != nullptr && each->line_) each->line_.acknowledge();
    }
  }

  /// A broken connection also answers `retry`: a later poll reports the loss, after what is still to be read.
  [[gnu::noinline, gnu::flatten]] send_result send(const frame& out) noexcept {
    if (merger_.is_invited()) [[unlikely]]
      try_to_leave();
    if (connection* next = merger_.successor()) return next->send(out);
    if (state_ == state::ended || !out_.has_room(may_write())) return send_result::retry;
    try {
      out_.send(out, may_write(), poll_state_);
    } catch (const std::bad_alloc&) {
      if (!std::exchange(lacks_memory_, true))
        warn("a TCP frame waits to be sent", "there is no memory for it");
      enlist();
      return send_result::retry;
    }
    lacks_memory_ = false;
    if (poll_state_.hot == nullptr || poll_state_.hot->remote_ != remote_) poll_state_.hot = this;
    poll_state_.note_traffic();
    if (out_.corked()) enlist();
    if (out_.unwritten() == 0) return send_result::done;
    holds_ = true;
    enlist();
    return send_result::posted;
  }

  bool confirm() noexcept {
    if (connection* next = merger_.successor()) return next->confirm();
    const connection* twin = merger_.twin();
    if (state_ == state::ended || (twin != nullptr && twin->state_ == state::ended))
      return out_.awaited_arrived();
    if (out_.all_arrived()) return true;
    out_.ask_for_receipt();
    enlist();
    return false;
  }

  [[nodiscard]] std::string path() const {
    if (const connection* next = merger_.successor()) return next->path();
    return way_.describe(line_);
  }

  /// Ends a session with a stock client or server, once that has read all that was sent.
  void hang_up() noexcept {
    if (session_ && session_->start_ending()) enlist();
  }

  bool ping() noexcept {
    if (out_.is_probing()) return false;
    out_.probe();
    enlist();
    return true;
  }

  // The rest is for the transport.

  [[nodiscard]] worker_id remote() const noexcept { return remote_; }

  void dial(greeting_dialer&& means) {
    way_.start(std::move(means));
    advance_dial();
    enlist();
  }

  /// The part of `take_over` that can fail, which leaves the caller its socket.
  void prepare_for(const socket& line) { line.watch(EPOLLIN, this); }

  /// The frames begin after `greeting_size` bytes.
  void take_over(socket& line, std::size_t greeting_size = 0) noexcept {
    if (greeting_size != 0) line.skip(greeting_size);
    interest_ = EPOLLIN;
    line_ = std::move(line);
    line_.tune();
    way_.arrive(line_);
    state_ = state::open;
    enlist();
  }

  /// Unless the dialer waits for it, the answer goes only with the first frame back. If the dialer has
  /// exited, it would make its kernel drop all that is not here yet.
  void welcome(bool at_once) {
    out_.owe_welcome();
    if (at_once) out_.settle_welcome();
  }

  /// For a connection that this worker has dialed, when the peer proves to have dialed too.
  void meet_twin(connection& accepted, bool invites) noexcept {
    if (merger_.twin() != nullptr) return;
    merger_.pair_with(accepted.merger_);
    if (invites && merger_.invite()) enlist();
  }

  /// Makes this the data connection of a session with a stock client or server.
  void accompany(socket&& handshake, bool as_server, time_point give_up) {
    handshake.watch(EPOLLIN | EPOLLRDHUP | EPOLLET, this);
    session_.emplace(std::move(handshake), out_, as_server, give_up);
  }

  /// For the unwatched one. It takes effect when it is next tended.
  void watch_again() noexcept {
    poll_state_.watch_all();
    enlist();
  }

  /// Reads once, and hands over what came.
  [[gnu::noinline, gnu::flatten]] unsigned pull(transport_events& events) noexcept {
    if (state_ != state::open) return 0;
    return guarded(events, [&] {
      frame_sorter<connection> to{*this, events};
      const auto [size, error] = in_.pull(line_, poll_state_.scratch, to);
      if (error && session_ && session_->was_closed_here_first())
        return lose(events, "the endpoint was closed, and stock UCX has no half-close through a listener");
      if (error) return turn_to_next_address(events, way_.cause_of(out_.error() ? out_.error() : error));
      const bool leaves_epoll = size != 0 && poll_state_.note_read(*this);
      if (leaves_epoll || in_.stalled()) enlist();
      return size != 0 ? 1U : 0U;
    });
  }

  /// Does what it is among the tended for, and leaves them when nothing is left.
  unsigned tend(transport_events& events) noexcept {
    unsigned count = in_.stalled() ? pull(events) : 0;
    count += guarded(events, [&] {
      if (is_dialing() && !advance_dial() && way_.dialing()->exhausted())
        return lose(events, "none of its addresses answers: " + way_.dialing()->failures());
      // Its loss would otherwise go unseen until the worker has room to read on. The other two waits end.
      if (out_.error() && in_.stalled() && !lacks_memory_ && !awaits_twin())
        events.lost(*this, way_.cause_of(out_.error()));
      return may_write() ? flush() : 0U;
    });
    if (out_.unwritten() == 0 && std::exchange(holds_, false)) {
      events.flushed(*this);
      ++count;
    }
    if (state_ == state::open && out_.collect_receipt()) {
      events.confirmed(*this);
      ++count;
    }
    if (!needs_tending()) unlink();
    return count;
  }

  /// For one of the tended: by when it must be tended again, if its socket does not wake the worker sooner.
  [[nodiscard]] time_point due() const noexcept {
    constexpr duration memory_interval = std::chrono::milliseconds(5);
    if (lacks_memory_) return after(memory_interval);
    if (is_dialing()) return way_.dialing()->due();
    if (!may_write() || out_.error()) return never;
    // A send can find the socket full, but only tending it asks to hear of room.
    if (out_.blocked()) return (interest_ & EPOLLOUT) != 0 ? never : time_point();
    return has_output() ? time_point() : out_.receipt_due();
  }

  /// Called eight times within `patience`.
  unsigned check(transport_events& events, duration patience) noexcept {
    in_.trim();
    out_.trim();
    // A send that found no memory is tried again in this poll, unless it has been canceled.
    lacks_memory_ = lacks_memory_ && in_.stalled();
    if (session_ && state_ != state::ended && !may_write() && session_->is_overdue())
      return lose(events, "stock UCX did not open its data connection within UCXX_KEEPALIVE_TIMEOUT");
    const duration silence = state_ == state::open ? line_.silence() : duration::zero();
    // Twice in a row, as one look may catch a probe whose answer is on its way.
    if (!std::exchange(suspect_, silence != duration::zero()) || silence < patience / 4 * 3) return 0;
    return lose(events, "its host stopped answering (UCXX_KEEPALIVE_TIMEOUT)");
  }

  // For the frame_sorter.

  [[nodiscard]] bool is_admitted() const noexcept { return way_.is_admitted(); }
  [[nodiscard]] bool awaits_twin() const noexcept { return merger_.awaits_twin(); }
  void note_shortage() noexcept { lacks_memory_ = true; }

  [[gnu::noinline]] void take_own(std::uint8_t id, const_bytes body, transport_events& events) {
    if (id == keepalive) return;
    if (id == conn)
      take_event(body.size() < sizeof(conn_event) ? conn_event{} : load<conn_event>(body), events);
    if (id == put) out_.take_probe(body);
    if (id == put_ack && out_.take_answer() && session_) session_->note_answer(*this, events);
    enlist();
  }

 private:
  enum class state : std::uint8_t { connecting, open, ended };

  [[nodiscard]] bool is_dialing() const noexcept {
    return state_ == state::connecting && way_.dialing() != nullptr;
  }
  [[nodiscard]] bool may_write() const noexcept {
    return state_ == state::open && !(session_ && session_->is_muted());
  }
  [[nodiscard]] bool has_output() const noexcept { return holds_ || out_.has_output(); }

  [[nodiscard]] bool needs_tending() const noexcept {
    if (state_ != state::open) return is_dialing();
    return in_.stalled() || lacks_memory_ || (!out_.error() && (has_output() || out_.wants_receipt()));
  }

  void enlist() noexcept {
    if (!linked() && state_ != state::ended) poll_state_.tended.push_back(*this);
  }

  /// Only at a moment when this connection owes the worker nothing, so that the twin's events say it all.
  [[gnu::noinline]] void try_to_leave() noexcept {
    if (!may_write() || holds_ || !merger_.try_to_leave()) return;
    enlist();
    merger_.twin()->enlist();
  }

  unsigned flush() {
    if (!out_.add_due_probes()) lacks_memory_ = true;
    const bool moved = out_.flush();
    const std::uint32_t interest =
        (in_.stalled() || poll_state_.unwatched == this ? 0U : EPOLLIN) | (out_.blocked() ? EPOLLOUT : 0U);
    if (std::exchange(interest_, interest) != interest) line_.watch(interest, this);
    return moved ? 1 : 0;
  }

  bool advance_dial() {
    socket line = way_.dialing()->greet();
    if (!line) return false;
    prepare_for(line);
    take_over(line);
    own_interface = way_.dialing()->own().card_at(line_.local().address());
    out_.retain(way_.keep_the_rest());
    return true;
  }

  void take_event(conn_event event, transport_events& events) noexcept {
    merger_.hear(event);
    if (!is_admitted() && event != conn_event::ack && event != conn_event::ack_and_send) return;
    way_.note_welcome();
    if (stock && event == conn_event::finished) {
      if (session_) {
        events.lost(*this, "stock UCX closed the connection by force");
      } else {
        events.parted(*this);
      }
    }
    out_.retain(false);
  }

  /// It watches the socket of its session too, and is not told which of the two is ready.
  unsigned ready(transport_events& events) noexcept override {
    const unsigned count = pull(events);
    if (!session_ || state_ == state::ended) return count;
    const bool closed = session_->is_closed_by_peer();
    if (session_->hear_last_word()) enlist();
    if (closed && !may_write()) return lose(events, "stock UCX hung up before it was connected");
    // It may be closing or dead. Only one that is closing answers the probe.
    if (closed) hang_up();
    return count;
  }

  // Failure.

  template <std::invocable Step>
  unsigned guarded(transport_events& events, Step step) noexcept {
    try {
      return step();
    } catch (const std::system_error& error) {
      starved = error.code() == errc::out_of_resources;
      return starved ? lose(events, error.what()) : turn_to_next_address(events, error.what());
    } catch (const std::runtime_error& error) {
      return turn_to_next_address(events, error.what());
    } catch (const std::bad_alloc&) {
      starved = true;
      return lose(events, "this worker had no memory for its connection");
    }
  }

  /// For a socket whose far end has hung up or talked nonsense without a welcome, and so has taken nothing.
  /// One that has only fallen silent may yet deliver what it got.
  [[gnu::cold, gnu::noinline]] unsigned turn_to_next_address(transport_events& events,
                                                             std::string_view cause) noexcept {
    if (state_ != state::open || !out_.retaining()) return lose(events, cause);
    way_.pass_over(cause);
    line_ = {};
    in_ = {};
    out_.rewind();
    state_ = state::connecting;
    enlist();
    return 1;
  }

  [[gnu::cold, gnu::noinline]] unsigned lose(transport_events& events, std::string_view cause) noexcept {
    state_ = state::ended;
    merger_.note_loss();
    unlink();
    if (line_) line_.watch(0, nullptr);
    events.lost(*this, cause);
    return 1;
  }

  poll_state& poll_state_;
  worker_id remote_;
  state state_ = state::connecting;
  bool holds_ = false;         ///< It has answered `posted` since it last reported `flushed`.
  bool lacks_memory_ = false;  ///< A frame found none lately, so the worker must wake to try again.
  bool suspect_ = false;       ///< The previous `check` found an answer owing.
  std::uint32_t interest_ = 0;
  socket line_;
  reader in_;
  outlet out_;
  merger merger_;
  std::optional<session> session_;
  dial_state way_;
};

}  // namespace ucxx::impl::tcp
