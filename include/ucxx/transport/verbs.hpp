// The RDMA transports, on rdma-core. A program that includes this links libibverbs and librdmacm.
#pragma once

#include <ucxx/transport/verbs/counters.hpp>
#include <ucxx/transport/verbs/rc.hpp>
#include <ucxx/transport/verbs/ud.hpp>
