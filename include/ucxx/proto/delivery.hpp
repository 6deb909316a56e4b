// Which copy takes a frame of some kilobytes from its transport to its destination.
#pragma once

#include <ucxx/base/copy.hpp>
#include <ucxx/proto/core/peer.hpp>

namespace ucxx::impl {

/// Null stands for the usual one. Within a chiplet, `rep movsb` gains a stream a tenth if its buffers are in
/// the cache, but halves its speed if the sender reads them from memory.
inline copy_function delivery_copy(const peer& from, bool in_stream) noexcept {
  return in_stream && !from.lane.connection->brings_uncached ? nullptr : copy_to_cached;
}

}  // namespace ucxx::impl
