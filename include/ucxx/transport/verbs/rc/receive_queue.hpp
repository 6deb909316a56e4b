// The receive queue that all the connections of a port share.
#pragma once

#include <ucxx/transport/verbs/rc/buffers.hpp>

namespace ucxx::impl::verbs::rc {

/// It has a window of buffers for each connection that sends, up to its limit. Past that the windows overlap,
/// and if it does run dry the senders' adapters wait and try again.
class receive_queue {
 public:
  static constexpr std::size_t max_buffers = std::size_t{16} * window;

  explicit receive_queue(const port& owner)
      : buffers_(owner.domain(), step), limit_(limit_for(owner)), queue_(create(owner, limit_)) {
    check(replenish(), "ibv_post_srq_recv");
  }

  [[nodiscard]] ibv_srq* get() const noexcept { return queue_.get(); }
  [[nodiscard]] const std::byte* data(buffer_pool::index buffer) const noexcept {
    return buffers_.data(buffer);
  }

  void give_back(buffer_pool::index buffer) noexcept {
    buffers_.give_back(buffer);
    if (buffers_.available() >= 2 * batch) [[unlikely]]
      keep_stocked();
  }

  /// For a poll that has found nothing, where posting delays no message.
  void top_up() noexcept {
    if (buffers_.available() >= batch) [[unlikely]]
      keep_stocked();
  }

  /// The one window more covers the sends that carry only credits, and the buffers that wait for a batch.
  [[gnu::cold, gnu::noinline]] void add_sender() noexcept {
    ++senders_;
    if (buffers_.size() < (senders_ + 1) * window && buffers_.size() + step <= limit_ &&
        buffers_.try_to_grow())
      keep_stocked();
  }
  void remove_sender() noexcept { --senders_; }

 private:
  static constexpr std::size_t batch = 16;
  static constexpr std::size_t step = std::size_t{2} * window;  ///< The buffers it begins with, and grows by.

  /// Most of a small allowance of locked memory is left to the application.
  static std::size_t limit_for(const port& owner) noexcept {
    rlimit locked{};
    ::getrlimit(RLIMIT_MEMLOCK, &locked);
    const auto most = std::min<std::size_t>(
        {max_buffers, static_cast<std::size_t>(owner.limits().max_srq_wr), locked.rlim_cur / 4 / max_frame});
    return std::max<std::size_t>(most, step);
  }

  static handle<ibv_srq> create(const port& owner, std::size_t entries) {
    ibv_srq_init_attr wanted{nullptr, {static_cast<std::uint32_t>(entries), 1, 0}};
    return own(::ibv_create_srq(owner.domain(), &wanted), "ibv_create_srq");
  }

  /// The queue has room for every buffer, so only a failed device refuses, and that has its own event.
  void keep_stocked() noexcept { static_cast<void>(replenish()); }

  [[gnu::noinline]] int replenish() noexcept {
    while (buffers_.available() >= batch) {
      std::array<ibv_sge, batch> pieces{};
      std::array<ibv_recv_wr, batch> requests{};
      for (std::size_t at = 0; at < batch; ++at) {
        const buffer_pool::index buffer = buffers_.take();
        pieces[at] = buffers_.piece(buffer, max_frame);
        requests[at] = {buffer, nullptr, &pieces[at], 1};
      }
      if (const int error = post_receives(get(), requests); error != 0) return error;
    }
    return 0;
  }

  buffer_pool buffers_;
  std::size_t limit_;
  handle<ibv_srq> queue_;
  std::size_t senders_ = 0;
};

}  // namespace ucxx::impl::verbs::rc
