// What a worker knows about one of its endpoints, and about the stream that goes with it.
#pragma once

#include <cstdint>

#include <ucxx/base/byte_queue.hpp>
#include <ucxx/base/inlining.hpp>
#include <ucxx/base/list.hpp>
#include <ucxx/proto/core/operation.hpp>

namespace ucxx::impl {

struct peer;

/// An endpoint's id says how it pairs up, so each side can name the other's without asking.
struct endpoint_id {
  enum series : std::uint8_t {
    implicit = 1,     ///< The one endpoint that every peer has without a `connect`.
    paired = 2,       ///< The n-th of each side.
    crossed = 4,      ///< A worker's own, two by two, or a client's and its server's: 4 pairs with 5.
    unpaired = 6,     ///< Made here.
    for_replies = 7,  ///< The counterpart of an unpaired one, which only `reply()` gives.
  };

  /// In the number of a client's or a server's, to keep those apart from a worker's own.
  static constexpr std::uint64_t introduced_bit = std::uint64_t{1} << 59;

  static constexpr std::uint64_t make(unsigned kind, std::uint64_t number) noexcept {
    return number << 3 | kind;
  }
  UCXX_TRIVIAL static constexpr unsigned kind_of(std::uint64_t id) noexcept { return id & 7; }
  UCXX_TRIVIAL static constexpr std::uint64_t number_of(std::uint64_t id) noexcept { return id >> 3; }
  /// Consecutive for those of one kind.
  static constexpr std::uint64_t serial(std::uint64_t id) noexcept { return id << 61 | number_of(id); }
  static constexpr std::uint64_t counterpart(std::uint64_t id) noexcept {
    return kind_of(id) >= crossed ? id ^ 1 : id;
  }
  static constexpr bool is_introduced(std::uint64_t id) noexcept {
    return kind_of(id) >> 1 == crossed >> 1 && number_of(id) >= introduced_bit;
  }
};

/// The pair of interfaces through which an adapter reaches a region, and the region's key there.
struct gate {
  bool open = false;
  std::uint8_t own_interface = 0;
  std::uint8_t peer_interface = 0;
  std::uint32_t key = 0;

  [[nodiscard]] bool joins_same_as(const gate& other) const noexcept {
    return open == other.open && own_interface == other.own_interface &&
           peer_interface == other.peer_interface;
  }
};

struct stream_state {
  /// Bytes that a writer may have on the way, or unread at a worker whose budget is full.
  static constexpr std::uint64_t window = std::uint64_t{1} << 20;

  list<operation> writes;  ///< Those behind the one being sent, and that one while it lacks credit.
  list<operation> reads;
  byte_queue unread;
  std::uint64_t credit = window;
  std::uint64_t peer_credit = window;
  operation* writing = nullptr;     ///< The one in the peer's queue.
  errc read_fault = success;        ///< What a read ends with, once it has had all that is unread.
  errc write_fault = success;       ///< Set when nobody is left to read, or a write broke off and left a gap.
  bool torn = false;                ///< A write broke off.
  bool is_for_collectives = false;  ///< The application knows nothing of it.

  [[nodiscard]] bool peer_closed() const noexcept { return read_fault != success; }
  void stop_writes(errc cause = errc::closed) noexcept {
    if (write_fault == success) write_fault = cause;
  }
};

/// Its list node is its place among the endpoints that await a review.
struct endpoint_state : list_node {
  endpoint_state(peer& to, std::uint64_t own_id) noexcept;

  peer& remote;
  std::uint64_t id;
  std::uint64_t remote_id;    ///< 0 until a stock peer has told it.
  std::uint32_t users = 0;    ///< Handles, operations and active messages.
  std::uint32_t handles = 0;  ///< The last one to go closes an adopted endpoint.
  bool open = true;
  bool adopted = false;   ///< By `connect`. Until then it exists only because the peer has named it.
  bool was_held = false;  ///< The application has had a handle.

  // A flush waits for the outgoing operations of its epoch, and then for the peer to confirm emulated stores.
  errc fault = success;  ///< The first failure that no request has reported.
  std::uint32_t epoch = 0;
  std::uint64_t unflushed = 0;
  std::uint64_t stores_sent = 0;
  std::uint64_t stores_confirmed = 0;
  list<operation> flushes;

  // An adapter's completed write is visible only after a later `confirm`.
  std::uint32_t writes_done = 0;
  std::uint32_t writes_visible = 0;
  gate written_through;
  bool confirming = false;
  bool has_fresh_write = false;  ///< One has been queued since the last `confirm` was.
  std::uint8_t channel = 0;

  std::uint32_t arrivals = 0;            ///< Active messages whose `reply()` may give it.
  std::uint64_t accesses_in_flight = 0;  ///< Accesses that are not made in place, and have not ended.
  list<operation> fenced;                ///< A fence, and the accesses that wait behind it.

  stream_state stream;

  /// For the next flush, which reports the first.
  void note_fault(errc cause) noexcept {
    if (fault == success) fault = cause;
  }

  /// No other has the same.
  [[nodiscard]] std::uint64_t key() const noexcept;
  /// Whether nothing here can read its stream, and neither `connect` nor `reply()` can hand it out again.
  [[nodiscard]] bool is_beyond_reach() const noexcept;
};

}  // namespace ucxx::impl
