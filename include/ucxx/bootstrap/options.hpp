// What every bootstrap takes, from the program or from the environment.
#pragma once

#include <chrono>
#include <string>
#include <string_view>

#include <ucxx/base/clock.hpp>
#include <ucxx/base/environment.hpp>
#include <ucxx/base/error.hpp>
#include <ucxx/base/text.hpp>
#include <ucxx/base/units.hpp>

namespace ucxx::inline v1 {

/// The UCXX_* variable named beside each field overrides it.
struct bootstrap_options {
  /// How long one call waits for the other ranks; nanoseconds::max() is for ever. UCXX_BOOTSTRAP_TIMEOUT
  std::chrono::nanoseconds timeout = std::chrono::minutes{5};
  /// A TCP rendezvous admits only the callers that give the same. UCXX_BOOTSTRAP_JOB
  std::string job_name = {};
};

}  // namespace ucxx::inline v1

namespace ucxx::impl {

[[noreturn, gnu::cold]] inline void reject_variable(const char* name, const char* accepted) {
  const std::string_view value = environment_value(name);
  raise(errc::invalid_config, value.empty() ? text("%s is not set: expected %s", name, accepted)
                                            : text("%s is \"%.*s\": expected %s", name,
                                                   static_cast<int>(value.size()), value.data(), accepted));
}

inline duration timeout_of(const bootstrap_options& chosen) {
  duration timeout = chosen.timeout;
  const std::string_view value = environment_value("UCXX_BOOTSTRAP_TIMEOUT");
  if (!value.empty() && !parse_time(value, timeout))
    reject_variable("UCXX_BOOTSTRAP_TIMEOUT", "a time such as 500ms, 2s or 1m, or inf");
  return timeout;
}

}  // namespace ucxx::impl
