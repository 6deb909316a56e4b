// Times each transport under forced protocols, and words the result as settings.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstring>
#include <optional>
#include <string>
#include <vector>

#include "../units.hpp"
#include "fit.hpp"
#include "sides.hpp"

namespace ucxx::perf {

class calibration {
 public:
  /// `pace` says how long each measurement takes.
  calibration(side& leader, const plan& pace, progress& shown)
      : leader_(leader), pace_(pace), shown_(shown) {}

  /// Returns whether a side had to share its processor.
  bool run(report& out) {
    std::string link_costs;
    std::optional<link_fit> memory;  // The stack's order makes this the one that depends most on the caches.
    for (const auto& member : impl::worker_access::engine_of(leader_.main().worker()).transports.members()) {
      const std::string name(member.name);
      if (member.open == nullptr || member.open->interfaces().empty() || name == "self") continue;
      try {
        const link_fit found = fit(time_link(name, member.open->nominal()));
        link_costs += items_for(name, found.costs);
        if (!memory) memory = found;
      } catch (const refusal& why) {
        notes_.push_back(name + " was not measured: " + why.what());
      }
    }
    shown_.clear();
    if (!memory)
      throw std::runtime_error("no transport could be measured" +
                               (notes_.empty() ? "" : "; " + notes_.back()));
    out.add({{"UCXX_BCOPY_BW", rate_text(memcpy_bandwidth())},
             {"UCXX_LINK_COSTS", link_costs.substr(1)},
             {"UCXX_CACHED_SIZE", tools::size_text(memory->cached_size)},
             {"UCXX_UNCACHED_BW", rate_text(memory->uncached_bandwidth)}},
            notes_);
    return crowded_;
  }

 private:
  static constexpr std::array<std::uint64_t, 9> large_sizes{16 << 10, 64 << 10, 256 << 10, 512 << 10, 1 << 20,
                                                            2 << 20,  4 << 20,  8 << 20,   32 << 20};

  static std::string rate_text(double rate) { return impl::text("%.0fMBs", std::ceil(rate / 0x1p20)); }

  static std::string items_for(const std::string& name, const impl::measured_costs& costs) {
    const auto item = [&](const char* key, const std::string& value) {
      return ',' + name + '.' + key + '=' + value;
    };
    const auto time = [](double seconds) { return impl::text("%.0fns", seconds * 1e9); };
    std::string items = item("latency", time(costs.latency)) + item("overhead", time(costs.overhead)) +
                        item("bandwidth", rate_text(costs.bandwidth));
    if (costs.copy_bandwidth == 0) return items;
    return items + item("copy_overhead", time(costs.copy_overhead)) +
           item("copy_bandwidth", rate_text(costs.copy_bandwidth));
  }

  static double memcpy_bandwidth() {
    constexpr std::size_t size = 256 << 10;
    std::vector<std::byte> from(size, std::byte{1});
    std::vector<std::byte> to(size);
    histogram times;
    for (int round = 0; round < 500; ++round) {
      const auto start = std::chrono::steady_clock::now();
      std::memcpy(to.data(), from.data(), size);
      asm volatile("" : : "r"(to.data()) : "memory");  // Or the compiler would drop a copy that nobody reads.
      times.add(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    return size / std::max(times.percentile(50), 1e-9);
  }

  link_times time_link(const std::string& name, const link_attributes& link) {
    link_times times{.segment_size = link.frames.segment_size,
                     .copiers = link.can_claim ? 2U : 1U,
                     .by_adapter = link.can_offload};
    times.small_alone = median(time(name, forced::frames, pattern::ping_pong, 8));
    times.small_in_burst = median(time(name, forced::frames, pattern::windows, 8));
    notes_.push_back(name + ", 8 bytes: " + tools::time_text(times.small_alone) + " alone, " +
                     tools::time_text(times.small_in_burst) + " in a burst");

    bool copies = link.can_copy || link.can_offload;
    for (const std::uint64_t size : large_sizes) {
      timed_size next{size, median(time(name, forced::frames, pattern::ping_pong, size))};
      std::string note =
          name + ", " + tools::size_text(size) + ": " + tools::time_text(next.in_frames) + " in frames";
      if (copies) {
        const result direct =
            time(name, link.can_claim ? forced::split : forced::get, pattern::ping_pong, size);
        copies = direct.copied_directly;  // The kernel may forbid it.
        if (copies) next.by_copy = median(direct);
        if (copies) note += ", " + tools::time_text(next.by_copy) + " by direct copy";
      }
      times.large.push_back(next);
      notes_.push_back(note);
    }
    return times;
  }

  static double median(const result& found) { return found.times.percentile(50); }

  result time(const std::string& transport, forced protocol, pattern turns, std::uint64_t size) {
    const auto* kind = std::ranges::find_if(
        tests, [&](const test& each) { return each.operation == operation::tag && each.pattern == turns; });
    plan wanted = pace_;
    wanted.label = transport + (protocol == forced::frames ? " in frames" : " by direct copy");
    // An echo sends bytes that were just written, as a program does. Others would lie in the receiver's
    // cache.
    wanted.shape = {.size = size,
                    .window = turns == pattern::windows ? 64U : 1U,
                    .test_index = static_cast<std::uint8_t>(kind - tests.begin()),
                    .echo = turns == pattern::ping_pong,
                    .forced = protocol};
    transport.copy(wanted.shape.forced_transport.data(), wanted.shape.forced_transport.size());
    result found = leader_.measure(wanted, shown_);
    crowded_ = crowded_ || found.crowded;
    return found;
  }

  side& leader_;
  const plan& pace_;
  progress& shown_;
  std::vector<std::string> notes_;
  bool crowded_ = false;
};

}  // namespace ucxx::perf
