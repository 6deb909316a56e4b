// The small UD queue pair through which a port exchanges wire-up notes. Any of them may be lost.
#pragma once

#include <sched.h>

#include <ucxx/base/clock.hpp>
#include <ucxx/transport/verbs/completion_queue.hpp>
#include <ucxx/transport/verbs/rc/wire.hpp>

namespace ucxx::impl::verbs::rc {

/// Another port's mailbox.
struct addressee {
  addressee(const port& from, const port_address& their_port, const doorway& their_door)
      : device(their_port), door(their_door), route(from.address_handle(their_port)) {}

  port_address device;
  doorway door;
  std::shared_ptr<ibv_ah> route;  ///< Shared with each note that is on its way out.
};

class mailbox {
 public:
  static constexpr std::size_t receives = 128;

  mailbox(const port& owner, const completion_queue& arrivals)
      : port_(owner), memory_(owner.domain(), (receives + sends) * slot_size), departures_(owner, sends) {
    ibv_qp_init_attr wanted{
        nullptr, departures_.get(), arrivals.get(), nullptr, {sends, receives, 1, 1, 0}, IBV_QPT_UD, 0};
    pair_ = create_queue_pair(owner.domain(), wanted);
    start();
  }

  [[nodiscard]] std::uint32_t number() const noexcept { return pair_->qp_num; }
  [[nodiscard]] std::uint32_t key() const noexcept { return key_; }

  void send(const addressee& to, const note& words) noexcept {
    reap();
    if (sent_ - departed_ == sends) return;
    const std::size_t offset = (receives + sent_ % sends) * slot_size;
    copy_bytes(memory_.data() + offset, bytes_of(words).data(), sizeof words);
    ibv_sge piece = memory_.piece(offset, sizeof words);
    ibv_send_wr request{};
    request.wr_id = sent_;
    request.sg_list = &piece;
    request.num_sge = 1;
    request.opcode = IBV_WR_SEND;
    request.send_flags = IBV_SEND_SIGNALED;
    request.wr.ud = {to.route.get(), to.door.queue_pair, to.door.queue_key};
    if (post_sends(pair_.get(), request) == 0) routes_[sent_++ % sends] = to.route;
  }

  /// Takes a completion of its own from the port's queue.
  std::optional<note> receive(const ibv_wc& arrival) noexcept {
    if (arrival.wr_id / receives != generation_) return std::nullopt;
    if (arrival.status != IBV_WC_SUCCESS) {
      restart();
      return std::nullopt;
    }
    const std::size_t slot = arrival.wr_id % receives;
    const std::optional<note> words =
        read_record<note>({memory_.data() + slot * slot_size + route_header,
                           std::max<std::size_t>(arrival.byte_len, route_header) - route_header});
    if (post_receive(slot) != 0) restart();
    return words;
  }

  /// Gives the last notes a moment to leave, as destroying the queue pair would drop them.
  void see_off() noexcept {
    const time_point limit = after(std::chrono::milliseconds(100));
    for (reap(); departed_ != sent_ && clock::now() < limit; reap()) ::sched_yield();
  }

 private:
  static constexpr std::size_t sends = 256;
  static constexpr std::size_t slot_size = 256;
  static_assert(route_header + sizeof(note) <= slot_size && sizeof(note) <= bytes_in(IBV_MTU_256));

  void start() {
    port_.start_datagrams(pair_.get(), key_);
    for (std::size_t slot = 0; slot < receives; ++slot) check(post_receive(slot), "ibv_post_recv");
  }

  int post_receive(std::size_t slot) noexcept {
    ibv_sge piece = memory_.piece(slot * slot_size, slot_size);
    ibv_recv_wr request{generation_ * receives + slot, nullptr, &piece, 1};
    return post_receives(pair_.get(), {&request, 1});
  }

  void reap() noexcept {
    for (ibv_wc done{}; !departures_.poll({&done, 1}).empty();) {
      if (done.wr_id < departed_) continue;  // From before a restart.
      routes_[departed_++ % sends].reset();
      if (done.status != IBV_WC_SUCCESS) restart();
    }
  }

  /// One failed request, such as a send while the link is down, stops the whole queue pair.
  [[gnu::cold]] void restart() noexcept {
    ibv_qp_attr reset{};
    reset.qp_state = IBV_QPS_RESET;
    try {
      ++generation_;
      check(::ibv_modify_qp(pair_.get(), &reset, IBV_QP_STATE), "ibv_modify_qp");
      departed_ = sent_;
      start();
    } catch (const std::exception& error) {
      warn("an RDMA port can make no more connections", error.what());
    }
  }

  const port& port_;
  std::uint32_t key_ = random_queue_key();
  pinned_buffer memory_;
  std::array<std::shared_ptr<ibv_ah>, sends> routes_;
  completion_queue departures_;
  handle<ibv_qp> pair_;
  std::uint64_t sent_ = 0;
  std::uint64_t departed_ = 0;
  std::uint64_t generation_ = 0;
};

}  // namespace ucxx::impl::verbs::rc
