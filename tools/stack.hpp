// The tools' stack: every transport that the build found.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <ucxx/transport/tcp.hpp>
#include <ucxx/ucxx.hpp>
#ifdef UCXX_TOOLS_VERBS
#include <ucxx/transport/verbs.hpp>
#endif
#ifdef UCXX_TOOLS_CUDA
#include <ucxx/transport/cuda.hpp>
#endif

namespace ucxx::tools {

struct stack_entry {
  std::string_view wire_name;
  bool carries_frames;  ///< Otherwise it moves device memory for those that do.

  [[nodiscard]] std::string name() const { return std::string(impl::short_name(wire_name)); }
};

template <transport... Transports>
struct transport_types {
  template <transport... More>
  using with = transport_types<Transports..., More...>;
  using worker = ucxx::worker<Transports...>;

  static constexpr std::array entries{stack_entry{Transports::name, !impl::device_transport<Transports>}...};
};

#ifdef UCXX_TOOLS_VERBS
using for_frames = transport_types<self, shm, tcp, rc, ud>;
#else
using for_frames = transport_types<self, shm, tcp>;
#endif
#ifdef UCXX_TOOLS_CUDA
using built = for_frames::with<cuda_copy, cuda_ipc>;
#else
using built = for_frames;
#endif
using stack = built::worker;

struct omission {
  const char* name;
  const char* why;
};

/// The transports of the library that this build lacks.
inline std::vector<omission> left_out() {
  std::vector<omission> all;
#ifndef UCXX_TOOLS_VERBS
  for (const char* name : {"rc", "ud"})
    all.push_back({name, "this build was made without rdma-core (-Dverbs)"});
#endif
#ifndef UCXX_TOOLS_CUDA
  for (const char* name : {"cuda_copy", "cuda_ipc"})
    all.push_back({name, "this build was made without CUDA (-Dcuda)"});
#endif
  return all;
}

/// What an endpoint's frames travel over.
struct lane {
  std::string_view transport;
  impl::route& route;
};

/// Connects if need be. The record says whether that has failed.
inline impl::peer& peer_of(stack& worker, const stack::endpoint& endpoint) {
  impl::engine& engine = impl::worker_access::engine_of(worker);
  impl::peer& remote = *engine.peers.find(endpoint.id());
  engine.connect(remote);
  return remote;
}

/// Throws if the two cannot connect.
inline lane lane_of(stack& worker, const stack::endpoint& endpoint) {
  const impl::peer& remote = peer_of(worker, endpoint);
  if (remote.failure != impl::success) impl::raise(remote.failure, remote.reason);
  return {impl::worker_access::engine_of(worker).transports.members()[remote.lane.position].name,
          *remote.path};
}

/// What the UCXX_* variables say, in a form that they no longer override. `transports` takes the place of
/// UCXX_TLS. Throws errc::invalid_config.
inline config settings_in_force(const std::optional<std::string>& transports = {}) {
  config chosen{.read_environment = false};
  impl::overlay_environment(chosen);
  impl::static_vector<std::string_view, impl::max_transports> names;
  for (const stack_entry& each : built::entries) names.push_back(impl::short_name(each.wire_name));
  impl::check_transport_list(chosen.transports, names);
  // Every name in this stack is a built-in one, which this accepts anyway.
  static_cast<void>(impl::costs_for("", chosen.link_costs, {}));
  if (transports) chosen.transports = *transports;
  return impl::resolve(chosen);
}

}  // namespace ucxx::tools
