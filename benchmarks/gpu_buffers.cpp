// Device buffers between two processes on one GPU: tagged ping-pong, tagged streams and puts, direct and
// staged.
#include <algorithm>
#include <cstdio>
#include <functional>
#include <random>
#include <system_error>
#include <vector>

#include <ucxx/transport/cuda.hpp>
#include <ucxx/ucxx.hpp>

#include "common.hpp"

namespace {

using stack = ucxx::worker<ucxx::shm, ucxx::cuda_copy, ucxx::cuda_ipc>;

constexpr std::size_t mib = std::size_t{1} << 20;
constexpr std::size_t capacity = 256 * mib;
constexpr ucxx::tag label{1};

void check(cudaError_t outcome) {
  if (outcome != cudaSuccess) throw std::system_error(outcome, ucxx::cuda_category());
}

/// Both ranks hold the same noise in `out`, so whatever has come into `in` can be checked.
class buffers {
 public:
  buffers() : noise_(capacity / sizeof(std::uint64_t)) {
    std::generate(noise_.begin(), noise_.end(), std::mt19937_64(1));
    check(cudaMalloc(&out_, capacity));
    check(cudaMalloc(&in_, capacity));
    check(cudaMemcpy(out_, noise_.data(), capacity, cudaMemcpyHostToDevice));
    check(cudaDeviceSynchronize());
  }
  buffers(const buffers&) = delete;
  buffers& operator=(const buffers&) = delete;
  ~buffers() {
    cudaFree(out_);
    cudaFree(in_);
  }

  /// Successive messages take successive places, so that they do not all stay in the GPU's cache.
  [[nodiscard]] auto out(std::size_t size, std::size_t index = 0) const { return place(out_, size, index); }
  [[nodiscard]] auto in(std::size_t size, std::size_t index = 0) const { return place(in_, size, index); }

  void poison(std::size_t size) const {
    const std::vector<char> junk(size, 'x');
    check(cudaMemcpy(in_, junk.data(), size, cudaMemcpyHostToDevice));
    check(cudaDeviceSynchronize());
  }

  void verify(std::size_t size) const {
    std::vector<std::uint64_t> got(size / sizeof(std::uint64_t));
    check(cudaMemcpy(got.data(), in_, size, cudaMemcpyDeviceToHost));
    bench::require(std::equal(got.begin(), got.end(), noise_.begin()), "the data changed on its way");
  }

  void copy_locally() const {
    check(cudaMemcpyAsync(in_, out_, capacity, cudaMemcpyDeviceToDevice, nullptr));
  }

 private:
  static ucxx::cuda_span<char> place(void* base, std::size_t size, std::size_t index) {
    return {static_cast<char*>(base) + index * size % capacity, size};
  }

  std::vector<std::uint64_t> noise_;
  void* out_ = nullptr;
  void* in_ = nullptr;
};

class session {
 public:
  session(ucxx::forked_bootstrap& ranks, const buffers& memory, const char* route, const char* transports)
      : ranks_(ranks), memory_(memory), route_(route), worker_({.transports = transports}) {}

  void ping_pong(std::size_t size, double target = 0) {
    constexpr std::size_t rounds = 100;
    measure("tagged ping-pong", size, 2 * rounds, target, [&] {
      for (std::size_t round = 0; round < rounds; ++round) {
        if (leads_) peer_.send(label, memory_.out(size)).wait();
        peer_.recv(label, memory_.in(size)).wait();
        if (!leads_) peer_.send(label, memory_.out(size)).wait();
      }
    });
  }

  void stream(std::size_t size, std::size_t count, double target = 0) {
    measure("tagged stream", size, count, target, [&] {
      std::vector<ucxx::request> window;
      window.reserve(count);
      for (std::size_t index = 0; index < count; ++index) {
        window.push_back(leads_ ? peer_.send(label, memory_.out(size, index), {.multi_send = true})
                                : peer_.recv(label, memory_.in(size, index)));
      }
      ucxx::wait_all(window);
      (leads_ ? peer_.recv(label, {}) : peer_.send(label, {})).wait();
    });
  }

  void put(std::size_t count) {
    const ucxx::device_region region = worker_.expose(memory_.in(capacity));
    const ucxx::remote_region remote = peer_.attach(ranks_.allgather(region.key())[leads_ ? 1 : 0]);
    measure("put and flush", capacity, count, 0, [&] {
      for (std::size_t index = 0; leads_ && index < count; ++index)
        remote.put(0, memory_.out(capacity)).detach();
      peer_.flush().wait();
      job_.barrier();
    });
  }

  /// The ceiling for a put.
  void local_copy(std::size_t count) {
    measure("cudaMemcpyAsync", capacity, count, 0, [&] {
      for (std::size_t index = 0; !leads_ && index < count; ++index) memory_.copy_locally();
      check(cudaStreamSynchronize(nullptr));
      job_.barrier();
    });
  }

 private:
  /// Prints the median of five runs, after one that maps and pins. `target` is in microseconds, or is 0.
  void measure(const char* what, std::size_t size, std::size_t messages, double target,
               const std::function<void()>& run) {
    memory_.poison(size);
    std::vector<double> seconds;
    for (int repeat = 0; repeat < 6; ++repeat) {
      job_.barrier();
      const double start = bench::now();
      run();
      if (repeat != 0) seconds.push_back(bench::now() - start);
    }
    if (!leads_) return memory_.verify(size);
    const double each = bench::median(seconds) / static_cast<double>(messages);
    std::printf("%-7s %-17s %10zu %10.1f %9.1f", route_, what, size, each * 1e6,
                static_cast<double>(size) / each / 1e9);
    if (target != 0) std::printf("  %.0f us: %s", target, each * 1e6 <= target ? "met" : "MISSED");
    std::puts("");
  }

  ucxx::forked_bootstrap& ranks_;
  const buffers& memory_;
  const char* route_;
  stack worker_;
  ucxx::job<ucxx::shm, ucxx::cuda_copy, ucxx::cuda_ipc> job_ = ucxx::join(worker_, ranks_);
  bool leads_ = job_.rank() == 0;
  stack::endpoint peer_ = job_[1 - job_.rank()];
};

void run_rank(ucxx::forked_bootstrap& ranks) {
  const buffers memory;
  if (ranks.rank() == 0)
    std::printf("%-7s %-17s %10s %10s %9s  %s\n", "route", "workload", "bytes", "us each", "GB/s", "target");
  session direct(ranks, memory, "direct", "shm,cuda");
  direct.ping_pong(8, 30);
  direct.ping_pong(mib, 30);
  direct.stream(mib, 64);
  direct.stream(64 * mib, 64, 35);
  direct.put(16);
  direct.local_copy(16);
  session staged(ranks, memory, "staged", "shm,cuda_copy");
  staged.ping_pong(8);
  staged.ping_pong(mib);
  staged.stream(64 * mib, 2);
  staged.put(1);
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
  return missing != 0 ? missing : ucxx::spawn(2, run_rank);
}
