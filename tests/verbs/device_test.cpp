// The rules for real fabrics, against invented ports. Soft-RoCE has no InfiniBand and only one kind of GID
// table.
#include <vector>

#include <ucxx/transport/verbs/rc.hpp>

#include "support/harness.hpp"

using namespace ucxx::impl::verbs;
using support::contains;

namespace {

gid parse(const char* spelled) {
  gid address{};
  REQUIRE(::inet_pton(AF_INET6, spelled, address.data()) == 1);
  return address;
}

ibv_gid_entry entry(std::uint32_t index, ibv_gid_type type, const char* spelled) {
  return {std::bit_cast<ibv_gid>(parse(spelled)), index, 1, type, 0};
}

port_address infiniband(std::uint16_t lid, const char* spelled = "fe80::1") {
  return {.mtu = IBV_MTU_4096, .lid = lid, .gid = parse(spelled)};
}

port_address roce(const char* spelled, fabric version = fabric::roce_v2) {
  return {.fabric = version, .mtu = IBV_MTU_1024, .gid = parse(spelled)};
}

}  // namespace

TEST_CASE("UCXX_NET_DEVICES names a port, a device, all, or what to leave out") {
  for (const char* setting : {"all", "mlx5_0:1", "mlx5_0", "eth0, mlx5_0:1", "^lo", "^mlx5_0:2"})
    CHECK(is_chosen(setting, "mlx5_0", 1));
  for (const char* setting : {"lo", "mlx5_0:2", "mlx5_0:11", "mlx5", "^mlx5_0", "^eth0,mlx5_0:1"})
    CHECK(!is_chosen(setting, "mlx5_0", 1));
}

TEST_CASE("the GID is chosen by type and address, unless an index is given") {
  std::vector table{
      entry(0, IBV_GID_TYPE_ROCE_V1, "fe80::1"),          entry(1, IBV_GID_TYPE_ROCE_V2, "fe80::1"),
      entry(2, IBV_GID_TYPE_ROCE_V1, "::ffff:192.0.2.1"), entry(5, IBV_GID_TYPE_ROCE_V2, "2001:db8::1"),
      entry(7, IBV_GID_TYPE_ROCE_V2, "::ffff:192.0.2.1"), entry(9, IBV_GID_TYPE_ROCE_V2, "::ffff:192.0.2.9")};
  CHECK(choose_gid(table, 0).value().gid_index == 0);
  CHECK(!choose_gid(table, 3));
  for (const std::uint32_t expected : {7U, 9U, 5U, 1U, 2U, 0U}) {
    CHECK(choose_gid(table, std::nullopt).value().gid_index == expected);
    std::erase_if(table, [&](const ibv_gid_entry& each) { return each.gid_index == expected; });
  }
  CHECK(!choose_gid(table, std::nullopt));

  table = {entry(0, IBV_GID_TYPE_IB, "::"), entry(1, IBV_GID_TYPE_IB, "fe80::2"),
           entry(2, IBV_GID_TYPE_IB, "fec0::2")};
  CHECK(choose_gid(table, std::nullopt).value().gid_index == 1);
}

TEST_CASE("a port prefers a partition of which it is a full member") {
  CHECK(choose_partition(std::array<std::uint16_t, 4>{0x7FFF, 0x8000, 0x8002, 0xFFFF}) == 2);
  CHECK(choose_partition(std::array<std::uint16_t, 3>{0, 0x8000, 0x7FFF}) == 2);
}

TEST_CASE("a device address says what the port's state does, and malformed ones are refused") {
  ibv_port_attr state{};
  state.link_layer = IBV_LINK_LAYER_UNSPECIFIED;
  state.active_mtu = IBV_MTU_2048;
  state.lid = 0x1234;
  state.lmc = 2;
  state.flags = IBV_QPF_GRH_REQUIRED;
  const port_address address = address_of(state, entry(0, IBV_GID_TYPE_IB, "fe80::7"), 0x8001);
  CHECK(address == port_address{fabric::infiniband, true, IBV_MTU_2048, 2, 0x1234, 0x8001, parse("fe80::7")});
  state.link_layer = IBV_LINK_LAYER_ETHERNET;
  CHECK(address_of(state, entry(0, IBV_GID_TYPE_ROCE_V1, "fe80::7"), 0).fabric == fabric::roce_v1);
  CHECK(address_of(state, entry(0, IBV_GID_TYPE_ROCE_V2, "fe80::7"), 0).fabric == fabric::roce_v2);

  const auto bytes = address.pack();
  CHECK(port_address::unpack(bytes) == address);
  CHECK(!port_address::unpack(std::span(bytes).first(bytes.size() - 1)));
  for (const auto& [at, value] : {std::pair(0U, 3), {2U, 0}, {2U, 6}, {3U, 8}}) {
    auto spoiled = bytes;
    spoiled[at] = std::byte(value);
    CHECK(!port_address::unpack(spoiled));
  }
}

TEST_CASE("ports reach each other only on one link layer, subnet, partition and kind of GID") {
  CHECK(why_no_path(infiniband(1), infiniband(2, "fe80::2")).empty());
  CHECK(why_no_path(roce("::ffff:192.0.2.1"), roce("::ffff:198.51.100.1")).empty());
  CHECK(contains(why_no_path(infiniband(1), roce("fe80::2")), "Ethernet"));
  CHECK(contains(why_no_path(infiniband(1), infiniband(2, "fe80:0:0:1::2")), "subnets"));
  CHECK(contains(why_no_path(roce("fe80::1"), roce("fe80::2", fabric::roce_v1)), "RoCE v1"));
  CHECK(contains(why_no_path(roce("::ffff:192.0.2.1"), roce("2001:db8::1")), "different kinds"));
  CHECK(contains(why_no_path(roce("fe80::1"), roce("2001:db8::1")), "different kinds"));

  port_address limited = infiniband(2);
  limited.partition = 0x7FFF;
  CHECK(why_no_path(infiniband(1), limited).empty());
  CHECK(contains(why_no_path(limited, limited), "full member"));
  limited.partition = 0x8001;
  CHECK(contains(why_no_path(infiniband(1), limited), "different partitions"));
}

TEST_CASE("InfiniBand routes by LID, with a global header only where a port requires one") {
  port_address own = infiniband(8);
  port_address theirs = infiniband(12, "fe80::2");
  const ibv_ah_attr plain = route_between(own, 2, 0, theirs, 3);
  CHECK((plain.dlid == 12 && plain.src_path_bits == 0 && plain.port_num == 2 && plain.is_global == 0));

  own.lid_mask_bits = 1;
  theirs.lid_mask_bits = 2;
  const ibv_ah_attr spread = route_between(own, 2, 0, theirs, 7);
  CHECK((spread.dlid == 15 && spread.src_path_bits == 1));

  theirs.needs_global_route = true;
  for (const ibv_ah_attr& global : {route_between(own, 1, 0, theirs), route_between(theirs, 1, 0, own)})
    CHECK((global.is_global == 1 && global.dlid != 0));
}

TEST_CASE("RoCE always routes by GID, and a path has the smaller MTU") {
  const port_address own = roce("::ffff:192.0.2.1");
  port_address theirs = roce("::ffff:192.0.2.2");
  const ibv_ah_attr route = route_between(own, 1, 3, theirs);
  CHECK((route.is_global == 1 && route.grh.sgid_index == 3 && route.grh.hop_limit > 1 && route.dlid == 0));
  CHECK(std::bit_cast<gid>(route.grh.dgid) == theirs.gid);
  theirs.mtu = IBV_MTU_4096;
  CHECK((bytes_in(path_mtu(own, theirs)) == 1024 && bytes_in(path_mtu(theirs, own)) == 1024));
}

TEST_CASE("bandwidth follows the link's width, speed and framing") {
  const auto gigabits = [](std::uint8_t width, std::uint8_t speed, const port_address& port) {
    return static_cast<int>(speed_of(width, speed, port).bandwidth * 8 / 1e9);
  };
  CHECK(gigabits(2, 4, infiniband(1)) == 31);     // 4x QDR
  CHECK(gigabits(2, 16, infiniband(1)) == 54);    // 4x FDR
  CHECK(gigabits(16, 64, infiniband(1)) == 99);   // 2x HDR
  CHECK(gigabits(2, 128, infiniband(1)) == 397);  // 4x NDR
  CHECK(gigabits(2, 32, roce("::ffff:192.0.2.1")) == 92);
  CHECK(gigabits(0, 0, infiniband(1)) == 1);
  CHECK(speed_of(2, 1, infiniband(1)).latency > speed_of(2, 32, infiniband(1)).latency);
}

TEST_CASE("a queue pair's retries fit into half of the keep-alive timeout") {
  CHECK(rc::ack_timeout_for(std::chrono::seconds(2)) == 15);
  CHECK(rc::ack_timeout_for(std::chrono::seconds(30)) == 18);
  CHECK(rc::ack_timeout_for(ucxx::impl::forever) == 18);
}

TEST_CASE(
    "a registration that peers may write can be written locally, and has atomics only if the device does") {
  CHECK(access_for(ucxx::memory_rights::remote_read, true) == IBV_ACCESS_REMOTE_READ);
  CHECK(access_for(ucxx::memory_rights::remote_write, true) ==
        (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
  CHECK((access_for(ucxx::memory_rights::all, true) ^ access_for(ucxx::memory_rights::all, false)) ==
        IBV_ACCESS_REMOTE_ATOMIC);
}

TEST_CASE("without an RDMA port, a stack with rc runs on TCP and says why") {
  const support::setup both{.transports = "rc,tcp"};
  ucxx::config chosen = support::quick();
  chosen.net_devices = "lo,nonesuch:1";
  support::workers t(both, chosen);
  const support::endpoint peer = t.a_to_b();
  t.transfer(peer, t.b, 100);
  const std::string report = peer.describe();
  CHECK(contains(report, "lane: tcp"));
  CHECK((contains(report, "no RDMA device") || contains(report, "no RDMA port is usable")));

  const support::thrown alone =
      support::thrown_by([&] { support::worker(support::over({.transports = "rc"}, chosen)); });
  CHECK((alone.code == ucxx::errc::unsupported && contains(alone.what, "no RDMA")));
}
