// The one UD queue pair of a port, with its buffers. It sends and receives datagrams, and promises nothing.
#pragma once

#include <utility>

#include <ucxx/transport/verbs/completion_queue.hpp>

namespace ucxx::impl::ud {

/// Where a datagram is to go.
struct destination {
  ibv_ah* handle = nullptr;
  std::uint32_t number = 0;
  std::uint32_t key = 0;
};

class queue_pair {
 public:
  explicit queue_pair(const verbs::port& port)
      : port_(port),
        mtu_(verbs::bytes_in(port.address().mtu)),
        buffers_(port.domain(), (send_slots + receive_slots) * slot_size()),
        completions_(port, send_slots + receive_slots) {
    ibv_qp_init_attr wanted{};
    wanted.send_cq = wanted.recv_cq = completions_.get();
    wanted.cap = {send_slots, receive_slots, 1, 1, 128};
    wanted.qp_type = IBV_QPT_UD;
    pair_ = verbs::create_queue_pair(port.domain(), wanted);
    max_inline_ = wanted.cap.max_inline_data;
    start();
  }

  [[nodiscard]] std::uint32_t number() const noexcept { return pair_->qp_num; }
  [[nodiscard]] std::uint32_t key() const noexcept { return key_; }

  /// False if every slot is taken. The adapter frees them only as a signalled request is polled.
  [[nodiscard]] bool send(const destination& to, std::span<const std::byte> packet) noexcept {
    if (health_ != health::good) return health_ == health::dead;
    if (posted_ - completed_ == send_slots) return false;
    ibv_sge piece{reinterpret_cast<std::uintptr_t>(packet.data()), static_cast<std::uint32_t>(packet.size()),
                  0};
    const bool fits_inline = packet.size() <= max_inline_;
    if (!fits_inline) {
      const std::size_t offset = (receive_slots + posted_ % send_slots) * slot_size();
      std::memcpy(buffers_.data() + offset, packet.data(), packet.size());
      piece = buffers_.piece(offset, packet.size());
    }
    ibv_send_wr request{};
    request.wr_id = ++posted_ | send_mark;
    request.sg_list = &piece;
    request.num_sge = 1;
    request.opcode = IBV_WR_SEND;
    request.send_flags = fits_inline ? unsigned{IBV_SEND_INLINE} : 0U;
    if (draining_ || posted_ - signalled_ == signal_interval) {
      request.send_flags |= IBV_SEND_SIGNALED;
      signalled_ = posted_;
    }
    request.wr.ud = {to.handle, to.number, to.key};
    last_ = to;
    if (verbs::post_sends(pair_.get(), request) != 0) fail();
    return true;
  }

  /// Hands over each datagram that has come. Returns how many completions there were.
  template <std::invocable<std::span<const std::byte>> Take>
  unsigned poll(Take take) noexcept {
    if (found_.empty()) found_ = completions_.poll(space_);
    if (found_.empty() && health_ != health::failed) [[likely]]
      return 0;
    const std::span<const ibv_wc> found = std::exchange(found_, {});
    for (const ibv_wc& each : found) {
      if (each.status != IBV_WC_SUCCESS) {
        fail();
      } else if ((each.wr_id & send_mark) != 0) {
        completed_ = each.wr_id & ~send_mark;
      } else if (each.byte_len >= verbs::route_header) {
        take({buffers_.data() + each.wr_id * slot_size() + verbs::route_header,
              each.byte_len - verbs::route_header});
        ++spent_;
      }
    }
    while (health_ == health::good && spent_ >= receive_batch) post_batch();
    if (health_ == health::failed) restart();
    return static_cast<unsigned>(found.size());
  }

  /// Whether every send has left the adapter. If not, polling will show when.
  [[nodiscard]] bool drain() noexcept {
    draining_ = true;
    // Only a later request can tell of one that was not signalled. An empty datagram harms nobody.
    if (signalled_ != posted_) static_cast<void>(send(last_, {}));
    return health_ != health::good || completed_ == posted_;
  }

  /// False if there is work already.
  [[nodiscard]] bool arm() noexcept {
    if (health_ == health::dead) return true;
    if (health_ == health::failed || !completions_.arm()) return false;
    if (found_.empty()) found_ = completions_.poll(space_);
    return found_.empty();
  }

  /// One bad request, or one bad datagram, stops the queue pair for every peer. The next poll starts it
  /// again.
  void fail() noexcept {
    if (health_ == health::good) health_ = health::failed;
  }

  /// From now on it drops everything, and so its peers are lost in time.
  void give_up() noexcept { health_ = health::dead; }

 private:
  enum class health : std::uint8_t { good, failed, dead };

  static constexpr std::uint32_t send_slots = 128;
  static constexpr std::uint32_t signal_interval = 32;
  static constexpr std::uint32_t receive_slots = 256;
  static constexpr std::uint32_t receive_batch = 16;
  static_assert(signal_interval <= send_slots && receive_slots % receive_batch == 0);
  static constexpr std::uint64_t send_mark = std::uint64_t{1} << 63;

  [[nodiscard]] std::size_t slot_size() const noexcept { return mtu_ + cache_line; }

  void start() {
    port_.start_datagrams(pair_.get(), key_);
    posted_ = signalled_ = completed_ = 0;
    next_receive_ = 0;
    health_ = health::good;
    for (spent_ = receive_slots; spent_ != 0;) post_batch();
  }

  /// Receives complete in the order posted, so the spent slots always lie together.
  void post_batch() noexcept {
    std::array<ibv_sge, receive_batch> pieces{};
    std::array<ibv_recv_wr, receive_batch> requests{};
    for (std::size_t i = 0; i < receive_batch; ++i) {
      pieces[i] = buffers_.piece((next_receive_ + i) * slot_size(), verbs::route_header + mtu_);
      requests[i] = {next_receive_ + i, nullptr, &pieces[i], 1};
    }
    next_receive_ = (next_receive_ + receive_batch) % receive_slots;
    spent_ -= receive_batch;
    if (verbs::post_receives(pair_.get(), std::span<ibv_recv_wr>(requests)) != 0) give_up();
  }

  /// It keeps its number. Whatever was in its queues is lost, like any datagram.
  [[gnu::cold, gnu::noinline]] void restart() noexcept {
    try {
      ibv_qp_attr step{};
      for (const ibv_qp_state state : {IBV_QPS_ERR, IBV_QPS_RESET}) {
        step.qp_state = state;
        verbs::check(::ibv_modify_qp(pair_.get(), &step, IBV_QP_STATE), "ibv_modify_qp");
      }
      while (!completions_.poll(space_).empty()) {
      }
      start();
    } catch (const std::exception& error) {
      warn("a UD queue pair has failed for good", error.what());
      give_up();
    }
  }

  const verbs::port& port_;
  std::uint32_t mtu_;
  std::uint32_t key_ = verbs::random_queue_key();
  verbs::pinned_buffer buffers_;
  verbs::completion_queue completions_;
  verbs::handle<ibv_qp> pair_;
  std::uint32_t max_inline_ = 0;
  health health_ = health::good;
  bool draining_ = false;

  // Counts of send requests.
  std::uint64_t posted_ = 0;
  std::uint64_t signalled_ = 0;
  std::uint64_t completed_ = 0;
  destination last_;

  std::size_t next_receive_ = 0;
  std::size_t spent_ = 0;  ///< Receive slots that wait to be posted again.
  std::array<ibv_wc, 32> space_{};
  std::span<ibv_wc> found_;  ///< Polled by `arm`, and not yet handled.
};

}  // namespace ucxx::impl::ud
