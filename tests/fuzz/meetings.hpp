// What either side of the TCP bootstrap hears from the other.
#pragma once

#include <thread>

#include <ucxx/bootstrap/tcp.hpp>

#include "fuzz/sockets.hpp"

namespace fuzz {

/// One rank of two meets and gathers, while a thread plays the other. It must end, with bytes or an error.
struct meetings {
  static void run(input in) {
    const int rank = in.flag() ? 1 : 0;
    const bytes said = in.rest();
    const line door = rank == 1 ? line::listen(port) : line();
    const std::jthread other(
        [&](const std::stop_token& stop) { rank == 1 ? answer(door, said, stop) : call(said, stop); });
    try {
      ucxx::tcp_bootstrap ranks("127.0.0.1", port, rank, 2, {.timeout = std::chrono::milliseconds(10)});
      for (const bytes& each : ranks.allgather(bytes(3))) touch(each);
    } catch (const std::system_error& error) {
      require(!error.code().message().empty(), "an error has no text");
    }
  }

  static std::vector<seed> seeds() {
    namespace meet = ucxx::impl::tcp_meeting;
    using enum meet::kind;
    const std::string part_of_one = meet::encode<std::uint64_t>(3) + "abc";
    const std::string hail = meet::framed(hello, meet::encode(1) + meet::encode(2));
    const std::string greeting = std::string(meet::banner) + meet::framed(welcome);
    const auto of = [](int rank, const std::string& text) {
      return seed().add(rank).append(std::as_bytes(std::span(text)));
    };
    return {of(0, hail + meet::framed(part, "abc")), of(0, hail + meet::framed(give_up)),
            of(1, greeting + meet::framed(whole, part_of_one + part_of_one)),
            of(1, greeting + meet::framed_failure(ucxx::errc::timed_out, "rank 2 is late"))};
  }

 private:
  static constexpr std::uint16_t port = 7300;

  static void call(const bytes& said, const std::stop_token& stop) {
    ucxx::impl::tcp_meeting::channel to_host;
    for (std::string trouble; !stop.stop_requested(); ::usleep(200)) {
      if (to_host) continue;
      to_host = ucxx::impl::tcp_meeting::place("127.0.0.1", port).dial(ucxx::impl::never, trouble);
      if (to_host) to_host.send({reinterpret_cast<const char*>(said.data()), said.size()}, {});
    }
  }

  /// It hangs up after its words, or a guest that lacks some would wait seconds for them.
  static void answer(const line& door, const bytes& said, const std::stop_token& stop) {
    for (line to_guest; !stop.stop_requested(); ::usleep(200)) {
      line next = door.accept();
      if (!next) continue;
      to_guest = std::move(next);
      to_guest.write(said);
      to_guest.stop_writing();
    }
  }
};

}  // namespace fuzz
