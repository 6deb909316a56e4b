// Converts interface attributes to and from the three forms that they take in an address.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>

#include <ucxx/address/attributes.hpp>
#include <ucxx/address/fp8.hpp>
#include <ucxx/address/version.hpp>
#include <ucxx/base/array.hpp>
#include <ucxx/base/error.hpp>

namespace ucxx::inline v1 {

struct v1_attributes {
  float overhead = 0;
  float bandwidth = 0;  ///< Negative from UCX before 1.12, if the processes of a host share it.
  float latency = 0;
  std::uint32_t word = 0;  ///< The priority in the low byte, capabilities above it.
};

struct v2_attributes {
  std::uint8_t overhead = 0;  ///< This and the next two are fp8 codes.
  std::uint8_t bandwidth = 0;
  std::uint8_t latency = 0;
  std::uint8_t priority = 0;
  std::uint16_t segment_units = 0;
  std::uint16_t flags = 0;
};

struct unified_attributes {
  float latency = 0;
  bool atomics = false;  ///< Travels as the sign of the latency.
};

/// Attributes exactly as an address holds them. Unpacking loses detail (v1 has finer capabilities, and fp8
/// codes that no sender writes), so this is what gets encoded. An address uses one of the three.
struct packed_attributes {
  v1_attributes as_v1{};
  v2_attributes as_v2{};
  unified_attributes as_unified{};
};

}  // namespace ucxx::inline v1

namespace ucxx::impl {

inline constexpr double nanoseconds_per_second = 1e9;
inline constexpr std::uint32_t segment_unit = 64;
inline constexpr std::uint16_t atomic_capabilities = capability::atomic32 | capability::atomic64;

struct v1_capability {
  std::uint16_t flag;
  std::uint32_t written;
  std::uint32_t accepted;  ///< Any of these bits means the flag.
};

// Messages need two bits at once, and so are not in the table.
inline constexpr std::uint32_t v1_messages = 1U << 8 | 1U << 17;
inline constexpr std::uint32_t v1_pending = 1U << 9;

// v1 has a bit each for short, copied and zero-copy puts and gets. UCX's TCP offers only zero-copy, and a
// stock peer must not be promised more.
inline constexpr array<v1_capability, 9> v1_capabilities{{
    {capability::put, 1U << 12, 7U << 10},
    {capability::get, 1U << 15, 7U << 13},
    {capability::connect_to_interface, 1U << 16, 1U << 16},
    {capability::async_callbacks, 1U << 18, 1U << 18},
    {capability::tag_eager, 1U << 19, 1U << 19},
    {capability::tag_rendezvous, 1U << 20, 1U << 20},
    {capability::wake_up, 1U << 21, 1U << 21},
    {capability::atomic32, 1U << 30, 1U << 30},
    {capability::atomic64, 1U << 31, 1U << 31},
}};

constexpr bool is_finite(double value) noexcept {
  return (std::bit_cast<std::uint64_t>(value) << 1 >> 53) != 0x7FF;
}

/// Whether a cost model can compute with these, and a float can hold them.
constexpr bool has_usable_costs(const interface_attributes& attributes) noexcept {
  const auto in_range = [](double value) {
    return is_finite(value) && value >= 0 && value <= double{std::numeric_limits<float>::max()};
  };
  return in_range(attributes.overhead) && in_range(attributes.latency) && in_range(attributes.bandwidth) &&
         attributes.bandwidth > 0;
}

constexpr std::uint32_t v1_word(const interface_attributes& attributes) noexcept {
  std::uint32_t word = attributes.priority;
  if ((attributes.flags & capability::messages) != 0) word |= v1_messages | v1_pending;
  for (const v1_capability& entry : v1_capabilities) {
    if ((attributes.flags & entry.flag) != 0) word |= entry.written;
  }
  return word;
}

constexpr packed_attributes pack_attributes(const interface_attributes& attributes) {
  if (!has_usable_costs(attributes)) {
    raise(errc::invalid_argument,
          "an interface needs a positive bandwidth, and an overhead and a latency of zero or more, "
          "all within the range of a float");
  }
  const std::uint32_t units = attributes.segment_size / segment_unit;
  return {.as_v1 = {.overhead = static_cast<float>(attributes.overhead),
                    .bandwidth = static_cast<float>(attributes.bandwidth),
                    .latency = static_cast<float>(attributes.latency),
                    .word = v1_word(attributes)},
          .as_v2 = {.overhead = fp8_overhead.pack(attributes.overhead * nanoseconds_per_second),
                    .bandwidth = fp8_bandwidth.pack(attributes.bandwidth),
                    .latency = fp8_latency.pack(attributes.latency * nanoseconds_per_second),
                    .priority = attributes.priority,
                    // A peer that is told too small a segment only sends smaller fragments.
                    .segment_units = static_cast<std::uint16_t>(units < 0xFFFF ? units : 0xFFFF),
                    .flags = attributes.flags},
          .as_unified = {.latency = static_cast<float>(attributes.latency),
                         .atomics = (attributes.flags & atomic_capabilities) != 0}};
}

inline constexpr std::uint32_t float_sign = 1U << 31;

constexpr float magnitude(float value) noexcept {
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(value) & ~float_sign);
}

constexpr interface_attributes unpack_attributes(const v1_attributes& packed) noexcept {
  std::uint16_t flags = (packed.word & v1_messages) == v1_messages ? capability::messages : 0;
  for (const v1_capability& entry : v1_capabilities) {
    if ((packed.word & entry.accepted) != 0) flags |= entry.flag;
  }
  return {.overhead = packed.overhead,
          .bandwidth = magnitude(packed.bandwidth),
          .latency = packed.latency,
          .priority = static_cast<std::uint8_t>(packed.word),
          .flags = flags,
          .segment_size = std::numeric_limits<std::uint32_t>::max()};
}

constexpr interface_attributes unpack_attributes(const v2_attributes& packed) noexcept {
  const auto seconds = [](double time) { return is_finite(time) ? time / nanoseconds_per_second : time; };
  return {.overhead = seconds(fp8_overhead.unpack(packed.overhead)),
          .bandwidth = fp8_bandwidth.unpack(packed.bandwidth),
          .latency = seconds(fp8_latency.unpack(packed.latency)),
          .priority = packed.priority,
          .flags = packed.flags,
          .segment_size = packed.segment_units * segment_unit};
}

/// `own` describes the reader's interface of the same index, which unified mode takes to be alike.
constexpr interface_attributes unpack_attributes(const unified_attributes& packed,
                                                 interface_attributes own) noexcept {
  own.latency = packed.latency;
  if (!packed.atomics) own.flags &= static_cast<std::uint16_t>(~atomic_capabilities);
  return own;
}

/// What a peer reads when a worker advertises `attributes`. v1 has no segment size: it reads as 2^32 - 1.
constexpr interface_attributes as_advertised(interface_attributes attributes, address_version version) {
  const packed_attributes packed = pack_attributes(attributes);
  return version == address_v1 ? unpack_attributes(packed.as_v1) : unpack_attributes(packed.as_v2);
}

}  // namespace ucxx::impl
