// The bootstrap of the ranks of an MPI communicator. Link with the MPI library.
#pragma once

#include <mpi.h>
#include <sched.h>
#include <unistd.h>

#include <climits>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include <ucxx/base/array.hpp>
#include <ucxx/bootstrap/concepts.hpp>
#include <ucxx/bootstrap/options.hpp>
#include <ucxx/bootstrap/roll_call.hpp>

namespace ucxx::impl::mpi {

/// MPI returns an error only if the communicator's handler lets it.
inline void check(int status, const char* call) {
  if (status == MPI_SUCCESS) return;
  array<char, MPI_MAX_ERROR_STRING> explanation{};
  int length = 0;
  MPI_Error_string(status, explanation.data(), &length);
  raise(errc::peer_lost, text("%s: %s", call, explanation.data()));
}

/// MPI has no wait with a deadline. Returns whether `done` came first.
template <std::predicate Done>
bool poll_until(Done done, time_point deadline) {
  const time_point sleep_from = after(std::chrono::milliseconds{10});
  while (!done()) {
    const time_point now = clock::now();
    if (now >= deadline) return false;
    now < sleep_from ? ::sched_yield() : ::usleep(200);
  }
  return true;
}

/// A collective cannot say who is absent from it. So a rank that times out tells every other that it is
/// there, those who hear that do the same, and whoever stays silent is missing. Nothing is sent before a
/// timeout.
class roll_call {
 public:
  roll_call(MPI_Comm communicator, int rank, int size)
      : communicator_(communicator), rank_(rank), size_(size) {
    int* highest = nullptr;
    int found = 0;
    check(MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, static_cast<void*>(&highest), &found),
          "MPI_Comm_get_attr");
    if (found != 0) tag_ = *highest;
  }

  [[nodiscard]] bool has_begun() const { return caller(MPI_ANY_SOURCE) >= 0; }

  [[nodiscard]] vector<int> missing() const {
    vector<int> silent;
    for (int other = 0; other < size_; ++other) {
      if (other == rank_) continue;
      silent.push_back(other);
      MPI_Request sent = MPI_REQUEST_NULL;
      // A dead rank may fail the send, and is then named like any other.
      if (MPI_Isend(answer.data(), answer_size, MPI_BYTE, other, tag_, communicator_, &sent) == MPI_SUCCESS)
        MPI_Request_free(&sent);
    }
    poll_until([&] { return strike_off_answers(silent); }, after(roll_call_time));
    return silent;
  }

 private:
  /// Its odd size tells it from a message of the application's that has the same tag.
  static constexpr array<char, 43> answer{"ucxx: a rank is missing from the bootstrap"};
  static constexpr int answer_size = sizeof answer;

  /// The rank whose answer waits to be received, or -1.
  [[nodiscard]] int caller(int source) const {
    MPI_Status status{};
    int found = 0;
    int size = 0;
    if (MPI_Iprobe(source, tag_, communicator_, &found, &status) != MPI_SUCCESS || found == 0) return -1;
    MPI_Get_count(&status, MPI_BYTE, &size);
    return size == answer_size ? status.MPI_SOURCE : -1;
  }

  bool strike_off_answers(vector<int>& silent) const {
    vector<int> still;
    for (const int other : silent) {
      array<char, answer_size> heard{};
      if (caller(other) == other)
        MPI_Recv(heard.data(), answer_size, MPI_BYTE, other, tag_, communicator_, MPI_STATUS_IGNORE);
      else
        still.push_back(other);
    }
    silent = std::move(still);
    return silent.empty();
  }

  MPI_Comm communicator_;
  int rank_;
  int size_;
  int tag_ = 32767;  ///< The highest there is. Every MPI has this one.
};

}  // namespace ucxx::impl::mpi

namespace ucxx::inline v1 {

/// Use it between MPI_Init and MPI_Finalize, on a thread that may call MPI, and while the communicator lasts.
class mpi_bootstrap {
 public:
  /// Sends nothing. Throws errc::invalid_argument.
  explicit mpi_bootstrap(MPI_Comm communicator = MPI_COMM_WORLD, const bootstrap_options& chosen = {})
      : communicator_(communicator), timeout_(impl::timeout_of(chosen)) {
    int started = 0;
    int ended = 0;
    MPI_Initialized(&started);
    MPI_Finalized(&ended);
    if (started == 0 || ended != 0)
      impl::raise(errc::invalid_argument, "mpi_bootstrap belongs between MPI_Init and MPI_Finalize");
    if (communicator == MPI_COMM_NULL)
      impl::raise(errc::invalid_argument, "mpi_bootstrap was given MPI_COMM_NULL");
    int two_groups = 0;
    impl::mpi::check(MPI_Comm_test_inter(communicator, &two_groups), "MPI_Comm_test_inter");
    if (two_groups != 0) {
      impl::raise(
          errc::invalid_argument,
          "an intercommunicator has two ranks 0: give mpi_bootstrap the result of MPI_Intercomm_merge");
    }
    impl::mpi::check(MPI_Comm_rank(communicator, &rank_), "MPI_Comm_rank");
    impl::mpi::check(MPI_Comm_size(communicator, &size_), "MPI_Comm_size");
  }

  [[nodiscard]] int rank() const noexcept { return rank_; }
  [[nodiscard]] int size() const noexcept { return size_; }

  /// A collective on the communicator. Throws errc::timed_out with the missing ranks. MPI cannot cancel a
  /// collective, so after that the communicator is fit only for MPI_Abort.
  std::vector<std::vector<std::byte>> allgather(std::span<const std::byte> mine) {
    if (spent_) impl::raise_spent_bootstrap();
    const impl::time_point deadline = impl::after(timeout_);
    const auto ranks = static_cast<std::size_t>(size_);
    auto held = std::make_unique<buffers>();
    held->own_size = mine.size();
    held->sizes.resize(ranks);
    impl::mpi::check(MPI_Iallgather(&held->own_size, 1, MPI_UINT64_T, held->sizes.data(), 1, MPI_UINT64_T,
                                    communicator_, &held->pending),
                     "MPI_Iallgather");
    await(held, deadline);

    std::size_t total = 0;
    for (const std::uint64_t size : held->sizes) {
      if (size > INT_MAX - total)
        impl::raise(errc::out_of_range, "an allgather over MPI holds less than 2 GiB");
      held->counts.push_back(static_cast<int>(size));
      held->offsets.push_back(static_cast<int>(total));
      total += size;
    }
    held->own.assign(mine.begin(), mine.end());
    held->all.resize(total);
    impl::mpi::check(
        MPI_Iallgatherv(held->own.data(), static_cast<int>(mine.size()), MPI_BYTE, held->all.data(),
                        held->counts.data(), held->offsets.data(), MPI_BYTE, communicator_, &held->pending),
        "MPI_Iallgatherv");
    await(held, deadline);

    std::vector<std::vector<std::byte>> blobs(ranks);
    for (std::size_t other = 0; other < ranks; ++other) {
      const auto first = held->all.begin() + held->offsets[other];
      blobs[other].assign(first, first + held->counts[other]);
    }
    return blobs;
  }

 private:
  /// All that MPI may touch while a collective is pending.
  struct buffers {
    MPI_Request pending = MPI_REQUEST_NULL;
    std::uint64_t own_size = 0;
    impl::vector<std::uint64_t> sizes;
    impl::vector<int> counts;
    impl::vector<int> offsets;
    std::vector<std::byte> own;
    std::vector<std::byte> all;
  };

  /// If it throws, the buffers are left to MPI for good, since a late rank may yet complete the collective.
  void await(std::unique_ptr<buffers>& held, impl::time_point deadline) {
    buffers* const lent = held.release();
    spent_ = true;
    const impl::mpi::roll_call others(communicator_, rank_, size_);
    int complete = 0;
    int status = MPI_SUCCESS;
    impl::mpi::poll_until(
        [&] {
          status = MPI_Test(&lent->pending, &complete, MPI_STATUS_IGNORE);
          return status != MPI_SUCCESS || complete != 0 || others.has_begun();
        },
        deadline);
    if (status != MPI_SUCCESS || complete == 0) {
      const impl::vector<int> missing = others.missing();
      if (missing.empty()) impl::mpi::check(status, "MPI_Test");
      impl::raise(errc::timed_out, impl::name_missing(missing, size_));
    }
    spent_ = false;
    held.reset(lent);
  }

  MPI_Comm communicator_;
  impl::duration timeout_;
  int rank_ = 0;
  int size_ = 0;
  bool spent_ = false;
};

}  // namespace ucxx::inline v1
