// The usual end of a tagged receive: one frame brings a message that it accepts and has room for.
#pragma once

#include <cstdint>

#include <ucxx/base/inlining.hpp>
#include <ucxx/proto/tagged/layout_receive.hpp>

namespace ucxx::impl {

/// Its copies of what the peer holds stay in registers over a run of frames.
class plain_match {
 public:
  explicit plain_match(const peer& from) noexcept
      : from_(&from), endpoint_(from.implicit), id_(static_cast<std::uint64_t>(from.id)) {}

  [[nodiscard]] bool holds(const receive_operation& op, std::uint64_t tag, std::size_t size) const noexcept {
    return usually(op.pattern.has_tag(tag)) && usually(op.pattern.is_from(from_)) &&
           usually(size <= op.size) && (usually(is_reusable(op)) || op.is_plain());
  }

  /// The caller takes the receive off its queue.
  UCXX_FLATTENED void end(engine& worker, receive_operation& op, std::uint64_t tag, const_bytes data,
                          copy_function copy = nullptr) const noexcept {
    op.endpoint = endpoint_;
    op.word = tag;
    op.size = data.size();
    op.phase = phase::ended;
    op.remote = id_;
    if (op.takes != operation::shortcut::own_layout) [[likely]] {
      copy != nullptr ? copy(op.data, data.data(), data.size())
                      : copy_bytes(op.data, data.data(), data.size());
    } else {
      static_cast<layout_receive&>(op).unpack(data);
      static_cast<layout_receive&>(op).release_reserve(worker.memory);
    }
  }

 private:
  /// A reusable receive is always plain, so the usual case needs this one test.
  static bool is_reusable(const operation& op) noexcept { return op.takes == operation::shortcut::reusable; }

  const peer* from_;
  endpoint_state* endpoint_;
  std::uint64_t id_;
};

}  // namespace ucxx::impl
