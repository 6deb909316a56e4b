// The tests, and the description of one measurement.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ucxx::perf {

/// Those from `put` on reach into the peer's memory, and those from `add` on are atomic.
enum class operation : std::uint8_t {
  tag,
  tag_sync,
  active,
  stream,
  put,
  get,
  add,
  fetch_add,
  swap,
  compare_swap
};

enum class pattern : std::uint8_t {
  ping_pong,   ///< Each side answers the other's operation with its own.
  windows,     ///< One side posts many, and waits until they have all arrived.
  one_by_one,  ///< The same, with a window of one unless -O says otherwise.
};

struct test {
  std::string_view name;
  std::string_view alias;  ///< ucx_perftest's name for the same test on its lower layer.
  perf::operation operation;
  perf::pattern pattern;
  std::string_view meaning;

  [[nodiscard]] constexpr bool is_one_sided() const { return operation >= operation::put; }
  [[nodiscard]] constexpr bool is_atomic() const { return operation >= operation::add; }
};

inline constexpr std::array<test, 17> tests{{
    {"tag_lat", "", operation::tag, pattern::ping_pong, "Tagged messages: latency"},
    {"tag_bw", "", operation::tag, pattern::windows, "Tagged messages: bandwidth and rate"},
    {"tag_sync_lat", "", operation::tag_sync, pattern::ping_pong, "Synchronous sends: latency"},
    {"tag_sync_bw", "", operation::tag_sync, pattern::windows, "Synchronous sends: bandwidth and rate"},
    {"ucp_am_lat", "am_lat", operation::active, pattern::ping_pong, "Active messages: latency"},
    {"ucp_am_bw", "am_bw", operation::active, pattern::windows, "Active messages: bandwidth and rate"},
    {"stream_lat", "", operation::stream, pattern::ping_pong, "Streams: latency"},
    {"stream_bw", "", operation::stream, pattern::windows, "Streams: bandwidth and rate"},
    {"ucp_put_lat", "put_lat", operation::put, pattern::ping_pong, "Put: latency"},
    {"ucp_put_bw", "put_bw", operation::put, pattern::windows, "Put: bandwidth and rate"},
    {"ucp_get", "get", operation::get, pattern::one_by_one, "Get: latency"},
    {"get_bw", "", operation::get, pattern::windows, "Get: bandwidth and rate"},
    {"add_lat", "", operation::add, pattern::ping_pong, "Atomic add: latency"},
    {"ucp_add", "add_mr", operation::add, pattern::windows, "Atomic add: rate"},
    {"ucp_fadd", "fadd", operation::fetch_add, pattern::one_by_one, "Fetch and add: latency"},
    {"ucp_swap", "swap", operation::swap, pattern::one_by_one, "Swap: latency"},
    {"ucp_cswap", "cswap", operation::compare_swap, pattern::one_by_one, "Compare and swap: latency"},
}};

/// For calibration: the protocols that a pair of workers, made for one measurement, is held to.
enum class forced : std::uint8_t { nothing, frames, get, split };

/// How one side keeps its data.
struct storage {
  bool scattered = false;
  bool on_gpu = false;
};

/// What both sides must know. It travels as bytes, so a change to it needs a new `greeting`.
struct shape {
  std::uint64_t size = 8;
  std::uint64_t window = 1;
  std::uint64_t header_size = 0;
  std::uint64_t piece_stride = 0;  ///< 0 puts the pieces end to end.
  std::uint8_t test_index = 0;
  storage source{};
  storage target{};
  bool any_tag = false;
  bool unexpected = false;
  bool allocated = false;
  bool exposed = false;
  bool passive_target = false;
  bool echo = false;
  perf::forced forced = forced::nothing;
  std::array<char, 16> forced_transport{};

  [[nodiscard]] const perf::test& test() const { return tests.at(test_index); }
};

inline constexpr std::string_view greeting = "ucxx-perf 1";

/// One row of the results.
struct plan {
  perf::shape shape{};
  std::vector<std::uint64_t> pieces{};  ///< Of a scattered buffer.

  // Only the side that leads needs these.
  std::string label{};
  std::uint64_t iterations = 0;  ///< 0 measures for `seconds` instead.
  double seconds = 0;
  std::uint64_t warm_up = 0;
};

}  // namespace ucxx::perf
