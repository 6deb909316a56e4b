// A rendezvous that the adapter reads or writes, with each rail taking a share by its bandwidth.
#pragma once

#include <bit>

#include <ucxx/proto/offload/queues.hpp>
#include <ucxx/proto/offload/registry.hpp>
#include <ucxx/proto/rails/service.hpp>
#include <ucxx/proto/rendezvous/sender.hpp>

namespace ucxx::impl {

static_assert(max_rails <= wire::key_set::capacity);

class offloaded_transfers {
 public:
  offloaded_transfers(engine& owner, registry& memory, access_queues& queues) noexcept
      : engine_(owner), memory_(memory), queues_(queues) {}

  /// Lets the peer reach the operation's buffer over every rail. It has no keys if that fails.
  remote_buffer open_buffer(operation& op, memory_rights rights) noexcept {
    try {
      pinned_memory& pinned = memory_.for_buffer(op, rights);
      wire::key_set set{};
      for (const rail& each : rails_for(op)) {
        const std::uint8_t interface = each.over->connection->own_interface;
        if (key_at(set, interface) != nullptr) continue;
        set.keys[set.count] = pinned.at(interface).remote_key;
        set.interfaces[set.count++] = interface;
      }
      return remote_buffer::keyed(pinned.address_of(op.data), set);
    } catch (const std::exception& error) {
      memory_.note_failure(error);
      return {};
    }
  }

  /// Reads it for a receive, or writes it for a send. False if the data must go in frames.
  bool move(operation& op, const remote_buffer& far_end) {
    const wire::key_set set = far_end.keys();
    wire::require(set.count <= wire::key_set::capacity, "a buffer has too many keys");
    static_vector<part, max_rails> parts;
    try {
      parts = divide(op, far_end, set);
    } catch (const std::exception& error) {
      memory_.note_failure(error);
    }
    if (parts.empty()) return false;
    op.phase = phase::moving;
    const bool reads = op.kind == op_kind::receive;
    op.offset = parts.size() * (reads ? 1 : 2);  // Until the end, it counts the jobs.
    for (const part& each : parts) {
      access_queue& queue = queues_.of_rail(*each.over);
      queue.push({{}, &op, each.access, on_job_ended});
      // The news that the data is there goes by the lane, which orders only its own writes. An empty access
      // confirms them.
      if (!reads) queue.push({{}, &op, {}, on_job_ended});
    }
    return true;
  }

 private:
  struct part {
    link* over = nullptr;
    remote_access access;
  };

  /// Below this, a second rail saves less than it costs.
  static constexpr std::size_t least_divided = std::size_t{32} << 10;

  static const std::uint32_t* key_at(const wire::key_set& set, std::uint8_t interface) noexcept {
    for (std::size_t index = 0; index < set.count; ++index) {
      if (set.interfaces[index] == interface) return &set.keys[index];
    }
    return nullptr;
  }

  [[nodiscard]] slice<rail> rails_for(const operation& op) const {
    const slice<rail> all = engine_.use<rail_service>().for_rendezvous(op.endpoint->remote);
    return {all.data(), op.size < least_divided ? 1 : all.size()};
  }

  static_vector<part, max_rails> divide(operation& op, const remote_buffer& far_end,
                                        const wire::key_set& set) {
    static_vector<rail, max_rails> usable;
    double bandwidth = 0;
    for (const rail& each : rails_for(op)) {
      if (key_at(set, each.over->connection->peer_interface) != nullptr)
        bandwidth += usable.push_back(each).share;
    }
    const bool reads = op.kind == op_kind::receive;
    static_vector<part, max_rails> parts;
    std::size_t offset = 0;
    for (const rail& each : usable) {
      const std::size_t left = op.size - offset;
      const auto fair = static_cast<std::size_t>(static_cast<double>(op.size) * each.share / bandwidth);
      const std::size_t size =
          &each == &usable.back() ? left : std::min(left, fair / cache_line * cache_line);
      if (size == 0) continue;
      const connection_base& ends = *each.over->connection;
      pinned_memory& pinned =
          memory_.for_buffer(op, reads ? memory_rights::destination : memory_rights::source);
      parts.push_back(
          {each.over,
           {reads ? remote_access::kind::read : remote_access::kind::write,
            {op.data + offset, size},
            keyed_address{pinned.address_of(op.data + offset), pinned.at(ends.own_interface).local_key},
            {far_end.keyed_address() + offset, *key_at(set, ends.peer_interface)}}});
      offset += size;
    }
    return parts;
  }

  /// A rail is never lost alone, so its jobs end in no other way than `done`.
  static void on_job_ended(engine& worker, const job& ended, job::outcome /*result*/) noexcept {
    operation& op = *ended.op;
    if (--op.offset != 0) return;
    op.offset = op.size;
    if (op.kind == op_kind::receive) return release_sender(worker, static_cast<receive_operation&>(op));
    worker.out.submit(op, send_written);
  }

  engine& engine_;
  registry& memory_;
  access_queues& queues_;
};

}  // namespace ucxx::impl
