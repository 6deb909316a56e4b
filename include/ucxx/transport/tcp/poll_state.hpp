// What a worker's connections want of its next polls.
#pragma once

#include <cstdint>
#include <utility>

#include <ucxx/base/list.hpp>
#include <ucxx/transport/tcp/reader.hpp>

namespace ucxx::impl::tcp {

class connection;

struct poll_state {
  list<connection> tended;    ///< Those with something to write, or to find out.
  connection* hot = nullptr;  ///< Read at every poll, without asking epoll first.
  /// Has been the hot one for long, and is left out of the epoll set, which costs each of its packets time.
  connection* unwatched = nullptr;
  unsigned streak = 0;        ///< How many reads in a row the hot one has had.
  unsigned lively_polls = 0;  ///< How many more polls are to look for frames.
  std::uint64_t polls = 0;
  bool delivering = false;  ///< What is sent now is written before this poll ends.
  reader::scratch scratch;

  /// A few hundred microseconds of reading a quiet socket. Then an idle transport costs the others nothing.
  void note_traffic() noexcept { lively_polls = 1024; }

  /// Makes it the hot one. Returns whether it is now to leave the epoll set.
  bool note_read(connection& link) noexcept {
    constexpr unsigned long_streak = 64;  // Enough to repay two calls of epoll_ctl.
    streak = std::exchange(hot, &link) == &link ? streak + 1 : 0;
    note_traffic();
    if (streak < long_streak || unwatched != nullptr) return false;
    unwatched = &link;
    return true;
  }

  void watch_all() noexcept {
    unwatched = nullptr;
    streak = 0;
  }

  void forget(const connection& link) noexcept {
    if (hot == &link) hot = nullptr;
    if (unwatched == &link) unwatched = nullptr;
  }
};

}  // namespace ucxx::impl::tcp
