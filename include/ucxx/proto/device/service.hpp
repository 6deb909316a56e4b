// Ties the protocols for device memory to the engine's hooks, and to the drivers of the stack.
#pragma once

#include <algorithm>
#include <optional>
#include <string>

#include <ucxx/proto/core/drive.hpp>
#include <ucxx/proto/device/messages.hpp>
#include <ucxx/proto/device/regions.hpp>

namespace ucxx::impl {

class device_service final : public service, device_hooks, frameless_driver::client {
 public:
  static constexpr service_slot slot = service_slot::devices;

  explicit device_service(engine& owner) : engine_(owner), shared_(owner) {}

  void adopt(device_copier& copier) noexcept {
    shared_.mappings.copier = &copier;
    copier.serve(this);
    engine_.devices = this;
    engine_.handle(wire::device_pull, device_message::on_pull);
    engine_.handle(wire::device_mapped, [](engine& worker, const link& from, wire::reader body) {
      of(worker).shared_.mappings.on_mapped(*from.remote, body);
    });
    engine_.handle(wire::device_freed, [](engine& worker, const link& from, wire::reader body) {
      of(worker).shared_.mappings.on_freed(*from.remote, body);
    });
  }

  void adopt(device_sharer& sharer) noexcept { shared_.mappings.sharer = &sharer; }

  /// One whose bytes are on their way into the device has ended as far as any other service knows.
  bool cancel(operation& op) noexcept override {
    return op.is_on_device() && device_transfer::of(op).is_draining();
  }

  void bury(peer& lost) noexcept override {
    if (target_) target_->settle();
    shared_.mappings.bury(lost);
  }

 private:
  /// No descriptor tells of a device's progress, so a sleep is cut into naps while anything waits for that.
  static constexpr duration nap = std::chrono::microseconds(100);

  static device_service& of(engine& worker) noexcept { return worker.use<device_service>(); }

  unsigned progress() noexcept override {
    shared_.awaited = false;
    shared_.unfinished = {};
    const bool stores = target_ && target_->has_unconfirmed();
    if (stores) target_->settle();
    unsigned count = stores ? 1 : 0;
    // A visit may end any of the others, or list its transfer again.
    list<device_transfer> due;
    while (!shared_.active.empty()) due.push_back(shared_.active.pop_front());
    while (!due.empty()) count += due.pop_front().advance() ? 1U : 0U;
    return count;
  }

  void housekeep() noexcept override { shared_.mappings.sweep_if_due(); }

  duration prepare_sleep() noexcept override {
    if (target_ && target_->has_unconfirmed()) return {};
    if (shared_.awaited || !shared_.active.empty()) return nap;
    const time_point sweep = shared_.mappings.next_sweep();
    return sweep == never ? forever : std::max<duration>(sweep - clock::now(), {});
  }

  void attach(operation& op, const device_extent& buffer) override {
    if (buffer.size == 0) return;
    device_allocation within;
    try {
      within = locate_buffer(shared_.copier(), buffer);
    } catch (const std::system_error& error) {
      op.status = static_cast<errc>(error.code().value());
      return;
    }
    device_transfer& transfer = attach_transfer(shared_, op, buffer.data, within);
    if (buffer.ordered) transfer.follow(buffer.stream);
  }

  step start_message(operation& op) override { return device_message::start(device_transfer::of(op)); }

  const_bytes piece(operation& op, std::size_t limit) noexcept override {
    return device_transfer::of(op).piece(limit);
  }

  step await_piece(operation& op) noexcept override { return await_device(device_transfer::of(op)); }

  void accept(operation& op, bool has_address) noexcept override {
    device_message::accept(device_transfer::of(op), has_address);
  }

  void invited(operation& op, const_bytes rest) override {
    device_message::invited(device_transfer::of(op), rest);
  }

  /// For the operation at the head of each peer's queue. Receives, and writes that wait for credit, take
  /// more.
  void prepare_to_send(const void* source, std::size_t peers) override {
    const int device = shared_.copier().locate(source).device;
    shared_.copier().open_queues(device);
    shared_.pinned.reserve(shared_.copier(), device, peers * device_pipeline::depth);
  }

  void pause_unmapping(bool paused) noexcept override {
    paused ? ++shared_.mappings.pauses : --shared_.mappings.pauses;
  }

  owned<device_exposure> expose(const device_extent& buffer) override {
    const device_allocation within =
        buffer.size != 0 ? locate_buffer(shared_.copier(), buffer) : device_allocation{};
    if (buffer.size != 0 && buffer.ordered) await_stream(within.device, buffer.stream);
    return owned<device_exposure>(
        new exposed_device_memory(shared_, need_target(), {buffer.data, buffer.size}, within));
  }

  /// Whoever has the key may copy at once, without this worker's knowledge.
  void await_stream(int device, void* stream) {
    device_copier& copier = shared_.copier();
    const device_event done = copier.mark(device, stream);
    if (!done) return;
    try {
      drive<callbacks::hold>(engine_, [&] {
        shared_.awaited = true;
        return copier.has_passed(done);
      });
    } catch (...) {
      copier.recycle(done);
      throw;
    }
    copier.recycle(done);
  }

  device_rma_target& need_target() {
    if (target_) return *target_;
    target_.emplace(shared_);
    engine_.handle<&device_service::on_put>(wire::put);
    engine_.handle<&device_service::on_get>(wire::get_request);
    engine_.handle<&device_service::on_atomic>(wire::atomic_request);
    return *target_;
  }

  void on_put(peer& from, wire::reader body) { target_->on_put(from, body); }
  void on_get(peer& from, wire::reader body) {
    target_->on_get(from, body,
                    [](engine& worker, operation& op) { return of(worker).target_->send_reply(op); });
  }
  void on_atomic(peer& from, wire::reader body) { target_->on_atomic(from, body); }

  owned<device_window> open(peer& owner, const_bytes key) override {
    return mapped_device_memory::open(shared_.mappings, owner, key);
  }

  void aim(operation& access, const device_window& at, std::uint64_t offset) noexcept override {
    far_buffer& far_end = device_transfer::of(access).far_end;
    far_end = static_cast<const mapped_device_memory&>(at).memory;
    far_end.offset += offset;
  }

  bool access_directly(operation& access) noexcept override {
    device_transfer& transfer = device_transfer::of(access);
    if (!transfer.far_end) return false;
    access.unlink();
    access.endpoint->remote.waiting.push_back(access);
    transfer.when_idle([](device_transfer& ready) {
      ready.op.phase = phase::moving;
      device_access::begin(ready);
    });
    return true;
  }

  bool give_up(operation& op) noexcept override { return device_transfer::of(op).hurry(errc::timed_out); }

  [[nodiscard]] bool is_draining() const noexcept override {
    return shared_.draining != 0 || (target_ && target_->has_unconfirmed());
  }

  /// Every peer has been buried, so all that is left is draining.
  void shut_down() noexcept override {
    while (!shared_.active.empty()) shared_.active.pop_front().hurry(errc::closed);
    shared_.mappings.shut_down();
    engine_.devices = nullptr;
  }

  std::string describe(peer& remote) override { return device_message::describe(shared_, remote); }

  engine& engine_;
  device_context shared_;
  std::optional<device_rma_target> target_;
};

}  // namespace ucxx::impl
