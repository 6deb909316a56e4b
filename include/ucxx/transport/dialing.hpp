// What the transports that call a server by host and port have in common.
#pragma once

#include <string>
#include <system_error>

#include <ucxx/base/concepts.hpp>
#include <ucxx/base/error.hpp>
#include <ucxx/transport/types.hpp>

namespace ucxx::impl {

/// Returns what `dial` does, but turns errc::unreachable into call_failed, after which a client calls again:
/// a name may appear only once its server has started.
template <callable Dial>
auto dial_retryably(Dial dial) {
  try {
    return dial();
  } catch (const std::system_error& error) {
    if (error.code() != errc::unreachable) throw;
    throw call_failed(std::string(detail_of(error)));
  }
}

}  // namespace ucxx::impl
