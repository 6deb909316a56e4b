// A rank of the MPI and PMIx bootstraps, for launchers_test.py. Usage: launched mpi|pmix SCENARIO
// It prints "rank N: ok", or the error that it met.
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <source_location>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include <ucxx/bootstrap/mpi.hpp>
#include <ucxx/bootstrap/pmix.hpp>

namespace {

using namespace std::chrono_literals;

void expect(bool holds, const std::source_location& where = std::source_location::current()) {
  if (!holds) throw std::logic_error("failed at line " + std::to_string(where.line()));
}

template <std::invocable Action>
bool throws(ucxx::errc code, Action action) {
  try {
    action();
  } catch (const std::system_error& error) {
    return error.code() == code;
  }
  return false;
}

std::vector<std::byte> share_of(int owner, int unit) {
  std::vector<std::byte> share(static_cast<std::size_t>(owner * unit), static_cast<std::byte>(owner + unit));
  return share;
}

void gather(ucxx::bootstrap auto&& ranks) {
  for (const int unit : {3, 0, 100'000, 5}) {
    const auto all = ranks.allgather(share_of(ranks.rank(), unit));
    expect(std::ssize(all) == ranks.size());
    for (int owner = 0; owner < ranks.size(); ++owner)
      expect(all[static_cast<std::size_t>(owner)] == share_of(owner, unit));
  }
}

/// Rank 1 stalls or dies. The others report what they make of it, and then outlast each other's roll calls.
void miss_a_rank(ucxx::bootstrap auto&& patient, ucxx::bootstrap auto&& hasty, bool dies) {
  gather(patient);
  if (hasty.rank() == 1 && dies) {
    ::usleep(100'000);  // So that the others have left the allgather.
    std::raise(SIGKILL);
  }
  if (hasty.rank() != 1) {
    try {
      hasty.allgather({});
    } catch (const std::system_error& error) {
      expect(throws(ucxx::errc::closed, [&] { hasty.allgather({}); }));
      std::printf("rank %d: %s\n", hasty.rank(), error.what());
      std::fflush(stdout);
    }
  }
  ::sleep(100);  // NOLINT(concurrency-mt-unsafe): the test ends the job once it has the reports
}

void use_communicators(int world_rank) {
  // The application's own messages, with the tag of the roll call or a wildcard, must be left alone.
  int* highest_tag = nullptr;
  int found = 0;
  MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, static_cast<void*>(&highest_tag), &found);
  int got = -1;
  MPI_Request pending = MPI_REQUEST_NULL;
  MPI_Irecv(&got, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &pending);
  gather(ucxx::mpi_bootstrap());
  MPI_Send(&world_rank, 1, MPI_INT, world_rank, 0, MPI_COMM_WORLD);
  MPI_Wait(&pending, MPI_STATUS_IGNORE);
  expect(got == world_rank);
  MPI_Isend(&world_rank, 1, MPI_INT, world_rank, *highest_tag, MPI_COMM_WORLD, &pending);
  gather(ucxx::mpi_bootstrap());
  MPI_Recv(&got, 1, MPI_INT, world_rank, *highest_tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Wait(&pending, MPI_STATUS_IGNORE);

  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm both = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, world_rank % 2, world_rank, &half);
  ucxx::mpi_bootstrap of_half(half);
  expect(of_half.rank() == world_rank / 2);
  gather(of_half);
  gather(ucxx::mpi_bootstrap(MPI_COMM_SELF));
  MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - world_rank % 2, 0, &both);
  for (MPI_Comm unfit : {both, MPI_COMM_NULL})
    expect(throws(ucxx::errc::invalid_argument, [&] { return ucxx::mpi_bootstrap(unfit); }));
  MPI_Comm_free(&both);
  MPI_Comm_free(&half);
}

int run_mpi(std::string_view scenario) {
  expect(throws(ucxx::errc::invalid_argument, [] { return ucxx::mpi_bootstrap(); }));
  MPI_Init(nullptr, nullptr);
  ucxx::mpi_bootstrap world;
  if (scenario == "healthy") {
    use_communicators(world.rank());
    gather(ucxx::pmix_bootstrap());  // MPI uses PMIx too.
  } else {
    miss_a_rank(world, ucxx::mpi_bootstrap(MPI_COMM_WORLD, {.timeout = 300ms}), scenario == "crash");
  }
  MPI_Finalize();
  return world.rank();
}

int run_pmix(std::string_view scenario) {
  ucxx::pmix_bootstrap job;
  if (scenario == "healthy") {
    gather(job);
    gather(ucxx::pmix_bootstrap());
  } else {
    miss_a_rank(job, ucxx::pmix_bootstrap({.timeout = 300ms}), scenario == "crash");
  }
  return job.rank();
}

}  // namespace

int main(int argc, char** argv) {
  try {
    expect(argc == 3);
    std::printf("rank %d: ok\n", std::string_view(argv[1]) == "mpi" ? run_mpi(argv[2]) : run_pmix(argv[2]));
    return 0;
  } catch (const std::exception& error) {
    std::printf("error: %s\n", error.what());
    return 1;
  }
}
