// Each UCXX_* variable: its default, its meaning, how it is read, and the range of its field.
#pragma once

#include <string_view>

#include <ucxx/base/array.hpp>
#include <ucxx/proto/select/rails.hpp>
#include <ucxx/settings/range.hpp>
#include <ucxx/settings/values.hpp>

namespace ucxx::impl {

template <auto Field, auto Parse>
bool parse_field(std::string_view text, config& into) noexcept {
  return Parse(text, into.*Field);
}

/// "auto", which stands for `Automatic`, or a number.
template <auto Field, auto Automatic, auto Parse>
bool parse_field_or_auto(std::string_view text, config& into) noexcept {
  return parse_word(text, "auto", Automatic, into.*Field) || Parse(text, into.*Field);
}

struct setting {
  const char* variable;
  const char* default_value;
  const char* meaning;
  const char* accepted;  ///< Completes "expected ...".
  const char* words;     ///< What a mistyped value is compared with.
  bool (*parse)(std::string_view, config&);
  field_range range{};
};

inline constexpr const char* any_threshold = "a size such as 8K or 1.5M, auto or inf";
inline constexpr const char* any_switch = "y or n";
inline constexpr const char* switch_words = "yes, no, on, off, true, false";

inline constexpr array<setting, 34> setting_table{{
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
     "a percentage from 0 to below 100", "", parse_field<&config::rendezvous_bias, parse_percentage>,
     field_range{"rendezvous_bias", read_field<&config::rendezvous_bias>, 0, field_range::below(100),
                 "a percentage from 0 to below 100"}},
    {"UCXX_BCOPY_BW", "auto", "The speed of a memory copy in the cost model",
     "a bandwidth such as 5800MBs, 12GB/s or 100Gbps, or auto", "auto",
     parse_field<&config::copy_bandwidth, parse_model_bandwidth>,
     field_range{"copy_bandwidth", read_field<&config::copy_bandwidth>, 1, field_range::below(0x1p64),
                 "bytes per second, or 0 for automatic", true}},
    {"UCXX_MM_SEG_SIZE", "auto", "The size of one shared-memory fragment", "a size from 1K to 32K, or auto",
     "auto", parse_field_or_auto<&config::segment_size, std::size_t{0}, parse_size>,
     field_range{"segment_size", read_field<&config::segment_size>, 1024, 32768,
                 "1024 to 32768, or 0 for automatic", true}},
    {"UCXX_SHM_CMA", "y", "Whether shm may copy straight between processes", any_switch, switch_words,
     parse_field<&config::cross_process_copy, parse_switch>},
    {"UCXX_UNEXPECTED_LIMIT", "64M", "How much unexpected data a worker buffers",
     "a size such as 64M, or inf", "inf",
     [](std::string_view text, config& c) {
       return parse_word(text, "inf", SIZE_MAX, c.unexpected_limit) || parse_size(text, c.unexpected_limit);
     }},
    {"UCXX_LINGER", "30s", "How long a destructor waits for unfinished operations",
     "a time such as 500ms, 2s or 1m, or inf", "inf", parse_field<&config::linger, parse_time>,
     field_range{"linger", read_field<&config::linger>, 0, field_range::unbounded, "0 seconds or more"}},
    {"UCXX_ADDRESS_VERSION", "v1", "The format of this worker's address", "v1 or v2", "v1, v2",
     parse_field<&config::address_version, parse_address_version>},
    {"UCXX_UNIFIED_MODE", "n", "Whether all peers have the same hardware, which shortens addresses",
     any_switch, switch_words, parse_field<&config::unified_mode, parse_switch>},
    {"UCXX_ADDRESS_DEBUG_INFO", "n", "Whether the address carries host:pid", any_switch, switch_words,
     parse_field<&config::address_debug_info, parse_switch>},
    {"UCXX_NUM_PPN", "auto", "How many processes share this host's bandwidth; auto is 1",
     "a whole number from 1, or auto", "auto",
     parse_field_or_auto<&config::processes_per_node, 1U, parse_count>,
     field_range{"processes_per_node", read_field<&config::processes_per_node>, 1, field_range::unbounded,
                 "1 or more"}},
    {"UCXX_NUM_EPS", "auto", "How many peers a worker will talk to; auto is 1",
     "a whole number from 1, or auto", "auto",
     parse_field_or_auto<&config::expected_endpoints, 1U, parse_count>,
     field_range{"expected_endpoints", read_field<&config::expected_endpoints>, 1, field_range::unbounded,
                 "1 or more"}},
    {"UCXX_MAX_RNDV_RAILS", "2", "Over how many connections the data of a rendezvous is spread", "1 to 4", "",
     parse_field<&config::max_rendezvous_rails, parse_count>,
     field_range{"max_rendezvous_rails", read_field<&config::max_rendezvous_rails>, 1, max_rails, "1 to 4"}},
    {"UCXX_MAX_EAGER_RAILS", "2", "The same for all other fragments", "1 to 4", "",
     parse_field<&config::max_eager_rails, parse_count>,
     field_range{"max_eager_rails", read_field<&config::max_eager_rails>, 1, max_rails, "1 to 4"}},
    {"UCXX_ATOMIC_MODE", "guess", "What carries out the 64-bit atomics on a worker's regions",
     "guess, cpu or device", "guess, cpu, device",
     [](std::string_view text, config& c) {
       return parse_word(text, "guess, auto", atomic_mode::guess, c.atomic_mode) ||
              parse_word(text, "cpu", atomic_mode::cpu, c.atomic_mode) ||
              parse_word(text, "device", atomic_mode::device, c.atomic_mode);
     }},
    {"UCXX_TCP_TX_SEG_SIZE", "auto", "The size of one TCP fragment", "a size from 1K to 256K, or auto",
     "auto", parse_field_or_auto<&config::tcp_segment_size, std::size_t{0}, parse_size>,
     field_range{"tcp_segment_size", read_field<&config::tcp_segment_size>, 1024, 262144,
                 "1024 to 262144, or 0 for automatic", true}},
    {"UCXX_KEEPALIVE_TIMEOUT", "30s", "How long a peer's host may stay silent", "a time from 2s, or inf",
     "inf", parse_field<&config::keepalive_timeout, parse_time>,
     // The kernel counts the time between its probes in seconds.
     field_range{"keepalive_timeout", read_field<&config::keepalive_timeout>, 2, field_range::unbounded,
                 "2 seconds or more"}},
    {"UCXX_UCX_PEERS", "n", "Whether stock UCX is admitted and connected to", any_switch, switch_words,
     parse_field<&config::ucx_peers, parse_switch>},
    {"UCXX_UCX_ERROR_MODE", "none", "The error mode of the stock endpoints that this worker addresses first",
     "none or peer", "none, peer",
     [](std::string_view text, config& c) {
       return parse_word(text, "none", ucx_error_mode::none, c.ucx_error_mode) ||
              parse_word(text, "peer", ucx_error_mode::peer, c.ucx_error_mode);
     }},
    {"UCXX_LINK_COSTS", "auto", "Measured figures that replace the transports' own in the cost model",
     "a list such as shm.latency=130ns,tcp.bandwidth=2GBs, or auto", "",
     [](std::string_view text, config& c) {
       c.link_costs = text;
       return true;
     }},
    {"UCXX_CACHED_SIZE", "2M", "The longest message whose frames stay in cache, in the cost model",
     "a size up to 1T", "", parse_field<&config::cached_size, parse_size>,
     // A larger size would overflow the cost model's ranges.
     field_range{"cached_size", read_field<&config::cached_size>, 0, 0x1p40, "at most 2^40"}},
    {"UCXX_UNCACHED_BW", "auto", "Prices the extra time of frames that do not stay in cache",
     "a bandwidth such as 30GBs, or auto", "auto",
     parse_field<&config::uncached_bandwidth, parse_model_bandwidth>,
     field_range{"uncached_bandwidth", read_field<&config::uncached_bandwidth>, 1, field_range::below(0x1p64),
                 "bytes per second, or 0 for automatic", true}},
    {"UCXX_IB_GID_INDEX", "auto", "Which GID of each RDMA port to use", "a whole number up to 255, or auto",
     "auto", parse_field<&config::ib_gid_index, parse_gid_index>,
     field_range{"ib_gid_index", read_field<&config::ib_gid_index>, 0, 255, "0 to 255"}},
    {"UCXX_IB_NUM_PATHS", "1", "How many connections to one peer share an RDMA port",
     "a whole number from 1 to 16", "", parse_field<&config::ib_paths, parse_count>,
     field_range{"ib_paths", read_field<&config::ib_paths>, 1, 16, "1 to 16"}},
    {"UCXX_IB_FLUSH_READ", "auto",
     "Whether a peer's flush reads from this worker, to see its RDMA writes land", "y, n or auto",
     "auto, yes, no, on, off, true, false", parse_field<&config::ib_flush_read, parse_flush_read>},
    // The bootstraps read these three themselves, as they may come before any worker.
    {"UCXX_BOOTSTRAP_TIMEOUT", "5m", "How long a bootstrap waits for the other ranks",
     "a time such as 500ms, 2s or 1m, or inf", "inf",
     [](std::string_view text, config& /*unchanged*/) {
       std::chrono::nanoseconds timeout{};
       return parse_time(text, timeout);
     }},
    {"UCXX_BOOTSTRAP_PORT", "auto", "The port of the TCP rendezvous",
     "a whole number from 1 to 65535, or auto", "auto",
     [](std::string_view text, config& /*unchanged*/) {
       unsigned port = 0;
       return same_word(text, "auto") || (parse_count(text, port) && port >= 1 && port <= UINT16_MAX);
     }},
    {"UCXX_BOOTSTRAP_JOB", "auto", "The name that callers of the TCP rendezvous must give", "any text", "",
     [](std::string_view /*any*/, config& /*unchanged*/) { return true; }},
}};

}  // namespace ucxx::impl
