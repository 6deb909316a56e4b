// What a transport provides if its adapter reads and writes a peer's memory by itself, as RDMA does.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>

#include <ucxx/transport/concepts.hpp>

namespace ucxx::inline v1 {

/// What a registration allows, beyond the adapter's reading the memory for this process.
enum class memory_rights : std::uint8_t {
  source,        ///< Nothing. The memory may be read-only.
  destination,   ///< The adapter may write it for this process.
  remote_read,   ///< Peers may read it. The memory may be read-only.
  remote_write,  ///< Peers may write it.
  all,           ///< Peers may read it, write it and, where the interface has them, use atomics on it.
};

/// A place in registered memory, as the adapter names it.
struct keyed_address {
  std::uint64_t address = 0;
  std::uint32_t key = 0;
};

/// One job for the adapter. Those of one connection complete in the order posted.
struct remote_access {
  enum class kind : std::uint8_t {
    write,
    read,
    fetch_add,     ///< Of 8 aligned bytes, after every earlier write. The old value goes to `local`.
    compare_swap,  ///< Likewise.
    confirm,       ///< Completes once the peer's processor can see every earlier write. It has no operands.
  };

  kind what = kind::confirm;
  /// In use until the access completes, and at most `max_access()` bytes.
  mutable_bytes local{};
  /// Where the adapter finds `local`. Without it the transport stages the bytes, at most `T::max_staged`.
  std::optional<keyed_address> registered{};
  keyed_address remote{};
  std::uint64_t operand = 0;
  std::uint64_t expected = 0;
};

/// What registering memory and releasing it again cost together.
struct registration_cost {
  double overhead = 0;  ///< Seconds.
  double per_byte = 0;

  friend constexpr bool operator==(const registration_cost&, const registration_cost&) = default;
};

/// Its connections set `own_interface` and `peer_interface`, and report through transport_events::accessed
/// and denied. Once `close` has returned, the adapter touches no memory for that connection.
template <class T>
concept offloading_transport =
    multirail_transport<T> && std::same_as<decltype(T::registering), const registration_cost> &&
    T::max_staged >= 8 && std::movable<typename T::registration> &&
    requires(T& transport, typename T::connection& connection, const typename T::registration& registration,
             std::size_t interface, mutable_bytes memory, std::uint64_t address,
             const remote_access& access) {
      /// Pins memory, which is not empty, for one interface. Both keys name its first byte by `address`,
      /// which is aligned like it within a page. Throws errc::out_of_resources. The result does not outlive
      /// the transport.
      {
        transport.register_memory(interface, memory, memory_rights{}, address)
      } -> std::same_as<typename T::registration>;
      { registration.local_key() } -> std::same_as<std::uint32_t>;
      { registration.remote_key() } -> std::same_as<std::uint32_t>;
      /// Gives `posted`, which no `flushed` follows; `retry`, as it does until the connection is made; or
      /// `failed`, which `lost` or `denied` follows.
      { connection.post(access) } -> std::same_as<send_result>;
      { connection.max_access() } -> std::same_as<std::size_t>;
    };

}  // namespace ucxx::inline v1
