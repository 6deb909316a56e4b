#include <algorithm>
#include <cmath>
#include <fstream>
#include <iterator>
#include <vector>

#include <ucxx/settings/link_costs.hpp>
#include <ucxx/settings/resolve.hpp>

#include "support/capture.hpp"
#include "support/catch.hpp"

namespace {

using namespace std::chrono_literals;
using ucxx::config;
using ucxx::threshold;
using ucxx::impl::resolve;
using ucxx::impl::transport_enabled;

// NOLINTBEGIN(concurrency-mt-unsafe): these tests have one thread
class variable {
 public:
  variable(const char* name, const char* value) : name_(name) { ::setenv(name, value, 1); }
  variable(const variable&) = delete;
  variable& operator=(const variable&) = delete;
  ~variable() { ::unsetenv(name_); }

 private:
  const char* name_;
};
// NOLINTEND(concurrency-mt-unsafe)

config with(const char* name, const char* value, const config& base = {}) {
  const variable set(name, value);
  return resolve(base);
}

/// The message of the invalid_config that `action` throws, or nothing.
template <class Action>
std::string complaint(Action action) {
  try {
    action();
  } catch (const std::system_error& error) {
    CHECK(error.code() == ucxx::errc::invalid_config);
    return error.what();
  }
  return "";
}

std::string refusal(const char* name, const char* value) {
  return complaint([&] { with(name, value); });
}

std::string list_refusal(std::string_view list) {
  constexpr std::array<std::string_view, 2> stack{"shm", "pigeon"};
  return complaint([&] { ucxx::impl::check_transport_list(list, stack); });
}

bool has(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }

auto fields(const config& c) {
  return std::make_tuple(c.transports, c.net_devices, c.bcopy_threshold.bytes, c.zcopy_threshold.bytes,
                         c.rendezvous_threshold.bytes, c.inter_node_rendezvous_threshold.has_value(),
                         c.fast_completion_threshold.bytes, c.rendezvous_scheme, c.rendezvous_bias,
                         c.copy_bandwidth, c.segment_size, c.cross_process_copy, c.unexpected_limit, c.linger,
                         c.address_version, c.unified_mode, c.address_debug_info, c.processes_per_node,
                         c.expected_endpoints, c.max_rendezvous_rails, c.max_eager_rails, c.atomic_mode,
                         c.tcp_segment_size, c.keepalive_timeout, c.ucx_peers, c.ucx_error_mode, c.link_costs,
                         c.cached_size, c.uncached_bandwidth, c.ib_gid_index, c.ib_paths, c.ib_flush_read);
}

using ucxx::impl::edit_distance;
static_assert(edit_distance("kitten", "sitting") == 3);
static_assert(edit_distance("shm", "SMH") == 1);
static_assert(edit_distance("", "abc") == 3);
static_assert(ucxx::impl::nearest_word("xyz", "auto, inf").empty());

}  // namespace

TEST_CASE("the table's defaults are those of config, and the docs list them") {
  std::ifstream file(UCXX_SOURCE_DIR "/docs/settings.md");
  const std::string page(std::istreambuf_iterator<char>(file), {});
  for (const auto& entry : ucxx::impl::setting_table) {
    INFO(entry.variable);
    config parsed;
    CHECK(entry.parse(entry.default_value, parsed));
    CHECK((fields(parsed) == fields({})));
    CHECK(has(page, std::string("| `") + entry.variable + "` | `" + entry.default_value + "` |"));
  }
}

TEST_CASE("each variable sets its own field and no other") {
  const auto sets = [](const char* name, const char* value, const config& expected) {
    const variable devices("UCXX_NET_DEVICES", "");
    return fields(with(name, value)) == fields(expected);
  };
  CHECK(sets("UCXX_TLS", " self,shm ", {.transports = "self,shm"}));
  CHECK(sets("UCXX_NET_DEVICES", "lo", {.net_devices = "lo"}));
  CHECK(sets("UCXX_BCOPY_THRESH", "0", {.bcopy_threshold = 0}));
  CHECK(sets("UCXX_ZCOPY_THRESH", "INF", {.zcopy_threshold = threshold::infinite}));
  CHECK(sets("UCXX_RNDV_THRESH", "1m", {.rendezvous_threshold = 1 << 20}));
  CHECK(sets("UCXX_RNDV_SEND_NBR_THRESH", "auto", {.fast_completion_threshold = threshold::automatic}));
  CHECK(sets("UCXX_RNDV_SCHEME", "Split", {.rendezvous_scheme = ucxx::rendezvous_scheme::split}));
  CHECK(sets("UCXX_RNDV_PERF_DIFF", "2.5%", {.rendezvous_bias = 2.5}));
  CHECK(sets("UCXX_BCOPY_BW", "2KBs", {.copy_bandwidth = 2048}));
  CHECK(sets("UCXX_MM_SEG_SIZE", "32k", {.segment_size = 32768}));
  CHECK(sets("UCXX_SHM_CMA", "off", {.cross_process_copy = false}));
  CHECK(sets("UCXX_UNEXPECTED_LIMIT", "inf", {.unexpected_limit = SIZE_MAX}));
  CHECK(sets("UCXX_LINGER", "0", {.linger = 0s}));
  CHECK(sets("UCXX_ADDRESS_VERSION", "V2", {.address_version = ucxx::address_v2}));
  CHECK(sets("UCXX_UNIFIED_MODE", "y", {.unified_mode = true}));
  CHECK(sets("UCXX_ADDRESS_DEBUG_INFO", "1", {.address_debug_info = true}));
  CHECK(sets("UCXX_NUM_PPN", "48", {.processes_per_node = 48}));
  CHECK(sets("UCXX_NUM_EPS", " 300 ", {.expected_endpoints = 300}));
  CHECK(sets("UCXX_MAX_RNDV_RAILS", "4", {.max_rendezvous_rails = 4}));
  CHECK(sets("UCXX_MAX_EAGER_RAILS", "1", {.max_eager_rails = 1}));
  CHECK(sets("UCXX_ATOMIC_MODE", "CPU", {.atomic_mode = ucxx::atomic_mode::cpu}));
  CHECK(sets("UCXX_TCP_TX_SEG_SIZE", "64KB", {.tcp_segment_size = 65536}));
  CHECK(sets("UCXX_IB_GID_INDEX", "3", {.ib_gid_index = 3}));
  CHECK(sets("UCXX_IB_NUM_PATHS", "2", {.ib_paths = 2}));
  CHECK(sets("UCXX_IB_FLUSH_READ", "Yes", {.ib_flush_read = ucxx::flush_read::always}));
  CHECK(sets("UCXX_IB_FLUSH_READ", "off", {.ib_flush_read = ucxx::flush_read::never}));
  CHECK(sets("UCXX_KEEPALIVE_TIMEOUT", "1m", {.keepalive_timeout = 60s}));
  CHECK(sets("UCXX_UCX_PEERS", "yes", {.ucx_peers = true}));
  CHECK(sets("UCXX_UCX_ERROR_MODE", " Peer", {.ucx_error_mode = ucxx::ucx_error_mode::peer}));
  CHECK(sets("UCXX_LINK_COSTS", "shm.latency=1us", {.link_costs = "shm.latency=1us"}));
  CHECK(sets("UCXX_CACHED_SIZE", "512K", {.cached_size = 512 << 10}));
  CHECK(sets("UCXX_UNCACHED_BW", "2KBs", {.uncached_bandwidth = 2048}));
}

TEST_CASE("the environment overrides code, unless it is empty or switched off") {
  CHECK(with("UCXX_LINGER", "2s", {.linger = 1s}).linger == 2s);
  CHECK(with("UCXX_LINGER", "", {.linger = 1s}).linger == 1s);
  CHECK(with("UCXX_LINGER", " \t", {.linger = 1s}).linger == 1s);
  CHECK(with("UCXX_LINGER", "nonsense", {.linger = 1s, .read_environment = false}).linger == 1s);
}

TEST_CASE("values are read as people type them") {
  for (const char* text : {"8192", "8192B", "8k", "8K", "8KB", "8KiB", "8 kb", " 8k\r\n", "08k", "8.0K"}) {
    INFO(text);
    CHECK(with("UCXX_RNDV_THRESH", text).rendezvous_threshold.bytes == 8192);
  }
  CHECK(with("UCXX_UNEXPECTED_LIMIT", "1.5M").unexpected_limit == 3 << 19);
  CHECK(with("UCXX_UNEXPECTED_LIMIT", "5g").unexpected_limit == 5ULL << 30);

  CHECK(with("UCXX_BCOPY_BW", "0").copy_bandwidth == 0);
  CHECK(with("UCXX_BCOPY_BW", "5800MBs").copy_bandwidth == 5800 * 0x1p20);
  CHECK(with("UCXX_BCOPY_BW", "12 GB/s").copy_bandwidth == 12 * 0x1p30);
  CHECK(with("UCXX_BCOPY_BW", "100Gbps").copy_bandwidth == 12.5 * 0x1p30);

  CHECK(with("UCXX_LINGER", "7ns").linger == 7ns);
  CHECK(with("UCXX_LINGER", "250us").linger == 250us);
  CHECK(with("UCXX_LINGER", "500 MS").linger == 500ms);
  CHECK(with("UCXX_LINGER", "1.5").linger == 1500ms);
  CHECK(with("UCXX_LINGER", "1m").linger == 1min);
  CHECK(with("UCXX_LINGER", "2h").linger == 2h);
  CHECK(with("UCXX_LINGER", "inf").linger == std::chrono::nanoseconds::max());

  for (const char* text : {"y", "Yes", "ON", "true", "1"})
    CHECK(with("UCXX_UNIFIED_MODE", text).unified_mode);
  for (const char* text : {"n", "No", "OFF", "false", "0"})
    CHECK(!with("UCXX_SHM_CMA", text).cross_process_copy);
}

TEST_CASE("rendezvous schemes go by UCX's names too") {
  using enum ucxx::rendezvous_scheme;
  const auto scheme = [](const char* text) { return with("UCXX_RNDV_SCHEME", text).rendezvous_scheme; };
  for (const char* text : {"messages", "am"}) CHECK(scheme(text) == messages);
  for (const char* text : {"get", "get_zcopy"}) CHECK(scheme(text) == get);
  for (const char* text : {"put", "put_zcopy"}) CHECK(scheme(text) == put);
  for (const char* text : {"mapped", "rkey_ptr"}) CHECK(scheme(text) == mapped);
}

TEST_CASE("the rendezvous threshold may differ between hosts") {
  using sides = std::pair<std::uint64_t, std::uint64_t>;
  const auto read = [](const char* text, const config& base) {
    const config c = with("UCXX_RNDV_THRESH", text, base);
    const threshold inter = c.inter_node_rendezvous_threshold.value_or(c.rendezvous_threshold);
    return sides(c.rendezvous_threshold.bytes, inter.bytes);
  };
  CHECK(read("intra:1k,inter:2k", {}) == sides(1024, 2048));
  CHECK(read("Inter: 2k , intra : 1k", {}) == sides(1024, 2048));
  CHECK(read("intra:1k", {.rendezvous_threshold = 5}) == sides(1024, 5));
  CHECK(read("inter:2k", {.rendezvous_threshold = 5}) == sides(5, 2048));
  CHECK(read("1k", {.inter_node_rendezvous_threshold = 5}) == sides(1024, 1024));
}

TEST_CASE("a bad value is refused, with the variable and the value") {
  const auto refuses = [](const char* name, std::initializer_list<const char*> values) {
    for (const char* value : values) {
      INFO(name << '=' << value);
      CHECK(has(refusal(name, value), std::string(name) + " is \"" + value + "\": expected "));
    }
  };
  refuses("UCXX_RNDV_THRESH", {"-1", "8q", "8kk", "k", ".", "1.5", "1,5M", "nan", "0x10", "8 8", "1e999",
                               "18446744073709551616", "16384P", "intra:", "intra", "outer:1k", ","});
  refuses("UCXX_UNEXPECTED_LIMIT", {"auto", "-64M"});
  refuses("UCXX_MM_SEG_SIZE", {"1023", "32769", "inf"});
  refuses("UCXX_RNDV_PERF_DIFF", {"100", "-1", "nan", "1x"});
  refuses("UCXX_BCOPY_BW", {"5800", "12GB", "-1GBs", "1e300GBs", "0.001Bs", "inf"});
  refuses("UCXX_CACHED_SIZE", {"inf", "2T"});
  refuses("UCXX_UNCACHED_BW", {"30", "inf"});
  refuses("UCXX_LINGER", {"-1s", "2 days", "1e10s", "s"});
  refuses("UCXX_NUM_EPS", {"0", "many"});
  refuses("UCXX_MAX_RNDV_RAILS", {"0", "5"});
  refuses("UCXX_ATOMIC_MODE", {"gpu"});
  refuses("UCXX_NUM_PPN", {"0", "-1", "1.5", "4294967296"});
  refuses("UCXX_ADDRESS_VERSION", {"v3"});
  refuses("UCXX_SHM_CMA", {"2", "y,n"});
}

TEST_CASE("a mistyped word gets the nearest right one") {
  CHECK(has(refusal("UCXX_RNDV_SCHEME", "get_zcpy"), "did you mean \"get_zcopy\"?"));
  CHECK(has(refusal("UCXX_RNDV_THRESH", "atuo"), "did you mean \"auto\"?"));
  CHECK(has(refusal("UCXX_SHM_CMA", "flase"), "did you mean \"false\"?"));
  CHECK_FALSE(has(refusal("UCXX_RNDV_THRESH", "8 tons"), "did you mean"));
  CHECK(has(refusal("UCXX_RNDV_SCHEME", std::string(5000, 'a').c_str()), "expected auto"));
}

TEST_CASE("values set in code are checked too") {
  const auto refused = [](const config& c) { return complaint([&] { resolve(c); }); };
  CHECK(has(refused({.rendezvous_bias = 100}), "rendezvous_bias (UCXX_RNDV_PERF_DIFF) is 100"));
  CHECK(has(refused({.rendezvous_bias = std::nan("")}), "rendezvous_bias"));
  CHECK(has(refused({.copy_bandwidth = -1}), "copy_bandwidth"));
  CHECK(has(refused({.segment_size = 100, .read_environment = false}), "segment_size"));
  CHECK(has(refused({.linger = -1s}), "linger"));
  CHECK(has(refused({.processes_per_node = 0}), "processes_per_node"));
}

TEST_CASE("a range has the same ends in code and in a variable") {
  struct ends {
    const char* variable;
    std::array<const char*, 2> inside;
    std::vector<const char*> outside;
  };
  const std::vector<ends> all{{"UCXX_RNDV_PERF_DIFF", {"0", "99.999"}, {"100"}},
                              {"UCXX_BCOPY_BW", {"0", "1Bs"}, {"0.5Bs"}},
                              {"UCXX_UNCACHED_BW", {"0", "1Bs"}, {"0.5Bs"}},
                              {"UCXX_MM_SEG_SIZE", {"1K", "32K"}, {"1023", "32769"}},
                              {"UCXX_TCP_TX_SEG_SIZE", {"1K", "256K"}, {"1023", "262145"}},
                              {"UCXX_NUM_PPN", {"1", "4294967295"}, {"0"}},
                              {"UCXX_NUM_EPS", {"1", "4294967295"}, {"0"}},
                              {"UCXX_MAX_RNDV_RAILS", {"1", "4"}, {"0", "5"}},
                              {"UCXX_MAX_EAGER_RAILS", {"1", "4"}, {"0", "5"}},
                              {"UCXX_KEEPALIVE_TIMEOUT", {"2s", "inf"}, {"1999999999ns"}},
                              {"UCXX_CACHED_SIZE", {"0", "1T"}, {"1099511627777"}},
                              {"UCXX_IB_GID_INDEX", {"0", "255"}, {"256"}},
                              {"UCXX_IB_NUM_PATHS", {"1", "16"}, {"0", "17"}}};
  for (const ends& each : all) {
    INFO(each.variable);
    const auto* entry = std::ranges::find(ucxx::impl::setting_table, std::string_view(each.variable),
                                          &ucxx::impl::setting::variable);
    for (const char* value : each.inside) CHECK(refusal(each.variable, value).empty());
    for (const char* value : each.outside) {
      CHECK(has(refusal(each.variable, value), "expected"));
      config in_code{.read_environment = false};
      REQUIRE(entry->parse(value, in_code));
      CHECK(has(complaint([&] { resolve(in_code); }), std::string(" (") + each.variable + ") is "));
    }
  }
}

TEST_CASE("an unknown variable gets one warning, and those of RAPIDS UCXX none") {
  const auto warning = [](const char* name) {
    return support::capture(STDERR_FILENO, [&] { with(name, "1"); });
  };
  for (const char* name :
       {"UCXX_LOG_LEVEL", "UCXX_ENABLE_PYTHON_FUTURE", "UCXX_PROGRESS_MODE", "UCXX_LINGER"}) {
    CHECK(warning(name).empty());
  }
  CHECK(warning("UCXX_RNDV_TRESH") ==
        "ucxx: UCXX_RNDV_TRESH is not a setting and is ignored (did you mean UCXX_RNDV_THRESH?)\n");
  CHECK(warning("UCXX_RNDV_TRESH").empty());
}

TEST_CASE("a transport list names those to use, or those to leave out") {
  for (const char* list : {"all", "ALL", " SHM, tcp ", "sm", "mm", "posix", "sysv", "cma", "^tcp", "^cma"}) {
    INFO(list);
    CHECK(transport_enabled(list, "shm"));
  }
  for (const char* list : {"self", "tcp,rc", "^shm", " ^ self, sm", "^self,^shm", "^all"}) {
    INFO(list);
    CHECK_FALSE(transport_enabled(list, "shm"));
  }
  CHECK(transport_enabled("Pigeon", "pigeon"));
  CHECK(transport_enabled("ib", "ud"));
  CHECK_FALSE(transport_enabled("sm", "self"));
}

TEST_CASE("leaving out cma turns off only cross-process copies") {
  CHECK_FALSE(with("UCXX_TLS", "^cma").cross_process_copy);
  CHECK_FALSE(resolve({.transports = "^tcp, CMA"}).cross_process_copy);
  CHECK(with("UCXX_TLS", "cma").cross_process_copy);
  CHECK(with("UCXX_TLS", "^tcp").cross_process_copy);
}

TEST_CASE("a transport list may name only transports that exist") {
  for (const char* list : {"all", "pigeon,", " SHM, tcp ", "^rc_x,^cuda", "self,sm,ud,cuda_ipc"}) {
    CHECK(list_refusal(list).empty());
  }
  CHECK(has(list_refusal("self,pigoen"), "\"pigoen\" is not a transport; expected all, shm, pigeon"));
  CHECK(has(list_refusal("self,pigoen"), "did you mean \"pigeon\"?"));
  CHECK(has(list_refusal("^smh"), "did you mean \"shm\"?"));
  CHECK(has(list_refusal("shm,^tcp"), "^ must begin the whole list"));
  for (const char* list : {"", "^", " , "}) CHECK(has(list_refusal(list), "names no transport"));
}

TEST_CASE("link costs go to the transport that they name") {
  constexpr std::array<std::string_view, 2> stack{"shm", "pigeon"};
  const auto read = [&](std::string_view list) {
    const ucxx::impl::measured_costs c = ucxx::impl::costs_for("pigeon", list, stack);
    return std::array{c.latency, c.overhead, c.bandwidth, c.copy_overhead, c.copy_bandwidth};
  };
  CHECK(read("Auto") == std::array<double, 5>{});
  CHECK(read("shm.latency=1us, rc.bandwidth=100Gbps,") == std::array<double, 5>{});
  CHECK(read("pigeon.latency=1h,Pigeon.Overhead = 1.5s,pigeon.bandwidth=2KBs,shm.latency=1ns,"
             "pigeon.copy_overhead=250ms,pigeon.copy_bandwidth=8bps") ==
        std::array{3600.0, 1.5, 2048.0, 0.25, 1.0});
  for (const char* item : {"smh.latency=1us", "latency=1us", "shm", "shm.speed=1GBs", "shm.latency",
                           "shm.latency=0", "shm.latency=inf", "shm.bandwidth=1us", "tcp.bandwidth=0GBs"}) {
    CHECK(has(complaint([&] { read(item); }), std::string("has \"") + item + "\": expected"));
  }
}
