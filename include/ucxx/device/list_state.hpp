// A memory list on the host: checking its entries, choosing their routes, and running its relays.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include <ucxx/base/text.hpp>
#include <ucxx/device/list_layout.hpp>
#include <ucxx/device/relay.hpp>
#include <ucxx/device/relay_service.hpp>

namespace ucxx::impl::kernel {

inline request put_from_host(const remote_region& to, std::size_t offset, const_bytes source) {
  return to.put(offset, source);
}

class list_state final : public relay_client {
 public:
  list_state(engine& worker, const memory_space& space, std::span<const device::entry> entries,
             const device::list_options& chosen)
      : engine_(worker) {
    check(entries, chosen);
    std::vector<entry> uploaded;
    std::vector<const_bytes> keys;
    for (const device::entry& each : entries) uploaded.push_back(admit(each, space, chosen.direct, keys));

    const bool relays =
        std::ranges::any_of(uploaded, [](const entry& each) { return each.remote == nullptr; });
    std::vector<channel> channels(chosen.channels);
    layout_.share(space, channels, relays ? chosen.queue_depth : 0, owners_.size(), chosen);
    layout_.upload(space, uploaded, channels, chosen);
    for (std::size_t number = 0; relays && number < channels.size(); ++number) {
      relay& added = relays_.emplace_back(channels[number], destinations_, keys.size());
      for (std::size_t index = 0; index < uploaded.size(); ++index) {
        const destination& where = destinations_[index];
        if (uploaded[index].remote == nullptr)
          added.attach(worker, *owners_[where.peer].record, where, keys[where.key], number);
      }
    }
    // A peer that has failed already is not buried a second time.
    for (const owner& each : owners_) {
      if (each.record->failure != success)
        raise(each.record->failure, "a memory list's peer: " + each.record->reason);
    }
    if (relays) pause_.emplace(worker);
    worker.install<relay_service>().add(*this);
  }

  list_state(const list_state&) = delete;
  list_state& operator=(const list_state&) = delete;
  ~list_state() {
    engine_->is_in_own_process() ? drain() : engine_->disown_if_forked();
    // Before the memory goes: freeing that waits for any kernel that still runs.
    stop();
    engine_->use<relay_service>().remove(*this);
  }

  [[nodiscard]] const device::list_view& view() const noexcept { return layout_.view(); }
  [[nodiscard]] std::size_t size() const noexcept { return destinations_.size(); }
  [[nodiscard]] bool is_direct(std::size_t index) const noexcept {
    return regions_[destinations_[index].key].mapped != nullptr;
  }

  void flush(time_point deadline) {
    if (engine_->in_callback) raise(errc::wait_in_callback, "flushing a memory list");
    const char* const what = "a kernel's puts";
    if (!is_drained() && !drive<callbacks::run>(*engine_, [&] { return is_drained(); }, deadline))
      raise(errc::timed_out, what);
    for (relay& each : relays_) {
      if (const std::error_code error = each.take_error()) throw std::system_error(error, what);
    }
  }

  [[nodiscard]] bool has_relays() const noexcept override { return !relays_.empty(); }

  bool advance() noexcept override {
    bool moved = false;
    for (relay& each : relays_) moved = each.advance() || moved;
    return moved;
  }

  void note_loss(const peer& lost) noexcept override {
    for (std::size_t index = 0; index < owners_.size(); ++index) {
      if (owners_[index].record == &lost) layout_.publish_loss(index, status_of(lost.failure));
    }
  }

  void drain() noexcept override {
    const word before = tickets_completed();
    if (is_drained() ||
        drive<callbacks::hold>(*engine_, [&] { return is_drained(); }, after(engine_->linger)))
      return;
    // Peers that have taken anything meanwhile may only have been given too much.
    if (tickets_completed() != before) return;
    for (relay& each : relays_) each.give_up(*engine_);
  }

  void stop() noexcept override {
    for (relay& each : relays_) each.stop();
    for (std::size_t index = 0; index < owners_.size(); ++index) layout_.publish_loss(index, status::closed);
  }

 private:
  struct owner {
    peer* record;
    any_endpoint endpoint;  ///< Keeps the record, and attaches the regions to see whether they are mapped.
  };

  struct attached {
    remote_region region;
    std::byte* mapped;
  };

  static constexpr unsigned max_channels = 256;

  void check(std::span<const device::entry> entries, const device::list_options& chosen) const {
    const auto require = [](bool holds, const char* what) {
      if (!holds) raise(errc::invalid_argument, what);
    };
    if (engine_->closed) raise(errc::closed, "making a memory list");
    require(!entries.empty() && entries.size() <= UINT32_MAX,
            "a memory list needs from 1 to 2^32 - 1 entries");
    require(chosen.channels >= 1 && chosen.channels <= max_channels,
            "a memory list needs from 1 to 256 channels");
    require(std::has_single_bit(chosen.queue_depth), "a memory list's queue_depth must be a power of two");
    require(chosen.timeout > duration::zero(), "a memory list's timeout must be positive");
  }

  [[noreturn]] void reject(errc code, const char* why) const {
    raise(code, text("entry %zu of a memory list %s", destinations_.size(), why));
  }

  /// Names the entry in the error that `step` may throw.
  template <std::invocable Step>
  [[nodiscard]] std::invoke_result_t<Step> with_name(Step step) const {
    try {
      return step();
    } catch (const std::system_error& error) {
      raise_about(text("entry %zu of a memory list", destinations_.size()), error);
    }
  }

  entry admit(const device::entry& given, const memory_space& space, bool direct,
              std::vector<const_bytes>& keys) {
    if (given.key.empty()) reject(errc::invalid_argument, "has no key");
    if (given.length == 0) reject(errc::invalid_argument, "has no length");
    const void* const local = given.counters_only ? nullptr : given.local;
    if (local == nullptr && !given.counters_only) reject(errc::invalid_argument, "has no local buffer");
    const carrier put = local != nullptr ? space.carrier_for(local) : nullptr;
    if (local != nullptr && put == nullptr)
      reject(errc::invalid_argument, "has a local buffer that no kernel can read");

    const region_key key = with_name([&] { return region_key::unpack(given.key); });
    if (given.remote_offset > key.size || given.length > key.size - given.remote_offset)
      reject(errc::out_of_range, "reaches beyond its region");
    if (local != nullptr && space.carrier_for(static_cast<const std::byte*>(local) + given.length - 1) != put)
      reject(errc::out_of_range, "reaches beyond its local buffer");
    const auto misalignment = static_cast<std::uint32_t>((key.base + given.remote_offset) % sizeof(word));
    if (given.counters_only && misalignment != 0)
      reject(errc::misaligned, "has counters that are not aligned");

    const std::size_t peer = index_of(worker_id{key.owner});
    const auto same = [&](const_bytes other) { return std::ranges::equal(other, given.key); };
    const auto place = static_cast<std::size_t>(std::ranges::find_if(keys, same) - keys.begin());
    if (place == keys.size()) {
      keys.push_back(given.key);
      attached& added = regions_.emplace_back(
          attached{with_name([&] { return owners_[peer].endpoint.attach(given.key); }), nullptr});
      if (direct) added.mapped = space.map(added.region);
    }
    std::byte* const mapped = regions_[place].mapped;
    if (mapped == nullptr && put != nullptr && put != put_from_host) {
      if (engine_->devices == nullptr) reject(errc::no_device_transport, "is relayed from device memory");
      engine_->devices->prepare_to_send(local, owners_.size());
    }
    destinations_.push_back({peer, place, given.remote_offset, put});
    return {static_cast<const std::byte*>(local), mapped != nullptr ? mapped + given.remote_offset : nullptr,
            given.length, static_cast<std::uint32_t>(peer), misalignment};
  }

  std::size_t index_of(worker_id id) {
    peer* const record = engine_->peers.find(id);
    if (record == nullptr)
      reject(errc::unreachable, "has the key of a worker to which this one has no endpoint");
    for (std::size_t index = 0; index < owners_.size(); ++index) {
      if (owners_[index].record == record) return index;
    }
    owners_.push_back({record, open_channel(*engine_, *record, 0)});
    return owners_.size() - 1;
  }

  [[nodiscard]] word tickets_completed() const noexcept {
    word sum = 0;
    for (const relay& each : relays_) sum += each.completed();
    return sum;
  }

  /// Relays what it can, and says whether nothing is left that could be.
  bool is_drained() noexcept {
    if (engine_->closed) return true;
    advance();
    return std::ranges::all_of(relays_, &relay::is_idle);
  }

  engine_ref engine_;
  std::optional<unmapping_pause> pause_;
  std::vector<owner> owners_;
  std::vector<attached> regions_;
  list_layout layout_;
  std::vector<destination> destinations_;
  std::vector<relay> relays_;
};

}  // namespace ucxx::impl::kernel
