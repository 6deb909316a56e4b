// A set of ranks, each with an endpoint to every other.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <vector>

#include <ucxx/base/slice.hpp>
#include <ucxx/base/text.hpp>
#include <ucxx/base/vector.hpp>
#include <ucxx/bootstrap/concepts.hpp>
#include <ucxx/worker.hpp>

namespace ucxx::inline v1 {

/// From `join`, for use on its worker's thread.
template <transport... Transports>
class job {
 public:
  using endpoint = basic_endpoint<Transports...>;
  using endpoints = impl::vector<std::optional<endpoint>>;

  job(int own_rank, endpoints peers, endpoints signals) noexcept
      : rank_(own_rank), peers_(std::move(peers)), signals_(std::move(signals)) {}

  [[nodiscard]] int rank() const noexcept { return rank_; }
  [[nodiscard]] int size() const noexcept { return static_cast<int>(peers_.size()); }

  /// The endpoint to a rank, this one included. Throws errc::out_of_range.
  template <std::integral Rank>
  const endpoint& operator[](Rank other) const {
    if (static_cast<std::size_t>(other) >= peers_.size()) {
      impl::raise(errc::out_of_range,
                  impl::text("rank %ld in a job of %d", static_cast<long>(other), size()));
    }
    return *peers_[static_cast<std::size_t>(other)];
  }

  /// Returns when every rank has called it, making progress meanwhile. Throws if a rank is lost.
  void barrier() const {
    // In round k each rank signals the one 2^k ahead, so after log2(size) rounds it has heard of all.
    for (std::size_t index = 0; index < signals_.size(); index += 2) {
      std::array<std::byte, 1> token{};
      signals_[index]->write(token).wait();
      signals_[index + 1]->read(token).wait();
    }
  }

 private:
  int rank_;
  endpoints peers_;
  /// For each round of the barrier, the rank ahead and the rank behind. Streams of their own keep the barrier
  /// out of the way of every tag and stream that the application uses.
  endpoints signals_;
};

/// Exchanges addresses with the other ranks, which must all call it. No connection is made before it is used.
template <worker_traits Traits, transport... Transports, bootstrap Bootstrap>
[[nodiscard]] job<Transports...> join(basic_worker<Traits, Transports...>& worker, Bootstrap& ranks) {
  const std::vector<std::vector<std::byte>> addresses = ranks.allgather(worker.address());
  typename job<Transports...>::endpoints peers;
  typename job<Transports...>::endpoints signals;

  for (const std::vector<std::byte>& address : impl::slice(addresses))
    peers.push_back(worker.connect(address));

  const std::size_t size = addresses.size();
  const auto rank = static_cast<std::size_t>(ranks.rank());
  for (std::size_t distance = 1; distance < size; distance *= 2) {
    const std::size_t ahead = (rank + distance) % size;
    const std::size_t behind = (rank + size - distance) % size;
    signals.push_back(worker.connect(addresses[ahead]));
    // Two ranks that signal each other in one round must do so on one pair of endpoints.
    signals.push_back(behind == ahead ? *signals.back() : worker.connect(addresses[behind]));
  }
  return {ranks.rank(), std::move(peers), std::move(signals)};
}

}  // namespace ucxx::inline v1
