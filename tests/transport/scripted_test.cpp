// Every protocol over a transport that stalls, holds frames back, fails or is absent.
#include "support/buffers.hpp"

using namespace support;
using ucxx::am_id;
using ucxx::errc;
using ucxx::request;
using ucxx::send_result;
using ucxx::tag;

namespace {

/// Two workers, and the operations of one exchange between them.
struct trial : linked {
  trial() : linked(scripted_setup, patient(rendezvous_from(7000))) {
    for (const bool at_a : {true, false}) wire(at_a).records = true;
    transfer(ab, b, 0);
    wire(true).sent.clear();
  }

  scripted& wire(bool at_a) { return scripted::of((at_a ? a : b).id()); }

  void post(request started) {
    const std::size_t index = endings.size();
    endings.emplace_back();
    std::move(started).then([this, index](std::error_code error, auto) { endings[index].push_back(error); });
  }

  /// A buffer that is to end up with these bytes.
  std::string& expect(const std::string& data) {
    return buffers.emplace_back(blank(data.size()), data).first;
  }

  [[nodiscard]] bool all_ended() const {
    return std::ranges::none_of(endings, [](const auto& each) { return each.empty(); });
  }

  void check_delivered() {
    until([&] { return all_ended(); });
    spin();
    until([&] { return all_ended(); });
    for (const auto& each : endings) CHECK(each == std::vector<std::error_code>(1));
    for (const auto& [got, wanted] : buffers) CHECK(same(got, wanted));
    for (const generic& each : packers) CHECK(each.used_properly());
  }

  std::vector<std::vector<std::error_code>> endings;  ///< Of each operation.
  std::deque<std::pair<std::string, std::string>> buffers;
  std::deque<generic> packers;
  std::string data = pattern(9000);
  ucxx::region region;
};

struct exchange {
  std::string name;
  std::function<void(trial&)> start;
};

/// A small message with the same tag follows, and must not overtake.
void tagged(trial& t, std::size_t size, bool sync, bool packed) {
  t.post(t.ba.recv(tag{1}, t.expect(pattern(size))));
  t.post(t.ba.recv(tag{1}, t.expect(pattern(4, 1))));
  const auto send = [&](auto&& from) {
    return sync ? t.ab.send_sync(tag{1}, from) : t.ab.send(tag{1}, from);
  };
  const std::span<char> bytes = std::span(t.data).first(size);
  t.post(packed ? send(t.packers.emplace_back(generic{.bytes = bytes})) : send(bytes));
  t.post(t.ab.send(tag{1}, pattern(4, 1)));
}

void active(trial& t, std::size_t size) {
  t.b.on(am_id{1}, [&t, &header = t.expect(pattern(16, 1)), &got = t.expect(pattern(size))](auto& message) {
    header = text_of(message.header());
    t.post(message.receive(got));
  });
  t.post(t.ab.send(am_id{1}, pattern(16, 1), pattern(size), {.reply = true}));
}

void streamed(trial& t) {
  t.post(t.ba.read(t.expect(t.data + pattern(4, 1))));
  t.post(t.ab.write(t.packers.emplace_back(generic{.bytes = t.data})));
  t.post(t.ab.write(pattern(4, 1)));
}

void accessed(trial& t) {
  const std::string signalled = '\3' + blank(7) + pattern(5000);
  t.region = t.b.expose(t.expect(signalled));
  const ucxx::remote_region remote = t.ab.attach(t.region.key());
  t.post(remote.put_signal(8, pattern(5000), {}));
  t.ab.fence();
  t.post(remote.fetch_add(0, 2, *reinterpret_cast<std::uint64_t*>(t.expect('\1' + blank(7)).data())));
  t.ab.fence();
  t.post(remote.get(0, t.expect(signalled)));
  t.post(t.ab.flush());
}

std::vector<exchange> exchanges() {
  std::vector<exchange> all{{"stream", streamed}, {"remote memory", accessed}};
  for (const std::size_t size : {8UL, 1000UL, 6000UL, 9000UL}) {
    const std::string bytes = " of " + std::to_string(size);
    all.push_back({"tagged" + bytes, [=](trial& t) { tagged(t, size, false, false); }});
    all.push_back({"synchronous" + bytes, [=](trial& t) { tagged(t, size, true, false); }});
    all.push_back({"packed" + bytes, [=](trial& t) { tagged(t, size, false, true); }});
    all.push_back({"active" + bytes, [=](trial& t) { active(t, size); }});
  }
  return all;
}

/// Starts each exchange once for each frame that either side sends in it, with that frame refused.
void at_every_frame(const std::function<void(trial&, bool at_a, std::size_t frames)>& test) {
  for (const exchange& each : exchanges()) {
    trial clean;
    each.start(clean);
    clean.check_delivered();
    for (const bool at_a : {true, false}) {
      const std::size_t frames = clean.wire(at_a).sent.size();
      for (std::size_t frame = 0; frame < frames; ++frame) {
        CAPTURE(each.name, at_a, frame);
        trial t;
        t.wire(at_a).accepts = frame;
        each.start(t);
        t.spin();
        REQUIRE(t.wire(at_a).sent.size() == frame);
        REQUIRE_FALSE(t.all_ended());
        test(t, at_a, frames);
      }
    }
  }
}

void check_loss(trial& t, const std::function<void()>& lose) {
  std::array from_anyone{t.a.recv(tag{9}, {}), t.b.recv(tag{9}, {})};
  const std::array from_the_peer{t.ab.recv(tag{9}, {}), t.ba.recv(tag{9}, {})};
  lose();
  for (const request& each : from_the_peer) CHECK(t.finish(each) == errc::peer_lost);
  t.until([&] { return t.all_ended(); });
  t.spin();

  int failures = 0;
  for (const auto& each : t.endings) {
    REQUIRE(each.size() == 1);
    if (each[0]) CHECK(each[0] == errc::peer_lost);
    failures += each[0] ? 1 : 0;
  }
  CHECK(failures > 0);
  for (const generic& each : t.packers) CHECK(each.used_properly());
  CHECK(t.finish(t.ab.send(tag{1}, {})) == errc::peer_lost);
  CHECK(t.finish(t.ba.write(pattern(1))) == errc::peer_lost);
  CHECK_FALSE((from_anyone[0].ended() || from_anyone[1].ended()));
}

}  // namespace

static_assert(ucxx::transport<scripted> && !ucxx::waking_transport<scripted> &&
              !ucxx::copying_transport<scripted> && !ucxx::claiming_transport<scripted> &&
              !ucxx::mapping_transport<scripted>);

TEST_CASE("a stall at any frame of any protocol loses nothing, repeats nothing and keeps order") {
  at_every_frame([](trial& t, bool at_a, std::size_t frames) {
    // From here on it takes one frame at a time.
    t.until([&] {
      t.wire(at_a).accepts = 1;
      return t.all_ended();
    });
    t.check_delivered();
    CHECK(t.wire(at_a).sent.size() == frames);
  });
}

TEST_CASE("a failure to send any frame ends each operation once, and leaves receives from anyone posted") {
  at_every_frame([](trial& t, bool at_a, std::size_t) {
    check_loss(t, [&] { t.wire(at_a).afterwards = send_result::failed; });
  });
}

TEST_CASE("a loss at any frame ends each operation once, and leaves receives from anyone posted") {
  at_every_frame([](trial& t, bool, std::size_t) {
    check_loss(t, [&] { t.wire(true).lose(t.b.id(), "the cable is cut"); });
    CHECK(contains(thrown_by([&] { t.ab.send(tag{1}, {}).wait(); }).what, "the cable is cut"));
  });
}

TEST_CASE("a send that the transport holds stays pending until it is flushed, or lost") {
  for (const exchange& each : exchanges()) {
    for (const bool lost : {false, true}) {
      CAPTURE(each.name, lost);
      trial t;
      t.wire(true).holds = true;
      each.start(t);
      t.post(t.a.flush());
      t.spin();
      for (const auto& endings : t.endings) CHECK(endings.empty());
      if (lost) {
        check_loss(t, [&] { t.wire(true).lose(t.b.id(), "the cable is cut"); });
        for (const auto& endings : t.endings) CHECK(endings[0] == errc::peer_lost);
      } else {
        t.wire(true).holds = false;
        t.check_delivered();
      }
    }
  }
}

TEST_CASE("a send that the transport holds can no longer be canceled") {
  trial t;
  t.wire(true).holds = true;
  request held = t.ab.send(tag{1}, pattern(8));
  held.cancel();
  t.spin();
  CHECK_FALSE(held.ended());
  t.wire(true).holds = false;
  const ucxx::completion done = t.succeed(held);
  CHECK((done.tag == tag{1} && done.size == 8));
}

TEST_CASE("a short send that the transport holds keeps its storage and its deadline") {
  linked t(scripted_setup);
  t.transfer(t.ab, t.b, 0);
  scripted::of(t.a.id()).holds = true;
  ucxx::operation_storage storage;
  const request held = t.ab.send(tag{1}, pattern(8), {.deadline = now(), .storage = &storage});
  REQUIRE(storage.in_use());
  CHECK(t.finish(held) == errc::timed_out);
}

TEST_CASE("what a peer sent before it was lost is still delivered") {
  trial t;
  t.succeed(t.ab.write(pattern(8)));
  t.ab.send(tag{1}, pattern(6000)).detach();
  t.wire(true).lose(t.b.id(), "the cable is cut");
  CHECK(t.finish(t.ba.recv(tag{2}, {})) == errc::peer_lost);
  t.post(t.ba.recv(tag{1}, t.expect(pattern(6000))));
  t.post(t.ba.read(t.expect(pattern(8))));
  t.check_delivered();
  CHECK(t.finish(t.ba.read(t.data)) == errc::peer_lost);
}

TEST_CASE("a flush reports the loss of a send that nobody waits for") {
  trial t;
  t.wire(true).accepts = 0;
  t.ab.send(tag{1}, pattern(8)).detach();
  t.wire(true).lose(t.b.id(), "the cable is cut");
  t.spin();
  CHECK(t.finish(t.ab.flush()) == errc::peer_lost);
}

TEST_CASE("a peer that never answers fails an operation a linger after its deadline or its request") {
  for (const bool dropped : {false, true}) {
    linked t(scripted_setup);
    scripted::of(t.b.id()).accepts = 0;
    const request send =
        t.ab.send_sync(tag{1}, {}, dropped ? ucxx::options{} : ucxx::options{.deadline = now()});
    if (dropped) static_cast<void>(t.ab.send_sync(tag{2}, {}));
    CHECK(t.finish(send) == (dropped ? errc::peer_lost : errc::timed_out));
    CHECK(contains(t.ab.describe(), "config.linger"));
  }
}

TEST_CASE("a refused connection fails the operation, and the next one tries again") {
  linked t(scripted_setup);
  scripted::of(t.a.id()).refuses_to_connect = true;
  CHECK(t.finish(t.ab.send(tag{1}, pattern(8))) == errc::unreachable);
  CHECK(t.finish(t.ab.recv(tag{1}, {})) == errc::unreachable);
  scripted::of(t.a.id()).refuses_to_connect = false;
  t.transfer(t.ab, t.b, 8);
}

TEST_CASE("an absent transport is skipped with its reason, and demanding it is an error") {
  scripted::refuses_to_open = true;
  const thrown demanded = thrown_by([] { const worker only(over(scripted_setup)); });
  linked t({.transports = "all"});
  scripted::refuses_to_open = false;

  CHECK(demanded.code == errc::unsupported);
  CHECK(contains(demanded.what, "scripted: the script forbids it"));
  CHECK(contains(t.a.describe(), "scripted: absent, the script forbids it"));
  CHECK(contains(t.ab.describe(), "not scripted: the script forbids it"));
  t.transfer(t.ab, t.b, 8);
}
