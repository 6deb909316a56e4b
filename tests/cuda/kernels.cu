// The only part of the device API's tests that nvcc compiles. It has nothing of the worker.
#include "cuda/kernels.hpp"

namespace device_test {
namespace {

template <level Level>
__global__ void play_on_gpu(script work) {
  play<Level>(work);
}

__global__ void probe_pointer(ucxx::device::list_view list, std::uint64_t* counter) {
  ucxx::device::counter_init(counter);
  ucxx::device::counter_write(counter, ucxx::device::counter_read(counter) + 1);
  if (void* remote = list.remote_pointer(0)) *static_cast<char*>(remote) = 'x';
}

dim3 folded(unsigned size) { return size % 4 == 0 ? dim3(size / 4, 2, 2) : dim3(size); }

}  // namespace

cudaError_t launch_script(level at, const script& work, const shape& grid, cudaStream_t stream) {
  void (*kernel)(script) = play_on_gpu<level::thread>;
  if (at == level::warp) kernel = play_on_gpu<level::warp>;
  if (at == level::block) kernel = play_on_gpu<level::block>;
  if (at == level::grid) kernel = play_on_gpu<level::grid>;
  kernel<<<folded(grid.blocks), folded(grid.threads), 0, stream>>>(work);
  return cudaGetLastError();
}

cudaError_t launch_pointer_probe(const ucxx::device::list_view& list, std::uint64_t* counter,
                                 cudaStream_t stream) {
  probe_pointer<<<1, 1, 0, stream>>>(list, counter);
  return cudaGetLastError();
}

}  // namespace device_test
