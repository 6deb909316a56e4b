// What a transport must provide, and what it may. docs/extending.md walks through writing one.
#pragma once

#include <atomic>
#include <chrono>
#include <concepts>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include <ucxx/base/shared_block.hpp>
#include <ucxx/transport/types.hpp>

namespace ucxx::impl {

/// Room for the longest protocol header and a useful payload.
inline constexpr std::size_t least_max_frame = 256;

// One concept per member, so that the first error can name the one that is missing.

template <class T>
concept has_name = requires { std::integral_constant<std::size_t, std::string_view(T::name).size()>{}; };

template <class T>
concept has_attributes = std::same_as<decltype(T::attributes), const interface_attributes> &&
                         T::attributes.bandwidth > 0 && T::attributes.segment_size > 0;

template <class T>
concept has_address_limits = T::max_device_address <= 255 && T::max_interface_address <= 255;

template <class T>
concept has_frame_limits = T::max_frame >= least_max_frame && T::max_short <= T::max_frame;

template <class T>
concept has_connection = std::derived_from<typename T::connection, connection_base>;

template <class T>
concept has_send = requires(typename T::connection& connection, const frame& out) {
  { connection.send(out) } -> std::same_as<send_result>;
};

template <class T>
concept has_constructor = std::constructible_from<T, const transport_context&>;

template <class T>
concept has_interfaces = requires(const T& transport) {
  { transport.interfaces() } -> std::convertible_to<std::span<const interface_address>>;
};

template <class T>
concept has_why_unreachable = requires(const T& transport, const remote_interface& remote) {
  { transport.why_unreachable(remote) } -> std::same_as<std::string_view>;
};

template <class T>
concept has_connect = requires(T& transport, const remote_interface& remote) {
  { transport.connect(remote) } -> std::same_as<typename T::connection&>;
};

template <class T>
concept has_close =
    requires(T& transport, typename T::connection& connection) { transport.close(connection); };

template <class T>
concept has_progress = requires(T& transport, transport_events& events) {
  { transport.progress(events) } -> std::same_as<unsigned>;
};

}  // namespace ucxx::impl

namespace ucxx::inline v1 {

/// Moves frames between workers, reliably and in order on each connection.
template <class T>
concept transport = impl::has_name<T> && impl::has_attributes<T> && impl::has_address_limits<T> &&
                    impl::has_frame_limits<T> && impl::has_connection<T> && impl::has_send<T> &&
                    impl::has_constructor<T> && impl::has_interfaces<T> && impl::has_why_unreachable<T> &&
                    impl::has_connect<T> && impl::has_close<T> && impl::has_progress<T>;

/// Lets an idle worker sleep. A stack with a transport that lacks this naps for a millisecond at a time.
template <class T>
concept waking_transport = transport<T> && requires(T& transport, transport_events& events) {
  /// Readable when `service` has something to do; -1 for none.
  { transport.descriptor() } -> std::same_as<int>;
  /// The system calls that are too dear for every `progress`. Called after each sleep, and now and then.
  { transport.service(events) } -> std::same_as<unsigned>;
  /// Arranges for any new work to make the descriptor readable. Returns the longest sleep allowed.
  { transport.prepare_sleep() } -> std::same_as<std::chrono::nanoseconds>;
};

/// Copies to and from the peer's memory before returning. False means that the data must go in frames.
template <class T>
concept copying_transport =
    transport<T> && std::same_as<decltype(T::copy), const copy_attributes> &&
    requires(typename T::connection& connection, mutable_bytes in, const_bytes out, std::uint64_t address) {
      { connection.why_no_copy() } -> std::same_as<std::string_view>;
      { connection.read(in, address) } -> std::same_as<bool>;
      { connection.write(out, address) } -> std::same_as<bool>;
    };

/// Has words that both ends can compare-and-swap, through which they share out one copy.
template <class T>
concept claiming_transport = transport<T> && requires(typename T::connection& connection, claim_set set) {
  { connection.claims(set) } -> std::same_as<std::span<std::atomic<std::uint64_t>>>;
};

/// Sends through buffers that die with this process. If it reads a stream of bytes, it may use the
/// frame_sink.
template <class T>
concept buffering_transport = transport<T> && requires(typename T::connection& connection) {
  /// Whether all that was sent has reached the peer's host. If not, transport_events::confirmed follows. Once
  /// the connection is lost, whether the awaited frames have.
  { connection.confirm() } -> std::same_as<bool>;
  /// The addresses at its two ends, for `describe`.
  { connection.path() } -> std::same_as<std::string>;
};

/// Connects clients to servers by host and port. A `call` carries one message each way, and throws
/// call_failed.
template <class T>
concept calling_transport =
    transport<T> &&
    requires(T& transport, typename T::call& call, const typename T::door& door, std::string_view host,
             std::uint16_t port, void (*called)(typename T::call&&, call_message&&), const_bytes data) {
      /// While the door lasts, `service` hands over each caller with its first message.
      { transport.listen(host, port, called) } -> std::same_as<typename T::door>;
      { T::port_of(*door) } -> std::same_as<std::uint16_t>;
      { transport.dial(host, port) } -> std::same_as<typename T::call>;
      { call.connected() } -> std::same_as<bool>;
      { call.due() } -> std::same_as<std::chrono::steady_clock::time_point>;
      call.say(std::int8_t{}, data);
      { call.hear() } -> std::same_as<std::optional<call_message>>;
      { call.hung_up() } -> std::same_as<bool>;
      { call.origin() } -> std::same_as<std::string>;
    };

/// Can also carry frames over a call, and speaks the framing of stock UCX's transport of its name.
template <class T>
concept listening_transport =
    calling_transport<T> &&
    requires(T& transport, typename T::connection& connection, typename T::call& call, const_bytes data) {
      /// Makes the call a connection to that worker.
      { transport.promote(call, worker_id{}) } -> std::same_as<typename T::connection&>;

      /// The id under which a stock worker that listens there is `accepted`.
      { transport.stock_name(interface_address{}) } -> std::same_as<worker_id>;
      { transport.meeting_for(call) } -> std::same_as<stock_meeting>;
      { transport.meet_stock(call, data, worker_id{}) } -> std::same_as<typename T::connection&>;
      connection.hang_up();
      /// Whether stock UCX has answered the previous ping, and so makes progress. If so, it gets the next.
      { connection.ping() } -> std::same_as<bool>;
    };

/// Gains from hearing of a frame a moment before it is sent.
template <class T>
concept anticipating_transport =
    transport<T> && requires(typename T::connection& connection) { connection.expect_send(); };

/// Can end the peer's sleep without a frame, after a store to its memory. It costs little if the peer is
/// awake.
template <class T>
concept rousing_transport =
    transport<T> && requires(typename T::connection& connection) { connection.rouse(); };

/// Makes several connections to one peer, each over the pair of interfaces that it is told.
template <class T>
concept multirail_transport = transport<T> && T::multirail;

/// Holds so much for each peer that it gives way to another when the worker expects more than it suits.
template <class T>
concept limited_transport = transport<T> && std::same_as<decltype(T::scaling), const scaling_limits>;

/// Maps the peer's shared blocks into this process.
template <class T>
concept mapping_transport =
    transport<T> && requires(typename T::connection& connection, shared_block::handle name) {
      { connection.map(name) } -> std::same_as<shared_block>;
      /// True from the moment the peer closes: it may then reuse a buffer that it had offered.
      { connection.closed_by_peer() } -> std::same_as<bool>;
    };

}  // namespace ucxx::inline v1

namespace ucxx::impl {

/// Says in words what `T` lacks. The compiler's own account of a failed concept takes a screenful.
template <class T>
consteval bool check_transport() {
  static_assert(has_name<T>, "a transport needs: static constexpr std::string_view name");
  static_assert(
      has_attributes<T>,
      "a transport needs: static constexpr ucxx::interface_attributes attributes, with a bandwidth and "
      "a segment_size above 0");
  static_assert(
      has_address_limits<T>,
      "a transport needs: static constexpr std::size_t max_device_address and max_interface_address, "
      "each at most 255");
  static_assert(
      has_frame_limits<T>,
      "a transport needs: static constexpr std::size_t max_frame (at least 256) and max_short (at most "
      "max_frame)");
  static_assert(has_connection<T>,
                "a transport needs: a type connection, derived from ucxx::connection_base");
  static_assert(has_send<T>, "a transport's connection needs: ucxx::send_result send(const ucxx::frame&)");
  static_assert(has_constructor<T>, "a transport needs: a constructor from const ucxx::transport_context&");
  static_assert(has_interfaces<T>,
                "a transport needs: std::span<const ucxx::interface_address> interfaces() const");
  static_assert(has_why_unreachable<T>,
                "a transport needs: std::string_view why_unreachable(const ucxx::remote_interface&) const");
  static_assert(has_connect<T>, "a transport needs: connection& connect(const ucxx::remote_interface&)");
  static_assert(has_close<T>, "a transport needs: void close(connection&)");
  static_assert(has_progress<T>, "a transport needs: unsigned progress(ucxx::transport_events&)");

  // Half of an optional capability is a mistake, not a choice.
  if constexpr (transport<T>) {
    static_assert(
        waking_transport<T> || !(
                                   requires { &T::prepare_sleep; } || requires { &T::service; }),
        "a waking transport needs all of: int descriptor(), unsigned service(ucxx::transport_events&), "
        "std::chrono::nanoseconds prepare_sleep()");
    static_assert(
        copying_transport<T> || !(
                                    requires { T::copy; } || requires { &T::connection::why_no_copy; }),
        "a copying transport needs all of: static constexpr ucxx::copy_attributes copy and, in its "
        "connection, why_no_copy(), read(mutable_bytes, address), write(const_bytes, address)");
  }
  return transport<T>;
}

/// `transport`, with the plain-words diagnosis.
template <class T>
concept checked_transport = check_transport<T>();

}  // namespace ucxx::impl
