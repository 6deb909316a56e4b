// A set of ranks, each with an endpoint to every other.
#pragma once

#include <array>
#include <bit>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <ucxx/base/shared_value.hpp>
#include <ucxx/base/text.hpp>
#include <ucxx/base/vector.hpp>
#include <ucxx/bootstrap/collective.hpp>
#include <ucxx/bootstrap/concepts.hpp>
#include <ucxx/worker.hpp>

namespace ucxx::impl {

template <class T>
concept lone_value = plain_value<T> && !std::ranges::range<T>;

struct collective_calls {
  std::uint32_t broadcasts = 0;
  bool in_step = true;  ///< False during a collective, and for good if an exception ends one.
};

}  // namespace ucxx::impl

namespace ucxx::inline v1 {

/// From `join`, for use on its worker's thread.
///
/// Every rank must make the same calls of barrier, broadcast and allgather, in the same order. They make
/// progress while they wait, and throw with the name of a rank that is lost or later than `timeout`. After
/// that the endpoints still work, but these three throw errc::closed.
template <transport... Transports>
class job {
 public:
  using endpoint = basic_endpoint<Transports...>;
  using endpoints = impl::vector<impl::listed_endpoint<Transports...>>;

  job(int own_rank, endpoints peers, endpoints signals, bool all_take_stamps)
      : rank_(own_rank),
        peers_(std::move(peers)),
        signals_(std::move(signals)),
        all_take_stamps_(all_take_stamps) {}

  [[nodiscard]] int rank() const noexcept { return rank_; }
  [[nodiscard]] int size() const noexcept { return static_cast<int>(peers_.size()); }

  /// The endpoint to a rank, this one included. Throws errc::out_of_range.
  template <std::integral Rank>
  const endpoint& operator[](Rank other) const {
    if (static_cast<std::size_t>(other) >= peers_.size()) {
      impl::raise(errc::out_of_range,
                  impl::text("rank %ld in a job of %d", static_cast<long>(other), size()));
    }
    return peers_[static_cast<std::size_t>(other)];
  }

  /// Returns when every rank has called it.
  void barrier(std::chrono::nanoseconds timeout = impl::forever) const {
    start(timeout).barrier();
    calls_->in_step = true;
  }

  /// Gives every rank the root's `data`, which must have the same size everywhere.
  template <impl::receivable_range Data>
  void broadcast(int root, Data&& data, std::chrono::nanoseconds timeout = impl::forever) const {
    static_cast<void>((*this)[root]);
    start(timeout).broadcast({root, ++calls_->broadcasts}, all_take_stamps_, impl::view_bytes(data));
    calls_->in_step = true;
  }

  template <impl::lone_value T>
  void broadcast(int root, T& value, std::chrono::nanoseconds timeout = impl::forever) const {
    broadcast(root, std::span<T>(&value, 1), timeout);
  }

  /// Every rank's elements, in rank order. Their numbers may differ.
  template <impl::plain_range Data = const_bytes, class T = std::ranges::range_value_t<Data>>
  [[nodiscard]] std::vector<std::vector<T>> allgather(
      Data&& mine, std::chrono::nanoseconds timeout = impl::forever) const {
    std::vector<std::vector<std::byte>> blobs = start(timeout).allgather(impl::view_bytes(mine));
    calls_->in_step = true;
    if constexpr (std::same_as<T, std::byte>) {
      return blobs;
    } else {
      std::vector<std::vector<T>> all;
      for (const std::vector<std::byte>& blob : blobs) {
        if (blob.size() % sizeof(T) != 0) raise_other_type(all.size());
        // T need have neither a default constructor nor one that copies.
        std::vector<T>& elements = all.emplace_back();
        elements.reserve(blob.size() / sizeof(T));
        for (std::size_t at = 0; at < blob.size(); at += sizeof(T))
          elements.push_back(std::bit_cast<T>(std::array<std::byte, sizeof(T)>{}));
        impl::copy_bytes(impl::view_bytes(elements).data(), blob.data(), blob.size());
      }
      return all;
    }
  }

  /// Every rank's value, in rank order.
  template <impl::lone_value T>
  [[nodiscard]] std::vector<T> allgather(const T& mine,
                                         std::chrono::nanoseconds timeout = impl::forever) const {
    std::vector<T> all;
    for (const std::vector<std::byte>& blob : allgather(std::as_bytes(std::span(&mine, 1)), timeout)) {
      if (blob.size() != sizeof(T)) raise_other_type(all.size());
      T value = mine;
      impl::copy_bytes(reinterpret_cast<std::byte*>(&value), blob.data(), sizeof(T));
      all.push_back(value);
    }
    return all;
  }

 private:
  [[nodiscard]] impl::collective<Transports...> start(impl::duration timeout) const {
    if (!impl::replace(calls_->in_step, false))
      impl::raise(errc::closed, "an earlier barrier, broadcast or allgather of this job has failed");
    return {rank_, size(), signals_, timeout};
  }

  [[noreturn]] static void raise_other_type(std::size_t other) {
    impl::raise(errc::invalid_argument, impl::text("allgather: rank %zu gave data of another type", other));
  }

  int rank_;
  endpoints peers_;
  /// Streams of their own keep the collectives out of the way of every tag and stream that the application
  /// uses.
  endpoints signals_;
  bool all_take_stamps_;
  impl::shared_value<impl::collective_calls> calls_;
};

/// Exchanges addresses with the other ranks, which must all call it. No connection is made before it is used.
/// Endpoints pair up in order, so any two ranks must have called `connect` on each other equally often.
template <worker_traits Traits, transport... Transports, bootstrap Bootstrap>
[[nodiscard]] job<Transports...> join(basic_worker<Traits, Transports...>& worker, Bootstrap& ranks) {
  const std::vector<std::vector<std::byte>> addresses = ranks.allgather(worker.address());
  typename job<Transports...>::endpoints peers;
  typename job<Transports...>::endpoints signals;
  const auto connect = [&](std::size_t other) {
    return worker.connect(const_bytes(addresses[other].data(), addresses[other].size()));
  };

  const std::size_t size = addresses.size();
  try {
    while (peers.size() < size) peers.push_back(connect(peers.size()));
  } catch (const std::system_error& error) {
    // An address alone does not say whose it is.
    impl::raise_about(impl::text("rank %zu", peers.size()), error);
  }

  const auto rank = static_cast<std::size_t>(ranks.rank());
  for (std::size_t distance = 1; distance < size; distance *= 2) {
    const std::size_t ahead = (rank + distance) % size;
    const std::size_t behind = (rank + size - distance) % size;
    signals.push_back(connect(ahead));
    // Two ranks that signal each other in one round must do so on one pair of endpoints.
    signals.push_back(behind == ahead ? signals.back() : connect(behind));
  }
  for (const auto& each : signals) each.reserve_for_collectives();
  bool all_take_stamps = true;
  for (const std::vector<std::byte>& each : addresses)
    all_take_stamps = all_take_stamps && impl::wire_version_of(each) >= impl::broadcast_stamp::wire_version;
  return {ranks.rank(), std::move(peers), std::move(signals), all_take_stamps};
}

}  // namespace ucxx::inline v1
