// Sizes and times in the units that people read.
#pragma once

#include <cstdint>
#include <string>

#include <ucxx/base/text.hpp>

namespace ucxx::tools {

/// Exact, and in the form that a setting takes: 100, 8K, 2M.
inline std::string size_text(std::uint64_t bytes) {
  std::string unit;
  for (const char prefix : {'K', 'M', 'G', 'T'}) {
    if (bytes == 0 || bytes % 1024 != 0) break;
    bytes /= 1024;
    unit = prefix;
  }
  return std::to_string(bytes) + unit;
}

inline std::string time_text(double seconds) {
  if (seconds < 0.9995e-6) return impl::text("%.3g ns", seconds * 1e9);
  if (seconds < 0.9995e-3) return impl::text("%.3g us", seconds * 1e6);
  return seconds < 0.9995 ? impl::text("%.3g ms", seconds * 1e3) : impl::text("%.3g s", seconds);
}

}  // namespace ucxx::tools
