// Ownership of libibverbs objects, the errors of making them, and the calls that post to them.
#pragma once

#include <infiniband/verbs.h>
#include <sys/resource.h>

#include <concepts>
#include <memory>
#include <span>

#include <ucxx/base/error.hpp>
#include <ucxx/base/text.hpp>
#include <ucxx/transport/verbs/counters.hpp>

namespace ucxx::impl::verbs {

struct destroyer {
  void operator()(ibv_device** list) const noexcept { ::ibv_free_device_list(list); }
  void operator()(ibv_context* context) const noexcept { ::ibv_close_device(context); }
  void operator()(ibv_pd* domain) const noexcept { ::ibv_dealloc_pd(domain); }
  void operator()(ibv_comp_channel* channel) const noexcept { ::ibv_destroy_comp_channel(channel); }
  void operator()(ibv_cq* queue) const noexcept { ::ibv_destroy_cq(queue); }
  void operator()(ibv_srq* queue) const noexcept { ::ibv_destroy_srq(queue); }
  void operator()(ibv_qp* pair) const noexcept { ::ibv_destroy_qp(pair); }
  void operator()(ibv_ah* route) const noexcept { ::ibv_destroy_ah(route); }
  void operator()(ibv_mr* region) const noexcept { ::ibv_dereg_mr(region); }
};

template <class T>
concept destroyable = std::invocable<destroyer, T*>;

template <destroyable T>
using handle = std::unique_ptr<T, destroyer>;

/// Throws for the verb that has just failed. Adapters pin their queues as well as registered memory, so
/// any verb can meet the limit on locked memory.
[[noreturn, gnu::cold, gnu::noinline]] inline void raise_verb(const char* call) {
  const int cause = errno;
  rlimit limit{};
  if ((cause == ENOMEM || cause == EPERM) && ::getrlimit(RLIMIT_MEMLOCK, &limit) == 0 &&
      limit.rlim_cur != RLIM_INFINITY) {
    raise(errc::out_of_resources,
          text("%s failed, and this process may lock only %lu KiB of memory. Raise that with `ulimit -l "
               "unlimited`, memlock in /etc/security/limits.conf, LimitMEMLOCK=infinity for systemd or "
               "--ulimit memlock=-1 for Docker",
               call, limit.rlim_cur >> 10));
  }
  errno = cause;
  raise_errno(call);
}

/// Takes the result of the verb named `call`, and throws if that failed.
template <destroyable T>
[[nodiscard]] handle<T> own(T* made, const char* call) {
  if (made == nullptr) raise_verb(call);
  return handle<T>(made);
}

/// For the verbs that return an errno value. Some providers return -1 and set errno instead.
inline void check(int result, const char* call) {
  if (result == 0) return;
  if (result > 0) errno = result;
  raise_verb(call);
}

/// No query gives the limit on inline data, so this asks for less until the device agrees. `wanted.cap` then
/// holds what was granted.
[[nodiscard]] inline handle<ibv_qp> create_queue_pair(ibv_pd* domain, ibv_qp_init_attr& wanted) {
  for (;; wanted.cap.max_inline_data /= 2) {
    ibv_qp_init_attr granted = wanted;
    ibv_qp* made = ::ibv_create_qp(domain, &granted);
    if (made == nullptr && wanted.cap.max_inline_data != 0) continue;
    wanted = granted;
    return own(made, "ibv_create_qp");
  }
}

/// Posts the chain that starts at `first`. Returns 0 or an errno value.
[[nodiscard]] inline int post_sends(ibv_qp* pair, ibv_send_wr& first) noexcept {
  ibv_send_wr* refused = nullptr;
  const int error = ::ibv_post_send(pair, &first, &refused);
  // Counted while the requests are on their way.
  ++counts.send_calls;
  for (const ibv_send_wr* each = &first; each != nullptr; each = each->next) {
    ++counts.send_requests;
    counts.inline_requests += (each->send_flags & IBV_SEND_INLINE) != 0 ? 1 : 0;
    counts.signalled_requests += (each->send_flags & IBV_SEND_SIGNALED) != 0 ? 1 : 0;
  }
  return error;
}

/// Chains the requests, of which there is at least one, and posts them in one call. Returns 0 or an errno
/// value.
template <class Queue>
  requires std::same_as<Queue, ibv_qp> || std::same_as<Queue, ibv_srq>
[[nodiscard]] int post_receives(Queue* queue, std::span<ibv_recv_wr> requests) noexcept {
  ++counts.receive_calls;
  counts.receive_requests += requests.size();
  for (ibv_recv_wr& each : requests) each.next = &each + 1;
  requests.back().next = nullptr;
  ibv_recv_wr* refused = nullptr;
  if constexpr (std::same_as<Queue, ibv_srq>) {
    return ::ibv_post_srq_recv(queue, requests.data(), &refused);
  } else {
    return ::ibv_post_recv(queue, requests.data(), &refused);
  }
}

}  // namespace ucxx::impl::verbs
