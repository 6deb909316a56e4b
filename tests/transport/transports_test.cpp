// How shm polls and sleeps, and what is known of self and shm at compile time.
#include <algorithm>
#include <thread>
#include <vector>

#include <ucxx/address/codec.hpp>
#include <ucxx/proto/protocol_list.hpp>
#include <ucxx/transport/self.hpp>
#include <ucxx/transport/shm.hpp>

#include "deaf.hpp"
#include "support/catch.hpp"

namespace {

using namespace ucxx::impl::shm;
using ucxx::op;

template <class T>
concept full_transport = ucxx::waking_transport<T> && ucxx::copying_transport<T> &&
                         ucxx::mapping_transport<T> && ucxx::addressable<T>;

static_assert(full_transport<ucxx::self> && !ucxx::claiming_transport<ucxx::self>);
static_assert(full_transport<ucxx::shm> && ucxx::claiming_transport<ucxx::shm>);
static_assert(ucxx::anticipating_transport<ucxx::shm> && !ucxx::anticipating_transport<ucxx::self>);
static_assert(ucxx::rousing_transport<ucxx::shm> && !ucxx::rousing_transport<ucxx::self>);
static_assert(!ucxx::transport<int>);

constexpr bool serves_every_size(const ucxx::threshold_table& table) {
  return std::ranges::all_of(table, &ucxx::threshold_table::entry::valid) &&
         std::ranges::is_sorted(table, {}, &ucxx::threshold_table::entry::last) &&
         table[table.size() - 1].last == ucxx::max_message_size;
}

template <ucxx::transport T>
constexpr bool runs_from_short_to_rendezvous(const ucxx::threshold_table& table) {
  return serves_every_size(table) && table.find(0).is_short && table.find(8).name == "short" &&
         !table.find(T::max_short + 1).is_short && table.find(1 << 30).name == "rendezvous";
}

static_assert(runs_from_short_to_rendezvous<ucxx::self>(ucxx::thresholds<op::tag_send, ucxx::self>));
static_assert(runs_from_short_to_rendezvous<ucxx::shm>(ucxx::thresholds<op::tag_send, ucxx::shm>));
static_assert(runs_from_short_to_rendezvous<ucxx::shm>(ucxx::thresholds<op::am_send, ucxx::shm>));
static_assert(serves_every_size(ucxx::thresholds<op::tag_send_sync, ucxx::shm>));
static_assert(!ucxx::thresholds<op::tag_send_sync, ucxx::shm>.find(8).is_short);
static_assert(serves_every_size(ucxx::thresholds<op::rendezvous_receive, ucxx::shm>));
static_assert(ucxx::thresholds<op::rendezvous_receive, ucxx::shm>.find(1 << 30).name == "split");
static_assert(ucxx::thresholds<op::rendezvous_receive, ucxx::self>.find(1 << 30).name == "get");

template <ucxx::address_version Version>
constexpr bool address_round_trips() {
  using codec = ucxx::address_codec<Version, ucxx::self, ucxx::shm>;
  const std::array<std::byte, ucxx::shm::max_device_address> device{std::byte{1}, std::byte{2}};
  const ucxx::admission_token token{std::byte{3}};
  const std::vector<std::byte> packed = codec::pack(ucxx::worker_id{42}, token, {{{}, {device}}});
  const ucxx::worker_address read = codec::unpack(packed);
  return packed.size() <= codec::max_size && codec::max_size <= ucxx::max_address_size &&
         read.id == ucxx::worker_id{42} && read.token == token && read.interfaces.size() == 2 &&
         codec::checksums[0] != codec::checksums[1] && read.interfaces[1].checksum == codec::checksums[1] &&
         read.interfaces[1].attributes == codec::attributes[1] &&
         std::ranges::equal(read.interfaces[1].device_address, device);
}

static_assert(address_round_trips<ucxx::address_v1>() && address_round_trips<ucxx::address_v2>());

}  // namespace

TEST_CASE("a sleeper looks again before it relies on the doorbell") {
  ucxx::shm transport({.id = ucxx::impl::random_value<ucxx::worker_id>()});
  CHECK(transport.prepare_sleep() == ucxx::impl::forever);
  const ucxx::transport_context other{.id = ucxx::impl::random_value<ucxx::worker_id>()};
  const ucxx::shm listening(other);
  ucxx::shm::connection& link = transport.connect({listening.interfaces()[0], other.id, other.token});
  CHECK(transport.prepare_sleep() == store_delay);
  std::this_thread::sleep_for(store_delay);
  CHECK(transport.prepare_sleep() == ucxx::impl::forever);
  // A doorbell lowers the flag, so the next request has to stand its time again.
  link.unpark();
  CHECK(transport.prepare_sleep() == store_delay);
}

TEST_CASE("silent rings stay polled among a few, and among many only while they are sent on") {
  deaf events;
  const auto [count, polled] = GENERATE(std::pair(8, 4), std::pair(9, 1));
  ucxx::shm transport({.id = ucxx::impl::random_value<ucxx::worker_id>()});
  const ucxx::transport_context other{.id = ucxx::impl::random_value<ucxx::worker_id>()};
  const ucxx::shm listening(other);
  std::vector<ucxx::shm::connection*> links;
  links.reserve(9);
  for (int made = 0; made < count; ++made)
    links.push_back(&transport.connect({listening.interfaces()[0], other.id, other.token}));
  for (int review = 0; review < 70; ++review) {
    REQUIRE(links.front()->send({1}) == ucxx::send_result::done);
    for (int poll = 0; poll < 8192; ++poll) transport.progress(events);
    std::this_thread::sleep_for(store_delay);
  }
  CHECK(links.front()->linked());
  CHECK(std::ranges::count_if(links, [](const auto* link) { return link->linked(); }) == polled);
}

TEST_CASE("a poll returns although the peer refills the ring as fast as it is emptied") {
  struct refiller final : deaf {
    ucxx::shm::connection* peer = nullptr;
    std::vector<std::byte> payload = std::vector<std::byte>(8192);
    std::size_t frames = 0;

    [[nodiscard]] bool send() const { return peer->send({1, {}, payload}) == ucxx::send_result::done; }
    bool received(ucxx::connection_base& /*from*/, std::uint8_t /*id*/,
                  ucxx::const_bytes /*body*/) noexcept override {
      return ++frames < slot_count && send();
    }
  } events;
  const ucxx::transport_context theirs{.id = ucxx::impl::random_value<ucxx::worker_id>()};
  ucxx::shm receiver(theirs);
  ucxx::shm sender({.id = ucxx::impl::random_value<ucxx::worker_id>()});
  events.peer = &sender.connect({receiver.interfaces()[0], theirs.id, theirs.token});
  receiver.service(events);
  REQUIRE(events.send());
  for (int poll = 0; poll < 100 && events.frames == 0; ++poll) receiver.progress(events);
  const bool takes_a_ringful = ucxx::impl::this_processor() >= ucxx::impl::processor::zen5;
  CHECK(events.frames * events.payload.size() == (takes_a_ringful ? 256UL : 128UL) * 1024);
}

TEST_CASE("the distance gauge follows its readings, though a prefetcher hides nearly all the long ones") {
  ucxx::impl::distance_gauge gauge;
  gauge.record(std::chrono::milliseconds(1));
  CHECK_FALSE(gauge.far());
  for (int count = 0; count < 1000; ++count)
    gauge.record(std::chrono::nanoseconds(count % 50 == 0 ? 150 : 5));
  CHECK(gauge.far());
  for (int count = 0; count < 8; ++count) gauge.record(std::chrono::nanoseconds(20));
  CHECK_FALSE(gauge.far());
}

TEST_CASE(
    "the distance gauge finds another thread of its own core near, though a few reads are interrupted") {
  ucxx::impl::distance_gauge gauge;
  for (int count = 0; count < 10; ++count) gauge.record(std::chrono::nanoseconds(150));
  REQUIRE(gauge.far());
  for (int count = 0; count < 1000; ++count)
    gauge.record(std::chrono::nanoseconds(count % 300 == 0 ? 9000 : 0));
  CHECK_FALSE(gauge.far());
}
