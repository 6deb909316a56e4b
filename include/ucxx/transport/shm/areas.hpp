// The bulk areas of a ring, as its producer chooses among them and writes to them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include <ucxx/base/far_copy.hpp>
#include <ucxx/base/inlining.hpp>
#include <ucxx/base/separate_loads.hpp>
#include <ucxx/transport/shm/ring.hpp>
#include <ucxx/transport/types.hpp>

namespace ucxx::impl::shm {

/// Positions count bytes from the ring's first use.
struct area {
  std::byte* bytes;
  std::uint32_t number;

  [[nodiscard]] UCXX_TRIVIAL std::byte* at(std::uint32_t position) const noexcept {
    return bytes + position % bulk_size;
  }

  UCXX_FLATTENED void write(const frame& out, std::uint32_t position) const noexcept {
    std::byte* const target = at(position);
    copy_header(target, out.header);
    copy_to_cached(target + out.header.size(), out.payload.data(), out.payload.size());
    if (!out.trailer.empty())
      copy_bytes(target + out.size() - out.trailer.size(), out.trailer.data(), out.trailer.size());
  }

  void write_around_cache(const frame& out, std::uint32_t position) const noexcept {
    gather_around_cache(at(position), {load_separately(out.header), load_separately(out.payload),
                                       load_separately(out.trailer)});
  }

  // Three ways to take lines from the consumer's cache. The last two need them to be free.

  /// It stops at the wrap.
  void prefetch(std::uint32_t start, std::uint32_t length) const noexcept {
    const std::byte* const end = bytes + std::min(start % bulk_size + length, bulk_size);
    for (const std::byte* line = at(start); line < end; line += cache_line) prefetch_for_write(line);
  }

  void touch(std::uint32_t start, std::uint32_t length) const noexcept {
    const area copy = *this;  // The stores could alias `bytes`, as far as the compiler knows.
    for (std::uint32_t done = 0; done < length; done += cache_line) *copy.at(start + done) = {};
  }

  /// The bytes must not wrap.
  void clear(std::uint32_t start, std::uint32_t length) const noexcept { std::memset(at(start), 0, length); }
};

/// With an annex, each lap takes the next area, so that the consumer's cache has let go of its lines.
class area_picker {
 public:
  area_picker(ring& shared, std::uint32_t least_annexed) noexcept
      : ring_(&shared), least_annexed_(least_annexed) {}

  void use(annex& more) noexcept { annex_ = &more; }
  [[nodiscard]] UCXX_TRIVIAL bool uses_annex() const noexcept { return annex_ != nullptr; }

  [[nodiscard]] UCXX_TRIVIAL area own() const noexcept { return {ring_->bulk.data(), 0}; }

  [[nodiscard]] area pick(std::uint32_t start, std::uint32_t length) const noexcept {
    return annex_ == nullptr || length < least_annexed_ ? own() : in_turn(start);
  }

  /// For a frame of any length, after that many more calls of `spread`. There must be an annex.
  [[nodiscard]] area in_turn(std::uint32_t start, std::uint32_t later = 0) const noexcept {
    const std::uint32_t number = (start / bulk_size + shift_ + later) % area_count;
    return {bulk_area(*ring_, annex_, number), number};
  }

  /// Puts the next frame in another area, out of reach of the consumer's prefetcher.
  void spread() noexcept { ++shift_; }
  /// Each lap undoes the spreading, which could else use a line more often than once in `area_count` laps.
  void note_frame(std::uint32_t start, std::uint32_t length) noexcept {
    if (start % bulk_size < length) shift_ = 0;
  }

  /// `unreleased` is in bytes.
  void note_lag(std::uint32_t unreleased) noexcept {
    lag_memory_ = unreleased > max_close_lag ? lag_readings : std::max(lag_memory_, 1U) - 1;
  }
  /// Its prefetcher then runs on into frames that are complete, which helps it.
  [[nodiscard]] UCXX_TRIVIAL bool consumer_lags() const noexcept { return lag_memory_ != 0; }

 private:
  /// A consumer that keeps up has yet to release up to a step, and a frame or two.
  static constexpr std::uint32_t max_close_lag = 3 * bulk_size / release_fraction / 2;
  /// For how many readings a lag counts. Each burst begins without one.
  static constexpr std::uint32_t lag_readings = 3;

  ring* ring_;
  annex* annex_ = nullptr;
  std::uint32_t least_annexed_;
  std::uint32_t shift_ = 0;
  std::uint32_t lag_memory_ = 0;
};

}  // namespace ucxx::impl::shm
