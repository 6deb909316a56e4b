// Threshold tables and lane choices, in words.
#pragma once

#include <string>

#include <ucxx/base/text.hpp>
#include <ucxx/proto/core/engine.hpp>

namespace ucxx::impl {

inline std::string describe_table(const char* title, const threshold_table& table) {
  std::string out = text("  %s\n", title);
  std::uint64_t first = 0;
  for (const threshold_table::entry& range : table) {
    const std::string last = range.last == max_message_size ? "inf" : text("%lu", range.last);
    out.append(text("    %10lu .. %-10s ", first, last.c_str())).append(range.name);
    if (!range.variant.empty()) out.append(" (").append(range.variant).append(")");
    out += '\n';
    first = range.last + 1;
  }
  return out;
}

inline std::string describe_route(const selector& protocols, route& path) {
  const auto table = [&](const char* title, selection_key key) {
    return describe_table(title, protocols.table(path, key));
  };
  std::string out = table("tagged send, bytes", {});
  out += table("synchronous send", {.operation = op::tag_send_sync});
  out += table("active message", {.operation = op::am_send});
  out += table("tagged send of packed data", {.local = buffer_kind::packed});
  if (path.link.can_map) out += table("tagged send from worker.allocate", {.local = buffer_kind::shared});
  if (path.link.can_offload) out += table("tagged send from a region", {.local = buffer_kind::registered});
  out += table("rendezvous receive in a burst",
               {.operation = op::rendezvous_receive, .multi_send = true, .remote = buffer_kind::contiguous});
  return out + table("rendezvous receive, alone",
                     {.operation = op::rendezvous_receive, .remote = buffer_kind::contiguous});
}

/// Why each transport but the lane's is not used.
inline std::string describe_losers(const engine& worker, const peer& remote) {
  if (remote.address.empty()) return "  the peer chose it when it connected\n";
  std::string out;
  const transport_set::offers offers = worker.transports.towards(worker.transports.unpack(remote.address));
  for (const transport_set::offer& each : offers) {
    const any_transport* open = worker.transports.members()[each.position].open;
    if (each.position == remote.lane.position || (open != nullptr && open->interfaces().empty())) continue;
    out.append("  not ").append(worker.transports.members()[each.position].name).append(": ");
    const lane_score& chosen = offers[remote.lane.position].score;
    if (!each.why_not.empty()) {
      out.append(each.why_not).append("\n");
    } else if (!each.score.scalable && chosen.scalable) {
      out += "it suits fewer endpoints than UCXX_NUM_EPS expects\n";
    } else if (each.score.beats(chosen)) {
      out.append(remote.reason.empty() ? "the peer connected first, over the other" : remote.reason)
          .append("\n");
    } else {
      out += text("its score is %.0f, against %.0f\n", each.score.speed, chosen.speed);
    }
  }
  return out;
}

inline std::string describe(const engine& worker) {
  std::string out = text("worker %016lx\n", static_cast<std::uint64_t>(worker.id));
  for (const transport_set::member& each : worker.transports.members()) {
    out.append("  ").append(each.name).append(each.open != nullptr ? ": in use" : ": absent, ");
    out.append(each.why_absent).append("\n");
  }
  return worker.offload != nullptr ? out + worker.offload->describe() : out;
}

/// For a peer that is connected.
inline std::string describe_lane(engine& worker, peer& remote) {
  const interface_attributes& lane = remote.path->link.frames;
  std::string out = "  lane: ";
  out.append(worker.transports.members()[remote.lane.position].name);
  out += text(" (latency %.0f ns, %.1f GB/s, fragments of %u bytes)\n", lane.latency * 1e9,
              lane.bandwidth / 1e9, lane.segment_size);
  const std::string path = remote.lane.transport->path(*remote.lane.connection);
  if (!path.empty()) out.append("  path: ").append(path).append(remote.stock ? " (stock UCX)\n" : "\n");
  if (remote.has_rails) out += worker.out.stripes->describe(remote);
  return worker.offload != nullptr ? out + worker.offload->describe(remote) : out;
}

inline std::string describe_protocols(engine& worker, peer& remote) {
  const std::string_view why_no_copy = remote.lane.transport->why_no_copy(*remote.lane.connection);
  std::string out = "  direct copies of the peer's memory: ";
  out.append(why_no_copy.empty() ? "yes" : "no, ");
  out.append(why_no_copy).append("\n");
  out += describe_route(worker.protocols, *remote.path);
  return worker.devices != nullptr ? out + worker.devices->describe(remote) : out;
}

/// Connects to the peer if need be, since only the connection shows what is permitted.
inline std::string describe(engine& worker, peer& remote) {
  std::string out = text("endpoint to worker %016lx\n", static_cast<std::uint64_t>(remote.id));
  worker.connect(remote);
  if (remote.failure != success)
    return out.append(text("  %s: %s\n", explain(remote.failure), remote.reason.c_str()));
  out.append(describe_lane(worker, remote)).append(describe_losers(worker, remote));
  return out.append(describe_protocols(worker, remote));
}

}  // namespace ucxx::impl
