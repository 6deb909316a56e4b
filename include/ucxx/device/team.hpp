// The threads that make one call together: who leads, who copies what, and how they meet.
#pragma once

#include <ucxx/device/types.hpp>

namespace ucxx::impl::kernel {

/// A thread's place in its launch, with the three dimensions flattened.
struct position {
  unsigned thread = 0;
  unsigned threads = 1;  ///< In a block.
  unsigned warp_size = 32;
  word block = 0;
  word blocks = 1;
};

/// How CPU threads that stand for a warp or a block wait for each other.
class meeting_point {
 public:
  /// Returns the leader's value once all have called it.
  virtual word meet(bool leads, word value) noexcept = 0;

 protected:
  ~meeting_point() = default;
};

/// A CPU thread is a whole grid by itself, unless whoever started it says otherwise here.
struct host_thread {
  position place{};
  meeting_point* warp = nullptr;
  meeting_point* block = nullptr;
};

inline thread_local host_thread this_host_thread;

UCXX_HOST_DEVICE inline position here() noexcept {
#ifdef __CUDA_ARCH__
  return {.thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x,
          .threads = blockDim.x * blockDim.y * blockDim.z,
          .block = (word{blockIdx.z} * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x,
          .blocks = word{gridDim.x} * gridDim.y * gridDim.z};
#else
  return this_host_thread.place;
#endif
}

/// A thread's part in a copy. Warps take tiles in turn, and a warp's lanes take neighbouring chunks.
struct share {
  unsigned lane = 0;
  unsigned lanes = 1;  ///< A block's last warp may be short.
  word warp = 0;
  word warps = 1;
};

template <level Level>
UCXX_HOST_DEVICE share share_at(const position& place) noexcept {
  share mine;
  if constexpr (Level >= level::warp) {
    mine.lane = place.thread % place.warp_size;
    const unsigned rest = place.threads - (place.thread - mine.lane);
    mine.lanes = rest < place.warp_size ? rest : place.warp_size;
  }
  if constexpr (Level >= level::block) {
    mine.warp = place.thread / place.warp_size;
    mine.warps = (place.threads + place.warp_size - 1) / place.warp_size;
  }
  if constexpr (Level == level::grid) {
    mine.warp += place.block * mine.warps;
    mine.warps *= place.blocks;
  }
  return mine;
}

/// The blocks of a grid need not run at the same time, so they never meet: each has a leader of its own.
template <level Level>
class team {
 public:
  [[nodiscard]] UCXX_HOST_DEVICE static bool leads() noexcept {
    return Level >= level::block ? here().thread == 0 : share_at<Level>(here()).lane == 0;
  }

  /// Each thread's accesses before it happen before every thread's accesses after it.
  UCXX_HOST_DEVICE static void meet() noexcept {
#ifdef __CUDA_ARCH__
    if constexpr (Level == level::warp) __syncwarp(lane_mask());
    if constexpr (Level >= level::block) __syncthreads();
#else
    meet_on_host(0);
#endif
    // The copy moves the caller's values as another type, so the compiler must not move accesses across it.
    asm volatile("" : : : "memory");
  }

  /// The leader alone calls `decide`, and all return its verdict. What it has acquired, all have.
  template <callable Decide>
  UCXX_HOST_DEVICE static verdict follow(Decide decide) noexcept {
    return {broadcast(leads() ? decide().bits : 0)};
  }

 private:
#ifdef __CUDA_ARCH__
  __device__ static unsigned lane_mask() noexcept {
    return ~0U >> (32 - share_at<level::warp>(here()).lanes);
  }
#endif

  UCXX_HOST_DEVICE static word broadcast(word value) noexcept {
#ifdef __CUDA_ARCH__
    if constexpr (Level == level::warp) {
      meet();  // A shuffle orders no memory.
      value = __shfl_sync(lane_mask(), value, 0);
    } else if constexpr (Level >= level::block) {
      __shared__ word board;
      if (leads()) board = value;
      meet();
      value = board;
      meet();  // Or the leader's next value could replace this one unread.
    }
    return value;
#else
    return meet_on_host(value);
#endif
  }

  static word meet_on_host(word value) noexcept {
    if constexpr (Level != level::thread) {
      meeting_point* point = Level == level::warp ? this_host_thread.warp : this_host_thread.block;
      if (point != nullptr) return point->meet(leads(), value);
    }
    return value;
  }
};

}  // namespace ucxx::impl::kernel
