// A put, a get or an atomic operation in flight.
#pragma once

#include <cstdint>

#include <ucxx/proto/core/offloader.hpp>
#include <ucxx/proto/rma/atomics.hpp>
#include <ucxx/proto/wire.hpp>

namespace ucxx::impl {

/// `word` is the remote address of its data. For an atomic operation, `data` is where the old value goes.
struct access_operation : operation {
  atomic_request atomic;
  std::uint64_t atomic_address = 0;
  region_gates gates;
  wire::block_place place{};       ///< Of its data, if the region is mapped and a fence holds it back.
  std::uint64_t seen = 0;          ///< Where an adapter puts the old value.
  bool awaits_visibility = false;  ///< Its data is written, and its signal goes another way.
  bool adapter_atomic =
      false;  ///< Its atomic is for the owner's adapter to carry out, however it gets there.
  /// Goes on in frames with what an adapter has left.
  void (*emulate)(engine&, access_operation&) noexcept = nullptr;

  [[nodiscard]] bool has_data_left() const noexcept { return kind != op_kind::atomic && offset < size; }
};

}  // namespace ucxx::impl
