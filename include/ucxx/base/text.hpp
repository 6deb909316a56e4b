// Message formatting. One out-of-line printf costs far less to compile than chains of std::string.
#pragma once

#include <cstdarg>
#include <cstdio>
#include <string>

namespace ucxx::impl {

// NOLINTNEXTLINE(modernize-avoid-variadic-functions): the compiler checks the format.
[[gnu::format(printf, 1, 2), gnu::noinline]] inline std::string text(const char* format, ...) {
  std::va_list arguments;
  va_start(arguments, format);
  std::string result(static_cast<std::size_t>(std::vsnprintf(nullptr, 0, format, arguments)), '\0');
  va_end(arguments);
  va_start(arguments, format);
  static_cast<void>(std::vsnprintf(result.data(), result.size() + 1, format, arguments));
  va_end(arguments);
  return result;
}

/// For trouble that no call can report.
[[gnu::cold]] inline void warn(const char* trouble, const char* cause) noexcept {
  static_cast<void>(std::fprintf(stderr, "ucxx: warning: %s: %s\n", trouble, cause));
}

}  // namespace ucxx::impl
