// The kernels of gpu_put.cpp. Each starts on the default stream, and counts its failures in `*failures`.
#pragma once

#include <cstddef>

#include <ucxx/device/device.hpp>

namespace gpu_put {

struct job {
  ucxx::device::list_view list;
  std::size_t local_offset = 0;
  std::size_t length = 0;
  unsigned* failures = nullptr;
};

void put_by_grid(const job& work, unsigned blocks, unsigned threads);
void put_by_block(const job& work, unsigned threads);

/// One thread puts, increments if `signals`, and waits for that to end, so many times.
void put_in_turn(const job& work, unsigned times, bool signals);

}  // namespace gpu_put
