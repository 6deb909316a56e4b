// The shortest ways into the engine: a send of one frame that makes no operation, and the posting of a
// receive.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include <ucxx/base/inlining.hpp>
#include <ucxx/impl/payload.hpp>
#include <ucxx/proto/send.hpp>
#include <ucxx/proto/tagged/service.hpp>
#include <ucxx/request.hpp>
#include <ucxx/transport/concepts.hpp>

namespace ucxx::impl {

enum class short_send : std::uint8_t {
  refused,  ///< Nothing was sent. It takes an operation.
  gone,
  held_back,  ///< The transport has it, or something that it follows, and has yet to let go.
};

UCXX_FAST_PATH inline short_send state_of_last_frame(const peer& to) noexcept {
  return to.holding == 0 ? short_send::gone : short_send::held_back;
}

/// Calls the lane's transport by its own type, so that its `send` is inlined.
template <transport First, transport... Rest>
UCXX_FAST_PATH inline short_send send_on_lane(engine& worker, peer& to, const frame& out,
                                              std::size_t position = 0) noexcept {
  if constexpr (sizeof...(Rest) != 0) {
    if (to.lane.position != position) return send_on_lane<Rest...>(worker, to, out, position + 1);
  }
  const send_result result =
      static_cast<typename First::connection*>(to.lane.connection)->send(copy_fieldwise(out));
  // Frames leave a connection in order, so only a rail could still hold an earlier one.
  if (result == send_result::done && (!multirail_transport<First> || to.holding == 0)) [[likely]]
    return short_send::gone;
  return worker.out.note_result(to, result) ? state_of_last_frame(to) : short_send::refused;
}

/// It never overtakes a queued send.
template <transport... Transports>
UCXX_FAST_PATH inline short_send send_short(engine& worker, const endpoint_state& endpoint,
                                            const frame& out) noexcept {
  peer& to = endpoint.remote;
  if (!endpoint.open || !to.queue.empty() || !worker.out.allows(out.size())) [[unlikely]]
    return short_send::refused;
  return send_on_lane<Transports...>(worker, to, out);
}

/// The transport holds a frame, and there is no memory for an operation to track it. It will still arrive, so
/// the send must not fail: this waits for it to leave. False if the peer has failed.
[[gnu::noinline]] inline bool await_held_frames(engine& worker, peer& to) noexcept {
  if (!drive<callbacks::hold>(worker, [&] { return to.holding == 0; }, after(worker.linger)))
    worker.peers.fail(to, "a send found no memory, and could not leave within config.linger", {},
                      errc::out_of_resources);
  return to.failure == success;
}

/// For a frame that was not refused.
UCXX_FAST_PATH inline request request_for(short_send sent, engine& worker, endpoint_state& endpoint,
                                          op_kind kind, tag label, std::size_t size,
                                          const options& chosen) noexcept {
  if (sent == short_send::held_back) [[unlikely]] {
    operation* op = track_held_frame(worker, endpoint, kind, label, size, copy_fieldwise(chosen));
    if (op != nullptr || !await_held_frames(worker, endpoint.remote))
      return request_access::of(worker, op, &endpoint);
  }
  return request_access::done(worker, label.value, size);
}

/// `source` is null for a receive from anyone.
template <receivable Buffer>
UCXX_FAST_PATH inline request receive_tagged(engine& worker, tag_match wanted, peer* source, Buffer&& buffer,
                                             const options& chosen) noexcept {
  auto& tagged = worker.use<tag_service>();
  if constexpr (is_layout<Buffer> && small_layout<std::remove_cvref_t<Buffer>>) {
    const payload erased = to_payload<direction::in>(std::as_const(buffer));
    constexpr std::size_t kept = sizeof(kept_packer<std::remove_cvref_t<Buffer>, direction::in>);
    return request_access::of(worker, tagged.receive(worker, wanted, source, buffer, erased, kept, chosen));
  } else {
    const payload erased = to_payload<direction::in>(std::forward<Buffer>(buffer));
    return request_access::of(worker, tagged.receive(worker, wanted, source, erased, chosen));
  }
}

}  // namespace ucxx::impl
