// What a worker and its transports say to each other.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include <ucxx/address/attributes.hpp>
#include <ucxx/base/cpu.hpp>

namespace ucxx::inline v1 {

using const_bytes = std::span<const std::byte>;
using mutable_bytes = std::span<std::byte>;

/// One message on a connection. The receiver gets its three parts as one run of bytes.
struct frame {
  std::uint8_t id = 0;
  const_bytes header{};
  const_bytes payload{};
  const_bytes trailer{};

  [[nodiscard]] std::size_t size() const noexcept { return header.size() + payload.size() + trailer.size(); }

  UCXX_FAST_PATH void copy_to(std::byte* out) const noexcept {
    impl::copy_bytes(out, header.data(), header.size());
    impl::copy_bytes(out + header.size(), payload.data(), payload.size());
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

 protected:
  ~transport_events() = default;
};

/// What a transport is built from. The views last only for the constructor.
struct transport_context {
  worker_id id{};
  admission_token token{};
  std::uint32_t segment_size = 0;  ///< 0 leaves it to the transport.
  bool cross_process_copy = true;
  std::string_view net_devices = "all";
};

/// One way in to a worker, as its address lists it.
struct interface_address {
  interface_attributes attributes{};
  const_bytes device{};
  const_bytes address{};
  double shared_bandwidth = 0;  ///< Adds to the bandwidth, divided among the processes of this host.
};

/// The far end of a connection to be made. The views last only for the call.
struct remote_interface : interface_address {
  worker_id id{};
  admission_token token{};
};

/// What one read or write of the peer's memory costs.
struct copy_attributes {
  double overhead = 0;   ///< Seconds a call.
  double bandwidth = 0;  ///< Bytes per second.

  friend constexpr bool operator==(const copy_attributes&, const copy_attributes&) = default;
};

/// Each end of a connection allots claim words from a set of its own.
enum class claim_set : std::uint8_t { ours, theirs };

}  // namespace ucxx::inline v1
