// A worker connected to the other side's, and the conversation that keeps the two in step.
#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>

#include "../stack.hpp"
#include "watchdog.hpp"

namespace ucxx::perf {

using tools::stack;

/// The leader has the plans and the clock. In a loopback one process is both.
enum class role : std::uint8_t { leader, follower, both };

/// Both sides call it with their own text, and get the other's.
using exchanger = std::function<std::string(const std::string&)>;

/// A failure that both sides know of, so that they are still in step.
class refusal : public std::runtime_error {
 public:
  using runtime_error::runtime_error;
};

inline std::string to_text(const_bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}
inline const_bytes to_bytes(const std::string& text) { return std::as_bytes(std::span(text)); }

inline void write_text(const stack::endpoint& line, const std::string& text) {
  const auto size = static_cast<std::uint32_t>(text.size());
  const std::string framed = to_text(std::as_bytes(std::span(&size, 1))) + text;
  line.write(to_bytes(framed)).wait();
}

inline std::string read_text(const stack::endpoint& line) {
  constexpr std::uint32_t longest = 64 << 10;
  std::uint32_t size = 0;
  line.read(std::as_writable_bytes(std::span(&size, 1))).wait();
  if (size > longest) throw std::runtime_error("the other side is not ucxx-perf");
  std::string text(size, '\0');
  if (size != 0) line.read(std::as_writable_bytes(std::span(text))).wait();
  return text;
}

inline exchanger exchanger_over(const stack::endpoint& line) {
  return [line](const std::string& mine) {
    write_text(line, mine);
    return read_text(line);
  };
}

/// Runs `step` on both sides, and returns what it returned on the other. If it throws on either, both refuse.
inline std::string together(const exchanger& exchange, const std::function<std::string()>& step) {
  std::string mine;
  try {
    mine = '+' + step();
  } catch (const std::exception& error) {
    mine = std::string("-") + error.what();
  }
  const std::string theirs = exchange(mine);
  if (mine.starts_with('-')) throw refusal(mine.substr(1));
  if (!theirs.starts_with('+')) throw refusal("on the other side: " + theirs.substr(theirs.empty() ? 0 : 1));
  return theirs.substr(1);
}

class session {
 public:
  /// `introduce` is needed only here. Throws `refusal`.
  session(const config& settings, perf::role own_role, const watchdog& patience, const exchanger& introduce)
      : role(own_role), watchdog(patience) {
    const std::string address =
        together(introduce, [&] { return to_text(worker_.emplace(settings).address()); });
    together(introduce, [&] {
      for (std::optional<stack::endpoint>& each : endpoints_)
        each.emplace(worker_->connect(to_bytes(address)));
      return std::string();
    });
    exchange = role == role::both ? introduce : exchanger_over(control());
    lifeline_ = endpoints_[2]->read(never_written_);
  }

  const perf::role role;
  const perf::watchdog& watchdog;
  exchanger exchange;

  [[nodiscard]] stack& worker() { return *worker_; }
  [[nodiscard]] const stack::endpoint& peer() const { return *endpoints_[0]; }
  /// Only its stream is used, which no test's wildcard can match.
  [[nodiscard]] const stack::endpoint& control() const { return *endpoints_[1]; }

  /// Throws if the other side has gone. A handler or a mapped region would never tell.
  void check_peer() {
    if (lifeline_.ended()) lifeline_.wait();
  }

  template <std::predicate Done>
  void await(Done done) {
    worker_->progress_until([&] { return done() || lifeline_.ended(); });
    check_peer();
  }

 private:
  std::optional<stack> worker_;
  std::array<std::optional<stack::endpoint>, 3> endpoints_;
  std::array<std::byte, 1> never_written_{};
  request lifeline_;
};

}  // namespace ucxx::perf
