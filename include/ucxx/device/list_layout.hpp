// The memory that a list shares with its kernels, and where each part lies in it.
#pragma once

#include <cstddef>
#include <cstring>
#include <memory>
#include <span>
#include <vector>

#include <ucxx/device/device.hpp>
#include <ucxx/device/entry.hpp>
#include <ucxx/device/relay.hpp>

namespace ucxx::impl::kernel {

/// Aligned for a `channel`.
using owned_memory = std::unique_ptr<std::byte, void (*)(std::byte*)>;

/// All that differs between a list for a GPU and one for CPU threads. Each may throw.
struct memory_space {
  owned_memory (*allocate_near)(std::size_t size);    ///< For the kernel alone.
  owned_memory (*allocate_shared)(std::size_t size);  ///< At one address for the kernel and the host.
  void (*upload)(std::byte* near, const_bytes image);
  std::byte* (*map)(const remote_region& region);  ///< Null if the kernel cannot store and add there.
  carrier (*carrier_for)(const void* local);       ///< Null if the kernel cannot read there.
};

class list_layout {
 public:
  [[nodiscard]] const device::list_view& view() const noexcept { return view_; }

  /// Lays out the host memory: every queue, every report, every channel's faults, and the losses.
  void share(const memory_space& space, std::span<channel> channels, std::size_t depth, std::size_t peers,
             const device::list_options& chosen) {
    const std::size_t count = depth != 0 ? channels.size() : 0;
    const std::size_t words = count * peers + 1 + peers;
    shared_ =
        space.allocate_shared(count * (depth * sizeof(descriptor) + sizeof(report)) + words * sizeof(word));
    std::byte* next = shared_.get();
    auto* const queues = carve<descriptor>(next, count * depth);
    auto* const reports = carve<report>(next, count);
    auto* const faults = carve<word>(next, count * peers);
    losses_ = carve<word>(next, 1 + peers);
    for (channel& each : channels) each.timeout = chosen.timeout.count();
    for (std::size_t number = 0; number < count; ++number) {
      channel& each = channels[number];
      each.queue = queues + number * depth;
      each.relay = reports + number;
      each.faults = faults + number * peers;
      each.depth = depth;
      each.peers = peers;
    }
  }

  /// Lays out the kernel's memory, and fills it with one copy: the channels, the entries, and a word for each
  /// block on each channel.
  void upload(const memory_space& space, std::span<const entry> entries, std::span<channel> channels,
              const device::list_options& chosen) {
    const std::size_t blocks_at = channels.size_bytes() + entries.size_bytes();
    std::vector<std::byte> image(blocks_at + channels.size() * chosen.max_blocks * sizeof(word));
    near_ = space.allocate_near(image.size());
    for (std::size_t number = 0; number < channels.size(); ++number)
      channels[number].next_call =
          reinterpret_cast<word*>(near_.get() + blocks_at) + number * chosen.max_blocks;
    std::memcpy(image.data(), channels.data(), channels.size_bytes());
    std::memcpy(image.data() + channels.size_bytes(), entries.data(), entries.size_bytes());
    space.upload(near_.get(), image);

    view_.channels_ = reinterpret_cast<channel*>(near_.get());
    view_.entries_ = reinterpret_cast<const entry*>(near_.get() + channels.size_bytes());
    view_.losses_ = losses_;
    view_.timeout_ = chosen.timeout.count();
    view_.entry_count_ = static_cast<unsigned>(entries.size());
    view_.channel_count_ = chosen.channels;
    view_.max_blocks_ = chosen.max_blocks;
  }

  void publish_loss(std::size_t peer, status reason) noexcept {
    // For `counter_wait`: an increment that came before the loss is in place.
    for (word* place : {losses_, losses_ + 1 + peer}) {
      if (*place == 0) store_release<scope::system>(place, static_cast<word>(reason));
    }
  }

 private:
  template <needs_no_destructor T>
  static T* carve(std::byte*& next, std::size_t count) noexcept {
    auto* const first = reinterpret_cast<T*>(impl::replace(next, next + count * sizeof(T)));
    std::uninitialized_value_construct_n(first, count);
    return first;
  }

  owned_memory shared_{nullptr, nullptr};
  owned_memory near_{nullptr, nullptr};
  word* losses_ = nullptr;
  device::list_view view_;
};

}  // namespace ucxx::impl::kernel
