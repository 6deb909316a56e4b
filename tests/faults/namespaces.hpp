// Namespaces that a test makes for itself, which takes no privilege where user namespaces are allowed.
#pragma once

#include <sched.h>

#include <cstdlib>
#include <fstream>

#include "faults/harness.hpp"

namespace faults {

/// Whether a process can do that here.
inline bool is_permitted(const std::function<void()>& action) {
  bool permitted = false;
  support::capture(STDERR_FILENO, [&] { permitted = processes::succeeds(1, [&](auto&) { action(); }); });
  return permitted;
}

/// Makes this process root of a new user namespace, and gives it the other namespaces named.
inline void enter_namespaces(int others) {
  const std::array<std::pair<const char*, std::string>, 3> settings{{
      {"/proc/self/setgroups", "deny"},
      {"/proc/self/uid_map", ucxx::impl::text("0 %u 1", ::geteuid())},
      {"/proc/self/gid_map", ucxx::impl::text("0 %u 1", ::getegid())},
  }};
  expect(::unshare(CLONE_NEWUSER | others) == 0);
  for (const auto& [file, value] : settings) expect((std::ofstream(file) << value << std::flush).good());
  if ((others & CLONE_NEWPID) == 0) return;
  // Only a child is inside. It goes on in this process's place, and dies with it.
  const pid_t inside = ::fork();
  if (inside == 0) return static_cast<void>(::prctl(PR_SET_PDEATHSIG, SIGKILL));
  int how = 1;
  ::waitpid(inside, &how, 0);
  ::_exit(how == 0 ? 0 : 1);
}

inline void shell(const std::string& command) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): a rank has one thread
  expect(std::system(("PATH=$PATH:/usr/sbin:/sbin; " + command).c_str()) == 0);
}

/// Both ends of the line call it, and wait for each other.
inline void meet_along(const child& line) {
  line.nudge();
  line.hear();
}

/// One end of a veth pair between two network namespaces.
class cable_end {
 public:
  cable_end(const child& line, int number) : line_(line), number_(number) {
    shell(ucxx::impl::text(
        "ip link set lo up && ip address add 10.0.0.%d/24 dev cable && ip link set cable up", number));
    shell(
        "for try in $(seq 500); do ip link show cable | grep -q 'state UP' && exit; sleep 0.02; done; false");
    meet_along(line);
  }

  /// Both ends call it. Packets then go to a station that does not exist, and nothing says so.
  void cut() const {
    meet_along(line_);
    shell(ucxx::impl::text("ip neigh replace 10.0.0.%d lladdr 02:00:00:00:00:99 dev cable nud permanent",
                           3 - number_));
    meet_along(line_);
  }

  [[nodiscard]] const child& line() const { return line_; }
  [[nodiscard]] bool is_first() const { return number_ == 1; }

 private:
  const child& line_;
  int number_;
};

/// Runs `body` in this process and in a child, each in a new network namespace.
inline void at_both_ends_of_a_cable(const std::function<void(const cable_end&)>& body) {
  enter_namespaces(CLONE_NEWNET);
  const child far([&](const child& line) {
    expect(::unshare(CLONE_NEWNET) == 0);
    line.nudge();
    line.hear();
    body(cable_end(line, 2));
  });
  far.hear();
  shell(ucxx::impl::text("ip link add name cable type veth peer name cable netns %d", far.pid()));
  far.nudge();
  body(cable_end(far, 1));
  expect(far.join() == 0);
}

inline constexpr const char* no_cable = "this system does not let a test join two network namespaces by veth";

inline bool has_cable() {
  static const bool permitted = is_permitted([] { at_both_ends_of_a_cable([](const cable_end&) {}); });
  return permitted;
}

}  // namespace faults
