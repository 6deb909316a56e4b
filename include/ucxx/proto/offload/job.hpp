// What an access queue holds: the accesses of operations, and short puts that have none.
#pragma once

#include <ucxx/proto/core/engine.hpp>
#include <ucxx/transport/offload.hpp>

namespace ucxx::impl {

/// One access of any length. Its operation must not end before it, unless the peer is buried.
struct job : list_node {
  enum class outcome : std::uint8_t {
    done,
    denied,    ///< Its key or its range is wrong.
    returned,  ///< Not performed, as the connection is no more.
  };

  operation* op = nullptr;  ///< Null for a short_put.
  remote_access access;
  void (*on_end)(engine&, const job&, outcome) noexcept = nullptr;
  std::size_t posted = 0;         ///< Bytes.
  std::size_t pending = 0;        ///< Pieces in flight.
  bool needs_no_confirm = false;  ///< Of the connection that it was posted on.
};

/// A put whose request has ended when it was posted. A flush or a fence waits for it as for an operation.
/// Its bytes follow it in memory, as it is posted again if the adapter refuses an access ahead of it.
class short_put : public job {
 public:
  /// Beyond this, an adapter does not take the bytes with the request, and the second copy shows.
  static constexpr std::size_t max_size = 256;

  /// Throws std::bad_alloc.
  static short_put& make(pool& memory, keyed_address to, const_bytes data) {
    short_put& made = *new (memory.allocate(sizeof(short_put) + data.size())) short_put;
    made.access.what = remote_access::kind::write;
    made.access.local = {reinterpret_cast<std::byte*>(&made + 1), data.size()};
    made.access.remote = to;
    copy_bytes(made.access.local.data(), data.data(), data.size());
    return made;
  }

  void free(pool& memory) noexcept { memory.release(this, sizeof(short_put) + access.local.size()); }

  void begin(operations& ops, endpoint_state& through) noexcept {
    endpoint_ = &through;
    epoch_ = ops.begin_outgoing(through);
    ++through.users;
    ++through.emulating;
  }

  /// Frees it too. One that is returned goes in a frame.
  void end(engine& worker, outcome result) noexcept {
    endpoint_state& through = *endpoint_;
    errc fault = success;
    if (result == outcome::done) [[likely]] {
      through.writes_done += needs_no_confirm ? 0 : 1;
    } else {
      fault = result == outcome::denied ? errc::invalid_key : send_in_frame(worker);
    }
    --through.emulating;
    worker.ops.end_outgoing(through, epoch_, fault);
    worker.ops.leave(through);
    unlink();
    free(worker.memory);
  }

 private:
  [[gnu::noinline]] errc send_in_frame(engine& worker) const noexcept {
    peer& to = endpoint_->remote;
    if (to.failure != success) return to.failure;
    const wire::put_header header{access.remote.address, endpoint_->remote_id, 0};
    ++endpoint_->stores_sent;
    worker.out.notify(to, wire::put, wire::bytes_of(header), access.local);
    return success;
  }

  std::uint32_t epoch_ = 0;
  endpoint_state* endpoint_ = nullptr;
};

}  // namespace ucxx::impl
