// One reliable connection over datagrams, from its handshake to its goodbye.
#pragma once

#include <utility>

#include <ucxx/transport/verbs/ud/hub.hpp>
#include <ucxx/transport/verbs/ud/promises.hpp>
#include <ucxx/transport/verbs/ud/receiver.hpp>
#include <ucxx/transport/verbs/ud/sender.hpp>

namespace ucxx::impl::ud {

/// Its list node is its place among the due.
template <datagram_network Network>
class connection final : public connection_base, public list_node {
 public:
  /// How often the transport calls `check` within the keepalive timeout, at least.
  static constexpr std::uint64_t checks_per_timeout = 8;

  connection(hub<Network>& shared, std::uint64_t id, const typename Network::route& route) noexcept
      : hub_(shared), id_(id), route_(route), out_(shared.memory, route.mtu) {
    own_interface = static_cast<std::uint8_t>(route.from);
    repeats = true;
  }
  connection(const connection&) = delete;
  connection& operator=(const connection&) = delete;
  ~connection() {
    unlink();
    timer_.unlink();
  }

  /// A connection that has ended answers `retry`, as `lost` follows.
  [[gnu::noinline]] send_result send(const frame& out) noexcept {
    if (state_ != state::open || promised_.holds_too_many(out_)) return send_result::retry;
    if (!out_.append(out) && !start_packet(out)) return send_result::retry;
    // The rest of a burst shares packets, which leave when full or at the next poll.
    if (!out.awaited || burst_ < burst_start) {
      ++burst_;
      transmit();
    }
    enlist();
    return promised_.note(out, out_);
  }

  bool confirm() noexcept {
    return state_ > state::open ? promised_.has_awaited(out_) : promised_.confirm(out_);
  }

  [[nodiscard]] std::string path() const { return hub_.network.describe(route_); }

  // The rest is for the transport.

  [[nodiscard]] std::uint64_t id() const noexcept { return id_; }
  /// The dialer's id for it, or 0 if that is this end.
  [[nodiscard]] std::uint64_t caller() const noexcept { return dialed_ ? 0 : their_id_; }

  void dial(const remote_interface& remote) noexcept {
    dialed_ = true;
    token_ = remote.token;
    auxiliary = remote.auxiliary;
    peer_interface = static_cast<std::uint8_t>(remote.index);
    ask();
    static_cast<void>(send_control());
  }

  /// For each copy of the hello. The worker hears nothing until the dialer quotes our id, so one that is
  /// stale comes to nothing.
  void greet(const greeting& hello) noexcept {
    if (state_ == state::dialing) {
      state_ = state::invited;
      their_id_ = hello.connection;
      worker_ = hello.worker;
      auxiliary = hello.auxiliary != 0;
      peer_interface = hello.interface;
    }
    if (state_ == state::invited) ask();
    if (state_ == state::closed) owe_goodbyes(1);
  }

  void arrive(const header& head, const_bytes body, transport_events& events) noexcept {
    if (head.kind == packet_kind::goodbye) is_counted_on_ = false;
    if (state_ != state::open && !admit(head, body, events)) return;
    silence_ = 0;
    if (out_.acknowledge(head.expected)) {
      restart_timer();
      futile_ = 0;
      is_missed_ = false;
    }
    enlist();
    switch (head.kind) {
      case packet_kind::data: return take_data(head, body, events);
      case packet_kind::probe: in_.note_stamp(head.stamp); [[fallthrough]];
      case packet_kind::welcome: owes_report_ = true; return;
      case packet_kind::report: return take_report(head, body);
      case packet_kind::goodbye: return end("its worker has ended, or has closed the connection");
      default: return;
    }
  }

  /// Does what it was among the due for. False if the network has had no room for all of that.
  [[nodiscard]] bool send_due() noexcept {
    burst_ = 0;
    return (state_ != state::open || transmit()) && send_control();
  }

  unsigned report(transport_events& events) noexcept {
    if (state_ == state::closed) return 0;
    const unsigned count = promised_.keep(out_, *this, events);
    if (reason_ == nullptr) return count;
    events.lost(*this, std::exchange(reason_, nullptr));
    return count + 1;
  }

  /// For one that is waiting. Asks again if the answer is overdue, and returns when it next will be. The
  /// wait is counted from the first call, so that sending need not read the clock.
  time_point tick(time_point now) noexcept {
    if (state_ != state::dialing && (state_ != state::open || out_.has_delivered(out_.end()))) {
      restart_timer();
      timer_.unlink();
      return never;
    }
    if (deadline_ > now) return deadline_;
    if (deadline_ != time_point()) {
      ask();
      if (interval_ == last_interval / 2) hub_.network.inquire(route_, id_);
      interval_ = std::min(2 * interval_, last_interval);
    }
    return deadline_ = now + interval_;
  }

  /// The keepalive. It counts calls and not time, so that this process's own absence costs no peer its
  /// life. Returns whether the connection can be forgotten.
  [[nodiscard]] bool check(std::uint64_t patience) noexcept {
    ++silence_;
    if (state_ == state::closed) {
      if (is_counted_on_) hub_.network.inquire(route_, id_);
      return silence_ > checks_per_timeout;
    }
    if (state_ == state::open && std::exchange(is_missed_, false) && ++futile_ > patience)
      end("it answers, but data does not reach it. A switch may have a smaller MTU than the two ports");
    if (state_ == state::ended || silence_ < 2) return false;
    in_.trim();
    if (silence_ > patience) {
      end("it stopped answering (UCXX_KEEPALIVE_TIMEOUT)");
      return false;
    }
    ask();
    if (silence_ > 2) hub_.network.inquire(route_, id_);
    return false;
  }

  void hear(verdict found) noexcept {
    if (found == verdict::alive) {
      silence_ = 0;
      return;
    }
    is_counted_on_ = false;
    if (state_ <= state::open) end("its worker or its process has ended");
  }

  /// It stays for a while, to tell a peer that has missed the goodbyes what had arrived. If that peer lives,
  /// it stays until its own goodbye comes: with our host vouching for us, it would else wait for ever.
  void close() noexcept {
    if (state_ == state::closed) return;
    state_ = state::closed;
    silence_ = 0;
    out_.discard();
    in_.discard();
    owe_goodbyes(goodbye_copies);
    static_cast<void>(send_control());
  }

 private:
  enum class state : std::uint8_t { dialing, invited, open, ended, closed };

  static constexpr duration first_interval = std::chrono::milliseconds(2);
  static constexpr duration last_interval = 128 * first_interval;
  /// Nobody may be here to repeat it, and it bears the last acknowledgement.
  static constexpr std::uint8_t goodbye_copies = 4;
  /// So many frames between two polls each leave at once.
  static constexpr std::uint8_t burst_start = 4;

  void enlist() noexcept {
    if (!linked()) hub_.due.push_back(*this);
    if (!timer_.linked() && (state_ == state::dialing || out_.has_unsent() || out_.in_flight() != 0))
      hub_.waiting.push_back(timer_);
  }

  void restart_timer() noexcept {
    deadline_ = {};
    interval_ = first_interval;
  }

  /// With a hello, a welcome or a probe, as its state requires.
  void ask() noexcept {
    asks_ = true;
    enlist();
  }

  void owe_goodbyes(std::uint8_t count) noexcept {
    if (their_id_ != 0) goodbyes_ = std::max(goodbyes_, count);
    enlist();
  }

  void end(const char* reason) noexcept {
    if (state_ == state::invited) return close();
    state_ = state::ended;
    reason_ = reason;
    enlist();
  }

  bool start_packet(const frame& out) noexcept {
    if (out_.has_unsent()) transmit();
    if (out_.has_unsent()) return false;
    try {
      out_.add(out);
      return true;
    } catch (const std::bad_alloc&) {
      ask();  // The answer wakes the worker to try again.
      return false;
    }
  }

  [[nodiscard]] header header_for(packet_kind kind) const noexcept {
    return {.to = their_id_, .expected = in_.expected(), .kind = kind};
  }

  bool transmit() noexcept {
    return out_.transmit(header_for(packet_kind::data), [this](const_bytes packet) {
      if (!hub_.network.send(route_, packet)) return false;
      owes_acknowledgement_ = false;
      return true;
    });
  }

  [[nodiscard]] bool say(const control_packet& packet) noexcept {
    return hub_.network.send(route_, packet.bytes());
  }

  [[nodiscard]] bool send_control() noexcept {
    for (; goodbyes_ != 0; --goodbyes_) {
      if (!say(control_packet(header_for(packet_kind::goodbye)))) return false;
    }
    if (state_ > state::open) return true;
    if (owes_acknowledgement_ || owes_report_) {
      if (!say(control_packet(header_for(packet_kind::report)).add(bytes_of(in_.report())))) return false;
      owes_acknowledgement_ = owes_report_ = false;
    }
    asks_ = asks_ && !say(question());
    return !asks_;
  }

  [[gnu::noinline]] control_packet question() noexcept {
    if (state_ == state::invited) return control_packet(header_for(packet_kind::welcome)).add(bytes_of(id_));
    if (state_ == state::open) {
      header probe = header_for(packet_kind::probe);
      probe.stamp = out_.next_stamp();
      return control_packet(probe);
    }
    const interface_address& own = hub_.network.interfaces()[own_interface];
    const greeting hello{token_,
                         hub_.id,
                         id_,
                         own_interface,
                         auxiliary,
                         static_cast<std::uint8_t>(own.device.size()),
                         static_cast<std::uint8_t>(own.address.size())};
    return control_packet(header_for(packet_kind::hello))
        .add(bytes_of(hello))
        .add(own.device)
        .add(own.address);
  }

  /// For a packet that finds it anything but open. Returns whether it is now.
  [[gnu::noinline]] bool admit(const header& head, const_bytes body, transport_events& events) noexcept {
    const bool is_welcome = head.kind == packet_kind::welcome && (their_id_ != 0 || take(body, their_id_));
    const bool is_question = is_welcome || head.kind == packet_kind::data || head.kind == packet_kind::probe;
    if (state_ == state::closed && is_question) owe_goodbyes(1);
    if (state_ == state::dialing && is_welcome) {
      state_ = state::open;
      restart_timer();
    } else if (state_ <= state::invited &&
               (head.kind == packet_kind::refusal || head.kind == packet_kind::goodbye)) {
      end("its worker has ended, or it did not let this worker in");
    } else if (state_ == state::invited && (is_question || head.kind == packet_kind::report)) {
      state_ = state::open;
      events.accepted(*this, worker_);
      if (unserved) state_ = state::invited;
    }
    if (state_ == state::open) is_counted_on_ = true;
    return state_ == state::open;
  }

  void take_data(const header& head, const_bytes records, transport_events& events) noexcept {
    const bool sound = in_.take_data(head, records, [&](std::uint8_t frame_id, const_bytes body) {
      events.received(*this, frame_id, body);
      return !std::exchange(refused, false);
    });
    if (!sound) return end("it sent a malformed packet");
    owes_acknowledgement_ = true;
    owes_report_ = owes_report_ || !in_.is_complete();
  }

  void take_report(const header& head, const_bytes body) noexcept {
    receipt has;
    if (!take(body, has)) return;
    // A report that was made before the packet went again says nothing new.
    is_missed_ = (out_.review(head.expected, has) || is_missed_) && has.stalled == 0;
    restart_timer();
  }

  hub<Network>& hub_;
  std::uint64_t id_;
  std::uint64_t their_id_ = 0;
  typename Network::route route_;
  sender out_;
  receiver in_;
  state state_ = state::dialing;
  bool dialed_ = false;
  bool is_counted_on_ = false;  ///< The peer may take it for open.
  admission_token token_{};     ///< The peer's, for a dialer.
  worker_id worker_{};          ///< The dialer, at the other end.

  // What it owes the peer.
  bool asks_ = false;
  bool owes_acknowledgement_ = false;  ///< Any data packet will do.
  bool owes_report_ = false;
  std::uint8_t goodbyes_ = 0;

  // What it owes the worker.
  promises promised_;
  const char* reason_ = nullptr;

  std::uint8_t burst_ = 0;
  std::uint64_t silence_ = 0;  ///< Calls of `check` since the last sign of life.
  bool is_missed_ = false;     ///< Since the last `check`, the peer has reported a packet as lacking.
  std::uint64_t futile_ = 0;   ///< Calls of `check` that found it so, since the last acknowledgement.
  timer<Network> timer_{{}, *this};
  time_point deadline_;  ///< Zero until the first `tick` of a wait.
  duration interval_ = first_interval;
};

}  // namespace ucxx::impl::ud
