// Two workers on the test fabric.
#pragma once

#include "rails/fabric.hpp"
#include "support/harness.hpp"

namespace rail_tests {

using stack = ucxx::worker<ucxx::shm, connected, datagram>;

inline ucxx::config on(const char* transports, ucxx::config chosen = support::quick()) {
  chosen.transports = transports;
  return chosen;
}

inline stack with_cards(const std::vector<card>& cards, const ucxx::config& chosen) {
  next_cards = cards;
  return stack(chosen);
}

struct two : support::driver {
  two(const ucxx::config& for_a, const ucxx::config& for_b, const std::vector<card>& of_a,
      const std::vector<card>& of_b)
      : a(with_cards(of_a, for_a)), b(with_cards(of_b, for_b)) {
    drive(a);
    drive(b);
  }
  explicit two(const ucxx::config& both = on("connected"), const std::vector<card>& cards = {{}, {}})
      : two(both, both, cards, cards) {}

  void transfer(const stack::endpoint& from, stack& to, std::size_t size) const {
    const std::string data = support::pattern(size, size);
    std::string got = support::blank(size);
    ucxx::request receive = to.recv(ucxx::tag{1}, got);
    succeed(from.send(ucxx::tag{1}, data));
    succeed(receive);
    CHECK(support::same(got, data));
  }

  /// The first long message has the rails made.
  void warm_up() {
    transfer(ab, b, 100000);
    spin();
    for (const stack* each : {&a, &b}) {
      for (card& used : adapter(*each).cards) used.frame_bytes = used.access_bytes = 0;
    }
  }

  static connected& adapter(const stack& of) { return connected::of(of.id()); }

  stack a;
  stack b;
  stack::endpoint ab = a.connect(b.address());
  stack::endpoint ba = b.connect(a.address());
};

}  // namespace rail_tests
