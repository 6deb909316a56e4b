// Device memory that peers may read and write.
#pragma once

#include <cstddef>
#include <cstdint>

#include <ucxx/proto/core/engine.hpp>

namespace ucxx::inline v1 {

/// From worker::expose, for use on that worker's thread. Unlike a `region` it is no range, since the
/// processor cannot touch its bytes. Destroying it makes its key invalid.
class device_region {
 public:
  device_region() = default;
  device_region(impl::engine& worker, const impl::device_extent& memory)
      : data_(memory.data), size_(memory.size) {
    if (worker.devices == nullptr) impl::raise(errc::no_device_transport, "exposing device memory");
    exposure_ = worker.devices->expose(memory);
  }

  /// The bytes to ship to a peer, for its `attach`. They last as long as the region.
  [[nodiscard]] const_bytes key() const noexcept {
    return exposure_.get() ? exposure_->key() : const_bytes();
  }

  /// The address that stands for the first byte on the wire.
  [[nodiscard]] std::uint64_t base() const noexcept { return exposure_.get() ? exposure_->base() : 0; }

  [[nodiscard]] std::byte* data() const noexcept { return data_; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }

 private:
  impl::owned<impl::device_exposure> exposure_;
  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace ucxx::inline v1
