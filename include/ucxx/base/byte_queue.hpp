// Bytes in order of arrival, held in chunks from a pool.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include <ucxx/base/copy.hpp>
#include <ucxx/base/inlining.hpp>
#include <ucxx/base/pool.hpp>
#include <ucxx/base/replace.hpp>

namespace ucxx::impl {

/// Its owner empties it before destroying it.
class byte_queue {
 public:
  [[nodiscard]] UCXX_TRIVIAL bool empty() const noexcept { return size_ == 0; }
  [[nodiscard]] UCXX_TRIVIAL std::size_t size() const noexcept { return size_; }

  /// If this throws, nothing has changed.
  void push(pool& memory, std::span<const std::byte> bytes) {
    chunk* at = tail_ != nullptr && tail_->end < capacity ? tail_ : nullptr;
    const std::size_t room = at != nullptr ? capacity - at->end : 0;
    if (bytes.size() > room) {
      chunk* fresh = make_chain(memory, (bytes.size() - room - 1) / capacity + 1);
      (tail_ != nullptr ? tail_->next : head_) = fresh;
      if (at == nullptr) at = fresh;
    }
    for (size_ += bytes.size(); !bytes.empty(); at = at->next) {
      const std::size_t count = std::min(bytes.size(), capacity - at->end);
      copy_bytes(at->data() + at->end, bytes.data(), count);
      at->end += count;
      bytes = bytes.subspan(count);
      tail_ = at;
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

  static chunk* make_chain(pool& memory, std::size_t length) {
    chunk* first = nullptr;
    try {
      for (; length != 0; --length) first = new (memory.allocate(chunk_size)) chunk{first};
    } catch (...) {
      while (first != nullptr) memory.release(impl::replace(first, first->next), chunk_size);
      throw;
    }
    return first;
  }

  chunk* head_ = nullptr;
  chunk* tail_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace ucxx::impl
