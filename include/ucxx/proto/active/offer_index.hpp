// The active messages whose data is at their senders, by the names under which those may cancel them.
#pragma once

#include <new>

#include <ucxx/base/pointer_map.hpp>
#include <ucxx/proto/active/arrival.hpp>

namespace ucxx::impl {

/// An entry lies in the room that its arrival has for a short message, so it costs those nothing.
class offer_index {
 public:
  /// After this, one `add` needs no memory.
  void make_room() { index_.make_room(); }

  void add(am_arrival& offered) noexcept {
    const std::uint64_t key = key_of(offered.origin->remote, offered.pending.request);
    index_.insert(*new (offered.within.data()) entry{{{}, key}, &offered});
  }

  void remove(am_arrival& offered) noexcept {
    index_.erase(*std::launder(reinterpret_cast<entry*>(offered.within.data())));
  }

  /// Null if there is none.
  [[nodiscard]] am_arrival* find(const peer& from, std::uint64_t request) noexcept {
    const auto* found = static_cast<entry*>(index_.find(key_of(from, request)));
    return found != nullptr && &found->arrival->origin->remote == &from ? found->arrival : nullptr;
  }

 private:
  struct entry : key_index::entry {
    am_arrival* arrival;
  };
  static_assert(sizeof(entry) <= sizeof(am_arrival::within));

  static std::uint64_t key_of(const peer& from, std::uint64_t request) noexcept {
    return from.key() + request;
  }

  key_index index_;
};

}  // namespace ucxx::impl
