// Eager messages of several fragments, on the receiving side. Each is an operation in its peer's
// `assembling`.
#pragma once

#include <algorithm>

#include <ucxx/base/address_ranges.hpp>
#include <ucxx/base/inlining.hpp>
#include <ucxx/proto/core/engine.hpp>
#include <ucxx/proto/delivery.hpp>

namespace ucxx::impl::assembly {

/// `coming` counts the bytes of all the messages that are on their way with this one.
UCXX_FLATTENED inline void store_fragment(const engine& worker, operation& op, std::uint64_t at,
                                          const_bytes bytes, std::uint64_t coming = 0) noexcept {
  if (const std::uint64_t all = std::max(coming, op.size); overflows_cache(all)) {
    // The destination alone may still fit, unless this side's own sends take as much again.
    if (overflows_cache(all / 2) || worker.ops.any_outgoing()) return op.store(at, bytes, copy_around_cache);
    if (op.packed || op.status != success) return op.store(at, bytes);
    return op.store(at, bytes, op.endpoint->remote.caches.choose(op.data + at, bytes, all > op.size));
  }
  // Streams both ways take turns, and so are like lone messages.
  const bool in_stream = op.multi_send && (op.is_outgoing() || !worker.ops.any_outgoing());
  op.store(at, bytes, delivery_copy(op.endpoint->remote, in_stream));
}

/// Takes the next fragment of a message, and ends the operation with the last. Returns whether it did.
inline bool append(engine& worker, operation& op, const_bytes bytes) {
  wire::require(bytes.size() <= op.size - op.offset, "a fragment runs past the end of its message");
  store_fragment(worker, op, op.offset, bytes);
  op.offset += bytes.size();
  if (op.offset != op.size) return false;
  worker.ops.end(op);
  return true;
}

/// `op.size` is that of the whole message.
inline void begin(peer& from, operation& op, std::uint64_t message) noexcept {
  op.remote = message;
  op.phase = phase::moving;
  from.assembling.push_back(op);
}

/// Assembles a message that nothing has asked for in `buffer`. `on_end` finds `owner` through `owner_of`.
inline operation& begin_buffered(engine& worker, peer& from, std::uint64_t message, mutable_bytes buffer,
                                 void* owner, advance_function on_end) {
  operation& op = worker.ops.create_internal(from, on_end);
  op.held_by = operation::holder::hook;
  op.data = buffer.data();
  op.size = buffer.size();
  op.word = number_of(owner);
  begin(from, op, message);
  return op;
}

template <class T>
T& owner_of(const operation& op) noexcept {
  return *reinterpret_cast<T*>(op.word);  // NOLINT(performance-no-int-to-ptr)
}

/// A ucxx sender finishes one message before it begins the next, so the list is one long.
inline operation& find(peer& from, std::uint64_t message) {
  for (operation& op : from.assembling) {
    if (op.remote == message) return op;
  }
  wire::reject("a fragment belongs to no message");
}

inline bool append_at(engine& worker, operation& op, std::uint64_t offset, const_bytes bytes) {
  wire::require(offset == op.offset, "a fragment is out of order");
  return append(worker, op, bytes);
}

/// The sender's packer failed part of the way through.
inline void on_abort(engine& worker, const link& from, wire::reader body) {
  worker.ops.end(find(*from.remote, body.take<std::uint64_t>()), errc::pack_failed);
}

}  // namespace ucxx::impl::assembly
