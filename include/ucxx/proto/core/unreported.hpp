// Which failures the next flush reports: each that nobody else would hear of, and a loss that cost data.
#pragma once

#include <ucxx/proto/core/operation.hpp>

namespace ucxx::impl::unreported {

/// For an outgoing operation, as it ends. The caller knows what it has canceled.
inline errc at_end(const operation& op) noexcept {
  if (op.status == success || op.status == errc::canceled || op.kind == op_kind::end_stream) return success;
  return op.status == errc::peer_lost || op.is_unobserved() ? op.status : success;
}

/// For one whose outcome is dropped unseen after that, and for a flush.
inline errc when_dropped(const operation& op) noexcept {
  if (op.kind == op_kind::flush) return op.status != op.cancel_reason ? op.status : success;
  const bool is_news = op.is_outgoing() && op.status != errc::peer_lost && op.status != errc::canceled;
  return is_news ? op.status : success;
}

}  // namespace ucxx::impl::unreported
