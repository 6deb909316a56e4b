// The public names that programs seldom spell out. project/listing_test.py fails for one that no test uses.
#include <algorithm>
#include <array>
#include <optional>
#include <string>

#include <ucxx/device/types.hpp>
#include <ucxx/transport/tcp.hpp>
#include <ucxx/ucxx.hpp>

#include "support/buffers.hpp"
#include "support/harness.hpp"

namespace {

namespace capability = ucxx::capability;
namespace header_flag = ucxx::header_flag;
using support::bytes_of;
using support::text_of;

template <class Worker>
constexpr bool names_its_handles = false;
template <class Traits, class... Transports>
constexpr bool names_its_handles<ucxx::basic_worker<Traits, Transports...>> =
    requires(ucxx::basic_worker<Traits, Transports...>::active_message& message,
             ucxx::basic_worker<Traits, Transports...>::listener& port,
             ucxx::basic_worker<Traits, Transports...>::connection_request& caller) {
      { message } -> std::same_as<ucxx::basic_active_message<Transports...>&>;
      { port } -> std::same_as<ucxx::basic_listener<Transports...>&>;
      { caller } -> std::same_as<ucxx::basic_connection_request<Transports...>&>;
    };
static_assert(names_its_handles<support::worker>);

static_assert(ucxx::packer<support::generic> && ucxx::unpacker<support::generic>);
static_assert(!ucxx::packer<std::string> && !ucxx::unpacker<std::string>);
static_assert(ucxx::listening_transport<ucxx::tcp> && !ucxx::listening_transport<ucxx::shm>);
static_assert(ucxx::worker_traits<ucxx::default_traits> && !ucxx::worker_traits<ucxx::config>);
static_assert(std::same_as<ucxx::worker<ucxx::shm>, ucxx::basic_worker<ucxx::default_traits, ucxx::shm>>);

/// Bids for sends from allocated host memory, from the cached size up to a frame.
template <std::uint8_t Id>
struct choosy {
  static constexpr std::uint8_t frame_id = Id;
  static constexpr void bid(ucxx::selection& request) {
    if (request.key.local != ucxx::buffer_kind::shared || request.key.memory != ucxx::memory_type::host)
      return;
    request.add({.name = "choosy",
                 .cost = {request.settings.cached_size, request.link.max_frame, {.latency = {1e-6}}}});
  }
  static bool send(ucxx::outgoing& message) { return message.send(message.data()); }
  static void receive(ucxx::incoming& frame) { frame.deliver({}, frame.body()); }
};
static_assert(ucxx::protocol<choosy<128>> && !ucxx::protocol<choosy<127>>);

TEST_CASE("a protocol bids on the key, the link and the settings that it is given") {
  const std::array<ucxx::selection::bidder, 1> bidders{choosy<128>::bid};
  const auto table_for = [&](ucxx::selection_key key) {
    return ucxx::selection(bidders, ucxx::link_attributes{.max_frame = 1000},
                           ucxx::protocol_settings{.cached_size = 100}, key)
        .table();
  };
  const ucxx::threshold_table table = table_for({.local = ucxx::buffer_kind::shared});
  CHECK((table.find(100).name == "choosy" && table.find(100).last == 1000));
  CHECK((table.find(99).name != "choosy" && table.find(1001).name != "choosy"));
  CHECK(table_for({}).find(100).name != "choosy");
  CHECK(table_for({.local = ucxx::buffer_kind::shared, .memory = ucxx::memory_type::device}).find(100).name !=
        "choosy");
}

template <std::uint16_t Flags>
struct advertiser {
  static constexpr std::string_view name = "advertiser";
  static constexpr ucxx::interface_attributes attributes{
      .overhead = 0x1p-24, .bandwidth = 0x1p30, .latency = 0x1p-20, .priority = 3, .flags = Flags};
  static constexpr std::size_t max_device_address = 0;
  static constexpr std::size_t max_interface_address = 0;
};

template <std::uint16_t Flag>
constexpr bool travels =
    ucxx::address_codec<ucxx::address_v1, advertiser<Flag>>::attributes[0].flags == Flag &&
    ucxx::address_codec<ucxx::address_v2, advertiser<Flag>>::attributes[0].flags == Flag;
static_assert(travels<capability::connect_to_interface> && travels<capability::async_callbacks> &&
              travels<capability::tag_eager> && travels<capability::tag_rendezvous> &&
              travels<capability::wake_up> && travels<capability::atomic32>);

using codec = ucxx::address_codec<ucxx::address_v1, advertiser<capability::messages | capability::atomic32>>;

TEST_CASE("an address has the parts that its options ask for") {
  const auto plain = codec::pack(ucxx::worker_id{9}, {}, {});
  CHECK(codec::unpack(plain).wire_version == ucxx::current_wire_version);
  CHECK(ucxx::decode_address_header(plain).value().flags == header_flag::worker_id);

  const auto named = codec::pack(ucxx::worker_id{9}, {}, {}, ucxx::address_options{.name = "node:1"});
  CHECK(codec::unpack(named).name == "node:1");
  CHECK(ucxx::decode_address_header(named).value().flags ==
        (header_flag::worker_id | header_flag::debug_info));
}

TEST_CASE("a header's flags and packed attributes survive encoding") {
  constexpr unsigned parts =
      ucxx::pack_flag::worker_address | ucxx::pack_flag::client_id | ucxx::pack_flag::am_only;
  constexpr std::uint8_t flags = header_flag::worker_id | header_flag::client_id | header_flag::am_only;
  ucxx::address_records records{.header = {.flags = flags, .id = ucxx::worker_id{9}, .client_id = 5}};
  records.devices.push_back({}).interfaces.push_back(
      {.checksum = 7,
       .packed = {.as_v1 = ucxx::v1_attributes{.bandwidth = 0x1p30F, .word = 3},
                  .as_unified = ucxx::unified_attributes{.latency = 0.5F, .atomics = true}},
       .resource_index = 0});

  const auto full = ucxx::encode_address(records, parts);
  const ucxx::address_records again = ucxx::decode_address(full, {.pack_flags = parts}).value();
  CHECK((again.header.flags == flags && again.header.am_only() && again.header.client_id == 5U));
  CHECK(again.devices[0].interfaces[0].attributes.priority == 3);
  CHECK(again.devices[0].interfaces[0].attributes.bandwidth == 0x1p30);

  records.unified = true;
  const auto brief = ucxx::encode_address(records, parts);
  const std::array own{ucxx::local_interface{.checksum = 7, .attributes = {.bandwidth = 1}}};
  const ucxx::address_records alike =
      ucxx::decode_address(brief, {.pack_flags = parts, .unified = true, .local = own}).value();
  CHECK(alike.devices[0].interfaces[0].attributes.latency == 0.5);
  CHECK(alike.devices[0].interfaces[0].packed.as_unified.atomics);
}

TEST_CASE("a failure to decode is a value, and is thrown in the library's category") {
  const ucxx::decoded<ucxx::address_header> nothing = ucxx::decode_address_header({});
  REQUIRE_FALSE(nothing);
  const ucxx::address_error& error = nothing.error();
  CHECK((error.code == ucxx::errc::invalid_address && error.offset == 0));
  const support::thrown raised = support::thrown_by([&] { static_cast<void>(nothing.value()); });
  CHECK(raised.code.category() == ucxx::error_category());
  CHECK(support::contains(raised.what, error.reason));
}

TEST_CASE("only the statuses after pending are failures, and each has a name of its own") {
  using ucxx::device::status;
  CHECK_FALSE((ucxx::device::failed(status::done) || ucxx::device::failed(status::pending)));
  std::vector<std::string_view> names{"unknown", "done", "pending"};
  for (auto code = static_cast<int>(status::invalid_list); code <= static_cast<int>(status::host_error);
       ++code) {
    const std::string_view name = ucxx::device::name_of(static_cast<status>(code));
    CHECK(ucxx::device::failed(static_cast<status>(code)));
    CHECK(std::ranges::count(names, name) == 0);
    names.push_back(name);
  }
}

TEST_CASE("a put raises the counter that it names, through an endpoint outside the pairing") {
  support::worker alone(support::over(support::setups[0]));
  const ucxx::region target = alone.allocate(16);
  const support::endpoint itself = alone.connect(alone.address(), ucxx::connect_options{.paired = false});
  const std::array<std::uint64_t, 1> word{7};
  itself.attach(target.key()).put_signal(0, word, ucxx::counter_increment{.offset = 8, .value = 3}).wait();
  itself.flush().wait();
  CHECK(std::ranges::equal(target.as<std::uint64_t>(), std::array<std::uint64_t, 2>{7, 3}));
}

/// Two TCP transports without workers. It stands for both, and takes each long frame straight into `body`.
struct bare_tcp final : ucxx::transport_events, ucxx::frame_sink {
  ucxx::tcp client{{.id = ucxx::worker_id{1}, .net_devices = "lo"}};
  ucxx::tcp server{{.id = ucxx::worker_id{2}, .net_devices = "lo"}};
  std::string body;
  std::size_t filled = 0;
  bool misled = false;

  template <std::predicate Done>
  void until(Done done) {
    for (const auto limit = support::now() + support::patience; !done();) {
      if (support::now() > limit) FAIL("what the test waits for does not happen");
      for (ucxx::tcp* each : {&client, &server}) {
        each->service(*this);
        each->progress(*this);
      }
    }
  }

  void accepted(ucxx::connection_base& /*link*/, ucxx::worker_id /*from*/) noexcept override {}
  bool received(ucxx::connection_base& /*link*/, std::uint8_t /*id*/,
                ucxx::const_bytes /*all*/) noexcept override {
    misled = true;
    return true;
  }
  bool received_run(ucxx::connection_base& link, ucxx::frame_run& run) noexcept override {
    misled = true;
    return transport_events::received_run(link, run);
  }
  void flushed(ucxx::connection_base& /*link*/) noexcept override {}
  void lost(ucxx::connection_base& /*link*/, std::string_view /*reason*/) noexcept override { misled = true; }
  ucxx::frame_sink* sink() noexcept override { return this; }

  std::optional<ucxx::frame_cursor> begin(ucxx::connection_base& link, std::uint8_t id,
                                          ucxx::const_bytes start, std::size_t size) noexcept override {
    ucxx::frame_cursor at{.id = id, .owner = size};
    append(link, at, start);
    return at;
  }
  ucxx::mutable_bytes room(ucxx::connection_base& /*link*/, ucxx::frame_cursor /*at*/) noexcept override {
    return std::as_writable_bytes(std::span(body)).subspan(filled);
  }
  void append(ucxx::connection_base& /*link*/, ucxx::frame_cursor& at,
              ucxx::const_bytes bytes) noexcept override {
    misled = misled || at.id != 200 || at.owner != body.size() || bytes.size() > body.size() - filled;
    if (misled) return;
    std::memmove(body.data() + filled, bytes.data(), bytes.size());
    filled += bytes.size();
  }
  void refuse(ucxx::connection_base& /*link*/) noexcept override { misled = true; }
  bool wants_more(ucxx::connection_base& /*link*/) noexcept override { return true; }
};

TEST_CASE("a listening transport carries a call, which then carries a long frame into the sink") {
  bare_tcp both;
  std::optional<ucxx::tcp::call> answered;
  const ucxx::tcp::door door =
      both.server.listen("127.0.0.1", 0, [&](ucxx::tcp::call&& caller, ucxx::call_message&& first) {
        CHECK(text_of({first.data.data(), first.data.size()}) == "hello");
        answered.emplace(std::move(caller));
      });
  const auto ring = [&] {
    ucxx::tcp::call dialed = both.client.dial("127.0.0.1", ucxx::tcp::port_of(*door));
    both.until([&] { return dialed.connected(); });
    dialed.say(0, bytes_of("hello"));
    both.until([&] { return answered.has_value(); });
    return dialed;
  };

  ucxx::tcp::call ignored = ring();
  answered.reset();
  both.until([&] { return ignored.hung_up(); });
  CHECK_THROWS_AS(ignored.hear(), ucxx::call_failed);

  ucxx::tcp::call dialed = ring();
  const ucxx::stock_meeting meeting = both.server.meeting_for(*answered);
  CHECK(text_of(meeting.interface.address) == text_of(both.server.interfaces()[0].address));
  const std::string record = text_of(meeting.endpoint);
  CHECK(text_of(both.server.meeting_for(*answered).endpoint) == record);

  const std::string sent = support::pattern(ucxx::tcp::max_frame);
  both.body = support::blank(sent.size());
  both.server.promote(*answered, ucxx::worker_id{1});
  ucxx::tcp::connection& link = both.client.promote(dialed, ucxx::worker_id{2});
  both.until([&] { return link.send({.id = 200, .payload = bytes_of(sent)}) != ucxx::send_result::retry; });
  both.until([&] { return both.filled == sent.size() || both.misled; });
  CHECK_FALSE(both.misled);
  CHECK(support::same(both.body, sent));
}

}  // namespace
