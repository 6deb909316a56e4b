// A receive into a layout, such as a strided column, that costs no more than one into plain bytes.
#pragma once

#include <concepts>
#include <cstddef>
#include <new>
#include <type_traits>

#include <ucxx/base/array.hpp>
#include <ucxx/proto/core/post.hpp>
#include <ucxx/proto/rendezvous/transfer.hpp>

namespace ucxx::impl {

inline constexpr std::size_t layout_room = 32;

/// An unpacker that only describes memory, and so can be copied as bytes and dropped without a call.
template <class T>
concept small_layout = std::is_trivially_copyable_v<T> && sizeof(T) <= layout_room && alignof(T) <= 8 &&
                       !requires(T layout) { layout.start(); } && !requires(T layout) { layout.finish(); } &&
                       requires(const T& layout, const_bytes in) {
                         { layout.unpack(0, in) } noexcept -> std::same_as<void>;
                       };

/// It holds the layout itself, and unpacks a message that comes in one frame straight from there. Any other
/// message first makes the layout an attachment, which is all that the protocols know.
class layout_receive : public receive_operation {
 public:
  /// `erased` is the layout's payload, whose attachment has that size. The memory that `attach` needs is set
  /// aside now, because a posted receive must be able to take its message when there is none.
  template <small_layout Layout>
  void hold(pool& memory, const Layout& layout, const payload& erased, std::size_t attachment_size) {
    attachment_size_ = attachment_size;
    for_attachment_ = memory.allocate(attachment_size);
    try {
      for_extras_ = memory.allocate(sizeof(extras));
    } catch (const std::bad_alloc&) {
      memory.release(for_attachment_, attachment_size);
      throw;
    }
    new (layout_.data()) Layout(layout);
    unpack_ = [](const void* held, const_bytes data) noexcept {
      static_cast<const Layout*>(held)->unpack(0, data);
    };
    attach_ = erased.attach;
    size = layout.size();
    takes = shortcut::own_layout;
  }

  void unpack(const_bytes whole) const noexcept { unpack_(layout_.data(), whole); }

  /// Once, when it is no longer posted.
  void release_reserve(pool& memory) const noexcept {
    memory.release(for_attachment_, attachment_size_);
    memory.release(for_extras_, sizeof(extras));
  }

  /// The pool hands the reserve straight back, so this does not throw.
  [[gnu::noinline]] void attach(engine& worker) {
    release_reserve(worker.memory);
    worker.ops.extras_of(*this);
    attach_(worker, *this, layout_.data());
    takes = shortcut::none;
  }

 private:
  void (*unpack_)(const void*, const_bytes) noexcept = nullptr;
  decltype(payload::attach) attach_ = nullptr;
  void* for_attachment_ = nullptr;
  void* for_extras_ = nullptr;
  std::size_t attachment_size_ = 0;
  alignas(8) array<std::byte, layout_room> layout_{};
};

}  // namespace ucxx::impl
