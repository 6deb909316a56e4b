// Laying the UCXX_* variables over a config, and checking the result.
#pragma once

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

#include <ucxx/base/environment.hpp>
#include <ucxx/base/error.hpp>
#include <ucxx/base/text.hpp>
#include <ucxx/settings/table.hpp>
#include <ucxx/settings/transport_list.hpp>

namespace ucxx::impl {

[[noreturn, gnu::cold]] inline void reject(const setting& entry, std::string_view text) {
  std::string message = entry.variable;
  message.append(" is \"").append(text).append("\": expected ").append(entry.accepted);
  // A bad number is not a mistyped word.
  const bool number = text.find_first_of("+-.0123456789") == 0;
  const std::string_view nearest = nearest_word(text, number ? "" : entry.words);
  if (!nearest.empty()) message.append(" (did you mean \"").append(nearest).append("\"?)");
  raise(errc::invalid_config, message);
}

/// One line for each UCXX_* variable in the environment that nothing reads.
[[gnu::noinline]] inline std::string unknown_variables() {
  std::string names;
  for (const setting& entry : setting_table) names.append(entry.variable).append(",");
  std::string lines;
  for (char** variable = environ; variable != nullptr && *variable != nullptr; ++variable) {
    std::string_view assignment = *variable;
    if (!assignment.starts_with("UCXX_")) continue;
    const std::string_view name = take_item(assignment, '=');
    const std::string_view nearest = nearest_word(name, names);
    // RAPIDS UCXX shares the prefix.
    const bool foreign =
        name.starts_with("UCXX_ENABLE_") || one_of(name, "UCXX_LOG_LEVEL, UCXX_PROGRESS_MODE");
    if (name == nearest || foreign) continue;
    lines.append("ucxx: ").append(name).append(" is not a setting and is ignored (did you mean ");
    lines.append(nearest).append("?)\n");
  }
  return lines;
}

[[gnu::noinline]] inline void overlay_environment(config& into) {
  if (const std::string warning = unknown_variables(); !warning.empty()) {
    [[maybe_unused]] static const int once = std::fputs(warning.c_str(), stderr);
  }
  for (const setting& entry : setting_table) {
    const std::string_view text = environment_value(entry.variable);
    if (text.empty()) continue;
    if (!entry.parse(text, into) || !entry.range.admits(into)) reject(entry, text);
  }
}

/// The settings that a worker runs with. Throws errc::invalid_config. The names in `transports` depend on the
/// stack, and are left to check_transport_list.
[[gnu::noinline]] inline config resolve(const config& given) {
  config c = given;
  if (c.read_environment) overlay_environment(c);
  if (excludes_cross_process_copy(c.transports)) c.cross_process_copy = false;

  for (const setting& entry : setting_table) {
    if (const field_range& range = entry.range; !range.admits(c)) {
      raise(errc::invalid_config, text("config::%s (%s) is %.15g: expected %s", range.field, entry.variable,
                                       range.read(c), range.accepted));
    }
  }
  if (c.ucx_peers && c.unified_mode) {
    raise(errc::invalid_config,
          "config::unified_mode (UCXX_UNIFIED_MODE) is 1: expected 0 with ucx_peers, as stock UCX cannot "
          "read such an address");
  }
  return c;
}

}  // namespace ucxx::impl
