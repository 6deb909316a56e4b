// Gives a worker the protocols for device memory, once a driver of its stack has opened.
#pragma once

#include <ucxx/proto/device/service.hpp>

namespace ucxx::impl {

template <device_transport T>
struct device_equipment {
  static void install(engine& worker, any_transport& opened) {
    worker.install<device_service>().adopt(static_cast<transport_holder<T>&>(opened).typed());
  }
};

}  // namespace ucxx::impl
