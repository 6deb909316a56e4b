// A worker with a source buffer, and two peers with a region each, on either kind of machine.
#pragma once

#include <chrono>
#include <cstring>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <ucxx/device/entry.hpp>

#include "device/script.hpp"
#include "support/harness.hpp"

namespace device_test {

struct route {
  const char* name = "";
  ucxx::config settings{};
  bool mappable = false;
  bool direct = false;
};

inline ucxx::config only_over(const char* transports) {
  ucxx::config chosen = support::patient();
  chosen.transports = transports;
  return chosen;
}

template <class Machine>
struct rig : support::driver {
  /// Each region has this much for data, and then its counters.
  static constexpr std::size_t room = std::size_t{1} << 17;
  static constexpr std::size_t counters = 4;

  struct party {
    party(rig& all, const route& how) : worker(std::in_place, how.settings) {
      memory.emplace(*worker, room + counters * sizeof(std::uint64_t), how.mappable);
      all.drive(worker);
    }

    [[nodiscard]] std::string data() const { return memory->read().substr(0, room); }
    [[nodiscard]] std::uint64_t counter(std::size_t index = 0) const {
      std::uint64_t value = 0;
      std::memcpy(&value, &memory->read()[room + index * sizeof value], sizeof value);
      return value;
    }
    [[nodiscard]] ucxx::device::entry counter_entry() const {
      return ucxx::device::counter_entry(memory->key(), room, counters);
    }

    std::optional<typename Machine::worker> worker;
    std::optional<typename Machine::memory> memory;
  };

  explicit rig(route chosen) : how(std::move(chosen)) { a.memory->write(source); }

  [[nodiscard]] ucxx::device::entry entry_to(const party& peer, std::size_t local = 0, std::size_t remote = 0,
                                             std::size_t length = room) const {
    return {a.memory->data() + local, peer.memory->key(), remote, length};
  }

  typename Machine::list list(const std::vector<ucxx::device::entry>& entries,
                              ucxx::device::list_options chosen = {}) {
    chosen.direct = how.direct;
    return {*a.worker, entries, chosen};
  }

  /// Entry 0 is all the data at `b`, and entry 1 its counters.
  typename Machine::list usual_list(const ucxx::device::list_options& chosen = {}) {
    return list({entry_to(b), b.counter_entry()}, chosen);
  }

  /// Plays the commands while the workers make progress, and gives what each returned to the threads: one
  /// name if they all agree.
  std::vector<std::string> play(const ucxx::device::list_view& view, level at,
                                const std::vector<command>& commands, const shape& grid = Machine::usual,
                                const std::function<void()>& meanwhile = {}) {
    const typename Machine::launch kernel(view, at, commands, grid);
    if (meanwhile) meanwhile();
    until([&] { return kernel.has_ended(); });
    const std::vector<status> results = kernel.results();
    const std::span<const status> all(results);
    std::vector<std::string> names(commands.size());
    for (std::size_t index = 0, threads = grid.teams(level::thread); index < names.size(); ++index) {
      const std::span<const status> part = all.subspan(index * threads, threads);
      for (const status each : std::set(part.begin(), part.end()))
        names[index]
            .append(names[index].empty() ? "" : "/")
            .append(each == stale_data ? "stale" : name_of(each));
    }
    return names;
  }

  /// The same, for commands that must not fail.
  void succeed(const typename Machine::list& through, level at, const std::vector<command>& commands,
               const shape& grid = Machine::usual) {
    const std::vector<std::string> names = play(through.view(), at, commands, grid);
    for (std::size_t index = 0; index < names.size(); ++index) {
      const bool is_final = commands[index].waits || commands[index].what >= verb::flush;
      CAPTURE(index, names[index]);
      REQUIRE((names[index] == "done" || (!is_final && names[index] == "pending")));
    }
  }

  /// For the usual list: waits for counter 0, and then compares the `length` bytes at `offset`.
  [[nodiscard]] command await(const typename Machine::list& through, std::uint64_t value,
                              std::size_t offset = 0, std::size_t length = 0) const {
    const std::byte* const target = Machine::as_read(through, 0, b.memory->data());
    return {.what = verb::await,
            .length = length,
            .value = value,
            .counter = reinterpret_cast<const std::uint64_t*>(target + room),
            .arrived = target + offset,
            .expected = a.memory->data() + offset};
  }

  route how;
  std::string source = support::pattern(room);
  party a{*this, how};
  party b{*this, how};
  party c{*this, how};
  typename Machine::worker::endpoint ab = a.worker->connect(b.worker->address());
  typename Machine::worker::endpoint ac = a.worker->connect(c.worker->address());
};

}  // namespace device_test
