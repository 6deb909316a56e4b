// An RC queue pair and its states.
#pragma once

#include <ucxx/transport/verbs/rc/batch.hpp>
#include <ucxx/transport/verbs/rc/port_state.hpp>

namespace ucxx::impl::verbs::rc {

/// Each try waits 4.096 us times 2 to this power: at most about a second, and all of them together no more
/// than half of `patience`.
constexpr std::uint8_t ack_timeout_for(duration patience) noexcept {
  std::uint8_t exponent = 18;
  while (exponent > 1 && duration(std::int64_t{4096} << exponent) * (retry_count + 1) > patience / 2)
    --exponent;
  return exponent;
}

/// It has a completion queue of its own for what it sends, which therefore cannot overrun, and is polled only
/// while a completion is due.
class queue_pair {
 public:
  static constexpr std::uint32_t depth = 128;

  explicit queue_pair(const port_state& over) : port_(over), completions_(over.device, depth) {
    ibv_qp_init_attr wanted{nullptr,
                            completions_.get(),
                            over.arrivals.get(),
                            over.receives.get(),
                            {depth, 0, 1, 0, batch::max_inline},
                            IBV_QPT_RC,
                            0};
    pair_ = create_queue_pair(over.device.domain(), wanted);
    max_inline_ = std::min(wanted.cap.max_inline_data, batch::max_inline);

    ibv_qp_attr step{};
    step.qp_state = IBV_QPS_INIT;
    step.pkey_index = over.device.partition_index();
    step.port_num = over.device.number();
    step.qp_access_flags = access_for(memory_rights::all, over.device.has_atomics());
    modify(step, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  }

  [[nodiscard]] ibv_qp* get() const noexcept { return pair_.get(); }
  [[nodiscard]] std::uint32_t number() const noexcept { return pair_->qp_num; }
  [[nodiscard]] std::size_t max_inline() const noexcept { return max_inline_; }
  [[nodiscard]] completion_queue& completions() noexcept { return completions_; }

  [[nodiscard]] endpoint_record record() const noexcept {
    return {port_.anchor.address(), port_.anchor.keys().remote_key(), number(),
            read_depth(port_.device.limits().max_qp_rd_atom),
            port_.needs_flush_read ? 0 : endpoint_record::no_flush_read};
  }

  /// Both directions start at the packet number `first`.
  void connect(const port_address& device, const endpoint_record& theirs, unsigned path, std::uint32_t first,
               duration patience) {
    ibv_qp_attr step{};
    step.qp_state = IBV_QPS_RTR;
    step.ah_attr = port_.device.route_to(device, path);
    step.path_mtu = path_mtu(port_.device.address(), device);
    step.dest_qp_num = theirs.queue_pair & 0xFFFFFF;
    step.rq_psn = step.sq_psn = first & 0xFFFFFF;
    step.max_dest_rd_atomic = read_depth(port_.device.limits().max_qp_rd_atom);
    step.min_rnr_timer = 12;  // 0.64 ms
    modify(step, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                     IBV_QP_MIN_RNR_TIMER);

    step.qp_state = IBV_QPS_RTS;
    step.timeout = ack_timeout_for(patience);
    step.retry_cnt = retry_count;
    step.rnr_retry = 7;  // For ever: a peer that is short of buffers is alive.
    step.max_rd_atomic =
        std::min(read_depth(port_.device.limits().max_qp_init_rd_atom), read_depth(theirs.read_depth));
    modify(step,
           IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC);
  }

  /// The adapter does nothing more for it. Only a device that has stopped anyway refuses.
  void stop() const noexcept {
    ibv_qp_attr step{};
    step.qp_state = IBV_QPS_ERR;
    ::ibv_modify_qp(get(), &step, IBV_QP_STATE);
  }

 private:
  static constexpr std::uint8_t read_depth(std::int64_t limit) noexcept {
    return static_cast<std::uint8_t>(std::clamp<std::int64_t>(limit, 0, 16));
  }

  void modify(ibv_qp_attr& step, int fields) const {
    check(::ibv_modify_qp(get(), &step, IBV_QP_STATE | fields), "ibv_modify_qp");
  }

  const port_state& port_;
  completion_queue completions_;
  handle<ibv_qp> pair_;
  std::size_t max_inline_ = 0;
};

}  // namespace ucxx::impl::verbs::rc
