// The API that kernels call. It includes nothing of the worker, the transports or the CUDA runtime.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <ucxx/device/call.hpp>
#include <ucxx/device/counter.hpp>
#include <ucxx/device/request.hpp>

namespace ucxx::impl::kernel {
class list_layout;
}  // namespace ucxx::impl::kernel

namespace ucxx::inline v1::device {

/// From a memory list's `view()`. Pass it to a kernel by value; it is good for as long as the list lives.
///
/// All threads of a call's level make it with the same arguments, and those of one block get the same status.
/// A warp or a block meets at the call's start and at its end. The blocks of a grid do not wait for each
/// other.
///
/// `done` means that the source may be changed. After `pending` it may not until a request says so. Within a
/// channel, an increment takes effect after all that went before it, and puts to the same bytes keep their
/// order.
class list_view {
 public:
  template <level Level = level::thread>
  UCXX_HOST_DEVICE status put(unsigned entry, std::size_t local_offset, std::size_t remote_offset,
                              std::size_t length, unsigned channel = 0, flags how = flags::none,
                              request* tracker = nullptr) const noexcept {
    const auto pieces = [=](unsigned) { return piece{entry, local_offset, remote_offset, length}; };
    return run<Level>(pieces, 1, {}, channel, how, tracker);
  }

  template <level Level = level::thread>
  UCXX_HOST_DEVICE status counter_add(unsigned entry, std::uint64_t value, std::size_t remote_offset = 0,
                                      unsigned channel = 0, flags how = flags::none,
                                      request* tracker = nullptr) const noexcept {
    const auto pieces = [](unsigned) { return piece{}; };
    return run<Level>(pieces, 0, {entry, remote_offset, value, true}, channel, how, tracker);
  }

  /// Puts each entry that has a local buffer, whole. If `increment` is not 0, the last entry is not put:
  /// it is the counter that gets the increment.
  template <level Level = level::thread>
  UCXX_HOST_DEVICE status put_all(std::uint64_t increment = 0, unsigned channel = 0, flags how = flags::none,
                                  request* tracker = nullptr) const noexcept {
    const auto pieces = [all = entries_](unsigned index) {
      return piece{index, 0, 0, all[index].local != nullptr ? all[index].length : 0};
    };
    const unsigned count = increment != 0 ? entry_count_ - 1 : entry_count_;
    return run<Level>(pieces, count, {count, 0, increment, increment != 0}, channel, how, tracker);
  }

  /// Makes `count` puts, whose targets must not overlap, and then the increment if that is not 0. If one is
  /// invalid, none is made. The arrays are free when it returns.
  template <level Level = level::thread>
  UCXX_HOST_DEVICE status put_some(const unsigned* entries, const std::size_t* local_offsets,
                                   const std::size_t* remote_offsets, const std::size_t* lengths,
                                   unsigned count, std::uint64_t increment = 0, unsigned counter_entry = 0,
                                   std::size_t counter_offset = 0, unsigned channel = 0,
                                   flags how = flags::none, request* tracker = nullptr) const noexcept {
    if (count != 0 &&
        (entries == nullptr || local_offsets == nullptr || remote_offsets == nullptr || lengths == nullptr))
      return settle(status::invalid_argument, tracker);
    const auto pieces = [=](unsigned index) {
      return piece{entries[index], local_offsets[index], remote_offsets[index], lengths[index]};
    };
    return run<Level>(pieces, count, {counter_entry, counter_offset, increment, increment != 0}, channel, how,
                      tracker);
  }

  /// Waits until all that these threads have posted to the channel has arrived, and returns any
  /// failure that the channel has had.
  template <level Level = level::thread>
  [[nodiscard]] UCXX_HOST_DEVICE status flush(unsigned channel = 0) const noexcept {
    request earlier;
    run<Level>([](unsigned) { return piece{}; }, 0, {}, channel, flags::none, &earlier);
    const status all_there = earlier.wait<Level>();
    if (all_there != status::done) return all_there;
    const auto drain = [&] {
      impl::kernel::release_fence();  // Orders the stores of direct puts before whatever tells of them.
      const status health = channels_[channel].health();
      return verdict::of(failed(health) ? health : channels_[channel].drain(~impl::kernel::peer_set{0}));
    };
    return impl::kernel::team<Level>::follow(drain).outcome();
  }

  /// The entry's first remote byte, for plain loads and stores. Null if it is relayed, or is no entry.
  [[nodiscard]] UCXX_HOST_DEVICE void* remote_pointer(unsigned entry) const noexcept {
    return entry < entry_count_ ? entries_[entry].remote : nullptr;
  }

  /// For `counter_wait`: the list's timeout, or the loss of any of its peers.
  [[nodiscard]] UCXX_HOST_DEVICE wait_limit limit() const noexcept { return {timeout_, losses_}; }

  /// The same for that entry's peer alone. A wait with no such entry has no time at all.
  [[nodiscard]] UCXX_HOST_DEVICE wait_limit limit(unsigned entry) const noexcept {
    if (entry >= entry_count_) return {0, nullptr};
    return {timeout_, losses_ + 1 + entries_[entry].peer};
  }

  [[nodiscard]] UCXX_HOST_DEVICE unsigned size() const noexcept { return entry_count_; }
  [[nodiscard]] UCXX_HOST_DEVICE unsigned channels() const noexcept { return channel_count_; }

 private:
  friend impl::kernel::list_layout;
  using piece = impl::kernel::piece;
  using verdict = impl::kernel::verdict;

  UCXX_HOST_DEVICE static status settle(status outcome, request* tracker) noexcept {
    if (tracker != nullptr) tracker->status_ = outcome;
    return outcome;
  }

  template <level Level, impl::callable<unsigned> Pieces>
  UCXX_HOST_DEVICE status run(Pieces pieces, unsigned count, const impl::kernel::signal& counter,
                              unsigned channel, flags how, request* tracker) const noexcept {
    using team = impl::kernel::team<Level>;
    const impl::kernel::position place = impl::kernel::here();
    if (entries_ == nullptr) return settle(status::invalid_list, tracker);
    if (channel >= channel_count_) return settle(status::invalid_channel, tracker);
    if (Level == level::grid && place.blocks > max_blocks_) return settle(status::too_many_blocks, tracker);

    impl::kernel::call<Pieces> work{entries_, entry_count_, pieces, count, counter, how == flags::no_delay};
    team::meet();  // Any of them may have written the source, or the arrays of put_some.
    const status validity = work.check();
    if (validity == status::done) work.copy_direct(impl::kernel::share_at<Level>(place));
    team::meet();  // Hands their stores to the leader, and frees the source.
    if (failed(validity) || (Level != level::grid && !work.needs_finish())) return settle(validity, tracker);

    impl::kernel::channel& through = channels_[channel];
    const verdict result = team::follow([&] {
      if constexpr (Level == level::grid) {
        return through.arrive(place, work.fingerprint(), [&] { work.finish(through); });
      } else {
        return work.finish(through);
      }
    });
    if (tracker != nullptr) {
      tracker->channel_ = &through;
      tracker->grid_calls_ = Level == level::grid ? result.number() : 0;
      tracker->tickets_ = Level == level::grid ? 0 : result.number();
      tracker->peers_ = work.needs_finish() ? work.peers : 0;
    }
    return settle(result.outcome(), tracker);
  }

  const impl::kernel::entry* entries_ = nullptr;
  impl::kernel::channel* channels_ = nullptr;
  const std::uint64_t* losses_ = nullptr;  ///< In host memory: a status for any peer, then one for each.
  std::int64_t timeout_ = 0;
  unsigned entry_count_ = 0;
  unsigned channel_count_ = 0;
  unsigned max_blocks_ = 0;
};

static_assert(std::is_trivially_copyable_v<list_view> && sizeof(list_view) == 48);

}  // namespace ucxx::inline v1::device
