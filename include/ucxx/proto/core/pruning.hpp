// Unified mode opens no transport that another outdoes on every device. That is safe as all peers do
// likewise.
#pragma once

#include <cstring>

#include <ucxx/proto/core/transport_set.hpp>

namespace ucxx::impl {

inline bool is_same_device(const_bytes first, const_bytes second) noexcept {
  return !first.empty() && first.size() == second.size() &&
         std::memcmp(first.data(), second.data(), first.size()) == 0;
}

inline bool outdoes(const transport_set::member& better, const transport_set::member& worse) {
  if (better.open == nullptr || worse.open == nullptr) return false;
  for (const interface_address& each : slice(worse.open->interfaces())) {
    bool outdone = false;
    for (const interface_address& other : slice(better.open->interfaces())) {
      lane_score high(other.attributes, other.attributes);
      lane_score low(each.attributes, each.attributes);
      high.scalable = better.scalable;
      low.scalable = worse.scalable;
      outdone = outdone || (is_same_device(other.device, each.device) && high.beats(low) &&
                            (each.attributes.flags & ~other.attributes.flags) == 0);
    }
    if (!outdone) return false;
  }
  return !worse.open->interfaces().empty();
}

[[gnu::noinline]] inline void prune(transport_set& transports) {
  const slice<transport_set::member> members = transports.members();
  for (std::size_t position = 0; position < members.size(); ++position) {
    for (const transport_set::member& other : members) {
      if (outdoes(other, members[position])) transports.leave_out(position, other.name);
    }
  }
}

}  // namespace ucxx::impl
