// Letting an arriving frame wait in its transport while there is no memory to keep it.
#pragma once

#include <cstdint>

#include <ucxx/base/clock.hpp>
#include <ucxx/base/inlining.hpp>
#include <ucxx/base/replace.hpp>
#include <ucxx/base/text.hpp>
#include <ucxx/proto/wire.hpp>
#include <ucxx/transport/types.hpp>

namespace ucxx::impl {

/// The frames that bring something to keep. Their handlers allocate before they change anything.
constexpr bool is_repeatable(std::uint8_t id) noexcept {
  using namespace wire;
  return id == eager_only || id == eager_first || id == sync_only || id == sync_first || id == rts ||
         id == stream || id == get_request || id == am_single || id == am_single_reply || id == am_first ||
         id == rail_offer || id == stripe;
}

/// One peer's wait for memory, or for a descriptor.
class shortage {
 public:
  bool seen = false;  ///< A frame has been made to wait since this was last cleared.

  UCXX_TRIVIAL void note_frame_taken() noexcept { waiting_ = false; }

  /// For a frame that has met std::bad_alloc. All behind it waits too, perhaps the very message that the
  /// application needs before it frees anything, so this gives up on it after `patience`.
  [[gnu::cold]] bool postpones(connection_base& connection, duration patience) noexcept {
    if (!connection.repeats) return false;
    if (since_ == time_point()) warn("a message waits to be taken in", "there is no memory for it");
    return connection.refused = goes_on(patience);
  }

  /// Notes that something of the peer's waits. False once that has lasted too long.
  bool goes_on(duration patience) noexcept {
    if (!impl::replace(waiting_, true)) since_ = clock::now();
    return seen = clock::now() - since_ < patience;
  }

 private:
  bool waiting_ = false;
  time_point since_;
};

}  // namespace ucxx::impl
