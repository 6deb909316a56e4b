// Ordered accesses and the clock, spelled once for a GPU (in PTX) and once for a CPU.
#pragma once

#include <sched.h>

#include <cstdint>
#include <ctime>

#ifdef __CUDACC__
#define UCXX_HOST_DEVICE __host__ __device__
#else
#define UCXX_HOST_DEVICE
#endif

namespace ucxx::impl::kernel {

using word = std::uint64_t;

/// Who may be at the other end of an ordered access.
enum class scope : std::uint8_t {
  gpu,     ///< A thread of this GPU and this process.
  system,  ///< Also the host, another process or another GPU. Its fences are slower.
};

// NOLINTBEGIN(readability-non-const-parameter): the check sees no write through a builtin

template <scope Scope>
UCXX_HOST_DEVICE inline word load_acquire(const word* place) noexcept {
#ifdef __CUDA_ARCH__
  word value = 0;
  if constexpr (Scope == scope::gpu) {
    asm volatile("ld.acquire.gpu.u64 %0, [%1];" : "=l"(value) : "l"(place) : "memory");
  } else {
    asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(value) : "l"(place) : "memory");
  }
  return value;
#else
  return __atomic_load_n(place, __ATOMIC_ACQUIRE);
#endif
}

template <scope Scope>
UCXX_HOST_DEVICE inline void store_release(word* place, word value) noexcept {
#ifdef __CUDA_ARCH__
  if constexpr (Scope == scope::gpu) {
    asm volatile("st.release.gpu.u64 [%0], %1;" : : "l"(place), "l"(value) : "memory");
  } else {
    asm volatile("st.release.sys.u64 [%0], %1;" : : "l"(place), "l"(value) : "memory");
  }
#else
  __atomic_store_n(place, value, __ATOMIC_RELEASE);
#endif
}

/// Acquires and releases within this GPU, and returns the old value.
UCXX_HOST_DEVICE inline word fetch_add(word* place, word value) noexcept {
#ifdef __CUDA_ARCH__
  word old = 0;
  asm volatile("atom.acq_rel.gpu.add.u64 %0, [%1], %2;" : "=l"(old) : "l"(place), "l"(value) : "memory");
  return old;
#else
  return __atomic_fetch_add(place, value, __ATOMIC_ACQ_REL);
#endif
}

/// Releases to the whole system. That covers the stores of every thread that the caller has met at a barrier
/// or acquired from, at whatever scope.
UCXX_HOST_DEVICE inline void add_release(word* place, word value) noexcept {
#ifdef __CUDA_ARCH__
  asm volatile("red.release.sys.add.u64 [%0], %1;" : : "l"(place), "l"(value) : "memory");
#else
  __atomic_fetch_add(place, value, __ATOMIC_RELEASE);
#endif
}

// NOLINTEND(readability-non-const-parameter)

/// The same for whatever the caller stores next.
UCXX_HOST_DEVICE inline void release_fence() noexcept {
#ifdef __CUDA_ARCH__
  asm volatile("fence.acq_rel.sys;" : : : "memory");
#else
  __atomic_thread_fence(__ATOMIC_RELEASE);
#endif
}

UCXX_HOST_DEVICE inline std::int64_t nanoseconds_now() noexcept {
#ifdef __CUDA_ARCH__
  std::int64_t now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
#else
  timespec now{};
  ::clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
#endif
}

/// Between two polls: lets the threads run that the caller may be waiting for.
UCXX_HOST_DEVICE inline void give_way() noexcept {
#ifdef __CUDA_ARCH__
  asm volatile("nanosleep.u32 64;");
#else
  ::sched_yield();
#endif
}

}  // namespace ucxx::impl::kernel
