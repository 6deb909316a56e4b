// Puts, gets and atomics with device memory at either end, between workers of one process.
#include <algorithm>
#include <memory>

#include "cuda/buffers/gpu.hpp"

namespace {

using namespace gpu;

bytes with(bytes whole, std::size_t offset, const bytes& part) {
  std::copy(part.begin(), part.end(), whole.begin() + static_cast<std::ptrdiff_t>(offset));
  return whole;
}

using allocation = std::unique_ptr<char, cudaError_t (*)(void*)>;

allocation allocate(std::size_t size) {
  void* start = nullptr;
  must(cudaMalloc(&start, size));
  return {static_cast<char*>(start), cudaFree};
}

bytes word(std::uint64_t value) {
  const auto raw = std::bit_cast<std::array<char, 8>>(value);
  return {raw.begin(), raw.end()};
}

}  // namespace

TEST_CASE("a region of device memory is written and read from either kind of memory") {
  each_route([](pair& both, const route& how) {
    constexpr std::size_t offset = 13;
    const buffer exposed(5 * mib);
    const ucxx::device_region region = both.b.expose(exposed.span());
    const ucxx::remote_region remote = both.ab.attach(region.key());
    CHECK((remote.size() == exposed.size() && !remote.is_mapped()));
    CHECK((remote.device_pointer() != nullptr) == how.direct);
    for (const std::size_t size : {std::size_t{1}, 70 * kib, exposed.size() - offset}) {
      for (const bool on_device : {true, false}) {
        const bytes data = pattern(size, on_device ? 1 : 2);
        const buffer out(data);
        both.succeed(on_device ? remote.put(offset, out.span()) : remote.put(offset, data));
        both.succeed(both.ab.flush());
        CHECK(exposed.holds(with(bytes(exposed.size()), offset, data)));

        const buffer in(size);
        bytes got(size);
        both.succeed(on_device ? remote.get(offset, in.span()) : remote.get(offset, got));
        CHECK((on_device ? in.holds(data) : got == data));
      }
    }
    CHECK(both.direct_copies() == (how.direct ? 6 : 0));
    CHECK(both.finish(remote.put(1, exposed.span())) == ucxx::errc::out_of_range);
  });
}

TEST_CASE("a region of host memory, mapped or not, is written and read from device memory") {
  each_route([](pair& both, const route&) {
    const bytes data = pattern(600 * kib, 3);
    bytes plain(data.size());
    const buffer other(8);
    const ucxx::device_region beside = both.b.expose(other.span());
    for (const ucxx::region& region : std::array{both.b.expose(plain), both.b.allocate(data.size())}) {
      const buffer out(data);
      const buffer in(data.size());
      const ucxx::remote_region remote = both.ab.attach(region.key());
      CHECK(remote.device_pointer() == nullptr);
      remote.put(0, out.span()).detach();
      both.ab.fence();
      both.succeed(remote.get(0, in.span()));
      CHECK((in.holds(data) && std::ranges::equal(region.as<char>(), data)));
    }
  });
}

TEST_CASE("a signal, a fence and a flush all wait for a put that waits for its stream") {
  each_route([](pair& both, const route&) {
    const bytes data = pattern(300 * kib, 4);
    const buffer exposed(data.size() + 8);
    const buffer produced(data);
    const buffer out(data.size());
    const buffer in(data.size());
    const ucxx::device_region region = both.b.expose(exposed.span());
    const ucxx::remote_region remote = both.ab.attach(region.key());
    held_stream stream;
    stream.copy(out, produced);
    remote.put_signal(8, out.span(stream.get()), {.offset = 0, .value = 5}).detach();
    ucxx::request flushed = both.ab.flush();
    both.ab.fence();
    ucxx::request read = remote.get(8, in.span());
    both.spin();
    CHECK((!flushed.ended() && !read.ended() && exposed.holds(bytes(exposed.size()))));
    stream.release();
    both.succeed(flushed);
    CHECK(exposed.holds(with(with(bytes(exposed.size()), 0, word(5)), 8, data)));
    both.succeed(read);
    CHECK(in.holds(data));
  });
}

TEST_CASE("scattered puts and atomics on device memory take effect") {
  each_route([](pair& both, const route&) {
    const buffer exposed(4 * kib);
    const ucxx::device_region region = both.b.expose(exposed.span());
    const ucxx::remote_region remote = both.ab.attach(region.key());
    bytes expected(exposed.size());
    for (std::size_t index = 1; index < 40; ++index) {
      const std::size_t offset = index % 3 == 0 ? 8 * index : 96 * index;
      remote.put(offset, word(index)).detach();
      expected = with(expected, offset, word(index));
    }
    remote.put(0, word(40)).detach();
    std::uint64_t old = 0;
    both.succeed(remote.fetch_add(0, 2, old));
    CHECK(old == 40);
    both.succeed(remote.compare_swap(0, 41, 7, old));
    CHECK(old == 42);
    remote.bit_or(4, std::uint32_t{1}).detach();
    both.succeed(both.ab.flush());
    CHECK(exposed.holds(with(expected, 0, word(42 + (std::uint64_t{1} << 32)))));
    CHECK(both.finish(remote.add(4, old)) == ucxx::errc::misaligned);
  });
}

TEST_CASE("puts to allocations that lie side by side are not gathered into one copy") {
  on_route(staged_route, [](pair& both) {
    constexpr std::size_t size = 512;
    const allocation low = allocate(size);
    const allocation high = allocate(size);
    if (is_stand_in()) REQUIRE(low.get() + size == high.get());
    const ucxx::device_region first = both.b.expose(ucxx::cuda_span{low.get(), size});
    const ucxx::device_region second = both.b.expose(ucxx::cuda_span{high.get(), size});
    const std::array remotes{both.ab.attach(first.key()), both.ab.attach(second.key())};
    both.spin();
    for (const std::size_t index : {0U, 1U}) remotes[index].put(0, pattern(size, index)).detach();
    both.succeed(both.ab.flush());
    for (const std::size_t index : {0U, 1U}) {
      bytes got(size);
      both.succeed(remotes[index].get(0, got));
      CHECK(got == pattern(size, index));
    }
  });
}

TEST_CASE("a poll asks the driver once for each queue, however many copies wait there") {
  if (!is_stand_in()) return support::skip("only the stand-in counts its calls");
  on_route(direct_route, [](pair& both) {
    const bytes data = pattern(32, 7);
    const buffer out(data);
    const buffer exposed(data.size());
    const ucxx::device_region region = both.b.expose(exposed.span());
    const ucxx::remote_region remote = both.ab.attach(region.key());
    stand_in::hold_copies(true);
    for (std::size_t at = 0; at < data.size(); ++at)
      remote.put(at, ucxx::cuda_span{out.data() + at, 1}).detach();
    const int before = stand_in::event_queries();
    both.a.progress();
    CHECK(stand_in::event_queries() - before == 2);
    stand_in::hold_copies(false);
    both.succeed(both.ab.flush());
    CHECK(exposed.holds(data));
  });
}

TEST_CASE("exposing waits for the stream") {
  on_route(direct_route, [](pair& both) {
    const bytes data = pattern(kib, 5);
    const buffer produced(data);
    const buffer exposed(kib);
    held_stream stream;
    stream.copy(exposed, produced);
    const std::jthread later([&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
      stream.release();
    });
    const ucxx::device_region region = both.b.expose(exposed.span(stream.get()));
    CHECK(exposed.holds(data));
  });
}

TEST_CASE("a released region of device memory is out of reach, though its allocation lasts") {
  each_route([](pair& both, const route& how) {
    const buffer exposed(kib);
    const buffer local(pattern(kib, 6));
    ucxx::device_region region = both.b.expose(exposed.span());
    const ucxx::remote_region remote = both.ab.attach(region.key());
    region = {};
    const std::error_code put = both.finish(remote.put(0, local.span()));
    CHECK((how.direct ? put : both.finish(both.ab.flush())) == ucxx::errc::invalid_key);
    CHECK(both.finish(remote.get(0, local.span())) == ucxx::errc::invalid_key);
    CHECK((exposed.holds(bytes(kib)) && local.holds(pattern(kib, 6))));
  });
}

TEST_CASE("a region that is released in the middle of a get fails it") {
  on_route(staged_route, [](pair& both) {
    const buffer exposed(8 * mib);
    bytes got(exposed.size());
    ucxx::device_region region = both.b.expose(exposed.span());
    const ucxx::request read = both.ab.attach(region.key()).get(0, got);
    REQUIRE(both.reaches([&] { return both.b.counters().device_bytes_staged != 0; }));
    region = {};
    CHECK(both.finish(read) == ucxx::errc::invalid_key);
  });
}

TEST_CASE("releasing a region waits for its owner's copies, and fails a peer's direct one") {
  if (!is_stand_in()) return support::skip("only the stand-in holds its copies");
  each_route([](pair& both, const route& how) {
    const buffer exposed(kib);
    const buffer in(kib);
    ucxx::device_region region = both.b.expose(exposed.span());
    slow_copies copies;
    const ucxx::request read = both.ab.attach(region.key()).get(0, in.span());
    REQUIRE(both.reaches([&] { return both.direct_copies() + both.b.counters().device_bytes_staged != 0; }));
    if (!how.direct) copies.release_soon();
    region = {};
    if (how.direct) copies.release_soon();
    CHECK((how.direct || copies.are_released()));
    CHECK(both.finish(read) == ucxx::errc::invalid_key);
  });
}

TEST_CASE("an atomic that leaves its word as it was writes nothing back") {
  if (!is_stand_in()) return support::skip("only the stand-in fails on demand");
  on_route(staged_route, [](pair& both) {
    const buffer exposed(word(5));
    const ucxx::device_region region = both.b.expose(exposed.span());
    std::uint64_t old = 0;
    stand_in::fail_copy_after(1);
    CHECK_FALSE(both.finish(both.ab.attach(region.key()).compare_swap(0, 4, 9, old)));
    stand_in::fail_copy_after(-1);
    CHECK(old == 5);
  });
}

TEST_CASE("a put_signal whose copy fails at the region's owner raises no signal") {
  if (!is_stand_in()) return support::skip("only the stand-in fails on demand");
  on_route(staged_route, [](pair& both) {
    const buffer exposed(16);
    const ucxx::device_region region = both.b.expose(exposed.span());
    const ucxx::remote_region remote = both.ab.attach(region.key());
    both.succeed(remote.put(8, word(0)));
    both.succeed(both.ab.flush());
    stand_in::fail_copy_after(0);
    both.succeed(remote.put_signal(0, word(1), {.offset = 8, .value = 1}));
    CHECK(both.finish(both.ab.flush()) == ucxx::errc::invalid_key);
    both.succeed(remote.put_signal(0, word(1), {.offset = 8, .value = 2}));
    bytes got(8);
    both.succeed(remote.get(8, got));
    CHECK(got == word(2));
  });
}

TEST_CASE("a copy that fails at the region's owner is reported to the peer") {
  if (!is_stand_in()) return support::skip("only the stand-in fails on demand");
  on_route(staged_route, [](pair& both) {
    const buffer exposed(8);
    const ucxx::device_region region = both.b.expose(exposed.span());
    const ucxx::remote_region remote = both.ab.attach(region.key());
    bytes got(8);
    stand_in::fail_copy_after(0);
    both.succeed(remote.put(0, word(1)));
    CHECK(both.finish(both.ab.flush()) == ucxx::errc::invalid_key);
    stand_in::fail_copy_after(0);
    CHECK(both.finish(remote.get(0, got)) == ucxx::errc::invalid_key);
    both.succeed(remote.get(0, got));
  });
}
