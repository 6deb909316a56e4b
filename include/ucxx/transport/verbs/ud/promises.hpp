// What a connection owes its worker once the peer has acknowledged enough.
#pragma once

#include <utility>

#include <ucxx/transport/verbs/ud/sender.hpp>

namespace ucxx::impl::ud {

/// Its numbers are values of `sender::end`.
class promises {
 public:
  /// `flushed` speaks for every frame, so endless sending would put it off for ever.
  [[nodiscard]] bool holds_too_many(const sender& out) const noexcept {
    return holds_ && out.end() - held_from_ > 4 * max_window;
  }

  /// For a frame that `out` has just taken. Nobody repeats a lost packet while this process makes no call, so
  /// an awaited frame is `posted` until it is acknowledged.
  send_result note(const frame& taken, const sender& out) noexcept {
    if (taken.awaited) awaited_ = out.end();
    if (!taken.dispensable) needed_ = out.end();
    if (!taken.awaited && !out.has_unsent()) return send_result::done;
    if (!std::exchange(holds_, true)) held_from_ = out.end();
    held_to_ = out.end();
    return send_result::posted;
  }

  [[nodiscard]] bool has_awaited(const sender& out) const noexcept { return out.has_delivered(awaited_); }

  /// If not all that the peer needs has been delivered, `keep` reports when it has.
  bool confirm(const sender& out) noexcept {
    if (out.has_delivered(needed_)) return true;
    to_confirm_ = needed_;
    confirms_ = true;
    return false;
  }

  /// Reports those that are due, and returns how many.
  unsigned keep(const sender& out, connection_base& link, transport_events& events) noexcept {
    unsigned count = 0;
    if (holds_ && out.has_delivered(held_to_)) {
      holds_ = false;
      events.flushed(link);
      ++count;
    }
    if (confirms_ && out.has_delivered(to_confirm_)) {
      confirms_ = false;
      events.confirmed(link);
      ++count;
    }
    return count;
  }

 private:
  bool holds_ = false;
  bool confirms_ = false;
  std::uint32_t held_from_ = 0;
  std::uint32_t held_to_ = 0;
  std::uint32_t to_confirm_ = 0;
  std::uint32_t awaited_ = first_number;
  std::uint32_t needed_ = first_number;
};

}  // namespace ucxx::impl::ud
