// The kernels of kernels_test.cpp, as host code launches them.
#pragma once

#include <cuda_runtime_api.h>

#include "device/script.hpp"

namespace device_test {

/// The blocks and the grid have three dimensions where their sizes allow.
cudaError_t launch_script(level at, const script& work, const shape& grid, cudaStream_t stream);

/// Sets the counter to 0, then to 1 more than it reads there, and stores 'x' through the entry's pointer.
cudaError_t launch_pointer_probe(const ucxx::device::list_view& list, std::uint64_t* counter,
                                 cudaStream_t stream);

}  // namespace device_test
