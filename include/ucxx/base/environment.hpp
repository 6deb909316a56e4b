// Reading a variable of the environment.
#pragma once

#include <cstdlib>
#include <string_view>

#include <ucxx/base/spelling.hpp>

namespace ucxx::impl {

/// Empty if it is not set.
inline std::string_view environment_value(const char* name) noexcept {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): ucxx never sets one
  return trim(value != nullptr ? value : "");
}

}  // namespace ucxx::impl
