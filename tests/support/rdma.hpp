// The RDMA ports that verbs/run has found, and tampering with the link between those of its virtual machine.
#pragma once

#include <cstdlib>
#include <string>
#include <vector>

#include <ucxx/base/spelling.hpp>

#include "support/catch.hpp"

// NOLINTBEGIN(concurrency-mt-unsafe): no test sets these variables, or runs commands from two threads
namespace support {

/// As config::net_devices spells them. Empty unless the test runs under verbs/run.
inline const std::vector<std::string>& rdma_ports() {
  static const std::vector<std::string> ports = [] {
    std::vector<std::string> found;
    const char* list = std::getenv("TEST_RDMA_PORTS");
    for (std::string_view rest = list != nullptr ? list : ""; !rest.empty();)
      found.emplace_back(ucxx::impl::take_item(rest));
    return found;
  }();
  return ports;
}

/// In the virtual machine, which manages about 1,000 operations or 5 MB a second.
inline bool emulated() {
  static const bool inside = std::getenv("TEST_SOFT_ROCE") != nullptr;
  return inside;
}

/// A count or a size: the second in the virtual machine.
template <class T>
T sized(T full, std::type_identity_t<T> small) {
  return emulated() ? small : full;
}

inline constexpr const char* not_emulated = "only the virtual machine's links may be tampered with";

/// Runs one shell command now, and another when it goes. Only in the virtual machine.
class tampering {
 public:
  tampering(const std::string& change, std::string undo) : undo_(std::move(undo)) {
    REQUIRE(emulated());
    REQUIRE(std::system(change.c_str()) == 0);
  }
  tampering(const tampering&) = delete;
  tampering& operator=(const tampering&) = delete;
  ~tampering() { CHECK(std::system(undo_.c_str()) == 0); }

 private:
  std::string undo_;
};

/// In both directions between rxe0 and rxe1. What a device sends to itself does not pass that link.
struct packet_loss : tampering {
  explicit packet_loss(int percent)
      : tampering("for n in 0 1; do tc qdisc add dev veth$n root netem loss " + std::to_string(percent) +
                      "% || exit; done",
                  "tc qdisc del dev veth0 root && tc qdisc del dev veth1 root") {}
};

}  // namespace support
// NOLINTEND(concurrency-mt-unsafe)
