// The record of each peer that a worker knows, from its first mention until it is lost and forgotten.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include <ucxx/base/pointer_map.hpp>
#include <ucxx/base/random.hpp>
#include <ucxx/base/replace.hpp>
#include <ucxx/proto/core/peer.hpp>
#include <ucxx/proto/wire.hpp>

namespace ucxx::impl {

/// The first failure that a worker's flush would have heard of from endpoints that are gone.
struct orphan_fault {
  errc code = success;
  worker_id remote{};  ///< 0 if that is not known.

  void note(errc fault, worker_id of) noexcept {
    if (code == success && fault != success) *this = {fault, of};
  }
};

class peer_records {
 public:
  pointer_map<peer> known;
  list<loss_entry> failing;  ///< The peers that have failed and are not yet buried, and then the doomed.
  orphan_fault forgotten;

  [[nodiscard]] peer* find(worker_id id) const noexcept { return known.find(static_cast<std::uint64_t>(id)); }

  /// For a failure that no request will report. If the endpoint is gone, the worker's flush hears of it.
  [[gnu::cold, gnu::noinline]] void leave_for_flush(std::uint64_t endpoint_key, errc fault) noexcept {
    if (fault == success) return;
    endpoint_state* endpoint = endpoint_key != 0 ? endpoint_with(endpoint_key) : nullptr;
    if (endpoint == nullptr) return forgotten.note(fault, {});
    endpoint->note_fault(fault);
  }

  peer& find_or_add(worker_id id, bool is_stock = false) {
    peer* found = find(id);
    return found != nullptr ? *found : known.emplace(static_cast<std::uint64_t>(id), id, is_stock);
  }

  /// Lets a lost worker start afresh. The handles to the old record stay failed.
  peer& readmit(worker_id id) {
    if (peer* old = find(id); old != nullptr && old->is_lost()) {
      const auto key = random_value<std::uint64_t>();
      known.rekey(impl::replace(old->loss.key, key), key);
    }
    return find_or_add(id);
  }

  /// For a call to a listener, which is the present one from now on. Returns its number.
  std::uint64_t begin_call() noexcept { return ++latest_call_; }

  [[nodiscard]] bool was_linked_during_call(const peer& record) const noexcept {
    return record.latest_call.when_linked == latest_call_;
  }
  [[nodiscard]] bool was_lost_before_call(const peer& record) const noexcept {
    return record.is_lost() && record.latest_call.when_lost != latest_call_;
  }

  /// A record of that worker which has got a link during the present call, and is lost. Null if there is
  /// none.
  [[nodiscard]] peer* linked_and_lost(worker_id id) noexcept {
    for (list<loss_entry>* lost : {&graveyard_, &failing}) {
      for (loss_entry& each : *lost) {
        if (each.owner.id == id && was_linked_during_call(each.owner)) return &each.owner;
      }
    }
    return nullptr;
  }

  /// What it had sent is still delivered. Then it fails.
  [[gnu::cold, gnu::noinline]] void doom(peer& lost, std::string_view reason) noexcept {
    if (lost.is_lost()) return;
    lost.doomed = true;
    failing.push_back(lost.loss);
    note_loss(lost, reason, {});
  }

  /// Nothing more is taken from it or sent to it. The next poll ends its operations.
  [[gnu::cold, gnu::noinline]] void fail(peer& lost, std::string_view reason, std::string_view detail = {},
                                         errc status = errc::peer_lost) noexcept {
    if (lost.failure != success) return;
    if (!lost.doomed) note_loss(lost, reason, detail);
    lost.failure = status;
    lost.intercepted = true;
    lost.refresh_short_limits();
    lost.loss.unlink();
    failing.push_front(lost.loss);
  }

  /// For the exception being handled, which arose from this peer's traffic.
  [[gnu::cold, gnu::noinline]] void fail_for_exception(peer& lost) noexcept {
    try {
      throw;
    } catch (const wire::violation& fault) {
      fail(lost, "it broke the protocol: ", fault.what());
    } catch (const std::exception& error) {
      fail(lost, "this worker could not take its traffic: ", error.what(), errc::out_of_resources);
    }
  }

  /// The next peer that has failed, now counted as buried; or null.
  peer* take_failed() noexcept {
    if (failing.empty() || failing.front().owner.failure == success) return nullptr;
    loss_entry& next = failing.pop_front();
    graveyard_.push_back(next);
    ++graves_;
    visits_due_ += 2;
    next.owner.buried = true;
    return &next.owner;
  }

  /// Frees the oldest of the buried that nothing uses, so that a server outlasts any number of clients. It
  /// looks at two for each burial since the previous call.
  void forget_buried() noexcept {
    for (std::size_t visits = impl::replace(visits_due_, 0); visits != 0 && graves_ > remembered; --visits) {
      peer& oldest = graveyard_.pop_front().owner;
      if (oldest.is_in_use()) {
        graveyard_.push_back(oldest.loss);
        continue;
      }
      for (const endpoint_state& each : oldest.endpoints) forgotten.note(each.fault, oldest.id);
      --graves_;
      known.erase(oldest.loss.key);
    }
  }

 protected:
  void note_link(peer& linked) const noexcept { linked.latest_call.when_linked = latest_call_; }

  /// For one that has failed, and has got another link since.
  void bury_again(peer& lost) noexcept {
    if (impl::replace(lost.buried, false)) --graves_;
    lost.loss.unlink();
    failing.push_front(lost.loss);
  }

 private:
  /// This many lost peers are kept for `reply_to` and for the texts of errors.
  static constexpr std::size_t remembered = 256;

  endpoint_state* endpoint_with(std::uint64_t key) noexcept {
    for (peer& each : known) {
      if (endpoint_state* found = each.endpoints.find(key - each.key())) return found;
    }
    return nullptr;
  }

  void note_loss(peer& lost, std::string_view reason, std::string_view detail) const noexcept {
    lost.latest_call.when_lost = latest_call_;
    try {
      lost.reason.assign(reason).append(detail);
    } catch (const std::bad_alloc&) {
      lost.reason.clear();  // The error code alone must do.
    }
  }

  std::uint64_t latest_call_ = random_value<std::uint64_t>();
  list<loss_entry> graveyard_;
  std::size_t graves_ = 0;
  std::size_t visits_due_ = 0;
};

}  // namespace ucxx::impl
