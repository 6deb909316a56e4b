// A worker's allocator: blocks are recycled by size class, so steady-state messaging never reaches the heap.
#pragma once

#include <bit>
#include <cstddef>
#include <new>
#include <utility>

// GCC and Clang announce it differently.
#ifdef __SANITIZE_ADDRESS__
#define UCXX_ADDRESS_SANITIZER
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define UCXX_ADDRESS_SANITIZER
#endif
#endif

#ifdef UCXX_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#endif

#include <ucxx/base/array.hpp>
#include <ucxx/base/cpu.hpp>
#include <ucxx/base/replace.hpp>

namespace ucxx::impl {

class pool {
 public:
  /// Blocks are aligned for any type of their size, up to this.
  static constexpr std::size_t max_alignment = 16;

  pool() = default;
  pool(const pool&) = delete;
  pool& operator=(const pool&) = delete;
  ~pool() {
    for (std::size_t index = small_classes; index < free_.size(); ++index) delete_chain(free_[index]);
    delete_chain(slabs_);
  }

  /// The bytes that a request for `size` really takes.
  static constexpr std::size_t footprint(std::size_t size) noexcept {
    if (size <= max_small) return small_footprint(size);
    return size > max_cached ? size : large_class(size).size;
  }

  [[nodiscard]] UCXX_FAST_PATH void* allocate(std::size_t size) {
    if (size > max_small) return allocate_large(size);
    size = small_footprint(size);
    block*& head = free_[size / granule];
    if (head == nullptr) [[unlikely]]
      carve_slab(size);
    return take(head, size);
  }

  UCXX_FAST_PATH void release(void* memory, std::size_t size) noexcept {
    if (size > max_small) return release_large(memory, size);
    give(free_[small_footprint(size) / granule], memory, small_footprint(size));
  }

  template <class T, class... Arguments>
  [[nodiscard]] T& create(Arguments&&... arguments) {
    static_assert(alignof(T) <= max_alignment, "ucxx cannot store an object aligned to more than 16 bytes");
    void* memory = allocate(sizeof(T));
    try {
      return *new (memory) T(std::forward<Arguments>(arguments)...);
    } catch (...) {
      release(memory, sizeof(T));
      throw;
    }
  }

  template <class T>
  void destroy(T& object) noexcept {
    object.~T();
    release(&object, sizeof(T));
  }

 private:
  struct block {
    block* next;
  };

  /// Some processors copy at half speed to a place that is not on a line boundary.
  static constexpr std::align_val_t heap_alignment{cache_line};
  static constexpr std::size_t granule = 8;
  static constexpr std::size_t max_small = 256;
  static constexpr std::size_t small_classes = max_small / granule + 1;
  static constexpr std::size_t steps_per_doubling = 8;
  static constexpr std::size_t slab_size = std::size_t{16} << 10;
  /// Large blocks beyond this many idle bytes go back to the heap.
  static constexpr std::size_t max_cached = std::size_t{32} << 20;

  UCXX_FAST_PATH static constexpr std::size_t small_footprint(std::size_t size) noexcept {
    return size == 0 ? granule : (size + granule - 1) & ~(granule - 1);
  }

  struct size_class {
    std::size_t index;
    std::size_t size;
  };

  UCXX_FAST_PATH static constexpr size_class large_class(std::size_t size) noexcept {
    constexpr auto least_shift = static_cast<unsigned>(std::countr_zero(max_small / steps_per_doubling));
    // The builtin, as std::bit_width also tests for 0.
    const unsigned shift = 63U ^ static_cast<unsigned>(__builtin_clzll((size - 1) / steps_per_doubling));
    const std::size_t steps = (size - 1) >> shift;
    return {small_classes + (shift - least_shift) * steps_per_doubling + steps - steps_per_doubling,
            (steps + 1) << shift};
  }

  static void* take(block*& head, [[maybe_unused]] std::size_t size) noexcept {
#ifdef UCXX_ADDRESS_SANITIZER
    ASAN_UNPOISON_MEMORY_REGION(head, size);
#endif
    return impl::replace(head, head->next);
  }

  static void give(block*& head, void* memory, [[maybe_unused]] std::size_t size) noexcept {
    head = new (memory) block{head};
#ifdef UCXX_ADDRESS_SANITIZER
    ASAN_POISON_MEMORY_REGION(head + 1, size - sizeof(block));
#endif
  }

  static void delete_chain(block* head) noexcept {
    while (head != nullptr) ::operator delete(impl::replace(head, head->next), heap_alignment);
  }

  [[gnu::noinline]] void carve_slab(std::size_t size) {
    auto* slab = static_cast<std::byte*>(::operator new(slab_size, heap_alignment));
    slabs_ = new (slab) block{slabs_};
    // Last block first, so that they are handed out in address order.
    for (std::size_t count = (slab_size - max_alignment) / size; count-- > 0;) {
      give(free_[size / granule], slab + max_alignment + count * size, size);
    }
  }

  [[gnu::noinline]] void release_large(void* memory, std::size_t size) noexcept {
    const size_class kind = large_class(size);
    if (size > max_cached || kind.size > max_cached - cached_)
      return ::operator delete(memory, heap_alignment);
    cached_ += kind.size;
    give(free_[kind.index], memory, kind.size);
  }

  [[gnu::noinline]] void* allocate_large(std::size_t size) {
    if (size > max_cached) return ::operator new(size, heap_alignment);
    const size_class kind = large_class(size);
    if (free_[kind.index] == nullptr) return ::operator new(kind.size, heap_alignment);
    cached_ -= kind.size;
    return take(free_[kind.index], kind.size);
  }

  array<block*, small_classes + steps_per_doubling * std::countr_zero(max_cached / max_small)> free_{};
  block* slabs_ = nullptr;
  std::size_t cached_ = 0;
};

}  // namespace ucxx::impl
