// What both sides of a rendezvous share: the offer, the answers to it, and how a buffer is described.
#pragma once

#include <bit>

#include <ucxx/base/inlining.hpp>
#include <ucxx/proto/receive.hpp>

namespace ucxx::impl {

/// How the other side may reach a buffer. An address of 0 means only through frames. So is every buffer of
/// stock UCX reached, and its address here is the id of the endpoint at which it was offered.
struct remote_buffer {
  std::uint64_t address = 0;
  wire::block_place place{};

  // For an adapter, the address has its top bit set, which no pointer has, and keys stand for the place.

  static constexpr std::uint64_t keyed_bit = std::uint64_t{1} << 63;

  static remote_buffer keyed(std::uint64_t address, const wire::key_set& keys) noexcept {
    return {address | keyed_bit, std::bit_cast<wire::block_place>(keys)};
  }
  [[nodiscard]] bool is_keyed() const noexcept { return (address & keyed_bit) != 0; }
  [[nodiscard]] std::uint64_t keyed_address() const noexcept { return address & ~keyed_bit; }
  [[nodiscard]] wire::key_set keys() const noexcept { return std::bit_cast<wire::key_set>(place); }
};

/// A message that waits at its sender.
struct offer {
  std::uint64_t request = 0;
  std::uint64_t size = 0;
  remote_buffer buffer;
};

/// Returns the outcome of a send.
inline errc take_answer(const operation& send, wire::status answer) noexcept {
  if (answer == wire::status::ok) return success;
  if (answer == wire::status::rejected) send.endpoint->remote.is_departing = true;
  if (answer == wire::status::invalid) return errc::invalid_argument;  // Stock UCX has no handler for it.
  if (answer != wire::status::canceled) return errc::peer_lost;
  return send.cancel_reason != success ? send.cancel_reason : errc::canceled;
}

/// The end of an RTS, RTR or SPLIT: nothing, a key, or a key and a place.
class buffer_description {
 public:
  /// Describes a buffer that only frames can reach.
  buffer_description() = default;

  explicit buffer_description(const remote_buffer& keyed) noexcept
      : wire_{{}, keyed.place}, size_(keyed.address != 0 ? sizeof wire_ : 0), address_(keyed.address) {}

  buffer_description(const engine& worker, const operation& op) noexcept {
    const link_attributes& link = op.endpoint->remote.path->link;
    if (link.can_map) wire_.place = worker.blocks.place_of(op);
    if (op.packed || op.size == 0 || (!link.can_copy && wire_.place.nonce == 0)) return;
    address_ = number_of(op.data);
    size_ = wire_.place.nonce != 0 ? sizeof wire_ : sizeof wire_.key;
  }

  [[nodiscard]] UCXX_TRIVIAL std::uint64_t address() const noexcept { return address_; }
  [[nodiscard]] UCXX_TRIVIAL const_bytes bytes() const noexcept { return wire::bytes_of(wire_).first(size_); }

  static remote_buffer read(std::uint64_t address, wire::reader body) {
    if (address == 0 || body.rest().size() < sizeof(layout)) return {address, {}};
    return {address, body.take<layout>().place};
  }

 private:
  struct layout {
    wire::empty_key key;
    wire::block_place place;
  };

  layout wire_{};
  std::size_t size_ = 0;
  std::uint64_t address_ = 0;
};

inline void answer(engine& worker, peer& to, wire::id id, std::uint64_t request, wire::status status,
                   std::uint64_t size) noexcept {
  worker.out.notify(to, id, wire::bytes_of(wire::sized_ack_header{request, status, size}));
}

/// Tells the sender that its buffer is free again, and ends the receive.
inline void release_sender(engine& worker, receive_operation& op) noexcept {
  answer(worker, op.endpoint->remote, wire::ats, op.remote, op.verdict(), op.size);
  worker.ops.end(op);
}

/// `description` says how the sender may write the buffer, if it is `writable`.
inline void send_rtr(engine& worker, receive_operation& op, std::uint64_t address, const_bytes description,
                     bool writable) {
  const wire::rtr_header header{op.remote, worker.ops.id_of(op), address, op.size, 0};
  op.writable = writable;
  op.offset = 0;
  op.phase = phase::awaiting_data;
  worker.out.notify(op.endpoint->remote, wire::rtr, wire::bytes_of(header), description);
}

/// The sender writes the buffer if it is described and within its reach, and else sends DATA.
inline step invite_data(engine& worker, operation& op, const buffer_description& buffer) {
  send_rtr(worker, static_cast<receive_operation&>(op), buffer.address(), buffer.bytes(),
           buffer.address() != 0);
  return step::awaiting;
}

/// Counts bytes of a direct copy, by either side, as dealt with. If any failed, all are asked for in frames.
inline void account_copied(engine& worker, receive_operation& op, std::uint64_t size, bool succeeded) {
  wire::require(size <= op.size - op.offset, "more bytes were copied than the message has");
  op.offset += size;
  op.copy_failed = op.copy_failed || !succeeded;
  if (op.offset < op.size) return;
  if (op.copy_failed) {
    invite_data(worker, op, {});
  } else {
    release_sender(worker, op);
  }
}

}  // namespace ucxx::impl
