// Finds, without blocking, which of several addresses answers. A dead one delays the next only briefly.
#pragma once

#include <deque>
#include <functional>
#include <string>
#include <vector>

#include <ucxx/transport/tcp/socket.hpp>

namespace ucxx::impl::tcp {

class dialer {
 public:
  /// Whether a connection may leave from that address of this host.
  using filter = std::function<bool(const ip_address&)>;

  dialer(std::shared_ptr<hub> owner, const std::vector<ip_endpoint>& places, filter allows = {})
      : hub_(std::move(owner)), allows_(std::move(allows)), untried_(places.begin(), places.end()) {}

  /// The connected socket, once there is one. If it proves to lead nowhere, calling again tries the rest.
  /// Throws if this process lacks the resources.
  socket advance() {
    const time_point now = clock::now();
    while (!untried_.empty() && (attempts_.empty() || now >= next_start_)) start_next(now);
    for (auto each = attempts_.begin(); each != attempts_.end();) {
      const int state = each->line.state(POLLOUT | POLLRDHUP);
      if (state == POLLOUT) return choose(*each);
      each = has_failed(*each, state, now) ? attempts_.erase(each) : each + 1;
    }
    return {};
  }

  [[nodiscard]] bool exhausted() const noexcept { return untried_.empty() && attempts_.empty(); }

  /// When `advance` has something to do, even if no socket becomes ready.
  [[nodiscard]] time_point due() const noexcept {
    if (attempts_.empty()) return {};
    return untried_.empty() ? attempts_.front().give_up : next_start_;
  }

  void note_failure(const ip_endpoint& place, std::string_view cause) noexcept {
    try {
      failures_.append(failures_.empty() ? "" : "; ").append(text_of(place)).append(": ").append(cause);
    } catch (const std::bad_alloc&) {
      failures_.clear();  // The other addresses are still worth trying.
    }
  }

  /// What went wrong at each address.
  [[nodiscard]] const std::string& failures() const noexcept { return failures_; }

 private:
  struct attempt {
    socket line;
    ip_endpoint place;
    time_point give_up;
  };

  static constexpr duration head_start = std::chrono::milliseconds(200);

  void start_next(time_point now) {
    const ip_endpoint place = untried_.front();
    untried_.pop_front();
    socket line;
    try {
      line = socket(hub_, place.protocol());
    } catch (const std::system_error& error) {
      if (error.code() == std::errc::address_family_not_supported)
        return note_failure(place, error.code().message());
      if (attempts_.empty()) throw;
      // One of those under way may yet succeed, or free its descriptor.
      untried_.push_front(place);
      next_start_ = now + head_start;
      return;
    }
    if (const asio_error error = line.start_connect(place)) {
      // With IPv6 this also means that the host has no such address of its own.
      if (error.value() == EADDRNOTAVAIL && place.address().is_v4() && exhausted())
        raise(errc::out_of_resources, "connect: no local port is free (net.ipv4.ip_local_port_range)");
      return note_failure(place, error.message());
    }
    // The kernel can give a socket the very port that it dials, and it then talks to itself.
    if (line.local() == place) return note_failure(place, "Connection refused");
    if (allows_ && !allows_(line.local().address())) {
      return note_failure(place, "the route to it is through a device that UCXX_NET_DEVICES leaves out");
    }
    line.watch(EPOLLOUT | EPOLLET, nullptr);
    attempts_.push_back({std::move(line), place, after(hub_->patience)});
    next_start_ = now + head_start;
  }

  bool has_failed(const attempt& pending, int state, time_point now) {
    if (state == 0 && now < pending.give_up) return false;
    const asio_error error = state != 0 ? pending.line.take_error() : asio::error::timed_out;
    if (!error && redials_left_-- > 0) {
      untried_.push_front(pending.place);  // It got tired of waiting while this process was busy elsewhere.
    } else {
      note_failure(pending.place, error ? error.message() : "it hung up at once");
    }
    return true;
  }

  socket choose(attempt& winner) {
    socket line = std::move(winner.line);
    for (const attempt& other : attempts_) {
      if (other.line) untried_.push_front(other.place);
    }
    attempts_.clear();
    return line;
  }

  std::shared_ptr<hub> hub_;
  filter allows_;
  std::deque<ip_endpoint> untried_;
  std::vector<attempt> attempts_;
  time_point next_start_;
  int redials_left_ = 3;
  std::string failures_;
};

}  // namespace ucxx::impl::tcp
