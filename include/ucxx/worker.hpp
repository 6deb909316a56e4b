// The object that owns the transports, matches messages and makes progress.
#pragma once

#include <concepts>
#include <optional>
#include <utility>

#include <ucxx/active_message.hpp>
#include <ucxx/base/array.hpp>
#include <ucxx/base/inlining.hpp>
#include <ucxx/base/replace.hpp>
#include <ucxx/config.hpp>
#include <ucxx/device_region.hpp>
#include <ucxx/endpoint.hpp>
#include <ucxx/impl/lifetime.hpp>
#include <ucxx/impl/short_path.hpp>
#include <ucxx/listener.hpp>
#include <ucxx/message.hpp>
#include <ucxx/proto/core/watch.hpp>
#include <ucxx/proto/protocol_list.hpp>
#include <ucxx/region.hpp>
#include <ucxx/request.hpp>

namespace ucxx::impl {
struct worker_access;
}  // namespace ucxx::impl

namespace ucxx::inline v1 {

/// One thread at a time drives a worker and uses its handles. Workers share nothing.
///
/// Its destructor cancels the receives that have not matched, and waits up to config::linger for everything
/// else. A moved-from worker can only be destroyed or assigned to.
template <worker_traits Traits, impl::checked_transport... Transports>
class basic_worker {
  static_assert(sizeof...(Transports) > 0 && sizeof...(Transports) <= impl::max_transports,
                "a worker needs from 1 to 16 transports, as in ucxx::worker<ucxx::shm>");
  static_assert((0 + ... + (offloading_transport<Transports> ? 1 : 0)) <= 1,
                "a worker can have only one transport with remote memory access");

 public:
  using endpoint = basic_endpoint<Transports...>;
  using active_message = basic_active_message<Transports...>;
  using listener = basic_listener<Transports...>;
  using connection_request = basic_connection_request<Transports...>;

  basic_worker() : basic_worker(config{}) {}

  /// The UCXX_* variables override `chosen`. Throws std::system_error for a bad setting, or if none of the
  /// transports can be used here.
  explicit basic_worker(const config& chosen)
      : engine_(impl::start_engine(chosen, {protocols::bidders, protocols::starters}, stack)) {
    protocols::install(*engine_);
  }

  basic_worker(basic_worker&&) noexcept = default;
  basic_worker& operator=(basic_worker other) noexcept {
    impl::swap_values(engine_, other.engine_);
    return *this;
  }
  ~basic_worker() {
    if (engine_) impl::stop_engine(*engine_);
  }

  [[nodiscard]] worker_id id() const noexcept { return engine_->id; }

  /// The bytes to ship to a peer, for its `connect`. Whoever has them may send to this worker.
  [[nodiscard]] const_bytes address() const noexcept { return engine_->transports.address(); }

  /// Does not block: the connection is made on first use. Throws errc::invalid_address or errc::unreachable.
  /// The n-th endpoint to a worker pairs with that worker's n-th endpoint to this one.
  [[nodiscard]] endpoint connect(const_bytes peer_address, const connect_options& chosen = {}) {
    return endpoint(
        {*engine_, use<impl::endpoint_service>().adopt(engine_->peers.learn(peer_address), chosen)});
  }

  /// Opens a port for clients. `host` is a name or an IP address of this host, or empty for all of them.
  [[nodiscard]] listener listen(std::string_view host, std::uint16_t port) {
    static_assert(can_listen, "worker.listen needs ucxx::tcp or ucxx::rc in the stack");
    return {*engine_, host, port};
  }

  /// Makes progress until the listener there has answered. Traffic then takes the best path to its worker.
  /// Throws errc::rejected, errc::unreachable or errc::timed_out.
  [[nodiscard]] endpoint connect(std::string_view host, std::uint16_t port,
                                 const client_options& chosen = {}) {
    static_assert(can_listen, "worker.connect(host, port) needs ucxx::tcp or ucxx::rc in the stack");
    if (engine_->in_callback) impl::raise(errc::wait_in_callback, "connecting to a server");
    const impl::engine_ref driven = engine_;  // A callback may destroy the worker.
    impl::endpoint_state* made = nullptr;
    impl::with_exchange<Transports...>(
        *driven, [&](auto& over) { made = &over.connect(host, port, chosen.client_id, chosen.deadline); });
    return endpoint({*driven, *made});
  }

  /// An endpoint to the `source` of a message, without its address. Throws errc::unreachable for a stranger,
  /// and for a peer that was lost long ago.
  [[nodiscard]] endpoint reply_to(worker_id source) {
    impl::peer* known = engine_->peers.find(source);
    if (known == nullptr) impl::raise(errc::unreachable, "no message has come from that worker");
    return endpoint({*engine_, engine_->peers.for_replies(known->need_implicit())});
  }

  /// Receives the oldest message from anyone that matches. The loss of a peer leaves it posted.
  template <receivable Buffer = mutable_bytes>
  UCXX_FAST_PATH request recv(tag_match wanted, Buffer&& buffer, const options& chosen = {}) noexcept {
    return impl::receive_tagged(*engine_, wanted, nullptr, std::forward<Buffer>(buffer), chosen);
  }

  /// Receives a probed message.
  template <class Message, receivable Buffer = mutable_bytes>
    requires std::same_as<std::remove_reference_t<Message>, message>
  request recv(Message&& probed, Buffer&& buffer, const options& chosen = {}) noexcept {
    return probed.receive(std::forward<Buffer>(buffer), chosen);
  }

  /// Polls once, without running callbacks, and describes the oldest matching message. It stays queued.
  [[nodiscard]] std::optional<completion> peek(tag_match wanted) noexcept {
    const impl::unexpected_message* found = polled_store().peek({wanted.value, wanted.mask, nullptr});
    if (found == nullptr) return std::nullopt;
    return impl::unexpected_store::summary_of(*found);
  }

  /// The same, but takes the message, so that no other receive can get it.
  [[nodiscard]] std::optional<message> probe(tag_match wanted) noexcept {
    impl::unexpected_message* found = polled_store().take({wanted.value, wanted.mask, nullptr});
    if (found == nullptr) return std::nullopt;
    return message(*engine_, *found);
  }

  /// Sets or replaces the handler for an id. It runs as a callback, once for each message, in the order that
  /// each peer sent them. Messages that came before it are kept for it.
  template <std::invocable<active_message&> Handler>
  void on(am_id handler_id, Handler handler) {
    use<impl::am_service>().handlers.template set_handler<impl::am_handler_of<active_message, Handler>>(
        static_cast<std::uint16_t>(handler_id), std::move(handler));
  }

  /// Lets peers with the key access the caller's memory, which must outlive the region.
  template <impl::plain_range Buffer = mutable_bytes>
    requires impl::is_writable<Buffer> && impl::is_no_temporary<Buffer>
  [[nodiscard]] region expose(Buffer&& buffer) {
    return {*engine_, impl::view_bytes(buffer)};
  }

  /// The same for device memory. It makes progress, without callbacks, until the work on the span's stream is
  /// done. Throws errc::no_device_transport, or the device's own error.
  template <impl::device_target Span>
  [[nodiscard]] device_region expose(const Span& memory) {
    return {*engine_, memory.extent()};
  }

  /// A region of zeros that peers on this host map. Their accesses are then plain loads and stores, and a
  /// large message sent from it is one plain copy. It holds a file descriptor.
  [[nodiscard]] region allocate(std::size_t size) { return {*engine_, shared_block(size)}; }

  /// Flushes every endpoint, including those that have been dropped.
  request flush(const options& chosen = {}) noexcept {
    // As in endpoint::flush.
    std::atomic_thread_fence(std::memory_order_seq_cst);
    return impl::request_access::of(*engine_, use<impl::endpoint_service>().flush_all(chosen));
  }

  /// Moves everything on without blocking, and runs the callbacks that are due. Returns 0 if nothing
  /// happened. It throws only what a callback does.
  unsigned progress() { return impl::progress(*impl::engine_ref(*engine_)); }

  /// Makes progress until `done()`, sleeping while there is nothing to do: the way to wait for a handler.
  /// Returns false if the deadline comes first.
  template <std::predicate Done>
  [[gnu::flatten]] bool progress_until(Done done,
                                       std::chrono::steady_clock::time_point deadline = impl::never) {
    if (engine_->in_callback) impl::raise(errc::wait_in_callback, "progress_until");
    const impl::engine_ref driven = engine_;  // A callback may destroy the worker.
    return done() || (deadline == impl::never && impl::spin(*driven, done)) ||
           impl::drive<impl::callbacks::run>(*driven, done, deadline);
  }

  /// For any thread. The function runs as a callback, after those that the same thread posted before. If the
  /// worker is destroyed first, it is dropped without being run.
  template <std::invocable Function>
  void post(Function function) const {
    engine_->ops.bell.post(new impl::posted_task<Function>(std::move(function)));
  }

  /// For any thread. Ends the present or the next sleep, so that `progress_until` looks at its condition.
  void wake() const noexcept { engine_->ops.bell.post(nullptr); }

  /// For an event loop to watch for reading, after `prepare_sleep`. It stays the worker's: do not read or
  /// close it. The first call makes it, and may throw errc::out_of_resources.
  [[nodiscard]] int descriptor() { return engine_->install<impl::watch_service>().fd(); }

  /// Returns how long an event loop may sleep before it calls `progress` and this again: zero, some time, or
  /// nanoseconds::max() for no limit. Until then `descriptor` becomes readable for whatever needs progress,
  /// which includes calls made on this worker meanwhile.
  [[nodiscard]] std::chrono::nanoseconds prepare_sleep() noexcept { return impl::prepare_sleep(*engine_); }

  [[nodiscard]] ucxx::counters counters() const noexcept { return engine_->counters; }

  /// Each transport of the stack, and why it is absent if it is.
  [[nodiscard]] std::string describe() const { return impl::describe(*engine_); }

 private:
  friend impl::worker_access;

  static constexpr bool can_listen = (calling_transport<Transports> || ...);

  using protocols = impl::stack_protocols<Traits, Transports...>;
  static constexpr impl::array<impl::transport_entry, sizeof...(Transports)> stack{
      impl::entry_for<Transports>...};

  template <impl::extends<impl::service> Service>
  [[nodiscard]] UCXX_TRIVIAL Service& use() const noexcept {
    return engine_->use<Service>();
  }

  impl::unexpected_store& polled_store() noexcept {
    engine_->service_if_due();
    engine_->poll();
    return use<impl::tag_service>().unexpected();
  }

  impl::engine_ref engine_;
};

template <impl::checked_transport... Transports>
using worker = basic_worker<default_traits, Transports...>;

}  // namespace ucxx::inline v1

namespace ucxx::impl {

/// How the library's drivers of a worker look inside it.
struct worker_access {
  template <worker_traits Traits, checked_transport... Transports>
  static engine& engine_of(basic_worker<Traits, Transports...>& worker) noexcept {
    return *worker.engine_;
  }
};

}  // namespace ucxx::impl
