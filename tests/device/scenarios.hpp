// What the device API must do on every machine and by every route.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "device/rig.hpp"

namespace device_test {

using names = std::vector<std::string>;
inline constexpr std::array levels{level::thread, level::warp, level::block, level::grid};

/// D1, D6: each team puts ranges of its own, and the bytes between them stay as they were.
template <class Machine>
void check_puts(const route& how) {
  for (const level at : levels) {
    CAPTURE(at);
    rig<Machine> t(how);
    const auto list = t.usual_list();
    const std::size_t teams = Machine::usual.teams(at);
    const std::size_t stride = t.room / teams;
    std::string wanted = support::blank(t.room);
    std::vector<command> commands;
    std::size_t place = 0;
    for (const std::size_t length : {0UL, 1UL, 8UL, 16UL, 33UL, 64UL, stride / 8, stride / 4 + 5}) {
      for (const std::size_t skew : {0UL, 1 + commands.size() % 15}) {
        if (place + skew + length > stride) continue;
        commands.push_back(
            {.local_offset = place + skew, .remote_offset = place, .length = length, .stride = stride});
        for (std::size_t start = place; start < teams * stride; start += stride)
          wanted.replace(start, length, t.source, start + skew, length);
        place += length + 3;
      }
    }
    commands.back().waits = true;
    commands.push_back({.what = verb::flush});
    t.succeed(list, at, commands);
    CHECK(support::same(t.b.data(), wanted));
  }
}

/// D2, D5, D7: whoever sees all the increments sees all the data.
template <class Machine>
void check_counters(const route& how) {
  rig<Machine> t(how);
  const auto list = t.usual_list({.channels = 2});
  std::uint64_t total = 0;
  std::size_t start = 1;
  for (const level at : levels) {
    CAPTURE(at);
    const std::size_t teams = Machine::usual.teams(at);
    const std::size_t each = 20'000 / teams;
    const auto channel = static_cast<unsigned>(at) % 2;
    const auto hurry = at < level::block ? ucxx::device::flags::none : ucxx::device::flags::no_delay;
    constexpr std::uint64_t increment = 0x1'0000'0003;
    total += teams * increment;
    t.succeed(
        list, at,
        {{.local_offset = start, .remote_offset = start, .length = each, .stride = each, .channel = channel},
         {.what = verb::add, .entry = 1, .value = increment, .channel = channel, .how = hurry},
         t.await(list, total, start, teams * each),
         {.what = verb::add,
          .entry = 1,
          .remote_offset = 24,
          .value = 1,
          .channel = channel,
          .waits = true}});
    start += teams * each;
    CHECK(t.b.counter() == total);
    CHECK(t.b.counter(3) == total / increment);
  }
}

/// D3, D4: one list reaches two peers, and the counter is at only one of them.
template <class Machine>
void check_several_entries(const route& how) {
  for (const level at : levels) {
    CAPTURE(at);
    rig<Machine> t(how);
    const auto list =
        t.list({t.entry_to(t.b, 100, 7, 5000), t.c.counter_entry(), t.entry_to(t.c, 9000, 0, 40'000),
                t.entry_to(t.b, 3, 6000, 10), t.b.counter_entry()});
    shape one_team = Machine::usual;
    if (at != level::grid) one_team.blocks = 1;
    if (at < level::block) one_team.threads = at == level::warp ? one_team.warp_size : 1;

    t.succeed(list, at,
              {{.what = verb::put_some,
                .entry = 4,
                .remote_offset = 8,
                .value = 5,
                .waits = true,
                .count = 3,
                .entries = {2, 0, 2},
                .local_offsets = {1, 0, 50},
                .remote_offsets = {30'000, 20, 0},
                .lengths = {9001, 17, 0}}},
              one_team);
    CHECK(support::same(t.b.data(), support::blank(t.room).replace(27, 17, t.source, 100, 17)));
    CHECK(support::same(t.c.data(), support::blank(t.room).replace(30'000, 9001, t.source, 9001, 9001)));
    CHECK(t.b.counter(1) == 5);

    for (const std::uint64_t increment : {0U, 9U}) {
      t.b.memory->write(support::blank(t.room));
      t.c.memory->write(support::blank(t.room));
      t.succeed(list, at, {{.what = verb::put_all, .value = increment, .waits = true}}, one_team);
      CHECK(support::same(
          t.b.data(),
          support::blank(t.room).replace(7, 5000, t.source, 100, 5000).replace(6000, 10, t.source, 3, 10)));
      CHECK(support::same(t.c.data(), support::blank(t.room).replace(0, 40'000, t.source, 9000, 40'000)));
      CHECK(t.b.counter() == increment);
      CHECK(t.c.counter() == 0);
    }
  }
}

/// D8.
template <class Machine>
void check_errors(const route& how) {
  rig<Machine> t(how);
  const auto list = t.list({t.entry_to(t.b, 0, 4, 1000), t.b.counter_entry()}, {.channels = 2});
  const command good_parts{.what = verb::put_some,
                           .entry = 1,
                           .value = 1,
                           .count = 2,
                           .remote_offsets = {0, 500},
                           .lengths = {100, 100}};
  const auto spoilt = [&](auto change) {
    command step = good_parts;
    change(step);
    return step;
  };
  const std::vector<std::pair<command, const char*>> cases{
      {{.entry = 2, .length = 1}, "invalid_entry"},
      {{.entry = 1, .length = 8}, "invalid_entry"},
      {{.length = 1, .channel = 2, .waits = true}, "invalid_channel"},
      {{.length = 1001, .waits = true}, "out_of_range"},
      {{.local_offset = 1, .length = 1000}, "out_of_range"},
      {{.remote_offset = 1001}, "out_of_range"},
      {{.remote_offset = 2, .length = SIZE_MAX}, "out_of_range"},
      {{.local_offset = SIZE_MAX, .length = 2}, "out_of_range"},
      {{.what = verb::add, .entry = 2, .value = 1}, "invalid_entry"},
      {{.what = verb::add, .entry = 1, .remote_offset = 32, .value = 1}, "out_of_range"},
      {{.what = verb::add, .entry = 1, .remote_offset = 4, .value = 1}, "misaligned"},
      {{.what = verb::add, .entry = 0, .value = 1}, "misaligned"},
      {{.what = verb::put_all, .value = 1, .channel = UINT32_MAX}, "invalid_channel"},
      {{.what = verb::flush, .channel = 2}, "invalid_channel"},
      {spoilt([](command& step) { step.entries[1] = 7; }), "invalid_entry"},
      {spoilt([](command& step) { step.lengths[1] = 501; }), "out_of_range"},
      {spoilt([](command& step) { step.remote_offset = 25; }), "out_of_range"},
  };
  std::vector<command> commands;
  names wanted;
  for (const auto& [step, outcome] : cases) {
    commands.push_back(step);
    wanted.emplace_back(outcome);
  }
  for (const level at : levels) {
    CAPTURE(at);
    CHECK(t.play(list.view(), at, commands) == wanted);
    CHECK(t.play({}, at, commands) == names(commands.size(), "invalid_list"));
  }
  const auto narrow = t.usual_list({.max_blocks = Machine::usual.blocks - 1});
  CHECK(t.play(narrow.view(), level::grid, {{.length = 1}}) == names{"too_many_blocks"});
  t.succeed(list, level::block, {{.what = verb::flush}, {.what = verb::flush, .channel = 1}});
  CHECK(support::same(t.b.memory->read(), support::blank(t.room + 8 * t.counters)));
}

/// Each team overwrites its range many times, through a queue with far fewer slots than there are posts.
template <class Machine>
void check_order(const route& how) {
  for (const level at : {level::thread, level::block}) {
    CAPTURE(at);
    rig<Machine> t(how);
    const auto list = t.usual_list({.queue_depth = 4});
    const std::size_t teams = Machine::usual.teams(at);
    const std::size_t each = 60'000 / teams;
    std::vector<command> commands;
    // Long and short in turn, since a transport may carry those differently. The last two are in place.
    for (std::size_t shift = 4; shift-- != 0;) {
      commands.push_back({.local_offset = 2 * shift + 1, .length = 8, .stride = each});
      commands.push_back({.local_offset = 2 * shift, .length = each, .stride = each});
    }
    commands.push_back({.what = verb::add, .entry = 1, .value = 1});
    commands.push_back(t.await(list, teams, 0, teams * each));
    commands.push_back({.what = verb::flush});
    t.succeed(list, at, commands);
  }
}

/// A grid whose blocks do not all run at once makes several calls, and the next grid has another size.
template <class Machine>
void check_grids(const route& how) {
  rig<Machine> t(how);
  const auto list = t.usual_list();
  constexpr std::size_t each = 15'001;
  std::size_t calls = 0;
  for (const shape& grid : {Machine::crowded, Machine::usual, Machine::crowded}) {
    std::vector<command> commands;
    for (const std::size_t last = calls + 2; calls < last; ++calls) {
      commands.push_back({.local_offset = calls * each, .remote_offset = calls * each, .length = each});
      commands.push_back({.what = verb::add, .entry = 1, .value = 1});
    }
    t.succeed(list, level::grid, commands, grid);
    t.succeed(list, level::block, {t.await(list, calls, 0, calls * each), {.what = verb::flush}});
    CHECK(t.b.counter() == calls);
  }
}

/// Waits for a counter that never moves, and for a put to a peer that has gone.
template <class Machine>
void check_waits_end(const route& how) {
  for (const level at : {level::warp, level::grid}) {
    CAPTURE(at);
    rig<Machine> t(how);
    const auto hasty = t.usual_list({.timeout = std::chrono::milliseconds(5)});
    CHECK(t.play(hasty.view(), at, {t.await(hasty, 1)}) == names{"timed_out"});

    const auto list = t.list({t.entry_to(t.b), t.entry_to(t.c)});
    t.succeed(list, at, {{.waits = true}, {.length = 1, .waits = true}}, {});
    command own_counter = t.await(list, 1);
    own_counter.counter = reinterpret_cast<const std::uint64_t*>(t.a.memory->data() + t.room);
    const auto outcomes = t.play(list.view(), at, {own_counter}, Machine::usual,
                                 [&] { Machine::lose(t.b.worker, t.a.worker->id()); });
    CHECK(outcomes == names{"peer_lost"});
    if (!how.direct) CHECK(t.play(list.view(), at, {{.length = 1, .waits = true}}) == names{"peer_lost"});
    t.succeed(list, level::grid, {{.entry = 1, .length = 100, .waits = true}});
    CHECK(t.c.data().substr(0, 100) == t.source.substr(0, 100));
  }
}

}  // namespace device_test
