// The table of UCXX_* variables, and how they are laid over a config.
#pragma once

#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

#include <ucxx/base/array.hpp>
#include <ucxx/base/error.hpp>
#include <ucxx/base/spelling.hpp>
#include <ucxx/base/text.hpp>
#include <ucxx/base/units.hpp>
#include <ucxx/config.hpp>
#include <ucxx/transport_list.hpp>

namespace ucxx::impl {

/// Stores `meant` if `text` is one of `words`.
template <class T>
bool parse_word(std::string_view text, std::string_view words, T meant, T& value) noexcept {
  if (!one_of(text, words)) return false;
  value = meant;
  return true;
}

inline bool parse_threshold(std::string_view text, threshold& value) noexcept {
  return parse_word<threshold>(text, "auto", threshold::automatic, value) ||
         parse_word<threshold>(text, "inf", threshold::infinite, value) || parse_size(text, value.bytes);
}

/// "X", or "intra:X,inter:Y" with either part left out. A side that is not named keeps its value.
inline bool parse_rendezvous_thresholds(std::string_view text, config& into) noexcept {
  if (parse_threshold(text, into.rendezvous_threshold)) {
    into.inter_node_rendezvous_threshold.reset();
    return true;
  }
  threshold inter = into.inter_node_rendezvous_threshold.value_or(into.rendezvous_threshold);
  while (!text.empty()) {
    std::string_view value = take_item(text);
    const std::string_view side = take_item(value, ':');
    if (!one_of(side, "intra, inter")) return false;
    if (!parse_threshold(trim(value), same_word(side, "intra") ? into.rendezvous_threshold : inter))
      return false;
  }
  into.inter_node_rendezvous_threshold = inter;
  return true;
}

inline bool parse_scheme(std::string_view text, rendezvous_scheme& scheme) noexcept {
  using enum rendezvous_scheme;
  return parse_word(text, "auto", automatic, scheme) || parse_word(text, "messages, am", messages, scheme) ||
         parse_word(text, "get, get_zcopy", get, scheme) || parse_word(text, "put, put_zcopy", put, scheme) ||
         parse_word(text, "split", split, scheme) || parse_word(text, "mapped, rkey_ptr", mapped, scheme);
}

inline bool parse_address_version(std::string_view text, address_version& version) noexcept {
  return parse_word(text, "v1, 1", address_v1, version) || parse_word(text, "v2, 2", address_v2, version);
}

// The ranges hold for values from the environment and from code alike. A NaN is in none of them.
constexpr bool valid_bias(double percent) noexcept { return percent >= 0 && percent < 100; }
constexpr bool valid_bandwidth(double rate) noexcept { return rate == 0 || (rate >= 1 && rate < 0x1p64); }
constexpr bool valid_segment(std::size_t size) noexcept {
  return size == 0 || (size >= 1024 && size <= 32768);
}

constexpr bool valid_tcp_segment(std::size_t size) noexcept {
  return size == 0 || (size >= 1024 && size <= 262144);
}
/// The kernel counts the time between its probes in seconds.
constexpr bool valid_keepalive(std::chrono::nanoseconds span) noexcept {
  constexpr std::chrono::nanoseconds least = std::chrono::seconds(2);
  return span >= least;
}

template <auto Field, auto Parse>
bool parse_field(std::string_view text, config& into) noexcept {
  return Parse(text, into.*Field);
}

struct setting {
  const char* variable;
  const char* default_value;
  const char* meaning;
  const char* accepted;  ///< Completes "expected ...".
  const char* words;     ///< What a mistyped value is compared with.
  bool (*parse)(std::string_view, config&);
};

inline constexpr const char* any_threshold = "a size such as 8K or 1.5M, auto or inf";
inline constexpr const char* any_switch = "y or n";
inline constexpr const char* switch_words = "yes, no, on, off, true, false";

inline constexpr array<setting, 21> setting_table{{
    {"UCXX_TLS", "all", "The transports to use; after ^, those to leave out", "a list of transports", "",
     [](std::string_view text, config& c) {
       c.transports = text;
       return true;
     }},
    {"UCXX_NET_DEVICES", "all", "The devices that network transports may use", "a list of devices", "",
     [](std::string_view text, config& c) {
       c.net_devices = text;
       return true;
     }},
    {"UCXX_BCOPY_THRESH", "auto", "The size from which buffered copies are used", any_threshold, "auto, inf",
     parse_field<&config::bcopy_threshold, parse_threshold>},
    {"UCXX_ZCOPY_THRESH", "auto", "The size from which zero copy is used", any_threshold, "auto, inf",
     parse_field<&config::zcopy_threshold, parse_threshold>},
    {"UCXX_RNDV_THRESH", "auto", "The size from which rendezvous is used",
     "a size such as 8K or 1.5M, auto, inf or intra:X,inter:Y", "auto, inf", parse_rendezvous_thresholds},
    {"UCXX_RNDV_SEND_NBR_THRESH", "256K",
     "The same under the fast-completion hint, if UCXX_RNDV_THRESH is auto", any_threshold, "auto, inf",
     parse_field<&config::fast_completion_threshold, parse_threshold>},
    {"UCXX_RNDV_SCHEME", "auto", "How a rendezvous moves its data",
     "auto, messages (am), get (get_zcopy), put (put_zcopy), split or mapped (rkey_ptr)",
     "auto, messages, am, get, get_zcopy, put, put_zcopy, split, mapped, rkey_ptr",
     parse_field<&config::rendezvous_scheme, parse_scheme>},
    {"UCXX_RNDV_PERF_DIFF", "1", "The percentage taken off the estimated cost of a rendezvous",
     "a percentage from 0 to below 100", "",
     [](std::string_view text, config& c) {
       return parse_percentage(text, c.rendezvous_bias) && valid_bias(c.rendezvous_bias);
     }},
    {"UCXX_BCOPY_BW", "auto", "The speed of a memory copy in the cost model",
     "a bandwidth such as 5800MBs, 12GB/s or 100Gbps, or auto", "auto",
     [](std::string_view text, config& c) {
       return parse_word(text, "auto", 0.0, c.copy_bandwidth) ||
              (parse_bandwidth(text, c.copy_bandwidth) && valid_bandwidth(c.copy_bandwidth));
     }},
    {"UCXX_MM_SEG_SIZE", "auto", "The size of one shared-memory fragment", "a size from 1K to 32K, or auto",
     "auto",
     [](std::string_view text, config& c) {
       return parse_word<std::size_t>(text, "auto", 0, c.segment_size) ||
              (parse_size(text, c.segment_size) && valid_segment(c.segment_size));
     }},
    {"UCXX_SHM_CMA", "y", "Whether shm may copy straight between processes", any_switch, switch_words,
     parse_field<&config::cross_process_copy, parse_switch>},
    {"UCXX_UNEXPECTED_LIMIT", "64M", "How much unexpected data a worker buffers",
     "a size such as 64M, or inf", "inf",
     [](std::string_view text, config& c) {
       return parse_word(text, "inf", SIZE_MAX, c.unexpected_limit) || parse_size(text, c.unexpected_limit);
     }},
    {"UCXX_LINGER", "30s", "How long a destructor waits for unfinished operations",
     "a time such as 500ms, 2s or 1m, or inf", "inf", parse_field<&config::linger, parse_time>},
    {"UCXX_ADDRESS_VERSION", "v1", "The format of this worker's address", "v1 or v2", "v1, v2",
     parse_field<&config::address_version, parse_address_version>},
    {"UCXX_UNIFIED_MODE", "n", "Whether all peers have the same hardware, which shortens addresses",
     any_switch, switch_words, parse_field<&config::unified_mode, parse_switch>},
    {"UCXX_ADDRESS_DEBUG_INFO", "n", "Whether the address carries host:pid", any_switch, switch_words,
     parse_field<&config::address_debug_info, parse_switch>},
    {"UCXX_NUM_PPN", "auto", "How many processes share this host's bandwidth; auto is 1",
     "a whole number from 1, or auto", "auto",
     [](std::string_view text, config& c) {
       return parse_word(text, "auto", 1U, c.processes_per_node) ||
              (parse_count(text, c.processes_per_node) && c.processes_per_node > 0);
     }},
    {"UCXX_TCP_TX_SEG_SIZE", "auto", "The size of one TCP fragment", "a size from 1K to 256K, or auto",
     "auto",
     [](std::string_view text, config& c) {
       return parse_word<std::size_t>(text, "auto", 0, c.tcp_segment_size) ||
              (parse_size(text, c.tcp_segment_size) && valid_tcp_segment(c.tcp_segment_size));
     }},
    {"UCXX_KEEPALIVE_TIMEOUT", "30s", "How long a peer's host may stay silent", "a time from 2s, or inf",
     "inf",
     [](std::string_view text, config& c) {
       return parse_time(text, c.keepalive_timeout) && valid_keepalive(c.keepalive_timeout);
     }},
    {"UCXX_UCX_PEERS", "n", "Whether stock UCX is admitted and connected to", any_switch, switch_words,
     parse_field<&config::ucx_peers, parse_switch>},
    {"UCXX_UCX_ERROR_MODE", "none", "The error mode of the stock endpoints that this worker addresses first",
     "none or peer", "none, peer",
     [](std::string_view text, config& c) {
       return parse_word(text, "none", ucx_error_mode::none, c.ucx_error_mode) ||
              parse_word(text, "peer", ucx_error_mode::peer, c.ucx_error_mode);
     }},
}};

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
    const char* value = std::getenv(entry.variable);  // NOLINT(concurrency-mt-unsafe): ucxx never sets one
    const std::string_view text = trim(value != nullptr ? value : "");
    if (!text.empty() && !entry.parse(text, into)) reject(entry, text);
  }
}

[[gnu::noinline]] inline void require_field(bool valid, const char* field, double value,
                                            const char* accepted) {
  if (!valid) raise(errc::invalid_config, text("config::%s is %.15g: expected %s", field, value, accepted));
}

/// The settings that a worker runs with. Throws errc::invalid_config. The names in `transports` depend on the
/// stack, and are left to check_transport_list.
[[gnu::noinline]] inline config resolve(config c) {
  if (c.read_environment) overlay_environment(c);
  if (excludes_cross_process_copy(c.transports)) c.cross_process_copy = false;

  require_field(valid_bias(c.rendezvous_bias), "rendezvous_bias (UCXX_RNDV_PERF_DIFF)", c.rendezvous_bias,
                "a percentage from 0 to below 100");
  require_field(valid_bandwidth(c.copy_bandwidth), "copy_bandwidth (UCXX_BCOPY_BW)", c.copy_bandwidth,
                "bytes per second, or 0 for automatic");
  require_field(valid_segment(c.segment_size), "segment_size (UCXX_MM_SEG_SIZE)",
                static_cast<double>(c.segment_size), "1024 to 32768, or 0 for automatic");
  require_field(c.linger.count() >= 0, "linger (UCXX_LINGER)", static_cast<double>(c.linger.count()) / 1e9,
                "0 seconds or more");
  require_field(c.processes_per_node > 0, "processes_per_node (UCXX_NUM_PPN)", c.processes_per_node,
                "1 or more");
  require_field(valid_tcp_segment(c.tcp_segment_size), "tcp_segment_size (UCXX_TCP_TX_SEG_SIZE)",
                static_cast<double>(c.tcp_segment_size), "1024 to 262144, or 0 for automatic");
  require_field(valid_keepalive(c.keepalive_timeout), "keepalive_timeout (UCXX_KEEPALIVE_TIMEOUT)",
                static_cast<double>(c.keepalive_timeout.count()) / 1e9, "2 seconds or more");
  require_field(!c.ucx_peers || !c.unified_mode, "unified_mode (UCXX_UNIFIED_MODE)", 1,
                "0 with ucx_peers, as stock UCX cannot read such an address");
  return c;
}

}  // namespace ucxx::impl
