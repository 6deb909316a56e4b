// Tagged messages that came before their receive: keeping them, and handing them over when it comes.
#pragma once

#include <ucxx/base/address_ranges.hpp>
#include <ucxx/base/concepts.hpp>
#include <ucxx/base/inlining.hpp>
#include <ucxx/proto/assembly.hpp>
#include <ucxx/proto/budget.hpp>
#include <ucxx/proto/match/unexpected.hpp>
#include <ucxx/proto/rendezvous/service.hpp>

namespace ucxx::impl {

class unexpected_store {
 public:
  explicit unexpected_store(engine& owner) noexcept : engine_(owner), budget_(owner.use<budget>()) {}

  [[nodiscard]] UCXX_TRIVIAL bool empty() const noexcept { return queue_.empty(); }

  [[gnu::noinline]] void keep(peer& from, std::uint64_t tag, std::uint64_t request, const_bytes data) {
    unexpected_message& message = keep_buffer(from, tag, request, data.size());
    copy_bytes(static_cast<std::byte*>(message.storage), data.data(), data.size());
  }

  /// Returns the operation that its fragments go to.
  operation& keep_first(peer& from, const wire::first_header& header, std::uint64_t request) {
    unexpected_message& message = keep_buffer(from, header.tag, request, header.total);
    return or_forget(message, [&]() -> operation& {
      operation& filling = assembly::begin_buffered(engine_, from, header.message,
                                                    {static_cast<std::byte*>(message.storage), message.size},
                                                    &message, on_filled);
      filling.multi_send = queue_.size() > 1;
      message.kind = partial;
      message.address = number_of(&filling);
      return filling;
    });
  }

  void keep_offer(peer& from, std::uint64_t tag, const offer& made) {
    unexpected_message& message = push(from, tag);
    message.kind = offered;
    message.size = made.size;
    message.request = made.request;
    message.address = made.buffer.address;
    if (made.buffer.place.nonce != 0)
      or_forget(message,
                [&] { message.storage = &engine_.memory.create<wire::block_place>(made.buffer.place); });
  }

  [[nodiscard]] const unexpected_message* peek(const match_pattern& pattern) noexcept {
    return queue_.find(pattern);
  }

  /// Takes the oldest match out of the queue. It must then be delivered or discarded.
  unexpected_message* take(const match_pattern& pattern) noexcept {
    unexpected_message* found = queue_.find(pattern);
    if (found == nullptr) return nullptr;
    __builtin_prefetch(found->storage);  // In a long queue, this miss then overlaps those of the removal.
    queue_.remove(*found);
    return found;
  }

  [[gnu::noinline]] void deliver(unexpected_message& message, receive_operation& op) noexcept {
    peer& from = source_of(message);
    op.match(from, message.tag, message.size);
    if (message.kind == offered) {
      const auto* place = static_cast<const wire::block_place*>(message.storage);
      engine_.use<rendezvous_service>().accept(
          op, {message.request,
               message.size,
               {message.address, place != nullptr ? *place : wire::block_place{}}});
      return release(message);
    }
    acknowledge(engine_, op, message.request);
    const auto* bytes = static_cast<const std::byte*>(message.storage);
    if (message.kind == partial) {
      // The fragments still to come go straight to the receive.
      operation& filling = filling_of(message);
      op.store(0, {bytes, filling.offset});
      op.offset = filling.offset;
      assembly::begin(from, op, filling.remote);
      abandon(filling);
    } else {
      if (message.kind == whole) op.store(0, {bytes, message.size});
      engine_.ops.end(op, message.kind == whole ? success : static_cast<errc>(message.address));
    }
    release(message);
  }

  [[gnu::noinline]] void discard(unexpected_message& message, errc reason) noexcept {
    engine_.disown_if_forked();
    try {
      deliver(message, make_sink(engine_, source_of(message), reason));
    } catch (const std::exception&) {
      engine_.peers.fail_for_exception(source_of(message));
      if (message.kind == partial) abandon(filling_of(message));
      release(message);
    }
  }

  void withdraw(peer& from, std::uint64_t tag, std::uint64_t request) noexcept {
    unexpected_message* message = request != 0 ? queue_.find_request(tag, &from, request) : nullptr;
    if (message == nullptr || message->kind == partial) return;
    if (message->kind == offered) {
      answer(engine_, from, wire::ats, request, wire::status::canceled, message->size);
    } else {
      engine_.out.notify(from, wire::sync_ack,
                         wire::bytes_of(wire::ack_header{request, wire::status::canceled}));
    }
    queue_.remove(*message);
    release(*message);
  }

  [[nodiscard]] static peer& source_of(const unexpected_message& message) noexcept {
    return *static_cast<peer*>(message.source);
  }

  [[nodiscard]] static completion summary_of(const unexpected_message& message) noexcept {
    return {tag{message.tag}, message.size, source_of(message).id};
  }

 private:
  /// What a message's `kind` says of its other fields.
  enum kind : std::uint8_t {
    whole,    ///< `storage` holds its bytes.
    partial,  ///< `storage` is being filled by the operation at `address`.
    broken,   ///< The rest will never come, for the reason in `address`.
    offered,  ///< It is at `address` in its sender. `storage` is null, or its place in a shared block.
  };

  static operation& filling_of(const unexpected_message& message) noexcept {
    return *reinterpret_cast<operation*>(message.address);  // NOLINT(performance-no-int-to-ptr)
  }

  static void set_broken(unexpected_message& message, errc reason) noexcept {
    message.kind = broken;
    message.address = static_cast<std::uint64_t>(reason);
  }

  static step on_filled(engine& /*worker*/, operation& filling) noexcept {
    auto& message = assembly::owner_of<unexpected_message>(filling);
    message.kind = whole;
    if (filling.status != success) set_broken(message, filling.status);
    return step::handled;
  }

  void abandon(operation& filling) noexcept {
    filling.held_by = operation::holder::nobody;
    engine_.ops.end(filling);
  }

  /// If the rest of keeping a message throws, no trace of it is left, so that it can come again.
  template <callable Rest>
  std::invoke_result_t<Rest> or_forget(unexpected_message& message, Rest rest) {
    try {
      return rest();
    } catch (...) {
      queue_.remove(message);
      release(message);
      throw;
    }
  }

  unexpected_message& push(peer& from, std::uint64_t tag) {
    unexpected_message& message = queue_.push(tag, &from);
    ++from.messages_kept;
    return message;
  }

  unexpected_message& keep_buffer(peer& from, std::uint64_t tag, std::uint64_t request, std::size_t size) {
    std::byte* buffer = budget_.acquire(from, size);
    try {
      unexpected_message& message = push(from, tag);
      message.size = size;
      message.request = request;
      message.storage = buffer;
      return message;
    } catch (...) {
      budget_.release(buffer, size);
      throw;
    }
  }

  void release(unexpected_message& message) noexcept {
    if (message.kind != offered) {
      budget_.release(message.storage, message.size);
    } else if (message.storage != nullptr) {
      engine_.memory.release(message.storage, sizeof(wire::block_place));
    }
    --source_of(message).messages_kept;
    queue_.release(message);
  }

  engine& engine_;
  budget& budget_;
  unexpected_queue queue_;
};

}  // namespace ucxx::impl
