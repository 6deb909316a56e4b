// Memory that stays registered, and stands in for buffers that are quicker to copy than to register.
#pragma once

#include <bit>

#include <ucxx/base/address_ranges.hpp>
#include <ucxx/base/clock.hpp>
#include <ucxx/base/copy.hpp>
#include <ucxx/base/mapping.hpp>
#include <ucxx/base/text.hpp>
#include <ucxx/proto/offload/adapter.hpp>

namespace ucxx::impl {

/// Unlike a transport's staging, it lets one request move the whole buffer.
class bounce_area {
 public:
  static constexpr std::size_t unit = std::size_t{16} << 10;
  static constexpr std::size_t size = 64 * unit;
  /// A longer one would take the room of many short ones, which gain more.
  static constexpr std::size_t max_loan = size / 4;

  /// A bit for each of its units, which lie side by side.
  enum class loan : std::uint64_t { none };

  explicit bounce_area(adapter& at) noexcept : adapter_(at) {}

  [[nodiscard]] bool has_loans() const noexcept { return lent_ != 0; }

  /// For a write, it holds the bytes. None if there is no room, or too little memory may be locked.
  [[nodiscard]] loan lend(const remote_access& access, std::size_t interface) noexcept {
    const std::uint64_t units = find_units((access.local.size() - 1) / unit + 1);
    if (units == 0 || !open(interface)) return loan::none;
    lent_ |= units;
    if (access.what == remote_access::kind::write)
      copy_bytes(start_of(loan{units}), access.local.data(), access.local.size());
    return loan{units};
  }

  /// Points the access at what was lent for it.
  void redirect(remote_access& access, loan held, std::size_t interface) const noexcept {
    access.local = {start_of(held), access.local.size()};
    access.registered = {number_of(access.local.data()), pins_.find(interface)->local_key};
  }

  /// For an access that is done.
  void deliver(const remote_access& access, loan held) const noexcept {
    if (access.what == remote_access::kind::read)
      copy_bytes(access.local.data(), start_of(held), access.local.size());
  }

  void take_back(loan held) noexcept { lent_ &= ~static_cast<std::uint64_t>(held); }

  /// Before the transport closes.
  void close() noexcept { pins_ = {}; }

 private:
  [[nodiscard]] std::byte* start_of(loan held) const noexcept {
    return pages_.data() +
           static_cast<std::size_t>(std::countr_zero(static_cast<std::uint64_t>(held))) * unit;
  }

  /// The lowest run of so many free ones, which is the likeliest to be in the cache, or 0.
  [[nodiscard]] std::uint64_t find_units(std::size_t count) const noexcept {
    std::uint64_t starts = ~lent_;
    for (std::size_t found = 1; found < count; ++found) starts &= starts >> 1;
    return (starts & -starts) * ((std::uint64_t{1} << count) - 1);
  }

  bool open(std::size_t interface) noexcept {
    if (pins_.find(interface) != nullptr) return true;
    if (clock::now() < next_attempt_) return false;
    try {
      // Shared pages stay the adapter's after a fork, where private ones could be copied on a write.
      if (pages_.data() == nullptr) pages_ = mapping(size);
      pins_.at(adapter_, interface, {pages_.data(), size}, memory_rights::destination,
               number_of(pages_.data()));
      return true;
    } catch (const std::exception& error) {
      if (impl::replace(next_attempt_, after(std::chrono::seconds(1))) == time_point())
        warn("puts and gets are copied in short pieces", error.what());
      return false;
    }
  }

  adapter& adapter_;
  mapping pages_;
  pin_set pins_;
  std::uint64_t lent_ = 0;
  time_point next_attempt_;  ///< Zero until one has failed.
};

}  // namespace ucxx::impl
