// Bringing a worker's engine up from its config, and taking it down without losing what was sent.
#pragma once

#include <unistd.h>

#include <string>

#include <ucxx/base/array.hpp>
#include <ucxx/base/random.hpp>
#include <ucxx/base/slice.hpp>
#include <ucxx/impl/transport_entry.hpp>
#include <ucxx/proto/active/service.hpp>
#include <ucxx/proto/core/drive.hpp>
#include <ucxx/proto/core/engine_ref.hpp>
#include <ucxx/proto/core/pruning.hpp>
#include <ucxx/proto/stream.hpp>
#include <ucxx/proto/tagged/service.hpp>
#include <ucxx/settings/link_costs.hpp>
#include <ucxx/settings/resolve.hpp>

namespace ucxx::impl {

/// On a Zen 3, frames of any length are about as fast as the kernel's copies on both cores, or faster. But
/// whoever has moved `cached_size` from its default expects a change of protocol there.
inline double usual_uncached_bandwidth(const config& chosen) noexcept {
  const protocol_settings usual;
  return is_amd() && chosen.cached_size == usual.cached_size ? 200e9 : usual.uncached_bandwidth;
}

inline protocol_settings protocol_settings_of(const config& chosen) noexcept {
  return {.bcopy_threshold = chosen.bcopy_threshold,
          .zcopy_threshold = chosen.zcopy_threshold,
          .rendezvous_threshold = chosen.rendezvous_threshold,
          .inter_node_rendezvous_threshold =
              chosen.inter_node_rendezvous_threshold.value_or(chosen.rendezvous_threshold),
          .fast_completion_threshold = chosen.fast_completion_threshold,
          .scheme = chosen.rendezvous_scheme,
          .rendezvous_bias = chosen.rendezvous_bias / 100,
          .copy_bandwidth =
              chosen.copy_bandwidth != 0 ? chosen.copy_bandwidth : protocol_settings{}.copy_bandwidth,
          .cached_size = chosen.cached_size,
          .uncached_bandwidth =
              chosen.uncached_bandwidth != 0 ? chosen.uncached_bandwidth : usual_uncached_bandwidth(chosen)};
}

[[gnu::noinline]] inline void open_transports(engine& worker, const config& chosen,
                                              slice<transport_entry> stack) {
  static_vector<std::string_view, max_transports> names;
  for (const transport_entry& each : stack) names.push_back(short_name(each.name));
  check_transport_list(chosen.transports, names);

  const transport_context context{.id = worker.id,
                                  .token = random_value<admission_token>(),
                                  .segment_size = static_cast<std::uint32_t>(chosen.segment_size),
                                  .cross_process_copy = chosen.cross_process_copy,
                                  .net_devices = chosen.net_devices,
                                  .network_segment_size = static_cast<std::uint32_t>(chosen.tcp_segment_size),
                                  .keepalive_timeout = chosen.keepalive_timeout,
                                  .ucx_peers = chosen.ucx_peers,
                                  .gid_index = chosen.ib_gid_index,
                                  .paths = chosen.ib_paths,
                                  .flush_read = chosen.ib_flush_read};
  for (const transport_entry& each : stack) {
    worker.transports.add(each.name, transport_enabled(chosen.transports, short_name(each.name)),
                          chosen.expected_endpoints <= each.max_endpoints, each.open, context);
  }
  if (chosen.unified_mode) prune(worker.transports);
  for (std::size_t position = 0; position < stack.size(); ++position) {
    if (any_transport* opened = worker.transports.members()[position].open) {
      opened->measured = costs_for(names[position], chosen.link_costs, names);
      stack[position].equip(worker, *opened, chosen);
    }
  }
  if (chosen.atomic_mode == atomic_mode::device &&
      (worker.offload == nullptr || !worker.offload->has_atomics()))
    raise(errc::invalid_config,
          "UCXX_ATOMIC_MODE (config::atomic_mode) is device, but no transport in use has atomics");
  worker.peers.long_frames = chosen.tcp_segment_size == 0;
  worker.peers.growing_frames = chosen.segment_size == 0;

  array<char, 65> host{};
  ::gethostname(host.data(), host.size() - 1);
  const std::string name = text("%.23s:%d", host.data(), ::getpid());
  worker.transports.publish({.version = chosen.address_version,
                             .unified = chosen.unified_mode,
                             .id = worker.id,
                             .name = chosen.address_debug_info ? name.c_str() : "",
                             .token = some(context.token),
                             .ucx_release = chosen.ucx_peers ? dialect::release : 0},
                            chosen.processes_per_node);
}

[[gnu::noinline]] inline engine_ref start_engine(const config& given, protocol_set protocols,
                                                 slice<transport_entry> stack) {
  const config chosen = resolve(given);
  engine_ref worker(
      *new engine(random_value<worker_id>(), protocols, protocol_settings_of(chosen), chosen.linger));
  worker->install<budget>(chosen.unexpected_limit);
  worker->install<rendezvous_service>();
  worker->install<tag_service>();
  worker->install<am_service>();
  worker->install<stream_service>();

  worker->install<endpoint_service>();
  open_transports(*worker, chosen, stack);
  return worker;
}

/// Whether anything that a peer is counting on has yet to leave, or a matched receive has yet to end.
inline bool has_unfinished_business(const engine& worker) noexcept {
  for (peer& each : worker.peers.known) {
    if (!each.waiting.empty() || each.holding != 0) return true;
    for (const operation& filling : each.assembling) {
      if (filling.kind == op_kind::receive) return true;
    }
  }
  if (worker.ops.any_outgoing() || worker.out.has_backlog()) return true;
  if (worker.devices != nullptr && worker.devices->is_draining()) return true;
  bool confirmed = true;
  for (const peer& each : worker.peers.known)
    confirmed = each.confirm() && confirmed;  // All are asked at once.
  return !confirmed;
}

[[gnu::noinline]] inline void stop_engine(engine& worker) noexcept {
  if (!worker.is_in_own_process()) {
    ++worker.references;  // Freeing it would close the parent's transports.
    return;
  }
  worker.close_services();
  // A peer that has yet to be let in may have sent what it must be refused, and the user warned of.
  worker.service_soon();
  worker.poll();
  // A peer that was never connected has nothing queued but the end of a stream, which is not worth a wait.
  // One with transfers and no lane is this worker itself, whose adapter is still making atomics.
  for (peer& each : worker.peers.known) {
    if (!each.connected() && each.waiting.empty())
      worker.peers.fail(each, "this worker was destroyed", {}, errc::closed);
  }
  if (!drive<callbacks::hold>(
          worker, [&] { return !has_unfinished_business(worker); }, after(worker.linger))) {
    warn("a worker was destroyed with transfers unfinished", "a peer did not take them within config.linger");
  }
  worker.close_transports();
}

}  // namespace ucxx::impl
