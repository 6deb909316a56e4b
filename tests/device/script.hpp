// A kernel that makes the calls it is given, so that one test runs on CPU threads and on a GPU.
#pragma once

#include <cstddef>
#include <cstdint>

#include <ucxx/device/device.hpp>

namespace device_test {

using ucxx::device::level;
using ucxx::device::status;

enum class verb : std::uint8_t { put, add, put_all, put_some, flush, await };

/// For `put`, team n of the launch adds n strides to both offsets. For the other calls, all do the same.
struct command {
  verb what = verb::put;
  unsigned entry = 0;  ///< For `put_some`, the counter's.
  std::size_t local_offset = 0;
  std::size_t remote_offset = 0;
  std::size_t length = 0;
  std::size_t stride = 0;
  std::uint64_t value = 0;
  unsigned channel = 0;
  ucxx::device::flags how = ucxx::device::flags::none;
  bool waits = false;  ///< For its request.

  unsigned count = 0;
  // NOLINTBEGIN(modernize-avoid-c-arrays): a kernel cannot index std::array
  unsigned entries[3]{};
  std::size_t local_offsets[3]{};
  std::size_t remote_offsets[3]{};
  std::size_t lengths[3]{};
  // NOLINTEND(modernize-avoid-c-arrays)

  // `await` waits for `value`, watching the entry's peer. Then `length` bytes must be as expected.
  const std::uint64_t* counter = nullptr;
  const std::byte* arrived = nullptr;
  const std::byte* expected = nullptr;
};

/// What `await` gives if the counter came before its data.
inline constexpr auto stale_data = static_cast<status>(0xfe);

struct script {
  ucxx::device::list_view list;
  const command* commands = nullptr;
  std::size_t count = 0;
  status* results = nullptr;  ///< For each command, one for each thread of the launch.
};

template <level Level>
UCXX_HOST_DEVICE status await(const ucxx::device::list_view& list, const command& step) {
  const status outcome = ucxx::device::counter_wait<Level>(step.counter, step.value, list.limit(step.entry));
  // From the end, which is written last.
  for (std::size_t at = step.length; outcome == status::done && at-- != 0;) {
    if (step.arrived[at] != step.expected[at]) return stale_data;
  }
  return outcome;
}

template <level Level>
UCXX_HOST_DEVICE status perform(const ucxx::device::list_view& list, const command& step, std::size_t team) {
  ucxx::device::request pending;
  ucxx::device::request* const tracker = step.waits ? &pending : nullptr;
  const std::size_t shift = team * step.stride;
  status outcome = status::done;
  switch (step.what) {
    case verb::put:
      outcome = list.put<Level>(step.entry, step.local_offset + shift, step.remote_offset + shift,
                                step.length, step.channel, step.how, tracker);
      break;
    case verb::add:
      outcome = list.counter_add<Level>(step.entry, step.value, step.remote_offset, step.channel, step.how,
                                        tracker);
      break;
    case verb::put_all: outcome = list.put_all<Level>(step.value, step.channel, step.how, tracker); break;
    case verb::put_some:
      outcome = list.put_some<Level>(step.entries, step.local_offsets, step.remote_offsets, step.lengths,
                                     step.count, step.value, step.entry, step.remote_offset, step.channel,
                                     step.how, tracker);
      break;
    case verb::flush: return list.flush<Level>(step.channel);
    case verb::await: return await<Level>(list, step);
  }
  if (!step.waits) return outcome;
  outcome = pending.progress<Level>();
  return outcome == status::pending ? pending.wait<Level>() : outcome;
}

template <level Level>
UCXX_HOST_DEVICE void play(const script& work) {
  const ucxx::impl::kernel::position place = ucxx::impl::kernel::here();
  const std::size_t thread = place.block * place.threads + place.thread;
  std::size_t team = Level == level::thread ? thread : 0;
  if (Level == level::warp) team = ucxx::impl::kernel::share_at<level::grid>(place).warp;
  if (Level == level::block) team = place.block;
  for (std::size_t index = 0; index < work.count; ++index)
    work.results[index * place.blocks * place.threads + thread] =
        perform<Level>(work.list, work.commands[index], team);
}

struct shape {
  unsigned blocks = 1;
  unsigned threads = 1;
  unsigned warp_size = 32;
  bool all_at_once = true;  ///< If not, a block may start only when another has ended.

  [[nodiscard]] unsigned teams(level at) const {
    switch (at) {
      case level::thread: return blocks * threads;
      case level::warp: return blocks * ((threads + warp_size - 1) / warp_size);
      case level::block: return blocks;
      case level::grid: break;
    }
    return 1;
  }
};

}  // namespace device_test
