// Memory that the processor cannot touch: how a call names it, and which entries of a stack can move it.
#pragma once

#include <concepts>
#include <cstddef>
#include <type_traits>

#include <ucxx/transport/concepts.hpp>

namespace ucxx::impl {

/// What a span of device memory comes to, with its type erased.
struct device_extent {
  std::byte* data = nullptr;
  std::size_t size = 0;
  void* stream = nullptr;  ///< In the terms of the device's own library.
  bool ordered = true;     ///< Whether to wait for the work that is on the stream now.
  bool on_host = false;    ///< A pointer of unknown kind has turned out to be ordinary memory.
};

template <class Data>
concept device_source = requires(const std::remove_cvref_t<Data>& data) {
  { data.extent() } -> std::same_as<device_extent>;
};

template <class Data>
concept device_target =
    device_source<Data> && !std::is_const_v<typename std::remove_cvref_t<Data>::element_type>;

/// transport/device_drivers.hpp has the two kinds of entry.
class device_driver {};

/// An entry of a stack that carries no frames, but moves device memory for the transports that do.
template <class T>
concept device_transport = transport<T> && std::derived_from<T, device_driver>;

}  // namespace ucxx::impl
