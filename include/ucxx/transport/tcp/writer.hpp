// The outgoing half of a connection: it gathers short frames into one write, and keeps what a write left
// over.
#pragma once

#include <algorithm>
#include <array>
#include <memory>

#include <ucxx/transport/tcp/socket.hpp>
#include <ucxx/transport/tcp/wire.hpp>

namespace ucxx::impl::tcp {

/// Its calls throw std::bad_alloc only before they have changed anything.
class writer {
 public:
  [[nodiscard]] std::size_t unwritten() const noexcept { return end_ - begin_; }
  [[nodiscard]] std::size_t capacity() const noexcept { return capacity_; }
  /// How far into the stream it has been given frames, and how far the socket has taken them.
  [[nodiscard]] std::uint64_t given() const noexcept { return written_ + unwritten(); }
  [[nodiscard]] std::uint64_t written() const noexcept { return written_; }
  /// Whether the socket had no room for all of the last write.
  [[nodiscard]] bool blocked() const noexcept { return blocked_; }

  /// Whether the kernel waits for more before it sends the end of the last write. `flush` ends that.
  [[nodiscard]] bool corked() const noexcept { return corked_; }
  /// Why the socket takes no more, if it is broken.
  [[nodiscard]] const asio_error& error() const noexcept { return error_; }

  /// After this, appending that many bytes cannot throw.
  void reserve(std::size_t more) {
    if (capacity_ - end_ < more) [[unlikely]]
      grow(more);
  }

  void append(const frame& out) {
    const prefix head = prefix_of(out);
    reserve(sizeof head + out.size());
    keep(bytes_of(head));
    out.copy_to(&bytes_[end_]);
    end_ += out.size();
  }

  void flush(socket& line) noexcept {
    if (std::exchange(corked_, false) && unwritten() == 0) line.push();
    if (unwritten() == 0 || error_) return;
    const auto [size, error] = line.write(asio::buffer(&bytes_[begin_], unwritten()));
    consume(size);
    conclude(error);
  }

  /// Writes what is held and then the frame, which is copied only as far as the socket does not take it.
  void write(socket& line, const frame& out) {
    if (out.size() < copy_below || retaining_) {
      append(out);
      return flush(line);
    }
    const prefix head = prefix_of(out);
    reserve(sizeof(prefix) + cache_line + sizeof head + out.size());
    pad_for(out);
    keep(bytes_of(head));
    keep(out.header);
    const std::array parts{asio::const_buffer(&bytes_[begin_], unwritten()),
                           asio::const_buffer(out.payload.data(), out.payload.size()),
                           asio::const_buffer(out.trailer.data(), out.trailer.size())};
    // A fragment would otherwise end in a packet of a few bytes, which costs as much as a full one.
    corked_ = out.continued;
    auto [size, error] = line.write(parts, corked_ ? MSG_MORE : 0);
    size -= consume(size);
    for (const const_bytes part : {out.payload, out.trailer}) {
      const std::size_t taken = std::min(size, part.size());
      keep(part.subspan(taken));
      size -= taken;
      written_ += taken;
    }
    conclude(error);
  }

  /// While this is on, all that has been written is kept as well, for `rewind`.
  void retain(bool on) noexcept {
    retaining_ = on;
    consume(0);
  }
  [[nodiscard]] bool retaining() const noexcept { return retaining_; }

  /// Starts the stream again, for another socket.
  void rewind() noexcept {
    begin_ = written_ = 0;
    blocked_ = false;
    error_.clear();
  }

  /// Frees a large buffer if it has had little to do since the previous call.
  void trim() noexcept {
    const std::uint64_t carried = written_ - std::exchange(written_at_trim_, written_);
    if (carried > capacity_ / 4 || end_ != 0 || capacity_ <= 2 * copy_below) return;
    bytes_.reset();
    capacity_ = 0;
  }

 private:
  /// Below this, a copy costs less than having the kernel gather the parts.
  static constexpr std::size_t copy_below = 4096;

  static prefix prefix_of(const frame& out) noexcept {
    return {out.id, static_cast<std::uint32_t>(out.size())};
  }

  [[gnu::noinline]] void grow(std::size_t more) {
    const std::size_t capacity = std::max(end_ + more, 2 * capacity_);
    auto larger = std::make_unique_for_overwrite<std::byte[]>(capacity);  // NOLINT(*-avoid-c-arrays)
    copy_bytes(larger.get(), bytes_.get(), end_);
    bytes_ = std::move(larger);
    capacity_ = capacity;
  }

  /// The kernel copies a write to the start of a page. With a few bytes of header in front, a payload that
  /// starts near one too lands just past its own offset, and a Zen 3 then copies several times slower. So an
  /// empty frame gives it the same place in a cache line on both sides.
  void pad_for(const frame& out) noexcept {
    static constexpr std::array<std::byte, cache_line> zeros{};
    const std::size_t ahead = unwritten() + 2 * sizeof(prefix) + out.header.size();
    const std::size_t size = (reinterpret_cast<std::uintptr_t>(out.payload.data()) - ahead) % cache_line;
    keep(bytes_of(prefix{keepalive, static_cast<std::uint32_t>(size)}));
    keep({zeros.data(), size});
  }

  void keep(const_bytes part) noexcept {
    copy_bytes(bytes_.get() + end_, part.data(), part.size());
    end_ += part.size();
  }

  void conclude(const asio_error& outcome) noexcept {
    error_ = outcome;
    blocked_ = unwritten() != 0 && !outcome;
  }

  /// Returns how many of that many written bytes came from the buffer.
  std::size_t consume(std::size_t size) noexcept {
    size = std::min(size, unwritten());
    begin_ += size;
    written_ += size;
    if (begin_ == end_ && !retaining_) begin_ = end_ = 0;
    return size;
  }

  std::unique_ptr<std::byte[]> bytes_;  // NOLINT(*-avoid-c-arrays): a vector would touch every page
  std::size_t capacity_ = 0;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  std::uint64_t written_ = 0;
  std::uint64_t written_at_trim_ = 0;
  asio_error error_;
  bool blocked_ = false;
  bool corked_ = false;
  bool retaining_ = false;
};

}  // namespace ucxx::impl::tcp
