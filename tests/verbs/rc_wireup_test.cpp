// Making and ending rc connections: with peers that are busy, dead or uninvited, and over a bad link.
#include <dlfcn.h>
#include <sys/resource.h>

#include "support/skip.hpp"
#include "verbs/rc_party.hpp"

using namespace rc_tests;

namespace {

namespace wire = ucxx::impl::verbs::rc;

std::string loss_of(party& own, const connection& link) {
  REQUIRE(reaches({&own}, [&] { return !own[link].lost.empty(); }));
  return own[link].lost.front();
}

/// No timer runs once the last connection has been destroyed.
bool forgets_all(party& own) {
  return reaches({&own}, [&] { return own.transport.prepare_sleep() == ucxx::impl::forever; });
}

bool mentions(const std::string& text, const char* part) { return text.find(part) != std::string::npos; }

template <std::invocable Action>
std::string complaint(ucxx::errc expected, Action action) {
  try {
    action();
  } catch (const std::system_error& error) {
    if (error.code() == expected) return error.what();
  }
  return "no such complaint";
}

bool has_beacon(const card& other) {
  return wire::read_record<wire::doorway>(other.address).value().beacon.port != 0;
}

constexpr const char* no_beacon = "the RDMA port has no IP address";

/// Posts past the connection's own checks, as a faulty peer would.
void post_raw(connection& link, ibv_wr_opcode opcode, wire::label mark) {
  ibv_send_wr request{};
  request.opcode = opcode;
  request.imm_data = std::bit_cast<__be32>(mark);
  REQUIRE(ucxx::impl::verbs::post_sends(link.pair().get(), request) == 0);
}

}  // namespace

TEST_CASE("crossed dials both work, and a transport can dial itself") {
  party a;
  party b(support::rdma_ports().back());
  std::array streams{stream{a.dial(b.introduce()), 3}, stream{b.dial(a.introduce()), 3},
                     stream{a.dial(a.introduce()), 3}};
  CHECK(send(streams[0].link, 0, 8) == result::retry);
  CHECK(streams[0].link.post({}) == result::retry);
  const auto complete = [&](party& own) {
    return std::ranges::count_if(own.callers, [&](connection* each) { return streams[0].is_in(own[*each]); });
  };
  CHECK(reaches({&a, &b}, [&] {
    for (stream& each : streams) each.pump();
    return complete(a) == 2 && complete(b) == 1;
  }));
}

TEST_CASE(
    "each end waits for a busy peer past the keep-alive timeout, and repeated requests make one connection") {
  party dialer(support::rdma_ports().front(), 2s);
  party acceptor(support::rdma_ports().front(), 2s);
  party busy(support::rdma_ports().back(), 2s);
  if (!has_beacon(busy.introduce())) return support::skip(no_beacon);
  stream to_busy{dialer.dial(busy.introduce()), 1};
  connection& from_busy = busy.dial(acceptor.introduce());
  REQUIRE(reaches({&acceptor}, [&] { return !acceptor.callers.empty(); }));
  stream back{*acceptor.callers[0], 1};
  idle({&dialer, &acceptor}, 2300ms);
  CHECK((!to_busy.pump() && !back.pump()));
  CHECK((dialer[to_busy.link].lost.empty() && acceptor[back.link].lost.empty()));
  REQUIRE(reaches({&dialer, &acceptor, &busy}, [&] {
    return to_busy.pump() && back.pump() && to_busy.is_in(busy[*busy.callers[0]]) &&
           back.is_in(busy[from_busy]);
  }));
  CHECK(busy.callers.size() == 1);
}

TEST_CASE("a peer that dies before or during the wire-up is lost") {
  party own(support::rdma_ports().front(), 2s);
  const card mine = own.introduce();
  const remote_party other([&](party& there) { there.dial(mine); });
  REQUIRE(reaches({&own}, [&] { return !own.callers.empty(); }));
  other.process.kill();
  const connection& dialed = own.dial(other.address);
  const char* expected = has_beacon(other.address) ? "ended before" : "UCXX_KEEPALIVE_TIMEOUT";
  CHECK(mentions(loss_of(own, dialed), expected));
  CHECK(mentions(loss_of(own, *own.callers[0]), expected));
}

TEST_CASE("a silent peer that has no beacon is lost after the keep-alive timeout") {
  party own(support::rdma_ports().front(), 400ms);
  const party silent;
  card dark = silent.introduce();
  wire::doorway door = wire::read_record<wire::doorway>(dark.address).value();
  door.beacon = {};
  dark.address = std::bit_cast<decltype(dark.address)>(door);
  CHECK(mentions(loss_of(own, own.dial(dark)), "UCXX_KEEPALIVE_TIMEOUT"));
}

TEST_CASE("a peer that makes no progress is alive, and once killed is lost after its frames") {
  const remote_party other([](party& there) {
    reaches({&there}, [&] { return there.callers.size() == 2; });
    for (connection* each : there.callers) {
      stream last{*each, 10};
      reaches({&there}, [&] { return last.pump() && each->confirm(); });
    }
  });
  party own(support::rdma_ports().front(), 2s);
  connection& quiet = own.dial(other.address);
  connection& writing = own.dial(other.address);
  REQUIRE(reaches({&own}, [&] { return !own[quiet].frames.empty() && !own[writing].frames.empty(); }));
  other.process.hear();
  idle({&own}, 600ms);
  REQUIRE(own[quiet].lost.empty());
  other.process.kill();

  // Nothing completes now, so this counts the slots.
  const ucxx::remote_access empty_write{ucxx::remote_access::kind::write};
  std::size_t posted = 0;
  while (posted < 1000 && writing.post(empty_write) == result::posted) ++posted;
  CHECK((posted <= wire::queue_pair::depth && posted >= wire::queue_pair::depth - 4));
  for (const connection* each : {&quiet, &writing}) {
    CHECK(mentions(loss_of(own, *each), "does not answer"));
    CHECK((own[*each].frames_when_lost == 10 && own[*each].accessed == 0 && own[*each].lost.size() == 1));
  }
  CHECK(send(quiet, 0, 8) == result::failed);
}

TEST_CASE("an orderly close is noticed, and says which frames were received") {
  for (const bool all_read : {true, false}) {
    party a;
    std::optional<party> b(support::rdma_ports().back());
    stream some{a.dial(b->introduce()), 3};
    REQUIRE(reaches({&a, &*b}, [&] { return some.pump() && some.is_in((*b)[*b->callers[0]]); }));
    b.reset();
    if (!all_read) REQUIRE(send(some.link, 3, 8) == result::done);
    CHECK(loss_of(a, some.link) == "it closed the connection");
    CHECK(some.link.confirm() == all_read);
  }
}

TEST_CASE("a closed connection is destroyed in time, and gives its buffers back") {
  party a(support::rdma_ports().front(), 2s);
  party b(support::rdma_ports().back());
  stream some{a.dial(b.introduce()), 3, {1000}};
  REQUIRE(reaches({&a, &b}, [&] { return some.pump(); }));
  const wire::buffer_pool& staging = some.link.over().staging;
  CHECK(staging.available() < staging.size());
  a.transport.close(some.link);
  REQUIRE(forgets_all(a));
  CHECK(staging.available() == staging.size());
}

TEST_CASE("a dialer with the wrong token or id is refused, and a malformed address is unreachable") {
  party a;
  party b;
  card wrong_token = b.introduce();
  wrong_token.token[15] ^= std::byte{1};
  card wrong_id = b.introduce();
  wrong_id.id = a.id;
  for (const card& each : {wrong_token, wrong_id}) {
    const connection& link = a.dial(each);
    REQUIRE(reaches({&a, &b}, [&] { return !a[link].lost.empty(); }));
    CHECK(mentions(a[link].lost[0], "refused"));
  }
  CHECK(b.callers.empty());

  card newer = b.introduce();
  ucxx::remote_interface cut = newer.remote();
  CHECK(a.transport.why_unreachable(cut).empty());
  cut.device = cut.device.first(10);
  CHECK(mentions(std::string(a.transport.why_unreachable(cut)), "malformed"));
  newer.address[0] = std::byte{2};
  CHECK(mentions(std::string(a.transport.why_unreachable(newer.remote())), "version"));
  CHECK_THROWS_AS(a.dial(newer), std::system_error);
}

TEST_CASE("a dialer for which the worker had no memory is accepted later") {
  party a;
  party b;
  b.has_memory = false;
  stream one{a.dial(b.introduce()), 1};
  idle({&a, &b}, 50ms);
  CHECK(!one.pump());
  b.has_memory = true;
  CHECK(reaches({&a, &b}, [&] { return one.pump() && one.is_in(b[*b.callers[0]]); }));
}

TEST_CASE("a dialer for which the transport had no memory is accepted later") {
  if (::dlsym(RTLD_DEFAULT, "__sanitizer_get_heap_size") != nullptr)
    return support::skip("a sanitizer ends a process that runs out of memory");
  const processes::child limited([](const processes::child&) {
    party a;
    party b;
    stream one{a.dial(b.introduce()), 1};
    // The heap is left with no block for a session, but with enough for a refusal to be sent.
    std::vector<std::byte> crumbs(sizeof(wire::session) / 2);
    // So small that the gaps which they leave beside the crumbs cannot make up a session.
    using block = std::array<std::byte, sizeof(wire::session) / 8>;
    std::vector<std::unique_ptr<block>> hoard(100000);
    rlimit usual{};
    ::getrlimit(RLIMIT_DATA, &usual);
    const rlimit none{1, usual.rlim_max};  // To Linux, 0 is no limit on mappings.
    processes::expect(::setrlimit(RLIMIT_DATA, &none) == 0);
    for (std::unique_ptr<block>& each : hoard) {
      each.reset(new (std::nothrow) block);
      if (!each) break;
    }
    crumbs = std::vector<std::byte>();
    idle({&a, &b}, 200ms);
    processes::expect(::setrlimit(RLIMIT_DATA, &usual) == 0);
    processes::expect(b.callers.empty() && a[one.link].lost.empty());
    processes::expect(reaches({&a, &b}, [&] { return one.pump() && one.is_in(b[*b.callers[0]]); }));
  });
  CHECK(limited.join() == 0);
}

TEST_CASE("a peer that sends no label, invents credits or exceeds its own is lost") {
  for (const int fault : {0, 1, 2}) {
    CAPTURE(fault);
    couple t;
    if (fault == 0) post_raw(t.out, IBV_WR_SEND, {});
    if (fault == 1) post_raw(t.out, IBV_WR_SEND_WITH_IMM, {.credits = 1});
    t.b.has_memory = fault != 2;
    for (unsigned count = 0; fault == 2 && count <= wire::window; ++count)
      post_raw(t.out, IBV_WR_SEND_WITH_IMM, {.has_frame = 1});
    REQUIRE(reaches({&t.b}, [&] { return t.in.status() > connection::state::open; }));
    t.b.has_memory = true;
    CHECK(mentions(loss_of(t.b, t.in), "broke the protocol"));
  }
}

TEST_CASE("connections are made and frames arrive once over a link that loses packets") {
  if (!support::emulated()) return support::skip(support::not_emulated);
  party a(support::rdma_ports().front(), 1s);
  party b(support::rdma_ports().back(), 1s);
  std::optional<support::packet_loss> loss(100);
  stream some{a.dial(b.introduce()), 150, {8, 5000}};
  loss.emplace(2);
  REQUIRE(reaches({&a, &b}, [&] { return some.pump() && b[*b.callers[0]].frames.size() == 150; }));
  CHECK((some.is_in(b[*b.callers[0]]) && b.callers.size() == 1));
}

TEST_CASE("a lost answer and a lost goodbye are made up for") {
  if (!support::emulated()) return support::skip(support::not_emulated);
  party a(support::rdma_ports().front(), 60s);
  party b(support::rdma_ports().back(), 60s);
  party quitter(support::rdma_ports().front(), 400ms);
  stream closed{a.dial(b.introduce()), 1};
  REQUIRE(reaches({&a, &b}, [&] { return closed.pump() && closed.is_in(b[*b.callers[0]]); }));
  stream unanswered{a.dial(b.introduce()), 1};
  party late(support::rdma_ports().back());
  connection& given_up = quitter.dial(late.introduce());
  {
    const support::packet_loss cut(100);
    quitter.transport.close(given_up);
    REQUIRE(forgets_all(quitter));
    REQUIRE(reaches({&b}, [&] { return b.callers.size() == 2; }));
    b.transport.close(*b.callers[0]);
  }
  CHECK(reaches({&a, &b}, [&] { return unanswered.pump() && !a[closed.link].lost.empty(); }));
  CHECK(a[closed.link].lost == std::vector<std::string>{"it closed the connection"});
  // The quitter's beacon vouches for it, so only its word can end this wait.
  CHECK(reaches({&late, &quitter},
                [&] { return !late.callers.empty() && !late[*late.callers[0]].lost.empty(); }));
}

TEST_CASE("a port makes connections again after its link was down") {
  if (!support::emulated()) return support::skip(support::not_emulated);
  party a(support::rdma_ports().front());
  party b(support::rdma_ports().back());
  stream one{a.dial(b.introduce()), 1};
  {
    const support::tampering down("ip link set veth0 down", "ip link set veth0 up");
    idle({&a}, 100ms);
  }
  // Soft-RoCE on Linux 6.12 stops the queue pair that was dialing meanwhile, and then that must be reported.
  const auto has_arrived = [&](stream& each) { return each.pump() && each.is_in(b[*b.callers.back()]); };
  REQUIRE(reaches({&a, &b}, [&] { return !a[one.link].lost.empty() || has_arrived(one); }));
  stream next{a.dial(b.introduce()), 1};
  CHECK(reaches({&a, &b}, [&] { return !a[next.link].lost.empty() || has_arrived(next); }));
  CHECK(a[next.link].lost.empty());
}

TEST_CASE("too little locked memory gives an error that says how to raise it") {
  const processes::child limited([](const processes::child& self) {
    party own;
    const rlimit little{64 << 10, 64 << 10};
    processes::expect(::setrlimit(RLIMIT_MEMLOCK, &little) == 0);
    processes::expect(::geteuid() != 0 || ::setuid(65534) == 0);  // No limit binds root.
    std::vector<std::byte> memory(1 << 20);
    const std::string said = complaint(ucxx::errc::out_of_resources, [&] {
      const auto start = reinterpret_cast<std::uintptr_t>(memory.data());
      static_cast<void>(own.transport.register_memory(0, memory, ucxx::memory_rights::all, start));
    });
    self.tell(std::as_bytes(std::span(said)));
  });
  const std::vector<std::byte> said = limited.hear();
  const std::string text(reinterpret_cast<const char*>(said.data()), said.size());
  CAPTURE(text);
  CHECK((mentions(text, "1048576 bytes") && mentions(text, "only 64 KiB") && mentions(text, "ulimit -l")));
  CHECK(limited.join() == 0);
}

TEST_CASE("ports are chosen by name, and a transport without any says why") {
  const std::string first = support::rdma_ports().front();
  CHECK(party("lo," + first).transport.interfaces().size() == 1);
  CHECK(!party(first.substr(0, first.find(':'))).transport.interfaces().empty());
  CHECK(party(first).transport.interfaces()[0].shared_bandwidth > 1e8);
  CHECK(mentions(complaint(ucxx::errc::unsupported, [] { party("lo"); }), "UCXX_NET_DEVICES leaves it out"));
  CHECK(mentions(complaint(ucxx::errc::unsupported, [] { ucxx::rc({.gid_index = 255}); }),
                 "UCXX_IB_GID_INDEX"));
}
