// The halo exchange of examples/jacobi on ucxx and on MPI, in turns, in the same processes. halo.py runs it.
// Usage: mpirun -n RANKS halo SIDE...
// Prints "WORKLOAD|WAY|SECONDS" for each batch, with the time of one exchange at the slowest rank.
#include <algorithm>
#include <array>
#include <cstdio>
#include <span>
#include <string>
#include <vector>

#include <ucxx/bootstrap/mpi.hpp>
#include <ucxx/ucxx.hpp>

#include "../examples/jacobi/block.hpp"
#include "../examples/jacobi/halo.hpp"
#include "common.hpp"

namespace {

using jacobi::block;
using jacobi::border;
using jacobi::line;

/// The two ways in which an MPI program sends a column: as a derived datatype, or packed by hand.
class mpi_halos {
 public:
  explicit mpi_halos(block& mine) : mine_(mine), packed_(8, std::vector<double>(mine.size().rows)) {
    MPI_Type_vector(static_cast<int>(mine.size().rows), 1, static_cast<int>(mine.width()), MPI_DOUBLE,
                    &column_);
    MPI_Type_commit(&column_);
  }
  mpi_halos(const mpi_halos&) = delete;
  mpi_halos& operator=(const mpi_halos&) = delete;
  ~mpi_halos() { MPI_Type_free(&column_); }

  void exchange_typed() {
    mine_.for_each_border([&](const border& each) {
      if (each.edge.stride == 1)
        return post(each.neighbour, each.halo.first, each.edge.first, each.edge.count);
      post(each.neighbour, each.halo.first, each.edge.first, 1, column_);
    });
    wait();
  }

  void exchange_packed() {
    mine_.for_each_border([&](const border& each) {
      const line out = each.edge;
      if (out.stride == 1) return post(each.neighbour, each.halo.first, out.first, out.count);
      double* packed = packed_[posted_ + 1].data();
      for (std::size_t at = 0; at < out.count; ++at) packed[at] = out.first[at * out.stride];
      post(each.neighbour, packed_[posted_].data(), packed, out.count);
    });
    wait();
    std::size_t index = 0;
    mine_.for_each_border([&](const border& each) {
      const line in = each.halo;
      const double* packed = packed_[2 * index++].data();
      for (std::size_t at = 0; in.stride != 1 && at < in.count; ++at) in.first[at * in.stride] = packed[at];
    });
  }

 private:
  void post(int neighbour, double* in, const double* out, std::size_t count, MPI_Datatype type = MPI_DOUBLE) {
    MPI_Irecv(in, static_cast<int>(count), type, neighbour, 1, MPI_COMM_WORLD, &requests_[posted_++]);
    MPI_Isend(out, static_cast<int>(count), type, neighbour, 1, MPI_COMM_WORLD, &requests_[posted_++]);
  }

  void wait() {
    MPI_Waitall(static_cast<int>(posted_), requests_.data(), MPI_STATUSES_IGNORE);
    posted_ = 0;
  }

  block& mine_;
  MPI_Datatype column_ = MPI_DATATYPE_NULL;
  std::vector<std::vector<double>> packed_;  ///< For each request.
  std::array<MPI_Request, 8> requests_{};
  std::size_t posted_ = 0;
};

void fill(line cells, double value) {
  for (std::size_t at = 0; at < cells.count; ++at) cells.first[at * cells.stride] = value;
}

/// Each round writes the edges anew, as a sweep would, and the last round's halos are checked.
template <std::invocable Exchange>
void time_batch(const std::string& workload, const char* way, block& mine, int rank, Exchange exchange) {
  const int rounds = std::clamp(200'000 / static_cast<int>(mine.size().rows), 40, 4000);
  double start = 0;
  MPI_Barrier(MPI_COMM_WORLD);
  for (int round = -rounds / 4; round <= rounds; ++round) {
    if (round == 1) start = bench::now();  // The earlier rounds are the warm-up.
    mine.for_each_border([&](const border& each) { fill(each.edge, round + rank); });
    exchange();
  }
  double seconds = (bench::now() - start) / rounds;
  mine.for_each_border([&](const border& each) {
    for (std::size_t at = 0; at < each.halo.count; ++at) {
      bench::require(each.halo.first[at * each.halo.stride] == rounds + each.neighbour, "a halo is wrong");
    }
    fill(each.halo, -1);
  });
  MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  if (rank == 0) std::printf("%s|%s|%g\n", workload.c_str(), way, seconds);
}

void compare(const ucxx::job<ucxx::shm>& job, jacobi::extent ranks, std::size_t side) {
  block mine({side * ranks.rows, side * ranks.columns}, ranks, static_cast<std::size_t>(job.rank()));
  mpi_halos mpi(mine);
  const char* lines = ranks.rows == 1 ? "columns" : "rows";
  if (ranks.rows > 1 && ranks.columns > 1) lines = "rows and columns";
  const std::string workload = lines + (" of " + std::to_string(side));
  for (int turn = 0; turn < 5; ++turn) {
    time_batch(workload, "ucxx", mine, job.rank(), [&] { jacobi::exchange_halos(job, mine); });
    time_batch(workload, "datatype", mine, job.rank(), [&] { mpi.exchange_typed(); });
    time_batch(workload, "packed", mine, job.rank(), [&] { mpi.exchange_packed(); });
  }
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(nullptr, nullptr);
  ucxx::worker<ucxx::shm> worker;
  ucxx::mpi_bootstrap world;
  const auto job = ucxx::join(worker, world);
  const jacobi::extent ranks = jacobi::grid_of(static_cast<std::size_t>(job.size()));
  const std::span sides(argv + 1, argv + argc);
  for (const char* side : sides) compare(job, ranks, std::stoul(side));
  // Ranks in one row exchange only columns, so stand them in one column too.
  if (ranks.rows == 1) {
    for (const char* side : sides) compare(job, {ranks.columns, 1}, std::stoul(side));
  }
  MPI_Finalize();
}
