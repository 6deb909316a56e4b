// Meeting stock UCX, and being refused. meson.build runs this once for each release.
#include "parting_cases.hpp"
#include "support/capture.hpp"
#include "traffic_cases.hpp"

namespace interop {
namespace {

TEST_CASE("either address format on either side") {
  const bool stock_v2 = GENERATE(false, true);
  const bool ucxx_v2 = GENERATE(false, true);
  CAPTURE(stock_v2, ucxx_v2);
  setting how{.environment = {stock_v2 ? "UCX_ADDRESS_VERSION=v2" : "UCX_ADDRESS_VERSION=v1"}};
  how.ours.address_version = ucxx_v2 ? ucxx::address_v2 : ucxx::address_v1;
  pairing(how).each_way(move_everything);
}

TEST_CASE("one side connects, and the other later or never") {
  const setting how{meeting::none, GENERATE(ucx_error_mode::none, ucx_error_mode::peer)};
  const bool stock_first = GENERATE(false, true);
  CAPTURE(name_of(how), stock_first);
  pairing both(how);
  party& first = stock_first ? both.stock : both.ours;
  party& second = stock_first ? both.ours : both.stock;

  first.connect(second);
  move_one_sided(first, second);
  move_messages(move_active(first, second, 0, 1, true), first);
  second.connect(first);
  both.each_way(move_everything);
}

TEST_CASE("both sides connect and wire up at once") {
  // Which side gives way depends on ports and ids that are random, so this takes a few rounds.
  const int round = GENERATE(0, 1, 2, 3, 4, 5);
  pairing both({meeting::by_address, round % 2 == 0 ? ucx_error_mode::none : ucx_error_mode::peer});
  const command send{.what = verb::send, .word = 1, .flag = true, .data = pattern(50, 0)};
  const std::size_t theirs = both.stock.post(send);
  const std::size_t ours = both.ours.post(send);
  for (const party* each : {&both.ours, &both.stock})
    CHECK(each->perform({.what = verb::receive, .word = 1, .size = 50}).data == send.data);
  both.stock.succeed(theirs);
  both.ours.succeed(ours);
  both.each_way([](party& from, party& to) { move_stream(from, to); });
}

TEST_CASE("a message from stock names its sender, who can be answered") {
  pairing both({meeting::none});
  const bool by_listener = GENERATE(false, true);
  CAPTURE(by_listener);
  by_listener ? both.meet(meeting::ucxx_listens) : both.stock.connect(both.ours);
  both.stock.ask({.what = verb::send, .word = 1, .data = "question"});
  stack& worker = both.local->worker();
  std::string question(8, unwritten);
  const ucxx::worker_id source =
      worker.recv(ucxx::tag{1}, question, {.deadline = now() + patience}).wait().source;
  CHECK(question == "question");
  if (!by_listener) both.ours.connect(both.stock);
  CHECK(both.local->endpoint(0).id() == source);
  worker.reply_to(source).send_sync(ucxx::tag{2}, std::string("answer")).detach();
  CHECK(both.stock.perform({.what = verb::receive, .word = 2, .size = 6}).data == "answer");
}

TEST_CASE("a stock key is checked as far as it can be") {
  pairing both({});
  const auto refusal = [&](const std::string& key, std::uint64_t base) {
    return both.ours.obey({.what = verb::attach, .word = base, .size = 100, .data = key}).status;
  };
  CHECK(mentions(refusal(std::string(8, '\0'), 4096), "too short"));
  CHECK(mentions(refusal(std::string(8, '\0') + '\1', 4096), "host memory"));
  CHECK(mentions(refusal(std::string(9, '\0'), UINT64_MAX - 10), "last address"));

  const window memory(both.ours, both.stock, 100);
  const std::size_t beyond = both.ours.post({.what = verb::put, .word = 99, .data = "ab"});
  CHECK(both.ours.finish(beyond).status == "out of range");
  memory.flush_and_check();
}

TEST_CASE("every transport on both sides") {
  setting how = each_meeting();
  INFO(name_of(how));
  how.environment = {"UCX_TLS=all"};
  how.ours.transports = "all";
  pairing both(how);
  both.each_way(move_everything);
  CHECK(mentions(both.local->endpoint(both.ours.endpoint).describe(), "tcp"));
}

TEST_CASE("a server sees the client's id, and may reject it") {
  const bool stock_listens = GENERATE(false, true);
  CAPTURE(stock_listens);
  pairing both({meeting::none, ucx_error_mode::peer});
  party& server = stock_listens ? both.stock : both.ours;
  party& client = stock_listens ? both.ours : both.stock;

  CHECK(client.dial(server, true) == client_id);
  both.each_way(move_everything);
  CHECK(client.dial(server, false) == 0);
  both.each_way(move_everything);

  const std::uint64_t port = server.ask({.what = verb::listen, .flag = true, .data = server.host}).word;
  answer refusal = client.obey({.what = verb::dial, .subject = port, .data = server.host});
  if (client.is_stock()) refusal = client.await({verb::health, refusal.number}, "ok");
  CHECK(refusal.status == "rejected");
  both.each_way(move_everything);
}

TEST_CASE("error modes that differ") {
  setting how{meeting::by_address, GENERATE(ucx_error_mode::none, ucx_error_mode::peer)};
  INFO(name_of(how));
  how.ours.ucx_error_mode = how.mode == ucx_error_mode::none ? ucx_error_mode::peer : ucx_error_mode::none;
  how.ours.keepalive_timeout = 10min;  // The error must not wait for it.
  pairing both(how);

  SECTION("do no harm if stock wires up first") {
    move_everything(both.stock, both.ours);
    move_everything(both.ours, both.stock);
  }
  SECTION("are an error that names the setting if ucxx does") {
    const std::string data = "never delivered";
    ucxx::request sending = both.local->endpoint(both.ours.endpoint).write(data);
    REQUIRE(sending.wait_for(patience));
    try {
      sending.wait();
      FAIL("the write succeeded");
    } catch (const std::system_error& error) {
      INFO(error.what());
      CHECK(mentions(error.what(), "ucx_error_mode"));
    }
  }
}

TEST_CASE("without ucx_peers, stock is not connected to") {
  setting how{meeting::none};
  how.ours.ucx_peers = false;
  pairing both(how);
  const party& stock = both.stock;
  const std::uint64_t port = stock.ask({.what = verb::listen, .data = stock.host}).word;
  for (const command& attempt : {command{.what = verb::connect, .data = stock.ask({verb::address}).data},
                                 command{.what = verb::dial, .subject = port, .data = stock.host}}) {
    const std::string refusal = both.ours.obey(attempt).status;
    INFO(refusal);
    CHECK(mentions(refusal, "ucx_peers"));
  }
}

TEST_CASE("without ucx_peers, stock is not admitted") {
  setting how{meeting::none, ucx_error_mode::peer};
  how.ours.ucx_peers = false;
  pairing both(how);
  const party& ours = both.ours;
  const std::uint64_t port = ours.ask({.what = verb::listen, .data = ours.host}).word;
  for (const command& attempt : {command{.what = verb::connect, .data = ours.ask({verb::address}).data},
                                 command{.what = verb::dial, .subject = port, .data = ours.host}}) {
    const std::string log = support::capture(STDERR_FILENO, [&] {
      const std::size_t endpoint = both.stock.post(attempt);
      both.stock.ask({.what = verb::send, .subject = endpoint, .word = 1, .data = "knock"});
      CHECK(both.stock.await({verb::health, endpoint}, "ok").status != "ok");
    });
    CHECK(mentions(log, "ucx_peers"));
    CHECK(ours.obey({.what = verb::peek, .word = 1}).status == "pending");
  }
  CHECK(ours.obey({verb::accepted}).status == "pending");
}

}  // namespace
}  // namespace interop
