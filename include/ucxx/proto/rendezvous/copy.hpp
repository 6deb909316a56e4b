// Moving a rendezvous without frames: by reading, by writing, or by both at once. One piece a poll.
#pragma once

#include <algorithm>
#include <atomic>

#include <ucxx/base/far_copy.hpp>
#include <ucxx/base/replace.hpp>
#include <ucxx/proto/copy_choice.hpp>
#include <ucxx/proto/rendezvous/claim.hpp>
#include <ucxx/proto/rendezvous/sender.hpp>
#include <ucxx/proto/rendezvous/transfer.hpp>

namespace ucxx::impl {

/// It names its transfer by id, so it simply lapses if the transfer ends first.
struct copy_task : operation {
  /// Long enough that a system call's overhead vanishes, short enough that a poll returns soon.
  static constexpr std::uint64_t max_piece = std::uint64_t{1} << 20;

  std::uint64_t transfer = 0;
  remote_buffer far_end;
  std::uint64_t piece_size = max_piece;
  std::uint64_t pieces_per_step = 1;
  claim shared;  ///< Empty if this side copies it all.

  struct piece {
    std::uint64_t offset = 0;
    std::uint64_t size = 0;  ///< 0: none is left.
  };

  piece unsent;                  ///< At a sender that answers in frames, the piece that it has taken.
  std::uint32_t signs_seen = 0;  ///< At its receiver, the peer's `signs_of_work` when it last looked.
  time_point heard;              ///< When it first found that unchanged, or zero.

  piece next_piece() {
    std::uint64_t start = offset;
    if (shared) {
      const std::uint64_t index = shared.take();
      if (index == claim::none) return {};
      wire::require(index <= (size - 1) / piece_size, "a claim word names a piece outside its message");
      start = index * piece_size;
    }
    const piece next{start, std::min(piece_size, size - start)};
    offset += next.size;
    return next;
  }

  /// What is left of `pieces_per_step` pieces, as one.
  piece next_stretch() {
    piece all = next_piece();
    for (std::uint64_t count = 1; count < pieces_per_step && all.size != 0; ++count) {
      const piece next = next_piece();
      if (next.size == 0) break;
      const bool in_front = shared.is_in_front();
      wire::require(in_front ? next.offset == all.offset + all.size : next.offset + next.size == all.offset,
                    "the pieces at one end of a claim word do not lie side by side");
      all = {in_front ? all.offset : next.offset, all.size + next.size};
    }
    return all;
  }
};

inline copy_task& start_copy(engine& worker, operation& op, const remote_buffer& far_end,
                             advance_function advance) {
  const std::uint64_t transfer = worker.ops.id_of(op);
  auto& copy = worker.ops.create_internal<copy_task>(op.endpoint->remote, advance);
  copy.transfer = transfer;
  copy.size = op.size;
  copy.far_end = far_end;
  worker.copies.push_back(copy);
  worker.ops.bell.stir();
  return copy;
}

/// A sender that gives up closes the links that it knows, and it may never have accepted our lane.
inline bool has_closed_a_link(const peer& sender) noexcept {
  // Keeps a copy's loads ahead of this check that the sender still stood behind its buffer.
  std::atomic_thread_fence(std::memory_order_acquire);
  for (const link& each : sender.links) {
    if (each.transport->closed_by_peer(*each.connection)) return true;
  }
  return false;
}

inline bool read_piece(engine& worker, operation& op, const remote_buffer& far_end, copy_task::piece part) {
  peer& from = op.endpoint->remote;
  any_transport& transport = *from.lane.transport;
  if (const std::byte* mapped = map_buffer(from, far_end.place, op.size)) {
    op.store(part.offset, {mapped + part.offset, part.size}, copy_far);
    return !has_closed_a_link(from);
  }
  const bool copied = !op.packed && from.path->link.can_copy &&
                      transport.read(*from.lane.connection, {op.data + part.offset, part.size},
                                     far_end.address + part.offset);
  if (!copied) worker.peers.reroute(from);
  return copied && !has_closed_a_link(from);
}

inline bool write_piece(engine& worker, const operation& op, const remote_buffer& far_end,
                        copy_task::piece part) {
  peer& to = op.endpoint->remote;
  any_transport& transport = *to.lane.transport;
  if (std::byte* mapped = map_buffer(to, far_end.place, op.size)) {
    if (transport.closed_by_peer(*to.lane.connection)) return false;
    const copy_function copy = to.distance.far() ? copy_around_cache : copy_far;
    copy(mapped + part.offset, op.data + part.offset, part.size);
    return true;
  }
  const bool copied =
      to.path->link.can_copy &&
      transport.write(*to.lane.connection, {op.data + part.offset, part.size}, far_end.address + part.offset);
  if (!copied) worker.peers.reroute(to);
  return copied;
}

/// The receiver's step, alone or in a split.
inline step pull(engine& worker, operation& task) {
  auto& copy = static_cast<copy_task&>(task);
  auto* op = static_cast<receive_operation*>(worker.ops.find(copy.transfer));
  if (op == nullptr || op->phase != phase::fetching) return step::handled;
  const copy_task::piece part = copy.next_stretch();
  if (part.size == 0) return step::handled;
  account_copied(worker, *op, part.size, !op->copy_failed && read_piece(worker, *op, copy.far_end, part));
  return copy.offset == copy.size ? step::finished : step::blocked;
}

/// For how long the sender may show no sign of work before the receiver reads the message itself.
inline duration patience_for(const engine& worker, const operation& receive) noexcept {
  // Enough for one that has come back to answer. Else each of many short messages would wait for the whole.
  if (receive.endpoint->remote.seems_away) return std::chrono::microseconds(4);
  // Several pieces' worth of time, so that a sender which is at work is left to it.
  constexpr duration usual = std::chrono::microseconds(50);
  if (!copy_choice::reading_slows_sender(worker, receive)) return usual;
  // It gets the time to make another such message, and each further one that is matched is a sign of work.
  constexpr std::uint64_t bytes_per_nanosecond = 10;
  return usual + std::chrono::nanoseconds(std::min(receive.size, least_overflowing) / bytes_per_nanosecond);
}

/// The receiver's step while the sender's frames are expected to bring everything.
inline step pull_if_stalled(engine& worker, operation& task) {
  auto& copy = static_cast<copy_task&>(task);
  const operation* op = worker.ops.find(copy.transfer);
  if (op == nullptr || op->phase != phase::fetching) return step::handled;
  // Those of its other messages count too, and so do ours that it takes: this one's turn will come.
  peer& sender = op->endpoint->remote;
  if (impl::replace(copy.signs_seen, sender.signs_of_work) != sender.signs_of_work) {
    copy.heard = {};
    return step::blocked;
  }
  const time_point now = clock::now();
  if (copy.heard == time_point()) copy.heard = now;
  if (now - copy.heard < patience_for(worker, *op)) return step::blocked;
  sender.seems_away = true;
  // A receiver whose answers are not being read would otherwise run ahead, and queue them without limit.
  // Programs count on a mapped buffer needing nothing of its owner, though.
  const bool may_read = sender.control.empty() || copy.far_end.place.nonce != 0;
  const bool has_read = may_read && pull(worker, copy) != step::handled;
  // A sender that has no room gives its piece back, so it tries for a while before it lets the worker sleep.
  return has_read || now - copy.heard <= std::chrono::milliseconds(10) ? step::blocked : step::handled;
}

/// The sender's step when it answers a split in frames. It waits in the peer's queue, like any other send.
inline step push_frames(engine& worker, operation& task) {
  auto& copy = static_cast<copy_task&>(task);
  const operation* op = worker.ops.find(copy.transfer);
  while (op != nullptr) {
    if (copy.unsent.size == 0) copy.unsent = copy.next_piece();
    if (copy.unsent.size == 0) break;
    const wire::fragment_header header{copy.remote, copy.unsent.offset};
    if (!worker.out.send(
            copy, {wire::data, wire::bytes_of(header), {op->data + header.offset, copy.unsent.size}})) {
      // The application may now leave for a long time, and the receiver must be able to finish without it.
      if (copy.shared.give_back()) copy.unsent = {};
      return step::blocked;
    }
    ++op->endpoint->remote.signs_of_work;
    copy.unsent = {};
  }
  return step::finished;
}

/// The sender's step in a split.
inline step push_share(engine& worker, operation& task) {
  auto& copy = static_cast<copy_task&>(task);
  const operation* op = worker.ops.find(copy.transfer);
  const copy_task::piece part = op != nullptr ? copy.next_stretch() : copy_task::piece{};
  if (part.size == 0) return step::handled;
  const bool written = write_piece(worker, *op, copy.far_end, part);
  answer(worker, op->endpoint->remote, wire::atp, copy.remote,
         written ? wire::status::ok : wire::status::io_error, part.size);
  return written ? step::blocked : step::finished;
}

/// The sender's step in a put.
inline step push_all(engine& worker, operation& task) {
  auto& copy = static_cast<copy_task&>(task);
  operation* op = worker.ops.find(copy.transfer);
  if (op == nullptr) return step::handled;
  const bool written = write_piece(worker, *op, copy.far_end, copy.next_piece());
  if (written && copy.offset < copy.size) return step::blocked;
  worker.out.submit(*op, written ? send_written : send_data);
  return step::finished;
}

inline void on_split(engine& worker, const link& from, wire::reader body) {
  const auto header = body.take<wire::split_header>();
  peer& receiver = *from.remote;
  operation& op = worker.ops.named(header.sender_request, receiver, phase::offered);
  const std::span<std::atomic<std::uint64_t>> words =
      from.transport->claims(*from.connection, claim_set::theirs);
  wire::require(header.claim < words.size() && header.piece_size != 0 && op.size != 0 && !op.packed,
                "a split copy is malformed");
  const remote_buffer far_end = buffer_description::read(header.address, body);
  // With no way to write, it leaves all the pieces to the receiver.
  const bool in_frames = header.address == 0;
  if (!in_frames && !receiver.path->link.can_copy && map_buffer(receiver, far_end.place, op.size) == nullptr)
    return;
  copy_task& copy = start_copy(worker, op, far_end, push_share);
  copy.remote = header.receiver_request;
  copy.piece_size = header.piece_size;
  const bool from_front = (header.generation & wire::split_header::from_front) != 0;
  copy.shared = claim(words[header.claim], header.generation & ~wire::split_header::from_front,
                      from_front ? claim::side::front : claim::side::back);
  wire::require(!in_frames || header.piece_size <= receiver.path->link.max_frame - max_protocol_header,
                "a piece does not fit a frame");
  copy.phase = phase::moving;
  if (in_frames) return worker.out.submit(copy, push_frames);
  if (far_end.place.nonce == 0 || !is_amd()) return;
  // The receiver has just written the claim word.
  const std::size_t elsewhere = (header.claim + words.size() / 2) % words.size();
  receiver.distance.record(timed_load(words[header.claim], words[elsewhere]).took);
  // Far away, it would read this core's cache at a third of the speed at which this core writes to memory.
  if (receiver.distance.far()) copy.pieces_per_step = copy_task::max_piece / header.piece_size;
}

}  // namespace ucxx::impl
