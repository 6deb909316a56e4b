// A receive into a layout, such as a strided column, that costs no more than one into plain bytes.
#pragma once

#include <concepts>
#include <cstddef>
#include <new>
#include <type_traits>

#include <ucxx/base/array.hpp>
#include <ucxx/proto/core/post.hpp>
#include <ucxx/proto/receive.hpp>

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
    void* const for_attachment = memory.allocate(attachment_size);
    try {
      reserve_ =
          new (memory.allocate(sizeof(extras))) reserve{for_attachment, attachment_size, erased.attach};
    } catch (const std::bad_alloc&) {
      memory.release(for_attachment, attachment_size);
      throw;
    }
    new (layout_.data()) Layout(layout);
    unpack_ = [](const void* held, const_bytes bytes) noexcept {
      static_cast<const Layout*>(held)->unpack(0, bytes);
    };
    size = layout.size();
    takes = shortcut::own_layout;
  }

  void unpack(const_bytes whole) const noexcept { unpack_(layout_.data(), whole); }

  /// Once, when it is no longer posted.
  void release_reserve(pool& memory) const noexcept {
    memory.release(reserve_->for_attachment, reserve_->attachment_size);
    memory.release(reserve_, sizeof(extras));
  }

  /// The pool hands the reserve straight back, so this does not throw.
  [[gnu::noinline]] void attach(engine& worker) {
    const auto attach_layout = reserve_->attach;
    release_reserve(worker.memory);
    worker.ops.extras_of(*this);
    attach_layout(worker, *this, layout_.data());
    takes = shortcut::none;
  }

 private:
  /// It lies in the block that is set aside for the extras.
  struct reserve {
    void* for_attachment;
    std::size_t attachment_size;
    decltype(payload::attach) attach;
  };
  static_assert(sizeof(reserve) <= sizeof(extras));

  void (*unpack_)(const void*, const_bytes) noexcept = nullptr;
  reserve* reserve_ = nullptr;
  alignas(8) array<std::byte, layout_room> layout_{};
};

}  // namespace ucxx::impl
