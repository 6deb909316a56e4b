// The keys of device regions, and the puts and gets that are one copy on the device.
#pragma once

#include <memory>
#include <utility>

#include <ucxx/proto/core/engine_ref.hpp>
#include <ucxx/proto/device/target.hpp>
#include <ucxx/proto/rma/key.hpp>

namespace ucxx::impl {

#pragma pack(push, 1)

/// A worker that knows nothing of device memory reads only `common`, and makes its accesses in frames.
struct device_key {
  region_key common;
  wire::device_ticket ticket;
  /// Of an empty shared block that the owner revokes with the region. A mapping of device memory has no
  /// stamp of its own, and its allocation may well outlive the region.
  std::uint64_t stamp_nonce = 0;
  std::int64_t stamp_file = 0;
  std::uint16_t checksum = 0;
};

#pragma pack(pop)

class exposed_device_memory final : public device_exposure {
 public:
  exposed_device_memory(device_context& shared, device_rma_target& target, mutable_bytes memory,
                        const device_allocation& within)
      : engine_(shared.worker), target_(target) {
    key_.ticket = shared.mappings.ticket_for(within, memory.data());
    if (key_.ticket.size != 0) stamp_ = shared_block(0);
    key_.stamp_nonce = stamp_.name().nonce;
    key_.stamp_file = stamp_.name().file;
    key_.common.owner = static_cast<std::uint64_t>(engine_->id);
    key_.common.size = memory.size();
    key_.common.base = target.expose(memory, within);
    key_.checksum = crc16(wire::bytes_of(key_).first(sizeof key_ - sizeof key_.checksum));
  }
  exposed_device_memory(const exposed_device_memory&) = delete;
  exposed_device_memory& operator=(const exposed_device_memory&) = delete;
  ~exposed_device_memory() override {
    if (key_.stamp_nonce != 0 && engine_->is_in_own_process()) stamp_.revoke();
    target_.withdraw(key_.common.base);
  }

  [[nodiscard]] const_bytes key() const noexcept override { return wire::bytes_of(key_); }
  [[nodiscard]] std::uint64_t base() const noexcept override { return key_.common.base; }

 private:
  engine_ref engine_;
  device_rma_target& target_;
  shared_block stamp_;
  device_key key_;
};

class mapped_device_memory final : public device_window {
 public:
  mapped_device_memory(far_buffer mapped, int for_device) noexcept
      : memory(std::move(mapped)), device_(for_device) {}

  /// Empty if the region cannot be mapped. The key's checksum has been verified.
  static owned<device_window> open(device_mappings& mappings, peer& owner, const_bytes key_bytes) {
    if (!mappings.can_share_with(owner) || key_bytes.size() < sizeof(device_key)) return {};
    const auto key = wire::reader(key_bytes).take<device_key>();
    if (key.ticket.size == 0) return {};
    auto stamp = std::make_shared<const shared_block>(
        owner.lane.transport->map(*owner.lane.connection, {key.stamp_nonce, key.stamp_file}));
    const int device = mappings.sharer->current_device();
    if (!stamp->alive() || device < 0) return {};
    far_buffer mapped;
    try {
      mapped = mappings.map(owner, key.ticket, key.common.size, device);
    } catch (const wire::violation& fault) {
      raise(errc::invalid_key, fault.what());
    }
    if (!mapped) return {};
    mapped.stamp = std::move(stamp);
    return owned<device_window>(new mapped_device_memory(std::move(mapped), device));
  }

  [[nodiscard]] std::byte* pointer_for_kernels() const noexcept override {
    return memory.mapping->start != nullptr && memory.mapping->device == device_ ? memory.data() : nullptr;
  }

  far_buffer memory;

 private:
  int device_;
};

namespace device_access {

/// Ends the access if not. It is asked again after the copy, which may have met memory that its owner had
/// taken back.
inline bool is_sound(device_transfer& access) noexcept {
  if (access.op.status == success && !access.far_end.stamp->alive()) access.op.status = errc::invalid_key;
  if (access.op.status == success) return true;
  access.shared.worker.ops.end(access.op);
  return false;
}

inline void conclude(device_transfer& access) {
  if (!is_sound(access)) return;
  operation& op = access.op;
  op.offset = op.size;
  // A put's own step now has only its signal left to send, if it has one.
  op.kind == op_kind::put ? access.shared.worker.out.submit(op) : access.shared.worker.ops.end(op);
}

inline void begin(device_transfer& access) {
  if (!is_sound(access)) return;
  access.copy_directly(access.op.kind == op_kind::put);
  access.when_idle(conclude);
}

}  // namespace device_access

}  // namespace ucxx::impl
