// A worker's way to one peer.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <string>
#include <utility>

#include <ucxx/impl/endpoint_ref.hpp>
#include <ucxx/impl/payload.hpp>
#include <ucxx/impl/short_path.hpp>
#include <ucxx/proto/active/service.hpp>
#include <ucxx/proto/describe.hpp>
#include <ucxx/proto/send.hpp>
#include <ucxx/remote_region.hpp>
#include <ucxx/request.hpp>
#include <ucxx/transport/offload.hpp>

namespace ucxx::impl {
template <transport... Transports>
struct listed_endpoint;
}  // namespace ucxx::impl

namespace ucxx::inline v1 {

/// From worker::connect, for use on that worker's thread. Copies are the same endpoint, and when the last one
/// goes it closes in the background. Once the worker has gone, its operations end with errc::closed.
///
/// Every operation starts when it is called and never throws: its request has the outcome.
template <transport... Transports>
class basic_endpoint {
 public:
  explicit basic_endpoint(const impl::endpoint_ref& ref) noexcept : ref_(ref) {}

  /// The peer's id, which is the `source` of its messages.
  [[nodiscard]] worker_id id() const noexcept { return state().remote.id; }

  /// Ends when the data has left the buffer and will arrive without further calls. For a large message, or
  /// when the peer has too much unreceived, that is only after a receive has matched.
  template <sendable Data = const_bytes>
  UCXX_FAST_PATH request send(tag label, Data&& data, const options& chosen = {}) const noexcept {
    impl::engine& own = worker();
    if constexpr (!impl::is_packed<Data, impl::direction::out>) {
      const const_bytes bytes = impl::view_bytes(data);
      if (const short_send sent = send_short_tagged(own, label, bytes); sent != refused) [[likely]]
        return impl::request_for(sent, own, state(), impl::op_kind::tag_send, label, bytes.size(), chosen);
    } else if constexpr (impl::is_layout<Data>) {
      if (const short_send sent = send_short_layout(label, data); sent != refused)
        return impl::request_for(sent, own, state(), impl::op_kind::tag_send, label, data.size(), chosen);
    }
    return send_tagged(impl::op_kind::tag_send, label, source(std::forward<Data>(data)), chosen);
  }

  /// Ends only after a receive has matched.
  template <sendable Data = const_bytes>
  request send_sync(tag label, Data&& data, const options& chosen = {}) const noexcept {
    return send_tagged(impl::op_kind::tag_send_sync, label, source(std::forward<Data>(data)), chosen);
  }

  /// Receives from this endpoint's peer only, and fails if that is lost.
  template <receivable Buffer = mutable_bytes>
  UCXX_FAST_PATH request recv(tag_match wanted, Buffer&& buffer, const options& chosen = {}) const noexcept {
    return impl::receive_tagged(worker(), wanted, &state().remote, std::forward<Buffer>(buffer), chosen);
  }

  /// Sends an active message. The header, of at most 8 KiB, is copied during the call.
  template <impl::plain_range Header = const_bytes, sendable Data = const_bytes>
  UCXX_FAST_PATH request send(am_id handler, Header&& header, Data&& data,
                              const options& chosen = {}) const noexcept {
    const const_bytes head = impl::view_bytes(header);
    if constexpr (!impl::is_packed<Data, impl::direction::out>) {
      const const_bytes bytes = impl::view_bytes(data);
      const short_send sent = chosen.reply ? refused : send_short_active(handler, head, bytes);
      if (sent != refused)
        return impl::request_for(sent, worker(), state(), impl::op_kind::am_send, {}, bytes.size(), chosen);
    }
    return track(use<impl::am_service>().send(state(), handler, head, source(std::forward<Data>(data)),
                                              impl::copy_fieldwise(chosen)));
  }

  /// Appends to the stream that the paired endpoint reads.
  template <sendable Data = const_bytes>
  UCXX_FAST_PATH request write(Data&& data, const options& chosen = {}) const noexcept {
    if constexpr (!impl::is_packed<Data, impl::direction::out>) {
      const const_bytes bytes = impl::view_bytes(data);
      if (const short_send sent = write_short(bytes); sent != refused)
        return impl::request_for(sent, worker(), state(), impl::op_kind::write, {}, bytes.size(), chosen);
    }
    return track(use<impl::stream_service>().write(state(), source(std::forward<Data>(data)),
                                                   impl::copy_fieldwise(chosen)));
  }

  /// Fills the buffer. If the stream ends first (errc::end_of_stream), or the read is canceled, the
  /// completion's size says how much it got.
  template <receivable Buffer = mutable_bytes>
  request read(Buffer&& buffer, const options& chosen = {}) const noexcept {
    return track(
        use<impl::stream_service>().read(state(), target(std::forward<Buffer>(buffer)), true, chosen));
  }

  /// Ends as soon as it has at least one byte.
  template <receivable Buffer = mutable_bytes>
  request read_some(Buffer&& buffer, const options& chosen = {}) const noexcept {
    return track(
        use<impl::stream_service>().read(state(), target(std::forward<Buffer>(buffer)), false, chosen));
  }

  /// Opens a region of the peer's by its key. Throws errc::invalid_key or errc::out_of_resources.
  [[nodiscard]] remote_region attach(const_bytes key) const { return {ref_, key}; }

  /// The same for a stock UCX peer, whose key says nothing of the region's place. Stock UCX checks no access,
  /// so `base` and `length` must be those that it has mapped.
  [[nodiscard]] remote_region attach(const_bytes key, std::uint64_t base, std::size_t length) const {
    return {ref_, key, base, length};
  }

  /// The puts, gets and atomics that follow take effect after those that went before.
  void fence() const noexcept { impl::rma_initiator::fence(worker(), state()); }

  /// Ends when every earlier send and access has, and the stores among them are visible at the peer. It
  /// reports the first failure since the previous flush that no request did.
  UCXX_FAST_PATH request flush(const options& chosen = {}) const noexcept {
    // The plain stores of puts into mapped memory come before whatever follows, and that includes loads.
    std::atomic_thread_fence(std::memory_order_seq_cst);
    if (!worker().closed && is_flushed()) return impl::request_access::done(worker(), 0, 0);
    return track(use<impl::endpoint_service>().flush(state(), chosen));
  }

  /// Refuses further sends, ends the stream, and flushes. The peer gets everything and may still send.
  /// Without a deadline of its own, the request times out after config::linger.
  request close(options chosen = {}) const noexcept {
    // The implicit endpoint is shared by every `reply()`, so closing it only flushes.
    if (&state() != state().remote.implicit) use<impl::stream_service>().shut(state(), true);
    if (chosen.deadline == impl::never) chosen.deadline = impl::after(worker().linger);
    return flush(chosen);
  }

  /// The lane, why the other transports lost, and the protocol for each range of sizes.
  [[nodiscard]] std::string describe() const { return impl::describe(worker(), state().remote); }

 private:
  friend impl::listed_endpoint<Transports...>;

  using short_send = impl::short_send;
  static constexpr short_send refused = short_send::refused;

  static constexpr std::size_t max_short = [] {
    std::size_t longest = 0;
    ((longest = std::max<std::size_t>(longest, Transports::max_short)), ...);
    return longest;
  }();

  [[nodiscard]] impl::engine& worker() const noexcept { return ref_.worker(); }
  [[nodiscard]] impl::endpoint_state& state() const noexcept { return ref_.state(); }

  template <impl::extends<impl::service> Service>
  [[nodiscard]] Service& use() const noexcept {
    return worker().template use<Service>();
  }

  template <sendable Data>
  static impl::payload source(Data&& data) noexcept {
    return impl::to_payload<impl::direction::out>(std::forward<Data>(data));
  }
  template <receivable Buffer>
  static impl::payload target(Buffer&& buffer) noexcept {
    return impl::to_payload<impl::direction::in>(std::forward<Buffer>(buffer));
  }

  [[nodiscard]] UCXX_FAST_PATH bool is_flushed() const noexcept {
    if (impl::endpoint_service::is_flushed(state())) return true;
    if constexpr ((offloading_transport<Transports> || ...))
      return use<impl::endpoint_service>().is_flushed_after_poll(state());
    return false;
  }

  UCXX_FAST_PATH request track(impl::operation* op) const noexcept {
    return impl::request_access::of(worker(), op, &state());
  }

  UCXX_FAST_PATH request send_tagged(impl::op_kind kind, tag label, const impl::payload& content,
                                     const options& chosen) const noexcept {
    return track(impl::send_tagged(worker(), state(), kind, label, content, impl::copy_fieldwise(chosen)));
  }

  [[nodiscard]] UCXX_FAST_PATH short_send send_short(std::uint8_t id, const_bytes header, const_bytes data,
                                                     const_bytes trailer = {}) const noexcept {
    return impl::send_short<Transports...>(
        worker(), state(),
        {.id = id, .header = header, .payload = data, .trailer = trailer, .awaited = true});
  }

  /// It is given the worker, which the compiler would load again after the frame's stores.
  [[nodiscard]] UCXX_FAST_PATH short_send send_short_tagged(impl::engine& own, tag label,
                                                            const_bytes bytes) const noexcept {
    if (bytes.size() >= state().remote.short_tagged) [[unlikely]]
      return refused;
    const short_send sent = send_short(impl::wire::eager_only, impl::wire::bytes_of(label.value), bytes);
    if (sent != refused) ++own.counters.sent_eager;
    return sent;
  }

  [[nodiscard]] UCXX_FAST_PATH short_send send_short_active(am_id handler, const_bytes header,
                                                            const_bytes data) const noexcept {
    if (header.size() + data.size() >= state().remote.short_active) return refused;
    const std::uint64_t head = impl::am_service::head(handler, header.size(), false);
    return send_short(impl::wire::am_single, impl::wire::bytes_of(head), data, header);
  }

  [[nodiscard]] UCXX_FAST_PATH short_send write_short(const_bytes data) const noexcept {
    // Its header is as long as a tag.
    if (data.size() >= state().remote.short_tagged ||
        !impl::stream_service::can_write_now(state(), data.size()))
      return refused;
    const short_send sent = send_short(impl::wire::stream, impl::wire::bytes_of(state().remote_id), data);
    if (sent != refused) state().stream.credit -= data.size();
    return sent;
  }

  /// Does what packing by hand would, so that a short column costs no more than that.
  template <impl::is_layout Layout>
  [[nodiscard]] UCXX_FAST_PATH short_send send_short_layout(tag label, const Layout& data) const noexcept {
    alignas(impl::cache_line) std::array<std::byte, std::min<std::size_t>(max_short, 8192)>
        packed;  // NOLINT(*-member-init): filled below
    const std::size_t size = data.size();
    if (size > packed.size() || size >= state().remote.short_tagged || !state().remote.queue.empty())
      return refused;
    data.pack(0, {packed.data(), size});
    return send_short_tagged(worker(), label, {packed.data(), size});
  }

  impl::endpoint_ref ref_;
};

}  // namespace ucxx::inline v1
