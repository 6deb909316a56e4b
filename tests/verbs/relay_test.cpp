// The device API's relay over RDMA, with CPU threads for the kernels.
#include "device/cpu.hpp"
#include "device/scenarios.hpp"

using namespace device_test;

namespace {

using machine = cpu<support::worker>;

route over(const char* transport) {
  return {transport, support::over({.transports = transport}, support::patient())};
}

}  // namespace

TEST_CASE("a relayed counter moves only after the data, and a channel keeps its order") {
  for (const char* transport : {"rc", "ud"}) {
    INFO("transport: " << transport);
    check_counters<machine>(over(transport));
    check_order<machine>(over(transport));
  }
}

TEST_CASE("each channel of a list has a queue pair of its own") {
  rig<machine> t(over("rc"));
  const auto list = t.usual_list({.channels = 3});
  for (const unsigned channel : {0U, 1U, 2U})
    t.succeed(list, level::block, {{.what = verb::put_all, .value = 1, .channel = channel, .waits = true}},
              {});
  CHECK(support::same(t.b.data(), t.source));
  CHECK(t.b.counter() == 3);
  CHECK(support::contains(t.ab.describe(), "channels for puts, gets and atomics: 3"));
}
