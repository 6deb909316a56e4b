// The life of an operation: its memory, its id, its deadline, and its one ending.
#pragma once

#include <ucxx/base/concepts.hpp>
#include <ucxx/base/id_table.hpp>
#include <ucxx/base/inlining.hpp>
#include <ucxx/base/replace.hpp>
#include <ucxx/proto/core/doorbell.hpp>
#include <ucxx/proto/core/operation.hpp>
#include <ucxx/proto/core/peer.hpp>
#include <ucxx/proto/core/unreported.hpp>
#include <ucxx/proto/wire.hpp>

namespace ucxx::impl {

template <class T>
concept operation_type = extends<T, operation> && needs_no_destructor<T> && sizeof(T) < 256;

class operations {
 public:
  operations(engine& owner, worker_id own_id) : owner_(owner), own_id_(own_id) {}

  pool memory;
  list<task> ready;              ///< Callbacks and handlers that are due.
  list<endpoint_state> flagged;  ///< Endpoints that a flush, a fence or their last user's exit concerns.
  timer_heap deadlines;
  std::size_t callers = 0;  ///< Callbacks and handlers that may yet become due.
  doorbell bell;
  bool tending_wanted = false;
  unsigned disposing = 0;  ///< Destructors of the user's on the stack, perhaps under a poll.

  /// The next poll calls each service's `tend`.
  void ask_for_tending() noexcept {
    tending_wanted = true;
    bell.stir();
  }

  /// `ready.push_back` for code that can run outside a poll.
  void make_due(task& job) noexcept {
    ready.push_back(job);
    bell.stir();
  }

  /// An event loop may end when there is none, so it must hear of each that comes or goes.
  void add_caller() noexcept {
    ++callers;
    bell.stir();
  }
  void drop_caller() noexcept {
    --callers;
    bell.stir();
  }

  /// Makes `waiter` due when the operation ends, which must have its extras.
  void call_at_end(operation& op, callback& waiter) noexcept {
    op.extra->on_end = &waiter;
    add_caller();
  }

  template <operation_type T = operation>
  T& create(op_kind kind) {
    T& op = *new (memory.allocate(sizeof(T))) T;
    op.kind = kind;
    op.footprint = sizeof(T);
    return op;
  }

  /// In the caller's storage, if there is one and it is free.
  template <operation_type T>
  T& create(op_kind kind, operation_storage* storage) {
    static_assert(sizeof(T) <= sizeof storage->bytes_);
    if (storage == nullptr || impl::replace(storage->in_use_, true)) return create<T>(kind);
    T& op = *new (storage->bytes_.data()) T;
    op.kind = kind;
    return op;
  }

  /// The receive that was last released while it was still `reusable`, or null.
  UCXX_FAST_PATH operation* reuse() noexcept {
    operation* op = spare_;
    if (op == nullptr) return nullptr;
    spare_ = static_cast<operation*>(op->prev_node);
    op->phase = phase::unstarted;
    return op;
  }

  /// An operation of the library's own, which frees itself when it ends.
  template <operation_type T = operation>
  T& create_internal(peer& with, advance_function advance) {
    T& op = create<T>(op_kind::internal);
    op.held_by = operation::holder::nobody;
    op.endpoint = &with.need_implicit();
    op.advance = advance;
    return op;
  }

  void bind(operation& op, endpoint_state& endpoint) noexcept {
    op.endpoint = &endpoint;
    if (op.is_outgoing()) {
      op.epoch = begin_outgoing(endpoint);
    } else if (op.uses_endpoint()) {
      ++endpoint.users;
    }
  }

  /// Counts a user of the endpoint that a flush must wait for. `end_outgoing` takes the result.
  std::uint32_t begin_outgoing(endpoint_state& endpoint) noexcept {
    ++endpoint.users;
    ++endpoint.unflushed;
    ++outgoing_;
    return endpoint.epoch;
  }

  /// `fault` is for the flush to report.
  void end_outgoing(endpoint_state& endpoint, std::uint32_t epoch, errc fault) noexcept {
    --outgoing_;
    --count_for_epoch(endpoint, epoch);
    endpoint.note_fault(fault);
    leave(endpoint);
  }

  extras& extras_of(operation& op) {
    if (op.extra == nullptr) {
      op.extra = &memory.create<extras>();
      op.extra->timed = &op;
      op.spoil();
    }
    return *op.extra;
  }

  /// Points `op.data` to `op.size` bytes that last until the operation ends.
  void allocate_data(operation& op) {
    extras& extra = extras_of(op);
    op.data = static_cast<std::byte*>(memory.allocate(op.size));
    extra.staging = {op.data, op.size};
  }

  UCXX_FLATTENED std::uint64_t id_of(operation& op) {
    if (op.id == 0) ids_.insert(op);
    return op.id;
  }

  [[nodiscard]] UCXX_TRIVIAL operation* find(std::uint64_t id) const noexcept { return ids_.find(id); }

  /// The operation that a frame names. It must be one of that peer's, and expect such a frame.
  [[nodiscard]] operation& named(std::uint64_t id, const peer& by, phase expected) const {
    operation* op = find(id);
    wire::require(op != nullptr && op->phase == expected && &op->endpoint->remote == &by,
                  "a frame names a request that does not expect it");
    return *op;
  }

  /// `outcome` replaces a status that is still success. An operation that no request holds is gone
  /// afterwards. One on device memory ends only once its copies have.
  void end(operation& op, errc outcome = success) noexcept {
    if (op.status == success) op.status = outcome;
    op.phase = phase::ended;
    op.takes = operation::shortcut::none;
    // The request may outlast the record of its peer.
    if (op.endpoint != nullptr) op.remote = static_cast<std::uint64_t>(op.endpoint->remote.id);
    op.unlink();
    if (op.uses_endpoint() || op.id != 0 || !op.is_plain()) {
      tidy(op);
    }
  }

  /// Frees an operation that has ended.
  UCXX_FAST_PATH void release(operation& op) noexcept {
    if (op.takes != operation::shortcut::reusable) [[unlikely]]
      return release_in_general(op);
    op.prev_node = impl::replace(spare_, &op);
  }

  [[nodiscard]] static std::error_code error_of(const operation& op) noexcept {
    if (op.status == errc::pack_failed && op.extra != nullptr && op.extra->cause) return op.extra->cause;
    return op.status == success ? std::error_code() : make_error_code(op.status);
  }

  [[nodiscard]] completion result_of(const operation& op) const noexcept {
    const bool incoming = op.kind == op_kind::receive || op.kind == op_kind::read;
    if (incoming && op.endpoint == nullptr) return {};
    const bool tagged = op.kind == op_kind::receive || op.kind <= op_kind::tag_send_sync;
    return {tag{tagged ? op.word : 0}, op.size, incoming ? worker_id{op.remote} : own_id_};
  }

  void flag(endpoint_state& endpoint) noexcept {
    if (!endpoint.linked()) flagged.push_back(endpoint);
    bell.stir();
  }

  void drop_user(endpoint_state& endpoint) noexcept {
    if (--endpoint.users == 0) flag(endpoint);
  }

  /// When a handle, an active message or a read has gone. Its sends may go on, and wait for a peer that is
  /// itself waiting to hear that nobody reads.
  void note_reader_gone(endpoint_state& endpoint) noexcept {
    if (endpoint.is_beyond_reach()) flag(endpoint);
  }

  /// A flush keeps in `offset` the count of the operations that it alone waits for.
  std::uint64_t& count_for_epoch(endpoint_state& endpoint, std::uint32_t epoch) noexcept {
    return epoch == endpoint.epoch ? endpoint.unflushed : count_of_flush(endpoint, epoch);
  }

  [[nodiscard]] UCXX_TRIVIAL bool any_outgoing() const noexcept { return outgoing_ != 0; }

 private:
  /// Operations mostly end in order, so it goes on from the flush that it found last. Any number before that
  /// may be waiting only for their peer.
  [[gnu::noinline]] std::uint64_t& count_of_flush(endpoint_state& endpoint, std::uint32_t epoch) noexcept {
    const auto is_before = [](std::uint32_t left, std::uint32_t right) {
      return static_cast<std::int32_t>(left - right) < 0;
    };
    const bool resumes = last_flush_ != nullptr && last_flush_->endpoint == &endpoint &&
                         last_flush_->linked() && !is_before(epoch, last_flush_->epoch);
    list<operation>& flushes = endpoint.flushes;
    for (auto each = resumes ? list<operation>::from(*last_flush_) : flushes.begin(); each != flushes.end();
         ++each) {
      if (!is_before((*each).epoch, epoch)) return (last_flush_ = &*each)->offset;
    }
    return endpoint.unflushed;
  }

  [[gnu::noinline]] void release_in_general(operation& op) noexcept {
    if (op.extra != nullptr) memory.destroy(*op.extra);
    if (op.footprint != 0) return memory.release(&op, op.footprint);
    reinterpret_cast<operation_storage&>(op).in_use_ = false;
  }

  [[gnu::noinline]] void tidy(operation& op) noexcept {
    if (op.id != 0) ids_.erase(op);
    if (op.packed && op.extra->object->delays_end()) return;
    if (op.packed) op.note(op.extra->object->finish());
    if (op.uses_endpoint() && op.endpoint != nullptr) unbind(op);
    if (op.extra != nullptr) clear_extras(op, *op.extra);
    if (op.held_by == operation::holder::hook) op.advance(owner_, op);
    if (op.held_by != operation::holder::request) release(op);
  }

  void unbind(operation& op) noexcept {
    endpoint_state& endpoint = *op.endpoint;
    if (&op == last_flush_) last_flush_ = nullptr;
    if (!op.is_outgoing()) return leave(endpoint);
    if (op.in_flight) --endpoint.accesses_in_flight;
    end_outgoing(endpoint, op.epoch, unreported::at_end(op));
  }

  /// For a user of the endpoint that a flush or a fence may have been waiting for.
  void leave(endpoint_state& endpoint) noexcept {
    if (!endpoint.flushes.empty() || !endpoint.fenced.empty()) flag(endpoint);
    drop_user(endpoint);
  }

  void clear_extras(const operation& op, extras& extra) noexcept {
    deadlines.stop(extra);
    if (extra.pinned != nullptr) extra.pinned->dispose(memory);
    if (extra.object != nullptr) {
      ++disposing;
      extra.object->dispose(memory);
      --disposing;
    }
    if (!extra.staging.empty()) memory.release(extra.staging.data(), extra.staging.size());
    if (!extra.user_header.empty()) memory.release(extra.user_header.data(), extra.user_header.size());
    if (extra.on_end != nullptr) {
      extra.on_end->error = error_of(op);
      extra.on_end->result = result_of(op);
      drop_caller();
      make_due(*extra.on_end);
    }
  }

  engine& owner_;
  operation* spare_ = nullptr;  ///< Linked through `prev_node`, which means nothing outside a list.
  worker_id own_id_;
  id_table<operation> ids_;
  std::uint64_t outgoing_ = 0;
  operation* last_flush_ = nullptr;  ///< Where `count_of_flush` stopped.
};

}  // namespace ucxx::impl
