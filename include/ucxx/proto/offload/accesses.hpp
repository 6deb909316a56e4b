// A put, a get or an atomic operation that the adapter carries out, one job after another.
#pragma once

#include <ucxx/proto/offload/queues.hpp>
#include <ucxx/proto/offload/registry.hpp>
#include <ucxx/proto/rma/access.hpp>

namespace ucxx::impl {

/// Whatever it cannot do goes on in frames.
class offloaded_accesses {
 public:
  offloaded_accesses(engine& owner, adapter& through, registry& memory, access_queues& queues) noexcept
      : engine_(owner), adapter_(through), memory_(memory), queues_(queues) {}

  bool start(access_operation& op) noexcept {
    const gate& through = op.has_data_left() || op.awaits_visibility ? op.gates.data : op.gates.atomics;
    if (!through.open || (op.has_data_left() && op.packed)) return false;
    try {
      access_queue& queue = queues_.of_channel(*op.endpoint, through);
      if (queue.barred) return false;
      queue.push(next_job(op));
      if (op.kind == op_kind::put && op.has_data_left()) note_write(*op.endpoint, through, queue);
    } catch (const std::exception& error) {
      // In a frame, its signal could overtake its data.
      if (op.awaits_visibility) {
        engine_.ops.end(op, errc::out_of_resources);
        return true;
      }
      memory_.note_failure(error);
      return false;
    }
    op.unlink();
    op.endpoint->remote.waiting.push_back(op);
    return true;
  }

  bool put_now(endpoint_state& endpoint, const gate& through, std::uint64_t address,
               const_bytes data) noexcept {
    if (data.size() > std::min(short_put::max_size, adapter_.max_staged)) return false;
    try {
      access_queue& queue = queues_.of_channel(endpoint, through);
      // What has completed is freed only by a poll.
      if (!engine_.out.allows(data.size()) || !queue.put_now(endpoint, {address, through.key}, data))
        return false;
      note_write(endpoint, through, queue);
      return true;
    } catch (const std::bad_alloc&) {
      return false;
    }
  }

  void make_visible(endpoint_state& endpoint) noexcept {
    if (endpoint.remote.failure != success || impl::replace(endpoint.confirming, true)) return;
    try {
      operation& op = engine_.ops.create_internal(endpoint.remote, on_visible);
      op.held_by = operation::holder::hook;
      op.endpoint = &endpoint;
      endpoint.has_fresh_write = false;
      ++endpoint.users;
      endpoint.remote.waiting.push_back(op);
      queues_.of_channel(endpoint, endpoint.written_through).push({{}, &op, {}, on_read_back});
    } catch (const std::exception&) {
      engine_.peers.fail_for_exception(endpoint.remote);
    }
  }

 private:
  using kind = remote_access::kind;

  /// Copying this much costs no more than looking for a region.
  static constexpr std::size_t always_copied = 1024;

  static void note_write(endpoint_state& endpoint, const gate& through, const access_queue& queue) noexcept {
    endpoint.written_through = through;
    if (!queue.needs_no_confirm()) endpoint.has_fresh_write = true;
  }

  /// For a read or an atomic that is done. It has done the work of a `confirm` if it followed the writes.
  /// The owner may be gone by the time of the flush, which could then make none of its own.
  static void note_read(endpoint_state& endpoint, const gate& through) noexcept {
    if (through.joins_same_as(endpoint.written_through)) endpoint.writes_visible = endpoint.writes_done;
  }

  static void on_read_back(engine& worker, const job& ended, job::outcome result) noexcept {
    endpoint_state& endpoint = *ended.op->endpoint;
    // With no channel, there is nothing to be learnt by waiting, and no flush can vouch for those writes.
    if (result != job::outcome::done && endpoint.writes_visible != endpoint.writes_done)
      endpoint.note_fault(errc::unreachable);
    worker.ops.end(*ended.op);
  }

  static step on_visible(engine& worker, operation& op) noexcept {
    endpoint_state& endpoint = *op.endpoint;
    // An endpoint's writes share one queue, whose jobs end in order: those that are done were ahead of this.
    if (op.status == success) endpoint.writes_visible = endpoint.writes_done;
    endpoint.confirming = false;
    --endpoint.users;
    worker.ops.flag(endpoint);
    return step::handled;
  }

  job next_job(access_operation& op) {
    if (op.has_data_left()) return {{}, &op, data_access(op), on_data};
    if (op.awaits_visibility) return {{}, &op, {}, on_data_visible};
    return {{}, &op, atomic_access(op), on_atomic};
  }

  remote_access data_access(access_operation& op) {
    const bool reads = op.kind == op_kind::get;
    remote_access access{
        reads ? kind::read : kind::write, {op.data, op.size}, {}, {op.word, op.gates.data.key}};
    if (op.size > always_copied) access.registered = find_registered(op);
    return access;
  }

  /// Without one, the bytes are copied.
  [[gnu::noinline]] std::optional<keyed_address> find_registered(access_operation& op) {
    if (memory_.region_around(op) == nullptr && is_better_copied(op)) return std::nullopt;
    pinned_memory& pinned =
        memory_.for_buffer(op, op.kind == op_kind::get ? memory_rights::destination : memory_rights::source);
    return keyed_address{pinned.address_of(op.data), pinned.at(op.gates.data.own_interface).local_key};
  }

  [[nodiscard]] bool is_better_copied(const operation& op) const noexcept {
    const registration_cost& registering = op.endpoint->remote.path->link.registering;
    const auto bytes = static_cast<double>(op.size);
    const double copying = bytes / engine_.protocols.settings().copy_bandwidth;
    return op.size <= adapter_.max_staged || (op.size <= bounce_area::max_loan &&
                                              copying < registering.overhead + bytes * registering.per_byte);
  }

  /// An adapter can only add, and compare and swap. The rest swap in what they make of the last value seen.
  static remote_access atomic_access(access_operation& op) noexcept {
    remote_access access{.what = kind::compare_swap,
                         .local = {reinterpret_cast<std::byte*>(&op.seen), sizeof op.seen},
                         .remote = {op.atomic_address, op.gates.atomics.key},
                         .operand = op.atomic.operand,
                         .expected = op.atomic.expected};
    if (op.atomic.op == wire::atomic_op::add) {
      access.what = kind::fetch_add;
    } else if (op.atomic.op != wire::atomic_op::compare_swap) {
      access.operand = access.expected = op.seen;
      apply_atomic(access.operand, op.atomic);
    }
    return access;
  }

  static void go_on(engine& worker, access_operation& op) noexcept {
    if (!worker.offload->start(op)) op.emulate(worker, op);
  }

  /// Whether the job was performed. If not, its operation has been dealt with.
  static bool check(engine& worker, access_operation& op, job::outcome result) noexcept {
    if (result == job::outcome::denied) worker.ops.end(op, errc::invalid_key);
    if (result == job::outcome::returned) op.emulate(worker, op);
    return result == job::outcome::done;
  }

  static void on_data(engine& worker, const job& ended, job::outcome result) noexcept {
    auto& op = static_cast<access_operation&>(*ended.op);
    if (!check(worker, op, result)) return;
    op.offset = op.size;
    if (op.kind == op_kind::get) note_read(*op.endpoint, op.gates.data);
    if (op.kind == op_kind::put && !ended.needs_no_confirm) ++op.endpoint->writes_done;
    if (op.atomic.width == 0) return worker.ops.end(op);
    op.awaits_visibility = !ended.needs_no_confirm && !op.gates.atomics.joins_same_as(op.gates.data);
    go_on(worker, op);
  }

  static void on_data_visible(engine& worker, const job& ended, job::outcome result) noexcept {
    auto& op = static_cast<access_operation&>(*ended.op);
    op.awaits_visibility = false;
    if (!check(worker, op, result)) return;
    note_read(*op.endpoint, op.gates.data);
    go_on(worker, op);
  }

  static void on_atomic(engine& worker, const job& ended, job::outcome result) noexcept {
    auto& op = static_cast<access_operation&>(*ended.op);
    if (!check(worker, op, result)) return;
    note_read(*op.endpoint, op.gates.atomics);
    const bool is_native =
        op.atomic.op == wire::atomic_op::add || op.atomic.op == wire::atomic_op::compare_swap;
    if (!is_native && op.seen != ended.access.expected) return go_on(worker, op);
    if (op.kind == op_kind::atomic) op.store(0, wire::bytes_of(op.seen).first(op.size));
    worker.ops.end(op);
  }

  engine& engine_;
  adapter& adapter_;
  registry& memory_;
  access_queues& queues_;
};

}  // namespace ucxx::impl
