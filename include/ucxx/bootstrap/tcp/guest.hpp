// Any rank of a TCP rendezvous but 0: it calls rank 0, and leaves the rest to it.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <ucxx/bootstrap/options.hpp>
#include <ucxx/bootstrap/roll_call.hpp>
#include <ucxx/bootstrap/tcp/channel.hpp>
#include <ucxx/bootstrap/tcp/place.hpp>

namespace ucxx::impl::tcp_meeting {

class guest {
 public:
  /// Returns when every rank has come. Rank 0 may start later, and its name may not resolve until it has.
  explicit guest(terms agreed) : terms_(std::move(agreed)) {
    const time_point deadline = after(terms_.timeout);
    const std::string hello =
        framed(kind::hello, encode(terms_.rank) + encode(terms_.size) + terms_.job_name);
    std::string trouble;
    duration pause = std::chrono::milliseconds{2};
    do {
      line_ = terms_.where.dial(std::max(deadline, after(longest_pause)), trouble);
      if (line_) {
        trouble = "what listens there does not answer as a ucxx rendezvous";
        if (hear_banner(deadline)) {
          if (ask(hello, kind::welcome, deadline)) return;
          trouble = "it hung up";
        }
        line_ = {};
      }
      await_any(nullptr, 0, std::min(deadline, after(pause)));
      pause = std::min(2 * pause, longest_pause);
    } while (clock::now() < deadline);
    raise(errc::timed_out, text("rank 0 of %d did not arrive at %s, or its job is complete already (%s)",
                                terms_.size, terms_.where.name().c_str(), trouble.c_str()));
  }

  /// The body of a kind::whole.
  std::string allgather(std::string_view mine) {
    std::optional<std::string> whole = ask(framed(kind::part, mine), kind::whole, after(terms_.timeout));
    if (!whole) raise(errc::peer_lost, "rank 0 left the rendezvous");
    return std::move(*whole);
  }

 private:
  static constexpr duration longest_pause = std::chrono::milliseconds{250};

  bool hear_banner(time_point deadline) {
    deadline = std::max(deadline, after(longest_pause));
    while (line_.unread().size() < banner.size() && !line_.ended() && line_.await(POLLIN, deadline))
      line_.receive(banner.size());
    if (line_.unread() != banner) return false;
    line_.skip(banner.size());
    return true;
  }

  /// The body of the answer, or nothing if rank 0 hangs up.
  std::optional<std::string> ask(const std::string& question, kind expected, time_point deadline) {
    std::optional<message> answer;
    if (line_.send(question, deadline)) {
      answer = hear(deadline);
      // Only rank 0 knows who is missing.
      if (!answer && line_.send(framed(kind::give_up), {})) answer = hear(after(roll_call_time));
    }
    if (answer && answer->what == expected) return std::move(answer->body);
    if (!answer && line_.ended()) return std::nullopt;
    line_ = {};
    if (!answer) raise(errc::timed_out, name_missing({0}, terms_.size));
    if (answer->what != kind::failure || answer->body.size() < 2 || answer->body[0] == 0)
      raise_broken_protocol();
    raise(static_cast<errc>(answer->body[0]), answer->body.substr(1));
  }

  std::optional<message> hear(time_point deadline) {
    for (;; line_.receive()) {
      std::optional<message> next = line_.take();
      if (next || line_.ended() || !line_.await(POLLIN, deadline)) return next;
    }
  }

  terms terms_;
  channel line_;
};

}  // namespace ucxx::impl::tcp_meeting
