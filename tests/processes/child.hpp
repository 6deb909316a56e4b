// A process of a rank's own, which the rank may kill.
#pragma once

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>

#include "processes/ranks.hpp"

namespace processes {

/// A process that a rank forks, so that its death does not end the job. A socket keeps the two in step.
class child {
 public:
  template <std::invocable<const child&> Body>
  explicit child(Body body) {
    std::array<int, 2> ends{};
    expect(::socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) == 0);
    pid_ = ::fork();
    expect(pid_ >= 0);
    socket_ = ucxx::impl::descriptor(ends[pid_ == 0 ? 0 : 1]);
    ::close(ends[pid_ == 0 ? 1 : 0]);
    if (pid_ != 0) return;
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    ::alarm(200);
    try {
      body(*this);
    } catch (const std::exception& error) {
      std::fprintf(stderr, "a child threw: %s\n", error.what());
      ::_exit(1);
    }
    ::_exit(0);
  }

  void tell(ucxx::const_bytes news) const { expect(::write(socket_.get(), news.data(), news.size()) > 0); }
  void nudge() const { tell(std::array<std::byte, 1>{}); }

  std::vector<std::byte> hear() const {  // NOLINT(modernize-use-nodiscard): a nudge says nothing
    std::vector<std::byte> news(ucxx::max_address_size);
    const ssize_t size = ::read(socket_.get(), news.data(), news.size());
    expect(size > 0);
    news.resize(static_cast<std::size_t>(size));
    return news;
  }

  [[nodiscard]] pid_t pid() const { return pid_; }

  void kill() const {
    ::kill(pid_, SIGKILL);
    expect(WIFSIGNALED(join()));
  }

  [[nodiscard]] int join() const {
    int how = 0;
    expect(::waitpid(pid_, &how, 0) == pid_);
    return how;
  }

 private:
  pid_t pid_ = 0;
  ucxx::impl::descriptor socket_;
};

}  // namespace processes
