// The ways in which a receiver can have an offered message delivered, and what each costs.
#pragma once

#include <algorithm>

#include <ucxx/proto/estimates.hpp>
#include <ucxx/proto/rendezvous/copy.hpp>
#include <ucxx/proto/rendezvous/service.hpp>

namespace ucxx::impl::scheme {

/// `handshakes` counts the frames without data that the scheme waits for.
constexpr void bid(selection& request, std::string_view name, bool wanted, int handshakes, cost moving) {
  for (int count = 0; count < handshakes; ++count) {
    moving = aggregate(moving, estimate::at_any_size(estimate::control(request.link)));
  }
  const bool enabled = wanted || request.settings.scheme == rendezvous_scheme::automatic;
  request.add({.name = name,
               .cost = moving,
               .threshold = enabled ? threshold::automatic : threshold::infinite,
               .priority = 80});
}

constexpr bool is_forced(const selection& request, rendezvous_scheme scheme) noexcept {
  return request.settings.scheme == scheme;
}

constexpr bool both_contiguous(const selection_key& key) noexcept {
  return key.operation == op::rendezvous_receive && key.local != buffer_kind::packed &&
         key.remote != buffer_kind::packed;
}

constexpr bool can_map(const selection& request, buffer_kind far_end) noexcept {
  return far_end == buffer_kind::shared && request.link.can_map;
}

constexpr bool can_reach(const selection& request, buffer_kind far_end) noexcept {
  return request.link.can_copy || can_map(request, far_end);
}

constexpr line transport_copy(const selection& request) noexcept {
  return {request.link.copy.overhead + estimate::operation_overhead, 1 / request.link.copy.bandwidth};
}

/// One side's copy to or from a buffer that it can reach.
constexpr line best_copy(const selection& request, buffer_kind far_end) noexcept {
  if (!can_map(request, far_end)) return transport_copy(request);
  return {4 * estimate::operation_overhead, 1 / request.settings.copy_bandwidth};
}

constexpr cost in_frames(const selection& request) {
  const cost_factors one = estimate::data_frame(request, request.key.remote == buffer_kind::packed);
  return estimate::fragments(request, {0, request.link.frames.segment_size, one}).peer_view();
}

/// Starts the receiver's copy, through the mapping if that is wanted and there is one.
inline copy_task& fetch(engine& worker, operation& receive, bool use_mapping) {
  auto& op = static_cast<receive_operation&>(receive);
  const bool mapped = use_mapping && map_buffer(op.endpoint->remote, op.source_place, op.size) != nullptr;
  op.phase = phase::fetching;
  return start_copy(worker, op, {op.source_address, mapped ? op.source_place : wire::block_place{}}, pull);
}

inline step count(engine& worker, const copy_task& copy) noexcept {
  ++(copy.far_end.place.nonce != 0 ? worker.counters.rendezvous_mapped : worker.counters.rendezvous_get);
  return step::awaiting;
}

/// Invites the sender to take pieces: to write them to `buffer`, or if that describes nothing,
/// to send them in frames. If the next claim word is still in use, enough is going on for this side to copy
/// alone.
inline void share(engine& worker, const operation& op, copy_task& copy, std::uint64_t piece_size,
                  const buffer_description& buffer) {
  peer& from = op.endpoint->remote;
  const std::span<std::atomic<std::uint64_t>> words =
      from.lane.transport->claims(*from.lane.connection, claim_set::ours);
  const auto index =
      static_cast<std::uint32_t>(worker.use<rendezvous_service>().splits_begun++ % words.size());
  piece_size = std::max(piece_size, op.size / claim::max_pieces + 1);
  // Frames are likely to bring it all, and the processors' prefetchers need them in rising order.
  const bool in_frames = buffer.address() == 0;
  copy.shared = claim::open(words[index], (op.size - 1) / piece_size + 1,
                            in_frames ? claim::side::back : claim::side::front);
  if (!copy.shared) return;
  copy.piece_size = piece_size;
  wire::split_header header{op.remote, op.id, buffer.address(), piece_size, index, copy.shared.generation()};
  if (in_frames) header.generation |= wire::split_header::from_front;
  worker.out.notify(from, wire::split, wire::bytes_of(header), buffer.bytes());
}

}  // namespace ucxx::impl::scheme

namespace ucxx::impl {

struct messages_scheme {
  static constexpr void bid(selection& request) {
    if (request.key.operation != op::rendezvous_receive) return;
    scheme::bid(request, "messages", scheme::is_forced(request, rendezvous_scheme::messages), 1,
                scheme::in_frames(request));
  }

  static step advance(engine& worker, operation& op) {
    ++worker.counters.rendezvous_rtr;
    return invite_data(worker, op, {});
  }
};

/// Frames for as long as the sender keeps them coming. When it is busy elsewhere, the receiver reads the
/// rest.
struct messages_or_get_scheme {
  static constexpr bool suits(const link_attributes& link) noexcept {
    return link.can_copy && link.can_claim;
  }

  static constexpr void bid(selection& request) {
    if (!scheme::both_contiguous(request.key) || !suits(request.link)) return;
    if (!scheme::is_forced(request, rendezvous_scheme::automatic)) return;
    const cost claimable(0, (claim::max_pieces - 1) * request.link.frames.segment_size,
                         {});  // A piece is a frame.
    scheme::bid(request, "messages or get", true, 1, aggregate(scheme::in_frames(request), claimable));
  }

  static step advance(engine& worker, operation& op) {
    ++worker.counters.rendezvous_rtr;
    copy_task& copy = scheme::fetch(worker, op, true);
    scheme::share(worker, op, copy, fragment_size(op.endpoint->remote, op.size), {});
    if (copy.shared) {
      copy.advance = pull_if_stalled;
      // One frame's worth would not repay a system call.
      copy.pieces_per_step = (copy_task::max_piece / 4 - 1) / copy.piece_size + 1;
    }
    return step::awaiting;
  }
};

struct get_scheme {
  static constexpr bool suits(const link_attributes& link) noexcept { return link.can_copy; }

  static constexpr void bid(selection& request) {
    if (!scheme::both_contiguous(request.key) || !request.link.can_copy) return;
    scheme::bid(request, "get", scheme::is_forced(request, rendezvous_scheme::get), 1,
                estimate::at_any_size({.local_cpu = scheme::transport_copy(request)}));
  }

  static step advance(engine& worker, operation& op) {
    return scheme::count(worker, scheme::fetch(worker, op, false));
  }
};

struct mapped_scheme {
  static constexpr bool suits(const link_attributes& link) noexcept { return link.can_map; }

  static constexpr void bid(selection& request) {
    if (request.key.operation != op::rendezvous_receive || !scheme::can_map(request, request.key.remote))
      return;
    scheme::bid(request, "mapped", scheme::is_forced(request, rendezvous_scheme::mapped), 1,
                estimate::at_any_size({.local_cpu = scheme::best_copy(request, request.key.remote)}));
  }

  static step advance(engine& worker, operation& op) {
    return scheme::count(worker, scheme::fetch(worker, op, true));
  }
};

struct put_scheme {
  static constexpr bool suits(const link_attributes& link) noexcept { return link.can_copy || link.can_map; }

  static void install(engine& worker) noexcept {
    worker.use<rendezvous_service>().write_directly =
        [](engine& sender, operation& op, const remote_buffer& to) { start_copy(sender, op, to, push_all); };
  }

  static constexpr void bid(selection& request) {
    if (!scheme::both_contiguous(request.key) || !scheme::can_reach(request, request.key.local)) return;
    scheme::bid(request, "put", scheme::is_forced(request, rendezvous_scheme::put), 2,
                estimate::at_any_size({.remote_cpu = scheme::best_copy(request, request.key.local)}));
  }

  static step advance(engine& worker, operation& op) {
    ++worker.counters.rendezvous_rtr;
    return invite_data(worker, op, buffer_description(worker, op));
  }
};

/// Both processors copy, each by the best means that it has.
struct split_scheme {
  static constexpr bool suits(const link_attributes& link) noexcept { return link.can_claim; }

  static void install(engine& worker) noexcept { worker.handle(wire::split, on_split); }

  static constexpr void bid(selection& request) {
    const selection_key& key = request.key;
    if (!scheme::both_contiguous(key) || !request.link.can_claim) return;
    if (!scheme::can_reach(request, key.remote) || !scheme::can_reach(request, key.local)) return;
    const line ours = scheme::best_copy(request, key.remote);
    const line theirs = scheme::best_copy(request, key.local);
    // Each takes half, and the slower one ends it. A sum of two factors would count that time twice.
    const line slower = theirs.per_byte > ours.per_byte ? theirs : ours;
    const bool mapped = scheme::can_map(request, key.remote);
    const bool wanted = scheme::is_forced(request, rendezvous_scheme::split) ||
                        (mapped && scheme::is_forced(request, rendezvous_scheme::mapped));
    scheme::bid(request, mapped ? "mapped split" : "split", wanted, 3,
                estimate::at_any_size({.local_cpu = {slower.constant, slower.per_byte / 2}}));
  }

  static step advance(engine& worker, operation& op) {
    copy_task& copy = scheme::fetch(worker, op, true);
    const bool both_mapped = copy.far_end.place.nonce != 0 && worker.kind_of(op) == buffer_kind::shared;
    scheme::share(worker, op, copy, piece_size_for(op.size, both_mapped && is_amd()),
                  buffer_description(worker, op));
    return scheme::count(worker, copy);
  }

 private:
  /// An even number of equal pieces, as long as allowed: each side then keeps to its own end of the buffers.
  /// `uneven` makes a few more, of 32 KiB at least, so that a faster sender can take most.
  static std::uint64_t piece_size_for(std::uint64_t size, bool uneven) noexcept {
    const std::uint64_t least_pairs = uneven ? std::min<std::uint64_t>(4, size >> 16) : 1;
    const std::uint64_t pairs = std::max(least_pairs, (size - 1) / (2 * copy_task::max_piece) + 1);
    return (((size - 1) / (2 * pairs)) | (cache_line - 1)) + 1;
  }
};

}  // namespace ucxx::impl
