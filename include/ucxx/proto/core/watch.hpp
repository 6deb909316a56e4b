// Letting an event loop of the application's sleep on a worker's behalf.
#pragma once

#include <algorithm>

#include <ucxx/base/poller.hpp>
#include <ucxx/proto/core/drive.hpp>

namespace ucxx::impl {

/// The doorbell and the transports' descriptors as one, made for the first caller who wants that.
class watch_service final : public service {
 public:
  static constexpr service_slot slot = service_slot::watch;

  explicit watch_service(engine& owner) {
    add(owner.ops.bell.fd());
    for (any_transport* each : owner.transports.open()) add(each->descriptor());
  }

  [[nodiscard]] int fd() const noexcept { return all_.fd(); }

 private:
  void add(int fd) const {
    if (fd >= 0) all_.watch(fd, EPOLLIN);
  }

  poller all_;
};

/// What `worker::prepare_sleep` does.
inline duration prepare_sleep(engine& worker, callbacks mode = callbacks::run) noexcept {
  doorbell& bell = worker.ops.bell;
  bell.disarm();
  // The poll takes up whatever the caller has started since its last one.
  if (bell.hush() || worker.poll() != 0) return {};
  if (mode == callbacks::run && !worker.ops.ready.empty()) return {};
  duration longest = forever;
  if (!worker.ops.deadlines.empty()) longest = worker.ops.deadlines.next_expiry() - clock::now();
  for (any_transport* each : worker.transports.open()) longest = std::min(longest, each->prepare_sleep());
  // Polls and short sends have no time to look at the doorbell. This sends the next of each down a slower
  // path that does.
  worker.service_soon();
  if (longest <= duration::zero()) return {};
  worker.out.demand_poll();
  bell.arm();
  return longest;
}

}  // namespace ucxx::impl
