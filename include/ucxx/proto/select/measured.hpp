// Figures measured on this machine, which protocols are priced with in place of a transport's own.
#pragma once

#include <ucxx/proto/select/selection.hpp>

namespace ucxx::impl {

/// In seconds and bytes per second; 0 keeps the transport's figure. They never enter an address or the choice
/// of a lane, on which both ends must agree.
struct measured_costs {
  double latency = 0;
  double overhead = 0;
  double bandwidth = 0;
  double copy_overhead = 0;
  double copy_bandwidth = 0;

  constexpr void apply_to(link_attributes& link) const noexcept {
    if (latency != 0) link.frames.latency = latency;
    if (overhead != 0) link.frames.overhead = overhead;
    if (bandwidth != 0) link.frames.bandwidth = bandwidth;
    if (copy_overhead != 0) link.copy.overhead = copy_overhead;
    if (copy_bandwidth != 0) link.copy.bandwidth = copy_bandwidth;
  }
};

}  // namespace ucxx::impl
