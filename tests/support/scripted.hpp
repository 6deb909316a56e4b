// A transport between the workers of one process that does what a test tells it to. It has only what
// ucxx::transport demands.
#pragma once

#include <cstdint>
#include <deque>
#include <list>
#include <mutex>
#include <string>
#include <system_error>
#include <unordered_map>
#include <utility>
#include <vector>

#include <ucxx/transport/concepts.hpp>

namespace support {

struct frame_copy {
  unsigned id = 0;
  std::string body{};
};

/// What one worker's transport is to do, and what it has done.
struct script {
  static constexpr std::size_t unlimited = SIZE_MAX;

  std::size_t accepts = unlimited;                          ///< How many more frames it takes.
  ucxx::send_result afterwards = ucxx::send_result::retry;  ///< Its answer to those that follow.
  bool holds = false;  ///< Frames are `posted`, and leave with the first progress after this is cleared.
  bool refuses_to_connect = false;
  bool records = false;
  std::vector<frame_copy> sent{};
};

/// `Model` gives the name and the attributes.
template <class Model>
class basic_scripted : public script {
 public:
  static constexpr std::string_view name = Model::name;
  static constexpr ucxx::interface_attributes attributes = Model::attributes;
  static constexpr std::size_t max_device_address = 0;
  static constexpr std::size_t max_interface_address = 0;
  static constexpr std::size_t max_short = 256;
  static constexpr std::size_t max_frame = std::size_t{20} << 10;

  struct connection : ucxx::connection_base {
    connection(basic_scripted& at, ucxx::worker_id to, bool dialed) : home(at), peer(to), announced(dialed) {}

    ucxx::send_result send(const ucxx::frame& out) noexcept {
      const std::scoped_lock guard(network().lock);
      if (far_end == nullptr || out.size() > max_frame) return ucxx::send_result::failed;
      if (home.accepts == 0) return home.afterwards;
      if (home.accepts != unlimited) --home.accepts;
      frame_copy copy{out.id, std::string(out.size(), '\0')};
      out.copy_to(reinterpret_cast<std::byte*>(copy.body.data()));
      if (home.records) home.sent.push_back(copy);
      const bool held_back = home.holds || !held.empty();
      (held_back ? held : far_end->inbox).push_back(std::move(copy));
      return held_back ? ucxx::send_result::posted : ucxx::send_result::done;
    }

    basic_scripted& home;
    ucxx::worker_id peer;
    bool announced;
    connection* far_end = nullptr;
    std::deque<frame_copy> inbox;
    std::deque<frame_copy> held;
    std::string loss;  ///< A reason that is yet to be reported.
  };

  /// While this is set, a new worker finds the transport absent.
  static inline bool refuses_to_open = false;

  explicit basic_scripted(const ucxx::transport_context& context) : id_(context.id) {
    if (refuses_to_open)
      throw std::system_error(std::make_error_code(std::errc::no_such_device), "the script forbids it");
    if (context.segment_size != 0) interface_.attributes.segment_size = context.segment_size;
    const std::scoped_lock guard(network().lock);
    network().members[id_] = this;
  }
  basic_scripted(const basic_scripted&) = delete;
  basic_scripted& operator=(const basic_scripted&) = delete;
  ~basic_scripted() {
    const std::scoped_lock guard(network().lock);
    while (!connections_.empty()) close(connections_.front());
    network().members.erase(id_);
  }

  [[nodiscard]] std::span<const ucxx::interface_address> interfaces() const noexcept {
    return {&interface_, 1};
  }

  [[nodiscard]] std::string_view why_unreachable(const ucxx::remote_interface& remote) const noexcept {
    return remote.id == id_ ? "the peer is this worker" : "";
  }

  connection& connect(const ucxx::remote_interface& remote) {
    const std::scoped_lock guard(network().lock);
    if (refuses_to_connect || !network().members.contains(remote.id))
      throw std::system_error(std::make_error_code(std::errc::connection_refused));
    connection& ours = connections_.emplace_back(*this, remote.id, true);
    connection& theirs = of(remote.id).connections_.emplace_back(of(remote.id), id_, false);
    ours.far_end = &theirs;
    theirs.far_end = &ours;
    return ours;
  }

  void close(connection& link) noexcept {
    const std::scoped_lock guard(network().lock);
    cut(link, "its worker closed the connection");
    connections_.remove_if([&](const connection& each) { return &each == &link; });
  }

  unsigned progress(ucxx::transport_events& events) noexcept {
    const std::scoped_lock guard(network().lock);
    unsigned count = 0;
    for (connection& link : connections_) count += serve(link, events);
    return count;
  }

  // For tests.

  static basic_scripted& of(ucxx::worker_id worker) { return *network().members.at(worker); }

  /// Breaks every connection to the peer. Both ends report the reason.
  void lose(ucxx::worker_id peer, const std::string& reason) {
    for (connection& link : connections_) {
      if (link.peer == peer) cut(link, reason);
    }
  }

  /// The frame arrives as if the peer, which must be connected, had sent it.
  void inject(ucxx::worker_id peer, frame_copy forged) {
    for (connection& link : connections_) {
      if (link.peer == peer) return link.inbox.push_back(std::move(forged));
    }
    throw std::system_error(std::make_error_code(std::errc::not_connected));
  }

 private:
  struct registry {
    std::recursive_mutex lock;  ///< Lets each worker have a thread of its own.
    std::unordered_map<ucxx::worker_id, basic_scripted*> members;
  };

  static registry& network() {
    static registry all;
    return all;
  }

  static void cut(connection& link, const std::string& reason) {
    if (link.far_end == nullptr) return;
    link.loss = link.far_end->loss = reason;
    std::exchange(link.far_end, nullptr)->far_end = nullptr;
  }

  unsigned serve(connection& link, ucxx::transport_events& events) const {
    unsigned count = 0;
    if (!std::exchange(link.announced, true)) events.accepted(link, link.peer);
    for (; !link.inbox.empty(); link.inbox.pop_front(), ++count) {
      // A buffer of the exact size, so that a sanitizer sees a read past the end of the frame.
      const auto bytes = std::as_bytes(std::span(link.inbox.front().body));
      const std::vector<std::byte> body(bytes.begin(), bytes.end());
      events.received(link, static_cast<std::uint8_t>(link.inbox.front().id), body);
    }
    if (!holds && !link.held.empty() && link.far_end != nullptr) {
      for (; !link.held.empty(); link.held.pop_front(), ++count)
        link.far_end->inbox.push_back(std::move(link.held.front()));
      events.flushed(link);
    }
    if (link.loss.empty()) return count;
    events.lost(link, std::exchange(link.loss, {}));
    return count + 1;
  }

  ucxx::worker_id id_;
  ucxx::interface_address interface_{.attributes = attributes};
  std::list<connection> connections_;
};

struct nearby_model {
  static constexpr std::string_view name = "scripted";
  static constexpr ucxx::interface_attributes attributes{
      .overhead = 64e-9, .bandwidth = 4e9, .latency = 1e-6, .segment_size = 2048};
};

struct distant_model {
  static constexpr std::string_view name = "distant";
  static constexpr ucxx::interface_attributes attributes{
      .overhead = 1e-6, .bandwidth = 8e9, .latency = 16e-6, .segment_size = 4096};
};

using scripted = basic_scripted<nearby_model>;
/// More bandwidth than `scripted`, but a worse score.
using distant = basic_scripted<distant_model>;

}  // namespace support
