// Work requests on their way to one queue pair, so that the answers to a poll cost one call.
#pragma once

#include <utility>

#include <ucxx/transport/verbs/handles.hpp>

namespace ucxx::impl::verbs::rc {

class batch {
 public:
  /// With its headers, a request of this much fills four 64-byte blocks of an mlx5 send queue.
  static constexpr std::uint32_t max_inline = 220;

  struct entry {
    ibv_send_wr request;
    ibv_sge piece;
    std::array<std::byte, max_inline> bytes;
  };

  struct target {
    ibv_qp* pair;
    int error = 0;  ///< The errno value, once a post has failed.
  };

  /// The requests are chained once, and `post` only cuts the chain.
  batch() noexcept {
    for (entry& each : entries_) {
      each.request.sg_list = &each.piece;
      if (&each != &entries_.back()) each.request.next = &(&each + 1)->request;
    }
  }
  batch(const batch&) = delete;
  batch& operator=(const batch&) = delete;
  ~batch() = default;

  entry& add(target& to) noexcept {
    if (last_ != nullptr && (&to != target_ || last_ == &entries_.back())) [[unlikely]]
      post_apart();
    target_ = &to;
    return *(last_ = last_ == nullptr ? entries_.data() : last_ + 1);
  }

  /// To follow each `add`, once the request is filled in.
  void commit() noexcept {
    if (!holding_) post();
  }

  void hold() noexcept { holding_ = true; }

  void release() noexcept {
    holding_ = false;
    if (last_ != nullptr) post_apart();
  }

  void post() noexcept {
    if (last_ == nullptr) return;
    ibv_send_wr*& cut = std::exchange(last_, nullptr)->request.next;
    ibv_send_wr* rest = std::exchange(cut, nullptr);
    if (const int error = post_sends(target_->pair, entries_[0].request); error != 0) target_->error = error;
    cut = rest;
  }

 private:
  /// Keeps the path of a lone request short.
  [[gnu::noinline]] void post_apart() noexcept { post(); }

  target* target_ = nullptr;
  entry* last_ = nullptr;  ///< Null while there is nothing to post.
  bool holding_ = false;
  std::array<entry, 16> entries_{};
};

}  // namespace ucxx::impl::verbs::rc
