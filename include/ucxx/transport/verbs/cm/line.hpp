// A connection that librdmacm makes between a client and a listener, on which each says one message.
#pragma once

#include <utility>
#include <vector>

#include <ucxx/transport/verbs/cm/manager.hpp>
#include <ucxx/transport/verbs/port_set.hpp>

namespace ucxx::impl::verbs::cm {

/// The private data of a request has room for 56 bytes, so the messages take a queue pair. That is made on
/// one of `ports`, since librdmacm's own devices would be shared with a forked child.
class line final : client {
 public:
  static constexpr std::size_t max_message = 8192;

  /// A client's, which tries each of the places in turn.
  line(const manager& events, const port_set& ports, std::vector<place> places)
      : manager_(events), ports_(ports), places_(std::move(places)) {
    try_next();
  }

  /// A listener's. Throws if it cannot pick up: call_failed if the client has given up.
  line(const manager& events, const port_set& ports, id_handle caller)
      : manager_(events),
        ports_(ports),
        id_(std::move(caller)),
        far_end_(place::of(*::rdma_get_peer_addr(id_.get()))) {
    id_->context = static_cast<client*>(this);
    make_pair();
    connect_pair();
    rdma_conn_param answer = parameters();
    if (::rdma_accept(id_.get(), &answer) != 0) raise_errno("rdma_accept");
    connected_ = true;
  }

  line(const line&) = delete;
  line& operator=(const line&) = delete;
  ~line() = default;

  /// Whether the private data of a request or of its answer is ours.
  static bool is_ours(const event& happened) noexcept { return happened.marker == marker; }

  [[nodiscard]] bool is_connected() const noexcept { return connected_; }
  [[nodiscard]] bool has_ended() const noexcept { return ended_; }
  [[nodiscard]] bool is_shut() const noexcept { return !id_; }
  [[nodiscard]] bool is_sending() const noexcept { return sending_ && !ended_; }
  /// What went wrong at each place that a client has tried.
  [[nodiscard]] const std::string& failures() const noexcept { return failures_; }
  [[nodiscard]] const place& far_end() const noexcept { return far_end_; }

  /// Only the first message is sent. If it cannot be, the line ends.
  void say(std::int8_t status, const_bytes data) noexcept {
    if (!connected_ || ended_ || is_inherited() || std::exchange(has_spoken_, true)) return;
    if (data.size() > max_message) return shut();
    copy_bytes(wires_->memory.data() + max_message, data.data(), data.size());
    ibv_sge piece = wires_->memory.piece(max_message, data.size());
    ibv_send_wr request{};
    request.wr_id = sent;
    request.sg_list = &piece;
    request.num_sge = data.empty() ? 0 : 1;
    request.opcode = IBV_WR_SEND_WITH_IMM;
    request.send_flags = IBV_SEND_SIGNALED;
    request.imm_data = htonl(static_cast<std::uint8_t>(status));
    sending_ = post_sends(wires_->pair.get(), request) == 0;
    if (!sending_) shut();
  }

  /// Gives the other side's message once.
  std::optional<call_message> hear() {
    poll();
    if (!arrival_) return std::nullopt;
    call_message heard{static_cast<std::int8_t>(ntohl(arrival_->imm_data)),
                       vector<std::byte>(arrival_->byte_len)};
    copy_bytes(heard.data.data(), wires_->memory.data(), heard.data.size());
    arrival_.reset();
    return heard;
  }

  /// Takes its completions, and has the next one wake the worker.
  void poll() noexcept {
    if (!wires_) return;
    if (!wires_->completions.arm()) ended_ = true;
    std::array<ibv_wc, 2> space{};
    for (const ibv_wc& done : wires_->completions.poll(space)) {
      if (done.status != IBV_WC_SUCCESS) ended_ = true;
      if (done.wr_id == sent) sending_ = false;
      if (done.wr_id == received && done.status == IBV_WC_SUCCESS) arrival_ = done;
    }
    if (released_ && !is_sending()) shut();
  }

  /// Hangs up, as soon as what it has said has arrived.
  void release() noexcept {
    if (is_inherited()) return;
    released_ = true;
    poll();
    if (!wires_) shut();
  }

  /// Hangs up now. It then refers to nothing, and so may outlive its transport.
  void shut() noexcept {
    if (is_inherited()) return;
    ended_ = true;
    arrival_.reset();
    wires_.reset();
    id_.reset();
  }

 private:
  static constexpr std::uint64_t marker = 0x01'00'6D'63'78'78'63'75;  // "ucxxcm", and a version
  static constexpr std::uint64_t received = 0;
  static constexpr std::uint64_t sent = 1;

  struct wires {
    explicit wires(const port& over) : memory(over.domain(), 2 * max_message), completions(over, 2) {
      ibv_qp_init_attr wanted{
          nullptr, completions.get(), completions.get(), nullptr, {1, 1, 1, 1, 0}, IBV_QPT_RC, 0};
      pair = create_queue_pair(over.domain(), wanted);
    }

    pinned_buffer memory;
    completion_queue completions;
    handle<ibv_qp> pair;
  };

  /// A forked child may drop its copy of a listener or a request, but shares the queues with its parent.
  [[nodiscard]] bool is_inherited() const noexcept { return !is_shut() && ports_.inherited(); }

  void on(event happened) noexcept override {
    if (connected_) {
      if (happened.type != RDMA_CM_EVENT_ESTABLISHED && happened.type != RDMA_CM_EVENT_ADDR_CHANGE)
        ended_ = true;
      return;
    }
    try {
      try {
        advance(happened);
      } catch (const std::runtime_error& error) {
        note_failure(error.what());
        try_next();
      }
    } catch (const std::exception&) {
      shut();  // There is no memory or no id left for another attempt.
    }
  }

  /// One step of a client's dialing.
  void advance(const event& happened) {
    if (happened.type == RDMA_CM_EVENT_ADDR_RESOLVED) {
      if (::rdma_resolve_route(id_.get(), lookup_milliseconds) != 0) raise_errno("rdma_resolve_route");
    } else if (happened.type == RDMA_CM_EVENT_ROUTE_RESOLVED) {
      make_pair();
      rdma_conn_param request = parameters();
      if (::rdma_connect(id_.get(), &request) != 0) raise_errno("rdma_connect");
    } else if (happened.type == RDMA_CM_EVENT_CONNECT_RESPONSE) {
      if (!is_ours(happened)) throw call_failed("what listens there is not ucxx");
      connect_pair();
      if (::rdma_establish(id_.get()) != 0) raise_errno("rdma_establish");
      connected_ = true;
    } else if (happened.type == RDMA_CM_EVENT_REJECTED) {
      throw call_failed(happened.status == invalid_service_id ? "Connection refused"
                                                              : "it hung up without an answer");
    } else if (happened.type == RDMA_CM_EVENT_ADDR_ERROR) {
      throw call_failed("no RDMA port has a route to it");
    } else if (happened.type != RDMA_CM_EVENT_ADDR_CHANGE) {
      throw call_failed(::rdma_event_str(happened.type));
    }
  }

  void try_next() {
    wires_.reset();
    while (tried_ < places_.size()) {
      far_end_ = places_[tried_++];
      id_ = manager_.make_id(*this, RDMA_PS_TCP);
      if (::rdma_resolve_addr(id_.get(), nullptr, socket_address(far_end_).get(), lookup_milliseconds) == 0)
        return;
      note_failure(std::generic_category().message(errno));
    }
    shut();
  }

  void note_failure(const std::string& why) {
    failures_.append(failures_.empty() ? "" : "; ").append(far_end_.spelled()).append(": ").append(why);
  }

  void make_pair() {
    for (std::size_t at = 0; at < ports_.size() && !wires_; ++at) {
      if (is_on(*id_, ports_[at])) wires_.emplace(ports_[at]);
    }
    if (!wires_) raise(errc::unreachable, "its route is over an RDMA port that cannot be used");
    move_pair(IBV_QPS_INIT);
    ibv_sge piece = wires_->memory.piece(0, max_message);
    ibv_recv_wr request{received, nullptr, &piece, 1};
    check(post_receives(wires_->pair.get(), {&request, 1}), "ibv_post_recv");
    poll();
  }

  void connect_pair() {
    // The first step again, since only the answer settles the partition and the rights.
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) move_pair(state);
  }

  void move_pair(ibv_qp_state state) {
    ibv_qp_attr step{};
    step.qp_state = state;
    int fields = 0;
    if (::rdma_init_qp_attr(id_.get(), &step, &fields) != 0) {
      if (errno == EINVAL) throw call_failed("it hung up without an answer");
      raise_errno("rdma_init_qp_attr");
    }
    check(::ibv_modify_qp(wires_->pair.get(), &step, fields), "ibv_modify_qp");
  }

  [[nodiscard]] rdma_conn_param parameters() const noexcept {
    rdma_conn_param chosen{};
    chosen.private_data = &marker;
    chosen.private_data_len = sizeof marker;
    chosen.retry_count = retry_count;
    chosen.qp_num = wires_->pair->qp_num;
    return chosen;
  }

  const manager& manager_;
  const port_set& ports_;
  std::vector<place> places_;
  std::size_t tried_ = 0;
  std::string failures_;
  id_handle id_;
  place far_end_;
  std::optional<wires> wires_;
  std::optional<ibv_wc> arrival_;
  bool connected_ = false;
  bool has_spoken_ = false;
  bool sending_ = false;
  bool ended_ = false;
  bool released_ = false;
};

}  // namespace ucxx::impl::verbs::cm
