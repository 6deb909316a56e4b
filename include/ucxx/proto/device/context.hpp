// What a worker's transfers of device memory share.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include <ucxx/proto/device/mappings.hpp>
#include <ucxx/proto/device/pinned.hpp>

namespace ucxx::impl {

class device_transfer;

struct device_context {
  /// However many receives one poll fills, they pin no more than this. The rest of their bytes wait on the
  /// heap.
  static constexpr std::size_t max_incoming_chunks = 32;

  struct unfinished_copy {
    int device = -1;
    std::uint64_t number = 0;
  };

  explicit device_context(engine& owner) : worker(owner), mappings(owner) {}

  engine& worker;
  device_mappings mappings;
  pinned_pool pinned;
  list<device_transfer> active;  ///< Those that each poll must look at.
  /// For each queue, one that this poll has seen. Those behind it need not be asked about.
  std::array<unfinished_copy, static_cast<std::size_t>(copy_queue::count)> unfinished{};
  std::uint64_t copies_started = 0;
  std::size_t incoming_chunks = 0;
  std::size_t draining = 0;
  bool awaited = false;   ///< Since the last poll, something outside `active` has found the device busy.
  bool odd_turn = false;  ///< Direct copies alternate between two queues.

  [[nodiscard]] device_copier& copier() const noexcept { return *mappings.copier; }

  /// An event that has passed is recycled, and left empty.
  bool has_passed(device_event& event) const {
    if (event && copier().has_passed(event)) copier().recycle(impl::replace(event, device_event{}));
    return !event;
  }
};

}  // namespace ucxx::impl
