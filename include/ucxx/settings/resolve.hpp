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
    if (!text.empty() && !entry.parse(text, into)) reject(entry, text);
  }
}

[[gnu::noinline]] inline void require_field(bool valid, const char* field, double value,
                                            const char* accepted) {
  if (!valid) raise(errc::invalid_config, text("config::%s is %.15g: expected %s", field, value, accepted));
}

/// The settings that a worker runs with. Throws errc::invalid_config. The names in `transports` depend on the
/// stack, and are left to check_transport_list.
[[gnu::noinline]] inline config resolve(const config& given) {
  config c = given;
  if (c.read_environment) overlay_environment(c);
  if (excludes_cross_process_copy(c.transports)) c.cross_process_copy = false;

  require_field(valid_bias(c.rendezvous_bias), "rendezvous_bias (UCXX_RNDV_PERF_DIFF)", c.rendezvous_bias,
                "a percentage from 0 to below 100");
  require_field(valid_bandwidth(c.copy_bandwidth), "copy_bandwidth (UCXX_BCOPY_BW)", c.copy_bandwidth,
                "bytes per second, or 0 for automatic");
  require_field(valid_cached_size(c.cached_size), "cached_size (UCXX_CACHED_SIZE)",
                static_cast<double>(c.cached_size), "at most 2^40");
  require_field(valid_bandwidth(c.uncached_bandwidth), "uncached_bandwidth (UCXX_UNCACHED_BW)",
                c.uncached_bandwidth, "bytes per second, or 0 for automatic");
  require_field(valid_segment(c.segment_size), "segment_size (UCXX_MM_SEG_SIZE)",
                static_cast<double>(c.segment_size), "1024 to 32768, or 0 for automatic");
  require_field(c.linger.count() >= 0, "linger (UCXX_LINGER)", static_cast<double>(c.linger.count()) / 1e9,
                "0 seconds or more");
  require_field(c.processes_per_node > 0, "processes_per_node (UCXX_NUM_PPN)", c.processes_per_node,
                "1 or more");
  require_field(c.expected_endpoints > 0, "expected_endpoints (UCXX_NUM_EPS)", c.expected_endpoints,
                "1 or more");
  require_field(valid_rails(c.max_rendezvous_rails), "max_rendezvous_rails (UCXX_MAX_RNDV_RAILS)",
                c.max_rendezvous_rails, "1 to 4");
  require_field(valid_rails(c.max_eager_rails), "max_eager_rails (UCXX_MAX_EAGER_RAILS)", c.max_eager_rails,
                "1 to 4");
  require_field(valid_tcp_segment(c.tcp_segment_size), "tcp_segment_size (UCXX_TCP_TX_SEG_SIZE)",
                static_cast<double>(c.tcp_segment_size), "1024 to 262144, or 0 for automatic");
  require_field(valid_keepalive(c.keepalive_timeout), "keepalive_timeout (UCXX_KEEPALIVE_TIMEOUT)",
                static_cast<double>(c.keepalive_timeout.count()) / 1e9, "2 seconds or more");
  require_field(valid_gid_index(c.ib_gid_index), "ib_gid_index (UCXX_IB_GID_INDEX)",
                c.ib_gid_index.value_or(0), "0 to 255");
  require_field(valid_paths(c.ib_paths), "ib_paths (UCXX_IB_NUM_PATHS)", c.ib_paths, "1 to 16");
  require_field(!c.ucx_peers || !c.unified_mode, "unified_mode (UCXX_UNIFIED_MODE)", 1,
                "0 with ucx_peers, as stock UCX cannot read such an address");
  return c;
}

}  // namespace ucxx::impl
