// Replaces operator new, to count what is in use and to refuse more. For one file of a program only.
#pragma once

#include <malloc.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <new>

namespace faults::heap {

inline std::size_t in_use = 0;            ///< Bytes, with the allocator's own word for each block.
inline std::size_t allowance = SIZE_MAX;  ///< How many more blocks it gives.
inline std::size_t refusals = 0;

inline void* take(std::size_t size,
                  std::align_val_t alignment = std::align_val_t{alignof(std::max_align_t)}) {
  void* memory = nullptr;
  if (allowance == 0 ||
      ::posix_memalign(&memory, std::max(static_cast<std::size_t>(alignment), sizeof memory), size) != 0) {
    ++refusals;
    throw std::bad_alloc();
  }
  --allowance;
  in_use += ::malloc_usable_size(memory) + sizeof memory;
  return memory;
}

/// Inlined, its free would look mismatched to GCC.
[[gnu::noinline]] inline void give(void* memory) noexcept {
  if (memory != nullptr) in_use -= ::malloc_usable_size(memory) + sizeof memory;
  std::free(memory);
}

}  // namespace faults::heap

// Every form, because a sanitizer's own do not call one another.
// NOLINTBEGIN(misc-definitions-in-headers): a replacement cannot be inline
void* operator new(std::size_t size) { return faults::heap::take(size); }
void* operator new[](std::size_t size) { return faults::heap::take(size); }
void* operator new(std::size_t size, std::align_val_t to) { return faults::heap::take(size, to); }
void* operator new(std::size_t size, const std::nothrow_t&) noexcept {
  try {
    return faults::heap::take(size);
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}
void operator delete(void* memory) noexcept { faults::heap::give(memory); }
void operator delete[](void* memory) noexcept { faults::heap::give(memory); }
void operator delete(void* memory, std::size_t) noexcept { faults::heap::give(memory); }
void operator delete[](void* memory, std::size_t) noexcept { faults::heap::give(memory); }
void operator delete(void* memory, std::align_val_t) noexcept { faults::heap::give(memory); }
void operator delete(void* memory, std::size_t, std::align_val_t) noexcept { faults::heap::give(memory); }
// NOLINTEND(misc-definitions-in-headers)
