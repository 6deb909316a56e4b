// Puts and gets whose buffers are copied, and not registered.
#include "rails/pair.hpp"
#include "support/capture.hpp"

using namespace support;
using namespace rail_tests;
using ucxx::impl::bounce_area;

namespace {

/// To the cost model, any copy is then cheaper than a registration.
ucxx::config copying_fast() {
  ucxx::config chosen = on("connected");
  chosen.copy_bandwidth = 1e15;
  return chosen;
}

struct copier : two {
  explicit copier(const ucxx::config& chosen = copying_fast(), const std::vector<card>& cards = {{}, {}})
      : two(chosen, cards) {
    spin();
  }

  [[nodiscard]] std::size_t locked() const { return adapter(a).locked(); }

  std::string memory = blank(4 * bounce_area::size);
  std::optional<ucxx::region> region = b.expose(memory);
  ucxx::remote_region remote = attach(*region);

  ucxx::remote_region attach(const ucxx::region& target) {
    ucxx::remote_region made = ab.attach(target.key());
    spin();
    return made;
  }
};

}  // namespace

TEST_CASE("a buffer is used where it is registered, and else copied or registered as the cost model says") {
  copier t(on("connected"));
  const std::string cheap = pattern(15000);
  const std::string dear = pattern(17000);
  std::string exposed = pattern(2000);
  const ucxx::region own = t.a.expose(exposed);
  const std::size_t before = t.locked();
  for (const auto& [data, locks] : {std::pair<const std::string&, std::size_t>(exposed, 0),
                                    {dear, dear.size()},
                                    {cheap, bounce_area::size}}) {
    ucxx::request put = t.remote.put(0, data);
    CHECK(t.locked() - before == locks);
    CHECK(two::adapter(t.a).in_flight() == 1);
    t.succeed(put);
    t.succeed(t.ab.flush());
    CHECK(same(t.memory.substr(0, data.size()), data));
  }
}

TEST_CASE("the area is registered with the interface that the access goes through, and no other") {
  copier t(copying_fast(), {{.bandwidth = 1e9}, {}});
  const std::string data = pattern(20000);
  std::string got = blank(data.size());
  t.succeed(t.remote.put(0, data));
  t.succeed(t.ab.flush());
  t.succeed(t.remote.get(0, got));
  CHECK(same(got, data));
  CHECK(t.locked() == bounce_area::size);
  CHECK(two::adapter(t.a).cards[1].access_bytes == 2 * data.size());
}

TEST_CASE("more puts and gets than there is room to copy all arrive, with or without locked memory") {
  copier t;
  const bool may_lock = GENERATE(true, false);
  if (!may_lock) two::adapter(t.a).locked_limit = 0;
  const std::string data = pattern(t.memory.size());
  std::string got = blank(data.size());
  const std::array<std::size_t, 5> sizes{bounce_area::max_loan, 1025, 150001, bounce_area::unit + 1, 230000};
  for (const bool puts : {true, false}) {
    for (std::size_t at = 0, turn = 0, size = 0; at < data.size(); at += size) {
      size = std::min(sizes.at(turn++ % sizes.size()), data.size() - at);
      (puts ? t.remote.put(at, std::span(&data[at], size)) : t.remote.get(at, std::span(&got[at], size)))
          .detach();
    }
    CHECK(t.locked() == (may_lock ? bounce_area::size : 0));
    t.succeed(t.ab.flush());
  }
  CHECK(same(t.memory, data));
  CHECK(same(got, data));
}

TEST_CASE("a channel that is stuck with all the room does not hold up another") {
  copier t;
  const std::string data = pattern(bounce_area::max_loan);
  std::vector<ucxx::request> stuck;
  // A loan is made before the adapter is asked, so each of these waits with one.
  for (std::uint8_t channel = 1; channel <= bounce_area::size / bounce_area::max_loan; ++channel)
    stuck.push_back(t.a.connect(t.b.address(), {.channel = channel}).attach(t.region->key()).put(0, data));
  driver alone;
  alone.drive(t.a);
  alone.spin();
  std::string got = blank(5000);
  t.memory.replace(data.size(), got.size(), data, 0, got.size());
  ucxx::request get = t.remote.get(data.size(), got);
  CHECK(two::adapter(t.a).in_flight() == 5);
  alone.succeed(get);
  CHECK(same(got, data.substr(0, got.size())));

  stuck.front().cancel();
  CHECK(alone.finish(stuck.front()) == ucxx::errc::canceled);
  get = t.remote.get(data.size(), got);
  CHECK(two::adapter(t.a).in_flight() == 1);
  t.succeed(get);
  t.succeed(t.a.flush());
  CHECK(same(t.memory.substr(0, data.size()), data));
}

TEST_CASE("a copied get with a stale key leaves its buffer alone, and the copied put behind it arrives") {
  copier t;
  std::string other = blank(50000);
  const ucxx::region kept = t.b.expose(other);
  const ucxx::remote_region valid = t.attach(kept);
  t.region.reset();
  const std::string data = pattern(other.size());
  std::string got = data;
  ucxx::request stale = t.remote.get(0, got);
  ucxx::request behind = valid.put(0, data);
  CHECK(t.finish(stale) == ucxx::errc::invalid_key);
  CHECK(same(got, data));
  t.succeed(behind);
  t.succeed(t.ab.flush());
  CHECK(same(other, data));
}

TEST_CASE("a failure to lock the area gives one warning, and is tried again") {
  copier t;
  const std::string data = pattern(5000);
  two::adapter(t.a).locked_limit = 0;
  const std::string said = capture(STDERR_FILENO, [&] {
    for (int count = 0; count < 2; ++count) t.remote.put(0, data).detach();
  });
  CHECK(said.starts_with("ucxx: warning: puts and gets are copied in short pieces: too much is locked"));
  t.succeed(t.ab.flush());
  two::adapter(t.a).locked_limit = SIZE_MAX;
  t.until([&] {
    t.succeed(t.remote.put(0, data));
    return t.locked() == bounce_area::size;
  });
}

TEST_CASE("the room of accesses that were lost with their peer serves another") {
  copier t;
  const std::string data = pattern(bounce_area::max_loan);
  for (int count = 0; count < 6; ++count) t.remote.put(0, data).detach();
  connected::cut(two::adapter(t.a).connections.back());
  CHECK(t.finish(t.ab.flush()) == ucxx::errc::peer_lost);

  stack other = with_cards({{}}, on("connected"));
  t.drive(other);
  std::string memory = blank(5000);
  const ucxx::region region = other.expose(memory);
  const stack::endpoint to = t.a.connect(other.address());
  const ucxx::remote_region remote = to.attach(region.key());
  t.spin();
  ucxx::request put = remote.put(0, std::span(data).first(memory.size()));
  CHECK(two::adapter(t.a).in_flight() == 1);
  t.succeed(put);
  t.succeed(to.flush());
  CHECK(same(memory, data.substr(0, memory.size())));
}
