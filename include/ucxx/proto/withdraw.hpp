// Taking back a synchronous or an offered message.
#pragma once

#include <ucxx/proto/core/engine.hpp>

namespace ucxx::impl {

/// Asks the receiver to drop a message that it has not matched. Its answer settles the outcome for both.
inline void ask_to_withdraw(engine& worker, const operation& op) noexcept {
  const auto kind = op.kind == op_kind::am_send ? wire::offer_kind::active_message : wire::offer_kind::tagged;
  worker.out.notify(op.endpoint->remote, wire::cancel,
                    wire::bytes_of(wire::cancel_header{op.word, op.id, kind}));
}

}  // namespace ucxx::impl
