// Rank 0 of a TCP rendezvous: it admits the others, and relays each allgather.
#pragma once

#include <unistd.h>

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include <ucxx/bootstrap/options.hpp>
#include <ucxx/bootstrap/roll_call.hpp>
#include <ucxx/bootstrap/tcp/channel.hpp>
#include <ucxx/bootstrap/tcp/place.hpp>

namespace ucxx::impl::tcp_meeting {

class host {
 public:
  /// Returns when every rank has come. The port is free again before any of them learns that.
  explicit host(const terms& agreed) : terms_(agreed), members_(static_cast<std::size_t>(agreed.size)) {
    if (agreed.size == 1) return;
    const time_point deadline = after(terms_.timeout);
    admit_all(deadline);
    send_to_all(framed(kind::welcome), deadline);
  }

  /// The body of a kind::whole.
  std::string allgather(std::string_view mine) {
    const time_point deadline = after(terms_.timeout);
    for (member& each : members_) {
      each.part.reset();
      each.gave_up = false;
      each.stirred = true;
    }
    members_[0].part = mine;
    for (bool late = false;; late = !await_events({}, deadline)) {
      for (member& each : members_) listen_to(each);
      const vector<int> missing = ranks_that([](const member& each) { return !each.part; });
      const vector<int> gone = ranks_that([](const member& each) { return each.line.ended(); });
      const vector<int> impatient = ranks_that([](const member& each) { return each.gave_up && each.part; });
      if (missing.empty() && gone.empty()) break;
      if (!impatient.empty() && missing.empty())
        fail(errc::timed_out, name_ranks(impatient) + " gave up on rank 0");
      if (!gone.empty() && impatient.empty())
        fail(errc::peer_lost, name_ranks(gone) + " left the rendezvous");
      if (late || !impatient.empty()) fail(errc::timed_out, name_missing(missing, terms_.size));
    }
    std::string whole;
    for (const member& each : members_) append_part(whole, *each.part);
    send_to_all(framed(kind::whole, whole), deadline);
    return whole;
  }

 private:
  /// Rank 0 is the first, and has no line.
  struct member {
    channel line;
    std::optional<std::string> part;
    bool gave_up = false;
    bool stirred = false;  ///< Its socket has something to read.
  };

  /// A caller that has yet to say who it is.
  struct stranger {
    channel line;
    time_point since;
  };

  static constexpr std::size_t max_hello = header_size + 8 + max_job_name;

  template <std::predicate<const member&> Test>
  [[nodiscard]] vector<int> ranks_that(Test test) const {
    vector<int> ranks;
    for (std::size_t rank = 1; rank < members_.size(); ++rank) {
      if (test(members_[rank])) ranks.push_back(static_cast<int>(rank));
    }
    return ranks;
  }

  void admit_all(time_point deadline) {
    const channel door = terms_.where.listen();
    for (;;) {
      const bool late = !await_events(door, deadline);
      bool impatient = false;
      for (member& each : members_) {
        listen_to(each);
        impatient = impatient || each.gave_up;
        // Its place is free for a restart. If none comes, the timeout names it.
        if (each.line.ended()) each = {};
      }
      accept_callers(door);
      for (stranger& each : strangers_) question(each.line);
      std::erase_if(strangers_, [](const stranger& each) { return !each.line; });

      const vector<int> missing = ranks_that([](const member& each) { return !each.line; });
      if (missing.empty()) break;
      if (late || impatient)
        fail(errc::timed_out, name_missing(missing, terms_.size) + " at " + terms_.where.name());
    }
    for (stranger& each : strangers_) turn_away(each.line, "every rank has come already");
    strangers_.clear();
  }

  void accept_callers(const channel& door) {
    // A bounded batch, so that a flood of callers does not hold up the deadline.
    for (int count = 0; count < 256 && door.await(POLLIN, {}); ++count) {
      const int fd = ::accept4(door.fd(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
      if (fd < 0 && (errno == EMFILE || errno == ENFILE)) return free_a_descriptor();
      if (fd < 0) return;
      strangers_.push_back({channel(descriptor(fd)), clock::now()});
      strangers_.back().line.send(banner, {});
    }
  }

  /// Drops the caller that has been silent the longest. If that is a slow rank, it calls again.
  void free_a_descriptor() {
    if (strangers_.empty())
      fail(errc::out_of_resources, "rank 0 needs a descriptor for each rank: raise ulimit -n");
    if (clock::now() - strangers_.front().since > std::chrono::milliseconds{250})
      strangers_.erase(strangers_.begin());
    else
      ::usleep(1000);
  }

  /// Leaves `line` empty once the caller is admitted or turned away.
  void question(channel& line) {
    line.receive(max_hello);
    const bool plausible = line.unread().empty() || line.unread()[0] == static_cast<char>(kind::hello);
    const std::optional<message> hello = plausible ? line.take() : std::nullopt;
    if (!hello && plausible && !line.ended() && line.unread().size() < max_hello) return;

    std::string_view rest = hello ? std::string_view(hello->body) : std::string_view();
    const std::optional<int> rank = decode<int>(rest);
    const std::optional<int> size = decode<int>(rest);
    if (!size) return turn_away(line, "this port is for the ranks of a ucxx job");
    if (rest != terms_.job_name) return turn_away(line, "it is another job's");
    if (*size != terms_.size)
      return turn_away(line, text("its job has %d ranks, not %d", terms_.size, *size));
    if (*rank < 0 || *rank >= *size) return turn_away(line, text("its job has no rank %d", *rank));
    member& seat = members_[static_cast<std::size_t>(*rank)];
    if (*rank == 0 || seat.line) return turn_away(line, text("rank %d has come already", *rank));
    seat.line = std::move(line);
  }

  void turn_away(channel& line, const std::string& why) const {
    const std::string cause = "the rendezvous at " + terms_.where.name() + " refuses this caller: " + why;
    line.send(framed_failure(errc::rejected, cause), {});
    line = {};
  }

  static void listen_to(member& other) {
    if (!other.line) return;
    if (other.stirred) other.line.receive();
    while (std::optional<message> next = other.line.take()) {
      // A give_up that precedes a part has crossed the answer to the round before.
      other.gave_up = next->what == kind::give_up;
      if (next->what == kind::part) other.part = std::move(next->body);
    }
  }

  /// Sleeps until there is something to read. False once the deadline has passed.
  bool await_events(const channel& door, time_point deadline) {
    std::vector<pollfd> watched;
    for (const member& each : members_) {
      if (each.line) watched.push_back({each.line.fd(), POLLIN, 0});
    }
    for (const stranger& each : strangers_) watched.push_back({each.line.fd(), POLLIN, 0});
    if (door) watched.push_back({door.fd(), POLLIN, 0});
    await_any(watched.data(), watched.size(), deadline);
    std::size_t next = 0;
    for (member& each : members_) each.stirred = each.line && watched[next++].revents != 0;
    return clock::now() < deadline;
  }

  /// To all at once, so that one which does not read holds up no other.
  void send_to_all(std::string_view bytes, time_point deadline) {
    deadline = std::max(deadline, after(roll_call_time));
    std::vector<std::string_view> unsent(members_.size(), bytes);
    for (;;) {
      std::vector<pollfd> watched;
      vector<int> slow;
      for (std::size_t rank = 1; rank < members_.size(); ++rank) {
        if (!unsent[rank].empty()) members_[rank].line.send_some(unsent[rank]);
        if (unsent[rank].empty()) continue;
        watched.push_back({members_[rank].line.fd(), POLLOUT, 0});
        slow.push_back(static_cast<int>(rank));
      }
      if (slow.empty()) return;
      if (!await_any(watched.data(), watched.size(), deadline)) {
        members_.clear();
        raise(errc::timed_out, name_ranks(slow) + " stopped reading from the rendezvous");
      }
    }
  }

  /// Gives every rank the same error, including those that have yet to ask.
  [[noreturn]] void fail(errc code, const std::string& cause) {
    for (const member& each : members_) {
      if (each.line) each.line.send(framed_failure(code, cause), {});
    }
    members_.clear();
    raise(code, cause);
  }

  terms terms_;
  std::vector<member> members_;
  std::vector<stranger> strangers_;  ///< The oldest first.
};

}  // namespace ucxx::impl::tcp_meeting
