// The core, with the transports that need nothing but Linux.
#pragma once

#if __cplusplus < 202002L || !defined(__cpp_exceptions)
#error "ucxx needs -std=c++20 or later, and exceptions"
#endif

#include <ucxx/address/codec.hpp>
#include <ucxx/bootstrap/job.hpp>
#include <ucxx/bootstrap/spawn.hpp>
#include <ucxx/layouts.hpp>
#include <ucxx/transport/self.hpp>
#include <ucxx/transport/shm.hpp>
#include <ucxx/wait.hpp>
#include <ucxx/worker.hpp>
