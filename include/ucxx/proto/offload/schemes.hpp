// The two ways in which an adapter can deliver an offered message, and what each costs.
#pragma once

#include <ucxx/proto/rendezvous/schemes.hpp>

namespace ucxx::impl::scheme {

/// The processors only register the two buffers, and not even that for one in a region.
constexpr cost by_adapter(const selection& request) {
  const link_attributes& link = request.link;
  const auto preparing = [&](buffer_kind kind) {
    if (kind == buffer_kind::registered) return line{};
    return line{link.registering.overhead, link.registering.per_byte};
  };
  cost_factors factors{.local_cpu = preparing(request.key.local),
                       .remote_cpu = preparing(request.key.remote),
                       .local_transport = {0, 1 / link.frames.bandwidth},
                       .latency = {2 * link.frames.latency, 0}};
  factors.local_cpu.constant += link.frames.overhead + estimate::operation_overhead;
  return estimate::at_any_size(factors);
}

}  // namespace ucxx::impl::scheme

namespace ucxx::impl {

struct adapter_get_scheme {
  static constexpr bool suits(const link_attributes& link) noexcept { return link.can_offload; }

  static constexpr void bid(selection& request) {
    if (!scheme::both_contiguous(request.key) || !request.link.can_offload) return;
    scheme::bid(request, "get", scheme::is_forced(request, rendezvous_scheme::get), 1,
                scheme::by_adapter(request));
  }

  static step advance(engine& worker, operation& op) {
    const auto& receive = static_cast<receive_operation&>(op);
    if (!worker.offload->move(op, {receive.source_address, receive.source_place}))
      return messages_scheme::advance(worker, op);
    ++worker.counters.rendezvous_get;
    return step::awaiting;
  }
};

struct adapter_put_scheme {
  static constexpr bool suits(const link_attributes& link) noexcept { return link.can_offload; }

  static constexpr void bid(selection& request) {
    if (!scheme::both_contiguous(request.key) || !request.link.can_offload) return;
    // Two of the handshakes stand for the wait until the writes are visible.
    scheme::bid(request, "put", scheme::is_forced(request, rendezvous_scheme::put), 4,
                scheme::by_adapter(request));
  }

  static step advance(engine& worker, operation& op) {
    ++worker.counters.rendezvous_rtr;
    return invite_data(worker, op, buffer_description(worker.offload->open_for_writing(op)));
  }
};

}  // namespace ucxx::impl
