// Sorts what a connection's reader finds: the transport's own frames stay there, and the rest go to the
// worker.
#pragma once

#include <concepts>
#include <optional>
#include <stdexcept>
#include <utility>

#include <ucxx/transport/tcp/wire.hpp>

namespace ucxx::impl::tcp {

template <class T>
concept sorted_connection = std::derived_from<T, connection_base> &&
                            requires(T& link, std::uint8_t id, const_bytes body, transport_events& events) {
                              { link.is_admitted() } -> std::same_as<bool>;
                              { link.awaits_twin() } -> std::same_as<bool>;
                              link.take_own(id, body, events);
                              link.note_shortage();
                            };

/// A frame_taker.
template <sorted_connection Connection>
struct frame_sorter {
  Connection& link;
  transport_events& events;

  void expect(prefix head) const {
    if (!link.is_admitted() && head.id != conn)
      throw std::runtime_error("what answers there is not that worker");
    if (head.length > (link.stock ? max_stock_frame : max_frame))
      throw std::runtime_error("it announced a frame that is too long");
  }

  [[nodiscard]] bool wants_more() const noexcept {
    return link.stock ? events.sink()->wants_more(link) : !link.awaits_twin();
  }

  void take(std::uint8_t id, const_bytes body) const {
    if (id >= conn && id <= keepalive) return link.take_own(id, body, events);
    events.received(link, id, body);
  }

  void refuse() const noexcept { events.sink()->refuse(link); }
  [[nodiscard]] bool has_refused() const noexcept {
    if (link.refused) link.note_shortage();
    return std::exchange(link.refused, false);
  }

  [[nodiscard]] std::optional<frame_cursor> begin(std::uint8_t id, const_bytes start,
                                                  std::size_t size) const {
    return events.sink()->begin(link, id, start, size);
  }
  [[nodiscard]] mutable_bytes room(frame_cursor at) const noexcept { return events.sink()->room(link, at); }
  void append(frame_cursor& at, const_bytes bytes) const noexcept { events.sink()->append(link, at, bytes); }
};

}  // namespace ucxx::impl::tcp
