// Which memory is registered: a region while its owner holds it, and any other buffer for one transfer.
//
// Nothing is cached beyond that, so memory that is unmapped and mapped again never meets a stale
// registration.
#pragma once

#include <ucxx/base/address_ranges.hpp>
#include <ucxx/proto/core/engine.hpp>
#include <ucxx/proto/offload/adapter.hpp>
#include <ucxx/proto/offload/address_tree.hpp>

namespace ucxx::impl {

/// It is shared by a region and the operations whose buffers lie in that, and goes with the last of them.
class pinned_memory final : public attachment {
 public:
  pinned_memory(const engine& owner, adapter& at, mutable_bytes memory, memory_rights rights,
                std::uint64_t address) noexcept
      : engine_(owner), adapter_(at), memory_(memory), rights_(rights), address_(address) {}

  pinned_memory& share() noexcept {
    ++users_;
    return *this;
  }

  void dispose(pool& /*memory*/) noexcept override {
    // A forked child would release its parent's registrations.
    if (--users_ == 0 && engine_.is_in_own_process()) delete this;
  }

  [[nodiscard]] std::uint64_t start() const noexcept { return number_of(memory_.data()); }
  /// The address by which peers name its first byte.
  [[nodiscard]] std::uint64_t base() const noexcept { return address_; }

  [[nodiscard]] bool contains(const operation& op) const noexcept {
    const std::uint64_t offset = offset_of(op.data);
    return offset <= memory_.size() && op.size <= memory_.size() - offset;
  }
  [[nodiscard]] bool allows(memory_rights wanted) const noexcept {
    return rights_ == wanted || rights_ == memory_rights::all || wanted == memory_rights::source;
  }

  [[nodiscard]] std::uint64_t address_of(const std::byte* inside) const noexcept {
    return address_ + offset_of(inside);
  }

  /// Registers it there on first use, and throws what that does.
  const pin& at(std::size_t interface) { return pins_.at(adapter_, interface, memory_, rights_, address_); }

 private:
  ~pinned_memory() = default;

  [[nodiscard]] std::uint64_t offset_of(const std::byte* inside) const noexcept {
    return number_of(inside) - start();
  }

  const engine& engine_;
  adapter& adapter_;
  mutable_bytes memory_;
  memory_rights rights_;
  std::uint64_t address_;
  std::size_t users_ = 1;
  pin_set pins_;
};

class registry {
 public:
  registry(engine& owner, adapter& at) noexcept : engine_(owner), adapter_(at) {}

  /// Peers name its first byte by `base`, which no later region has: a stale key cannot reach one of those.
  pinned_memory& add_region(std::uint64_t base, mutable_bytes memory) {
    entry& added = by_base_.emplace(base);
    try {
      added.memory = new pinned_memory(engine_, adapter_, memory, memory_rights::all, base);
    } catch (const std::bad_alloc&) {
      by_base_.erase(base);
      throw;
    }
    added.start = added.memory->start();
    by_start_.insert(added);
    return *added.memory;
  }

  void remove_region(std::uint64_t base) noexcept {
    const entry* gone = by_base_.find(base);
    if (gone == nullptr) return;
    by_start_.erase(*gone);
    gone->memory->dispose(engine_.memory);
    by_base_.erase(base);
  }

  void remove_all() noexcept {
    for (const entry& each : by_base_) remove_region(each.memory->base());
  }

  [[nodiscard]] pinned_memory* region_at(std::uint64_t base) const noexcept {
    const entry* found = by_base_.find(base);
    return found != nullptr ? found->memory : nullptr;
  }

  /// Of regions that overlap, it looks only at the one that starts last.
  [[nodiscard]] pinned_memory* region_around(const operation& op) const noexcept {
    if (op.packed) return nullptr;
    const auto* found = static_cast<const entry*>(by_start_.last_up_to(number_of(op.data)));
    return found != nullptr && found->memory->contains(op) ? found->memory : nullptr;
  }

  /// Lasts until the operation ends. Its address is that of no region: an adapter may give it the key of a
  /// released one, and then only the address stops a peer that still has that key.
  pinned_memory& for_buffer(operation& op, memory_rights rights) {
    attachment*& held = engine_.ops.extras_of(op).pinned;
    if (held != nullptr && !static_cast<pinned_memory*>(held)->allows(rights))
      impl::replace(held, nullptr)->dispose(engine_.memory);
    if (held == nullptr) {
      pinned_memory* region = region_around(op);
      held = region != nullptr ? &region->share()
                               : new pinned_memory(engine_, adapter_, {op.data, op.size}, rights,
                                                   number_of(op.data) | first_buffer_address);
    }
    return *static_cast<pinned_memory*>(held);
  }

  /// The transfer then goes in frames.
  void note_failure(const std::exception& error) noexcept {
    if (!impl::replace(has_warned_, true))
      warn("a transfer is copied, as its buffer cannot be registered", error.what());
  }

 private:
  struct entry : address_tree::entry {
    pinned_memory* memory = nullptr;
  };

  engine& engine_;
  adapter& adapter_;
  pointer_map<entry> by_base_;
  address_tree by_start_;
  bool has_warned_ = false;
};

}  // namespace ucxx::impl
