// The host's end of one channel: it takes a kernel's descriptors in order and makes ordinary RMA calls.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <system_error>
#include <vector>

#include <ucxx/device/channel.hpp>
#include <ucxx/endpoint.hpp>

namespace ucxx::impl::kernel {

/// It sends no short messages, so it need not know the stack.
using any_endpoint = basic_endpoint<>;

inline any_endpoint open_channel(engine& worker, peer& to, std::size_t number) {
  const connect_options chosen{.paired = false, .channel = static_cast<std::uint8_t>(number)};
  return any_endpoint({worker, worker.use<endpoint_service>().adopt(to, chosen)});
}

/// Makes a put from one kind of local memory.
using carrier = request (*)(const remote_region& to, std::size_t offset, const_bytes source);

/// Where an entry's bytes go. The indexes are into its list's distinct peers and keys.
struct destination {
  std::size_t peer = 0;
  std::size_t key = 0;
  std::size_t offset = 0;
  carrier put = nullptr;
};

inline status status_of(std::error_code error) noexcept {
  if (error == errc::peer_lost || error == errc::unreachable) return status::peer_lost;
  if (error == errc::invalid_key) return status::invalid_key;
  return error == errc::closed ? status::closed : status::host_error;
}

/// It works in batches, each ended by a flush. An increment starts a new batch, so it is made only when the
/// data before it has arrived, at whichever peer, and never if that failed.
class relay {
 public:
  static constexpr std::size_t max_batch = 128;

  relay(const channel& layout, std::span<const destination> destinations, std::size_t keys)
      : queue_(layout.queue, layout.depth),
        report_(layout.relay),
        faults_(layout.faults),
        destinations_(destinations),
        links_(layout.peers),
        regions_(keys) {
    stores_.reserve(max_batch);
    requests_.reserve(max_batch + links_.size());
  }

  /// Opens the way to a destination through this channel's own endpoint.
  void attach(engine& worker, peer& owner, const destination& where, const_bytes key, std::size_t number) {
    std::optional<any_endpoint>& endpoint = links_[where.peer].endpoint;
    if (!endpoint) endpoint = open_channel(worker, owner, number);
    if (!regions_[where.key]) regions_[where.key] = endpoint->attach(key);
  }

  /// Returns whether anything happened. It never waits.
  bool advance() noexcept {
    bool moved = false;
    if (is_between_batches() && peek() != nullptr) {
      start_batch();
      moved = true;
    }
    return (!is_between_batches() && end_batch()) || moved;
  }

  [[nodiscard]] bool is_idle() const noexcept { return is_between_batches() && peek() == nullptr; }

  [[nodiscard]] word completed() const noexcept { return completed_; }

  /// The first failure since the previous call, or the reason why the channel has stopped.
  [[nodiscard]] std::error_code take_error() noexcept {
    if (unreported_) return impl::replace(unreported_, {});
    // Acquire: pairs with `break_off` and `stop`, so that the posts before either are seen.
    const auto reason = static_cast<status>(load_acquire<scope::system>(&report_->stopped));
    if (reason == status::done) return {};
    if (reason == status::invalid_argument) return errc::invalid_argument;
    return reason == status::closed ? errc::closed : errc::timed_out;
  }

  /// Fails the peers that hold up the batch, for which each request would otherwise linger in its turn.
  void give_up(engine& worker) noexcept {
    for (const posted& each : requests_) {
      if (!each.pending.ended())
        worker.give_up(request_access::operation_of(each.pending),
                       "it left a kernel's puts unfinished for config.linger");
    }
  }

  /// Release: a kernel that finds it stopped sees every ticket that was completed before.
  void stop() noexcept { store_release<scope::system>(&report_->stopped, static_cast<word>(status::closed)); }

 private:
  struct link {
    std::optional<any_endpoint> endpoint;
    std::error_code fault;  ///< Once set, all that depends on the peer is dropped.
    bool in_batch = false;
    word first_ticket = 0;  ///< Its first in this batch.
  };

  struct store {
    std::size_t key;
    std::size_t start;
    std::size_t end;
  };

  struct posted {
    request pending;
    std::size_t peer;
  };

  [[nodiscard]] bool is_between_batches() const noexcept { return next_ == completed_; }

  [[nodiscard]] const descriptor* peek() const noexcept {
    const descriptor& slot = queue_[next_ & (queue_.size() - 1)];
    // Acquires the rest of the slot, and the source's bytes, from the thread that posted it.
    return load_acquire<scope::system>(&slot.turn) == next_ + 1 ? &slot : nullptr;
  }

  void start_batch() noexcept {
    while (const descriptor* work = peek()) {
      if (next_ - completed_ == max_batch || !may_join(*work)) break;
      if (!is_dropped(*work)) issue(*work);
      ++next_;
      if (work->ends_batch) break;
    }
    for (std::size_t peer = 0; peer < links_.size(); ++peer) {
      if (impl::replace(links_[peer].in_batch, false))
        requests_.push_back({links_[peer].endpoint->flush(), peer});
    }
  }

  [[nodiscard]] store store_of(const descriptor& work) const noexcept {
    const destination& where = destinations_[work.entry];
    const std::size_t start = where.offset + work.offset;
    return {where.key, start, start + (work.source != nullptr ? work.amount : sizeof(word))};
  }

  /// Increments of one counter need no order among themselves, so they alone share a batch.
  [[nodiscard]] bool may_join(const descriptor& work) const noexcept {
    if (work.source != nullptr || stores_.empty()) return true;
    const store wanted = store_of(work);
    return !has_puts_ && stores_.front().key == wanted.key && stores_.front().start == wanted.start;
  }

  bool is_dropped(const descriptor& work) noexcept {
    if ((failed_peers_ & work.depends_on) == 0) return false;
    for (std::size_t peer = 0; peer < links_.size() && !unreported_; ++peer) {
      if ((only(peer) & work.depends_on) != 0) unreported_ = links_[peer].fault;
    }
    return true;
  }

  void issue(const descriptor& work) noexcept {
    const destination& where = destinations_[work.entry];
    const remote_region& region = *regions_[where.key];
    const store wanted = store_of(work);
    link& through = links_[where.peer];
    if (!impl::replace(through.in_batch, true)) through.first_ticket = next_;
    if (work.source == nullptr) {
      requests_.push_back({region.add(wanted.start, work.amount), where.peer});
    } else {
      // A fence can cost a round trip, so only a put over this batch's own bytes gets one.
      if (overlaps_batch(wanted)) through.endpoint->fence();
      requests_.push_back({where.put(region, wanted.start, {work.source, work.amount}), where.peer});
      has_puts_ = true;
    }
    stores_.push_back(wanted);
  }

  [[nodiscard]] bool overlaps_batch(const store& wanted) const noexcept {
    for (const store& each : stores_) {
      if (each.key == wanted.key && each.start < wanted.end && wanted.start < each.end) return true;
    }
    return false;
  }

  bool end_batch() noexcept {
    for (; !requests_.empty(); requests_.pop_back()) {
      const posted& last = requests_.back();
      if (!last.pending.ended()) return false;
      if (const std::error_code error = last.pending.error()) note_fault(last.peer, error);
    }
    stores_.clear();
    has_puts_ = false;
    completed_ = next_;
    // For the kernel: the faults are written, and the slots and the sources have been read.
    store_release<scope::system>(&report_->completed, completed_);
    return true;
  }

  /// A flush does not say which access failed, so all of the peer's in the batch count as failed.
  void note_fault(std::size_t peer, std::error_code error) noexcept {
    link& through = links_[peer];
    if (through.fault) return;
    through.fault = error;
    if (!unreported_) unreported_ = error;
    failed_peers_ |= only(peer);
    // Release: a kernel that sees `faulted` finds the peer's fault.
    store_release<scope::system>(&faults_[peer], verdict::of(status_of(error), through.first_ticket).bits);
    store_release<scope::system>(&report_->faulted, 1);
  }

  std::span<const descriptor> queue_;
  report* report_;
  word* faults_;
  std::span<const destination> destinations_;
  std::vector<link> links_;
  std::vector<std::optional<remote_region>> regions_;

  word completed_ = 0;  ///< The batch is the tickets from this one up to `next_`.
  word next_ = 0;
  std::vector<store> stores_;
  std::vector<posted> requests_;
  bool has_puts_ = false;

  peer_set failed_peers_ = 0;
  std::error_code unreported_;
};

}  // namespace ucxx::impl::kernel
