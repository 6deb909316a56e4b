// The bytes of an outgoing operation, piece by piece, whether they lie in memory or come from a packer.
#pragma once

#include <algorithm>
#include <cstring>

#include <ucxx/base/concepts.hpp>
#include <ucxx/proto/core/fragments.hpp>

namespace ucxx::impl {

/// Brings the next `size` bytes of an outgoing operation into its staging buffer.
[[gnu::noinline]] inline const_bytes stage(engine& worker, operation& op, std::size_t size) {
  if (op.is_on_device()) return worker.devices->piece(op, size);
  extras& extra = worker.ops.extras_of(op);
  // A packer is asked for each byte once and in order, so what a blocked step had staged is kept for the
  // next.
  const std::uint64_t used = op.offset - extra.staged_offset;
  const std::size_t kept = used < extra.staged_size ? extra.staged_size - used : 0;
  if (kept >= size) return extra.staging.subspan(used, size);

  const mutable_bytes old = extra.staging;
  if (old.size() < size) extra.staging = {static_cast<std::byte*>(worker.memory.allocate(size)), size};
  if (kept != 0) std::memmove(extra.staging.data(), old.data() + used, kept);
  if (old.size() < size && !old.empty()) worker.memory.release(old.data(), old.size());

  const mutable_bytes fresh = extra.staging.subspan(kept, size - kept);
  if (op.packed) {
    op.note(extra.object->pack(op.offset + kept, fresh));
  } else {
    copy_bytes(fresh.data(), op.data + op.offset + kept, fresh.size());
  }
  extra.staged_offset = op.offset;
  extra.staged_size = size;
  return extra.staging.first(size);
}

/// The next bytes of an outgoing operation, at most `limit`. If a packer fails, the status says so. From
/// device memory they may be fewer, or none as yet.
inline const_bytes piece_of(engine& worker, operation& op, std::size_t limit, bool staged = false) {
  const auto size = std::min<std::size_t>(limit, op.size - op.offset);
  if (op.packed || staged) return stage(worker, op, size);
  return {op.data + op.offset, size};
}

struct piece_limits {
  std::size_t each;
  std::uint64_t in_all = UINT64_MAX;
  bool staged = false;
};

/// Hands the rest of an outgoing operation to `send`, which says whether there was room for the piece.
/// `finished` means that it has got to the end or to `in_all`, or that a packer has failed.
template <condition<const_bytes> Send>
step send_pieces(engine& worker, operation& op, const piece_limits& limit, Send send) {
  std::uint64_t left = limit.in_all;
  while (op.offset < op.size && op.status == success && left != 0) {
    const const_bytes data = piece_of(worker, op, std::min<std::uint64_t>(limit.each, left), limit.staged);
    if (op.status != success) break;
    if (data.empty()) return worker.devices->await_piece(op);
    if (!send(data)) return step::blocked;
    op.offset += data.size();
    left -= data.size();
  }
  return step::finished;
}

}  // namespace ucxx::impl
