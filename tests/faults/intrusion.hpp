// Ways for a worker to damage its own connection, as a faulty peer would.
#pragma once

#include <sys/socket.h>

#include <cstddef>

#include "faults/harness.hpp"

namespace faults {

inline ucxx::impl::engine& engine_of(const endpoint& peer) {
  return ucxx::impl::request_access::engine_of(peer.flush());
}

inline void send_raw(const endpoint& peer, std::uint8_t id, ucxx::const_bytes body) {
  ucxx::impl::engine& worker = engine_of(peer);
  worker.out.notify(*worker.peers.find(peer.id()), id, body);
}

/// Those of this process's workers: a `child`'s line has no name at either end.
inline std::vector<int> connected_sockets() {
  std::vector<int> found;
  for (int fd = STDERR_FILENO + 1; fd < 256; ++fd) {
    sockaddr_storage name{};
    socklen_t near = sizeof name;
    socklen_t far = sizeof name;
    if (::getsockname(fd, reinterpret_cast<sockaddr*>(&name), &near) == 0 &&
        ::getpeername(fd, reinterpret_cast<sockaddr*>(&name), &far) == 0 &&
        std::max(near, far) > sizeof(sa_family_t)) {
      found.push_back(fd);
    }
  }
  expect(!found.empty());
  return found;
}

inline void scribble_on_sockets(const endpoint& /*peer*/) {
  const bytes junk(64, '\xff');
  for (const int socket : connected_sockets()) ::send(socket, junk.data(), junk.size(), MSG_NOSIGNAL);
}

/// Gives every slot its turn, and a length beyond the ring.
inline void scribble_on_ring(const endpoint& peer) {
  namespace shm = ucxx::impl::shm;
  const auto& link = *static_cast<shm::connection*>(engine_of(peer).peers.find(peer.id())->lane.connection);
  auto* claims = reinterpret_cast<std::byte*>(link.claims(ucxx::claim_set::ours).data());
  auto& ring = *reinterpret_cast<shm::ring*>(claims - offsetof(shm::ring, claims));
  for (std::uint64_t turn = 0; turn < shm::slot_count; ++turn)
    ring.slots[turn].first.word = ~std::uint64_t{0} << 32 | (turn + 1);
  shm::ring_doorbell(link.socket());
}

}  // namespace faults
