// Eager messages of several fragments, on the receiving side. Each is an operation in its peer's
// `assembling`.
#pragma once

#include <ucxx/proto/copy_choice.hpp>
#include <ucxx/proto/core/engine.hpp>

namespace ucxx::impl::assembly {

/// Takes the next fragment of a message, and ends the operation with the last. Returns whether it did.
inline bool append(engine& worker, operation& op, const_bytes bytes) {
  wire::require(bytes.size() <= op.size - op.offset, "a fragment runs past the end of its message");
  copy_choice::store_fragment(worker, op, op.offset, bytes);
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

struct buffered_fill : operation {
  void* owner = nullptr;
};

/// Assembles a message that nothing has asked for in `buffer`. `on_end` finds `owner` through `owner_of`.
inline operation& begin_buffered(engine& worker, peer& from, std::uint64_t message, mutable_bytes buffer,
                                 void* owner, advance_function on_end) {
  auto& op = worker.ops.create_internal<buffered_fill>(from, on_end);
  op.held_by = operation::holder::hook;
  op.data = buffer.data();
  op.size = buffer.size();
  op.owner = owner;
  begin(from, op, message);
  return op;
}

template <class T>
T& owner_of(const operation& op) noexcept {
  return *static_cast<T*>(static_cast<const buffered_fill&>(op).owner);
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
