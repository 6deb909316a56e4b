// The bootstrap of ranks forked from one process: they meet in memory that they all inherit.
#pragma once

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <new>
#include <span>
#include <vector>

#include <ucxx/base/concepts.hpp>
#include <ucxx/base/descriptor.hpp>
#include <ucxx/base/error.hpp>
#include <ucxx/base/inlining.hpp>
#include <ucxx/base/mapping.hpp>
#include <ucxx/base/text.hpp>
#include <ucxx/bootstrap/options.hpp>
#include <ucxx/bootstrap/roll_call.hpp>

namespace ucxx::impl {

/// Value-initialized objects that stay shared with the processes forked later.
template <class T>
  requires needs_no_destructor<T>
class inherited {
 public:
  explicit inherited(std::size_t count = 1)
      : memory_(count * sizeof(T)), items_(new(memory_.data()) T[count]()) {}

  UCXX_TRIVIAL T* operator->() const noexcept { return items_; }
  UCXX_TRIVIAL T& operator[](std::size_t index) const noexcept { return items_[index]; }

 private:
  mapping memory_;
  T* items_;
};

/// Made before the ranks are forked. It holds one descriptor, however many they are.
class meeting {
 public:
  explicit meeting(int ranks, duration timeout = forever)
      : ranks_(static_cast<std::size_t>(ranks)),
        timeout_(timeout),
        sizes_(ranks_),
        arrivals_(ranks_),
        blobs_(::memfd_create("ucxx-allgather", MFD_CLOEXEC), "memfd_create") {}

  [[nodiscard]] int size() const noexcept { return static_cast<int>(ranks_); }

  /// Sizes are read between the barriers and blobs after the second, so the next round overwrites neither
  /// while a rank still needs it.
  std::vector<std::vector<std::byte>> allgather(std::size_t rank, std::span<const std::byte> mine) {
    sizes_[rank] = mine.size();
    barrier(rank);
    std::vector<std::vector<std::byte>> all(ranks_);
    std::size_t offset = 0;
    for (std::size_t i = 0; i < ranks_; ++i) {
      if (i == rank) transfer(::pwrite, "pwrite", mine.data(), mine.size(), offset);
      std::vector<std::byte>(sizes_[i]).swap(all[i]);
      offset += sizes_[i];
    }
    barrier(rank);
    offset = 0;
    for (std::size_t i = 0; i < ranks_; ++i) {
      std::vector<std::byte>& blob = all[i];
      transfer(::pread, "pread", blob.data(), blob.size(), offset);
      offset += blob.size();
    }
    return all;
  }

  /// For the one process that watches the ranks: no barrier that is still open can complete now.
  void note_exit(int rank) noexcept {
    if (gate_->state.load(std::memory_order_relaxed) & broken) return;  // Only this process sets the bit.
    gate_->absent_rank = rank;
    gate_->state.fetch_or(broken, std::memory_order_release);  // Publishes absent_rank to the waiters.
    futex(FUTEX_WAKE, INT_MAX);
  }

 private:
  static constexpr std::uint32_t broken = 1;
  static constexpr std::uint32_t expired = 2;
  static constexpr std::uint32_t one_round = 4;

  struct gate {
    std::atomic<std::uint32_t> state;  ///< Barriers completed, in steps of one_round, and the two bits.
    std::atomic<std::uint32_t> arrived;
    int absent_rank;
  };

  void barrier(std::size_t rank) {
    // Acquire, here and below: sees what the ranks wrote before they arrived, and absent_rank.
    const std::uint32_t before = gate_->state.load(std::memory_order_acquire);
    if (before & (broken | expired)) raise_absent(before);
    arrivals_[rank].fetch_add(1, std::memory_order_relaxed);  // Only the text of an error depends on it.
    // The last to arrive collects every rank's writes here, and hands them on with its release of state.
    if (gate_->arrived.fetch_add(1, std::memory_order_acq_rel) + 1 == ranks_) {
      gate_->arrived.store(0, std::memory_order_relaxed);  // The release below publishes it.
      gate_->state.fetch_add(one_round, std::memory_order_release);
      futex(FUTEX_WAKE, INT_MAX);
      return;
    }
    std::uint32_t now = 0;
    const time_point deadline = after(timeout_);
    while ((now = gate_->state.load(std::memory_order_acquire)) == before) sleep_or_expire(before, deadline);
    // A rank that exits after this barrier has completed breaks only the next one.
    if (now / one_round == before / one_round) raise_absent(now);
  }

  void sleep_or_expire(std::uint32_t state, time_point deadline) const noexcept {
    if (const duration left = deadline - clock::now(); left > duration::zero()) {
      const timespec longest = as_timespec(left);
      futex(FUTEX_WAIT, state, &longest);
    } else if (gate_->state.compare_exchange_strong(state, state | expired, std::memory_order_relaxed)) {
      futex(FUTEX_WAKE, INT_MAX);  // Relaxed, as the bit publishes nothing.
    }
  }

  void futex(int operation, std::uint32_t value, const timespec* longest = nullptr) const noexcept {
    ::syscall(SYS_futex, &gate_->state, operation, value, longest, nullptr, 0);
  }

  template <class Byte, callable<int, Byte*, std::size_t, off_t> Call>
  void transfer(Call call, const char* name, Byte* data, std::size_t size, std::size_t offset) const {
    for (std::size_t done = 0; done < size;) {
      const ssize_t count = call(blobs_.get(), data + done, size - done, static_cast<off_t>(offset + done));
      if (count > 0)
        done += static_cast<std::size_t>(count);
      else if (count == 0 || errno != EINTR)
        raise_errno(name);
    }
  }

  [[noreturn, gnu::cold]] void raise_absent(std::uint32_t state) const {
    if (!(state & expired))
      raise(errc::peer_lost, text("rank %d exited without joining this allgather", gate_->absent_rank));
    vector<int> missing;
    for (std::size_t rank = 0; rank < ranks_; ++rank) {
      // Relaxed: only the text of an error depends on it.
      if (arrivals_[rank].load(std::memory_order_relaxed) <= state / one_round)
        missing.push_back(static_cast<int>(rank));
    }
    raise(errc::timed_out, name_missing(missing, size()));
  }

  std::size_t ranks_;
  duration timeout_;
  inherited<gate> gate_;
  inherited<std::size_t> sizes_;
  inherited<std::atomic<std::uint32_t>> arrivals_;  ///< How many barriers each rank has entered.
  descriptor blobs_;
};

}  // namespace ucxx::impl

namespace ucxx::inline v1 {

/// What spawn hands to each rank. One thread uses it at a time.
class forked_bootstrap {
 public:
  forked_bootstrap(impl::meeting& meeting, int rank) noexcept : meeting_(&meeting), rank_(rank) {}

  [[nodiscard]] int rank() const noexcept { return rank_; }
  [[nodiscard]] int size() const noexcept { return meeting_->size(); }

  /// Sleeps until every rank has called it. Throws errc::peer_lost if one has exited instead, and
  /// errc::timed_out if one is later than the timeout allows.
  std::vector<std::vector<std::byte>> allgather(std::span<const std::byte> mine) {
    return meeting_->allgather(static_cast<std::size_t>(rank_), mine);
  }

 private:
  impl::meeting* meeting_;
  int rank_;
};

}  // namespace ucxx::inline v1
