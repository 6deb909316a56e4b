// Bytes in order of arrival, held in chunks from a pool.
#pragma once

#include <cstddef>
#include <span>

#include <ucxx/base/cpu.hpp>
#include <ucxx/base/inlining.hpp>
#include <ucxx/base/order.hpp>
#include <ucxx/base/pool.hpp>
#include <ucxx/base/replace.hpp>

namespace ucxx::impl {

/// Its owner empties it before destroying it.
class byte_queue {
 public:
  [[nodiscard]] UCXX_TRIVIAL bool empty() const noexcept { return size_ == 0; }
  [[nodiscard]] UCXX_TRIVIAL std::size_t size() const noexcept { return size_; }

  void push(pool& memory, std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
      if (tail_ == nullptr || tail_->end == capacity) {
        auto* fresh = new (memory.allocate(chunk_size)) chunk;
        (tail_ != nullptr ? tail_->next : head_) = fresh;
        tail_ = fresh;
      }
      const std::size_t count = impl::min(bytes.size(), capacity - tail_->end);
      copy_bytes(tail_->data() + tail_->end, bytes.data(), count);
      tail_->end += count;
      size_ += count;
      bytes = bytes.subspan(count);
    }
  }

  /// The oldest bytes that lie together. The queue is not empty.
  [[nodiscard]] std::span<const std::byte> front() const noexcept {
    return {head_->data() + head_->begin, head_->end - head_->begin};
  }

  /// Drops the first `count` bytes of `front()`.
  void pop(pool& memory, std::size_t count) noexcept {
    size_ -= count;
    head_->begin += count;
    if (head_->begin < head_->end) return;
    memory.release(impl::replace(head_, head_->next), chunk_size);
    if (head_ == nullptr) tail_ = nullptr;
  }

 private:
  struct chunk {
    chunk* next = nullptr;
    std::size_t begin = 0;
    std::size_t end = 0;
    UCXX_TRIVIAL std::byte* data() noexcept { return reinterpret_cast<std::byte*>(this + 1); }
  };

  static constexpr std::size_t chunk_size = 8192;
  static constexpr std::size_t capacity = chunk_size - sizeof(chunk);

  chunk* head_ = nullptr;
  chunk* tail_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace ucxx::impl
