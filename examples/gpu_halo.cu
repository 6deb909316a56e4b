// Heat spreads over a plate that is cut into strips, one to a process and each on a GPU. Every step trades
// the edge rows straight from device memory, while a kernel works on the rows that need no halo.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <memory>
#include <system_error>
#include <utility>
#include <vector>

#include <ucxx/transport/cuda.hpp>
#include <ucxx/ucxx.hpp>

namespace {

using stack = ucxx::worker<ucxx::shm, ucxx::cuda_copy, ucxx::cuda_ipc>;

constexpr int ranks = 3;
constexpr unsigned width = 512;
constexpr unsigned rows = 64;  // Of a strip, which also has a halo row above and below.
constexpr int steps = 50;

constexpr std::size_t cells_in(std::size_t row_count) { return row_count * width; }
constexpr std::size_t strip_cells = cells_in(rows + 2);
constexpr std::size_t plate_cells = cells_in(ranks * rows + 2);

void check(cudaError_t outcome) {
  if (outcome != cudaSuccess) throw std::system_error(outcome, ucxx::cuda_category());
}

/// The plate's border keeps its temperature.
__host__ __device__ void relax(const float* now, float* next, std::size_t row, std::size_t column) {
  if (column == 0 || column == width - 1) return;
  const std::size_t at = row * width + column;
  next[at] = (now[at - width] + now[at + width] + now[at - 1] + now[at + 1]) / 4;
}

/// A block for each row, `stride` rows apart.
__global__ void relax_rows(const float* now, float* next, unsigned first, unsigned stride) {
  relax(now, next, first + blockIdx.x * stride, threadIdx.x);
}

std::vector<float> whole_plate(int after_steps) {
  std::vector<float> now(plate_cells);
  for (std::size_t at = 0; at < now.size(); ++at) now[at] = static_cast<float>(at * 7919 % 101);
  std::vector<float> next = now;
  for (int step = 0; step < after_steps; ++step, std::swap(now, next)) {
    for (std::size_t at = width; at < plate_cells - width; ++at)
      relax(now.data(), next.data(), at / width, at % width);
  }
  return now;
}

auto upload(const float* strip) {
  float* cells = nullptr;
  check(cudaMalloc(&cells, strip_cells * sizeof(float)));
  std::unique_ptr<float, cudaError_t (*)(void*)> owned(cells, cudaFree);
  check(cudaMemcpy(cells, strip, strip_cells * sizeof(float), cudaMemcpyHostToDevice));
  check(cudaDeviceSynchronize());
  return owned;
}

int run_rank(ucxx::forked_bootstrap& bootstrap) {
  int devices = 0;
  check(cudaGetDeviceCount(&devices));
  check(cudaSetDevice(bootstrap.rank() % devices));
  const std::size_t first_cell = static_cast<std::size_t>(bootstrap.rank()) * cells_in(rows);
  const std::vector<float> start = whole_plate(0);
  auto now = upload(&start[first_cell]);
  auto next = upload(&start[first_cell]);
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));

  stack worker;
  const auto job = ucxx::join(worker, bootstrap);
  const auto row = [&](std::size_t index) {
    return ucxx::cuda_span{now.get() + cells_in(index), width, stream};
  };
  for (int step = 0; step < steps; ++step, std::swap(now, next)) {
    // These come after the previous step's kernels, which may still be running.
    std::vector<ucxx::request> halo;
    if (job.rank() > 0) {
      halo.push_back(job[job.rank() - 1].recv(ucxx::tag{step}, row(0)));
      halo.push_back(job[job.rank() - 1].send(ucxx::tag{step}, row(1)));
    }
    if (job.rank() < ranks - 1) {
      halo.push_back(job[job.rank() + 1].recv(ucxx::tag{step}, row(rows + 1)));
      halo.push_back(job[job.rank() + 1].send(ucxx::tag{step}, row(rows)));
    }
    relax_rows<<<rows - 2, width, 0, stream>>>(now.get(), next.get(), 2, 1);
    ucxx::wait_all(halo);
    relax_rows<<<2, width, 0, stream>>>(now.get(), next.get(), 1, rows - 1);
    check(cudaGetLastError());
  }
  check(cudaStreamSynchronize(stream));
  check(cudaStreamDestroy(stream));

  std::vector<float> strip(strip_cells);
  check(cudaMemcpy(strip.data(), now.get(), strip_cells * sizeof(float), cudaMemcpyDeviceToHost));
  const std::vector<float> expected = whole_plate(steps);
  int wrong = 0;
  for (std::size_t at = width; at < strip_cells - width; ++at)
    wrong += std::fabs(strip[at] - expected[first_cell + at]) < 1e-3F ? 0 : 1;
  std::printf("rank %d: %d cells differ from the CPU's after %d steps\n", job.rank(), wrong, steps);
  job.barrier();
  return wrong == 0 ? 0 : 1;
}

}  // namespace

int main() {
  // CUDA does not survive a fork, so even this question is asked in a child.
  const int missing = ucxx::spawn(1, [](auto&) {
    int devices = 0;
    if (cudaGetDeviceCount(&devices) == cudaSuccess && devices != 0) return 0;
    std::puts("skipped: there is no GPU");
    return 77;
  });
  return missing != 0 ? missing : ucxx::spawn(ranks, run_rank);
}
