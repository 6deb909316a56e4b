// Finds the steady temperature of a plate by Jacobi iteration on a grid of ranks, and checks it against a
// serial run.
//
//   jacobi [RANKS [SIDE]]                            forks the ranks (6) on this host
//   mpirun -n 4 jacobi mpi [SIDE]                    takes them from MPI_COMM_WORLD
//   mpirun -n 4 jacobi pmix [SIDE]                   or from the launcher itself; also srun --mpi=pmix
//   torchrun --nproc_per_node 4 --no_python jacobi tcp [SIDE]    or from MASTER_ADDR, MASTER_PORT, RANK,
//   WORLD_SIZE
//
// Define WITH_MPI and WITH_PMIX for those two, and WITH_TCP for ranks on several hosts.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include <ucxx/bootstrap/tcp.hpp>
#include <ucxx/ucxx.hpp>
#ifdef WITH_MPI
#include <ucxx/bootstrap/mpi.hpp>
#endif
#ifdef WITH_PMIX
#include <ucxx/bootstrap/pmix.hpp>
#endif
#ifdef WITH_TCP
#include <ucxx/transport/tcp.hpp>
#endif

#include "jacobi/block.hpp"
#include "jacobi/halo.hpp"

namespace {

#ifdef WITH_TCP
using stack = ucxx::worker<ucxx::shm, ucxx::tcp>;
#else
using stack = ucxx::worker<ucxx::shm>;
#endif
using jacobi::block;
using jacobi::extent;

constexpr double tolerance = 0.02;
constexpr int sweeps_between_checks = 20;

/// Sweeps until no cell of the plate changes by more than the tolerance, and returns how often.
template <std::invocable Exchange, std::invocable<double> Largest>
int relax(block& cells, Exchange exchange, Largest largest_of_all) {
  for (int sweeps = 1;; ++sweeps) {
    exchange();
    const double change = cells.sweep();
    if (sweeps % sweeps_between_checks == 0 && largest_of_all(change) < tolerance) return sweeps;
  }
}

/// The same sums in the same order give the same bits, so there is no allowance for rounding.
std::size_t count_differences(block& part, block& whole) {
  std::size_t count = 0;
  for (std::size_t row = 1; row <= part.size().rows; ++row) {
    for (std::size_t column = 1; column <= part.size().columns; ++column) {
      if (part.at(row, column) != whole.at(part.origin().rows + row, part.origin().columns + column)) ++count;
    }
  }
  return count;
}

int solve(ucxx::bootstrap auto&& bootstrap, std::size_t side) {
  stack worker;
  const auto job = ucxx::join(worker, bootstrap);
  job.broadcast(0, side);
  const extent plate{side, side};
  const extent ranks = jacobi::grid_of(static_cast<std::size_t>(job.size()));
  if (side < ranks.columns) throw std::invalid_argument("the plate is too small for so many ranks");

  block mine(plate, ranks, static_cast<std::size_t>(job.rank()));
  const int sweeps = relax(
      mine, [&] { jacobi::exchange_halos(job, mine); },
      [&](double change) { return std::ranges::max(job.allgather(change)); });

  block whole(plate, {1, 1}, 0);
  const int serial_sweeps = relax(whole, [] {}, [](double change) { return change; });
  std::size_t wrong = 0;
  for (const std::size_t count : job.allgather(count_differences(mine, whole))) wrong += count;
  if (job.rank() == 0) {
    std::printf("%zu x %zu cells on %zu x %zu ranks: %d sweeps; %zu cells differ from a serial run of %d\n",
                side, side, ranks.rows, ranks.columns, sweeps, wrong, serial_sweeps);
  }
  return wrong == 0 && sweeps == serial_sweeps ? EXIT_SUCCESS : EXIT_FAILURE;
}

std::size_t number(const std::string& text) {
  if (text.empty() || text.size() > 5 || text.find_first_not_of("0123456789") != std::string::npos)
    throw std::invalid_argument("cannot use \"" + text +
                                "\"; usage: jacobi [RANKS | mpi | pmix | tcp] [SIDE]");
  return std::stoul(text);
}

int start(const std::string& launcher, std::size_t side) {
#ifdef WITH_MPI
  if (launcher == "mpi") {
    MPI_Init(nullptr, nullptr);
    const int status = solve(ucxx::mpi_bootstrap(MPI_COMM_WORLD), side);
    MPI_Finalize();
    return status;
  }
#endif
#ifdef WITH_PMIX
  if (launcher == "pmix") return solve(ucxx::pmix_bootstrap(), side);
#endif
  if (launcher == "tcp") return solve(ucxx::tcp_bootstrap::from_environment(), side);
  return ucxx::spawn(static_cast<int>(number(launcher)),
                     [&](auto& bootstrap) { return solve(bootstrap, side); });
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return start(argc > 1 ? argv[1] : "6", argc > 2 ? number(argv[2]) : 47);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "jacobi: %s\n", error.what());
    return EXIT_FAILURE;
  }
}
