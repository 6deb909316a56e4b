// What a worker knows about another worker.
#pragma once

#include <cstdint>
#include <string>

#include <ucxx/base/address_ranges.hpp>
#include <ucxx/base/cache_probe.hpp>
#include <ucxx/base/distance.hpp>
#include <ucxx/base/inlining.hpp>
#include <ucxx/base/list.hpp>
#include <ucxx/base/pointer_map.hpp>
#include <ucxx/base/range_set.hpp>
#include <ucxx/base/reuse_gauge.hpp>
#include <ucxx/base/vector.hpp>
#include <ucxx/proto/core/balance.hpp>
#include <ucxx/proto/core/endpoint_state.hpp>
#include <ucxx/proto/core/link.hpp>
#include <ucxx/proto/core/shortage.hpp>

namespace ucxx::impl {

/// A peer's place among those that are failing, or among the buried.
struct loss_entry : list_node {
  peer& owner;
  std::uint64_t key;  ///< In the directory: its id, unless it has come back under a new record.
};

/// The number of this worker's latest call to any listener, as it stood at two moments in a peer's life. From
/// these a client tells what happened during its present call from what happened before.
struct call_marks {
  std::uint64_t when_linked = 0;  ///< When the peer last got a link for messages.
  std::uint64_t when_lost = 0;
};

/// One that is lost is first *doomed*, while what it had sent is delivered; then *failed*, when no more
/// traffic is taken or sent; and then *buried*, with its operations ended and its links closed. It lives
/// until long after that. Its list node is its place among the peers with frames to send.
struct peer : list_node {
  peer(worker_id its_id, bool is_stock) noexcept : id(its_id), stock(is_stock) {}

  // The route's limits, or 0 while short messages cannot go straight out.
  std::size_t short_tagged = 0;
  std::size_t short_active = 0;
  /// The first connection in either direction. It gives the order of all that we send.
  link lane{};
  route* path = nullptr;

  list<operation> queue;       ///< Sends, in order.
  list<operation> control;     ///< Answers and notices, which overtake `queue`.
  list<operation> held_back;   ///< Sends that the transport has yet to let go of.
  list<operation> waiting;     ///< Transfers in which the peer moves next, or a copy is running.
  list<operation> assembling;  ///< Receives of eager messages with fragments to come.

  worker_id id;
  bool stock;  ///< It is stock UCX.
  errc failure = success;
  bool doomed = false;  ///< A link is lost, and what it had brought is being delivered.
  bool buried = false;  ///< Its operations have been ended and its links closed.
  /// Its frames do not go straight to their handlers: it has failed, it has no lane yet, or a rail lags.
  bool intercepted = false;
  bool has_rails = false;
  bool in_run = false;  ///< The last fragment to it went as a stripe.
  bool has_spent_links = false;
  bool has_failed_put = false;  ///< One into device memory here, since its last atomic on such memory.
  bool is_departing = false;    ///< It has refused a message, which a worker does only in its destructor.
  bool seems_away = false;  ///< It has sent no piece of a rendezvous since this worker last read one for it.
  bool may_be_calling = false;      ///< This worker has dialed it, and has yet to take a call of its.
  std::uint32_t signs_of_work = 0;  ///< On the transfers, either way, that a receiver could also fetch.
  std::uint64_t bytes_coming = 0;   ///< For the receives in `waiting`, when the last long one joined them.
  link_set holding = 0;             ///< Those that have answered `posted` since they last reported `flushed`.
  mutable link_set unconfirmed = 0;  ///< Those that said no to the last `confirm`.
  bool lane_buffers = false;         ///< What the lane has taken is not safe until it has confirmed that.
  bool lost_data = false;            ///< It failed before the lane had done so.
  bool throttles_us = false;         ///< It has no room for eager messages.
  bool throttled = false;            ///< We have told it so.
  std::uint8_t confirming = 0;       ///< Flushes that have asked for the next confirmation.
  std::uint32_t confirmations = 0;
  traffic_balance balance;
  impl::shortage shortage;
  std::string reason;  ///< For the failure; before that, why a better transport could not connect.

  vector<std::byte> address;         ///< Empty if it only ever dialed us.
  pointer_map<link> links;           ///< By the address of the connection.
  pointer_map<shared_block> mapped;  ///< Its blocks, by nonce.

  pointer_map<endpoint_state> endpoints;
  endpoint_state* implicit = nullptr;  ///< A peer that has never had a connection may lack it.
  std::uint64_t paired_count = 0;
  std::uint64_t crossed_count = 0;
  std::uint64_t unpaired_count = 0;
  range_set closed_early;  ///< Numbers of paired endpoints that it closed before we made ours.
  range_set introduced;    ///< The `serial` of each endpoint that was made through a listener.
  call_marks latest_call;

  distance_gauge distance;          ///< As split copies into its mapped blocks have found it.
  cache_probe destinations;         ///< Of its long messages.
  cache_probe sources;              ///< Of the messages that it offers from mapped blocks.
  reuse_gauge reuse;                ///< For the buffers of its streams.
  std::uint64_t messages_kept = 0;  ///< Unexpected ones, which name it as their source.
  loss_entry loss{{}, *this, static_cast<std::uint64_t>(id)};

  /// Enough for the header of a fragment, and for its number on a rail.
  static constexpr std::size_t header_room = 64;

  [[nodiscard]] UCXX_TRIVIAL bool connected() const noexcept { return path != nullptr; }
  [[nodiscard]] bool is_lost() const noexcept { return doomed || failure != success; }
  /// Far from any other's: ids are random, and the factor parts the records of a peer that has come back.
  [[nodiscard]] std::uint64_t key() const noexcept {
    return static_cast<std::uint64_t>(id) + number_of(this) * 0x9e3779b97f4a7c15;
  }
  [[nodiscard]] std::size_t segment_size() const noexcept { return path->link.frames.segment_size; }

  endpoint_state& need_implicit() {
    if (implicit == nullptr) {
      implicit = &endpoints.emplace(endpoint_id::implicit, *this, endpoint_id::implicit);
      implicit->users = 1;
    }
    return *implicit;
  }

  /// Whether a handle, a message or unread bytes still lead to it.
  [[nodiscard]] bool is_in_use() const noexcept {
    for (const endpoint_state& each : endpoints) {
      if (each.users > (&each == implicit ? 1 : 0) || each.linked() || !each.stream.unread.empty())
        return true;
    }
    return messages_kept != 0;
  }

  /// Whether all that was sent is safe from this process's exit. If not, `confirmations` will go up.
  [[nodiscard]] bool confirm() const noexcept {
    if (!lane_buffers) return true;
    unconfirmed = lane.transport->confirm(*lane.connection) ? 0 : link::lane_bit;
    for (const link& each : links) {
      if (each.bit > link::lane_bit && !each.transport->confirm(*each.connection)) unconfirmed |= each.bit;
    }
    return unconfirmed == 0;
  }

  /// The id by which it knows the endpoint that a frame of its own has named; 0 if it has none.
  [[nodiscard]] std::uint64_t counterpart(std::uint64_t own_id) const noexcept {
    if (!stock) return endpoint_id::counterpart(own_id);
    const endpoint_state* named = endpoints.find(own_id);
    return named != nullptr ? named->remote_id : 0;
  }

  void refresh_short_limits() noexcept {
    const bool usable = connected() && failure == success && !throttles_us;
    short_tagged = usable ? path->short_tagged : 0;
    short_active = usable ? path->short_active : 0;
  }
};

inline void link::spend() noexcept { spent = remote->has_spent_links = true; }

inline endpoint_state::endpoint_state(peer& to, std::uint64_t own_id) noexcept
    : remote(to), id(own_id), remote_id(to.stock ? 0 : endpoint_id::counterpart(own_id)) {
  // Stock UCX knows nothing of windows.
  if (to.stock) stream.credit = stream.peer_credit = UINT64_MAX;
}

inline std::uint64_t endpoint_state::key() const noexcept { return remote.key() + id; }

inline bool endpoint_state::is_beyond_reach() const noexcept {
  if (handles != 0 || arrivals != 0 || !stream.reads.empty()) return false;
  const bool for_replies_only = endpoint_id::kind_of(id) == endpoint_id::for_replies;
  return adopted || (for_replies_only && (stream.peer_closed() || remote.failure != success));
}

}  // namespace ucxx::impl
