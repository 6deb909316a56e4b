// The side that owns a region: it carries out the accesses that come as frames, and only within its regions.
#pragma once

#include <algorithm>
#include <atomic>

#include <ucxx/base/inlining.hpp>
#include <ucxx/proto/copy_choice.hpp>
#include <ucxx/proto/core/fragments.hpp>
#include <ucxx/proto/rma/atomics.hpp>
#include <ucxx/proto/rma/region_table.hpp>

namespace ucxx::impl {

class rma_target final : public service {
 public:
  static constexpr service_slot slot = service_slot::rma_target;

  explicit rma_target(engine& owner) noexcept : engine_(owner) {
    owner.handle<&rma_target::on_put>(wire::put);
    owner.handle<&rma_target::on_get>(wire::get_request);
    owner.handle<&rma_target::on_atomic>(wire::atomic_request);
  }

  /// Returns the address by which frames name its first byte.
  std::uint64_t expose(mutable_bytes memory) { return regions_.add(memory); }
  void withdraw(std::uint64_t base) noexcept { regions_.remove(base); }

  /// Null unless the whole range lies in one region.
  [[nodiscard, gnu::flatten]] std::byte* locate(std::uint64_t address, std::uint64_t size) const noexcept {
    const exposed_range* found = regions_.find(address, size);
    return found != nullptr ? found->at(address) : nullptr;
  }

  /// Takes the next bytes of a put that has `left` to go, and answers it after the last. They may have been
  /// read in place.
  UCXX_FLATTENED void store(peer& from, std::uint64_t endpoint, std::uint64_t address, const_bytes bytes,
                            std::uint64_t left) noexcept {
    std::byte* const place = locate(address, left);
    if (place != nullptr && place != bytes.data()) {
      // Any put may be one of a stream.
      const copy_function copy = copy_choice::for_put(from, bytes.size());
      copy != nullptr ? copy(place, bytes.data(), bytes.size())
                      : copy_shared(place, bytes.data(), bytes.size());
    }
    // For the owner's other threads: a put that followed this one's fence is stored after it.
    std::atomic_thread_fence(std::memory_order_release);
    if (bytes.size() == left) place != nullptr ? confirm(from, endpoint) : refuse(from, endpoint, 0);
  }

  void refuse(peer& to, std::uint64_t endpoint, std::uint64_t request) noexcept {
    engine_.out.notify(to, wire::rma_fault,
                       wire::bytes_of(wire::fault_header{endpoint_id::counterpart(endpoint), request}));
  }

  void confirm(peer& to, std::uint64_t endpoint) noexcept {
    const std::uint64_t theirs = to.counterpart(endpoint);
    if (theirs == 0) return engine_.peers.fail(to, "it broke the protocol: a store names no endpoint");
    engine_.out.notify(to, wire::completed, wire::bytes_of(theirs));
  }

  UCXX_FLATTENED void answer_atomic(peer& from, const wire::atomic_header& header,
                                    std::uint64_t old) noexcept {
    if (header.request == 0) return confirm(from, header.endpoint);
    engine_.out.notify(from, wire::atomic_reply, wire::bytes_of(std::uint64_t{header.request}),
                       wire::bytes_of(old).first(header.width));
  }

  // These serve the target for device memory too.

  static void begin_reply(engine& worker, operation& reply, const wire::get_header& asked) noexcept {
    reply.word = asked.address;
    reply.size = asked.size;
    reply.remote = asked.request;
    reply.phase = phase::moving;
    worker.out.submit(reply);
  }

  static bool send_piece(engine& worker, operation& reply, const_bytes data) noexcept {
    const wire::fragment_header header{reply.remote, reply.offset};
    return worker.out.send(reply, {wire::get_reply, wire::bytes_of(header), data});
  }

  static bool send_fault(engine& worker, operation& reply) noexcept {
    return worker.out.send(reply, {wire::rma_fault, wire::bytes_of(wire::fault_header{0, reply.remote})});
  }

  void on_put(peer& from, wire::reader body) {
    const auto header = body.take<wire::put_header>();
    store(from, header.endpoint, header.address, body.rest(), body.rest().size());
  }

  void on_get(peer& from, wire::reader body) {
    const auto header = body.take<wire::get_header>();
    wire::require(header.request != 0 && header.size != 0, "a get is malformed");
    if (reply_now(from, header)) return;
    begin_reply(engine_, engine_.ops.create_internal(from, send_reply), header);
  }

  void on_atomic(peer& from, wire::reader body) {
    const auto header = body.take<wire::atomic_header>();
    const atomic_request request = read_atomic(header, body);
    const exposed_range* found = regions_.find(header.address, header.width);
    if (found == nullptr) return refuse(from, header.endpoint, header.request);
    if (engine_.offload != nullptr && engine_.offload->relay_atomic(from, header, request, found->start))
      return;
    answer_atomic(from, header, apply_atomic(found->at(header.address), request));
  }

 private:
  static constexpr std::uint64_t largest_page = 64 << 10;

  UCXX_FLATTENED bool reply_now(peer& to, const wire::get_header& asked) noexcept {
    const std::byte* source = asked.size < to.short_active ? locate(asked.address, asked.size) : nullptr;
    const wire::fragment_header header{asked.request, 0};
    return source != nullptr &&
           engine_.out.send_now(to, {wire::get_reply, wire::bytes_of(header), {source, asked.size}});
  }

  static step send_reply(engine& worker, operation& op) {
    auto& self = worker.use<rma_target>();
    // Looked up at every step, because the region may be released while the reply waits for room.
    const std::byte* source = self.locate(op.word, op.size);
    if (source == nullptr) return send_fault(worker, op) ? step::finished : step::blocked;
    for (const std::size_t longest = direct_fragment_size(worker, op); op.offset < op.size;) {
      const const_bytes data(source + op.offset, std::min<std::uint64_t>(longest, op.size - op.offset));
      if (!send_piece(worker, op, data)) return step::blocked;
      op.offset += data.size();
    }
    return step::finished;
  }

  engine& engine_;
  region_table<exposed_range> regions_{0, first_buffer_address, largest_page};
};

}  // namespace ucxx::impl
