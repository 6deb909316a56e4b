// The copies that move one device buffer: out through pinned chunks, in through them, or directly.
#pragma once

#include <algorithm>

#include <ucxx/base/byte_queue.hpp>
#include <ucxx/base/static_vector.hpp>
#include <ucxx/proto/device/context.hpp>

namespace ucxx::impl {

/// It knows nothing of the user's stream. Its calls throw what the copier does, and `abandon` then cleans up.
class device_pipeline {
 public:
  /// Chunks on their way at once: enough for the bus and the transport each to have the next at hand.
  static constexpr std::size_t depth = 4;

  device_pipeline(device_context& shared, std::byte* data, int device) noexcept
      : shared_(shared), data_(data), device_(device) {}

  [[nodiscard]] bool is_busy() const noexcept {
    return !copies_.empty() || filling_.chunk != nullptr || !backlog_.empty();
  }

  /// Some bytes from `offset` on, if they have arrived. It keeps the next chunks on their way, up to `end`.
  const_bytes read(std::uint64_t offset, std::uint64_t end) {
    while (!copies_.empty() && copies_[0].offset + copies_[0].size <= offset) pop_copy();
    if (copies_.empty()) staged_ = offset;  // A wait for something else may have let go of its chunks.
    while (copies_.size() < depth && staged_ < end) fetch(end);
    if (!first_is_done()) return {};
    return const_bytes(copies_[0].chunk, copies_[0].size).subspan(offset - copies_[0].offset);
  }

  void copy_directly(std::byte* far_end, std::size_t size, bool outwards) {
    shared_.odd_turn = !shared_.odd_turn;
    start(shared_.odd_turn ? copy_queue::direct_odd : copy_queue::direct_even, {}, outwards ? far_end : data_,
          outwards ? data_ : far_end, size);
    ++shared_.worker.counters.device_copies_direct;
  }

  /// Takes the next incoming bytes.
  void write(const_bytes in) { keep(backlog_.empty() ? in.subspan(absorb(in)) : in); }

  /// The same, for a buffer that may not be touched before the next `pump`.
  void keep(const_bytes in) { backlog_.push(shared_.worker.memory, in); }

  /// Moves incoming bytes on, and forgets the copies that are done.
  void pump(bool more_may_come) {
    retire();
    while (!backlog_.empty()) {
      const std::size_t taken = absorb(backlog_.front());
      if (taken == 0) break;
      backlog_.pop(shared_.worker.memory, taken);
    }
    // While the device is busy, a chunk goes on filling. None is kept waiting for a peer.
    if (filling_.chunk != nullptr && (copies_.empty() || !more_may_come)) send_filled();
  }

  void drop_backlog() noexcept {
    while (!backlog_.empty()) backlog_.pop(shared_.worker.memory, backlog_.front().size());
  }

  /// Leaves the buffer and the chunks to their owners.
  void abandon() noexcept {
    try {
      if (!copies_.empty()) copier().drain(device_, queue_);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a queue that has failed is not running
    }
    while (!copies_.empty()) pop_copy();
    release(impl::replace(filling_, copy{}));
    drop_backlog();
  }

 private:
  struct copy {
    std::byte* chunk = nullptr;  ///< Null for a direct copy.
    std::uint64_t offset = 0;
    std::size_t size = 0;
    device_event done{};
    std::uint64_t number = 0;
  };

  [[nodiscard]] device_copier& copier() const noexcept { return shared_.copier(); }

  /// A queue runs in order, so a poll asks the driver once for each however many copies wait there.
  bool first_is_done() {
    copy& first = copies_[0];
    if (!first.done) return true;
    device_context::unfinished_copy& ahead = shared_.unfinished[static_cast<std::size_t>(queue_)];
    if (ahead.device == device_ && ahead.number < first.number) return false;
    const bool done = shared_.has_passed(first.done);
    ahead = {done ? -1 : device_, first.number};
    return done;
  }

  void start(copy_queue queue, const copy& entry, void* to, const void* from, std::size_t size) {
    queue_ = queue;
    copy& started = copies_.push_back(entry);  // First, so that a failure finds it.
    started.number = ++shared_.copies_started;
    copier().copy(device_, queue, to, from, size);
    started.done = copier().mark(device_, queue);
    shared_.worker.counters.device_bytes_staged += entry.size;
  }

  void fetch(std::uint64_t end) {
    const auto size = std::min<std::size_t>(pinned_pool::chunk_size, end - staged_);
    const copy next{shared_.pinned.take(copier(), device_), staged_, size};
    staged_ += size;
    start(copy_queue::from_device, next, next.chunk, data_ + next.offset, size);
  }

  void send_filled() {
    const copy full = impl::replace(filling_, copy{});
    start(copy_queue::to_device, full, data_ + full.offset, full.chunk, full.size);
  }

  /// Takes what the chunks have room for, and says how much that was.
  std::size_t absorb(const_bytes bytes) {
    std::size_t taken = 0;
    while (taken < bytes.size()) {
      if (filling_.chunk == nullptr) {
        retire();
        if (copies_.size() == depth || shared_.incoming_chunks == device_context::max_incoming_chunks) break;
        filling_ = {shared_.pinned.take(copier(), device_), staged_};
        ++shared_.incoming_chunks;
        incoming_ = true;
      }
      const std::size_t count = std::min(bytes.size() - taken, pinned_pool::chunk_size - filling_.size);
      copy_bytes(filling_.chunk + filling_.size, bytes.data() + taken, count);
      taken += count;
      staged_ += count;
      filling_.size += count;
      if (filling_.size == pinned_pool::chunk_size) send_filled();
    }
    return taken;
  }

  void retire() {
    while (!copies_.empty() && first_is_done()) pop_copy();
  }

  void release(const copy& spent) noexcept {
    if (spent.done) copier().recycle(spent.done);
    if (spent.chunk == nullptr) return;
    shared_.pinned.give(spent.chunk);
    if (incoming_) --shared_.incoming_chunks;
  }

  void pop_copy() noexcept {
    release(copies_[0]);
    std::copy(copies_.begin() + 1, copies_.end(), copies_.begin());
    copies_.pop_back();
  }

  device_context& shared_;
  std::byte* data_;
  int device_;
  static_vector<copy, depth> copies_;
  copy filling_;
  byte_queue backlog_;  ///< Incoming bytes for which no chunk could be had, or the stream was not ready.
  std::uint64_t staged_ = 0;  ///< How many bytes have been given a chunk.
  copy_queue queue_ = copy_queue::from_device;
  bool incoming_ = false;
};

}  // namespace ucxx::impl
