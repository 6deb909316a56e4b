// What a transport's type brings to an engine: how to open it, and the services that its capabilities call
// for.
#pragma once

#include <cstddef>
#include <string_view>

#include <ucxx/config.hpp>
#include <ucxx/proto/long_frames.hpp>
#include <ucxx/proto/offload/service.hpp>
#include <ucxx/proto/rails/service.hpp>
#include <ucxx/proto/ucx/service.hpp>

namespace ucxx::impl {

struct transport_entry {
  std::string_view name;
  std::size_t max_endpoints;
  any_transport* (*open)(const transport_context&);
  /// Installs the services that only some transports need.
  void (*equip)(engine&, any_transport&, const config&);
};

template <transport T>
constexpr std::size_t max_endpoints_of() noexcept {
  if constexpr (limited_transport<T>) return T::scaling.max_endpoints;
  return SIZE_MAX;
}

template <offloading_transport T>
void equip_adapter(engine& worker, any_transport& opened, const config& chosen) {
  // Stock UCX would count the answers to atomics, which come late from an adapter, as those to later puts.
  const bool is_guessed = chosen.atomic_mode == atomic_mode::guess && !chosen.ucx_peers &&
                          chosen.expected_endpoints <= max_endpoints_of<T>();
  worker.install<offload_service>(&static_cast<transport_holder<T>&>(opened),
                                  is_guessed || chosen.atomic_mode == atomic_mode::device);
}

template <transport T>
void equip([[maybe_unused]] engine& worker, [[maybe_unused]] any_transport& opened,
           [[maybe_unused]] const config& chosen) {
  if constexpr (device_transport<T>) device_equipment<T>::install(worker, opened);
  if constexpr (buffering_transport<T>) worker.install<long_frame_service>();
  if constexpr (multirail_transport<T>)
    worker.install<rail_service>(chosen.max_rendezvous_rails, chosen.max_eager_rails);
  if constexpr (offloading_transport<T>) equip_adapter<T>(worker, opened, chosen);
  if constexpr (listening_transport<T>) {
    if (!chosen.ucx_peers) return;
    worker.install<ucx::stock_service<T>>(&static_cast<transport_holder<T>&>(opened).typed(),
                                          chosen.ucx_error_mode == ucx_error_mode::peer,
                                          chosen.keepalive_timeout);
  }
}

template <transport T>
inline constexpr transport_entry entry_for{
    T::name, max_endpoints_of<T>(),
    [](const transport_context& context) -> any_transport* { return new transport_holder<T>(context); },
    equip<T>};

}  // namespace ucxx::impl
