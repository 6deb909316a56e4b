// A worker's settings. The UCXX_* variable named beside each one overrides it; see docs/settings.md.
// The ranges of the numbers are in settings/table.hpp.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include <ucxx/address/version.hpp>
#include <ucxx/base/optional.hpp>
#include <ucxx/base/threshold.hpp>
#include <ucxx/proto/settings.hpp>
#include <ucxx/transport/types.hpp>

namespace ucxx::inline v1 {

/// UCX's error-handling modes. The two endpoints of a pair must have the same.
enum class ucx_error_mode : std::uint8_t { none, peer };

/// What carries out the 64-bit atomics on a worker's regions. An adapter's and a processor's cannot be mixed.
enum class atomic_mode : std::uint8_t {
  guess,  ///< The adapter, if it has them and its transport suits `expected_endpoints`.
  cpu,
  device,
};

struct config {
  /// Which transports of the stack to use: "all", "self,shm", or "^shm" for all but those. UCXX_TLS
  std::string transports = "all";
  /// The devices that network transports may use; self and shm ignore it. UCXX_NET_DEVICES
  std::string net_devices = "all";

  /// The message size from which the buffered-copy protocols are used. UCXX_BCOPY_THRESH
  threshold bcopy_threshold = threshold::automatic;
  /// The message size from which the zero-copy protocols are used. UCXX_ZCOPY_THRESH
  threshold zcopy_threshold = threshold::automatic;
  /// The message size from which rendezvous is used. UCXX_RNDV_THRESH
  threshold rendezvous_threshold = threshold::automatic;
  /// If set, replaces rendezvous_threshold over a network. UCXX_RNDV_THRESH=intra:X,inter:Y
  std::optional<threshold> inter_node_rendezvous_threshold = impl::none<threshold>;
  /// Replaces an automatic rendezvous_threshold under the fast-completion hint. UCXX_RNDV_SEND_NBR_THRESH
  threshold fast_completion_threshold = protocol_settings{}.fast_completion_threshold;
  /// How a rendezvous moves its data. UCXX_RNDV_SCHEME
  ucxx::rendezvous_scheme rendezvous_scheme = ucxx::rendezvous_scheme::automatic;
  /// The percentage taken off the estimated cost of a rendezvous. UCXX_RNDV_PERF_DIFF
  double rendezvous_bias = 1;
  /// The cost model's speed of a memory copy in bytes per second; 0 is automatic. UCXX_BCOPY_BW
  double copy_bandwidth = 0;

  /// Bytes in one shared-memory fragment; 0 is automatic. UCXX_MM_SEG_SIZE
  std::size_t segment_size = 0;
  /// Whether shm may copy straight between the memory of two processes. UCXX_SHM_CMA
  bool cross_process_copy = true;

  /// Bytes of unexpected messages that a worker buffers; SIZE_MAX is no limit. UCXX_UNEXPECTED_LIMIT
  std::size_t unexpected_limit = std::size_t{64} << 20;
  /// How long a destructor waits for unfinished operations; nanoseconds::max() is for ever. UCXX_LINGER
  std::chrono::nanoseconds linger = std::chrono::seconds{30};

  /// The format of this worker's address. UCXX_ADDRESS_VERSION
  ucxx::address_version address_version = address_v1;
  /// Promises that all peers have the same hardware, which shortens addresses. UCXX_UNIFIED_MODE
  bool unified_mode = false;
  /// Puts host:pid in the address. UCXX_ADDRESS_DEBUG_INFO
  bool address_debug_info = false;
  /// How many processes share this host's bandwidth. UCXX_NUM_PPN
  unsigned processes_per_node = 1;

  /// False makes the worker ignore every UCXX_* variable.
  bool read_environment = true;
  /// Bytes in one TCP fragment; 0 is automatic. UCXX_TCP_TX_SEG_SIZE
  std::size_t tcp_segment_size = 0;
  /// How long a peer's host may stay silent before the peer is lost. UCXX_KEEPALIVE_TIMEOUT
  std::chrono::nanoseconds keepalive_timeout = std::chrono::seconds{30};
  /// Admits stock UCX, which has no token, and so anyone who can reach the TCP port. UCXX_UCX_PEERS
  bool ucx_peers = false;
  /// The mode of the stock endpoints that this worker is the first to address. UCXX_UCX_ERROR_MODE
  ucxx::ucx_error_mode ucx_error_mode = ucxx::ucx_error_mode::none;

  /// Measured figures for the cost model, as in "shm.latency=130ns,tcp.bandwidth=2GBs". UCXX_LINK_COSTS
  std::string link_costs = "auto";
  /// The longest message whose frames the cost model takes to stay in cache. UCXX_CACHED_SIZE
  std::size_t cached_size = protocol_settings{}.cached_size;
  /// Prices the extra time of longer ones, in bytes per second; 0 is automatic. UCXX_UNCACHED_BW
  double uncached_bandwidth = 0;
  /// Which GID of each RDMA port to use; empty chooses by type and address. UCXX_IB_GID_INDEX
  std::optional<unsigned> ib_gid_index = impl::none<unsigned>;
  /// How many connections to one peer share the traffic of an RDMA port. UCXX_IB_NUM_PATHS
  unsigned ib_paths = 1;

  /// How many peers this worker will talk to. A transport that suits fewer gives way. UCXX_NUM_EPS
  unsigned expected_endpoints = 1;
  /// Over how many connections the data of a rendezvous is spread. UCXX_MAX_RNDV_RAILS
  unsigned max_rendezvous_rails = 2;
  /// The same for all other fragments. UCXX_MAX_EAGER_RAILS
  unsigned max_eager_rails = 2;
  /// UCXX_ATOMIC_MODE
  ucxx::atomic_mode atomic_mode = ucxx::atomic_mode::guess;
  /// UCXX_IB_FLUSH_READ
  flush_read ib_flush_read = flush_read::automatic;
};

}  // namespace ucxx::inline v1
