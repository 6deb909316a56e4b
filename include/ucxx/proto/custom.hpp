// What a user's own protocol for tagged messages is written against. docs/extending.md walks through one.
#pragma once

#include <concepts>
#include <cstdint>

#include <ucxx/proto/core/engine.hpp>
#include <ucxx/proto/tagged/service.hpp>

namespace ucxx::inline v1 {

/// A tagged send of contiguous bytes, as its protocol sees it.
class outgoing {
 public:
  outgoing(impl::engine& worker, impl::operation& op, std::uint8_t frame_id) noexcept
      : worker_(worker), op_(op), frame_id_(frame_id) {}

  [[nodiscard]] ucxx::tag tag() const noexcept { return ucxx::tag{op_.word}; }
  [[nodiscard]] const_bytes data() const noexcept { return {op_.data, op_.size}; }
  /// Of a header and a payload together, on this link.
  [[nodiscard]] std::size_t max_frame() const noexcept { return op_.endpoint->remote.path->link.max_frame; }

  /// Sends one frame, if there is room. One beyond `max_frame` fails the whole send, and is false too.
  [[nodiscard]] bool send(const_bytes header, const_bytes payload = {}) noexcept {
    const frame out{frame_id_, header, payload};
    if (out.size() > max_frame()) op_.status = errc::out_of_range;
    if (op_.status != impl::success || !worker_.out.send(op_, frame(out))) return false;
    ++op_.offset;
    return true;
  }

  /// Where to go on after a call that found no room.
  [[nodiscard]] std::uint64_t frames_sent() const noexcept { return op_.offset; }

 private:
  impl::engine& worker_;
  impl::operation& op_;
  std::uint8_t frame_id_;
};

/// One frame of such a protocol, at the receiver.
class incoming {
 public:
  incoming(impl::engine& worker, impl::peer& from, const_bytes body) noexcept
      : worker_(worker), from_(from), body_(body) {}

  [[nodiscard]] const_bytes body() const noexcept { return body_; }
  [[nodiscard]] worker_id source() const noexcept { return from_.id; }

  /// Hands a whole message to matching, which copies it.
  void deliver(ucxx::tag label, const_bytes data) const {
    worker_.use<impl::tag_service>().arrive(from_, label.value, data);
  }

  /// Fails the sender's connection. `fault` is a string literal that says what is wrong with the frame.
  [[noreturn]] static void reject(const char* fault) { impl::wire::reject(fault); }

 private:
  impl::engine& worker_;
  impl::peer& from_;
  const_bytes body_;
};

template <class P>
concept protocol = requires(selection& request, outgoing& message, incoming& arrived) {
  /// From 128 to 255, and its own among the protocols of a stack.
  requires P::frame_id >= impl::wire::first_user_id&& P::frame_id <= 255;
  /// constexpr. Calls `request.add` with the sizes that it can carry and their cost.
  P::bid(request);
  /// True once the last frame is out. Otherwise it is called again later.
  { P::send(message) } -> std::same_as<bool>;
  P::receive(arrived);
};

}  // namespace ucxx::inline v1

namespace ucxx::impl {

/// Gives a user's protocol the shape of the built-in ones.
template <protocol P>
struct custom_protocol {
  static constexpr void bid(selection& request) {
    if (request.link.stock) return;
    if (request.key.operation == op::tag_send && request.key.local != buffer_kind::packed) P::bid(request);
  }

  static step advance(engine& worker, operation& op) {
    outgoing message(worker, op, P::frame_id);
    try {
      if (!P::send(message) && op.status == success) return step::blocked;
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::exception&) {
      if (op.phase != phase::unstarted) throw;
      op.status = errc::pack_failed;
    }
    ++worker.counters.sent_eager;
    return step::finished;
  }

  static void install(engine& worker) noexcept {
    worker.handle(P::frame_id, [](engine& receiver, const link& from, wire::reader body) {
      incoming arrived(receiver, *from.remote, body.rest());
      P::receive(arrived);
    });
  }
};

}  // namespace ucxx::impl
