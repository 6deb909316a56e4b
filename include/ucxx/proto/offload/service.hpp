// Joins a worker to its adapter: the keys of regions, the choice of gates, and the one atomic domain.
#pragma once

#include <optional>
#include <string>

#include <ucxx/base/text.hpp>
#include <ucxx/proto/offload/accesses.hpp>
#include <ucxx/proto/offload/schemes.hpp>
#include <ucxx/proto/offload/transfers.hpp>
#include <ucxx/proto/rma/key.hpp>
#include <ucxx/proto/rma/target.hpp>

namespace ucxx::impl {

class offload_service final : public service, offloader {
 public:
  static constexpr service_slot slot = service_slot::offload;

  template <offloading_transport T>
  offload_service(engine& owner, transport_holder<T>* opened, bool wants_atomics)
      : engine_(owner),
        adapter_(new adapter_of<T>(*opened)),
        position_(owner.transports.position_of(*opened)) {
    // Adapters are atomic only among their own operations, so one interface does them all.
    const slice<interface_address> interfaces(opened->interfaces());
    for (std::size_t index = 0; wants_atomics && index < interfaces.size() && !has_atomics(); ++index) {
      if ((interfaces[index].attributes.flags & capability::atomic64) != 0)
        atomic_interface_ = static_cast<std::uint8_t>(index);
    }
    owner.offload = this;
  }

  [[nodiscard]] bool has_atomics() const noexcept override {
    return atomic_interface_ != adapter_key::no_atomics;
  }

  bool cancel(operation& op) noexcept override {
    if (op.in_flight && op.phase == phase::unstarted) queues_.forget(op);
    return false;
  }
  unsigned tend() noexcept override { return queues_.tend(); }
  void bury(peer& lost) noexcept override { queues_.bury(lost); }
  void shut_down() noexcept override {
    queues_.shut_down();
    memory_.remove_all();
    engine_.offload = nullptr;
  }

 private:
  /// An atomic operation that has come as a frame, from a peer that cannot reach the adapter.
  struct relayed_atomic : access_operation {
    worker_id asker{};
    wire::atomic_header header{};
  };

  static constexpr double typical_access = 4096;

  [[nodiscard]] const transport_set::member& member() const noexcept {
    return engine_.transports.members()[position_];
  }

  [[nodiscard]] bool covers(const operation& op) const noexcept override {
    return memory_.region_around(op) != nullptr;
  }

  remote_buffer offer(operation& send) override {
    const buffer_kind kind = engine_.kind_of(send);
    const selection_key key{
        .operation = op::rendezvous_receive, .multi_send = send.multi_send, .local = kind, .remote = kind};
    const bool is_read =
        engine_.protocols.choose(*send.endpoint->remote.path, key, send.size) == adapter_get_scheme::advance;
    // Even without keys it tells the receiver that a put is possible.
    return is_read || kind == buffer_kind::registered
               ? transfers_.open_buffer(send, memory_rights::remote_read)
               : remote_buffer::keyed(0, {});
  }

  remote_buffer open_for_writing(operation& receive) noexcept override {
    return transfers_.open_buffer(receive, memory_rights::remote_write);
  }

  bool move(operation& op, const remote_buffer& far_end) override {
    return far_end.is_keyed() && transfers_.move(op, far_end);
  }

  adapter_key expose(std::uint64_t base, mutable_bytes memory) override {
    adapter_key key{.transport = member().checksum, .atomic_interface = atomic_interface_};
    pinned_memory& pinned = memory_.add_region(base, memory);
    for (std::size_t index = 0; index < member().open->interfaces().size(); ++index)
      key.keys.push_back(pinned.at(index).remote_key);
    return key;
  }

  void withdraw(std::uint64_t base) noexcept override { memory_.remove_region(base); }

  region_gates attach(endpoint_state& through, const adapter_key& key) override {
    const peer& owner = through.remote;
    if (key.transport != member().checksum || owner.address.empty() || !owner.connected()) return {};
    const vector<transport_set::pair> pairs =
        engine_.transports.pairs(position_, engine_.transports.unpack(owner.address));
    region_gates gates{{}, best_gate(pairs, key, key.atomic_interface, 0)};
    // A peer that is nearer by another transport is better reached by that.
    if (owner.lane.position == position_) gates.data = best_gate(pairs, key, std::nullopt, typical_access);
    queues_.unbar(owner);
    // Dialed now, as that needs the owner to make progress, and the first access should not.
    if (gates.data.open) queues_.of_channel(through, gates.data);
    // Not to a nearer peer, which would cost a queue pair for each neighbour that may never use it.
    if (gates.data.open && gates.atomics.open) queues_.of_channel(through, gates.atomics);
    return gates;
  }

  static gate best_gate(slice<transport_set::pair> pairs, const adapter_key& key,
                        std::optional<std::size_t> only, double size) noexcept {
    const std::uint16_t needed = only ? capability::atomic64 : capability::put | capability::get;
    gate best;
    lane_score best_score;
    for (const transport_set::pair& each : pairs) {
      const std::size_t index = each.remote.index;
      const lane_score score = access_score(each.own, each.remote.attributes, size);
      const bool is_able = (each.own.flags & each.remote.attributes.flags & needed) == needed;
      if (!is_able || index >= key.keys.size() || index != only.value_or(index) || !score.beats(best_score))
        continue;
      best = {true, static_cast<std::uint8_t>(each.remote.from), static_cast<std::uint8_t>(index),
              key.keys[index]};
      best_score = score;
    }
    return best;
  }

  [[gnu::flatten]] bool start(access_operation& op) noexcept override { return accesses_.start(op); }
  [[gnu::flatten]] bool put_now(endpoint_state& endpoint, const gate& through, std::uint64_t address,
                                const_bytes data) noexcept override {
    return accesses_.put_now(endpoint, through, address, data);
  }
  void make_visible(endpoint_state& endpoint) noexcept override { accesses_.make_visible(endpoint); }

  bool relay_atomic(peer& from, const wire::atomic_header& header, const atomic_request& request,
                    std::uint64_t base) override {
    pinned_memory* region = memory_.region_at(base);
    if (!has_atomics() || header.width != 8 || region == nullptr) return false;
    if (itself_ == nullptr || itself_->failure != success) {
      peer& own = directory::remember(engine_.peers.readmit(engine_.id), engine_.transports.address());
      ++own.need_implicit().users;  // Keeps the record.
      itself_ = &own;
    }
    auto& op = engine_.ops.create<relayed_atomic>(op_kind::atomic);
    op.asker = from.id;
    op.header = header;
    op.atomic = request;
    op.atomic_address = header.address;
    op.gates.atomics = {true, atomic_interface_, atomic_interface_, region->at(atomic_interface_).remote_key};
    op.held_by = operation::holder::hook;
    op.advance = answer_relayed;
    op.emulate = [](engine& worker, access_operation& failed) noexcept {
      worker.ops.end(failed, errc::unreachable);
    };
    engine_.ops.bind(op, *itself_->implicit);
    queues_.unbar(*itself_);
    if (!start(op)) op.emulate(engine_, op);
    return true;
  }

  static step answer_relayed(engine& worker, operation& ended) noexcept {
    const auto& op = static_cast<relayed_atomic&>(ended);
    peer* asker = worker.peers.find(op.asker);
    if (asker == nullptr || asker->failure != success) return step::handled;
    auto& target = worker.use<rma_target>();
    if (op.status == success) {
      target.answer_atomic(*asker, op.header, op.seen);
    } else if (op.status == errc::invalid_key) {
      target.refuse(*asker, op.header.endpoint, op.header.request);
    } else {
      worker.peers.fail(
          *asker, "this worker could not pass its atomic to the adapter; UCXX_ATOMIC_MODE=cpu needs none");
    }
    return step::handled;
  }

  std::string describe(peer& remote) override {
    return text("  channels for puts, gets and atomics: %u\n", queues_.channels_to(remote));
  }

  [[nodiscard]] std::string describe() const override {
    return has_atomics() ? text("  64-bit atomics: by the adapter at interface %u\n", atomic_interface_)
                         : "  64-bit atomics: by the processor\n";
  }

  engine& engine_;
  owned<adapter> adapter_;
  std::size_t position_;
  std::uint8_t atomic_interface_ = adapter_key::no_atomics;
  peer* itself_ = nullptr;
  registry memory_{engine_, *adapter_.get()};
  access_queues queues_{engine_, *adapter_.get()};
  offloaded_transfers transfers_{engine_, memory_, queues_};
  offloaded_accesses accesses_{engine_, *adapter_.get(), memory_, queues_};
};

}  // namespace ucxx::impl
