// The points at which stock UCX must be treated differently. Only a worker with ucx_peers has a dialect.
#pragma once

#include <cstdint>

#include <ucxx/address/worker_address.hpp>
#include <ucxx/proto/core/peer.hpp>

namespace ucxx::impl {

class dialect {
 public:
  /// The longest frame that stock UCX takes by default. It does not announce its limit.
  static constexpr std::size_t max_frame = 65536;

  /// The minor release that a v2 address claims. Stock UCX sends newer ones frames that ucxx does not know.
  static constexpr unsigned release = 16;

  enum class verdict : std::uint8_t { send, wait, drop };

  /// The record of the stock worker with that address, or of the one that dialed under that name.
  virtual peer& recognise(const worker_address& remote) = 0;
  virtual peer& recognise(worker_id name) = 0;

  /// Whether the endpoints that this worker is the first to address are in UCX's error mode "peer".
  [[nodiscard]] virtual bool handles_errors() const noexcept = 0;

  /// Wires up an endpoint that a listener's handshake has made. `own` lasts only for the call.
  virtual void begin_session(endpoint_state& endpoint, const device_entry& own, bool handles_errors,
                             bool as_server) = 0;

  /// What to do with a frame for a stock peer.
  virtual verdict screen(endpoint_state& through, const frame& out) noexcept = 0;

  /// The endpoint through which to answer a stock peer that has named none.
  virtual endpoint_state& for_replies(endpoint_state& implicit) noexcept = 0;

  /// The stock endpoint that sent on that link has closed.
  virtual void parted(link& over) noexcept = 0;

  /// Whether the loss of that link means only that, and not the loss of its peer.
  [[nodiscard]] virtual bool can_spare(const link& over) const noexcept = 0;

 protected:
  ~dialect() = default;
};

}  // namespace ucxx::impl
