// The points at which an adapter can take over from frames. proto/offload/ has what happens there, and is
// compiled only into programs whose stack has an offloading_transport.
#pragma once

#include <cstdint>
#include <string>

#include <ucxx/proto/core/peer.hpp>
#include <ucxx/proto/wire.hpp>

namespace ucxx::impl {

struct access_operation;
struct adapter_key;
struct atomic_request;
struct remote_buffer;

struct region_gates {
  gate data;
  gate atomics;
};

class offloader {
 public:
  /// Whether its buffer lies in a region.
  [[nodiscard]] virtual bool covers(const operation& op) const noexcept = 0;

  /// For an RTS: registers the buffer if the receiver is likely to read it.
  virtual remote_buffer offer(operation& send) = 0;
  /// For an RTR. It describes nothing if the buffer cannot be registered.
  virtual remote_buffer open_for_writing(operation& receive) noexcept = 0;
  /// Reads the far end for a receive, or writes it for a send. False if the data must go in frames.
  virtual bool move(operation& op, const remote_buffer& far_end) = 0;

  /// Registers a region, which is not empty. If that throws, `withdraw` undoes the part that was done.
  virtual adapter_key expose(std::uint64_t base, mutable_bytes memory) = 0;
  virtual void withdraw(std::uint64_t base) noexcept = 0;
  virtual region_gates attach(endpoint_state& through, const adapter_key& key) = 0;

  /// Takes over what is left of an access, if its gate is open.
  virtual bool start(access_operation& op) noexcept = 0;
  /// Takes a short put without an operation, if it can post that at once. The gate is open.
  virtual bool put_now(endpoint_state& endpoint, const gate& through, std::uint64_t address,
                       const_bytes data) noexcept = 0;
  /// Makes the writes that are done or queued visible, and then flags the endpoint. If it is doing so for
  /// earlier ones, it must be called again after that.
  virtual void make_visible(endpoint_state& endpoint) noexcept = 0;
  [[nodiscard]] virtual bool has_atomics() const noexcept = 0;
  /// Carries out and answers an atomic on the region at `base`, unless such atomics are the processor's.
  virtual bool relay_atomic(peer& from, const wire::atomic_header& header, const atomic_request& request,
                            std::uint64_t base) = 0;

  [[nodiscard]] virtual std::string describe() const = 0;
  virtual std::string describe(peer& remote) = 0;

 protected:
  ~offloader() = default;
};

}  // namespace ucxx::impl
