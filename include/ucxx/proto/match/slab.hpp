// Storage addressed by 32-bit numbers, which grows without moving or copying what it holds.
#pragma once

#include <concepts>
#include <cstdint>
#include <new>

#include <ucxx/base/inlining.hpp>
#include <ucxx/base/vector.hpp>

namespace ucxx::impl {

/// Half the size of a pointer, which counts when a million messages are queued.
using slot_id = std::uint32_t;
inline constexpr slot_id no_slot = ~slot_id{0};

template <class T>
class slab {
 public:
  UCXX_TRIVIAL slab() = default;
  slab(const slab&) = delete;
  slab& operator=(const slab&) = delete;
  ~slab() {
    for (void* chunk : chunks_) delete[] static_cast<T*>(chunk);
  }

  /// Makes `id` and all below it valid. Throws std::bad_alloc.
  UCXX_TRIVIAL void extend_to(slot_id id) {
    while (id >= size_) add_chunk();
  }

  UCXX_TRIVIAL T& operator[](slot_id id) noexcept {
    return static_cast<T*>(chunks_[id / chunk_size])[id % chunk_size];
  }
  UCXX_TRIVIAL const T& operator[](slot_id id) const noexcept {
    return static_cast<T*>(chunks_[id / chunk_size])[id % chunk_size];
  }

 private:
  static constexpr slot_id chunk_size = 1024;

  [[gnu::noinline]] void add_chunk() {
    // The last chunk's numbers are never handed out, so they can serve as markers.
    if (size_ > no_slot - chunk_size) throw std::bad_alloc();
    chunks_.make_room();
    chunks_.push_back(new T[chunk_size]());
    size_ += chunk_size;
  }

  vector<void*> chunks_;
  slot_id size_ = 0;
};

/// A slab that hands out its slots and takes them back. It links the free ones through their `next`.
template <class T>
  requires std::same_as<decltype(T::next), slot_id>
class slot_pool {
 public:
  /// The slot keeps whatever it last held. Throws std::bad_alloc.
  slot_id acquire() {
    slot_id id = free_;
    if (id != no_slot) {
      free_ = slots_[id].next;
    } else {
      slots_.extend_to(fresh_);
      id = fresh_++;
    }
    ++in_use_;
    return id;
  }

  void release(slot_id id) noexcept {
    if (--in_use_ == 0) {
      // Starting over lays the next burst out in order, however this one was consumed.
      free_ = no_slot;
      fresh_ = 0;
    } else {
      slots_[id].next = free_;
      free_ = id;
    }
  }

  T& operator[](slot_id id) noexcept { return slots_[id]; }

 private:
  slab<T> slots_;
  slot_id free_ = no_slot;
  slot_id fresh_ = 0;  ///< Slots from here on are free without being linked.
  slot_id in_use_ = 0;
};

}  // namespace ucxx::impl
