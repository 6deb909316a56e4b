// The incoming half of a connection: it cuts the stream into frames, and reads long ones to where they
// belong.
#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <vector>

#include <ucxx/transport/tcp/socket.hpp>
#include <ucxx/transport/tcp/wire.hpp>

namespace ucxx::impl::tcp {

/// Whom a reader hands frames to. `begin`, `room` and `append` are as in frame_sink.
template <class T>
concept frame_taker =
    requires(T& taker, std::uint8_t id, const_bytes bytes, frame_cursor cursor, prefix head) {
      /// Throws if such a frame must not come.
      taker.expect(head);
      /// False leaves the next frame, and the socket, unread.
      { taker.wants_more() } -> std::same_as<bool>;
      taker.take(id, bytes);
      /// For the exception being handled: asks the worker whether the frame may wait.
      taker.refuse();
      /// True once after a `take` or a `begin` that must be repeated later.
      { taker.has_refused() } -> std::same_as<bool>;
      { taker.begin(id, bytes, bytes.size()) } -> std::same_as<std::optional<frame_cursor>>;
      { taker.room(cursor) } -> std::same_as<mutable_bytes>;
      taker.append(cursor, bytes);
    };

class reader {
 public:
  /// The rest of a shorter frame is read with whatever follows it. That of a longer one gets its own place.
  static constexpr std::size_t least_long = 8192;
  static constexpr std::size_t block = 32768;
  /// A little over the 64 KiB that the kernel hands on as one packet. A longer frame is still arriving when
  /// its start is read, and a copy would only hold up the rest.
  static constexpr std::size_t long_block = 2 * block + least_long;
  /// All the readers of a worker share one, so a connection holds only the ends of frames.
  struct scratch {
    scratch() { replenish(); }  // NOLINT(*-member-init): a read fills it
    void replenish() {
      for (; stocked < spares.size(); ++stocked) spares[stocked].reserve(bytes.size());
    }

    std::array<std::byte, least_long + long_block> bytes;
    /// For readers that have bytes left over, and find no memory for them.
    std::array<std::vector<std::byte>, 4> spares;
    std::size_t stocked = 0;
  };

  /// Reads once. The size is 0 if nothing happened.
  template <frame_taker Taker>
  socket::moved pull(socket& line, scratch& space, Taker& taker) {
    if (std::exchange(lacks_spare_, false)) stalled_ = false;
    if (stalled_) return {taker.wants_more() ? resume(space, taker) : 0U, {}};
    if (space.stocked == 0 && !restock(space, taker)) [[unlikely]]
      return {0, {}};
    const mutable_bytes direct = missing_ != 0 ? destination(taker) : mutable_bytes();
    const asio::mutable_buffer next(&space.bytes[carried_.size()], read_ahead(direct.size()));
    const socket::moved got =
        direct.empty() ? line.read(next)
                       : line.read(std::array{asio::mutable_buffer(direct.data(), direct.size()), next});
    if (got.size == 0) return got;
    const std::size_t placed = std::min(got.size, direct.size());
    if (placed != 0) extend(direct.first(placed), taker);
    carry(parse(restore(space, got.size - placed), taker), space);
    return got;
  }

  /// Whether it holds frames that were not wanted yet.
  [[nodiscard]] bool stalled() const noexcept { return stalled_; }

  /// Frees the buffers that are not in use, nor have been since the previous call.
  void trim() noexcept {
    if (!std::exchange(has_gathered_, false) && missing_ == 0 && !awaits_taking_) gathered_ = {};
    if (carried_.empty()) carried_.shrink_to_fit();
  }

 private:
  /// Holds the longest header that a frame_sink must see.
  static constexpr std::size_t least_start = 64;
  static constexpr std::size_t peek_size = 512;
  /// In a stream, copying frames of up to this length costs less than a read for each.
  static constexpr std::size_t max_copied = block / 4 * 3;

  struct buffer {
    // NOLINTNEXTLINE(*-avoid-c-arrays): only the pages that data fills are touched
    std::unique_ptr<std::byte[]> bytes;
    std::size_t capacity = 0;
  };

  /// How much to read behind `direct` bytes. The next frame is likely to be as long as the last, and what
  /// lands in the scratch space is copied twice. But between frames, its header alone would cost a read.
  [[nodiscard]] std::size_t read_ahead(std::size_t direct) const noexcept {
    if (last_length_ <= max_copied || direct != missing_) return block;
    return missing_ == 0 && last_length_ <= long_block ? long_block : peek_size;
  }

  template <frame_taker Taker>
  [[gnu::noinline]] unsigned resume(scratch& space, Taker& taker) {
    stalled_ = false;
    const bool had_gathered = awaits_taking_;
    if (had_gathered) take_gathered(taker);
    const const_bytes bytes = restore(space, 0);
    carry(parse(bytes, taker), space);
    return carried_.size() != bytes.size() || had_gathered != awaits_taking_ ? 1 : 0;
  }

  /// Without a spare, what it read might have nowhere to stay. So that waits in the socket.
  template <frame_taker Taker>
  [[gnu::cold, gnu::noinline]] bool restock(scratch& space, Taker& taker) {
    try {
      space.replenish();
    } catch (const std::bad_alloc&) {
      if (space.stocked != 0) return true;
      taker.refuse();
      if (!taker.has_refused()) throw;
      stalled_ = lacks_spare_ = true;
    }
    return !stalled_;
  }

  void carry(const_bytes rest, scratch& space) {
    try {
      if (rest.size() > carried_.capacity()) space.replenish();
      carried_.reserve(rest.size());
    } catch (const std::bad_alloc&) {
      if (rest.size() > carried_.capacity()) carried_.swap(space.spares[--space.stocked]);
    }
    carried_.assign(rest.begin(), rest.end());
  }

  /// Puts the carried bytes in front of those just read.
  const_bytes restore(scratch& space, std::size_t fresh) noexcept {
    const const_bytes all(space.bytes.data(), carried_.size() + fresh);
    copy_bytes(space.bytes.data(), carried_.data(), carried_.size());
    carried_.clear();
    return all;
  }

  template <frame_taker Taker>
  mutable_bytes destination(Taker& taker) {
    if (!cursor_) return {&gathered_.bytes[current_.length - missing_], missing_};
    const mutable_bytes room = taker.room(*cursor_);
    return room.first(std::min(room.size(), missing_));
  }

  /// Returns the bytes that cannot be handed over yet.
  template <frame_taker Taker>
  const_bytes parse(const_bytes bytes, Taker& taker) {
    if (const std::size_t rest = std::min(bytes.size(), missing_); rest != 0) {
      extend(bytes.first(rest), taker);
      bytes = bytes.subspan(rest);
    }
    while (!stalled_ && bytes.size() >= sizeof(prefix)) {
      const auto head = load<prefix>(bytes);
      const const_bytes body = bytes.subspan(sizeof head);
      taker.expect(head);
      const bool is_long = sizeof head + head.length > least_long;
      last_length_ = head.length;
      const bool whole = body.size() >= head.length;
      if (!whole && (!is_long || body.size() < least_start)) break;
      stalled_ = !taker.wants_more() ||
                 !(whole ? take(head.id, body.first(head.length), taker) : begin(head, body, taker));
      if (!stalled_) bytes = body.subspan(std::min<std::size_t>(head.length, body.size()));
    }
    return bytes;
  }

  /// This and `begin` return false if there is no memory for the frame.
  template <frame_taker Taker>
  static bool take(std::uint8_t id, const_bytes body, Taker& taker) {
    taker.take(id, body);
    return !taker.has_refused();
  }

  template <frame_taker Taker>
  [[gnu::noinline]] bool begin(prefix head, const_bytes start, Taker& taker) {
    cursor_ = taker.begin(head.id, start, head.length);
    if (taker.has_refused()) return false;
    if (!cursor_) {
      has_gathered_ = true;
      try {
        if (gathered_.capacity < head.length) {
          // NOLINTNEXTLINE(*-avoid-c-arrays)
          gathered_ = {std::make_unique_for_overwrite<std::byte[]>(head.length), head.length};
        }
      } catch (const std::bad_alloc&) {
        taker.refuse();
        if (taker.has_refused()) return false;
        throw;
      }
      copy_bytes(gathered_.bytes.get(), start.data(), start.size());
    }
    current_ = head;
    missing_ = head.length - start.size();
    return true;
  }

  /// The next bytes of a long frame. Unless a sink takes them, they lie in `gathered_` already.
  template <frame_taker Taker>
  void extend(const_bytes bytes, Taker& taker) {
    missing_ -= bytes.size();
    if (cursor_) return taker.append(*cursor_, bytes);
    if (missing_ == 0) take_gathered(taker);
  }

  template <frame_taker Taker>
  void take_gathered(Taker& taker) {
    stalled_ = awaits_taking_ = !take(current_.id, {gathered_.bytes.get(), current_.length}, taker);
  }

  std::vector<std::byte> carried_;  ///< Read, but not yet handed over.
  std::uint32_t last_length_ = 0;
  bool stalled_ = false;
  bool lacks_spare_ = false;  ///< That is why it is stalled.

  // The long frame that is coming in.
  prefix current_{};
  std::size_t missing_ = 0;
  std::optional<frame_cursor> cursor_;
  buffer gathered_;
  bool has_gathered_ = false;
  bool awaits_taking_ = false;
};

}  // namespace ucxx::impl::tcp
