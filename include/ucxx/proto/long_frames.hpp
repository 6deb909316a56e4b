// Long frames that come piece by piece, so that a transport can read them straight into the receiver's
// buffer.
#pragma once

#include <optional>

#include <ucxx/base/address_ranges.hpp>
#include <ucxx/base/concepts.hpp>
#include <ucxx/proto/assembly.hpp>
#include <ucxx/proto/core/engine.hpp>
#include <ucxx/proto/rma/target.hpp>
#include <ucxx/proto/tagged/service.hpp>

namespace ucxx::impl {

/// The start of such a frame is handled as a short fragment, and each later piece as the next. The operation,
/// or a put's region, is looked up every time, because it may end, or hand over to a receive, in between.
class long_frame_service final : public service, frame_sink {
 public:
  static constexpr service_slot slot = service_slot::long_frames;

  explicit long_frame_service(engine& owner) noexcept : engine_(owner) { owner.in.long_frame_sink = this; }

 private:
  std::optional<frame_cursor> begin(connection_base& connection, std::uint8_t id, const_bytes start,
                                    std::size_t size) noexcept override {
    const auto* over = static_cast<const link*>(connection.owner);
    if (over != nullptr && over->remote->intercepted) return std::nullopt;
    if (id == wire::put) return begin_put(connection, start, size);
    const bool whole = id == wire::eager_only || id == wire::sync_only;
    const bool first = id == wire::eager_first || id == wire::sync_first;
    if (!whole && !first && id != wire::eager_middle && id != wire::data && id != wire::get_reply)
      return std::nullopt;
    wire::reader body(start);
    frame_cursor at{
        id, first ? body.take<wire::first_header>().message : body.take<wire::fragment_header>().owner};
    if (whole) at.owner = number_of(&connection);  // As good as any id that no sender uses.
    guarded(connection, is_repeatable(id), [&](const link& from) {
      whole ? begin_whole(*from.remote, at, start, size) : engine_.in.dispatch(from, id, start);
    });
    return at;
  }

  mutable_bytes room(connection_base& connection, frame_cursor at) noexcept override {
    mutable_bytes rest;
    guarded(connection, false, [&](const link& from) {
      if (at.id == wire::put) {
        if (std::byte* place = target().locate(at.address, at.left)) rest = {place, at.left};
        return;
      }
      const operation& op = find(*from.remote, at);
      if (!op.packed && op.status == success) rest = {op.data + op.offset, op.size - op.offset};
    });
    return rest;
  }

  void append(connection_base& connection, frame_cursor& at, const_bytes bytes) noexcept override {
    guarded(connection, false, [&](const link& from) {
      if (at.id == wire::put) return append_put(*from.remote, at, bytes);
      operation& op = find(*from.remote, at);
      const bool in_place = !op.packed && op.status == success && bytes.data() == op.data + op.offset;
      if (in_place) op.offset += bytes.size();
      assembly::append(engine_, op, in_place ? const_bytes() : bytes);
    });
  }

  void refuse(connection_base& connection) noexcept override {
    if (const auto* from = static_cast<const link*>(connection.owner))
      engine_.in.postpone_or_fail(*from, true);
  }

  /// A message that has begun has its memory already, and only its end can free that.
  bool wants_more(connection_base& connection) noexcept override {
    const auto* from = static_cast<const link*>(connection.owner);
    return from == nullptr || !from->remote->throttled || from->remote->doomed ||
           !from->remote->assembling.empty();
  }

  void begin_whole(peer& from, frame_cursor at, const_bytes start, std::size_t size) {
    wire::reader body(start);
    const auto tag = body.take<std::uint64_t>();
    const std::uint64_t request = at.id == wire::sync_only ? body.take<wire::sync_header>().request : 0;
    const std::size_t total = size - (start.size() - body.rest().size());
    engine_.use<tag_service>().arrive_first(from, {tag, total, at.owner}, body.rest(), request);
  }

  [[nodiscard]] rma_target& target() const noexcept { return engine_.use<rma_target>(); }

  /// Its handler gets it whole if it misses the regions, or if puts to device memory may have to be confirmed
  /// first.
  std::optional<frame_cursor> begin_put(connection_base& connection, const_bytes start,
                                        std::size_t size) noexcept {
    wire::reader body(start);
    const auto header = body.take<wire::put_header>();
    frame_cursor at{wire::put, header.endpoint, header.address, size - sizeof header};
    if (!engine_.has<rma_target>() || engine_.devices != nullptr ||
        target().locate(at.address, at.left) == nullptr)
      return std::nullopt;
    append(connection, at, body.rest());
    return at;
  }

  void append_put(peer& from, frame_cursor& at, const_bytes bytes) const noexcept {
    target().store(from, at.owner, at.address, bytes, at.left);
    at.address += bytes.size();
    at.left -= bytes.size();
  }

  [[nodiscard]] operation& find(peer& from, frame_cursor at) const {
    if (at.id == wire::data) return engine_.ops.named(at.owner, from, phase::awaiting_data);
    if (at.id == wire::get_reply) return engine_.ops.named(at.owner, from, phase::awaiting_reply);
    return assembly::find(from, at.owner);
  }

  template <callable<const link&> Action>
  void guarded(connection_base& connection, bool repeatable, Action action) noexcept {
    const auto* from = static_cast<const link*>(connection.owner);
    if (from == nullptr || from->remote->failure != success) return;
    try {
      action(*from);
      from->remote->shortage.note_frame_taken();
    } catch (const std::exception&) {
      engine_.in.postpone_or_fail(*from, repeatable);
    }
  }

  engine& engine_;
};

}  // namespace ucxx::impl
