// Frame ids and headers. Those below 64 are UCX's, byte for byte. docs/architecture.md lists the exchanges.
#pragma once

#include <bit>
#include <cstdint>
#include <exception>

#include <ucxx/base/array.hpp>
#include <ucxx/base/inlining.hpp>
#include <ucxx/base/record.hpp>
#include <ucxx/base/replace.hpp>
#include <ucxx/transport/types.hpp>

namespace ucxx::impl::wire {

static_assert(std::endian::native == std::endian::little, "headers are copied to the wire as they are");

enum id : std::uint8_t {
  wireup = 1,  // Only with stock UCX.
  eager_only = 2,
  eager_first = 3,
  eager_middle = 4,
  sync_only = 6,
  sync_first = 7,
  sync_ack = 8,
  rts = 9,
  ats = 10,
  rtr = 11,
  data = 12,
  stream = 15,
  atp = 16,
  put = 17,
  get_request = 18,
  get_reply = 19,
  atomic_request = 20,
  atomic_reply = 21,
  completed = 22,
  am_single = 23,
  am_first = 24,
  am_middle = 25,
  am_single_reply = 26,
  // Only between ucxx workers.
  first_own_id = 64,
  split = 64,
  throttle = 65,
  cancel = 66,
  abort = 67,
  stream_credit = 68,
  stream_end = 69,
  rma_fault = 70,
  rail_offer = 71,
  rail_accept = 72,
  stripe = 73,
  device_pull = 96,
  device_mapped = 97,
  device_freed = 98,
  first_user_id = 128,
};

enum class status : std::int8_t { ok = 0, io_error = -3, invalid = -5, canceled = -16, rejected = -23 };
enum class offer_kind : std::uint8_t { tagged, active_message };
enum class atomic_op : std::uint8_t { add, bit_and, bit_or, bit_xor, swap, compare_swap };

#pragma pack(push, 1)

/// The start of EAGER_FIRST and SYNC_FIRST.
struct first_header {
  std::uint64_t tag;
  std::uint64_t total;
  std::uint64_t message;
};

/// Follows the tag in SYNC_ONLY, and first_header in SYNC_FIRST.
struct sync_header {
  std::uint64_t endpoint;
  std::uint64_t request;
};

struct sync_only_header {
  std::uint64_t tag;
  sync_header sync;
};

struct sync_first_header {
  first_header first;
  sync_header sync;
};

/// EAGER_MIDDLE, DATA and GET_REP.
struct fragment_header {
  std::uint64_t owner;  ///< The message id, or the receiver's request.
  std::uint64_t offset;
};

struct ack_header {
  std::uint64_t request;
  wire::status status;
};

/// ATS and ATP.
struct sized_ack_header {
  std::uint64_t request;
  wire::status status;
  std::uint64_t size;
};

struct rts_header {
  std::uint64_t word;  ///< The tag, or the am_head.
  std::uint64_t endpoint;
  std::uint64_t request;
  std::uint64_t address;
  std::uint64_t size;
  offer_kind kind;
};

struct rtr_header {
  std::uint64_t sender_request;
  std::uint64_t receiver_request;
  std::uint64_t address;
  std::uint64_t size;
  std::uint64_t offset;
};

/// A packed remote key that names no memory domain.
struct empty_key {
  std::uint64_t domains;
  std::uint8_t memory_type;
};

/// Where in a shared block a buffer lies. It follows the key in RTS, RTR and SPLIT, if the buffer is in one.
struct block_place {
  std::uint64_t nonce;
  std::int64_t file;
  std::uint64_t offset;
};

/// Stands for block_place where an adapter is to reach the buffer: its key at each of some interfaces.
struct key_set {
  static constexpr std::size_t capacity = 4;

  std::uint32_t count;
  array<std::uint8_t, capacity> interfaces;
  array<std::uint32_t, capacity> keys;
};

struct rail_header {
  std::uint64_t bandwidth;  ///< Bytes per second.
  std::uint8_t number;      ///< The dialer's name for it, which RAIL_ACCEPT repeats.
  std::uint8_t path;
};

/// Precedes the frame that a STRIPE carries.
struct stripe_header {
  std::uint32_t sequence;
  std::uint8_t id;  ///< 0: it carries nothing, and ends a run.
};

struct split_header {
  /// In `generation`: the sender takes its pieces from the front. One that does not know this takes none.
  static constexpr std::uint32_t from_front = 1U << 31;

  std::uint64_t sender_request;
  std::uint64_t receiver_request;
  std::uint64_t address;  ///< 0: send the pieces in DATA frames.
  std::uint64_t piece_size;
  std::uint32_t claim;  ///< Which of the receiver's claim words.
  std::uint32_t generation;
};

struct cancel_header {
  std::uint64_t word;
  std::uint64_t request;
  offer_kind kind;
};

struct am_head {
  static constexpr std::uint16_t reply_flag = 1;

  std::uint16_t id;
  std::uint16_t flags;
  std::uint32_t header_size;
};

struct am_middle_trailer {
  std::uint64_t message;
  std::uint64_t endpoint;
};

struct am_first_trailer {
  std::uint64_t message;
  std::uint64_t endpoint;
  std::uint64_t total;
};

struct credit_header {
  std::uint64_t endpoint;
  std::uint64_t bytes;  ///< 0: nobody is left to read.
};

/// STREAM_END. It may stop after any field, and an older worker reads no further than the status.
struct end_header {
  std::uint64_t endpoint;
  wire::status status;  ///< Not ok: the endpoint has no counterpart.
  std::uint8_t torn;    ///< Not 0: the last write broke off.
};

struct put_header {
  std::uint64_t address;
  std::uint64_t endpoint;
  std::uint32_t memory_type;
};

struct get_header {
  std::uint64_t address;
  std::uint64_t size;
  std::uint64_t endpoint;
  std::uint64_t request;
  std::uint32_t memory_type;
};

struct atomic_header {
  std::uint64_t address;
  std::uint64_t endpoint;
  std::uint64_t request;  ///< 0: nothing is fetched.
  std::uint8_t width;
  atomic_op op;
};

struct fault_header {
  std::uint64_t endpoint;
  std::uint64_t request;  ///< 0: it stands for the CMPL of a put or a posted atomic.
};

#pragma pack(pop)

static_assert(sizeof(sync_first_header) == 40 && sizeof(sized_ack_header) == 17 && sizeof(rts_header) == 41 &&
              sizeof(rtr_header) == 40 && sizeof(empty_key) == 9 && sizeof(put_header) == 20 &&
              sizeof(get_header) == 36 && sizeof(atomic_header) == 26);

using impl::bytes_of;

/// A peer sent what the protocol does not allow. The dispatcher catches it and fails that peer.
class violation : public std::exception {
 public:
  explicit violation(const char* fault) noexcept : fault_(fault) {}
  [[nodiscard]] const char* what() const noexcept override { return fault_; }

 private:
  const char* fault_;
};

[[noreturn, gnu::cold, gnu::noinline]] inline void reject(const char* fault) { throw violation(fault); }

inline void require(bool condition, const char* fault) {
  if (!condition) [[unlikely]]
    reject(fault);
}

/// Takes a frame apart from both ends. Fields are copied out, so a peer cannot change one after its check.
class reader {
 public:
  explicit reader(const_bytes body) noexcept : rest_(body) {}

  template <plain_record T>
  UCXX_TRIVIAL T take() {
    return load<T>(take(sizeof(T)));
  }
  template <plain_record T>
  UCXX_TRIVIAL T take_back() {
    return load<T>(take_back(sizeof(T)));
  }

  const_bytes take(std::size_t size) {
    require(size <= rest_.size(), too_short);
    return impl::replace(rest_, rest_.subspan(size)).first(size);
  }
  const_bytes take_back(std::size_t size) {
    require(size <= rest_.size(), too_short);
    return impl::replace(rest_, rest_.first(rest_.size() - size)).last(size);
  }

  [[nodiscard]] UCXX_TRIVIAL const_bytes rest() const noexcept { return rest_; }

 private:
  static constexpr const char* too_short = "a frame is shorter than its header";

  const_bytes rest_;
};

}  // namespace ucxx::impl::wire
