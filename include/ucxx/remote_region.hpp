// A peer's region: put, get and atomic operations at byte offsets into it.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <ucxx/impl/endpoint_ref.hpp>
#include <ucxx/impl/payload.hpp>
#include <ucxx/impl/short_path.hpp>
#include <ucxx/proto/rma/initiator.hpp>
#include <ucxx/proto/rma/key.hpp>
#include <ucxx/proto/rma/sweep.hpp>
#include <ucxx/proto/send.hpp>
#include <ucxx/request.hpp>

namespace ucxx::impl {
struct region_access;
}  // namespace ucxx::impl

namespace ucxx::inline v1 {

template <class T>
concept atomic_word = std::integral<T> && (sizeof(T) == 4 || sizeof(T) == 8);

/// A 64-bit counter in the same region, to be raised once a put's data is in place.
struct counter_increment {
  std::size_t offset = 0;
  std::uint64_t value = 1;
};

/// From endpoint::attach, for use on that worker's thread. It keeps the endpoint open. Operations that it has
/// posted do not need it.
///
/// A put or a posted atomic ends when its buffer is free; `flush` on the endpoint makes it visible, and
/// `fence` orders it. Unless the region is mapped or an adapter reaches it, its owner must make progress. A
/// store to a region that has been released fails either its own request or the next flush to end.
class remote_region {
 public:
  /// Throws errc::invalid_key, or errc::out_of_resources if it cannot connect or has no room for the mapping.
  remote_region(const impl::endpoint_ref& endpoint, const_bytes key_bytes) : endpoint_(endpoint) {
    impl::region_key key = impl::region_key::unpack(key_bytes);
    impl::peer& owner = endpoint.state().remote;
    if (worker_id{key.owner} != owner.id) impl::raise(errc::invalid_key, "the key is another worker's");
    endpoint.worker().install<impl::rma_initiator>();
    memory_.endpoint = &endpoint.state();
    memory_.base = key.base;
    memory_.size = key.size;
    endpoint.worker().connect(owner);
    if (impl::device_hooks* devices = endpoint.worker().devices;
        devices && key.base >= impl::first_device_base)
      memory_.window = devices->open(owner, key_bytes);
    if (key.base < impl::first_device_base) open_gates(impl::adapter_key::take(key_bytes, key));
    if (key.nonce == 0 || !owner.connected()) return;
    shared_block block = owner.lane.transport->map(*owner.lane.connection, {key.nonce, key.file});
    if (block.bytes().size() != key.size) return;
    memory_.block = std::move(block);
    memory_.name = {key.nonce, key.file};
  }

  /// For stock UCX. Throws errc::invalid_key, errc::unsupported or errc::out_of_range.
  remote_region(const impl::endpoint_ref& endpoint, const_bytes key_bytes, std::uint64_t base,
                std::size_t length)
      : endpoint_(endpoint) {
    if (!endpoint.state().remote.stock)
      impl::raise(errc::invalid_key,
                  "the peer is a ucxx worker, whose key is attached without a base and a length");
    impl::check_stock_key(key_bytes);
    if (length > UINT64_MAX - base) impl::raise(errc::out_of_range, "the region runs past the last address");
    endpoint.worker().install<impl::rma_initiator>();
    memory_.endpoint = &endpoint.state();
    memory_.base = base;
    memory_.size = length;
  }

  [[nodiscard]] std::size_t size() const noexcept { return memory_.size; }

  /// Whether accesses are plain loads and stores, which need nothing of the owner.
  [[nodiscard]] bool is_mapped() const noexcept { return memory_.block.alive(); }

  /// The first byte of a region of device memory, for kernels on the device that was current at `attach`; or
  /// null if it is not mapped there. It is good for as long as this object and its worker are.
  [[nodiscard]] std::byte* device_pointer() const noexcept {
    return memory_.window.get() != nullptr ? memory_.window->pointer_for_kernels() : nullptr;
  }

  template <sendable Data = const_bytes>
  UCXX_FAST_PATH request put(std::size_t offset, Data&& data, const options& chosen = {}) const noexcept {
    if constexpr (!impl::is_packed<Data, impl::direction::out>) {
      const const_bytes bytes = impl::view_bytes(data);
      if (std::byte* memory = memory_.in_place();
          memory && memory_.check(offset, bytes.size()) == impl::success) {
        sweep_.copy(memory + offset, bytes.data(), bytes.size(), offset);
        return done(bytes.size());
      }
      if (impl::rma_initiator::put_now(endpoint_.worker(), memory_, offset, bytes))
        return sent(impl::op_kind::put, bytes.size(), chosen);
    }
    return post({.offset = offset}, impl::to_payload<impl::direction::out>(std::forward<Data>(data)), chosen);
  }

  /// Whoever sees the counter's new value also sees the data.
  template <sendable Data = const_bytes>
  request put_signal(std::size_t offset, Data&& data, counter_increment counter,
                     const options& chosen = {}) const noexcept {
    return post(
        {.offset = offset, .atomic = {.width = 8, .operand = counter.value}, .signal_offset = counter.offset},
        impl::to_payload<impl::direction::out>(std::forward<Data>(data)), chosen);
  }

  template <receivable Buffer = mutable_bytes>
  UCXX_FAST_PATH request get(std::size_t offset, Buffer&& buffer, const options& chosen = {}) const noexcept {
    if constexpr (!impl::is_packed<Buffer, impl::direction::in>) {
      const mutable_bytes bytes = impl::view_bytes(buffer);
      if (std::byte* memory = memory_.in_place();
          memory && memory_.check(offset, bytes.size()) == impl::success) {
        sweep_.copy(bytes.data(), memory + offset, bytes.size(), offset);
        if (memory_.is_still_there()) return done(bytes.size());
      }
      impl::engine& worker = endpoint_.worker();
      if (impl::operation* op = impl::asks_nothing(chosen)
                                    ? impl::rma_initiator::get_now(worker, memory_, offset, bytes)
                                    : nullptr)
        return impl::request_access::of(worker, op, &endpoint_.state());
    }
    return post({.kind = impl::op_kind::get, .offset = offset},
                impl::to_payload<impl::direction::in>(std::forward<Buffer>(buffer)), chosen);
  }

  // Posted atomics. The type of the value gives the width, to which the place must be aligned.

  template <atomic_word T>
  request add(std::size_t offset, T value, const options& chosen = {}) const noexcept {
    return atomic<T>(code::add, offset, value, {}, nullptr, chosen);
  }
  template <atomic_word T>
  request bit_and(std::size_t offset, T value, const options& chosen = {}) const noexcept {
    return atomic<T>(code::bit_and, offset, value, {}, nullptr, chosen);
  }
  template <atomic_word T>
  request bit_or(std::size_t offset, T value, const options& chosen = {}) const noexcept {
    return atomic<T>(code::bit_or, offset, value, {}, nullptr, chosen);
  }
  template <atomic_word T>
  request bit_xor(std::size_t offset, T value, const options& chosen = {}) const noexcept {
    return atomic<T>(code::bit_xor, offset, value, {}, nullptr, chosen);
  }
  template <atomic_word T>
  request swap(std::size_t offset, T value, const options& chosen = {}) const noexcept {
    return atomic<T>(code::swap, offset, value, {}, nullptr, chosen);
  }
  template <atomic_word T>
  request compare_swap(std::size_t offset, T expected, T desired, const options& chosen = {}) const noexcept {
    return atomic<T>(code::compare_swap, offset, desired, expected, nullptr, chosen);
  }

  // Fetching atomics. `old` gives the width, and gets the previous value by the time the request ends.

  template <atomic_word T>
  request fetch_add(std::size_t offset, std::type_identity_t<T> value, T& old,
                    const options& chosen = {}) const noexcept {
    return atomic<T>(code::add, offset, value, {}, &old, chosen);
  }
  template <atomic_word T>
  request fetch_and(std::size_t offset, std::type_identity_t<T> value, T& old,
                    const options& chosen = {}) const noexcept {
    return atomic<T>(code::bit_and, offset, value, {}, &old, chosen);
  }
  template <atomic_word T>
  request fetch_or(std::size_t offset, std::type_identity_t<T> value, T& old,
                   const options& chosen = {}) const noexcept {
    return atomic<T>(code::bit_or, offset, value, {}, &old, chosen);
  }
  template <atomic_word T>
  request fetch_xor(std::size_t offset, std::type_identity_t<T> value, T& old,
                    const options& chosen = {}) const noexcept {
    return atomic<T>(code::bit_xor, offset, value, {}, &old, chosen);
  }
  template <atomic_word T>
  request swap(std::size_t offset, std::type_identity_t<T> value, T& old,
               const options& chosen = {}) const noexcept {
    return atomic<T>(code::swap, offset, value, {}, &old, chosen);
  }
  template <atomic_word T>
  request compare_swap(std::size_t offset, std::type_identity_t<T> expected, std::type_identity_t<T> desired,
                       T& old, const options& chosen = {}) const noexcept {
    return atomic<T>(code::compare_swap, offset, desired, expected, &old, chosen);
  }

 private:
  friend impl::region_access;

  using code = impl::wire::atomic_op;

  void open_gates(const impl::adapter_key& key) {
    memory_.adapter_atomics = key.atomic_interface != impl::adapter_key::no_atomics;
    impl::offloader* offload = endpoint_.worker().offload;
    if (offload != nullptr && !key.keys.empty()) memory_.gates = offload->attach(endpoint_.state(), key);
  }

  template <atomic_word T>
  UCXX_FAST_PATH request atomic(code op, std::size_t offset, T operand, T expected, T* old,
                                const options& chosen) const noexcept {
    const impl::atomic_request wanted{op, sizeof(T), static_cast<std::uint64_t>(operand),
                                      static_cast<std::uint64_t>(expected)};
    const std::size_t fetched = old != nullptr ? sizeof(T) : 0;
    if (std::byte* memory = memory_.in_place(); memory && !memory_.needs_adapter(sizeof(T)) &&
                                                memory_.check_atomic(offset, sizeof(T)) == impl::success) {
      const auto previous = static_cast<T>(impl::apply_atomic(memory + offset, wanted));
      if (old != nullptr) *old = previous;
      if (old == nullptr || memory_.is_still_there()) return done(fetched);
    }
    if (old == nullptr && impl::rma_initiator::post_atomic_now(endpoint_.worker(), memory_, offset, wanted))
      return sent(impl::op_kind::atomic, 0, chosen);
    return post({.kind = impl::op_kind::atomic,
                 .offset = offset,
                 .atomic = {op, wanted.width, wanted.operand, wanted.expected}},
                {reinterpret_cast<std::byte*>(old), fetched}, chosen);
  }

  request done(std::size_t size) const noexcept {
    return impl::request_access::done(endpoint_.worker(), 0, size);
  }

  UCXX_FAST_PATH request sent(impl::op_kind kind, std::size_t size, const options& chosen) const noexcept {
    impl::endpoint_state& through = endpoint_.state();
    return impl::request_for(impl::state_of_last_frame(through.remote), endpoint_.worker(), through, kind, {},
                             size, chosen);
  }

  request post(const impl::access& wanted, const impl::payload& local, const options& chosen) const noexcept {
    impl::engine& worker = endpoint_.worker();
    return impl::request_access::of(
        worker, worker.use<impl::rma_initiator>().post(memory_, wanted, local, chosen), &endpoint_.state());
  }

  impl::endpoint_ref endpoint_;
  impl::remote_memory memory_;
  mutable impl::sweep sweep_;
};

}  // namespace ucxx::inline v1
