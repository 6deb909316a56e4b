// One port of an RDMA adapter, opened for one transport: its address, its limits and its protection domain.
#pragma once

#include <arpa/inet.h>
#include <fcntl.h>

#include <vector>

#include <ucxx/base/fork_guard.hpp>
#include <ucxx/base/random.hpp>
#include <ucxx/transport/verbs/fabric.hpp>
#include <ucxx/transport/verbs/memory.hpp>

namespace ucxx::impl::verbs {

/// Room for this comes before every datagram, whether or not it had one: ibv_post_recv(3).
inline constexpr std::uint32_t route_header = sizeof(ibv_grh);

/// The adapter drops a datagram with another key, such as one for an earlier owner of the queue pair's
/// number. Keys with the top bit are privileged.
inline std::uint32_t random_queue_key() { return random_value<std::uint32_t>() >> 1; }

class port {
 public:
  /// Throws errc::unsupported, with the reason, if the port cannot be used.
  port(ibv_device* device, std::uint8_t number, std::optional<unsigned> gid_index)
      : name_(text("%s:%u", ::ibv_get_device_name(device), number)),
        number_(number),
        context_(own(::ibv_open_device(device), "ibv_open_device")),
        domain_(own(::ibv_alloc_pd(context()), "ibv_alloc_pd")),
        channel_(own(::ibv_create_comp_channel(context()), "ibv_create_comp_channel")),
        guards_{fork_guard(context_->cmd_fd), fork_guard(context_->async_fd), fork_guard(channel_->fd)} {
    check(::ibv_query_device(context(), &limits_), "ibv_query_device");
    check(::ibv_query_port(context(), number, &state_), "ibv_query_port");
    if (state_.state != IBV_PORT_ACTIVE)
      raise(errc::unsupported, text("its state is %s", ::ibv_port_state_str(state_.state)));
    find_address(gid_index);
    for (const int fd : {context_->async_fd, channel_->fd}) {
      if (::fcntl(fd, F_SETFL, O_NONBLOCK) != 0) raise_errno("fcntl");
    }
  }
  port(const port&) = delete;
  port& operator=(const port&) = delete;
  ~port() = default;

  /// As UCXX_NET_DEVICES spells it.
  [[nodiscard]] const std::string& name() const noexcept { return name_; }
  [[nodiscard]] std::uint8_t number() const noexcept { return number_; }
  [[nodiscard]] ibv_context* context() const noexcept { return context_.get(); }
  [[nodiscard]] ibv_pd* domain() const noexcept { return domain_.get(); }
  [[nodiscard]] ibv_comp_channel* channel() const noexcept { return channel_.get(); }
  [[nodiscard]] const ibv_device_attr& limits() const noexcept { return limits_; }
  [[nodiscard]] std::uint32_t max_message() const noexcept { return state_.max_msg_sz; }
  [[nodiscard]] bool has_atomics() const noexcept { return limits_.atomic_cap != IBV_ATOMIC_NONE; }
  [[nodiscard]] bool is_soft_roce() const noexcept { return limits_.vendor_id == 0xFFFFFF; }
  [[nodiscard]] std::uint16_t partition_index() const noexcept { return partition_index_; }
  [[nodiscard]] const port_address& address() const noexcept { return address_; }
  [[nodiscard]] const_bytes device_address() const noexcept { return packed_; }

  /// With this port's latency, and all its bandwidth as shared. The views must outlive the result.
  [[nodiscard]] interface_address interface(interface_attributes nominal,
                                            const_bytes address) const noexcept {
    const link_speed speed = speed_of(state_.active_width, state_.active_speed, address_);
    nominal.bandwidth = 0;
    nominal.latency = speed.latency;
    return {nominal, device_address(), address, speed.bandwidth};
  }

  [[nodiscard]] std::string_view why_unreachable(const_bytes device_address) const noexcept {
    const std::optional<port_address> theirs = port_address::unpack(device_address);
    return theirs ? why_no_path(address_, *theirs) : "the peer's device address is malformed";
  }

  [[nodiscard]] ibv_ah_attr route_to(const port_address& theirs, unsigned path = 0) const noexcept {
    return route_between(address_, number_, gid_index_, theirs, path);
  }

  /// On RoCE the kernel looks the neighbour up meanwhile. Throws errc::unreachable if there is no route.
  [[nodiscard]] handle<ibv_ah> address_handle(const port_address& theirs) const {
    ibv_ah_attr route = route_to(theirs);
    ibv_ah* made = ::ibv_create_ah(domain(), &route);
    if (const int cause = errno; made == nullptr && cause != ENOMEM) {
      raise(errc::unreachable, text("%s has no route to the peer (ibv_create_ah: %s)", name_.c_str(),
                                    std::generic_category().message(cause).c_str()));
    }
    return own(made, "ibv_create_ah");
  }

  /// Takes a new UD queue pair through to where it can send and receive.
  void start_datagrams(ibv_qp* pair, std::uint32_t queue_key) const {
    ibv_qp_attr step{};
    step.qp_state = IBV_QPS_INIT;
    step.pkey_index = partition_index_;
    step.port_num = number_;
    step.qkey = queue_key;
    check(::ibv_modify_qp(pair, &step, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY),
          "ibv_modify_qp");
    step.qp_state = IBV_QPS_RTR;
    check(::ibv_modify_qp(pair, &step, IBV_QP_STATE), "ibv_modify_qp");
    step.qp_state = IBV_QPS_RTS;
    check(::ibv_modify_qp(pair, &step, IBV_QP_STATE | IBV_QP_SQ_PSN), "ibv_modify_qp");
  }

 private:
  void find_address(std::optional<unsigned> wanted) {
    std::vector<ibv_gid_entry> table;
    // A route names its GID in one byte.
    for (int index = 0; index < std::min(state_.gid_tbl_len, 256); ++index) {
      ibv_gid_entry entry{};
      if (::ibv_query_gid_ex(context(), number_, static_cast<std::uint32_t>(index), &entry, 0) == 0)
        table.push_back(entry);
    }
    const std::optional<ibv_gid_entry> chosen = choose_gid(table, wanted);
    if (!chosen) {
      raise(errc::unsupported,
            wanted ? text("it has no GID at index %u (UCXX_IB_GID_INDEX)", *wanted) : "it has no GID");
    }
    gid_index_ = static_cast<std::uint8_t>(chosen->gid_index);

    std::vector<std::uint16_t> partitions(std::max<std::size_t>(state_.pkey_tbl_len, 1));
    for (std::size_t index = 0; index < partitions.size(); ++index) {
      __be16 key = 0;
      if (::ibv_query_pkey(context(), number_, static_cast<int>(index), &key) != 0)
        raise_errno("ibv_query_pkey");
      partitions[index] = ntohs(key);
      if (partitions[index] > full_member) break;  // Each query reads a file.
    }
    partition_index_ = choose_partition(partitions);
    address_ = address_of(state_, *chosen, partitions[partition_index_]);
    packed_ = address_.pack();
  }

  std::string name_;
  std::uint8_t number_;
  std::uint8_t gid_index_ = 0;
  std::uint16_t partition_index_ = 0;
  handle<ibv_context> context_;
  handle<ibv_pd> domain_;
  handle<ibv_comp_channel> channel_;
  std::array<fork_guard, 3> guards_;  ///< So that nothing a forked child destroys is its parent's.
  ibv_device_attr limits_{};
  ibv_port_attr state_{};
  port_address address_;
  std::array<std::byte, port_address::packed_size> packed_{};
};

}  // namespace ucxx::impl::verbs
