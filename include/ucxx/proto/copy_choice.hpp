// Which copy takes received bytes from their frame to their destination. It affects only the speed, and
// docs/shm.md says what each choice gains. A null copy_function stands for the usual one.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include <ucxx/base/copy.hpp>
#include <ucxx/base/inlining.hpp>
#include <ucxx/proto/core/engine.hpp>

namespace ucxx::impl::copy_choice {

/// Within a chiplet, `rep movsb` gains a stream a tenth if its buffers are in the cache, but halves its speed
/// if the sender reads them from memory.
inline copy_function for_frame(const peer& from, bool in_stream) noexcept {
  return in_stream && !from.lane.connection->brings_uncached ? nullptr : copy_to_cached;
}

inline copy_function for_put(const peer& from, std::size_t size) noexcept {
  return size < least_string_copy ? nullptr : for_frame(from, true);
}

/// Once for each long eager message.
inline bool is_one_way(const engine& worker, peer& from, std::uint64_t size) noexcept {
  return from.balance.is_one_way(size, worker.out.bytes_sent());
}

/// For a tagged message in one frame.
inline copy_function for_message(const engine& worker, peer& from, std::size_t size) noexcept {
  if (size < least_string_copy) [[likely]]
    return nullptr;
  return for_frame(from, is_one_way(worker, from, size));
}

/// For messages that together take most of a chiplet's cache. The program is likely to read them, but a
/// sender that shares the cache needs the room. Only `rep movsb` writes through it without reading each line
/// first.
inline copy_function for_long_stream(const peer& from) noexcept {
  const bool stays = from.lane.connection->brings_uncached && this_processor() >= processor::zen5;
  return stays ? copy_to_cached : copy_around_cache;
}

/// `coming` counts the bytes of all the messages that are on their way with this one.
UCXX_FLATTENED inline void store_fragment(const engine& worker, operation& op, std::uint64_t at,
                                          const_bytes bytes, std::uint64_t coming = 0) noexcept {
  if (const std::uint64_t all = std::max(coming, op.size); overflows_cache(all)) {
    // The destination alone may still fit, unless this side's own sends take as much again.
    if (overflows_cache(all / 2) || worker.ops.any_outgoing()) return op.store(at, bytes, copy_around_cache);
    if (op.packed || op.status != success) return op.store(at, bytes);
    peer& from = op.endpoint->remote;
    return op.store(at, bytes,
                    all > op.size ? for_long_stream(from) : from.caches.choose(op.data + at, bytes.size()));
  }
  // Streams both ways take turns, and so are like lone messages.
  const bool in_stream = op.multi_send && (op.is_outgoing() || !worker.ops.any_outgoing());
  op.store(at, bytes, for_frame(op.endpoint->remote, in_stream));
}

/// For a shorter rendezvous, what else is on its way is not counted.
inline constexpr std::uint64_t least_counted = std::uint64_t{128} << 10;

/// For a receive that has just joined the transfers that are under way with its peer.
inline void note_rendezvous(peer& from, const operation& receive) noexcept {
  // That many of the shortest overflow any processor's cache.
  constexpr std::uint64_t max_counted = least_overflowing_zen5 / least_counted;
  if (receive.size < least_counted) return;
  std::uint64_t sum = 0;
  for (unsigned count = 0; const operation& each : from.waiting) {
    sum += each.kind == op_kind::receive ? each.size : 0;
    if (++count == max_counted) break;
  }
  from.bytes_coming = sum;
}

inline void store_rendezvous_fragment(const engine& worker, const peer& from, operation& op, std::uint64_t at,
                                      const_bytes bytes) noexcept {
  store_fragment(worker, op, at, bytes, op.size >= least_counted ? from.bytes_coming : 0);
}

}  // namespace ucxx::impl::copy_choice
