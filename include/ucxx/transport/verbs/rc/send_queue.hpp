// A connection's work requests: counting their slots, choosing which to signal, and retiring them.
#pragma once

#include <cassert>
#include <utility>

#include <ucxx/transport/verbs/rc/queue_pair.hpp>

namespace ucxx::impl::verbs::rc {

/// A slot is free only once a completion of its request, or of a later one, has been polled. Every so many
/// requests are signalled, so a full queue always has a completion coming.
class send_queue {
 public:
  send_queue(queue_pair& pair, buffer_pool& staging, batch& outgoing) noexcept
      : pair_(pair), staging_(staging), batch_(outgoing), target_{pair.get()} {}
  send_queue(const send_queue&) = delete;
  send_queue& operator=(const send_queue&) = delete;
  ~send_queue() {
    for (; retired_ != posted_; ++retired_) release(slot_of(retired_));
  }

  [[nodiscard]] bool has_slot() const noexcept { return posted_ - retired_ < queue_pair::depth; }
  [[nodiscard]] bool awaits_completion() const noexcept { return signalled_ > retired_; }
  [[nodiscard]] bool awaits_access() const noexcept { return last_access_ > retired_; }
  /// Whether an access has only unsignalled requests from itself on.
  [[nodiscard]] bool has_silent_access() const noexcept { return last_access_ > signalled_; }
  [[nodiscard]] bool has_silent_frame() const noexcept { return last_frame_ > signalled_; }
  [[nodiscard]] std::uint64_t frames_acknowledged() const noexcept { return frames_acknowledged_; }
  [[nodiscard]] bool has_accessed() const noexcept { return accessed_ != 0; }
  [[nodiscard]] std::size_t take_accessed() noexcept { return std::exchange(accessed_, 0); }

  [[nodiscard]] bool has_failed() const noexcept { return status_ != IBV_WC_SUCCESS || target_.error != 0; }
  /// The errno of a post that has failed, or 0.
  [[nodiscard]] int post_error() const noexcept { return target_.error; }
  [[nodiscard]] ibv_wc_status status() const noexcept { return status_; }
  /// The peer's adapter has refused an access for its key or its range.
  [[nodiscard]] bool is_denied() const noexcept {
    return status_ == IBV_WC_REM_ACCESS_ERR && slots_[retired_ % queue_pair::depth].job == job::access;
  }

  /// False if there is no room.
  [[nodiscard]] bool send(const frame& out, label mark) noexcept {
    const std::size_t size = out.size();
    if (size > pair_.max_inline()) return send_staged(out, mark);
    if (!make_room(false)) [[unlikely]]
      return false;
    batch::entry& next = begin_frame(mark);
    out.copy_to(embed(next, size));
    finish(next, false);
    return true;
  }

  /// False if there is no room. A `confirm` goes by `read_back` instead.
  [[nodiscard]] bool post(const remote_access& access) noexcept {
    const std::size_t size = access.local.size();
    const bool writes = access.what == remote_access::kind::write;
    const bool embedded = writes && size <= pair_.max_inline();
    if (!make_room(!embedded && !access.registered)) return false;
    batch::entry& next = begin(IBV_WR_RDMA_WRITE, job::access);
    aim(next.request, access);
    if (embedded) {
      copy_bytes(embed(next, size), access.local.data(), size);
    } else if (access.registered) {
      next.piece = {access.registered->address, static_cast<std::uint32_t>(size), access.registered->key};
      next.request.num_sge = size != 0 ? 1 : 0;  // To some adapters a piece of length 0 is 2 GiB.
    } else if (writes) {
      copy_bytes(stage(next, size), access.local.data(), size);
    } else {
      stage(next, size);
      slot_of(posted_).landing = access.local;
    }
    last_access_ = posted_ + 1;
    // In a burst of short writes, a probe after the last costs less than a completion for each.
    finish(next, !embedded || !awaits_completion());
    return true;
  }

  /// An access that reads one byte and drops it. False if there is no room.
  [[nodiscard]] bool read_back(keyed_address from) noexcept {
    if (!make_room(true)) return false;
    batch::entry& next = begin(IBV_WR_RDMA_READ, job::access);
    next.request.wr.rdma = {from.address, from.key};
    stage(next, 1);
    last_access_ = posted_ + 1;
    finish(next, true);
    return true;
  }

  /// Sends a label without a frame. There must be a slot.
  void send_label(label mark) noexcept {
    batch::entry& next = begin(IBV_WR_SEND_WITH_IMM, job::upkeep);
    next.request.imm_data = std::bit_cast<__be32>(mark);
    finish(next, false);
  }

  /// A signalled write of no bytes, which needs no key, no buffer and no processor at the peer. There must be
  /// a slot.
  void probe() noexcept {
    batch::entry& next = begin(IBV_WR_RDMA_WRITE, job::upkeep);
    next.request.wr.rdma = {0, 0};
    finish(next, true);
  }

  /// Retires what has completed. Returns whether there was any completion.
  bool reap() noexcept {
    if (status_ != IBV_WC_SUCCESS) return false;
    std::array<ibv_wc, 16> space;  // NOLINT(cppcoreguidelines-pro-type-member-init): the poll fills it
    const std::span<ibv_wc> found = pair_.completions().poll(space);
    for (const ibv_wc& done : found) {
      // Requests complete in order, so even a failure says that all before it have succeeded.
      status_ = done.status;
      const std::uint64_t end = std::min(done.wr_id + (status_ == IBV_WC_SUCCESS ? 1 : 0), posted_);
      retire_until(end);
      if (status_ != IBV_WC_SUCCESS) break;
    }
    return !found.empty();
  }

 private:
  enum class job : std::uint8_t { frame, access, upkeep };

  static constexpr buffer_pool::index no_buffer = UINT32_MAX;
  static constexpr unsigned signal_period = 32;
  /// Buffers come back sooner than slots, as all the port's connections share them.
  static constexpr unsigned staged_signal_period = 8;
  static constexpr unsigned max_buffers = window;
  static constexpr unsigned reserve = 8;
  static_assert(signal_period < queue_pair::depth && staged_signal_period < max_buffers);

  struct slot {
    send_queue::job job = job::upkeep;
    buffer_pool::index buffer = no_buffer;
    mutable_bytes landing;  ///< Where the buffer's bytes go in the end.
  };

  slot& slot_of(std::uint64_t request) noexcept { return slots_[request % queue_pair::depth]; }

  /// If the pool cannot grow, a connection whose peer takes nothing must leave the others some.
  [[nodiscard]] bool is_pool_low() const noexcept {
    return staging_.available() <= std::min<std::size_t>(buffers_, reserve);
  }

  [[nodiscard]] bool has_room(bool staged) const noexcept {
    return has_slot() && (!staged || (buffers_ < max_buffers && !is_pool_low()));
  }

  bool make_room(bool staged) noexcept { return has_room(staged) || find_room(staged); }

  [[gnu::noinline]] bool find_room(bool staged) noexcept {
    reap();
    if (has_failed()) return false;
    if (staged && has_room(false) && buffers_ < max_buffers && is_pool_low()) staging_.try_to_grow();
    return has_room(staged);
  }

  [[gnu::noinline, gnu::flatten]] bool send_staged(const frame& out, label mark) noexcept {
    if (!make_room(true)) return false;
    batch::entry& next = begin_frame(mark);
    out.copy_to(stage(next, out.size()));
    // While the adapter is busy, the fragments of a message share one call. A poll posts any that are left.
    const bool may_wait = out.continued && awaits_completion();
    count(next, wants_buffers_back());
    if (!may_wait) batch_.commit();
    return true;
  }

  batch::entry& begin_frame(label mark) noexcept {
    batch::entry& next = begin(IBV_WR_SEND_WITH_IMM, job::frame);
    next.request.imm_data = std::bit_cast<__be32>(mark);
    last_frame_ = posted_ + 1;
    return next;
  }

  batch::entry& begin(ibv_wr_opcode opcode, job purpose) noexcept {
    // Soft-RoCE would take the request anyway, and hide what overflows the queue of an adapter.
    assert(has_slot());
    slot_of(posted_) = {purpose, no_buffer, {}};
    batch::entry& next = batch_.add(target_);
    next.request.wr_id = posted_;
    next.request.opcode = opcode;
    next.request.num_sge = 0;
    next.request.send_flags = 0;
    return next;
  }

  static void aim(ibv_send_wr& request, const remote_access& access) noexcept {
    const auto [address, key] = access.remote;
    if (access.what == remote_access::kind::fetch_add) {
      request.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
      request.wr.atomic = {address, access.operand, 0, key};
    } else if (access.what == remote_access::kind::compare_swap) {
      request.opcode = IBV_WR_ATOMIC_CMP_AND_SWP;
      request.wr.atomic = {address, access.expected, access.operand, key};
    } else {
      request.opcode = access.what == remote_access::kind::write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
      request.wr.rdma = {address, key};
    }
  }

  static std::byte* embed(batch::entry& next, std::size_t size) noexcept {
    next.piece = {reinterpret_cast<std::uintptr_t>(next.bytes.data()), static_cast<std::uint32_t>(size), 0};
    next.request.num_sge = size != 0 ? 1 : 0;
    next.request.send_flags = IBV_SEND_INLINE;
    return next.bytes.data();
  }

  std::byte* stage(batch::entry& next, std::size_t size) noexcept {
    const buffer_pool::index buffer = slot_of(posted_).buffer = staging_.take();
    ++buffers_;
    next.piece = staging_.piece(buffer, size);
    next.request.num_sge = size != 0 ? 1 : 0;
    ++silent_buffers_;
    return staging_.data(buffer);
  }

  /// Idle connections keep what they have not signalled, so that must never be the pool's last.
  [[nodiscard]] bool wants_buffers_back() const noexcept {
    return silent_buffers_ == staged_signal_period || staging_.available() < port_state::staging_step / 2;
  }

  void finish(batch::entry& next, bool signal) noexcept {
    count(next, signal);
    batch_.commit();
  }

  void count(batch::entry& next, bool signal) noexcept {
    ++posted_;
    if (signal || posted_ - signalled_ == signal_period) {
      next.request.send_flags |= IBV_SEND_SIGNALED;
      signalled_ = posted_;
      silent_buffers_ = 0;
    }
  }

  void retire_until(std::uint64_t end) noexcept {
    unsigned frames = 0;
    unsigned accesses = 0;
    for (std::uint64_t request = std::exchange(retired_, std::max(retired_, end)); request < end; ++request) {
      const slot& done = slot_of(request);
      frames += done.job == job::frame ? 1 : 0;
      accesses += done.job == job::access ? 1 : 0;
      if (done.buffer == no_buffer) continue;
      copy_bytes(done.landing.data(), staging_.data(done.buffer), done.landing.size());
      release(done);
    }
    frames_acknowledged_ += frames;
    accessed_ += accesses;
  }

  void release(const slot& done) noexcept {
    if (done.buffer == no_buffer) return;
    staging_.give_back(done.buffer);
    --buffers_;
  }

  queue_pair& pair_;
  buffer_pool& staging_;
  batch& batch_;
  batch::target target_;
  // Counts of requests: all, and up to the last one that was retired, signalled, a frame and an access.
  std::uint64_t posted_ = 0;
  std::uint64_t retired_ = 0;
  std::uint64_t signalled_ = 0;
  std::uint64_t last_frame_ = 0;
  std::uint64_t last_access_ = 0;
  std::uint64_t frames_acknowledged_ = 0;
  std::size_t accessed_ = 0;
  unsigned buffers_ = 0;
  unsigned silent_buffers_ = 0;
  ibv_wc_status status_ = IBV_WC_SUCCESS;
  std::array<slot, queue_pair::depth> slots_{};
};

}  // namespace ucxx::impl::verbs::rc
