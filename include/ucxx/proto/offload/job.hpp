// What an access queue holds: the accesses of operations, and short puts that have none.
#pragma once

#include <ucxx/proto/offload/bounce.hpp>
#include <ucxx/proto/rma/initiator.hpp>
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
  bounce_area::loan loan = bounce_area::loan::none;
};

/// A put whose request has ended when it was posted. A flush or a fence waits for it as for an operation.
/// Its bytes follow it in memory, as it is posted again if the adapter refuses an access ahead of it.
class short_put : public job {
 public:
  /// About what an adapter takes with the request. Longer ones would be copied twice.
  static constexpr std::size_t max_size = 256;

  /// Throws std::bad_alloc.
  static short_put& make(pool& memory, keyed_address to, const_bytes data) {
    auto* place = static_cast<std::byte*>(memory.allocate(sizeof(short_put) + data.size()));
    copy_bytes(place + sizeof(short_put), data.data(), data.size());
    short_put& made = *new (place) short_put;
    made.access.what = remote_access::kind::write;
    made.access.local = {place + sizeof(short_put), data.size()};
    made.access.remote = to;
    return made;
  }

  void free(pool& memory) noexcept { memory.release(this, sizeof(short_put) + access.local.size()); }

  void begin(operations& ops, endpoint_state& through) noexcept {
    endpoint_ = &through;
    epoch_ = ops.begin_outgoing(through);
    ++through.accesses_in_flight;
  }

  /// Frees it too. One that is returned goes on in frames.
  void end(engine& worker, outcome result) noexcept {
    if (result == outcome::done) [[likely]] {
      endpoint_->writes_done += needs_no_confirm ? 0 : 1;
      settle(worker.ops, success);
    } else if (result == outcome::denied) {
      settle(worker.ops, errc::invalid_key);
    } else {
      pass_to_operation(worker);
    }
    unlink();
    free(worker.memory);
  }

 private:
  void settle(operations& ops, errc fault) const noexcept {
    --endpoint_->accesses_in_flight;
    ops.end_outgoing(*endpoint_, epoch_, fault);
  }

  /// The operation takes over what `begin` has counted.
  [[gnu::noinline]] void pass_to_operation(engine& worker) const noexcept {
    if (endpoint_->remote.failure != success) return settle(worker.ops, endpoint_->remote.failure);
    access_operation* put = nullptr;
    try {
      put = &worker.ops.create<access_operation>(op_kind::put);
      put->let_go();
      put->endpoint = endpoint_;
      put->epoch = epoch_;
      put->in_flight = true;
      put->word = access.remote.address;
      put->size = access.local.size();
      worker.ops.allocate_data(*put);
    } catch (const std::bad_alloc&) {
      return put != nullptr ? worker.ops.end(*put, errc::out_of_resources)
                            : settle(worker.ops, errc::out_of_resources);
    }
    copy_bytes(put->data, access.local.data(), put->size);
    rma_initiator::emulate(worker, *put);
  }

  std::uint32_t epoch_ = 0;
  endpoint_state* endpoint_ = nullptr;
};

}  // namespace ucxx::impl
