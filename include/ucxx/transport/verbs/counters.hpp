// Counts of what the RDMA transports ask of libibverbs.
#pragma once

#include <cstdint>

namespace ucxx::inline v1 {

struct verbs_counters {
  std::uint64_t send_calls = 0;          ///< Of ibv_post_send.
  std::uint64_t send_requests = 0;       ///< The work requests in those calls, of every kind.
  std::uint64_t inline_requests = 0;     ///< Those whose bytes were in the request.
  std::uint64_t signalled_requests = 0;  ///< Those that asked for a completion.
  std::uint64_t receive_calls = 0;       ///< Of ibv_post_recv and ibv_post_srq_recv.
  std::uint64_t receive_requests = 0;
  std::uint64_t fruitful_polls = 0;  ///< Calls of ibv_poll_cq that found something.
  std::uint64_t completions = 0;
  std::uint64_t arm_calls = 0;  ///< Of ibv_req_notify_cq.
  std::uint64_t registrations = 0;
};

}  // namespace ucxx::inline v1

namespace ucxx::impl::verbs {

inline constinit thread_local verbs_counters counts;

}  // namespace ucxx::impl::verbs

namespace ucxx::inline v1 {

/// The totals for every worker that the calling thread has driven.
[[nodiscard]] inline verbs_counters verbs_counts() noexcept { return impl::verbs::counts; }

}  // namespace ucxx::inline v1
