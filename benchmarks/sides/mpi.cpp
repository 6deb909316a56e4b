// Any MPI library, started by its own launcher with two ranks.
#define OMPI_SKIP_MPICXX 1
#include <mpi.h>

#include "../workloads.hpp"

namespace {

class side {
 public:
  explicit side(bench::meeting& /*peers*/) {
    MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(MPI_COMM_WORLD, &peer_);
    peer_ = 1 - peer_;
  }
  side(const side&) = delete;
  side& operator=(const side&) = delete;
  ~side() { MPI_Finalize(); }

  bench::bytes allocate(std::size_t size) {
    void* start = nullptr;
    MPI_Alloc_mem(static_cast<MPI_Aint>(size), MPI_INFO_NULL, static_cast<void*>(&start));
    return {static_cast<std::byte*>(allocated_.emplace_back(start)), size};
  }

  void send(bench::bytes data) {
    MPI_Isend(data.data(), static_cast<int>(data.size()), MPI_BYTE, peer_, 7, MPI_COMM_WORLD,
              &pending_.emplace_back());
  }

  void recv(bench::bytes to) {
    MPI_Irecv(to.data(), static_cast<int>(to.size()), MPI_BYTE, peer_, 7, MPI_COMM_WORLD,
              &pending_.emplace_back());
  }

  void wait_all() {
    MPI_Waitall(static_cast<int>(pending_.size()), pending_.data(), MPI_STATUSES_IGNORE);
    pending_.clear();
  }

  /// Its sends can end before their last frame has left.
  void progress() const {
    int found = 0;
    MPI_Iprobe(peer_, 0, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
  }

  void release() {
    for (void* start : allocated_) MPI_Free_mem(start);
    allocated_.clear();
  }

 private:
  int peer_ = 0;
  std::vector<MPI_Request> pending_;
  std::vector<void*> allocated_;
};

}  // namespace

int main(int argc, char** argv) { return bench::run_all<side>({argv, static_cast<std::size_t>(argc)}); }
