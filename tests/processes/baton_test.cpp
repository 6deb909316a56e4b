// The baton between whole workers: several at once, asleep, and at their ends.
#include <thread>

#include "processes/child.hpp"
#include "processes/ranks.hpp"
#include "support/catch.hpp"
#include "support/producer.hpp"

namespace {

using namespace processes;
using namespace std::chrono_literals;
using support::producer_of;
using ucxx::impl::shm::connection;
using ucxx::impl::shm::producer;

/// Only a failing test waits this long.
constexpr std::chrono::seconds patience = 30s;

template <std::predicate Done>
void await(Done done) {
  for (const auto limit = ucxx::impl::after(patience); !done(); std::this_thread::sleep_for(100us))
    expect(ucxx::impl::clock::now() < limit);
}

/// One side of a numbered conversation. It must stay under 128 frames, or a Zen 5 would measure the distance.
class talk {
 public:
  /// It dials at once, so two that are made before either worker polls have a connection each.
  talk(stack& own, ucxx::const_bytes address)
      : peer_(own.connect(address)),
        record_(&ucxx::impl::worker_access::engine_of(own).peers.learn(address)) {
    ucxx::impl::worker_access::engine_of(own).connect(*record_);
  }

  /// Returns whether it took the baton.
  bool say() {
    const std::uint32_t before = out().slots_used();
    peer_.send(label, pattern(size, sent_++)).wait();
    return out().slots_used() == before;
  }

  void hear() {
    bytes got(size);
    ucxx::request pending = peer_.recv(label, got);
    // After a lost wake-up it would still end, in the poll that follows the timeout.
    const auto limit = ucxx::impl::after(patience);
    expect(pending.wait_for(patience) && ucxx::impl::clock::now() < limit);
    pending.wait();
    expect(got == pattern(size, heard_++));
  }

  void expect_loss(std::string_view cause) const {
    bytes got(size);
    expect_error(ucxx::errc::peer_lost, cause, [&] { peer_.recv(label, got).wait(); });
  }

  /// Moves the two apart, and leaves the baton with the side that `leads`. `meet` is a barrier between them.
  template <std::invocable Meet>
  void begin(bool leads, Meet meet) {
    say();
    hear();
    expect(record_->links.size() == 2);
    // The first of the two to learn it finds that the other does not watch the baton yet.
    for (int round = 0; round < 2; ++round) {
      review();
      meet();
    }
    for (int turn = 0; turn < 4; ++turn) {
      review();  // The greetings may have looked like a burst, after which a side keeps the baton.
      (turn % 2 == 0) == leads ? static_cast<void>(say()) : hear();
    }
  }

  [[nodiscard]] bool peer_wants_waking() const { return out().shared().consumer_parked != 0; }

 private:
  static constexpr ucxx::tag label{1};
  static constexpr std::size_t size = 48;  ///< Too long to share a slot.

  [[nodiscard]] producer& out() const {
    return producer_of(*static_cast<connection*>(record_->lane.connection));
  }

  /// As if the connection that the peer sends on had found it far.
  void review() const {
    for (const ucxx::impl::link& each : record_->links) {
      if (each.connection != record_->lane.connection)
        static_cast<connection*>(each.connection)->adapt_to_distance(true, 1h);
    }
  }

  stack::endpoint peer_;
  ucxx::impl::peer* record_;
  std::uint64_t sent_ = 0;
  std::uint64_t heard_ = 0;
};

/// A rank of three, in a circle. It holds the baton that it shares with the next.
struct circle {
  explicit circle(ucxx::forked_bootstrap& all) : ranks(all) {
    meet();
    for (int leader = 0; leader < 3; ++leader) {
      if (leader == ranks.rank()) {
        next.begin(true, [&] { meet(); });
      } else if (follows(leader)) {
        previous.begin(false, [&] { meet(); });
      } else {
        meet();
        meet();
      }
    }
    meet();
  }

  void meet() const { ranks.allgather({}); }
  [[nodiscard]] bool follows(int leader) const { return (leader + 1) % 3 == ranks.rank(); }

  ucxx::forked_bootstrap& ranks;
  stack worker;
  std::vector<std::vector<std::byte>> addresses = ranks.allgather(worker.address());
  talk next{worker, addresses[static_cast<std::size_t>(ranks.rank() + 1) % 3]};
  talk previous{worker, addresses[static_cast<std::size_t>(ranks.rank() + 2) % 3]};
};

enum class ending : std::uint8_t { closes, exits, is_killed, is_killed_holding };

void be_victim(const child& line, ucxx::const_bytes survivor, ending how) {
  stack worker;
  line.tell(worker.address());
  const auto meet = [&] {
    line.nudge();
    line.hear();
  };
  talk other(worker, survivor);
  meet();
  other.begin(false, meet);
  other.hear();
  meet();
  if (how != ending::is_killed_holding) expect(other.say());
  if (how == ending::exits) ::_exit(0);
  if (how != ending::closes) ::raise(SIGKILL);
}

}  // namespace

TEST_CASE("three workers that have all dialed each other keep a baton for each pair") {
  run_bare(3, [](ucxx::forked_bootstrap& ranks) {
    circle self(ranks);
    for (int round = 0; round < 20; ++round) {
      expect(self.next.say());
      self.previous.hear();
      expect(self.previous.say());
      self.next.hear();
    }
    self.meet();
  });
}

TEST_CASE("a message in the baton ends a wait that has gone to sleep") {
  run_bare(3, [](ucxx::forked_bootstrap& ranks) {
    circle self(ranks);
    // One at a time, so that nothing else wakes the sleeper.
    for (int leader = 0; leader < 3; ++leader) {
      if (leader == ranks.rank()) {
        await([&] { return self.next.peer_wants_waking(); });
        expect(self.next.say());
      }
      if (self.follows(leader)) self.previous.hear();
      self.meet();
    }
  });
}

TEST_CASE("a message in the baton makes its worker's descriptor readable") {
  run_bare(3, [](ucxx::forked_bootstrap& ranks) {
    circle self(ranks);
    pollfd bell{self.worker.descriptor(), POLLIN, 0};
    for (int leader = 0; leader < 3; ++leader) {
      if (self.follows(leader)) {
        await([&] {
          self.worker.progress();
          return self.worker.prepare_sleep() == std::chrono::nanoseconds::max() && ::poll(&bell, 1, 0) == 0;
        });
      }
      self.meet();
      if (leader == ranks.rank()) expect(self.next.say());
      self.meet();
      if (!self.follows(leader)) continue;
      expect(::poll(&bell, 1, 0) == 1);
      self.previous.hear();
    }
    self.meet();
  });
}

TEST_CASE("a peer that ends with the baton, or straight after passing it, is lost after its last message") {
  const ending how = GENERATE(ending::closes, ending::exits, ending::is_killed, ending::is_killed_holding);
  run_bare(1, [&](ucxx::forked_bootstrap& /*ranks*/) {
    stack worker;
    const child line([&](const child& own) { be_victim(own, worker.address(), how); });
    const auto meet = [&] {
      line.hear();
      line.nudge();
    };
    talk victim(worker, line.hear());
    meet();
    victim.begin(true, meet);
    expect(victim.say());
    // From here the worker makes no call until the victim has gone, and so meets the loss and the baton at
    // once.
    meet();
    const int status = line.join();
    expect(how >= ending::is_killed ? WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL : status == 0);
    if (how != ending::is_killed_holding) victim.hear();
    victim.expect_loss(how == ending::closes ? "its worker closed the connection" : "its process ended");
  });
}
