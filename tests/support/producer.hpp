// The writing end of a shared-memory connection, which the connection keeps to itself.
#pragma once

#include <ucxx/transport/shm/connection.hpp>

namespace support {

ucxx::impl::shm::producer& producer_of(ucxx::impl::shm::connection& link);

/// An explicit instantiation may name private members.
template <auto Out>
struct producer_access {
  friend ucxx::impl::shm::producer& producer_of(ucxx::impl::shm::connection& link) { return link.*Out; }
};
template struct producer_access<&ucxx::impl::shm::connection::out_>;

}  // namespace support
