// One TCP connection to a worker, from dialing to its loss.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>

#include <ucxx/base/list.hpp>
#include <ucxx/transport/tcp/dialer.hpp>
#include <ucxx/transport/tcp/greeting.hpp>
#include <ucxx/transport/tcp/reader.hpp>
#include <ucxx/transport/tcp/receipt.hpp>
#include <ucxx/transport/tcp/writer.hpp>

namespace ucxx::impl::tcp {

class connection;

/// What a worker's connections want of its next polls.
struct agenda {
  /// A few hundred microseconds of reading a quiet socket. Then an idle transport costs the others nothing.
  static constexpr unsigned polls_after_traffic = 1024;

  list<connection> tended;    ///< Those with something to write, or to find out.
  connection* hot = nullptr;  ///< Read at every poll, without asking epoll first.
  unsigned lively_polls = 0;  ///< How many more polls are to look for frames.
  std::uint64_t polls = 0;    ///< Frames sent between the same two polls may be a burst.
  bool delivering = false;    ///< What is sent now is written before this poll ends.
  reader::scratch scratch;
};

/// Its list node is its place among the tended.
class connection final : public connection_base, public list_node, watcher {
 public:
  connection(agenda& shared, worker_id remote, bool is_stock) noexcept
      : agenda_(shared), remote_(remote), receipt_(is_stock) {
    stock = is_stock;
  }
  connection(const connection&) = delete;
  connection& operator=(const connection&) = delete;
  ~connection() {
    unlink();
    if (agenda_.hot == this) agenda_.hot = nullptr;
    // Closing with unread bytes sends a reset, from which the peer would not learn what has arrived.
    if (line_) line_.acknowledge();
  }

  /// A broken connection also answers `retry`: a later poll reports the loss, after what is still to be read.
  /// By value, so that another transport's short path need not lay a frame out in memory for it.
  [[gnu::noinline]] send_result send(const frame out) noexcept {
    if (!has_room()) return send_result::retry;
    try {
      settle_welcome();
      if (!may_write() || may_hold(out)) {
        out_.append(out);
      } else {
        note_write(out_.write(line_, out));
        last_send_ = clock::now();
      }
    } catch (const std::bad_alloc&) {
      if (!std::exchange(lacks_memory_, true))
        warn("a TCP frame waits to be sent", "there is no memory for it");
      enlist();
      return send_result::retry;
    }
    lacks_memory_ = false;
    receipt_.note(out, out_);
    poll_of_last_send_ = agenda_.polls;
    if (agenda_.hot == nullptr || agenda_.hot->remote_ != remote_) agenda_.hot = this;
    agenda_.lively_polls = agenda::polls_after_traffic;
    if (out_.unwritten() == 0) return send_result::done;
    holds_ = true;
    enlist();
    return send_result::posted;
  }

  bool confirm() noexcept {
    if (state_ == state::ended) return receipt_.has_awaited(line_, out_);
    if (receipt_.has_all(line_, out_)) return true;
    // A peer that is making progress answers at once. Its kernel alone would take 40 ms.
    if (receipt_.ask()) probe_due_ = true;
    enlist();
    return false;
  }

  [[nodiscard]] std::string path() const {
    std::string out = line_ ? text_of(line_.local()) + " to " + text_of(far_end_) : "connecting";
    return out.append(passed_over_.empty() ? "" : "; not ").append(passed_over_);
  }

  /// Ends a session with a stock client or server, once that has read all that was sent.
  void hang_up() noexcept {
    if (std::exchange(hanging_up_, true)) return;
    probe_due_ = true;
    enlist();
  }

  bool ping() noexcept {
    if (probe_due_ || probed_) return false;
    probe_due_ = true;
    enlist();
    return true;
  }

  // The rest is for the transport.

  void dial(dialer&& means, const interfaces& own, const greeting& words) {
    dialing_ = std::make_unique<dialing>(dialing{std::move(means), own, words});
    admitted_ = words.request.keyed != 0;  // Such a request is never answered.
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
    far_end_ = line_.remote();
    state_ = state::open;
    enlist();
  }

  /// Unless the dialer waits for it, the answer goes only with the first frame back. If the dialer has
  /// exited, it would make its kernel drop all that is not here yet.
  void welcome(bool at_once) {
    owes_welcome_ = true;
    if (at_once) settle_welcome();
  }

  /// Stock UCX keeps the socket to its listener open, and closes it to say that it is done.
  void accompany(socket&& handshake, bool as_server, time_point give_up) {
    handshake.watch(EPOLLIN | EPOLLRDHUP | EPOLLET, this);
    muted_ = as_server;
    companion_ = std::move(handshake);
    give_up_ = give_up;
  }

  /// Reads once, and hands over what came.
  unsigned pull(transport_events& events) noexcept {
    if (state_ != state::open) return 0;
    try {
      taker to{*this, events};
      const auto [size, error] = in_.pull(line_, agenda_.scratch, to);
      if (error) return lose(events, cause_of(write_error_ ? write_error_ : error));
      if (size == 0) return 0;
      if (in_.stalled()) enlist();
    } catch (const std::bad_alloc&) {
      return starve(events);
    } catch (const std::exception& error) {
      return lose(events, error.what());
    }
    agenda_.hot = this;
    agenda_.lively_polls = agenda::polls_after_traffic;
    return 1;
  }

  /// Does what it is among the tended for, and leaves them when nothing is left.
  unsigned tend(transport_events& events) noexcept {
    unsigned count = in_.stalled() ? pull(events) : 0;
    try {
      if (state_ == state::connecting && dialing_) count += advance_dial();
      if (state_ == state::connecting && dialing_ && dialing_->means.exhausted()) {
        return lose(events, "none of its addresses answers: " + dialing_->means.failures());
      }
      if (may_write()) count += flush();
    } catch (const std::bad_alloc&) {
      return starve(events);
    } catch (const std::exception& error) {
      return lose(events, error.what());
    }
    // Its loss would otherwise go unseen until the worker has room to read on.
    if (write_error_ && in_.stalled()) events.lost(*this, cause_of(write_error_));
    if (out_.unwritten() == 0 && std::exchange(holds_, false)) {
      events.flushed(*this);
      ++count;
    }
    if (receipt_.collect(line_, out_)) {
      events.confirmed(*this);
      ++count;
    }
    if (!needs_tending()) unlink();
    return count;
  }

  /// For one of the tended: by when it must be tended again, if its socket does not wake the worker sooner.
  [[nodiscard]] time_point due() const noexcept {
    constexpr duration receipt_interval = std::chrono::milliseconds(1);
    constexpr duration memory_interval = std::chrono::milliseconds(5);
    if (lacks_memory_) return after(memory_interval);
    if (state_ == state::connecting) return dialing_ ? dialing_->means.due() : never;
    if (muted_ || write_error_ || out_.blocked()) return never;
    if (out_.unwritten() != 0 || holds_ || can_probe() || owed_ack_) return {};
    return receipt_.wanted() && !probed_ ? after(receipt_interval) : never;
  }

  /// Called eight times within `patience`.
  unsigned check(transport_events& events, duration patience) noexcept {
    in_.trim();
    out_.trim();
    lacks_memory_ = false;  // Unless that send has been canceled, it is tried again in this poll.
    if (state_ != state::ended && !may_write() && clock::now() > give_up_) {
      return lose(events, "stock UCX did not open its data connection");
    }
    const duration silence = state_ == state::open ? line_.silence() : duration::zero();
    // Twice in a row, as one look may catch a probe whose answer is on its way.
    if (!std::exchange(suspect_, silence != duration::zero()) || silence < patience / 4 * 3) return 0;
    return lose(events, "its host stopped answering (UCXX_KEEPALIVE_TIMEOUT)");
  }

 private:
  enum class state : std::uint8_t { connecting, open, ended };

  struct dialing {
    dialer means;
    const interfaces& own;
    greeting words;
  };

  /// Sorts what the reader finds: the transport's own frames stay here, and the rest go to the worker.
  struct taker {
    connection& link;
    transport_events& events;

    void expect(prefix head) const {
      if (!link.admitted_ && head.id != conn)
        throw std::runtime_error("what answers there is not that worker");
      if (head.length > (link.stock ? max_stock_frame : max_frame))
        throw std::runtime_error("it announced a frame that is too long");
    }
    [[nodiscard]] bool wants_more() const noexcept { return !link.stock || events.sink()->wants_more(link); }
    void take(std::uint8_t id, const_bytes body) const {
      if (id >= conn && id <= keepalive) return link.take_own(id, body, events);
      events.received(link, id, body);
    }
    [[nodiscard]] std::optional<frame_cursor> begin(std::uint8_t id, const_bytes start,
                                                    std::size_t size) const {
      return events.sink()->begin(link, id, start, size);
    }
    [[nodiscard]] mutable_bytes room(frame_cursor at) const noexcept { return events.sink()->room(link, at); }
    void append(frame_cursor at, const_bytes bytes) const noexcept { events.sink()->append(link, at, bytes); }
  };

  static constexpr const char* closed_by_stock = "stock UCX closed the connection by force";

  /// One write takes this much at most of held frames. A longer frame repays a write of its own.
  static constexpr std::size_t batch_size = 65536;
  static constexpr std::size_t max_held_frame = batch_size / 4;
  /// A send that follows another sooner than this is part of a burst.
  static constexpr duration burst_gap = std::chrono::microseconds(10);
  /// What may be sent before the peer has answered, while another of its addresses might have to get it all.
  static constexpr std::size_t max_retained = std::size_t{1} << 20;

  [[nodiscard]] bool may_write() const noexcept { return state_ == state::open && !muted_; }

  [[nodiscard]] bool has_room() const noexcept {
    if (state_ == state::ended || write_error_ || out_.blocked()) return false;
    if (out_.retaining() && out_.given() >= max_retained) return false;
    return may_write() || out_.unwritten() < batch_size;
  }

  bool may_hold(const frame& out) noexcept {
    if (out.size() > max_held_frame || out_.unwritten() + out.size() > batch_size) return false;
    if (agenda_.delivering) return true;
    if (!out.awaited || poll_of_last_send_ != agenda_.polls) return false;
    const time_point now = clock::now();
    return now - std::exchange(last_send_, now) < burst_gap;
  }

  void enlist() noexcept {
    if (!linked() && state_ != state::ended) agenda_.tended.push_back(*this);
  }

  [[nodiscard]] bool needs_tending() const noexcept {
    if (state_ != state::open) return state_ == state::connecting && dialing_;
    return in_.stalled() || lacks_memory_ ||
           (!write_error_ && (out_.unwritten() != 0 || receipt_.wanted() || can_probe()));
  }

  void settle_welcome() {
    if (owes_welcome_) out_.append({conn, bytes_of(conn_event::ack_and_send)});
    owes_welcome_ = false;
  }

  [[nodiscard]] bool can_probe() const noexcept { return probe_due_ && !probed_; }

  void note_write(const asio_error& error) noexcept {
    if (error) write_error_ = error;
  }

  unsigned flush() {
    const std::uint64_t before = out_.written();
    if (!out_.blocked()) {
      if (owed_ack_) settle_welcome();
      if (owed_ack_) out_.append({put_ack, bytes_of(*std::exchange(owed_ack_, std::nullopt))});
      if (can_probe()) {
        out_.append({put, bytes_of(put_header{0, 0, probes_sent_++})});
        probe_due_ = false;
        if (stock) probed_ = out_.given();
      }
    }
    if (!write_error_) note_write(out_.flush(line_));
    const std::uint32_t interest = (in_.stalled() ? 0U : EPOLLIN) | (out_.blocked() ? EPOLLOUT : 0U);
    if (std::exchange(interest_, interest) != interest) line_.watch(interest, this);
    return out_.written() != before ? 1 : 0;
  }

  unsigned advance_dial() {
    socket line = dialing_->means.advance();
    if (!line) return 0;
    dialing_->words.listens_at = dialing_->own[dialing_->own.nearest(line.local().address())].place;
    if (auto& hello = dialing_->words.introduction) hello->wants_answer = !dialing_->means.exhausted();
    const std::vector<std::byte> words = dialing_->words.pack();
    // A new socket has room for it. If it has failed already, the first read says so.
    line.write(asio::buffer(words));
    prepare_for(line);
    take_over(line);
    passed_over_ = dialing_->means.failures();
    out_.retain(!dialing_->means.exhausted());
    if (!out_.retaining()) dialing_.reset();
    return 1;
  }

  void take_own(std::uint8_t id, const_bytes body, transport_events& events) {
    if (id == conn) {
      const auto event = body.size() < sizeof(conn_event) ? conn_event{} : load<conn_event>(body);
      admitted_ = admitted_ || event == conn_event::ack || event == conn_event::ack_and_send;
      if (!admitted_) return;
      if (stock && event == conn_event::finished)
        companion_ ? events.lost(*this, closed_by_stock) : events.parted(*this);
      out_.retain(false);
      dialing_.reset();
    } else if (id == put) {
      if (body.size() < sizeof(put_header) || load<put_header>(body).length != 0) {
        throw std::runtime_error("it sent a TCP put, which was never offered");
      }
      owed_ack_ = std::uint32_t{load<put_header>(body).serial};
      enlist();
    } else if (id == put_ack && probed_) {
      receipt_.note_read(*std::exchange(probed_, std::nullopt));
      enlist();
      if (!hanging_up_ || probe_due_ || !companion_) return;
      if (companion_.state(POLLRDHUP) != 0) events.parted(*this);
      companion_.stop_writing();
    }
  }

  unsigned ready(transport_events& events) noexcept override {
    const unsigned count = pull(events);
    if (!companion_ || state_ == state::ended) return count;
    const bool closed = companion_.state(POLLRDHUP) != 0;
    if (std::array<std::byte, sizeof(envelope)> word{}; muted_ && companion_.peek(word).size == word.size()) {
      companion_.skip(word.size());
      muted_ = false;
      enlist();
    }
    if (closed && !may_write()) return lose(events, "stock UCX hung up before it was connected");
    // It may be closing or dead. Only one that is closing answers the probe.
    if (closed) hang_up();
    return count;
  }

  [[nodiscard]] std::string cause_of(const asio_error& error) const {
    if (!admitted_) return "its worker or its process has ended, or it did not let this worker in";
    return error == asio::error::eof ? "its worker or its process has ended" : error.message();
  }

  unsigned starve(transport_events& events) noexcept {
    starved = true;
    return lose(events, "this worker had no memory for its connection");
  }

  /// Unless another of the peer's addresses is left to try.
  unsigned lose(transport_events& events, std::string_view cause) noexcept {
    if (state_ == state::open && out_.retaining() && !starved) {
      dialing_->means.note_failure(far_end_, cause);
      line_ = {};
      in_ = {};
      out_.rewind();
      write_error_ = {};
      state_ = state::connecting;
      enlist();
      return 1;
    }
    state_ = state::ended;
    unlink();
    if (line_) line_.watch(0, nullptr);
    events.lost(*this, cause);
    return 1;
  }

  agenda& agenda_;
  worker_id remote_;
  state state_ = state::connecting;
  bool admitted_ = true;       ///< False while a worker that we dialed has yet to answer.
  bool holds_ = false;         ///< It has answered `posted` since it last reported `flushed`.
  bool lacks_memory_ = false;  ///< The last `send` found none, so the worker must wake to try again.
  bool owes_welcome_ = false;
  bool suspect_ = false;
  bool probe_due_ = false;
  bool hanging_up_ = false;
  bool muted_ = false;  ///< A stock client aborts if it is wired up before its last word to the listener.
  std::uint32_t interest_ = 0;
  std::uint32_t probes_sent_ = 0;
  std::optional<std::uint32_t> owed_ack_;
  std::optional<std::uint64_t> probed_;  ///< Where the one probe ends that stock UCX has yet to answer.
  std::uint64_t poll_of_last_send_ = UINT64_MAX;
  time_point last_send_;
  time_point give_up_ = never;
  socket line_;
  socket companion_;
  reader in_;
  writer out_;
  receipt receipt_;
  asio_error write_error_;
  std::unique_ptr<dialing> dialing_;
  ip_endpoint far_end_;
  std::string passed_over_;  ///< The addresses that failed, and how.
};

}  // namespace ucxx::impl::tcp
