// The device API's scenarios, with CPU threads for the kernels.
#include "device/cpu.hpp"
#include "device/scenarios.hpp"

using namespace device_test;

namespace {

using machine = cpu<support::worker>;

void by_each_route(void (*check)(const route&)) {
  for (const route& how :
       {route{"direct", only_over("shm"), true, true},
        route{"relayed into mapped memory", only_over("shm"), true},
        route{"relayed over shm", only_over("shm")}, route{"relayed over tcp", only_over("tcp")}}) {
    INFO("route: " << how.name);
    check(how);
  }
}

}  // namespace

TEST_CASE("D1, D6: puts at every level write their bytes and no others") {
  by_each_route(check_puts<machine>);
}
TEST_CASE("D2, D5, D7: a counter moves only after the data") { by_each_route(check_counters<machine>); }
TEST_CASE("D3, D4: put_all and put_some reach several peers") {
  by_each_route(check_several_entries<machine>);
}
TEST_CASE("D8: a bad call is an error and writes nothing") { by_each_route(check_errors<machine>); }
TEST_CASE("a channel keeps its order through a full queue") { by_each_route(check_order<machine>); }
TEST_CASE("a grid's blocks need not run at once") { by_each_route(check_grids<machine>); }
TEST_CASE("a deadline or a lost peer ends a wait") { by_each_route(check_waits_end<machine>); }

TEST_CASE("a grid that runs together can make any number of calls") {
  rig<machine> t({"direct", only_over("shm"), true, true});
  const auto list = t.usual_list();
  const std::vector<command> adds(3 * ucxx::impl::kernel::channel::grid_window,
                                  {.what = verb::add, .entry = 1, .value = 1});
  t.succeed(list, level::grid, adds, {.blocks = 3});
  CHECK(t.b.counter() == adds.size());
}

TEST_CASE("a block that leaves out a grid's call breaks the channel, and no counter moves") {
  rig<machine> t({"direct", only_over("shm"), true, true});
  const auto list = t.usual_list();
  const ucxx::device::list_view view = list.view();
  run_grid({.blocks = 2, .all_at_once = false}, [&] {
    if (ucxx::impl::kernel::here().block == 0) view.counter_add<level::grid>(1, 1);
    view.put_all<level::grid>(100);
  });
  CHECK(t.b.counter() == 0);
  CHECK(view.flush() == status::invalid_argument);
}

TEST_CASE("a block too far ahead of one that cannot start times out, and no counter moves") {
  rig<machine> t({"direct", only_over("shm"), true, true});
  const auto list = t.usual_list({.timeout = std::chrono::milliseconds(2)});
  const std::vector<command> adds(ucxx::impl::kernel::channel::grid_window + 1,
                                  {.what = verb::add, .entry = 1, .value = 1});
  CHECK(support::contains(t.play(list.view(), level::grid, adds, {.blocks = 2, .all_at_once = false}).back(),
                          "timed_out"));
  CHECK(t.b.counter() == 0);
  CHECK(list.view().flush() == status::timed_out);
}
