// The points at which device memory must be treated differently. proto/device/ has what happens there, and is
// compiled only into programs that include a transport for such memory.
#pragma once

#include <cstdint>
#include <string>

#include <ucxx/base/owned.hpp>
#include <ucxx/proto/core/peer.hpp>
#include <ucxx/proto/wire.hpp>
#include <ucxx/transport/device_memory.hpp>

namespace ucxx::impl {

/// Regions of device memory have the addresses from here up.
inline constexpr std::uint64_t first_device_base = std::uint64_t{1} << 63;
/// The bases of host regions lie below it. Between the two are the addresses of buffers registered for a
/// transfer.
inline constexpr std::uint64_t first_buffer_address = std::uint64_t{1} << 62;

/// A region of this worker's device memory. Destroying it withdraws the region.
class device_exposure {
 public:
  virtual ~device_exposure() = default;
  [[nodiscard]] virtual const_bytes key() const noexcept = 0;
  [[nodiscard]] virtual std::uint64_t base() const noexcept = 0;
};

/// A peer's region of device memory that this process has mapped.
class device_window {
 public:
  virtual ~device_window() = default;
  [[nodiscard]] virtual std::byte* pointer_for_kernels() const noexcept = 0;
};

/// An operation on device memory is a packed one whose bytes come and go asynchronously.
class device_hooks {
 public:
  virtual void attach(operation& op, const device_extent& buffer) = 0;

  /// The first step of a tagged or an active message.
  virtual step start_message(operation& op) = 0;
  /// Up to `limit` of the next outgoing bytes. Empty if they have yet to arrive from the device.
  virtual const_bytes piece(operation& op, std::size_t limit) noexcept = 0;
  /// What a step answers after an empty piece.
  virtual step await_piece(operation& op) noexcept = 0;

  /// A receive has taken an offer, whose buffer is in host memory for certain if it has an address.
  virtual void accept(operation& op, bool has_address) noexcept = 0;
  /// A send has had its RTR, of which this is the rest.
  virtual void invited(operation& op, const_bytes rest) = 0;

  /// Sets up now what sending from that device memory to so many peers takes, as that may wait for a kernel
  /// that awaits the send.
  virtual void prepare_to_send(const void* source, std::size_t peers) = 0;
  /// Unmapping waits for such a kernel too. Pauses nest.
  virtual void pause_unmapping(bool paused) noexcept = 0;

  virtual owned<device_exposure> expose(const device_extent& buffer) = 0;
  /// Empty if the region can be reached only in frames.
  virtual owned<device_window> open(peer& owner, const_bytes key) = 0;
  virtual void aim(operation& access, const device_window& at, std::uint64_t offset) noexcept = 0;
  /// Takes over an access that has been aimed, and submits a put again for the sake of its signal.
  virtual bool access_directly(operation& access) noexcept = 0;

  /// The operation's end is to wait for no stream. True if that was all that held it up, and it has ended.
  virtual bool give_up(operation& op) noexcept = 0;
  /// Whether bytes that have been received are still on their way into the device.
  [[nodiscard]] virtual bool is_draining() const noexcept = 0;

  virtual std::string describe(peer& remote) = 0;

 protected:
  ~device_hooks() = default;
};

/// Defined in proto/device/equip.hpp.
template <device_transport T>
struct device_equipment;

}  // namespace ucxx::impl
