// An active message between its arrival and the end of its handler's use of it.
#pragma once

#include <ucxx/base/array.hpp>
#include <ucxx/proto/rendezvous/transfer.hpp>

namespace ucxx::impl {

/// Handlers never run inside a transport, so it holds a copy.
struct am_arrival final : task {
  endpoint_state* origin = nullptr;  ///< What `reply()` gives.
  std::uint16_t id = 0;
  bool at_sender = false;  ///< The data is yet to be fetched, through `pending`.
  mutable_bytes storage;   ///< The data, unless it came by rendezvous, and then the user header.
  mutable_bytes fetched;   ///< The data of a rendezvous, if the handler asked for it here.
  std::size_t header_size = 0;
  offer pending;  ///< Its size is that of the data, however that came.
  /// `storage` for a short message. The budget does not count it: it is used only when the handler is next.
  /// While `at_sender`, it holds the message's entry in the offer_index instead.
  alignas(pool::max_alignment) array<std::byte, 64> within;

  [[nodiscard]] const_bytes header() const noexcept { return storage.last(header_size); }
  [[nodiscard]] const_bytes data() const noexcept {
    return fetched.empty() ? storage.first(storage.size() - header_size) : fetched;
  }
  [[nodiscard]] bool has_data() const noexcept { return data().size() == pending.size; }

  // am_service defines these.
  void run(engine& owner) override;
  void drop(engine& owner) noexcept override;
};

}  // namespace ucxx::impl
