// Which copy takes a long frame to its destination, and that each brings the same bytes.
#include <ucxx/proto/copy_choice.hpp>

#include "support/harness.hpp"
#include "support/skip.hpp"

using namespace support;
using ucxx::impl::traffic_balance;

namespace {

ucxx::impl::duration at_once(const ucxx::impl::probed_page& /*page*/) noexcept { return {}; }
ucxx::impl::duration slowly(const ucxx::impl::probed_page& /*page*/) noexcept {
  return std::chrono::microseconds(1);
}

}  // namespace

TEST_CASE("messages are a stream unless the worker has sent something for each") {
  constexpr std::uint64_t size = 8192;
  traffic_balance balance;
  std::uint64_t sent = 0;
  const auto two_way_of = [&](int messages) {
    int found = 0;
    for (int each = 0; each < messages; ++each) found += balance.is_one_way(size, sent) ? 0 : 1;
    return found;
  };
  CHECK(two_way_of(3) == 0);
  sent += 72;  // A short answer.
  CHECK(two_way_of(64) == 1);
  sent += 32 * size;
  CHECK(two_way_of(64) == 32);
  for (int lap = 0; lap < 3; ++lap) {
    sent += std::uint64_t{3} << 30;
    CHECK(two_way_of(1000) == 128);
  }
}

TEST_CASE("long messages, puts and gets arrive whole from a near sender and from a far one") {
  const bool far = GENERATE(false, true);
  const std::size_t size = GENERATE(5119U, 5120U, 8191U, 40001U, 200003U);
  linked t(setups[1]);
  t.transfer(t.ab, t.b, 1);
  t.transfer(t.ba, t.a, 1);
  const ucxx::impl::peer& sender = *ucxx::impl::request_access::engine_of(t.ba.flush()).peers.find(t.a.id());
  sender.lane.connection->brings_uncached = far;
  CHECK(ucxx::impl::copy_choice::for_frame(sender, false) == ucxx::impl::copy_to_cached);
  CHECK((ucxx::impl::copy_choice::for_frame(sender, true) == ucxx::impl::copy_to_cached) == far);
  CHECK((ucxx::impl::copy_choice::for_long_stream(sender, 16 << 20) == ucxx::impl::copy_to_cached) ==
        (far && ucxx::impl::this_processor() >= ucxx::impl::processor::zen5));
  CHECK(ucxx::impl::copy_choice::for_long_stream(sender, 64 << 20) == ucxx::impl::copy_around_cache);

  std::string data = pattern(size);
  std::vector<std::string> got(5, blank(size));
  const ucxx::region source = t.a.expose(data);
  const ucxx::region target = t.b.expose(got[0]);
  const ucxx::remote_region at_a = t.ba.attach(source.key());
  std::vector<ucxx::request> all;
  all.push_back(t.ab.attach(target.key()).put(0, data));
  for (const std::size_t each : {1U, 2U}) {
    all.push_back(t.b.recv(ucxx::tag{1}, got[each]));
    all.push_back(t.ab.send(ucxx::tag{1}, data));
    all.push_back(at_a.get(0, got[each + 2]));
  }
  all.push_back(t.ab.flush());
  t.succeed(all);
  for (const std::string& each : got) CHECK(same(each, data));
}

TEST_CASE("a stream into reused buffers stays in the cache, and a far sender gets longer, but not for ever") {
  if (!ucxx::impl::is_amd()) return skip("only AMD's processors are tuned in this way");
  linked t(setups[1], patient(preferring_frames()));
  t.transfer(t.ab, t.b, 1);
  t.transfer(t.ba, t.a, 1);
  ucxx::impl::engine& receiver = ucxx::impl::request_access::engine_of(t.ba.flush());
  ucxx::impl::peer& sender = *receiver.peers.find(t.a.id());
  const std::string data = pattern((std::size_t{4} << 20) + 77);
  std::vector<std::string> got(3, blank(data.size()));
  std::vector<ucxx::request> receives;
  std::vector<ucxx::request> sends;
  receives.reserve(got.size());
  for (std::string& each : got) receives.push_back(t.b.recv(ucxx::tag{1}, each));
  const auto counts_an_offer = [&](bool far) {
    const std::uint32_t before = sender.signs_of_work;
    sender.lane.connection->brings_uncached = far;
    sends.push_back(t.ab.send(ucxx::tag{1}, data));
    receiver.poll();
    return sender.signs_of_work != before;
  };
  const auto patience_now = [&] {
    sender.seems_away = false;
    return ucxx::impl::patience_for(receiver, sender.waiting.back());
  };
  CHECK_FALSE(counts_an_offer(true));
  const ucxx::impl::duration usual = patience_now();

  for (int each = 0; each < 100; ++each)
    sender.reuse.look(std::as_bytes(std::span(data)).data(), data.size(), at_once);
  CHECK(ucxx::impl::copy_choice::for_long_stream(sender, 64 << 20) == ucxx::impl::copy_to_cached);
  CHECK_FALSE(counts_an_offer(false));
  CHECK(patience_now() == usual);
  CHECK(counts_an_offer(true));
  CHECK(patience_now() > 4 * usual);
  CHECK(patience_now() < std::chrono::milliseconds(1));

  if (GENERATE(false, true)) t.succeed(sends);
  for (ucxx::request& each : receives) REQUIRE(each.wait_for(patience));
  for (const std::string& each : got) CHECK(same(each, data));
  t.succeed(sends);
}

TEST_CASE("a mapped buffer comes in frames if it has just been written on another chiplet") {
  const std::string unless = GENERATE("nothing", "near", "unchanged", "cold", "short");
  const std::string sender_is = GENERATE("at work", "away", "away with a full ring");
  CAPTURE(unless, sender_is);
  linked t(setups[1], patient(preferring_frames()));
  t.transfer(t.ab, t.b, 1);
  t.transfer(t.ba, t.a, 1);
  const std::string data = pattern(unless == "short" ? 12'000 : 100'000);
  const ucxx::region source = t.a.allocate(data.size());
  std::ranges::copy(std::as_bytes(std::span(data)), source.data());
  std::string got = blank(data.size());

  std::vector<ucxx::request> others;
  while (sender_is == "away with a full ring" && others.size() < 10'000 &&
         (others.empty() || others.back().ended()))
    others.push_back(t.ba.send(ucxx::tag{2}, {}));
  ucxx::request receive = t.b.recv(ucxx::tag{1}, got);
  ucxx::impl::peer& sender = *ucxx::impl::request_access::engine_of(receive).peers.find(t.a.id());
  sender.lane.connection->is_far = unless != "near";
  // Each probe repeats this answer for the message.
  sender.sources.finds(source.data(), data.size(), unless == "unchanged" ? at_once : slowly);
  sender.destinations.finds(source.data(), data.size(), unless == "cold" ? slowly : at_once);
  ucxx::request send = t.ab.send(ucxx::tag{1}, source.bytes());
  if (sender_is == "at work") t.succeed(send);
  REQUIRE(receive.wait_for(patience));
  CHECK(same(got, data));
  t.succeed(send);
  t.succeed(others);
  for (std::size_t each = 0; each < others.size(); ++each) t.succeed(t.a.recv(ucxx::tag{2}, {}));
  CHECK(t.b.counters().rendezvous_mapped == (unless == "nothing" ? 0 : 1));
}
