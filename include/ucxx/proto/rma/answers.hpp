// What a region's owner answers to the accesses that come to it in frames.
#pragma once

#include <algorithm>

#include <ucxx/proto/assembly.hpp>
#include <ucxx/proto/endpoints.hpp>

namespace ucxx::impl::rma_answers {

inline void note_confirmed(engine& worker, endpoint_state& endpoint, std::uint32_t count) noexcept {
  endpoint.stores_confirmed += count;
  if (!endpoint.flushes.empty() || !endpoint.fenced.empty() || endpoint.users == 0) worker.ops.flag(endpoint);
}

inline void confirm(engine& worker, peer& from, std::uint64_t id, errc outcome) {
  endpoint_state* endpoint = endpoint_service::find(from, id);
  wire::require(endpoint != nullptr && endpoint->stores_confirmed < endpoint->stores_sent,
                "a store is confirmed that was never sent");
  endpoint->note_fault(outcome);
  note_confirmed(worker, *endpoint, 1);
}

[[gnu::flatten]] inline void on_get_reply(engine& worker, const link& over, wire::reader body) {
  const auto header = body.take<wire::fragment_header>();
  operation& op = worker.ops.named(header.owner, *over.remote, phase::awaiting_reply);
  wire::require(op.kind == op_kind::get, "an atomic operation is answered like a get");
  op.multi_send |= op.endpoint->accesses_in_flight > 1;
  assembly::append_at(worker, op, header.offset, body.rest());
}

inline void on_atomic_reply(engine& worker, const link& over, wire::reader body) {
  operation& op = worker.ops.named(body.take<std::uint64_t>(), *over.remote, phase::awaiting_reply);
  wire::require(op.kind != op_kind::get, "a get is answered like an atomic operation");
  if (op.kind == op_kind::atomic) op.store(0, body.take(op.size));
  worker.ops.end(op);
}

inline void on_completed(engine& worker, const link& over, wire::reader body) {
  confirm(worker, *over.remote, body.take<std::uint64_t>(), success);
}

/// Takes those that confirm the same endpoint's stores as the first does.
inline std::uint32_t on_completed_run(engine& worker, const link& from, const frame_run& run) noexcept {
  if (run.first.size() != sizeof(std::uint64_t)) return 0;
  const auto id = load<std::uint64_t>(run.first);
  endpoint_state* endpoint = endpoint_service::find(*from.remote, id);
  if (endpoint == nullptr) return 0;
  const std::uint64_t most =
      std::min<std::uint64_t>(run.count, endpoint->stores_sent - endpoint->stores_confirmed);
  std::uint32_t count = 0;
  while (count < most && load<std::uint64_t>(run.body(count)) == id) ++count;
  note_confirmed(worker, *endpoint, count);
  return count;
}

inline void on_fault(engine& worker, const link& over, wire::reader body) {
  const auto header = body.take<wire::fault_header>();
  if (header.request == 0) return confirm(worker, *over.remote, header.endpoint, errc::invalid_key);
  worker.ops.end(worker.ops.named(header.request, *over.remote, phase::awaiting_reply), errc::invalid_key);
}

inline void install(engine& worker) noexcept {
  worker.handle(wire::get_reply, on_get_reply);
  worker.handle(wire::atomic_reply, on_atomic_reply);
  worker.handle(wire::completed, on_completed, on_completed_run);
  worker.handle(wire::rma_fault, on_fault);
}

}  // namespace ucxx::impl::rma_answers
