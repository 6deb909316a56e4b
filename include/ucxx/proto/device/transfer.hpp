// One operation's device buffer: the wait for its stream, and an end that waits for its copies.
#pragma once

#include <algorithm>
#include <new>
#include <system_error>

#include <ucxx/proto/device/pipeline.hpp>

namespace ucxx::impl {

/// Nothing here blocks on the user's stream, and no queue of the worker's is ever made to wait for that
/// stream: a copy is started only once an event has shown that it may be.
class device_transfer final : public attachment, public list_node {
 public:
  using continuation = void (*)(device_transfer&);

  device_transfer(device_context& context, operation& owner, std::byte* start,
                  const device_allocation& within) noexcept
      : shared(context), op(owner), data(start), allocation(within), copies_(context, start, within.device) {}

  static device_transfer& of(const operation& op) noexcept {
    return static_cast<device_transfer&>(*op.extra->object);
  }

  device_context& shared;
  operation& op;
  std::byte* data;
  device_allocation allocation;
  far_buffer far_end;  ///< For a direct copy.

  void follow(void* stream) noexcept {
    guarded([&] { gate_ = copier().mark(allocation.device, stream); });
  }

  /// Whether the work that was on the user's stream is done, or has failed.
  bool is_ready() noexcept {
    guarded([&] { shared.has_passed(gate_); });
    return !gate_;
  }

  /// Calls `next` once the stream's work and all copies are done; at once if that is known already. It is not
  /// called if the operation ends first. If something fails, the operation's status says so.
  void when_idle(continuation next) noexcept {
    next_ = next;
    gate_ || is_busy() ? activate() : go_on();
  }

  /// A poll's visit, for which it has been taken off the list. True if it has become idle.
  bool advance() noexcept {
    if (!is_ready() || !pump()) {
      activate();
      return false;
    }
    if (next_ != nullptr) go_on();
    return true;
  }

  /// Up to `limit` bytes from `op.offset` on, if they have arrived. It keeps the next chunks on their way.
  const_bytes piece(std::size_t limit) noexcept {
    const_bytes arrived;
    if (!is_ready() || op.status != success) return arrived;
    guarded([&] { arrived = copies_.read(op.offset, op.size); });
    return arrived.first(std::min(limit, arrived.size()));
  }

  [[nodiscard]] bool waits_for_stream() const noexcept { return static_cast<bool>(gate_); }

  /// Starts one copy of the whole buffer, to or from `far_end`.
  void copy_directly(bool outwards) noexcept {
    guarded([&] { copies_.copy_directly(far_end.data(), op.size, outwards); });
  }

  /// The bytes come in order, so their offset is known.
  std::error_code unpack(std::size_t /*offset*/, const_bytes in) noexcept override {
    if (!is_ready()) {
      guarded([&] { copies_.keep(in); });
    } else if (op.status == success) {
      guarded([&] { copies_.write(in); });
    }
    activate();
    return {};
  }

  bool delays_end() noexcept override {
    // A read that ends early still reports what it got.
    if (op.status != success && op.kind != op_kind::read) copies_.drop_backlog();
    next_ = end_at_last;
    if (is_busy() && is_ready()) pump();
    if (is_busy() && impatience_ != success) {
      if (op.status == success) op.status = impatience_;
      abandon();
    }
    if (!is_busy()) return false;
    op.phase = phase::moving;
    ++op.endpoint->users;  // Its peer may be lost meanwhile, and must not be forgotten.
    ++shared.draining;
    draining_ = true;
    activate();
    return true;
  }

  [[nodiscard]] bool is_draining() const noexcept { return draining_; }

  /// From now on its end waits only for the copies that have started. True if that has ended it.
  bool hurry(errc reason) noexcept {
    impatience_ = reason;
    if (!draining_) return false;
    end_at_last(*this);
    return true;
  }

  void dispose(pool& memory) noexcept override {
    unlink();
    if (gate_) copier().recycle(gate_);
    memory.destroy(*this);
  }

 private:
  [[nodiscard]] device_copier& copier() const noexcept { return shared.copier(); }

  [[nodiscard]] bool is_busy() const noexcept { return copies_.is_busy(); }

  void activate() noexcept {
    if (!linked()) shared.active.push_back(*this);
    shared.worker.ops.bell.stir();
  }

  /// The transfer may be gone afterwards.
  void go_on() noexcept {
    engine& worker = shared.worker;
    peer& with = op.endpoint->remote;
    try {
      impl::replace(next_, nullptr)(*this);
    } catch (const std::exception&) {
      worker.peers.fail_for_exception(with);
    }
  }

  static void end_at_last(device_transfer& self) noexcept {
    self.draining_ = false;
    --self.shared.draining;
    --self.op.endpoint->users;
    self.shared.worker.ops.end(self.op);
  }

  /// True if nothing is left.
  bool pump() noexcept {
    guarded([&] { copies_.pump(next_ == nullptr); });
    return !is_busy();
  }

  void abandon() noexcept {
    copies_.abandon();
    if (gate_) copier().recycle(impl::replace(gate_, device_event{}));
  }

  template <std::invocable Action>
  void guarded(Action action) noexcept {
    try {
      action();
    } catch (const std::system_error& error) {
      fail(error.code());
    } catch (const std::exception&) {
      fail(errc::out_of_resources);
    }
  }

  [[gnu::cold]] void fail(std::error_code cause) noexcept {
    // A read that has ended early would otherwise claim bytes that never reached its buffer.
    if (op.kind == op_kind::read && op.status != errc::pack_failed) op.status = success;
    op.note(cause);
    abandon();
  }

  device_event gate_;
  continuation next_ = nullptr;
  device_pipeline copies_;
  errc impatience_ = success;
  bool draining_ = false;
};

/// Throws errc::invalid_argument or errc::out_of_range.
inline device_allocation locate_buffer(device_copier& copier, const device_extent& buffer) {
  const device_allocation found = copier.locate(buffer.data);
  if (found.device < 0 || buffer.on_host)
    raise(errc::invalid_argument, "the span is not one of device memory");
  // A buffer of another kind may well span several ranges that were mapped side by side.
  if (found.exportable && buffer.size > found.size - (number_of(buffer.data) - found.base))
    raise(errc::out_of_range, "the span runs past the end of its allocation");
  return found;
}

/// The operation must have its extras.
inline device_transfer& attach_transfer(device_context& shared, operation& op, std::byte* data,
                                        const device_allocation& within) {
  auto& transfer = shared.worker.memory.create<device_transfer>(shared, op, data, within);
  op.extra->object = &transfer;
  op.extra->on_device = op.packed = true;
  return transfer;
}

/// What a step answers when its piece is empty. The user's stream may take any time, so that wait is made
/// outside the peer's queue.
inline step await_device(device_transfer& transfer) noexcept {
  transfer.shared.awaited = true;
  if (!transfer.waits_for_stream()) return step::blocked;
  transfer.when_idle([](device_transfer& ready) { ready.shared.worker.out.submit(ready.op); });
  return step::awaiting;
}

}  // namespace ucxx::impl
