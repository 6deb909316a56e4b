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
      { taker.begin(id, bytes, bytes.size()) } -> std::same_as<std::optional<frame_cursor>>;
      { taker.room(cursor) } -> std::same_as<mutable_bytes>;
      taker.append(cursor, bytes);
    };

class reader {
 public:
  /// The rest of a shorter frame is read with whatever follows it. That of a longer one gets its own place.
  static constexpr std::size_t least_long = 8192;
  static constexpr std::size_t block = 32768;
  /// All the readers of a worker share one, so a connection holds only the ends of frames.
  using scratch = std::array<std::byte, least_long + block>;

  /// Reads once. The size is 0 if nothing happened.
  template <frame_taker Taker>
  socket::moved pull(socket& line, scratch& space, Taker& taker) {
    if (stalled_) return {taker.wants_more() ? resume(space, taker) : 0U, {}};
    const mutable_bytes direct = missing_ != 0 ? destination(taker) : mutable_bytes();
    // One long frame tends to follow another, and whatever of it lands in the scratch space is copied twice.
    const std::size_t ahead = expects_long_ && direct.size() == missing_ ? peek_size : block;
    const asio::mutable_buffer next(&space[carried_.size()], ahead);
    const socket::moved got =
        direct.empty() ? line.read(next)
                       : line.read(std::array{asio::mutable_buffer(direct.data(), direct.size()), next});
    if (got.size == 0) return got;
    const std::size_t placed = std::min(got.size, direct.size());
    if (placed != 0) extend(direct.first(placed), taker);
    parse(restore(space, got.size - placed), taker);
    return got;
  }

  /// Whether it holds frames that were not wanted yet.
  [[nodiscard]] bool stalled() const noexcept { return stalled_; }

  /// Frees the buffers that are not in use, nor have been since the previous call.
  void trim() noexcept {
    if (!std::exchange(has_gathered_, false) && missing_ == 0) gathered_ = {};
    if (carried_.empty()) carried_.shrink_to_fit();
  }

 private:
  /// Holds the longest header that a frame_sink must see.
  static constexpr std::size_t least_start = 64;
  static constexpr std::size_t peek_size = 512;

  struct buffer {
    // NOLINTNEXTLINE(*-avoid-c-arrays): only the pages that data fills are touched
    std::unique_ptr<std::byte[]> bytes;
    std::size_t capacity = 0;
  };

  template <frame_taker Taker>
  unsigned resume(scratch& space, Taker& taker) {
    stalled_ = false;
    parse(restore(space, 0), taker);
    return 1;
  }

  /// Puts the carried bytes in front of those just read.
  const_bytes restore(scratch& space, std::size_t fresh) noexcept {
    const const_bytes all(space.data(), carried_.size() + fresh);
    copy_bytes(space.data(), carried_.data(), carried_.size());
    carried_.clear();
    return all;
  }

  template <frame_taker Taker>
  mutable_bytes destination(Taker& taker) {
    if (!cursor_) return {&gathered_.bytes[current_.length - missing_], missing_};
    const mutable_bytes room = taker.room(*cursor_);
    return room.first(std::min(room.size(), missing_));
  }

  template <frame_taker Taker>
  void parse(const_bytes bytes, Taker& taker) {
    if (const std::size_t rest = std::min(bytes.size(), missing_); rest != 0) {
      extend(bytes.first(rest), taker);
      bytes = bytes.subspan(rest);
    }
    while (bytes.size() >= sizeof(prefix)) {
      stalled_ = !taker.wants_more();
      if (stalled_) break;
      const auto head = load<prefix>(bytes);
      const const_bytes body = bytes.subspan(sizeof head);
      taker.expect(head);
      expects_long_ = sizeof head + head.length > least_long;
      if (body.size() < head.length) {
        if (expects_long_ && body.size() >= least_start) return begin(head, body, taker);
        break;
      }
      taker.take(head.id, body.first(head.length));
      bytes = body.subspan(head.length);
    }
    carried_.assign(bytes.begin(), bytes.end());
  }

  template <frame_taker Taker>
  void begin(prefix head, const_bytes start, Taker& taker) {
    current_ = head;
    cursor_ = taker.begin(head.id, start, head.length);
    if (!cursor_) {
      has_gathered_ = true;
      if (gathered_.capacity < head.length) {
        // NOLINTNEXTLINE(*-avoid-c-arrays)
        gathered_ = {std::make_unique_for_overwrite<std::byte[]>(head.length), head.length};
      }
      copy_bytes(gathered_.bytes.get(), start.data(), start.size());
    }
    missing_ = head.length - start.size();
  }

  /// The next bytes of a long frame. Unless a sink takes them, they lie in `gathered_` already.
  template <frame_taker Taker>
  void extend(const_bytes bytes, Taker& taker) {
    missing_ -= bytes.size();
    if (cursor_) return taker.append(*cursor_, bytes);
    if (missing_ == 0) taker.take(current_.id, {gathered_.bytes.get(), current_.length});
  }

  std::vector<std::byte> carried_;  ///< Read, but not yet handed over.
  bool expects_long_ = false;
  bool stalled_ = false;

  // The long frame that is coming in.
  prefix current_{};
  std::size_t missing_ = 0;
  std::optional<frame_cursor> cursor_;
  buffer gathered_;
  bool has_gathered_ = false;
};

}  // namespace ucxx::impl::tcp
