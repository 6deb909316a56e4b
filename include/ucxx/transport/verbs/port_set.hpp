// The ports that a transport uses, and the one descriptor through which they all wake it.
#pragma once

#include <unistd.h>

#include <concepts>
#include <memory>
#include <vector>

#include <ucxx/base/poller.hpp>
#include <ucxx/transport/verbs/completion_queue.hpp>

namespace ucxx::impl::verbs {

/// An asynchronous event of a device.
struct adapter_event {
  ibv_event_type type{};
  std::uint32_t queue_pair = 0;  ///< The number of the one that has failed, or 0.
  bool fatal = false;            ///< Nothing on this port will work again.
};

inline adapter_event summarise(const ibv_async_event& event) noexcept {
  switch (event.event_type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED: return {event.event_type, event.element.qp->qp_num};
    case IBV_EVENT_CQ_ERR:
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_DEVICE_FATAL: return {event.event_type, 0, true};
    default: return {event.event_type};
  }
}

/// Whatever is made on its ports must be destroyed before it.
class port_set {
 public:
  /// Opens each usable port that the settings choose. Throws errc::unsupported, with the reasons, if none is.
  explicit port_set(const transport_context& context) {
    // This fails if the program has registered memory already, and then fork is its own concern.
    if (::ibv_is_fork_initialized() == IBV_FORK_DISABLED) ::ibv_fork_init();
    int count = 0;
    const handle<ibv_device*> devices(::ibv_get_device_list(&count));
    if (!devices || count == 0) raise(errc::unsupported, "this host has no RDMA device");
    std::string reasons;
    for (ibv_device* device : std::span(devices.get(), static_cast<std::size_t>(count)))
      open_ports_of(device, context, reasons);
    if (ports_.empty()) raise(errc::unsupported, "no RDMA port is usable" + reasons);
    for (const std::unique_ptr<port>& each : ports_) {
      watch(each->channel()->fd, each->channel());
      watch(each->context()->async_fd, each->context());
    }
  }

  [[nodiscard]] std::size_t size() const noexcept { return ports_.size(); }
  [[nodiscard]] const port& operator[](std::size_t index) const noexcept { return *ports_[index]; }

  /// True in a forked child. That shares the queues with its parent, and must post nothing to them.
  [[nodiscard]] bool inherited() const noexcept { return ::getpid() != creator_; }

  /// Readable when an armed completion queue has got an entry, or a device has an event.
  [[nodiscard]] int descriptor() const noexcept { return poller_.fd(); }

  /// Adds a descriptor that the caller reads itself.
  void watch(int fd, void* owner = nullptr) const { poller_.watch(fd, EPOLLIN, owner); }

  /// Makes a part on its first use, which most workers never come to, and adds its descriptor.
  template <std::default_initializable Part>
  Part& need(std::unique_ptr<Part>& part) const {
    if (!part) {
      auto made = std::make_unique<Part>();
      watch(made->descriptor());
      part = std::move(made);
    }
    return *part;
  }

  /// Takes what made the descriptor readable. `report` gets the index of a port, and an event of its device.
  /// Returns whether one of the caller's own descriptors is readable.
  template <std::invocable<std::size_t, adapter_event> Report>
  // NOLINTNEXTLINE(modernize-use-nodiscard): a caller may have no descriptors of its own
  bool service(Report report) const noexcept {
    bool callers_ready = false;
    std::array<epoll_event, 32> space{};
    for (const epoll_event& ready : poller_.ready(space)) {
      callers_ready = callers_ready || ready.data.ptr == nullptr;
      for (std::size_t index = 0; index < ports_.size(); ++index) {
        const port& each = *ports_[index];
        if (ready.data.ptr == each.channel()) completion_queue::take_event(each.channel());
        for (ibv_async_event event{};
             ready.data.ptr == each.context() && ::ibv_get_async_event(each.context(), &event) == 0;) {
          const adapter_event summary = summarise(event);
          ::ibv_ack_async_event(&event);  // Destroying the object would wait for this.
          report(index, summary);
        }
      }
    }
    return callers_ready;
  }

 private:
  void open_ports_of(ibv_device* device, const transport_context& context, std::string& reasons) {
    const char* name = ::ibv_get_device_name(device);
    const auto attempt = [&](const std::string& what, const auto& step) {
      try {
        step();
      } catch (const std::system_error& error) {
        if (error.code() == errc::out_of_resources) throw;
        reasons += text("; %s: %s", what.c_str(), error.what());
      }
    };
    ibv_device_attr limits{};
    attempt(name, [&] {
      if (device->transport_type != IBV_TRANSPORT_IB)
        raise(errc::unsupported, "it is neither InfiniBand nor RoCE");
      ibv_context* const opened = ::ibv_open_device(device);
      // That is a cgroup's refusal, and not the limit on locked memory.
      if (opened == nullptr && errno == EPERM) raise_errno("ibv_open_device");
      check(::ibv_query_device(own(opened, "ibv_open_device").get(), &limits), "ibv_query_device");
    });
    for (unsigned number = 1; number <= limits.phys_port_cnt; ++number) {
      if (!is_chosen(context.net_devices, name, number)) {
        reasons += text("; %s:%u: UCXX_NET_DEVICES leaves it out", name, number);
        continue;
      }
      attempt(text("%s:%u", name, number), [&] {
        ports_.push_back(
            std::make_unique<port>(device, static_cast<std::uint8_t>(number), context.gid_index));
      });
    }
  }

  std::vector<std::unique_ptr<port>> ports_;
  poller poller_;
  pid_t creator_ = ::getpid();
};

}  // namespace ucxx::impl::verbs
