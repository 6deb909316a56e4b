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

/// For messages of `all` bytes, which together take most of a chiplet's cache. A sender that shares the cache
/// needs the room. Only `rep movsb` writes through it without reading each line first, and so costs little if
/// the program turns out not to read them.
inline copy_function for_long_stream(const peer& from, std::uint64_t all) noexcept {
  const bool is_cheap = from.lane.connection->brings_uncached && this_processor() >= processor::zen5 &&
                        !overflows_cache(all / 2);
  return is_cheap || from.reuse.finds_reuse() ? copy_to_cached : copy_around_cache;
}

/// `coming` counts the bytes of all the messages that are on their way with this one.
UCXX_FLATTENED inline void store_fragment(const engine& worker, operation& op, std::uint64_t at,
                                          const_bytes bytes, std::uint64_t coming = 0) noexcept {
  if (const std::uint64_t all = std::max(coming, op.size); overflows_cache(all)) {
    // This side's own sends take as much of the cache again.
    if (worker.ops.any_outgoing()) return op.store(at, bytes, copy_around_cache);
    peer& from = op.endpoint->remote;
    if (all > op.size) return op.store(at, bytes, for_long_stream(from, all));
    // The destination alone may still fit. Going around the cache saves reading it, but evicts what is there
    // already, and a program that has just read a buffer will soon read it again.
    const bool stays = !overflows_cache(all / 2) && !op.packed && op.status == success &&
                       from.destinations.finds(op.data + at, bytes.size());
    return op.store(at, bytes, stays ? copy_to_cached : copy_around_cache);
  }
  // Streams both ways take turns, and so are like lone messages.
  const bool in_stream = op.multi_send && (op.is_outgoing() || !worker.ops.any_outgoing());
  op.store(at, bytes, for_frame(op.endpoint->remote, in_stream));
}

/// For a shorter rendezvous, what else is on its way is not counted.
inline constexpr std::uint64_t least_counted = std::uint64_t{128} << 10;

/// Whether the peer's `reuse` follows that receive.
inline bool is_gauged(const engine& worker, const operation& receive) noexcept {
  return receive.size >= least_counted && receive.multi_send && !receive.packed &&
         receive.status == success && !worker.ops.any_outgoing() && is_amd();
}

/// If this side reuses its buffers, the sender is likely to. One on another chiplet writes more slowly to
/// lines that this core has read.
inline bool reading_slows_sender(const engine& worker, const operation& receive) noexcept {
  const peer& from = receive.endpoint->remote;
  return from.reuse.finds_reuse() && from.lane.connection->brings_uncached && is_gauged(worker, receive);
}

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

inline void store_rendezvous_fragment(const engine& worker, peer& from, operation& op, std::uint64_t at,
                                      const_bytes bytes) noexcept {
  const bool gauged = is_gauged(worker, op);
  if (gauged) from.reuse.look(op.data + at, bytes.size());
  store_fragment(worker, op, at, bytes, op.size >= least_counted ? from.bytes_coming : 0);
  if (gauged) reuse_gauge::mark(op.data + at, bytes.data(), bytes.size());
}

}  // namespace ucxx::impl::copy_choice
