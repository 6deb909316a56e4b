// The meaning of config::link_costs (UCXX_LINK_COSTS): measured figures in place of a transport's own.
#pragma once

#include <chrono>
#include <string>
#include <string_view>

#include <ucxx/base/error.hpp>
#include <ucxx/base/slice.hpp>
#include <ucxx/base/spelling.hpp>
#include <ucxx/base/units.hpp>
#include <ucxx/proto/select/measured.hpp>
#include <ucxx/settings/transport_list.hpp>

namespace ucxx::impl {

inline bool parse_cost_time(std::string_view text, double& seconds) noexcept {
  std::chrono::nanoseconds time{};
  if (!parse_time(text, time) || time == std::chrono::nanoseconds::max()) return false;
  seconds = static_cast<double>(time.count()) / 1e9;
  return seconds > 0;
}

inline bool parse_cost(std::string_view key, std::string_view text, measured_costs& into) noexcept {
  if (same_word(key, "latency")) return parse_cost_time(text, into.latency);
  if (same_word(key, "overhead")) return parse_cost_time(text, into.overhead);
  if (same_word(key, "copy_overhead")) return parse_cost_time(text, into.copy_overhead);
  if (!one_of(key, "bandwidth, copy_bandwidth")) return false;
  double& rate = same_word(key, "bandwidth") ? into.bandwidth : into.copy_bandwidth;
  return parse_bandwidth(text, rate) && rate >= 1;
}

/// What `list` says of one transport. Throws errc::invalid_config for a mistake in any item. As in a list of
/// transports, the built-in names pass even if the stack lacks them.
[[gnu::noinline]] inline measured_costs costs_for(std::string_view name, std::string_view list,
                                                  slice<std::string_view> names_in_stack) {
  measured_costs wanted;
  if (same_word(trim(list), "auto")) return wanted;
  while (!list.empty()) {
    const std::string_view item = take_item(list);
    if (item.empty()) continue;
    std::string_view rest = item;
    const std::string_view owner = take_item(rest, '.');
    const std::string_view key = take_item(rest, '=');
    bool known = false;
    for (const std::string_view each : names_in_stack) known = known || same_word(owner, each);
    for (const transport_spellings& each : transport_aliases) known = known || same_word(owner, each.name);
    measured_costs anothers;
    if (known && parse_cost(key, trim(rest), same_word(owner, name) ? wanted : anothers)) continue;
    std::string message = "UCXX_LINK_COSTS (config::link_costs) has \"";
    message.append(item).append(known ? "\": expected latency, overhead or copy_overhead with a time, or "
                                        "bandwidth or copy_bandwidth with a bandwidth, above 0"
                                      : "\": expected a transport's name first");
    raise(errc::invalid_config, message.append(", as in shm.latency=130ns"));
  }
  return wanted;
}

}  // namespace ucxx::impl
