// The state of one operation in flight.
#pragma once

#include <cstddef>
#include <cstdint>
#include <system_error>

#include <ucxx/base/error.hpp>
#include <ucxx/base/far_copy.hpp>
#include <ucxx/base/inlining.hpp>
#include <ucxx/base/list.hpp>
#include <ucxx/base/pool.hpp>
#include <ucxx/base/timer_heap.hpp>
#include <ucxx/proto/types.hpp>
#include <ucxx/transport/types.hpp>

namespace ucxx::impl {

class engine;
struct endpoint_state;
struct operation;

/// What is to become of an operation after its protocol has taken it as far as it can.
enum class step : std::uint8_t {
  finished,  ///< Its last frame is out: end it.
  awaiting,  ///< The peer moves next.
  blocked,   ///< Call again later.
  handled,   ///< The protocol has ended it or put it elsewhere.
};

using advance_function = step (*)(engine&, operation&);

/// Those up to `atomic` are outgoing: a flush waits for them.
enum class op_kind : std::uint8_t {
  tag_send,
  tag_send_sync,
  am_send,
  write,
  end_stream,
  put,
  get,
  atomic,
  read,
  flush,
  receive,
  internal,
};

/// Which frames may name an operation. One that names it in any other phase is a violation.
enum class phase : std::uint8_t {
  unstarted,       ///< Nothing has been sent or matched, so it can be canceled without asking.
  moving,          ///< Under way, and no frame may name it.
  awaiting_ack,    ///< SYNC_ACK.
  offered,         ///< RTR, SPLIT or ATS.
  fetching,        ///< ATP or DATA, for the sender's pieces of a shared copy.
  awaiting_data,   ///< DATA or ATP.
  awaiting_reply,  ///< GET_REP, ATOMIC_REP or RMA_FAULT.
  ended,
};

/// A user's object that an operation keeps alive: a moved container, a packer or an unpacker.
class attachment {
 public:
  virtual std::error_code pack(std::size_t /*offset*/, mutable_bytes /*out*/) noexcept { return {}; }
  virtual std::error_code unpack(std::size_t /*offset*/, const_bytes /*in*/) noexcept { return {}; }
  virtual std::error_code finish() noexcept { return {}; }
  /// True if the buffer is still in use. It then ends the operation again, later.
  virtual bool delays_end() noexcept { return false; }
  virtual void dispose(pool& memory) noexcept = 0;

 protected:
  ~attachment() = default;
};

/// The user's code, waiting its turn. It runs only where the user has called `progress` or `wait`.
class task : public list_node {
 public:
  /// Either one frees the task.
  virtual void run(engine& owner) = 0;
  virtual void drop(engine& owner) noexcept = 0;

 protected:
  ~task() = default;
};

struct callback : task {
  std::error_code error;
  completion result;

 protected:
  ~callback() = default;
};

/// An entry in `operations::deadlines`: an operation's `extras`, or else an `alarm`.
struct deadline_entry : timer {
  operation* timed = nullptr;
};

/// For a service that has something to do at a certain time. It must be stopped before it is destroyed.
struct alarm : deadline_entry {
  /// Called in a poll, once the alarm has stopped.
  void (*ring)(engine&, alarm&) noexcept = nullptr;
};

/// What few operations need. Keeping it apart lets a million plain sends wait in 100 MB.
struct extras : deadline_entry {
  static constexpr std::size_t trailer_room = 32;

  callback* on_end = nullptr;
  attachment* object = nullptr;
  attachment* pinned = nullptr;  ///< The registration of its buffer.
  std::error_code cause;         ///< The packer's or unpacker's own error.
  mutable_bytes user_header;     ///< Of an active message, followed by `trailer_room` spare bytes.
  mutable_bytes staging;
  std::uint64_t staged_offset = 0;
  std::size_t staged_size = 0;
  bool overdue = false;
  bool on_device = false;
};

/// Its list node places it in the one queue where it waits, so that losing a peer finds it.
struct operation : list_node {
  enum class holder : std::uint8_t { request, nobody, hook };
  /// A tagged receive that one frame fills is spared most of an operation's life. These are its short cuts.
  enum class shortcut : std::uint8_t {
    none,
    reusable,    ///< It is plain, and as new but for the fields that every such receive sets.
    own_layout,  ///< It is a layout_receive, whose layout is not attached.
  };

  /// The next step of a send. For an operation held by a hook, what to call when it ends.
  advance_function advance = nullptr;
  /// Null for a receive from anyone, until it matches. After the end it may dangle.
  endpoint_state* endpoint = nullptr;
  std::uint64_t offset = 0;  ///< Bytes moved so far. A user's protocol and a flush count other things in it.
  std::uint64_t word = 0;    ///< The tag, the head of an active message, or a remote address.
  std::uint64_t remote = 0;  ///< The id by which the peer knows the transfer; after the end, the peer's id.
  std::uint64_t id = 0;      ///< The id by which frames name it here; 0 until one needs to.
  extras* extra = nullptr;
  std::uint32_t epoch = 0;  ///< How many flushes its endpoint had begun before it.
  errc status = success;    ///< May be set before the end, to discard data that is still to come.
  errc cancel_reason = success;
  op_kind kind = op_kind::internal;
  impl::phase phase = phase::unstarted;
  holder held_by = holder::request;
  std::uint8_t footprint = 0;  ///< Its bytes in the pool; 0 in the caller's storage.
  bool packed = false;         ///< Its bytes pass through `extra->object`, not `data`.
  bool fast_completion = false;
  bool multi_send = false;    ///< It is one of a burst, by a hint or by the look of it.
  bool acknowledged = false;  ///< A synchronous send has been matched.
  bool in_flight = false;     ///< It counts in its endpoint's `accesses_in_flight`.
  shortcut takes = shortcut::none;
  std::byte* data = nullptr;
  std::uint64_t size = 0;

  [[nodiscard]] UCXX_TRIVIAL bool ended() const noexcept { return phase == phase::ended; }
  [[nodiscard]] UCXX_TRIVIAL bool is_outgoing() const noexcept { return kind <= op_kind::atomic; }
  [[nodiscard]] bool is_unmatched_receive() const noexcept {
    return (kind == op_kind::receive || kind == op_kind::read) && phase == phase::unstarted;
  }
  /// Whether a request holds it and nothing is attached, so that ending it takes no tidying of those.
  [[nodiscard]] bool is_plain() const noexcept { return extra == nullptr && held_by == holder::request; }
  [[nodiscard]] UCXX_TRIVIAL bool is_on_device() const noexcept { return packed && extra->on_device; }
  /// Whether neither a request nor a callback will hear of its end.
  [[nodiscard]] bool is_unobserved() const noexcept {
    return held_by == holder::nobody && (extra == nullptr || extra->on_end == nullptr);
  }
  /// Whether it keeps its endpoint's state alive.
  [[nodiscard]] UCXX_TRIVIAL bool uses_endpoint() const noexcept { return kind <= op_kind::flush; }

  /// For a request that gives it up before it has ended.
  void let_go() noexcept {
    held_by = holder::nobody;
    spoil();
  }
  void spoil() noexcept {
    if (takes == shortcut::reusable) takes = shortcut::none;
  }

  [[nodiscard]] const_bytes user_header() const noexcept {
    if (extra == nullptr || extra->user_header.empty()) return {};
    return extra->user_header.first(extra->user_header.size() - extras::trailer_room);
  }

  /// Puts received bytes where they belong. The caller has checked the range.
  void store(std::uint64_t at, const_bytes bytes, copy_function copy = nullptr) noexcept {
    if (status != success) [[unlikely]]
      return;
    if (!packed) [[likely]]
      return copy != nullptr ? copy(data + at, bytes.data(), bytes.size())
                             : copy_bytes(data + at, bytes.data(), bytes.size());
    if (!bytes.empty()) note(extra->object->unpack(at, bytes));
  }

  /// Takes the outcome of a packer's or an unpacker's call.
  void note(std::error_code outcome) noexcept {
    if (!outcome || status != success) return;
    status = errc::pack_failed;
    extra->cause = outcome;
  }
};

static_assert(sizeof(operation) <= 104, "docs/limits.md promises this");

}  // namespace ucxx::impl
