// The side that accesses a region: in place where that is mapped, and in frames elsewhere.
#pragma once

#include <atomic>

#include <ucxx/proto/core/post.hpp>
#include <ucxx/proto/core/staging.hpp>
#include <ucxx/proto/rma/answers.hpp>
#include <ucxx/proto/rma/remote_memory.hpp>

namespace ucxx::impl {

/// One put, get or atomic operation. A put may be followed by `atomic` at `signal_offset`.
struct access {
  op_kind kind = op_kind::put;
  std::uint64_t offset = 0;
  atomic_request atomic{};  ///< Its width is 0 if there is none.
  std::uint64_t signal_offset = 0;
};

class rma_initiator final : public service {
 public:
  static constexpr service_slot slot = service_slot::rma_initiator;
  static constexpr bool reviews = true;

  explicit rma_initiator(engine& owner) noexcept : engine_(owner) { rma_answers::install(owner); }

  /// For an atomic operation, `local` is where the old value goes, or is empty.
  [[gnu::noinline, gnu::flatten]] operation* post(const remote_memory& region, const access& wanted,
                                                  const payload& local, const options& chosen) noexcept {
    const link& lane = region.endpoint->remote.lane;
    if (lane.connection != nullptr && region.block.bytes().empty())
      lane.transport->expect_send(*lane.connection);
    auto* op = make_operation<access_operation>(engine_, wanted.kind, local, chosen);
    if (!admit(engine_, op, *region.endpoint)) return op;
    const bool atomic_only = wanted.kind == op_kind::atomic;
    const std::uint64_t atomic_offset = atomic_only ? wanted.offset : wanted.signal_offset;
    op->word = region.base + wanted.offset;
    op->atomic = {load_separately(wanted.atomic.op), load_separately(wanted.atomic.width),
                  load_separately(wanted.atomic.operand), load_separately(wanted.atomic.expected)};
    op->atomic_address = region.base + atomic_offset;
    op->adapter_atomic = region.needs_adapter(op->atomic.width);
    op->gates = {region.gates.data, op->adapter_atomic ? region.gates.atomics : gate()};

    errc trouble = atomic_only ? success : region.check(wanted.offset, op->size);
    if (trouble == success && op->atomic.width != 0)
      trouble = region.check_atomic(atomic_offset, op->atomic.width);
    if (trouble == success && !region.block.bytes().empty() && !region.block.alive())
      trouble = errc::invalid_key;

    if (op->is_on_device() && region.window.get() != nullptr)
      engine_.devices->aim(*op, *region.window.get(), wanted.offset);

    if (trouble != success || (op->size == 0 && op->atomic.width == 0)) {
      engine_.ops.end(*op, trouble);
    } else if (std::byte* memory = op->is_on_device() ? nullptr : region.in_place()) {
      perform(*op, memory + wanted.offset);
      conclude(*op, region.is_still_there());
    } else if (!region.endpoint->fenced.empty()) {
      if (!op->is_on_device()) op->place = {region.name.nonce, region.name.file, wanted.offset};
      region.endpoint->fenced.push_back(*op);
    } else {
      start(*op);
    }
    return op;
  }

  // Short paths. These two make no operation, and false leaves the access to `post`.

  [[gnu::noinline, gnu::flatten]] static bool put_now(engine& worker, const remote_memory& region,
                                                      std::uint64_t offset, const_bytes data) noexcept {
    if (data.empty() || region.check(offset, data.size()) != success) return false;
    if (region.gates.data.open && region.can_send_now())
      return worker.offload->put_now(*region.endpoint, region.gates.data, region.base + offset, data);
    if (!region.takes_short_store(data.size())) return false;
    const wire::put_header header{region.base + offset, region.endpoint->remote_id, 0};
    return store_now(worker, *region.endpoint, {wire::put, wire::bytes_of(header), data, {}, true});
  }

  [[gnu::noinline, gnu::flatten]] static bool post_atomic_now(engine& worker, const remote_memory& region,
                                                              std::uint64_t offset,
                                                              const atomic_request& atomic) noexcept {
    if (must_fetch(atomic) || !region.takes_short_store(atomic.width) ||
        region.check_atomic(offset, atomic.width) != success)
      return false;
    const wire::atomic_header header{region.base + offset, region.endpoint->remote_id, 0, atomic.width,
                                     atomic.op};
    return store_now(worker, *region.endpoint,
                     {wire::atomic_request,
                      wire::bytes_of(header),
                      wire::bytes_of(atomic.operand).first(atomic.width),
                      {},
                      true});
  }

  /// For a get whose request can go at once. Null leaves it to `post`.
  [[gnu::noinline, gnu::flatten]] static operation* get_now(engine& worker, const remote_memory& region,
                                                            std::uint64_t offset,
                                                            mutable_bytes buffer) noexcept {
    endpoint_state& endpoint = *region.endpoint;
    if (buffer.empty() || region.check(offset, buffer.size()) != success || region.gates.data.open ||
        !region.can_send_now() || endpoint.remote.stock || worker.closed)
      return nullptr;
    // No access_operation, as nothing is left for an adapter or a fence to decide.
    operation* op = make_operation(worker, op_kind::get, payload::of(buffer), {});
    if (op == nullptr || ask_now(worker, *op, endpoint, region.base + offset)) return op;
    worker.ops.end(*op);
    worker.ops.release(*op);
    return nullptr;
  }

  /// Carries out in frames what is left of an access.
  static void emulate(engine& worker, access_operation& op) noexcept {
    op.advance = op.kind == op_kind::put ? send_put : send_atomic;
    if (op.kind == op_kind::get) op.advance = send_get;
    if (op.is_on_device() && worker.devices->access_directly(op)) return;
    worker.out.submit(op);
  }

  /// Later accesses through the endpoint take effect after the earlier ones.
  static void fence(engine& worker, endpoint_state& endpoint) noexcept {
    // For the region's owner and its other users: accesses made in place before the fence precede those
    // after.
    std::atomic_thread_fence(std::memory_order_seq_cst);
    if (endpoint.remote.failure != success || (endpoint.fenced.empty() && is_quiet(endpoint))) return;
    try {
      endpoint.fenced.push_back(worker.ops.create_internal(endpoint.remote, nullptr));
      if (endpoint.writes_visible != endpoint.writes_done) worker.ops.flag(endpoint);
    } catch (const std::exception&) {
      worker.peers.fail_for_exception(endpoint.remote);
    }
  }

  void review(endpoint_state& endpoint) noexcept override {
    while (!endpoint.fenced.empty()) {
      operation& next = endpoint.fenced.front();
      if (next.kind != op_kind::internal) {
        resume(static_cast<access_operation&>(next));
      } else if (is_quiet(endpoint)) {
        engine_.ops.end(next);
      } else {
        if (endpoint.accesses_in_flight == 0 && endpoint.writes_visible != endpoint.writes_done)
          engine_.offload->make_visible(endpoint);
        break;
      }
    }
  }

  void bury(peer& lost) noexcept override {
    for (endpoint_state& endpoint : lost.endpoints) {
      while (!endpoint.fenced.empty()) engine_.ops.end(endpoint.fenced.front(), lost.failure);
    }
  }

 private:
  /// UCX has swaps only as fetching operations, so their answer is awaited even if it is not wanted.
  static bool must_fetch(const atomic_request& atomic) noexcept { return atomic.op >= wire::atomic_op::swap; }

  static bool store_now(engine& worker, endpoint_state& endpoint, const frame& out) noexcept {
    if (endpoint.remote.stock || !worker.out.send_now(endpoint.remote, out)) return false;
    ++endpoint.stores_sent;
    return true;
  }

  static bool ask_now(engine& worker, operation& op, endpoint_state& endpoint,
                      std::uint64_t address) noexcept {
    try {
      const wire::get_header header{address, op.size, endpoint.remote_id, worker.ops.id_of(op), 0};
      if (!worker.out.send_now(endpoint.remote, {wire::get_request, wire::bytes_of(header), {}, {}, true}))
        return false;
    } catch (const std::bad_alloc&) {
      return false;
    }
    op.phase = phase::awaiting_reply;
    op.in_flight = true;
    ++endpoint.accesses_in_flight;
    worker.ops.bind(op, endpoint);
    worker.out.apply_step(op, step::awaiting);
    worker.ops.bell.stir();
    return true;
  }

  static bool is_quiet(const endpoint_state& endpoint) noexcept {
    return endpoint.accesses_in_flight == 0 && endpoint.stores_confirmed == endpoint.stores_sent &&
           endpoint.writes_visible == endpoint.writes_done;
  }

  static void perform(access_operation& op, std::byte* memory) noexcept {
    // At -O1, GCC may reject a call through a pointer to a function that must be inlined.
    constexpr auto copy = [](std::byte* to, const std::byte* from, std::size_t size) noexcept {
      copy_shared(to, from, size);
    };
    if (op.kind == op_kind::get) op.store(0, {memory, op.size}, copy);
    if (op.kind == op_kind::put && !op.packed) copy_shared(memory, op.data, op.size);
    if (op.kind == op_kind::put && op.packed && op.size != 0)
      op.note(op.extra->object->pack(0, {memory, op.size}));
    op.offset = op.size;
    if (op.kind == op_kind::put) op.phase = phase::moving;  // Its signal may wait, but not be canceled.
    if (op.atomic.width != 0 && !op.adapter_atomic && op.status == success) {
      const std::uint64_t old =
          apply_atomic(memory + static_cast<std::ptrdiff_t>(op.atomic_address - op.word), op.atomic);
      if (op.kind == op_kind::atomic) op.store(0, wire::bytes_of(old).first(op.size));
    }
  }

  /// After `perform`, which leaves an adapter its atomic operations.
  void conclude(access_operation& op, bool is_still_there) noexcept {
    if (op.adapter_atomic && op.status == success) return start(op);
    // The owner may be asleep in a wait for this signal.
    const link& lane = op.endpoint->remote.lane;
    if (op.kind == op_kind::put && op.atomic.width != 0 && lane.connection != nullptr)
      lane.transport->rouse(*lane.connection);
    engine_.ops.end(op, op.kind == op_kind::put || is_still_there ? success : errc::invalid_key);
  }

  /// For an access that a fence has held back. Its remote_region may be gone, so it uses the peer's mapping.
  void resume(access_operation& op) noexcept {
    const auto mapped = [&]() noexcept -> std::byte* {
      try {
        return op.endpoint->remote.connected() ? map_buffer(op.endpoint->remote, op.place, 0) : nullptr;
      } catch (const std::exception&) {
        return nullptr;  // It can still go in frames.
      }
    };
    std::byte* const memory = mapped();
    if (memory == nullptr) return start(op);
    perform(op, memory);
    // For the fences and flushes that were posted behind it, and as in `is_still_there`.
    std::atomic_thread_fence(std::memory_order_seq_cst);
    conclude(op, mapped() != nullptr);
  }

  void start(access_operation& op) noexcept {
    op.in_flight = true;
    ++op.endpoint->accesses_in_flight;
    op.emulate = emulate;
    if (engine_.offload == nullptr || !engine_.offload->start(op)) emulate(engine_, op);
  }

  static step send_put(engine& worker, operation& op) {
    endpoint_state& endpoint = *op.endpoint;
    const step outcome = send_pieces(worker, op, {direct_fragment_size(worker, op)}, [&](const_bytes data) {
      const wire::put_header header{op.word + op.offset, endpoint.remote_id, 0};
      if (!worker.out.send(op, {wire::put, wire::bytes_of(header), data})) return false;
      ++endpoint.stores_sent;
      return true;
    });
    if (outcome != step::finished) return outcome;
    const bool signals = static_cast<access_operation&>(op).atomic.width != 0 && op.status == success;
    return signals ? send_atomic(worker, op) : step::finished;
  }

  [[gnu::flatten]] static step send_get(engine& worker, operation& op) {
    const wire::get_header header{op.word, op.size, op.endpoint->remote_id, worker.ops.id_of(op), 0};
    if (!worker.out.send(op, {wire::get_request, wire::bytes_of(header)})) return step::blocked;
    op.phase = phase::awaiting_reply;
    return step::awaiting;
  }

  [[gnu::flatten]] static step send_atomic(engine& worker, operation& base) {
    auto& op = static_cast<access_operation&>(base);
    const atomic_request& atomic = op.atomic;
    // One that the owner passes to its adapter is awaited, as its CMPL could come after those of later
    // stores.
    const bool fetches =
        op.adapter_atomic || (op.kind == op_kind::atomic && (op.size != 0 || must_fetch(atomic)));
    const wire::atomic_header header{op.atomic_address, op.endpoint->remote_id,
                                     fetches ? worker.ops.id_of(op) : 0, atomic.width, atomic.op};
    const std::size_t expected_size = atomic.op == wire::atomic_op::compare_swap ? atomic.width : 0;
    if (!worker.out.send(op, {wire::atomic_request, wire::bytes_of(header),
                              wire::bytes_of(atomic.expected).first(expected_size),
                              wire::bytes_of(atomic.operand).first(atomic.width)})) {
      return step::blocked;
    }
    if (fetches) {
      op.phase = phase::awaiting_reply;
      return step::awaiting;
    }
    ++op.endpoint->stores_sent;
    return step::finished;
  }

  engine& engine_;
};

}  // namespace ucxx::impl
