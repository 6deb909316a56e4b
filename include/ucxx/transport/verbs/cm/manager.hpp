// The kernel's connection manager, through librdmacm: ids, and who gets each event.
#pragma once

#include <fcntl.h>
#include <rdma/rdma_cma.h>

#include <cstring>
#include <memory>

#include <ucxx/base/fork_guard.hpp>
#include <ucxx/transport/verbs/cm/place.hpp>
#include <ucxx/transport/verbs/port.hpp>

namespace ucxx::impl::verbs::cm {

struct destroyer {
  void operator()(rdma_event_channel* channel) const noexcept { ::rdma_destroy_event_channel(channel); }
  void operator()(rdma_cm_id* id) const noexcept { ::rdma_destroy_id(id); }
};

using id_handle = std::unique_ptr<rdma_cm_id, destroyer>;

/// How long the kernel may take to find an address or a route.
inline constexpr int lookup_milliseconds = 2000;
/// InfiniBand's reason for a rejection when nobody listens at the port.
inline constexpr int invalid_service_id = 8;

/// Whether the id's address belongs to that port. librdmacm opens each device for itself.
inline bool is_on(const rdma_cm_id& id, const port& candidate) noexcept {
  return id.verbs != nullptr && id.port_num == candidate.number() &&
         std::strcmp(::ibv_get_device_name(id.verbs->device),
                     ::ibv_get_device_name(candidate.context()->device)) == 0;
}

struct event {
  rdma_cm_event_type type{};
  int status = 0;
  id_handle caller;          ///< The new id, in a request to connect.
  std::uint64_t marker = 0;  ///< The first bytes of the private data of a request or its answer.
};

/// Owns an id, and gets its events.
class client {
 public:
  virtual void on(event happened) noexcept = 0;

 protected:
  ~client() = default;
};

/// It must outlive its ids.
class manager {
 public:
  manager() : channel_(::rdma_create_event_channel()) {
    if (!channel_ && (errno == ENODEV || errno == ENOENT))
      raise(errc::unsupported, "librdmacm finds no /dev/infiniband/rdma_cm; load the module rdma_ucm");
    if (!channel_) raise_errno("rdma_create_event_channel");
    guard_ = fork_guard(descriptor());
    if (::fcntl(descriptor(), F_SETFL, O_NONBLOCK) != 0) raise_errno("fcntl");
  }

  [[nodiscard]] int descriptor() const noexcept { return channel_->fd; }

  [[nodiscard]] id_handle make_id(client& owner, rdma_port_space space) const {
    rdma_cm_id* made = nullptr;
    if (::rdma_create_id(channel_.get(), &made, &owner, space) != 0) raise_errno("rdma_create_id");
    return id_handle(made);
  }

  /// Returns how many events there were. Each is acknowledged first, so that its client may destroy the id.
  [[nodiscard]] unsigned dispatch() const noexcept {
    unsigned count = 0;
    for (rdma_cm_event* raw = nullptr; count < 64 && ::rdma_get_cm_event(channel_.get(), &raw) == 0;
         ++count) {
      const bool request = raw->event == RDMA_CM_EVENT_CONNECT_REQUEST;
      auto* owner = static_cast<client*>((request ? raw->listen_id : raw->id)->context);
      event happened{raw->event, raw->status, id_handle(request ? raw->id : nullptr)};
      if ((request || raw->event == RDMA_CM_EVENT_CONNECT_RESPONSE) &&
          raw->param.conn.private_data_len >= sizeof happened.marker)
        std::memcpy(&happened.marker, raw->param.conn.private_data, sizeof happened.marker);
      ::rdma_ack_cm_event(raw);
      owner->on(std::move(happened));
    }
    return count;
  }

 private:
  std::unique_ptr<rdma_event_channel, destroyer> channel_;
  fork_guard guard_;
};

}  // namespace ucxx::impl::verbs::cm
