// The part of a worker's configuration that steers protocol selection.
#pragma once

#include <cstdint>

#include <ucxx/base/threshold.hpp>

namespace ucxx::inline v1 {

/// How the data of a rendezvous moves once a receive has matched it.
enum class rendezvous_scheme : std::uint8_t {
  automatic,  ///< Whichever costs least.
  messages,   ///< In frames, like an eager message.
  get,        ///< The receiver reads the sender's buffer.
  put,        ///< The sender writes the receiver's buffer.
  split,      ///< Both at once, from opposite ends.
  mapped,     ///< A plain copy out of a buffer from worker::allocate.
};

struct protocol_settings {
  threshold bcopy_threshold{};
  threshold zcopy_threshold{};
  threshold rendezvous_threshold{};
  threshold inter_node_rendezvous_threshold{};
  threshold fast_completion_threshold{256 * std::uint64_t{1024}};
  rendezvous_scheme scheme = rendezvous_scheme::automatic;
  double rendezvous_bias = 0.01;  ///< Taken off its cost, as it never buffers at the receiver.
  double copy_bandwidth = 16e9;   ///< Of memcpy, in bytes per second.
  /// Frames are fast while both buffers stay in cache. Beyond this size, or in a burst, they do not, and
  /// passing over the data twice then costs what one direct copy saves: each byte pays `uncached_bandwidth`
  /// too.
  std::uint64_t cached_size = std::uint64_t{2} << 20;
  double uncached_bandwidth = 30e9;
};

}  // namespace ucxx::inline v1
