// Device memory between processes: tickets for our allocations, and a cache of the peers' that we have
// mapped.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include <ucxx/base/random.hpp>
#include <ucxx/proto/core/engine.hpp>
#include <ucxx/transport/device_drivers.hpp>

namespace ucxx::impl::wire {

#pragma pack(push, 1)

/// Names one allocation. It is the body of DEVICE_MAPPED and DEVICE_FREED.
struct device_name {
  std::uint64_t id;
  std::uint64_t base;
};

/// Where a buffer lies in device memory.
struct device_ticket {
  static constexpr std::uint32_t expected_marker = 0x64786375;  // "ucxd"

  std::uint32_t marker = expected_marker;
  std::uint64_t process = 0;
  device_name allocation{};
  std::uint64_t size = 0;  ///< Of the allocation; 0 if it cannot be mapped.
  std::uint64_t offset = 0;
  device_handle handle{};
};

#pragma pack(pop)

static_assert(sizeof(device_ticket) == 108);

}  // namespace ucxx::impl::wire

namespace ucxx::impl {

struct device_mapping {
  wire::device_ticket ticket;
  std::byte* start = nullptr;  ///< Null if it could not be mapped, which takes too long to find out twice.
  int device = 0;
  /// Who will say when it has been freed. Null once it has been, or that peer is lost.
  peer* owner = nullptr;
};

/// A buffer of a peer's, which stays mapped while this lasts.
struct far_buffer {
  std::shared_ptr<const device_mapping> mapping;
  std::uint64_t offset = 0;
  /// Of a region: it says whether that is still exposed.
  std::shared_ptr<const shared_block> stamp;

  explicit operator bool() const noexcept { return mapping != nullptr; }
  [[nodiscard]] std::byte* data() const noexcept { return mapping->start + offset; }
};

/// Mapping takes milliseconds, so mappings are kept. But each keeps the owner's memory from being freed, and
/// nothing hooks the allocator, so an owner looks now and then at whatever its peers have mapped.
class device_mappings {
 public:
  static constexpr std::size_t capacity = 256;
  static constexpr duration sweep_interval = std::chrono::milliseconds(250);

  explicit device_mappings(engine& owner) : engine_(owner) {}

  device_copier* copier = nullptr;
  device_sharer* sharer = nullptr;
  std::size_t pauses = 0;  ///< While there is one, a sweep unmaps nothing.

  /// A ticket opens a whole allocation, so it goes only where the lane vouches for the host and the user.
  [[nodiscard]] bool can_share_with(const peer& other) const noexcept {
    return sharer != nullptr && other.connected() && other.path->link.same_host;
  }

  [[nodiscard]] wire::device_ticket ticket_for(const device_allocation& within,
                                               const std::byte* data) const noexcept {
    const device_handle* handle = sharer && within.exportable ? sharer->handle_of(within) : nullptr;
    if (handle == nullptr) return {};
    return {.process = process_,
            .allocation = {within.id, within.base},
            .size = within.size,
            .offset = number_of(data) - within.base,
            .handle = *handle};
  }

  /// Empty if it cannot be mapped.
  far_buffer map(peer& owner, const wire::device_ticket& ticket, std::uint64_t size, int device) {
    if (ticket.size == 0 || !can_share_with(owner)) return {};
    const auto found = std::find_if(known_.rbegin(), known_.rend(), [&](const auto& each) {
      // A mapping serves the kernels of the device that it was made for.
      return each->ticket.process == ticket.process && each->ticket.allocation.id == ticket.allocation.id &&
             (each->device == device || ticket.process == process_);
    });
    if (found == known_.rend()) {
      add(ticket, device);
    } else {
      std::rotate(found.base() - 1, found.base(), known_.end());
    }
    device_mapping& mapping = *known_.back();
    if (mapping.owner == nullptr) {
      mapping.owner = &owner;
      engine_.out.notify(owner, wire::device_mapped, wire::bytes_of(ticket.allocation));
    }
    wire::require(ticket.offset <= mapping.ticket.size && size <= mapping.ticket.size - ticket.offset,
                  "a device buffer lies outside its allocation");
    return mapping.start != nullptr ? far_buffer{known_.back(), ticket.offset, {}} : far_buffer{};
  }

  void on_mapped(peer& from, wire::reader body) {
    wire::require(can_share_with(from), "it claims to have mapped device memory that it cannot have");
    const loan made{&from, body.take<wire::device_name>()};
    const auto is_same = [&](const loan& each) { return each.to == &from && each.name.id == made.name.id; };
    if (std::none_of(loans_.begin(), loans_.end(), is_same)) loans_.push_back(made);
  }

  void on_freed(peer& from, wire::reader body) {
    const auto name = body.take<wire::device_name>();
    for (const auto& each : known_) {
      if (each->owner == &from && each->ticket.allocation.id == name.id) each->owner = nullptr;
    }
  }

  /// Unmapping may wait for running kernels, and those may be waiting to hear of this loss. So that is left
  /// to a later sweep.
  void bury(const peer& lost) noexcept {
    std::erase_if(loans_, [&](const loan& each) { return each.to == &lost; });
    for (const auto& each : known_) {
      if (each->owner != &lost) continue;
      each->owner = nullptr;
      next_sweep_ = after(sweep_interval);
    }
  }

  /// `never` if a sweep would find nothing.
  [[nodiscard]] time_point next_sweep() const noexcept {
    const auto is_stale = [](const auto& each) { return each->owner == nullptr; };
    return !loans_.empty() || std::any_of(known_.begin(), known_.end(), is_stale) ? next_sweep_ : never;
  }

  void sweep_if_due() noexcept {
    if ((loans_.empty() && known_.empty()) || clock::now() < next_sweep_) return;
    next_sweep_ = after(sweep_interval);
    std::erase_if(loans_, [&](const loan& each) {
      if (is_allocated(each.name)) return false;
      engine_.out.notify(*each.to, wire::device_freed, wire::bytes_of(each.name));
      return true;
    });
    if (pauses == 0) drop_unused([](const device_mapping& each) { return each.owner == nullptr; });
  }

  /// Those that a remote_region still holds are left empty.
  void shut_down() noexcept {
    for (const auto& each : known_) unmap(*each);
    known_.clear();
  }

 private:
  struct loan {
    peer* to;
    wire::device_name name;
  };

  /// Process ids repeat between PID namespaces, and a random number alone would survive a fork. Shared
  /// libraries that hide their symbols must still agree on it.
  [[gnu::visibility("default")]] static std::uint64_t this_process() {
    static const auto seed = random_value<std::uint64_t>();
    return seed + static_cast<std::uint64_t>(::getpid());
  }

  static std::byte* pointer_to(wire::device_name name) noexcept {
    return reinterpret_cast<std::byte*>(name.base);  // NOLINT(performance-no-int-to-ptr)
  }

  [[nodiscard]] bool is_allocated(wire::device_name name) const noexcept {
    const device_allocation found = copier->locate(pointer_to(name));
    return found.device >= 0 && found.id == name.id;
  }

  void add(const wire::device_ticket& ticket, int device) {
    // What lay at these addresses has been freed, and the driver may refuse the new while the old is mapped.
    drop_unused([&](const device_mapping& old) {
      const std::uint64_t start = old.ticket.allocation.base;
      return old.ticket.process == ticket.process && old.ticket.allocation.id != ticket.allocation.id &&
             start < ticket.allocation.base + ticket.size && ticket.allocation.base < start + old.ticket.size;
    });
    bool full = known_.size() >= capacity;  // If so, the oldest that is unused makes room.
    drop_unused([&](const device_mapping& /*oldest*/) { return impl::replace(full, false); });

    // Held here, it counts as in use.
    const std::shared_ptr<device_mapping> fresh = known_.emplace_back(std::make_shared<device_mapping>());
    device_mapping& added = *fresh;
    added.ticket = ticket;
    added.device = device;
    if (ticket.process != process_) {
      added.start = map_foreign(ticket, device);
    } else if (is_allocated(ticket.allocation)) {
      // A process cannot map its own allocations, and has no need to.
      added.start = pointer_to(ticket.allocation);
      added.device = copier->locate(added.start).device;
    }
  }

  /// Small allocations share pages, so a stale mapping can be in the way without any overlap that we can see.
  std::byte* map_foreign(const wire::device_ticket& ticket, int device) noexcept {
    if (std::byte* start = sharer->map(device, ticket.handle)) return start;
    const std::size_t before = known_.size();
    drop_unused([&](const device_mapping& old) { return old.ticket.process == ticket.process && old.start; });
    return known_.size() != before ? sharer->map(device, ticket.handle) : nullptr;
  }

  template <std::predicate<const device_mapping&> Unwanted>
  void drop_unused(Unwanted unwanted) noexcept {
    std::erase_if(known_, [&](const std::shared_ptr<device_mapping>& each) {
      if (each.use_count() != 1 || !unwanted(*each)) return false;
      unmap(*each);
      return true;
    });
  }

  void unmap(device_mapping& mapping) const noexcept {
    std::byte* start = impl::replace(mapping.start, nullptr);
    if (start != nullptr && mapping.ticket.process != process_) sharer->unmap(mapping.device, start);
  }

  engine& engine_;
  std::uint64_t process_ = this_process();
  std::vector<std::shared_ptr<device_mapping>> known_;  ///< The least recently used first.
  std::vector<loan> loans_;
  time_point next_sweep_;
};

}  // namespace ucxx::impl
