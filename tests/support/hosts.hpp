// Workers on different hosts within one thread. tcp/on-two-hosts makes the network namespaces that stand for
// them.
#pragma once

#include <fcntl.h>
#include <sched.h>

#include <cstdlib>
#include <string>
#include <vector>

#include <ucxx/base/descriptor.hpp>
#include <ucxx/base/spelling.hpp>
#include <ucxx/transport/tcp.hpp>

namespace support {

/// Empty when the test runs on this host alone.
inline const std::vector<ucxx::impl::descriptor>& hosts() {
  static const std::vector<ucxx::impl::descriptor> opened = [] {
    std::vector<ucxx::impl::descriptor> found;
    const char* paths = std::getenv("TEST_HOSTS");  // NOLINT(concurrency-mt-unsafe): no test sets it
    for (std::string_view rest = paths != nullptr ? paths : ""; !rest.empty();)
      found.emplace_back(::open(std::string(ucxx::impl::take_item(rest)).c_str(), O_RDONLY | O_CLOEXEC),
                         "open");
    return found;
  }();
  return opened;
}

/// The host of this thread's next worker. They take turns, unless a test sets it.
inline thread_local std::size_t next_host = 0;

/// The sockets that this thread opens from now on are that host's.
inline void enter(std::size_t host) noexcept {
  thread_local std::size_t current = SIZE_MAX;
  if (hosts().empty() || std::exchange(current, host) == host) return;
  if (::setns(hosts()[host % hosts().size()].get(), CLONE_NEWNET) != 0) std::abort();
}

struct resident {
  resident() noexcept { enter(host); }
  std::size_t host = next_host++;
};

/// TCP that goes back to its own host wherever it may open a socket.
class hosted_tcp : resident, public ucxx::tcp {
 public:
  explicit hosted_tcp(const ucxx::transport_context& context) : tcp(context) {}

  connection& connect(const ucxx::remote_interface& remote) {
    enter(host);
    return tcp::connect(remote);
  }

  unsigned progress(ucxx::transport_events& events) noexcept {
    enter(host);
    return tcp::progress(events);
  }
};

}  // namespace support
