// The kernels of gpu_put.cpp.
#include "gpu_put.hpp"

namespace gpu_put {
namespace {

using ucxx::device::level;

template <level Level>
__global__ void __launch_bounds__(1024) put_once(job work) {
  if (failed(work.list.put<Level>(0, work.local_offset, 0, work.length))) atomicAdd(work.failures, 1);
}

__global__ void put_repeatedly(job work, unsigned times, bool signals) {
  constexpr auto at_once = ucxx::device::flags::no_delay;
  for (unsigned turn = 0; turn < times; ++turn) {
    ucxx::device::request sent;
    const bool started = !failed(work.list.put(0, work.local_offset, 0, work.length, 0, at_once, &sent));
    if (started && signals) work.list.counter_add(1, 1, 0, 0, at_once, &sent);
    if (failed(sent.wait())) {
      atomicAdd(work.failures, 1);
      return;
    }
  }
}

}  // namespace

void put_by_grid(const job& work, unsigned blocks, unsigned threads) {
  put_once<level::grid><<<blocks, threads>>>(work);
}

void put_by_block(const job& work, unsigned threads) { put_once<level::block><<<1, threads>>>(work); }

void put_in_turn(const job& work, unsigned times, bool signals) {
  put_repeatedly<<<1, 1>>>(work, times, signals);
}

}  // namespace gpu_put
