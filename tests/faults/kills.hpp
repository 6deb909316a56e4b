// A peer that is killed at a seeded point of its traffic.
#pragma once

#include <csignal>

#include "faults/traffic.hpp"

namespace faults {

inline constexpr const char* loopback = "127.0.0.1";

class kill_plan {
 public:
  explicit kill_plan(std::uint64_t seed) : seed_(seed) {
    std::mt19937_64 random(~seed);
    step_ = random() % 4 == 0 ? 0 : 1 + random() % 6;
    delay_ = std::chrono::nanoseconds(1 + random() % (std::uint64_t{1} << (14 + random() % 8)));
    dialer_ = static_cast<dialer>(random() % 3);
    // The receiver picks the scheme, so this has the survivor send by each of them.
    if (random() % 3 == 0) scheme_ = schemes[random() % schemes.size()];
  }

  /// Runs traffic with a new process until that is killed. Returns how long the loss went unnoticed.
  clock::duration outlive(stack& worker, ledger& book, const ucxx::config& chosen) const {
    const ucxx::impl::inherited<clock::time_point> death;
    const child victim([&](const child& line) { be_victim(line, chosen, death[0]); });
    const endpoint peer = connect_along(victim, worker);
    if (dialer_ == dialer::victim) await_call(worker);
    book.loss.reset();
    traffic(worker, book, peer, seed_).run_until_lost([] {});
    expect_killed(victim);
    expect_error(errc::peer_lost, "", [&] { peer.send(tag{3}, {}).wait(); });
    return *book.loss - death[0];
  }

  /// The same for a client or a server that is killed around its handshake.
  void outlive_call(stack& worker, stack::listener& door, const ucxx::config& chosen) const {
    const bool victim_calls = dialer_ != dialer::survivor;
    const std::uint16_t survivor_port = door.port();
    const child victim([&](const child& line) {
      stack own(chosen);
      stack::listener own_door = own.listen(loopback, 0);
      line.tell(std::as_bytes(std::span<const std::uint16_t>(std::array{own_door.port()})));
      signal_self(SIGKILL, delay_);
      await_loss(victim_calls ? own.connect(loopback, survivor_port) : own_door.accept());
    });
    std::uint16_t port = 0;
    std::memcpy(&port, victim.hear().data(), sizeof port);
    if (victim_calls) {
      if (auto request = door.next(clock::now() + 3ms)) await_loss(request->accept());
    } else {
      try {
        await_loss(worker.connect(loopback, port));
      } catch (const std::system_error& error) {
        if (error.code() != errc::unreachable) throw;
      }
    }
    expect_killed(victim);
  }

 private:
  enum class dialer : std::uint8_t { both, victim, survivor };
  using scheme = ucxx::rendezvous_scheme;
  static constexpr std::array schemes{scheme::messages, scheme::get, scheme::put, scheme::split};

  static void expect_killed(const child& victim) {
    const int how = victim.join();
    expect(WIFSIGNALED(how) && WTERMSIG(how) == SIGKILL);
  }

  /// Briefly, because the caller may be dead.
  static void await_call(stack& worker) {
    worker.progress_until([&] { return worker.peek(tag{0}).has_value(); }, clock::now() + 3ms);
  }

  void be_victim(const child& line, ucxx::config chosen, clock::time_point& death) const {
    chosen.rendezvous_scheme = scheme_;
    stack worker(chosen);
    ledger book(worker);
    const endpoint peer = connect_along(line, worker);
    std::uint64_t steps = 0;
    traffic(worker, book, peer, seed_).run_until_lost([&] {
      if (steps == step_) {
        death = clock::now() + delay_;
        signal_self(SIGKILL, delay_);
      }
      if (steps++ == 0 && dialer_ == dialer::survivor) await_call(worker);
    });
  }

  std::uint64_t seed_;
  std::uint64_t step_;              ///< The victim's clock starts ahead of this one. 0 is the set-up.
  std::chrono::nanoseconds delay_;  ///< Up to 2 ms, so that it dies between any two instructions.
  dialer dialer_;
  scheme scheme_ = scheme::automatic;
};

}  // namespace faults
