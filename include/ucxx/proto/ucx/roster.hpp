// What a worker knows of each stock peer beyond its `peer` record, and the names that lead to that.
#pragma once

#include <cstdint>
#include <optional>

#include <ucxx/base/pointer_map.hpp>
#include <ucxx/base/random.hpp>
#include <ucxx/base/slice.hpp>
#include <ucxx/proto/core/directory.hpp>

namespace ucxx::impl::ucx {

/// A wire-up that this worker waits to hear of. It counts as a user of its endpoint.
struct question {
  endpoint_state* endpoint;
  std::uint64_t rounds_left;
};

/// The one endpoint of a peer that was met through a listener.
struct session {
  std::uint64_t own_id = 0;
  std::uint64_t remote_id = 0;
  std::uint8_t error_mode = 0;
  vector<std::byte> address;  ///< Ours, for this wire-up.
};

/// It lasts until its peer is buried. Its alarm ends a round of waiting for the peer.
struct stock_worker : alarm {
  explicit stock_worker(peer& known_as) noexcept : remote(known_as) {}

  peer& remote;
  std::optional<worker_id> uuid;  ///< Its own id for itself, once it has told it.
  vector<worker_id> names;
  bool in_session = false;
  ucx::session session;

  pointer_map<question> questions;  ///< By the endpoint's id.
  std::uint64_t unpaired_count = 0;
  /// Each stock endpoint dials a connection of its own. This has the id of its counterpart, by that link's
  /// key.
  pointer_map<std::uint64_t> counterparts;
};

/// A stock worker dials under the name of its listening address, and says who it is only if it wires up. So
/// a peer's id here is the worker's own only if its address came first.
class roster {
 public:
  explicit roster(directory& peers) noexcept : peers_(peers) {}

  [[nodiscard]] stock_worker* find(const peer& remote) const noexcept {
    return workers_.find(key(remote.id));
  }

  /// The peer is not buried.
  stock_worker& of(peer& remote) {
    stock_worker* found = find(remote);
    return found != nullptr ? *found : workers_.emplace(key(remote.id), remote);
  }

  stock_worker& caller(worker_id name) {
    stock_worker* found = living(name);
    if (found != nullptr) return *found;
    stock_worker& added = add(random_value<worker_id>());
    call(added, name);
    return added;
  }

  stock_worker& addressee(worker_id uuid, slice<worker_id> names) {
    stock_worker* found = living(uuid);
    for (const worker_id name : names) {
      // One that has told another id is an earlier user of the port.
      if (stock_worker* caller = living(name); found == nullptr && caller != nullptr && !caller->uuid)
        found = caller;
    }
    if (found == nullptr) found = &add(peers_.find(uuid) == nullptr ? uuid : random_value<worker_id>());
    identify(*found, uuid);
    for (const worker_id name : names) call(*found, name);
    return *found;
  }

  void identify(stock_worker& known, worker_id uuid) {
    if (living(uuid) == nullptr) call(known, uuid);
    known.uuid = uuid;
  }

  void forget(const stock_worker& gone) noexcept {
    for (const worker_id name : gone.names) {
      stock_worker** bearer = bearers_.find(key(name));
      if (bearer != nullptr && *bearer == &gone) bearers_.erase(key(name));
    }
    workers_.erase(key(gone.remote.id));
  }

 private:
  static std::uint64_t key(worker_id id) noexcept { return static_cast<std::uint64_t>(id); }

  [[nodiscard]] stock_worker* living(worker_id name) const noexcept {
    stock_worker** bearer = bearers_.find(key(name));
    const bool lives = bearer != nullptr && (*bearer)->remote.failure == success && !(*bearer)->remote.doomed;
    return lives ? *bearer : nullptr;
  }

  stock_worker& add(worker_id id) { return of(peers_.find_or_add(id, true)); }

  void call(stock_worker& known, worker_id name) {
    stock_worker** bearer = bearers_.find(key(name));
    if (bearer != nullptr && *bearer == &known) return;
    known.names.push_back(name);
    (bearer != nullptr ? *bearer : bearers_.emplace(key(name))) = &known;
  }

  directory& peers_;
  pointer_map<stock_worker> workers_;   ///< By the peer's id.
  pointer_map<stock_worker*> bearers_;  ///< By the name of a listening address, or by the worker's own id.
};

}  // namespace ucxx::impl::ucx
