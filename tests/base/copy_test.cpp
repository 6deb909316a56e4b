// Each way of copying moves exactly its bytes.
#include <algorithm>
#include <array>
#include <cstring>
#include <span>
#include <vector>

#include <ucxx/base/cache_probe.hpp>
#include <ucxx/base/far_copy.hpp>
#include <ucxx/base/reuse_gauge.hpp>
#include <ucxx/base/separate_loads.hpp>

#include "support/catch.hpp"
#include "support/skip.hpp"

namespace {

/// To every alignment.
void check_copy(ucxx::impl::copy_function copy, std::size_t size) {
  std::vector<std::byte> source(size + 3);
  for (std::size_t at = 0; at < source.size(); ++at) source[at] = static_cast<std::byte>(at % 251 + 1);
  std::vector<std::byte> target(size + 192);
  for (std::size_t shift = 64; shift < 128; ++shift) {
    CAPTURE(size, shift);
    std::ranges::fill(target, std::byte{});
    copy(target.data() + shift, source.data() + 3, size);
    REQUIRE(std::memcmp(target.data() + shift, source.data() + 3, size) == 0);
    REQUIRE(std::ranges::count(target, std::byte{}) == 192);
  }
}

void copy_with_new_probe(std::byte* to, const std::byte* from, std::size_t size) noexcept {
  (ucxx::impl::cache_probe().finds(to, size) ? ucxx::impl::copy_to_cached : ucxx::impl::copy_around_cache)(
      to, from, size);
}

/// The byte that is read says how many nanoseconds that takes.
ucxx::impl::duration time_as_written(const ucxx::impl::probed_page& page) noexcept {
  return std::chrono::nanoseconds(std::to_integer<int>(page.start()[page.line()]));
}

}  // namespace

TEST_CASE("a copy of each short size, and of those where the method changes") {
  for (std::size_t size = 0; size <= 130; ++size) check_copy(ucxx::impl::copy_bytes, size);
  for (const std::size_t size : {2047U, 2048U, 5119U, 5120U}) check_copy(ucxx::impl::copy_bytes, size);
}

TEST_CASE("a copy of a header of each size") {
  const auto copy = [](std::byte* to, const std::byte* from, std::size_t size) noexcept {
    ucxx::impl::copy_header(to, {from, size});
  };
  for (std::size_t size = 0; size <= 70; ++size) check_copy(copy, size);
}

TEST_CASE("a copy around the cache") {
  for (const std::size_t size : {0U, 1U, 63U, 64U, 65U, 4096U, 8191U})
    check_copy(ucxx::impl::copy_around_cache, size);
}

TEST_CASE("a probe finds a buffer that is in the cache, and looks again only now and then") {
  const std::vector close(512 << 10, std::byte{20});
  const std::vector distant(512 << 10, std::byte{130});
  ucxx::impl::cache_probe probe;
  const auto stays = [&](const std::vector<std::byte>& to, std::size_t size) {
    return probe.finds(to.data(), size, time_as_written);
  };
  CHECK(stays(close, close.size()));
  CHECK(stays(distant, distant.size() / 2));  // It is too soon for another look.
  CHECK_FALSE(stays(distant, distant.size() / 2));
  CHECK(stays(close, close.size()));
}

TEST_CASE("a stream's buffers count as reused while more than a third of their marked lines are cached") {
  constexpr std::size_t interval = ucxx::impl::probed_page::interval;
  const std::vector close(2 * interval, std::byte{20});
  const std::vector distant(2 * interval, std::byte{130});
  ucxx::impl::reuse_gauge gauge;
  const auto after_finding_one_in = [&](int lines) {
    for (int each = 0; each < 400; ++each)
      gauge.look((each % lines == 0 ? close : distant).data(), 2 * interval, time_as_written);
    return gauge.finds_reuse();
  };
  CHECK_FALSE(gauge.finds_reuse());
  CHECK_FALSE(after_finding_one_in(4));
  CHECK(after_finding_one_in(2));
  CHECK(after_finding_one_in(1));
  CHECK_FALSE(after_finding_one_in(4));
}

TEST_CASE("the line that a copy marks is the one that is timed, however the stretches fall") {
  constexpr std::size_t interval = ucxx::impl::probed_page::interval;
  const std::vector source(3 * interval, std::byte{20});
  std::vector target(source.size(), std::byte{130});
  const std::size_t past_boundary = -reinterpret_cast<std::uintptr_t>(target.data()) % interval + interval;
  std::byte* const boundary = target.data() + past_boundary;
  const std::size_t before = GENERATE(0U, 1U, 70000U);
  // Without the whole page, it touches nothing.
  ucxx::impl::reuse_gauge::mark(boundary - before, source.data(), before + 4095);
  ucxx::impl::reuse_gauge::mark(boundary + 1, source.data(), 70000);
  CHECK(std::ranges::count(target, std::byte{20}) == 0);
  ucxx::impl::reuse_gauge::mark(boundary - before, source.data(), before + 4096);
  CHECK(std::ranges::count(target, std::byte{20}) == 64);

  ucxx::impl::reuse_gauge gauge;
  for (int each = 0; each < 100; ++each) gauge.look(boundary - 333, 333 + 4095, time_as_written);
  CHECK_FALSE(gauge.finds_reuse());
  for (int each = 0; each < 100; ++each) gauge.look(boundary - 333, 333 + 4096, time_as_written);
  CHECK(gauge.finds_reuse());
}

TEST_CASE("timing a stretch of any length reads nothing outside it") {
  const std::size_t size = GENERATE(1U, 8191U, 8192U, 70000U);
  check_copy(copy_with_new_probe, size);
}

TEST_CASE("parts are gathered around the cache, and only their own lines are written") {
  std::vector<std::byte> source(400);
  for (std::size_t at = 0; at < source.size(); ++at) source[at] = static_cast<std::byte>(at % 251 + 1);
  const std::span<const std::byte> all = source;
  const std::size_t first = GENERATE(0U, 8U, 64U, 70U);
  const std::size_t second = GENERATE(0U, 5U, 128U, 251U);
  const std::size_t third = GENERATE(0U, 1U, 67U);
  const std::size_t size = first + second + third;
  for (std::size_t start = 64; start < 128; ++start) {
    CAPTURE(first, second, third, start);
    alignas(64) std::array<std::byte, 640> target{};
    target.fill(std::byte{255});
    ucxx::impl::gather_around_cache(
        &target[start], {all.first(first), all.subspan(first, second), all.subspan(first + second, third)});
    REQUIRE(std::memcmp(&target[start], source.data(), size) == 0);
    const std::size_t end = (start + size + 63) / 64 * 64;
    REQUIRE(std::ranges::count(target, std::byte{255}) == std::ssize(target) - static_cast<long>(end - 64));
  }
}

TEST_CASE("a copy with prefetching") {
  for (const std::size_t size : {0U, 2048U, 2049U, 8191U}) check_copy(ucxx::impl::copy_with_prefetch, size);
}

TEST_CASE("a copy to a cached destination") {
  for (const std::size_t size : {0U, 9U, 5119U, 5120U, 8191U}) check_copy(ucxx::impl::copy_to_cached, size);
}

#if defined(__x86_64__)
TEST_CASE("a copy in half lines") {
  if (!__builtin_cpu_supports("avx2")) return support::skip("this processor lacks AVX2");
  for (const std::size_t size : {128U, 2048U, 2049U, 2111U, 2175U, 2176U, 2177U})
    check_copy(ucxx::impl::copy_in_halves, size);
}

TEST_CASE("a copy in whole lines") {
  if (!__builtin_cpu_supports("avx512f")) return support::skip("this processor lacks AVX-512");
  for (const std::size_t size : {128U, 2048U, 2049U, 2111U, 2175U, 2176U, 2177U})
    check_copy(ucxx::impl::copy_in_lines, size);
}

TEST_CASE("a copy as a string") {
  for (const std::size_t size : {0U, 1U, 5121U}) check_copy(ucxx::impl::copy_as_string, size);
}

TEST_CASE("lines are streamed in quarters or whole") {
  const bool whole = GENERATE(false, true);
  if (whole && !__builtin_cpu_supports("avx512f")) return support::skip("this processor lacks AVX-512");
  std::array<std::byte, 193> source{};
  for (std::size_t at = 0; at < source.size(); ++at) source[at] = static_cast<std::byte>(at + 1);
  alignas(64) std::array<std::byte, 320> target{};
  (whole ? ucxx::impl::stream_lines : ucxx::impl::stream_quarters)(&target[64], &source[1], 192);
  CHECK(std::memcmp(&target[64], &source[1], 192) == 0);
  CHECK(std::ranges::count(target, std::byte{}) == 128);
}
#endif
