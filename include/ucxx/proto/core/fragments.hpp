// How long the fragments of a transfer are.
#pragma once

#include <algorithm>
#include <bit>

#include <ucxx/proto/core/engine.hpp>

namespace ucxx::impl {

/// For a transfer of `total` bytes. Short fragments let the two sides' copies overlap, and a few do that.
inline std::size_t fragment_size(const peer& to, std::uint64_t total) noexcept {
  const link_attributes& link = to.path->link;
  const std::size_t size = to.segment_size();
  // An adapter would need one more packet for the header.
  if (link.can_offload && total > size && size >= 16 * peer::header_room) return size - peer::header_room;
  if (!link.growing_frames) return size;
  constexpr std::uint64_t page = 4096;
  const std::uint64_t quarter = (total / 4 + page - 1) / page * page;
  return std::max<std::size_t>(
      size, std::min<std::uint64_t>(quarter, std::bit_floor(link.max_frame - max_protocol_header)));
}

/// For a step of an outgoing operation.
inline std::size_t fragment_size(const engine& worker, const operation& op) noexcept {
  const peer& to = op.endpoint->remote;
  // A packer's bytes pass through a staging buffer, which short fragments keep in cache.
  if (op.packed) return to.segment_size();
  // In a burst, the copies of whole messages overlap.
  const bool in_burst = worker.out.sent_since_poll() >= to.segment_size() || &to.queue.back() != &op;
  return fragment_size(to, in_burst && to.path->link.growing_frames ? UINT64_MAX : op.size);
}

/// For tagged data, puts and gets. Where those are read in place, short fragments gain nothing,
/// unless there are rails to share them.
inline std::size_t direct_fragment_size(const engine& worker, const operation& op) noexcept {
  const peer& to = op.endpoint->remote;
  const bool is_long = to.path->link.long_frames && !to.has_rails && !op.packed;
  return is_long ? to.path->link.max_frame - max_protocol_header : fragment_size(worker, op);
}

}  // namespace ucxx::impl
