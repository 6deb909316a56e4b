// Turning a call into an operation: the user's data, options and endpoint, in one place for every kind.
#pragma once

#include <concepts>

#include <ucxx/proto/core/engine.hpp>

namespace ucxx::impl {

/// The user's data with its type erased.
struct payload {
  std::byte* data = nullptr;
  std::size_t size = 0;
  /// For all but plain bytes: moves `object` into the operation, and sets the operation's data and size.
  void (*attach)(engine&, operation&, void* object) = nullptr;
  void* object = nullptr;

  static payload of(const_bytes bytes) noexcept {
    return {const_cast<std::byte*>(bytes.data()), bytes.size()};
  }
};

/// Whether an operation may take a short path that knows of no options.
UCXX_FAST_PATH inline bool asks_nothing(const options& chosen) noexcept {
  return chosen.deadline == never && chosen.storage == nullptr && !chosen.multi_send;
}

/// For a slow path. GCC would lay out the caller's own options in memory before the fast path too, even to
/// copy them whole.
UCXX_FAST_PATH inline options copy_fieldwise(const options& chosen) noexcept {
  const auto& [fast_completion, multi_send, reply, deadline, storage] = chosen;
  return {fast_completion, multi_send, reply, deadline, storage};
}

[[gnu::noinline, gnu::flatten]] inline void add_extras(engine& worker, operation& op, payload content,
                                                       time_point deadline) noexcept {
  try {
    extras& extra = worker.ops.extras_of(op);
    if (content.attach != nullptr) content.attach(worker, op, content.object);
    worker.ops.deadlines.set(extra, deadline);
    worker.ops.bell.stir();
  } catch (const std::exception&) {
    op.status = errc::out_of_resources;
  }
  if (op.status != success || worker.closed) worker.ops.end(op, errc::closed);
}

/// Null if there is no memory for it. It may have ended already.
template <operation_type T = operation>
T* make_operation(engine& worker, op_kind kind, const payload& content, const options& chosen) noexcept {
  T* op = nullptr;
  try {
    op = &worker.ops.create<T>(kind, chosen.storage);
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
  op->data = content.data;
  op->size = content.size;
  op->fast_completion = chosen.fast_completion;
  op->multi_send = chosen.multi_send;
  if (content.attach != nullptr || chosen.deadline != never || worker.closed) [[unlikely]] {
    add_extras(worker, *op, content, chosen.deadline);
  }
  return op;
}

/// Connects to the operation's peer if need be. If that is not possible, ends the operation.
inline bool reach(engine& worker, operation& op) noexcept {
  peer& to = op.endpoint->remote;
  errc trouble = to.failure;
  try {
    worker.connect(to);
  } catch (const std::system_error& error) {
    trouble = error.code() == errc::out_of_resources ? errc::out_of_resources : errc::unreachable;
  } catch (const std::exception&) {
    trouble = errc::out_of_resources;
  }
  if (trouble != success) worker.ops.end(op, trouble);
  return trouble == success;
}

/// Ties a new outgoing operation to its endpoint. False if it has ended instead, or was never made.
inline bool admit(engine& worker, operation* op, endpoint_state& endpoint) noexcept {
  if (op == nullptr || op->ended()) return false;
  // Before the poll, in which its deadline may pass.
  worker.ops.bind(*op, endpoint);
  const peer& to = endpoint.remote;
  // A peer that was full may have said "go on" since. Unheard, that would have this send wait for a receive.
  const bool is_behind = to.queue.empty() ? to.throttles_us : worker.out.must_move_queue(op->size);
  if ((is_behind || worker.out.must_poll()) && worker.ops.disposing == 0) [[unlikely]] {
    worker.service_if_due();
    worker.poll();
    if (op->ended()) return false;
  }
  if (endpoint.open) [[likely]]
    return reach(worker, *op);
  worker.ops.end(*op, errc::closed);
  return false;
}

}  // namespace ucxx::impl
