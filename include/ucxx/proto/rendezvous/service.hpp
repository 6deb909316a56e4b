// The frames of a rendezvous, and the receiver's choice of scheme.
#pragma once

#include <bit>

#include <ucxx/base/array.hpp>
#include <ucxx/proto/copy_choice.hpp>
#include <ucxx/proto/rendezvous/sender.hpp>
#include <ucxx/proto/rendezvous/transfer.hpp>
#include <ucxx/proto/withdraw.hpp>

namespace ucxx::impl {

/// Whoever matches offers of one kind.
class offer_listener {
 public:
  virtual void offered(peer& from, const wire::rts_header& header, const offer& message,
                       const_bytes user_header) = 0;
  /// Drops the message and answers its sender, unless it has been matched.
  virtual void withdrawn(peer& from, const wire::cancel_header& header) = 0;

 protected:
  ~offer_listener() = default;
};

class rendezvous_service final : public service {
 public:
  static constexpr service_slot slot = service_slot::rendezvous;

  explicit rendezvous_service(engine& owner) noexcept : engine_(owner) {
    owner.handle<&rendezvous_service::on_rts>(wire::rts);
    owner.handle<&rendezvous_service::on_cancel>(wire::cancel);
    owner.handle<&rendezvous_service::on_ats>(wire::ats);
    owner.handle<&rendezvous_service::on_rtr>(wire::rtr);
    owner.handle<&rendezvous_service::on_data>(wire::data);
    owner.handle<&rendezvous_service::on_atp>(wire::atp);
  }

  /// Set by the put scheme, in stacks that have it.
  void (*write_directly)(engine&, operation&, const remote_buffer&) = nullptr;
  /// Spreads split copies over the claim words.
  std::uint32_t splits_begun = 0;

  void listen(wire::offer_kind kind, offer_listener& listener) noexcept {
    listeners_[static_cast<std::size_t>(kind)] = &listener;
  }

  /// Fetches an offered message for a receive that has matched it.
  [[gnu::noinline]] void accept(receive_operation& op, const offer& message,
                                bool more_expected = false) noexcept {
    peer& from = op.endpoint->remote;
    if (from.failure != success) return engine_.ops.end(op, from.failure);
    op.remote = message.request;
    op.source_address = message.buffer.address;
    op.source_place = message.buffer.place;
    op.copy_failed = false;
    op.phase = phase::moving;
    op.multi_send |= more_expected || !from.waiting.empty();
    from.waiting.push_back(op);
    copy_choice::note_rendezvous(from, op);
    if (copy_choice::reading_slows_sender(engine_, op)) ++from.signs_of_work;  // See `patience_for`.
    if (op.status != success || op.size == 0) {
      ++engine_.counters.rendezvous_rtr;
      return release_sender(engine_, op);
    }
    if (op.is_on_device()) return engine_.devices->accept(op, message.buffer.address != 0);
    try {
      // A lone exchange, such as a halo's, is of bytes still in cache, and for those frames stay ahead.
      const bool both_ways = more_expected && from.path->link.can_claim &&
                             !from.lane.connection->favours_frames && engine_.ops.any_outgoing();
      selection_key key{.operation = op::rendezvous_receive,
                        .multi_send = op.multi_send,
                        .local = engine_.kind_of(op),
                        .remote = kind_of(from, message),
                        .both_ways = both_ways};
      if (key.remote == buffer_kind::shared && is_better_in_frames(from, op, message))
        key.local = key.remote = buffer_kind::contiguous;
      engine_.protocols.choose(*from.path, key, op.size)(engine_, op);
    } catch (const std::exception&) {
      engine_.peers.fail_for_exception(from);
    }
  }

  bool cancel(operation& op) noexcept override {
    if (op.phase == phase::offered) ask_to_withdraw(engine_, op);
    return op.phase == phase::offered;
  }

 private:
  static buffer_kind kind_of(peer& from, const offer& message) {
    if (message.buffer.is_keyed()) {
      if (!from.path->link.can_offload) return buffer_kind::packed;
      return message.buffer.keys().count != 0 ? buffer_kind::registered : buffer_kind::contiguous;
    }
    if (map_buffer(from, message.buffer.place, message.size) != nullptr) return buffer_kind::shared;
    return message.buffer.address != 0 ? buffer_kind::contiguous : buffer_kind::packed;
  }

  /// For a sender's buffer that is mapped. If it has just been written on another chiplet, frames bring it
  /// faster than this core can read it, unless the destination has left the caches.
  bool is_better_in_frames(peer& from, const operation& op, const offer& message) const {
    // In a shorter buffer, a look would find what was prefetched for its neighbour.
    constexpr std::uint64_t least_probed = 4 * probed_page::size;
    // Beyond this, a split copy overlaps better with the other messages.
    constexpr std::uint64_t max_in_burst = std::uint64_t{256} << 10;
    if (!from.lane.connection->is_far || op.packed || op.size < least_probed) return false;
    if (op.multi_send && op.size > max_in_burst) return false;
    // Only "messages or get" lets the receiver finish without the sender, as a mapped copy does.
    if (!from.path->link.can_copy || !from.path->link.can_claim ||
        engine_.protocols.settings().scheme != rendezvous_scheme::automatic)
      return false;
    // The sender may have released its block this very moment.
    const std::byte* const source = map_buffer(from, message.buffer.place, message.size);
    return source != nullptr && from.destinations.finds(op.data, op.size) &&
           !from.sources.finds(source, op.size);
  }

  /// The receive of a copy that the sender may have a share in, or null if the id is not that of one.
  [[nodiscard]] receive_operation* find_fetching(const peer& from, std::uint64_t id) const noexcept {
    operation* op = engine_.ops.find(id);
    const bool found = op != nullptr && op->phase == phase::fetching && &op->endpoint->remote == &from;
    return found ? static_cast<receive_operation*>(op) : nullptr;
  }

  offer_listener& listener_for(wire::offer_kind kind) {
    wire::require(static_cast<std::size_t>(kind) < listeners_.size(), "a rendezvous is of an unknown kind");
    return *listeners_[static_cast<std::size_t>(kind)];
  }

  void on_rts(peer& from, wire::reader body) {
    const auto header = body.take<wire::rts_header>();
    const bool active = header.kind == wire::offer_kind::active_message;
    const const_bytes user_header =
        body.take_back(active ? std::bit_cast<wire::am_head>(header.word).header_size : 0);
    const remote_buffer buffer =
        from.stock ? remote_buffer{header.endpoint} : buffer_description::read(header.address, body);
    listener_for(header.kind).offered(from, header, {header.request, header.size, buffer}, user_header);
  }

  void on_cancel(peer& from, wire::reader body) {
    const auto header = body.take<wire::cancel_header>();
    listener_for(header.kind).withdrawn(from, header);
  }

  void on_ats(peer& from, wire::reader body) {
    const auto header = body.take<wire::ack_header>();
    operation& op = engine_.ops.named(header.request, from, phase::offered);
    engine_.ops.end(op, take_answer(op, header.status));
  }

  void on_rtr(peer& from, wire::reader body) {
    const auto header = body.take<wire::rtr_header>();
    operation& op = engine_.ops.named(header.sender_request, from, phase::offered);
    // UCX 1.13 gives no size for a buffer that is not contiguous.
    wire::require(header.offset == 0 && (header.size == op.size || (from.stock && header.size == 0)),
                  "a receiver asks for part of a message");
    op.remote = header.receiver_request;
    op.phase = phase::moving;
    if (op.is_on_device()) return engine_.devices->invited(op, body.rest());
    const remote_buffer to = buffer_description::read(op.packed ? 0 : header.address, body);
    if (to.is_keyed() && from.path->link.can_offload && engine_.offload->move(op, to)) return;
    if (to.address == 0 || to.is_keyed() || write_directly == nullptr)
      return engine_.out.submit(op, send_data);
    write_directly(engine_, op, to);
  }

  void on_data(peer& from, wire::reader body) {
    const auto header = body.take<wire::fragment_header>();
    const const_bytes bytes = body.rest();
    if (receive_operation* shared = find_fetching(from, header.owner)) {
      wire::require(header.offset <= shared->size && bytes.size() <= shared->size - header.offset,
                    "data lies outside its message");
      ++from.signs_of_work;
      from.seems_away = false;
      copy_choice::store_rendezvous_fragment(engine_, from, *shared, header.offset, bytes);
      return account_copied(engine_, *shared, bytes.size(), true);
    }
    operation& op = engine_.ops.named(header.owner, from, phase::awaiting_data);
    wire::require(header.offset == op.offset && bytes.size() <= op.size - op.offset,
                  "data lies outside its message");
    copy_choice::store_rendezvous_fragment(engine_, from, op, op.offset, bytes);
    op.offset += bytes.size();
    if (op.offset == op.size) engine_.ops.end(op);
  }

  void on_atp(peer& from, wire::reader body) {
    const auto header = body.take<wire::sized_ack_header>();
    const bool written = header.status == wire::status::ok;
    if (receive_operation* shared = find_fetching(from, header.request))
      return account_copied(engine_, *shared, header.size, written);
    operation& op = engine_.ops.named(header.request, from, phase::awaiting_data);
    wire::require(header.size == op.size, "a sender wrote part of a message");
    wire::require(!written || static_cast<receive_operation&>(op).writable,
                  "a sender claims to have written a buffer that it was not offered");
    engine_.ops.end(op, written ? success : errc::pack_failed);
  }

  engine& engine_;
  array<offer_listener*, 2> listeners_{};
};

}  // namespace ucxx::impl
