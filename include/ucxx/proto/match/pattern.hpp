// Which messages a receive accepts, and the keys under which the matching queues file their entries.
#pragma once

#include <cstddef>
#include <cstdint>

#include <ucxx/base/inlining.hpp>

namespace ucxx::impl {

struct match_pattern {
  std::uint64_t value = 0;
  std::uint64_t mask = 0;
  const void* source = nullptr;  ///< Null accepts anyone.

  [[nodiscard]] bool matches(std::uint64_t tag, const void* sender) const noexcept {
    return has_tag(tag) && is_from(sender);
  }
  [[nodiscard]] UCXX_TRIVIAL bool has_tag(std::uint64_t tag) const noexcept {
    return ((tag ^ value) & mask) == 0;
  }
  [[nodiscard]] UCXX_TRIVIAL bool is_from(const void* sender) const noexcept {
    return source == nullptr || source == sender;
  }
};

/// The parts of a message that a pattern looks at. Among patterns of one shape, matching is equality of
/// those parts, which a hash table can answer.
struct match_shape {
  std::uint64_t mask = 0;
  bool by_source = false;

  [[nodiscard]] static match_shape of(const match_pattern& pattern) noexcept {
    return {pattern.mask, pattern.source != nullptr};
  }

  /// Every input bit reaches every output bit: tags often differ only in a field far from the low end.
  [[nodiscard]] std::uint32_t hash(std::uint64_t tag, const void* source, std::uint64_t salt) const noexcept {
    const std::uint64_t sender = by_source ? reinterpret_cast<std::uintptr_t>(source) : 0;
    std::uint64_t bits = (tag & mask) + sender * 0x9e3779b97f4a7c15 + salt * 0xd6e8feb86659fd93;
    bits = (bits ^ (bits >> 32)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 29)) * 0x94d049bb133111eb;
    return static_cast<std::uint32_t>(bits >> 32);
  }

  /// Whether `other` looks at all that this does.
  [[nodiscard]] bool is_within(const match_shape& other) const noexcept {
    return (mask & ~other.mask) == 0 && (!by_source || other.by_source);
  }

  bool operator==(const match_shape&) const = default;
};

/// A scan may pass this many entries and leave them unindexed, since that is cheaper than hashing them.
inline constexpr std::size_t match_scan_limit = 8;

}  // namespace ucxx::impl
