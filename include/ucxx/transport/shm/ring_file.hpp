// The file that holds a connection's rings, as one of its two ends sees it.
#pragma once

#include <cstdint>

#include <ucxx/base/inlining.hpp>
#include <ucxx/base/mapping.hpp>
#include <ucxx/transport/shm/baton.hpp>
#include <ucxx/transport/shm/ring.hpp>

namespace ucxx::impl::shm {

/// What the file begins with.
struct ring_pair {
  ring from_dialer;
  ring to_dialer;
};

/// The whole of a file that is long enough.
struct annexed_pair {
  ring_pair rings;
  annex from_dialer;
  annex to_dialer;
};

enum class role : std::uint8_t { dialer, acceptor };

class ring_file {
 public:
  ring_file(const descriptor& file, role side)
      : memory_(file, sealed_size(file) >= sizeof(annexed_pair) ? sizeof(annexed_pair) : sizeof(ring_pair)),
        number_(inode_of(file)),
        has_dialed_(side == role::dialer) {}

  [[nodiscard]] ring& outgoing() const noexcept { return ring_from(has_dialed_); }
  [[nodiscard]] ring& incoming() const noexcept { return ring_from(!has_dialed_); }

  // Null in a short file.
  [[nodiscard]] annex* outgoing_annex() const noexcept { return annex_from(has_dialed_); }
  [[nodiscard]] annex* incoming_annex() const noexcept { return annex_from(!has_dialed_); }

  /// The same at both ends, or 0 if it is not known.
  [[nodiscard]] UCXX_TRIVIAL std::uint64_t number() const noexcept { return number_; }

  [[nodiscard]] slot& baton_line() const noexcept { return ring_from(true).baton; }
  [[nodiscard]] baton::side baton_side() const noexcept {
    return has_dialed_ ? baton::side::first : baton::side::second;
  }

  /// For whoever must keep it mapped for longer. Nothing else may be called afterwards.
  [[nodiscard]] mapping release() noexcept { return std::move(memory_); }

 private:
  [[nodiscard]] ring& ring_from(bool dialer) const noexcept {
    auto& both = *reinterpret_cast<ring_pair*>(memory_.data());
    return dialer ? both.from_dialer : both.to_dialer;
  }

  [[nodiscard]] annex* annex_from(bool dialer) const noexcept {
    if (memory_.size() < sizeof(annexed_pair)) return nullptr;
    auto& all = *reinterpret_cast<annexed_pair*>(memory_.data());
    return dialer ? &all.from_dialer : &all.to_dialer;
  }

  mapping memory_;
  std::uint64_t number_;
  bool has_dialed_;
};

}  // namespace ucxx::impl::shm
