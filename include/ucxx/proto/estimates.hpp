// The costs that the built-in protocols are priced from.
#pragma once

#include <algorithm>

#include <ucxx/proto/select/selection.hpp>

namespace ucxx::impl::estimate {

/// Making, queueing and ending an operation, which the short path does without.
inline constexpr double operation_overhead = 20e-9;

/// One frame without data.
constexpr cost_factors control(const link_attributes& link) noexcept {
  return {.local_cpu = {link.frames.overhead, 0},
          .remote_cpu = {link.frames.overhead, 0},
          .latency = {link.frames.latency, 0}};
}

/// One frame with data. The sender's processor hands it to the transport, and the receiver's copies it out.
constexpr cost_factors data_frame(const selection& request, bool staged) noexcept {
  const double copy = 1 / request.settings.copy_bandwidth;
  cost_factors factors = control(request.link);
  factors.local_cpu.per_byte =
      1 / request.link.frames.bandwidth + (staged || request.link.can_offload ? copy : 0);
  factors.remote_cpu.per_byte = copy;
  return factors;
}

/// Extends the cost of one frame to any number of bytes, in overlapping frames.
constexpr cost fragments(const selection& request, const cost& one) {
  if (one.empty()) return one;
  const std::uint64_t segment = request.link.frames.segment_size;
  const std::uint64_t first_uncached =
      request.key.multi_send ? segment : std::max(segment, request.settings.cached_size);
  // With traffic both ways, the two sides' copies no longer overlap.
  const double extra = 1 / request.settings.uncached_bandwidth +
                       (request.key.both_ways ? 1 / request.settings.copy_bandwidth : 0);
  return one.pipelined(max_message_size).add(first_uncached + 1, max_message_size, {.local_cpu = {0, extra}});
}

constexpr cost at_any_size(const cost_factors& factors) { return {0, max_message_size, factors}; }

}  // namespace ucxx::impl::estimate
