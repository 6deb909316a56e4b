// GPU buffers in every call: ucxx::cuda_span, and the stack entries ucxx::cuda_copy and ucxx::cuda_ipc.
// A program that includes this links the CUDA runtime, and still starts where there is no driver.
#pragma once

// The protocols come with this header, so that no other program has to compile them.
#include <ucxx/proto/device/equip.hpp>
#include <ucxx/transport/cuda/copy.hpp>
#include <ucxx/transport/cuda/ipc.hpp>
#include <ucxx/transport/cuda/span.hpp>
