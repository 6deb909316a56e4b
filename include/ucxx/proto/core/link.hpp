// One connection to a peer, and the threshold tables for connections of its kind.
#pragma once

#include <cstddef>
#include <cstdint>

#include <ucxx/proto/core/any_transport.hpp>
#include <ucxx/proto/select/cache.hpp>

namespace ucxx::impl {

struct peer;

/// The threshold tables for one kind of link.
struct route {
  route(const link_attributes& over, double declared) noexcept : link(over), declared_bandwidth(declared) {}

  link_attributes link;
  double declared_bandwidth;  ///< What the devices claim. In `link`, a measured figure may have replaced it.
  selection_cache tables;
  // Messages shorter than these take the short path.
  std::size_t short_tagged = 0;
  std::size_t short_active = 0;
};

/// Whoever has made an auxiliary connection, or posts accesses on a connection.
class link_user {
 public:
  virtual void accessed(std::size_t /*count*/) noexcept {}
  /// For a link that carries no messages, and has been lost or denied. False if the peer must fail with it.
  virtual bool lets_go(bool denied) noexcept = 0;

 protected:
  ~link_user() = default;
};

/// Bit 0 stands for the lane, and each of the others for a rail.
using link_set = std::uint8_t;

struct link {
  static constexpr link_set lane_bit = 1;
  peer* remote;
  any_transport* transport;
  connection_base* connection;
  std::uint8_t position;    ///< Of the transport, in the stack's type list.
  link_set bit = lane_bit;  ///< 0 for an auxiliary one that carries no messages.
  bool spent = false;       ///< It is of no more use, and has yet to be closed.
  link_user* user = nullptr;
  /// The latest message in fragments. Stock UCX may part before its last.
  mutable std::uint64_t last_begun = 0;

  /// Has it closed when one of the peer's endpoints is next reviewed, which is outside its transport's poll.
  void spend() noexcept;
};

}  // namespace ucxx::impl
