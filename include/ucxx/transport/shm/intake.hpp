// The frames that come in on a connection, from its ring and its baton, and when a reply may take the baton.
#pragma once

#include <atomic>
#include <cstdint>

#include <ucxx/base/inlining.hpp>
#include <ucxx/transport/shm/baton.hpp>
#include <ucxx/transport/shm/producer.hpp>

namespace ucxx::impl::shm {

class intake : consumer {
 public:
  intake(ring& own, annex* more) noexcept : consumer(own, more) {}
  intake(const intake&) = delete;
  intake& operator=(const intake&) = delete;

  // These concern the ring alone.
  using consumer::look_ahead;
  using consumer::max_batch;
  using consumer::release;
  using consumer::request_wake;
  using consumer::shared;
  using consumer::skip;
  using consumer::withdraw_wake_request;
  [[nodiscard]] bool ring_has_frame() const noexcept { return consumer::has_frame(); }

  // The next four do as the consumer's, for the frames of both.

  UCXX_FLATTENED state pop(item& out) noexcept {
    if (baton_.is_awaited()) [[unlikely]] {
      switch (look()) {
        case found::nothing: return state::empty;
        case found::nonsense: return state::corrupt;
        case found::in_baton: out = baton_.last(); return state::ready;
        case found::in_ring: break;
      }
    }
    return consumer::pop(out);
  }

  void unpop(const item& last) noexcept { baton_.brought(last) ? baton_.unpop() : consumer::unpop(last); }

  [[nodiscard]] frame_run peek_run(const item& last) const noexcept {
    frame_run run = consumer::peek_run(last);
    if (baton_.has_come()) [[unlikely]]
      run.count = 0;
    return run;
  }

  [[nodiscard, gnu::noinline]] bool has_frame() const noexcept {
    return ring_has_frame() || baton_.has_come();
  }

  /// Grows with each frame that is popped and not put back.
  [[nodiscard]] std::uint64_t traffic() const noexcept { return cells_passed() + baton_.frames_taken(); }

  /// From now on the peer may pass the baton in `line`. Both sides know its file by that number.
  void watch(slot& line, std::uint64_t file, baton::side own, producer& replies) noexcept {
    baton_.bind(line, own);
    replies_ = &replies;
    file_ = file;
    // Relaxed: it guards no data.
    shared().baton_file.store(file, std::memory_order_relaxed);
  }

  /// Replies gain by the baton if they take no longer than that; with 0, never. One that has been kept is
  /// tried again.
  void set_passing(duration max_turnaround) noexcept {
    if (replies_ == nullptr) return;
    baton_.replies.allow(max_turnaround);
    // Relaxed: it guards no data.
    passes_ = max_turnaround != duration() &&
              replies_->shared().baton_file.load(std::memory_order_relaxed) == file_;
    replies_->offer(passes_ && baton_.is_held() ? &baton_ : nullptr);
  }

  [[nodiscard]] UCXX_TRIVIAL const producer* replies() const noexcept { return replies_; }

  /// For when either end of the replies' way is about to go. A frame can still come in the baton.
  void stop_passing() noexcept {
    set_passing({});
    replies_ = nullptr;
  }

 private:
  enum class found : std::uint8_t { nothing, nonsense, in_baton, in_ring };

  /// Whether the baton has brought the answer to a lone request. In an exchange or a stream, slots are
  /// faster.
  [[nodiscard]] bool is_dialogue() const noexcept {
    return baton_.answers(replies_->slots_used()) && replies_->slots_since_receive() <= 1;
  }

  /// Pops the baton's frame if that is the next.
  [[gnu::noinline, gnu::flatten]] found look() noexcept {
    const bool in_ring = ring_has_frame();
    const state of_baton = baton_.pop();
    if (of_baton == state::empty) return in_ring ? found::in_ring : found::nothing;
    if (of_baton == state::corrupt) return found::nonsense;
    if (passes_ && baton_.is_held() && is_dialogue() && baton_.replies.is_prompt()) {
      baton_.replies.note_request();
      replies_->offer(&baton_);
    }
    return found::in_baton;
  }

  baton baton_{*this};
  bool passes_ = false;
  producer* replies_ = nullptr;
  std::uint64_t file_ = 0;
};

}  // namespace ucxx::impl::shm
