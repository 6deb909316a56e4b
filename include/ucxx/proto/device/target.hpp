// The side that owns a region of device memory: it carries out the accesses that come as frames.
#pragma once

#include <algorithm>
#include <vector>

#include <ucxx/proto/core/staging.hpp>
#include <ucxx/proto/device/transfer.hpp>
#include <ucxx/proto/rma/region_table.hpp>
#include <ucxx/proto/rma/target.hpp>

namespace ucxx::impl {

/// It sees every access first, and passes on those to host memory. The puts of one poll are gathered into
/// long copies and confirmed together, before any other access takes effect or is answered.
class device_rma_target {
 public:
  explicit device_rma_target(device_context& shared)
      : shared_(shared), engine_(shared.worker), host_(engine_.install<rma_target>()) {}

  /// As rma_target::expose. It sets up what accesses need now, as they may come while a kernel waits for
  /// them.
  std::uint64_t expose(mutable_bytes memory, const device_allocation& within) {
    if (!memory.empty()) {
      shared_.copier().open_queues(within.device);
      if (area_ == nullptr) area_ = shared_.copier().pin(within.device, area_size);
      shared_.pinned.reserve(shared_.copier(), within.device);
    }
    return regions_.add(memory, {{}, within});
  }

  /// Afterwards no copy of this worker's touches the region.
  void withdraw(std::uint64_t base) noexcept {
    const region& gone = *regions_.find(base, 0);
    if (engine_.devices != nullptr && engine_.is_in_own_process() && gone.size != 0) {
      settle();
      attempt([&] { shared_.copier().drain(gone.within.device, copy_queue::from_device); });
    }
    regions_.remove(base);
  }

  [[nodiscard]] bool has_unconfirmed() const noexcept { return !unconfirmed_.empty(); }

  /// Waits for the gathered puts to land, which takes no longer than `area_size` does on the bus.
  void settle() noexcept {
    if (unconfirmed_.empty()) return;
    start_run();
    failed_ = !attempt([&] { shared_.copier().drain(device_, copy_queue::to_device); }) || failed_;
    for (const store& each : unconfirmed_) {
      failed_ ? host_.refuse(*each.from, each.endpoint, 0) : host_.confirm(*each.from, each.endpoint);
      if (failed_) each.from->has_failed_put = true;
    }
    unconfirmed_.clear();
    filled_ = started_ = 0;
    failed_ = false;
  }

  void on_put(peer& from, wire::reader whole) {
    wire::reader body = whole;
    const auto header = body.take<wire::put_header>();
    const const_bytes bytes = body.rest();
    const region* found = bytes.empty() ? nullptr : regions_.find(header.address, bytes.size());
    if (found == nullptr) return host_target().on_put(from, whole);
    wire::require(bytes.size() <= area_size, "a put is longer than any frame");
    std::byte* target = found->at(header.address);
    if (found->within.device != device_ || bytes.size() > area_size - filled_) settle();
    // Allocations can lie side by side, but no copy may span two.
    if (target != run_ + (filled_ - started_) || found->start != run_region_) start_run();
    run_region_ = found->start;
    unconfirmed_.push_back({&from, header.endpoint});
    if (filled_ == started_) run_ = target;
    device_ = found->within.device;
    copy_bytes(area_ + filled_, bytes.data(), bytes.size());
    filled_ += bytes.size();
    if (filled_ - started_ >= pinned_pool::chunk_size) start_run();
  }

  /// `reply` leads to `send_reply`.
  void on_get(peer& from, wire::reader whole, advance_function reply) {
    const auto header = wire::reader(whole).take<wire::get_header>();
    const region* found =
        header.request != 0 && header.size != 0 ? regions_.find(header.address, header.size) : nullptr;
    if (found == nullptr) return host_target().on_get(from, whole);
    settle();
    operation& op = engine_.ops.create_internal(from, reply);
    try {
      engine_.ops.extras_of(op);
      attach_transfer(shared_, op, found->at(header.address), found->within);
    } catch (...) {
      engine_.ops.end(op);
      throw;
    }
    rma_target::begin_reply(engine_, op, header);
  }

  step send_reply(operation& op) {
    // The region may be released while the reply waits for room.
    if (regions_.find(op.word, op.size) != nullptr) {
      const step outcome =
          send_pieces(engine_, op, {op.endpoint->remote.segment_size()},
                      [&](const_bytes data) { return rma_target::send_piece(engine_, op, data); });
      if (outcome != step::finished) return outcome;
    }
    if (op.offset == op.size) return step::finished;
    if (!rma_target::send_fault(engine_, op)) return step::blocked;
    if (op.status != success) warn(failure, operations::error_of(op).message().c_str());
    return step::finished;
  }

  /// The word makes a trip to the host, so this is atomic only among the accesses that come as frames.
  void on_atomic(peer& from, wire::reader whole) {
    wire::reader body = whole;
    const auto header = body.take<wire::atomic_header>();
    const region* found = regions_.find(header.address, header.width);
    if (found == nullptr) return host_target().on_atomic(from, whole);
    const atomic_request request = read_atomic(header, body);
    settle();
    // It may be that put's signal, which no frame tells apart from another atomic.
    if (impl::replace(from.has_failed_put, false)) return host_.refuse(from, header.endpoint, header.request);
    std::uint64_t old = 0;
    const auto move = [&](copy_queue queue, void* to, const void* source) {
      shared_.copier().copy(found->within.device, queue, to, source, header.width);
      shared_.copier().drain(found->within.device, queue);
    };
    const bool done = attempt([&] {
      move(copy_queue::from_device, area_, found->at(header.address));
      old = apply_atomic(area_, request);
      // A mere look at the word must not undo what a kernel has written meanwhile.
      if (std::memcmp(area_, &old, header.width) != 0)
        move(copy_queue::to_device, found->at(header.address), area_);
    });
    done ? host_.answer_atomic(from, header, old) : host_.refuse(from, header.endpoint, header.request);
  }

 private:
  struct region : exposed_range {
    device_allocation within;
  };

  struct store {
    peer* from;
    std::uint64_t endpoint;
  };

  static constexpr const char* failure = "a peer's access to device memory failed";
  static constexpr std::uint64_t spacing = 4096;
  static constexpr std::size_t area_size = std::size_t{4} << 20;

  /// For an access outside our regions, which it also refuses if it lies in none. Its answers must not
  /// overtake ours.
  rma_target& host_target() noexcept {
    settle();
    return host_;
  }

  void start_run() noexcept {
    const std::size_t first = impl::replace(started_, filled_);
    if (first == filled_) return;
    engine_.counters.device_bytes_staged += filled_ - first;
    const auto copy = [&] {
      shared_.copier().copy(device_, copy_queue::to_device, run_, area_ + first, filled_ - first);
    };
    failed_ = !attempt(copy) || failed_;
  }

  /// No request here would hear of a failure, and the peer is told only that its access was refused.
  template <std::invocable Action>
  static bool attempt(Action action) noexcept {
    try {
      action();
      return true;
    } catch (const std::exception& error) {
      warn(failure, error.what());
      return false;
    }
  }

  device_context& shared_;
  engine& engine_;
  rma_target& host_;
  region_table<region> regions_{first_device_base, UINT64_MAX - 2 * spacing, spacing};

  // The gathered puts. The bytes of the area from `started_` to `filled_` belong at `run_`.
  std::byte* area_ = nullptr;
  std::byte* run_ = nullptr;
  std::uint64_t run_region_ = 0;
  std::size_t started_ = 0;
  std::size_t filled_ = 0;
  int device_ = 0;
  bool failed_ = false;
  std::vector<store> unconfirmed_;
};

}  // namespace ucxx::impl
