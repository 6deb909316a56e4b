// The operation that takes one tagged or active message, by whichever protocol that comes.
#pragma once

#include <cstdint>

#include <ucxx/proto/core/engine.hpp>
#include <ucxx/proto/match/posted.hpp>

namespace ucxx::impl {

/// Until it matches, `size` is the capacity of its buffer; afterwards, the size of the message.
struct receive_operation : operation, posted_entry {
  /// Ties it to a message.
  void match(peer& source, std::uint64_t tag, std::uint64_t message_size) noexcept {
    endpoint = source.implicit;
    word = tag;
    if (message_size > size && status == success) [[unlikely]]
      status = errc::truncated;
    size = message_size;
  }

  /// What to answer the sender. A truncated or a discarded message still counts as delivered.
  [[nodiscard]] wire::status verdict() const noexcept {
    return status == errc::closed ? wire::status::rejected : wire::status::ok;
  }

  // Set when it takes an offer. Leaving them until then spares every eager receive the stores.
  std::uint64_t source_address;
  wire::block_place source_place;
  bool copy_failed;
  bool writable;  ///< Set with each RTR: whether that told the sender where the buffer is.
};

/// Tells the sender of a synchronous message, one with a non-zero `request`, that it has been matched.
inline void acknowledge(engine& worker, const receive_operation& op, std::uint64_t request) noexcept {
  if (request == 0) return;
  worker.out.notify(op.endpoint->remote, wire::sync_ack,
                    wire::bytes_of(wire::ack_header{request, op.verdict()}));
}

/// A receive that stores nothing and that nobody waits for.
[[gnu::cold, gnu::noinline]] inline receive_operation& make_sink(engine& worker, peer& from, errc reason) {
  auto& op = worker.ops.create_internal<receive_operation>(from, nullptr);
  op.status = reason;
  return op;
}

}  // namespace ucxx::impl
