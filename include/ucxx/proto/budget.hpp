// Back-pressure: when too much unexpected data is buffered, senders are told to keep theirs until it is
// wanted.
#pragma once

#include <ucxx/base/inlining.hpp>
#include <ucxx/proto/core/engine.hpp>

namespace ucxx::impl {

class budget final : public service {
 public:
  static constexpr service_slot slot = service_slot::budget;

  budget(engine& owner, std::size_t limit) noexcept : engine_(owner), limit_(limit) {
    owner.handle<&budget::on_throttle>(wire::throttle);
  }

  [[nodiscard]] UCXX_TRIVIAL bool full() const noexcept { return held() > limit_; }

  /// A buffer for data from `source` that nothing has asked for yet. It is never refused: what is already on
  /// its way must land somewhere, which is why the limit can be passed by that much.
  std::byte* acquire(peer& source, std::size_t size) {
    // Unlike std::bad_alloc, this does not make the message wait for memory.
    if (size > max_buffer) raise(errc::out_of_resources, "an eager message is longer than 1 TiB");
    auto* buffer = static_cast<std::byte*>(engine_.memory.allocate(aligned(size)));
    charge(cost(size));
    throttle_if_full(source);
    return buffer;
  }

  void throttle_if_full(peer& source) noexcept {
    if (!full() || source.throttled) [[likely]]
      return;
    note_held_back();
    throttle(source, true);
  }

  /// Once there is room again, senders are told so, and each endpoint with unread bytes is reviewed.
  void note_held_back() noexcept { any_held_back_ = true; }

  void release(void* buffer, std::size_t size) noexcept {
    engine_.memory.release(buffer, aligned(size));
    refund(cost(size));
  }

  void charge(std::size_t size) noexcept { held() += size; }

  void refund(std::size_t size) noexcept {
    held() -= size;
    // Half, so that a receiver that hovers at the limit does not flood its peers with notices.
    if (any_held_back_ && held() <= limit_ / 2) [[unlikely]]
      lift();
  }

 private:
  static constexpr std::size_t max_buffer = std::size_t{1} << 40;
  /// For the entry that queues a message, so that empty ones count too.
  static constexpr std::size_t entry_cost = 64;

  static constexpr std::size_t aligned(std::size_t size) noexcept {
    return (size + pool::max_alignment - 1) & ~(pool::max_alignment - 1);
  }
  static constexpr std::size_t cost(std::size_t size) noexcept {
    return pool::footprint(aligned(size)) + entry_cost;
  }

  [[nodiscard]] std::uint64_t& held() const noexcept { return engine_.counters.unexpected_bytes; }

  [[gnu::cold]] void throttle(peer& source, bool on) noexcept {
    source.throttled = on;
    // It undoes a notice that has yet to leave. With a tiny limit, they could come faster than they are read.
    if (engine_.out.recall_notice(source, wire::throttle)) return;
    engine_.out.notify(source, wire::throttle, wire::bytes_of(std::uint8_t{on}));
  }

  [[gnu::noinline]] void lift() noexcept {
    any_held_back_ = false;
    for (peer& each : engine_.peers.known) {
      if (each.throttled) throttle(each, false);
      for (endpoint_state& endpoint : each.endpoints) {
        if (!endpoint.stream.unread.empty()) engine_.ops.flag(endpoint);
      }
    }
  }

  // NOLINTNEXTLINE(readability-convert-member-functions-to-static): frame handlers are members
  void on_throttle(peer& from, wire::reader body) {
    from.throttles_us = body.take<std::uint8_t>() != 0;
    from.refresh_short_limits();
  }

  engine& engine_;
  std::size_t limit_;
  bool any_held_back_ = false;
};

}  // namespace ucxx::impl
