// Puts from a kernel into another process's memory on the same GPU, beside cudaMemcpy into the same memory.
// Each figure is a median of device times, and each kind of put is first checked against random data.
#include "gpu_put.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <functional>
#include <random>
#include <stdexcept>
#include <vector>

#include <ucxx/device/mem_list.hpp>
#include <ucxx/ucxx.hpp>

#include "common.hpp"

namespace {

namespace device = ucxx::device;
using stack = ucxx::worker<ucxx::shm, ucxx::cuda_copy, ucxx::cuda_ipc>;

constexpr std::size_t whole = std::size_t{256} << 20;
/// After the data: room for a misaligned source, and for the counter.
constexpr std::size_t slack = 256;

void check(cudaError_t outcome) {
  if (outcome != cudaSuccess) throw std::runtime_error(cudaGetErrorString(outcome));
}

const char* verdict(bool met) { return met ? "met" : "MISSED"; }

class put_timer {
 public:
  put_timer(stack& worker, std::byte* source, std::byte* target)
      : worker_(worker), target_(target), sent_((whole + slack) / 8) {
    std::mt19937_64 random(1);
    for (std::uint64_t& each : sent_) each = random();
    check(cudaMemcpy(source, sent_.data(), whole + slack, cudaMemcpyHostToDevice));
    check(cudaMallocHost(reinterpret_cast<void**>(&failures), sizeof *failures));
    *failures = 0;
    for (cudaEvent_t& each : marks_) check(cudaEventCreate(&each));
  }
  put_timer(const put_timer&) = delete;
  put_timer& operator=(const put_timer&) = delete;
  ~put_timer() {
    for (cudaEvent_t each : marks_) cudaEventDestroy(each);
    cudaFreeHost(failures);
  }

  unsigned* failures = nullptr;

  /// `start` must move `length` bytes from `offset` in the source to the start of the target.
  double seconds_for(std::size_t offset, std::size_t length, const std::function<void()>& start) {
    check(cudaMemset(target_, 0, length));
    check(cudaDeviceSynchronize());
    time(start);
    check(cudaMemcpy(got_.data(), target_, length, cudaMemcpyDeviceToHost));
    if (std::memcmp(got_.data(), reinterpret_cast<const std::byte*>(sent_.data()) + offset, length) != 0)
      throw std::runtime_error("the data changed on its way");
    std::vector<double> times(15);
    for (double& each : times) each = time(start);
    return bench::median(times);
  }

  double rate_of(std::size_t offset, std::size_t length, const std::function<void()>& start) {
    return static_cast<double>(length) / seconds_for(offset, length, start) / 1e9;
  }

 private:
  /// It times the second of two, whose launch the first hides.
  double time(const std::function<void()>& start) {
    for (cudaEvent_t mark : marks_) {
      start();
      check(cudaGetLastError());
      check(cudaEventRecord(mark));
    }
    device::synchronize(worker_);
    if (*failures != 0) throw std::runtime_error("a put failed");
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, marks_[0], marks_[1]));
    return static_cast<double>(milliseconds) / 1e3;
  }

  stack& worker_;
  std::byte* target_;
  std::vector<std::uint64_t> sent_;
  std::vector<std::byte> got_{whole};
  std::array<cudaEvent_t, 2> marks_{};
};

void measure(stack& worker, const stack::endpoint& peer, std::byte* source, ucxx::const_bytes key) {
  const ucxx::remote_region remote = peer.attach(key);
  const std::vector<device::entry> entries{{source, key, 0, whole + slack / 2},
                                           device::counter_entry(key, whole + slack / 2)};
  const device::mem_list direct(worker, entries, {.max_blocks = 65536});
  const device::mem_list relayed(worker, entries, {.direct = false});
  if (!direct.is_direct(0)) throw std::runtime_error("the peer's memory cannot be mapped");
  put_timer run(worker, source, remote.device_pointer());

  cudaDeviceProp gpu{};
  check(cudaGetDeviceProperties(&gpu, 0));
  std::printf("%s, two processes\n", gpu.name);
  const double ceiling = run.rate_of(0, whole, [&] {
    check(cudaMemcpyAsync(remote.device_pointer(), source, whole, cudaMemcpyDeviceToDevice));
  });
  std::printf("cudaMemcpy, 256 MiB: %.0f GB/s\n", ceiling);

  const auto grid_rate = [&](std::size_t offset, unsigned blocks, unsigned threads) {
    const double rate = run.rate_of(offset, whole, [&] {
      gpu_put::put_by_grid({direct.view(), offset, whole, run.failures}, blocks, threads);
    });
    std::printf("  %5u blocks of %4u, source %s: %.0f GB/s\n", blocks, threads,
                offset == 0 ? "aligned" : "misaligned", rate);
    return rate;
  };
  const auto processors = static_cast<unsigned>(gpu.multiProcessorCount);
  double best = 0;
  for (const unsigned threads : {256U, 512U, 1024U}) {
    for (const unsigned warps_each : {32U, 96U, 256U, 1024U})
      best = std::max(best, grid_rate(0, processors * warps_each * 32 / threads, threads));
  }
  grid_rate(3, processors * 16, 512);
  std::printf("grid put, 256 MiB, best shape: %.0f GB/s, %.1f%% of cudaMemcpy (target 95%%: %s)\n", best,
              100 * best / ceiling, verdict(best >= 0.95 * ceiling));

  const double one_block =
      run.rate_of(0, whole, [&] { gpu_put::put_by_block({direct.view(), 0, whole, run.failures}, 1024); });
  std::printf("one block of 1024, 256 MiB: %.1f GB/s (target 45: %s)\n", one_block, verdict(one_block >= 45));

  constexpr unsigned turns = 200;
  const auto microseconds = [&](const device::mem_list& list, bool signals) {
    return 1e6 / turns * run.seconds_for(0, 8, [&] {
      gpu_put::put_in_turn({list.view(), 0, 8, run.failures}, turns, signals);
    });
  };
  std::printf("one thread, 8 bytes and an increment, direct: %.2f us\n", microseconds(direct, true));
  std::printf("one thread, 8 bytes and a wait, relayed: %.2f us\n", microseconds(relayed, false));
}

void run_rank(ucxx::forked_bootstrap& bootstrap, std::byte* memory) {
  stack worker;
  const auto job = ucxx::join(worker, bootstrap);
  const ucxx::device_region region = worker.expose(ucxx::cuda_span(memory, whole + slack));
  const auto keys = bootstrap.allgather(region.key());
  if (job.rank() == 0) measure(worker, job[1], memory, keys[1]);
  job.barrier();
}

}  // namespace

int main() {
  return ucxx::spawn(2, [](ucxx::forked_bootstrap& bootstrap) {
    if (int gpus = 0; cudaGetDeviceCount(&gpus) != cudaSuccess || gpus == 0) {
      if (bootstrap.rank() != 0) return 0;
      std::puts("skipped: there is no GPU");
      return 77;
    }
    void* memory = nullptr;
    check(cudaMalloc(&memory, whole + slack));
    run_rank(bootstrap, static_cast<std::byte*>(memory));
    check(cudaFree(memory));
    return 0;
  });
}
