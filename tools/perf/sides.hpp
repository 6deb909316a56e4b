// What the leader and the follower do from their meeting to their parting.
#pragma once

#include <algorithm>
#include <cstring>
#include <iostream>
#include <optional>
#include <string>

#include "arguments.hpp"
#include "trial.hpp"

namespace ucxx::perf {

inline std::string pack(const plan& wanted) {
  return to_text(std::as_bytes(std::span(&wanted.shape, 1))) +
         to_text(std::as_bytes(std::span(wanted.pieces)));
}

inline plan unpack(const std::string& text) {
  if (text.size() < sizeof(shape)) throw std::runtime_error("the other side is not ucxx-perf");
  plan wanted;
  std::memcpy(&wanted.shape, text.data(), sizeof(shape));
  wanted.pieces.resize((text.size() - sizeof(shape)) / sizeof(std::uint64_t));
  impl::copy_bytes(reinterpret_cast<std::byte*>(wanted.pieces.data()), to_bytes(text).data() + sizeof(shape),
                   wanted.pieces.size() * sizeof(std::uint64_t));
  return wanted;
}

class side {
 public:
  side(const arguments& given, role own_role, const watchdog& patience, const exchanger& introduce)
      : given_(given), main_(settings(), own_role, patience, introduce) {}

  [[nodiscard]] session& main() { return main_; }

  /// For the leader.
  result measure(const plan& wanted, progress& shown) {
    main_.watchdog.rewind();
    if (main_.role == role::leader) write_text(main_.control(), pack(wanted));
    shown.begin(wanted);
    std::optional<session> special;
    return trial(session_for(wanted.shape, special), wanted, [] {}).lead(shown);
  }

  void dismiss() {
    if (main_.role != role::leader) return;
    write_text(main_.control(), {});
    main_.control().flush().wait();
  }

  void follow() {
    for (std::string order; !(order = read_text(main_.control())).empty(); main_.watchdog.rewind()) {
      const plan wanted = unpack(order);
      try {
        std::optional<session> special;
        trial(session_for(wanted.shape, special), wanted, [&] { vet(wanted.shape); }).follow();
      } catch (const refusal&) {
        // A calibration goes on without a transport that turns out not to reach this side.
        if (wanted.shape.forced == forced::nothing) throw;
      }
    }
  }

 private:
  [[nodiscard]] config settings() const {
    config chosen = tools::settings_in_force(given_.transports);
    chosen.net_devices = given_.devices.value_or(chosen.net_devices);
    // After a failure, the error is worth more than the transfers that it cut short.
    chosen.linger = std::min<std::chrono::nanoseconds>(chosen.linger, std::chrono::seconds(2));
    return chosen;
  }

  session& session_for(const shape& wanted, std::optional<session>& special) {
    if (wanted.forced == forced::nothing) return main_;
    config chosen = settings();
    const std::array<char, 16>& name = wanted.forced_transport;
    const std::string transport(name.begin(), std::ranges::find(name, '\0'));
    // If this side has left it out, `self` makes the two find that nothing joins them.
    chosen.transports = impl::transport_enabled(chosen.transports, transport) ? transport : "self";
    chosen.bcopy_threshold = chosen.zcopy_threshold = threshold::automatic;
    chosen.rendezvous_threshold =
        wanted.forced == forced::frames ? threshold(threshold::infinite) : threshold(1);
    chosen.inter_node_rendezvous_threshold.reset();
    chosen.rendezvous_scheme =
        wanted.forced == forced::split ? rendezvous_scheme::split : rendezvous_scheme::get;
    return special.emplace(chosen, main_.role, main_.watchdog, main_.exchange);
  }

  void vet(const shape& wanted) const {
    const auto is_same_test = [&](const plan& own) { return own.shape.test_index == wanted.test_index; };
    if (!given_.names_tests ||
        (wanted.forced == forced::nothing && std::ranges::any_of(given_.plans, is_same_test)))
      return;
    const std::string asked(wanted.forced == forced::nothing ? wanted.test().name : "--calibrate");
    throw std::runtime_error("the sides disagree: one was started for " +
                             std::string(given_.plans.front().shape.test().name) + " and the other for " +
                             asked + ". A server needs no -t");
  }

  const arguments& given_;
  session main_;
};

}  // namespace ucxx::perf
