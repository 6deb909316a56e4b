// What an exception says of a failed operation, beside its code: the peer and the cause.
#pragma once

#include <string>

#include <ucxx/base/text.hpp>
#include <ucxx/proto/core/engine.hpp>

namespace ucxx::impl {

/// For one that has ended. The result may be empty.
inline const char* cause_of(const engine& worker, const operation& failed) noexcept {
  const peer* remote = worker.peers.find(worker_id{failed.remote});
  if (remote == nullptr) return "";
  const bool is_from_loss = failed.status == errc::peer_lost || failed.status == errc::timed_out ||
                            failed.status == remote->failure;
  if ((remote->is_lost() && is_from_loss) || failed.status == errc::unreachable)
    return remote->reason.c_str();
  if (failed.status == errc::peer_lost) {
    return remote->is_departing ? "it was destroyed before it had received a message"
                                : "this endpoint is from a call or a connection that has been given up";
  }
  if (failed.status == errc::closed && failed.kind == op_kind::write)
    return "the stream was closed here, or dropped there, or an earlier write broke off";
  return "";
}

/// Empty if no peer had a part in it.
inline std::string context_of(const engine& worker, const operation& failed) {
  if (failed.status == errc::truncated) return text("%lu bytes with tag 0x%lx", failed.size, failed.word);
  if (failed.endpoint == nullptr && (failed.kind != op_kind::flush || failed.remote == 0)) return {};
  const char* cause = cause_of(worker, failed);
  return text("worker %016lx%s%s", failed.remote, *cause != 0 ? ": " : "", cause);
}

}  // namespace ucxx::impl
