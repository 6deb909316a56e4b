// The halo exchange. Rows go as they lie and columns as ucxx::strided, so nothing is packed by hand.
#pragma once

#include <array>
#include <cstddef>
#include <span>

#include <ucxx/ucxx.hpp>

#include "block.hpp"

namespace jacobi {

template <ucxx::transport... Transports>
void exchange_halos(const ucxx::job<Transports...>& job, block& mine) {
  // Two blocks share one border at most, and a rank's messages arrive in order, so one tag does for all.
  constexpr ucxx::tag halo{1};
  std::array<ucxx::request, 8> requests;
  std::size_t count = 0;
  mine.for_each_border([&](const border& each) {
    const auto& neighbour = job[each.neighbour];
    const line in = each.halo;
    const line out = each.edge;
    if (out.stride == 1) {
      requests[count++] = neighbour.recv(halo, std::span(in.first, in.count));
      requests[count++] = neighbour.send(halo, std::span(out.first, out.count));
    } else {
      requests[count++] = neighbour.recv(halo, ucxx::strided{in.first, in.count, in.stride});
      requests[count++] = neighbour.send(halo, ucxx::strided{out.first, out.count, out.stride});
    }
  });
  ucxx::wait_all(std::span(requests).first(count));
}

}  // namespace jacobi
