// Work requests on their way to one queue pair, so that the answers to a poll cost one call.
#pragma once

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

  /// The next request for `pair`. If posting it fails, `error` gets the errno value.
  entry& add(ibv_qp* pair, int& error) noexcept {
    if (pair != pair_ || count_ == entries_.size()) post();
    pair_ = pair;
    error_ = &error;
    entry& added = entries_[count_];
    if (count_ != 0) entries_[count_ - 1].request.next = &added.request;
    ++count_;
    added.request.next = nullptr;
    added.request.sg_list = &added.piece;
    return added;
  }

  /// To follow each `add`, once the request is filled in.
  void commit() noexcept {
    if (!holding_) post();
  }

  void hold() noexcept { holding_ = true; }

  void release() noexcept {
    holding_ = false;
    post();
  }

  void post() noexcept {
    if (count_ == 0) return;
    count_ = 0;
    if (const int error = post_sends(pair_, entries_[0].request); error != 0) *error_ = error;
  }

 private:
  ibv_qp* pair_ = nullptr;
  int* error_ = nullptr;
  std::size_t count_ = 0;
  bool holding_ = false;
  std::array<entry, 16> entries_{};
};

}  // namespace ucxx::impl::verbs::rc
