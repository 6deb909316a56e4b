// A connection's life in wire-up notes and timers: making it, watching its peer, and saying goodbye.
#pragma once

#include <utility>

#include <ucxx/transport/verbs/cm/inquiries.hpp>
#include <ucxx/transport/verbs/rc/connection.hpp>

namespace ucxx::impl::verbs::rc {

class session final : public connection {
 public:
  /// `cookie` is this end's. `patience` is config::keepalive_timeout.
  session(agenda& shared, port_state& over, addressee peer, std::uint64_t cookie, std::uint8_t path,
          duration patience)
      : connection(shared, over, cookie % 2 == 0 ? state::dialing : state::answering, peer.door.max_message),
        peer_(std::move(peer)),
        cookie_(cookie),
        path_(path),
        patience_(patience),
        period_(std::min<duration>(std::chrono::seconds(1), patience / 8)) {}

  /// When `tick` is next to be called.
  [[nodiscard]] time_point due() const noexcept { return due_; }
  [[nodiscard]] bool is_finished() const noexcept { return status() == state::closed && due_ == never; }

  void dial(worker_id own, const remote_interface& remote) noexcept {
    auxiliary = remote.auxiliary;
    peer_interface = static_cast<std::uint8_t>(remote.index);
    greeting_ = introduction(note_kind::request);
    greeting_.from = own;
    greeting_.to = remote.id;
    greeting_.token = remote.token;
    begin_with(greeting_);
  }

  /// Makes this end ready for `answer`.
  void prepare(const note& request) {
    auxiliary = request.auxiliary != 0;
    peer_interface = request.interface;
    join(request.endpoint);
  }

  void answer() noexcept {
    greeting_ = introduction(note_kind::answer);
    begin_with(greeting_);
  }

  /// Takes a note that quotes its cookie. A duplicate changes nothing.
  void hear(const note& words) noexcept {
    switch (words.kind) {
      case note_kind::request:
        if (status() == state::answering) say(greeting_);
        if (status() == state::closed) say(farewell());
        break;
      case note_kind::answer:
        try {
          if (status() == state::dialing) join(words.endpoint);
        } catch (const std::exception& error) {
          fail("the queue pair cannot be connected: ", error.what());
        }
        break;
      case note_kind::closed:
        peer_said_goodbye = true;
        part(words.frames_received);
        break;
      case note_kind::refused: return fail("it refused the connection: the address is not its own");
      case note_kind::unable:
        return fail("it could not make a queue pair, perhaps for lack of locked memory");
    }
  }

  void tick(time_point now, cm::inquiries& hosts) noexcept {
    if (status() == state::closed) return repeat_farewell(now);
    if (status() >= state::open) {
      if (status() == state::open) keep_alive();
      // On the same beat as the others, so that an idle worker wakes once for them all.
      due_ = now - now.time_since_epoch() % period_ + period_;
      return;
    }
    // Counted in pauses, as the time for which this process was busy itself says nothing about the peer.
    silence_ = std::exchange(is_vouched_for_, false) ? duration::zero() : silence_ + pause_;
    if (silence_ + period_ > patience_)
      fail("it has not answered within UCXX_KEEPALIVE_TIMEOUT, nor has its host");
    if (status() == state::dialing) say(greeting_);
    back_off(now);
    if (pause_ == period_)
      hosts.start(cookie_, over().door().beacon, peer_.door.beacon, peer_.device, pair().number());
  }

  /// Once it is open, its queue pair knows better.
  void hear(cm::verdict found) noexcept {
    is_vouched_for_ = found == cm::verdict::alive;
    if (status() < state::open && found == cm::verdict::gone)
      fail("its worker ended before the connection was made");
  }

  /// Its adapter has refused an access, so the peer's end is broken too, and may not know.
  void warn_peer() noexcept { say(farewell()); }

  /// The queue pair is kept a while longer: destroying it may swallow completions that hold receive buffers.
  void close() noexcept {
    connection::close();
    if (!peer_said_goodbye) say(farewell());
    pause_ = period_ / first_pause_divisor;
    due_ = after(pause_);
  }

 private:
  static constexpr int first_pause_divisor = 64;

  void say(const note& words) noexcept { over().mail.send(peer_, words); }

  void begin_with(const note& words) noexcept {
    say(words);
    pause_ = period_ / first_pause_divisor;
    due_ = after(pause_);
  }

  void back_off(time_point now) noexcept {
    // The divisions may have rounded down.
    pause_ = 8 * pause_ > period_ ? period_ : 4 * pause_;
    due_ = now + pause_;
  }

  note introduction(note_kind kind) noexcept {
    note words = over().new_note(kind, cookie_ ^ 1);
    words.path = path_;
    words.auxiliary = auxiliary ? 1 : 0;
    words.endpoint = pair().record();
    return words;
  }

  [[nodiscard]] note farewell() const noexcept {
    note words = over().new_note(note_kind::closed, cookie_ ^ 1);
    words.frames_received = frames_received();
    return words;
  }

  void repeat_farewell(time_point now) noexcept {
    if (pause_ == period_) {
      due_ = never;
      return;
    }
    if (!peer_said_goodbye) say(farewell());
    back_off(now);
  }

  void join(const endpoint_record& theirs) {
    pair().connect(peer_.device, theirs, path_, static_cast<std::uint32_t>(cookie_ >> 1), patience_);
    meet(theirs);
  }

  addressee peer_;
  std::uint64_t cookie_;
  std::uint8_t path_;
  bool is_vouched_for_ = false;  ///< By the peer's host, since the last `tick`.
  duration patience_;
  duration period_;  ///< Between keep-alives, and the longest pause between notes.
  duration pause_{};
  duration silence_{};
  time_point due_ = never;
  note greeting_;
};

}  // namespace ucxx::impl::verbs::rc
