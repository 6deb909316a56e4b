// A transport between two workers in one thread, whose frames the fuzzer can alter on their way. It has the
// capabilities of shm, so that every protocol is in reach.
#pragma once

#include <unistd.h>

#include <deque>

#include <ucxx/transport/concepts.hpp>

#include "fuzz/input.hpp"

namespace fuzz {

class tapped {
 public:
  static constexpr std::string_view name = "tapped";
  static constexpr ucxx::interface_attributes attributes{
      .overhead = 16e-9, .bandwidth = 12e9, .latency = 128e-9, .segment_size = 512};
  static constexpr ucxx::copy_attributes copy{.overhead = 2e-6, .bandwidth = 5e9};
  static constexpr std::size_t max_device_address = 0;
  static constexpr std::size_t max_interface_address = 0;
  static constexpr std::size_t max_short = 128;
  static constexpr std::size_t max_frame = std::size_t{10} << 10;
  /// It never gets a second connection, but this installs the handlers of rails' offers and of stripes.
  static constexpr bool multirail = true;

  struct packet {
    std::uint8_t id = 0;
    bytes body{};
  };

  struct connection : ucxx::connection_base {
    enum class state : std::uint8_t { unused, dialed, open, closed };

    ucxx::send_result send(const ucxx::frame& out) noexcept {
      require(out.size() <= max_frame, "a frame is longer than the transport allows");
      if (room == 0) return ucxx::send_result::retry;
      --room;
      packet sent{out.id, bytes(out.size())};
      out.copy_to(sent.body.data());
      far_end().inbox.push_back(std::move(sent));
      return ucxx::send_result::done;
    }

    // The kernel would check the peer's address, so only this side's buffer matters.
    [[nodiscard]] static std::string_view why_no_copy() noexcept { return ""; }
    [[nodiscard]] bool read(ucxx::mutable_bytes to, std::uint64_t) const noexcept {
      std::ranges::fill(to, std::byte{1});
      return copies;
    }
    [[nodiscard]] bool write(ucxx::const_bytes from, std::uint64_t) const noexcept {
      touch(from);
      return copies;
    }

    std::span<std::atomic<std::uint64_t>> claims(ucxx::claim_set set) noexcept {
      return set == ucxx::claim_set::ours ? words : far_end().words;
    }

    static ucxx::shared_block map(ucxx::shared_block::handle block) { return {::getpid(), block}; }
    [[nodiscard]] bool closed_by_peer() const noexcept { return far_end().now == state::closed; }

    [[nodiscard]] connection& far_end() const noexcept { return *other; }

    connection* other = nullptr;
    ucxx::worker_id home{};
    state now = state::unused;
    std::deque<packet> inbox;
    std::size_t room = SIZE_MAX;  ///< How many more frames it takes.
    bool copies = true;
    bool cut = false;
    std::array<std::atomic<std::uint64_t>, 2> words{};
  };

  /// The next two workers take its ends, in order.
  struct cable {
    cable() {
      ends[0].other = &ends[1];
      ends[1].other = ends.data();
      next_end = ends.data();
    }
    cable(const cable&) = delete;
    cable& operator=(const cable&) = delete;
    ~cable() { next_end = nullptr; }

    std::array<connection, 2> ends;
  };

  explicit tapped(const ucxx::transport_context& context) : end_(*next_end) {
    end_.home = context.id;
    next_end = end_.other;
  }

  [[nodiscard]] std::span<const ucxx::interface_address> interfaces() const noexcept {
    return {&interface_, 1};
  }

  [[nodiscard]] static std::string_view why_unreachable(const ucxx::remote_interface& remote) noexcept {
    touch(remote.device);
    touch(remote.address);
    return "";
  }

  connection& connect(const ucxx::remote_interface&) noexcept {
    end_.now = connection::state::open;
    if (end_.far_end().now == connection::state::unused) end_.far_end().now = connection::state::dialed;
    return end_;
  }

  static void close(connection& link) noexcept { link.now = connection::state::closed; }

  unsigned progress(ucxx::transport_events& events) noexcept {
    if (end_.now == connection::state::dialed) {
      end_.now = connection::state::open;
      events.accepted(end_, end_.far_end().home);
    }
    if (end_.now != connection::state::open) return 0;
    unsigned count = 0;
    for (; !end_.inbox.empty(); end_.inbox.pop_front(), ++count)
      events.received(end_, end_.inbox.front().id, bytes(end_.inbox.front().body));
    if (end_.cut || end_.closed_by_peer()) events.lost(end_, "the cable is cut");
    return count;
  }

 private:
  static inline connection* next_end = nullptr;

  connection& end_;
  ucxx::interface_address interface_{.attributes = attributes};
};

}  // namespace fuzz
