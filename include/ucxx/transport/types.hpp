// What a worker and its transports say to each other.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <stdexcept>
#include <string_view>

#include <ucxx/address/attributes.hpp>
#include <ucxx/base/copy.hpp>
#include <ucxx/base/optional.hpp>
#include <ucxx/base/separate_loads.hpp>
#include <ucxx/base/vector.hpp>

namespace ucxx::inline v1 {

using const_bytes = std::span<const std::byte>;
using mutable_bytes = std::span<std::byte>;

/// One message on a connection. The receiver gets its three parts as one run of bytes.
struct frame {
  std::uint8_t id = 0;
  const_bytes header{};
  const_bytes payload{};
  const_bytes trailer{};
  /// An operation of the application's stays pending until it has left, so it may wait for the next poll.
  bool awaited = false;
  /// The next fragment of its message is likely to follow at once, so even a frame that is `done` may wait
  /// for that one or for the next poll.
  bool continued = false;
  /// The peer can do without it, so `confirm` need not wait for it.
  bool dispensable = false;

  [[nodiscard]] std::size_t size() const noexcept { return header.size() + payload.size() + trailer.size(); }

  UCXX_FAST_PATH void copy_to(std::byte* out) const noexcept {
    impl::copy_header(out, header);
    impl::copy_bytes(out + header.size(), payload.data(), payload.size());
    if (!trailer.empty())
      impl::copy_bytes(out + header.size() + payload.size(), trailer.data(), trailer.size());
  }
};

/// In every case the transport is finished with the frame's bytes when `send` returns.
enum class send_result : std::uint8_t {
  done,    ///< It will arrive even if this process makes no further call.
  posted,  ///< Accepted but held back. transport_events::flushed follows.
  retry,   ///< No room now. Nothing was taken.
  failed,  ///< The connection is broken.
};

/// The base of every transport's connection type.
struct connection_base {
  void* owner = nullptr;  ///< The worker's own bookkeeping. A transport leaves it alone.
  /// Set by `accepted` if the worker has no memory for it. The transport then drops it, or offers it again
  /// later.
  bool unserved = false;
  /// Set by a transport that can offer a frame again. If the worker has no memory for one, `received` then
  /// sets `refused` and returns false. The transport clears that, and tries again within milliseconds.
  bool repeats = false;
  bool refused = false;
  bool stock = false;    ///< Set by a transport: the far end is stock UCX.
  bool starved = false;  ///< Set by a transport: it is lost because this process ran out of memory.
  /// Set by a transport whose frames stay ahead of its direct copies even when both sides stream at once.
  bool favours_frames = false;
  /// Set by a transport, on a peer's first connection, while that peer's long frames bypass the caches.
  bool brings_uncached = false;
  /// Likewise, while the peer's processor shares no cache with this one.
  bool is_far = false;

  // Set by a transport with several rails, before `connect` returns or `accepted` is called.
  bool auxiliary = false;           ///< As its dialer asked, at both ends.
  std::uint8_t own_interface = 0;   ///< Its index in `interfaces()`.
  std::uint8_t peer_interface = 0;  ///< The same at the peer.

  /// Set by an offloading transport: the peer's processor can see a write that has completed.
  bool needs_no_confirm = false;
  /// Set by an offloading transport: the peer has closed it, and has said so through the same adapter. That
  /// adapter has thus outlived the writes that it has acknowledged, and they need no `confirm`.
  bool peer_said_goodbye = false;
};

/// Where the rest of a frame belongs. It means something only to the worker.
struct frame_cursor {
  std::uint8_t id = 0;
  std::uint64_t owner = 0;
  std::uint64_t address = 0;
  std::uint64_t left = 0;
};

/// Takes a long frame piece by piece, from a transport that reads a stream of bytes.
class frame_sink {
 public:
  /// `start` is at least 64 bytes of a body of `size`. Without a cursor, the frame must be delivered whole.
  virtual std::optional<frame_cursor> begin(connection_base& connection, std::uint8_t id, const_bytes start,
                                            std::size_t size) noexcept = 0;
  /// Where the next bytes are to end up, if they can be read straight there. Good until the next event.
  virtual mutable_bytes room(connection_base& connection, frame_cursor at) noexcept = 0;
  /// The next bytes, which may lie in the room already.
  virtual void append(connection_base& connection, frame_cursor& at, const_bytes bytes) noexcept = 0;
  /// While std::bad_alloc is being handled, which the transport has met over a frame. It may set `refused`.
  virtual void refuse(connection_base& connection) noexcept = 0;
  /// False while the worker has no room for a peer that cannot be told so.
  virtual bool wants_more(connection_base& connection) noexcept = 0;

 protected:
  ~frame_sink() = default;
};

/// Consecutive frames of one id and one size, whose bodies lie `stride` bytes apart.
struct frame_run {
  std::uint8_t id = 0;
  const_bytes first;
  std::size_t stride = 0;
  std::uint32_t count = 0;  ///< The worker lowers it to how many it has taken, from the front.

  [[nodiscard]] const_bytes body(std::uint32_t index) const noexcept {
    return {first.data() + index * stride, first.size()};
  }
};

/// How a transport reports to its worker. Only `progress` and `service` may call these.
class transport_events {
 public:
  /// A worker that quoted our token has connected. This precedes the connection's frames.
  virtual void accepted(connection_base& connection, worker_id from) noexcept = 0;

  /// The bytes are borrowed for the call, during which the worker may send on any connection.
  /// A result of false is a hint to return to the application now.
  virtual bool received(connection_base& connection, std::uint8_t id, const_bytes body) noexcept = 0;

  /// Every frame that `send` answered with `posted` has now left.
  virtual void flushed(connection_base& connection) noexcept = 0;

  /// The worker goes on calling `progress` until that falls quiet, and then closes the connection.
  virtual void lost(connection_base& connection, std::string_view reason) noexcept = 0;
  /// A short cut for the frames that follow one that was just `received`. Those that it leaves must still go
  /// there. The result means the same.
  virtual bool received_run(connection_base& /*connection*/, frame_run& run) noexcept {
    run.count = 0;
    return true;
  }
  /// For a buffering_transport: what had been sent when `confirm` last said no has reached the peer's host.
  virtual void confirmed(connection_base& /*connection*/) noexcept {}
  /// For a connection to stock UCX: the endpoint that sent on it has closed, and all that it sent has come.
  virtual void parted(connection_base& /*connection*/) noexcept {}
  /// For an offloading_transport: the oldest `count` accesses of the connection have completed.
  virtual void accessed(connection_base& /*connection*/, std::size_t /*count*/) noexcept {}
  /// In place of `lost`: the peer's adapter has refused the oldest access for its key or its range, and has
  /// performed none of the later ones. The connection is good only for `close`.
  virtual void denied(connection_base& /*connection*/) noexcept {}
  /// From each `service`, while a caller cannot be taken for lack of resources. It may be a peer that has
  /// just been lost, with its last messages.
  virtual void caller_waits() noexcept {}
  /// Never null for a buffering_transport.
  virtual frame_sink* sink() noexcept { return nullptr; }

 protected:
  ~transport_events() = default;
};

/// Whether a peer's flush must read from this worker's RDMA port to be sure that its writes are in memory.
enum class flush_read : std::uint8_t {
  automatic,  ///< Unless the adapter is Soft-RoCE, which acknowledges only what the processor has copied.
  always,
  never,  ///< A flush may end while the writes are still on their way from the adapter to memory.
};

/// What a transport is built from. The views last only for the constructor.
struct transport_context {
  worker_id id{};
  admission_token token{};
  std::uint32_t segment_size = 0;  ///< 0 leaves it to the transport.
  bool cross_process_copy = true;
  std::string_view net_devices = "all";
  std::uint32_t network_segment_size = 0;  ///< As `segment_size`, for a transport between hosts.
  std::chrono::nanoseconds keepalive_timeout = std::chrono::seconds(30);
  bool ucx_peers = false;
  // For an RDMA port.
  std::optional<unsigned> gid_index = impl::none<unsigned>;  ///< Empty leaves it to the transport.
  unsigned paths = 1;
  ucxx::flush_read flush_read = ucxx::flush_read::automatic;
};

/// One way in to a worker, as its address lists it.
struct interface_address {
  interface_attributes attributes{};
  const_bytes device{};
  const_bytes address{};
  double shared_bandwidth = 0;  ///< Adds to the bandwidth, divided among the processes of this host.
  unsigned paths = 1;           ///< How many connections to one peer it takes to use all of that.
};

/// The far end of a connection to be made. The views last only for the call.
struct remote_interface : interface_address {
  worker_id id{};
  admission_token token{};
  bool stock = false;  ///< It is stock UCX, and has no token.
  /// For `connect`: all the peer's interfaces of this transport, in case this one proves dead.
  std::span<const interface_address> siblings{};
  std::size_t index = 0;  ///< Which of the peer's interfaces of this transport it is.
  std::size_t from = 0;   ///< The one of our `interfaces()` that is to reach it.
  unsigned path = 0;      ///< Below that one's `paths`.
  /// A further connection beside the one that carries the order of messages. It must use just this pair of
  /// interfaces, and never be merged with another. Only asked of a multirail_transport.
  bool auxiliary = false;
};

/// What a client and a listener say to each other before they are connected.
struct call_message {
  std::int8_t status = 0;
  impl::vector<std::byte> data;
};

/// Nobody listens there, or whoever did has hung up. Calling again may help.
class call_failed : public std::runtime_error {
 public:
  using runtime_error::runtime_error;
};

/// Where a stock client or server is to find this worker. The views last as long as the call.
struct stock_meeting {
  interface_address interface{};
  const_bytes endpoint{};
};

/// What one read or write of the peer's memory costs.
struct copy_attributes {
  double overhead = 0;   ///< Seconds a call.
  double bandwidth = 0;  ///< Bytes per second.

  friend constexpr bool operator==(const copy_attributes&, const copy_attributes&) = default;
};

/// How a transport fares as a worker's endpoints grow in number.
struct scaling_limits {
  std::size_t max_endpoints = SIZE_MAX;
};

/// Each end of a connection allots claim words from a set of its own.
enum class claim_set : std::uint8_t { ours, theirs };

}  // namespace ucxx::inline v1

namespace ucxx::impl {

/// A copy for a path that needs the frame in memory, so that the other paths can keep theirs in registers.
UCXX_FAST_PATH inline frame copy_fieldwise(const frame& out) noexcept {
  const auto& [id, header, payload, trailer, awaited, continued, dispensable] = out;
  return {id,
          {header.data(), header.size()},
          {payload.data(), payload.size()},
          {trailer.data(), trailer.size()},
          awaited,
          continued,
          dispensable};
}

/// The same for one that may only just have been written. Its sizes are then no constants to the compiler.
UCXX_FAST_PATH inline frame load_separately(const frame& out) noexcept {
  const auto& [id, header, payload, trailer, awaited, continued, dispensable] = out;
  return {id,
          load_separately(header),
          load_separately(payload),
          load_separately(trailer),
          awaited,
          continued,
          dispensable};
}

}  // namespace ucxx::impl
