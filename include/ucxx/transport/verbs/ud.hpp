// The UD transport: one queue pair on each RDMA port for all peers, made reliable in software.
#pragma once

#include <ucxx/transport/concepts.hpp>
#include <ucxx/transport/verbs/ud/adapters.hpp>
#include <ucxx/transport/verbs/ud/reliable.hpp>

namespace ucxx::inline v1 {

/// A send completes when the peer's worker has acknowledged it, which takes that worker's progress.
class ud : public impl::ud::reliable<impl::ud::adapters> {
 public:
  static constexpr std::string_view name = "ucxx_ud";
  static constexpr interface_attributes attributes = impl::ud::adapters::attributes;

  using reliable::reliable;
};

static_assert(waking_transport<ud> && multirail_transport<ud> && buffering_transport<ud>);

}  // namespace ucxx::inline v1
