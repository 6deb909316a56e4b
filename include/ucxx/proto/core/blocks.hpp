// Which buffers lie in shared blocks: this worker's own, and those of peers that it has mapped.
#pragma once

#include <cstdint>

#include <ucxx/base/address_ranges.hpp>
#include <ucxx/base/shared_block.hpp>
#include <ucxx/base/vector.hpp>
#include <ucxx/proto/core/peer.hpp>
#include <ucxx/proto/wire.hpp>

namespace ucxx::impl {

class own_blocks {
 public:
  void add(const shared_block& block) {
    const entry added{number_of(block.bytes().data()), block.bytes().size(), block.name()};
    entries_.insert(first_after(entries_, added.start), added);
  }

  void remove(const shared_block& block) noexcept {
    entries_.erase(first_after(entries_, number_of(block.bytes().data())) - 1);
  }

  /// Where the operation's buffer lies. The nonce is 0 if that is in no block.
  [[nodiscard]] wire::block_place place_of(const operation& op) const noexcept {
    if (entries_.empty() || op.packed) [[likely]]
      return {};
    const entry* block = range_around(entries_, number_of(op.data), op.size);
    if (block == nullptr) return {};
    return {block->name.nonce, block->name.file, number_of(op.data) - block->start};
  }

  [[nodiscard]] buffer_kind kind_of(const operation& op) const noexcept {
    if (op.packed) return buffer_kind::packed;
    return place_of(op).nonce != 0 ? buffer_kind::shared : buffer_kind::contiguous;
  }

 private:
  struct entry {
    std::uint64_t start;
    std::uint64_t size;
    shared_block::handle name;
  };

  vector<entry> entries_;
};

/// The peer's buffer as a pointer in this process, or null. It is good until the next call for that peer.
inline std::byte* map_buffer(peer& owner, const wire::block_place& place, std::uint64_t size) {
  if (place.nonce == 0 || !owner.path->link.can_map) return nullptr;
  const shared_block* block = owner.mapped.find(place.nonce);
  if (block == nullptr) [[unlikely]] {
    for (const shared_block& old : owner.mapped) {
      if (!old.alive()) owner.mapped.erase(old.name().nonce);
    }
    try {
      shared_block found = owner.lane.transport->map(*owner.lane.connection, {place.nonce, place.file});
      if (found.name().nonce != place.nonce) return nullptr;
      block = &owner.mapped.emplace(place.nonce, std::move(found));
    } catch (const std::system_error&) {
      return nullptr;  // There is no room to map it, but the bytes can still go another way.
    }
  }
  if (!block->alive()) return nullptr;
  const mutable_bytes bytes = block->bytes();
  wire::require(place.offset <= bytes.size() && size <= bytes.size() - place.offset,
                "a buffer lies outside its block");
  return bytes.data() + place.offset;
}

}  // namespace ucxx::impl
