// Posting a tagged receive by the shortest way that its buffer's type allows.
#pragma once

#include <type_traits>
#include <utility>

#include <ucxx/payload.hpp>
#include <ucxx/proto/tagged.hpp>
#include <ucxx/request.hpp>

namespace ucxx::impl {

/// `source` is null for a receive from anyone.
template <receivable Buffer>
UCXX_FAST_PATH inline request receive_tagged(engine& worker, tag_match wanted, peer* source, Buffer&& buffer,
                                             const options& chosen) noexcept {
  auto& tagged = worker.use<tag_service>();
  if constexpr (is_layout<Buffer> && small_layout<std::remove_cvref_t<Buffer>>) {
    const payload erased = to_payload<direction::in>(std::as_const(buffer));
    constexpr std::size_t kept = sizeof(kept_packer<std::remove_cvref_t<Buffer>, direction::in>);
    return request_access::of(worker, tagged.receive(worker, wanted, source, buffer, erased, kept, chosen));
  } else {
    const payload erased = to_payload<direction::in>(std::forward<Buffer>(buffer));
    return request_access::of(worker, tagged.receive(worker, wanted, source, erased, chosen));
  }
}

}  // namespace ucxx::impl
