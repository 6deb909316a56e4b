// The two layouts of a UCX address.
#pragma once

#include <cstdint>

namespace ucxx::inline v1 {

/// v1 is what UCX writes by default. v2 is smaller, carries a segment size and allows longer fields.
enum class address_version : std::uint8_t { v1 = 1, v2 = 2 };

inline constexpr address_version address_v1 = address_version::v1;
inline constexpr address_version address_v2 = address_version::v2;

}  // namespace ucxx::inline v1
