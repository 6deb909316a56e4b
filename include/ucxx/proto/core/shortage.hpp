// Letting an arriving frame wait in its transport while there is no memory to keep it.
#pragma once

#include <cstdint>

#include <ucxx/base/clock.hpp>
#include <ucxx/base/text.hpp>
#include <ucxx/proto/wire.hpp>
#include <ucxx/transport/types.hpp>

namespace ucxx::impl {

/// The frames that bring something to keep. Their handlers allocate before they change anything.
constexpr bool is_repeatable(std::uint8_t id) noexcept {
  using namespace wire;
  return id == eager_only || id == eager_first || id == sync_only || id == sync_first || id == rts ||
         id == stream || id == get_request || id == am_single || id == am_single_reply || id == am_first;
}

class shortage {
 public:
  /// For a frame that has met std::bad_alloc. All behind it waits too, perhaps the very message
  /// that the application needs before it frees anything, so this gives up after `patience`.
  [[gnu::cold]] bool postpones(connection_base& connection, duration patience) noexcept {
    if (!connection.repeats) return false;
    const time_point now = clock::now();
    if (now - last_seen_ > respite) {
      began_ = now;
      warn("a message waits to be taken in", "there is no memory for it");
    }
    last_seen_ = now;
    connection.refused = now - began_ < patience;
    return connection.refused;
  }

 private:
  static constexpr duration respite = std::chrono::seconds(1);

  time_point began_;
  time_point last_seen_;
};

}  // namespace ucxx::impl
