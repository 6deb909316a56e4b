// Knowing that what was written has reached the peer's host. Until then it is lost if this process exits and
// the peer sends anything: the kernel then resets the connection.
#pragma once

#include <algorithm>
#include <cstdint>

#include <ucxx/transport/tcp/socket.hpp>
#include <ucxx/transport/tcp/writer.hpp>

namespace ucxx::impl::tcp {

class receipt {
 public:
  /// Stock UCX throws away what it has not read when an endpoint fails, so its kernel's word is not enough.
  receipt(const socket& line, const writer& stream, bool must_be_read) noexcept
      : line_(line), stream_(stream), read_(must_be_read ? 0 : UINT64_MAX) {}

  /// The peer has read all up to that position of the stream.
  void note_read(std::uint64_t position) noexcept { read_ = std::max(read_, position); }

  /// After the worker's frame has been given to the writer.
  void note(const frame& out) noexcept {
    all_ = stream_.given();
    if (out.awaited) awaited_ = all_;
  }

  [[nodiscard]] bool has_all() const noexcept { return read_ >= awaited_ && has_reached(all_); }

  /// Answers and notices matter no more once the peer has gone.
  [[nodiscard]] bool has_awaited() const noexcept { return read_ >= awaited_ && has_reached(awaited_); }

  /// Waits from now on for all that has been sent. False if it was waiting for just that.
  bool ask() noexcept {
    asked_ = clock::now();
    wanted_read_ = awaited_;
    return std::exchange(wanted_, all_) != all_;
  }
  [[nodiscard]] bool wanted() const noexcept { return wanted_ != 0; }

  /// When to look again, as no socket reports an acknowledgement. The longer it has taken, the less often.
  [[nodiscard]] time_point due() const noexcept {
    using std::chrono::milliseconds;
    return wanted()
               ? after(std::clamp<duration>((clock::now() - asked_) / 8, milliseconds(1), milliseconds(100)))
               : never;
  }

  /// True once, when what was asked for has happened.
  bool collect() noexcept {
    if (!wanted() || read_ < wanted_read_ || !has_reached(wanted_)) return false;
    wanted_ = 0;
    return true;
  }

 private:
  [[nodiscard]] bool has_reached(std::uint64_t position) const noexcept {
    return position == 0 || (line_ && stream_.written() >= position + line_.unacknowledged());
  }

  const socket& line_;
  const writer& stream_;
  time_point asked_;

  // Positions in the stream.
  std::uint64_t all_ = 0;
  std::uint64_t awaited_ = 0;
  std::uint64_t wanted_ = 0;
  std::uint64_t wanted_read_ = 0;
  std::uint64_t read_;
};

}  // namespace ucxx::impl::tcp
