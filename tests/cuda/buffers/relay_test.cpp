// The device API's relay from device memory to device memory. The test's own thread is the kernel.
#include <deque>

#include <ucxx/device/mem_list.hpp>

#include "cuda/buffers/gpu.hpp"

namespace {

using namespace gpu;
namespace device = ucxx::device;
namespace kernel = ucxx::impl::kernel;

/// A mem_list, but for where the kernel's own state lies.
constexpr kernel::memory_space reachable_space{kernel::allocate_pinned, kernel::allocate_pinned,
                                               kernel::host_space.upload, kernel::mapped_on_gpu,
                                               kernel::carrier_on_gpu};
using reachable_list = kernel::basic_mem_list<reachable_space>;

int stalling_calls() { return is_stand_in() ? stand_in::stalling_calls() : 0; }

std::error_code refusal(stack& worker, const device::entry& given) {
  try {
    const reachable_list list(worker, {given}, {.direct = false});
  } catch (const std::system_error& error) {
    return error.code();
  }
  return {};
}

}  // namespace

TEST_CASE("the relay carries device memory, and neither end makes a call that could wait for the kernel") {
  each_route([](pair& both, const route&) {
    bytes data = pattern(1200 * kib, 1);
    const std::size_t size = data.size();
    const buffer out(data);
    const buffer exposed(size + 8);
    const ucxx::device_region region = both.b.expose(exposed.span());
    const reachable_list list(
        both.a, {{out.data(), region.key(), 0, size}, device::counter_entry(region.key(), size)},
        {.direct = false});
    const held_stream running;
    const int before = stalling_calls();
    device::request sent;
    CHECK(list.view().put_all(3, 0, device::flags::none, &sent) == device::status::pending);
    REQUIRE(both.reaches([&] { return sent.progress() != device::status::pending; }));
    CHECK(sent.progress() == device::status::done);
    CHECK(stalling_calls() == before);
    data.resize(size + 8);
    data[size] = 3;
    CHECK(exposed.holds(data));
  });
}

TEST_CASE("a list pins enough to stage for all its peers at once") {
  if (!is_stand_in()) return support::skip("only the stand-in counts its calls");
  const bytes data = pattern(mib, 2);
  const buffer out(data);
  stack sender(over(staged_route.transports));
  std::deque<stack> owners;
  std::vector<stack::endpoint> peers;
  std::vector<ucxx::region> regions;
  std::vector<device::entry> entries;
  for (int count = 0; count < 5; ++count) {
    peers.push_back(sender.connect(owners.emplace_back(over("shm")).address()));
    regions.push_back(owners.back().allocate(data.size()));
  }
  entries.reserve(regions.size());
  for (const ucxx::region& each : regions) entries.push_back({out.data(), each.key(), 0, data.size()});
  const reachable_list list(sender, entries);
  const int before = stalling_calls();
  device::request sent;
  list.view().put_all(0, 0, device::flags::none, &sent);
  const auto limit = std::chrono::steady_clock::now() + patience;
  while (sent.progress() == device::status::pending && std::chrono::steady_clock::now() < limit) {
    sender.progress();
    for (stack& each : owners) each.progress();
  }
  CHECK((sent.progress() == device::status::done && stalling_calls() == before));
  for (const ucxx::region& each : regions) CHECK(std::ranges::equal(each.as<char>(), data));
}

TEST_CASE("a list takes the direct route where it is open, and refuses a local buffer that is unfit") {
  each_route([](pair& both, const route& how) {
    const bytes pageable(8);
    const buffer exposed(4 * mib);
    const buffer out(8);
    const ucxx::device_region region = both.b.expose(exposed.span());
    const reachable_list list(both.a, {{out.data(), region.key(), 5, 8}});
    CHECK((list.view().remote_pointer(0) == (how.direct ? exposed.data() + 5 : nullptr)));
    CHECK(refusal(both.a, {pageable.data(), region.key(), 0, 8}) == ucxx::errc::invalid_argument);
    // A real driver may have put another allocation there.
    if (is_stand_in()) CHECK(refusal(both.a, {out.data(), region.key(), 0, mib}) == ucxx::errc::out_of_range);
  });
}

TEST_CASE("synchronize relays until the stream is idle") {
  on_route({"self,cuda,shm", true}, [](pair& both) {
    const bytes data = pattern(kib, 3);
    const buffer out(data);
    const buffer exposed(kib);
    const stack::endpoint own = both.a.connect(both.a.address());
    const ucxx::device_region region = both.a.expose(exposed.span());
    const reachable_list list(both.a, {{out.data(), region.key(), 0, kib}}, {.direct = false});
    held_stream running;
    std::atomic<device::status> outcome = device::status::pending;
    const std::jthread poster([&] {
      list.view().put_all();
      outcome = list.view().flush();
      running.release();
    });
    device::synchronize(both.a, running.get());
    CHECK((outcome == device::status::done && exposed.holds(data)));
  });
}
