// The chunks of pinned host memory through which device memory is staged.
#pragma once

#include <cstddef>

#include <ucxx/base/vector.hpp>
#include <ucxx/transport/device_drivers.hpp>

namespace ucxx::impl {

/// It only grows, because freeing pinned memory waits for every kernel on the device.
class pinned_pool {
 public:
  /// About 10 us on the bus, which is also what starting a copy and seeing it end costs.
  static constexpr std::size_t chunk_size = std::size_t{256} << 10;

  void reserve(device_copier& copier, int device, std::size_t wanted = 1) {
    while (spare_ < wanted) {
      // A place for each chunk, so that `give` needs no memory.
      chunks_.resize(chunks_.size() + chunks_per_slab);
      std::byte* slab = copier.pin(device, chunks_per_slab * chunk_size);
      for (std::size_t index = 0; index < chunks_per_slab; ++index) give(slab + index * chunk_size);
    }
  }

  std::byte* take(device_copier& copier, int device) {
    reserve(copier, device);
    return chunks_[--spare_];
  }

  void give(std::byte* chunk) noexcept { chunks_[spare_++] = chunk; }

 private:
  static constexpr std::size_t chunks_per_slab = 16;

  vector<std::byte*> chunks_;
  std::size_t spare_ = 0;
};

}  // namespace ucxx::impl
