// All that a connection says: the worker's frames and its own, when each is written, and what has arrived.
#pragma once

#include <new>
#include <utility>

#include <ucxx/transport/tcp/burst_gauge.hpp>
#include <ucxx/transport/tcp/probes.hpp>
#include <ucxx/transport/tcp/receipt.hpp>
#include <ucxx/transport/tcp/writer.hpp>

namespace ucxx::impl::tcp {

class outlet : writer {
 public:
  static constexpr std::size_t event_size = sizeof(prefix) + sizeof(conn_event);

  /// The socket may be replaced, or be none yet.
  outlet(socket& line, bool is_stock) noexcept
      : line_(line), receipt_(line, *this, is_stock), probes_(is_stock) {}

  using writer::blocked, writer::capacity, writer::corked, writer::error, writer::trim, writer::unwritten;
  using writer::retain, writer::retaining, writer::rewind;

  [[nodiscard]] bool has_room(bool may_write) const noexcept {
    if (error() || blocked() || (retaining() && given() >= max_retained)) return false;
    return may_write || unwritten() < burst_gauge::batch_size;
  }

  /// Takes one of the worker's frames, or throws std::bad_alloc.
  void send(const frame& out, bool may_write, const poll_state& worker) {
    settle_welcome();
    if (bursts_.may_hold(out, unwritten(), worker) || !may_write) {
      append(out);
    } else {
      write(line_, out);
      bursts_.note_write();
    }
    receipt_.note(out);
  }

  /// The welcome goes before whatever is sent next.
  void owe_welcome() noexcept { owes_welcome_ = true; }
  void settle_welcome() {
    if (owes_welcome_) append({conn, bytes_of(conn_event::ack_and_send)});
    owes_welcome_ = false;
  }

  /// For the transport's own frames. False if there is no memory.
  bool make_room(std::size_t size = event_size) noexcept {
    try {
      settle_welcome();
      reserve(size);
      return true;
    } catch (const std::bad_alloc&) {
      return false;
    }
  }

  /// `make_room` must come first.
  void say(conn_event event) noexcept { append({conn, bytes_of(event)}); }

  [[nodiscard]] bool has_output() const noexcept { return unwritten() != 0 || corked() || probes_.are_due(); }

  /// False if there is no memory for them.
  bool add_due_probes() noexcept {
    if (!probes_.are_due() || blocked()) return true;
    if (!make_room(probes::max_size)) return false;
    probes_.write_to(*this);
    return true;
  }

  /// Returns whether the socket took anything.
  bool flush() noexcept {
    const std::uint64_t before = written();
    const bool in_burst = unwritten() != 0 && bursts_.goes_on(blocked());
    writer::flush(line_);
    if (in_burst) bursts_.note_write();
    return written() != before;
  }

  // What the peer is known to have.

  [[nodiscard]] bool all_arrived() const noexcept { return receipt_.has_all(); }
  [[nodiscard]] bool awaited_arrived() const noexcept { return receipt_.has_awaited(); }

  /// Nothing is left to write, to write again or to wait for.
  [[nodiscard]] bool is_settled() const noexcept {
    return !retaining() && !has_output() && !wants_receipt() && all_arrived();
  }

  /// A peer that is making progress answers the probe at once. Its kernel alone would take 40 ms.
  void ask_for_receipt() noexcept {
    if (receipt_.ask()) probes_.want();
  }
  [[nodiscard]] bool wants_receipt() const noexcept { return receipt_.wanted(); }
  /// True once, when it has come.
  bool collect_receipt() noexcept { return receipt_.collect(); }
  /// When to look for it again, unless the socket is sure to report it.
  [[nodiscard]] time_point receipt_due() const noexcept {
    return probes_.is_unanswered() ? never : receipt_.due();
  }

  void probe() noexcept { probes_.want(); }
  [[nodiscard]] bool is_probing() const noexcept { return probes_.is_wanted() || probes_.is_unanswered(); }
  void take_probe(const_bytes body) { probes_.take_probe(body); }

  /// Returns whether it was waited for.
  bool take_answer() noexcept {
    if (!probes_.is_unanswered()) return false;
    receipt_.note_read(probes_.take_answer());
    return true;
  }

 private:
  /// What may be sent before the peer has answered, while another of its addresses might have to get it all.
  static constexpr std::size_t max_retained = std::size_t{1} << 20;

  socket& line_;
  burst_gauge bursts_;
  receipt receipt_;
  probes probes_;
  bool owes_welcome_ = false;
};

}  // namespace ucxx::impl::tcp
