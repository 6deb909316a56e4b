// How the direct route cuts a copy up and shares it out.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <ucxx/device/copy.hpp>

#include "device/script.hpp"
#include "support/catch.hpp"

namespace kernel = ucxx::impl::kernel;
using device_test::level;

namespace {

/// It ends with its allocation, so that ASan sees any access beyond it.
std::vector<std::byte> numbered(std::size_t size) {
  std::vector<std::byte> bytes(size);
  for (std::size_t at = 0; at < size; ++at) bytes[at] = static_cast<std::byte>(1 + at % 251);
  return bytes;
}

/// Copies pieces that lie in a row, one thread at a time. Each thread must write only bytes that no other
/// has, and all together every byte. Returns the most that one warp wrote.
template <level Level>
std::size_t check_sharing(const device_test::shape& grid, const std::vector<std::size_t>& lengths,
                          std::size_t skew) {
  std::size_t total = 0;
  for (const std::size_t each : lengths) total += each;
  const std::vector<std::byte> source = numbered(skew + total);
  std::vector<std::byte> whole(total);
  std::vector<std::size_t> by_warp(grid.teams(level::warp));
  std::size_t written = 0;
  for (unsigned index = 0; index < grid.teams(level::thread); ++index) {
    const kernel::share mine = kernel::share_at<Level>(
        {index % grid.threads, grid.threads, grid.warp_size, index / grid.threads, grid.blocks});
    kernel::copier work(mine);
    std::vector<std::byte> part(total);
    std::size_t start = 0;
    for (const std::size_t each : lengths) {
      work.copy(&part[start], &source[skew + start], each);
      start += each;
    }
    const std::byte* const got = part.data();
    for (std::size_t at = 0; at < total; ++at) {
      if (got[at] == std::byte{}) continue;
      whole[at] = got[at];
      ++written;
      ++by_warp.at(mine.warp);
    }
  }
  CHECK(written == total);
  CHECK(std::equal(whole.begin(), whole.end(), &source[skew]));
  return *std::max_element(by_warp.begin(), by_warp.end());
}

}  // namespace

TEST_CASE("every load and store of a copy's body is aligned and within its buffer") {
  for (std::uintptr_t to = 0; to < 16; ++to) {
    for (std::uintptr_t from = 0; from < 16; ++from) {
      bool sound = true;
      for (const std::size_t length :
           {0UL, 1UL, 15UL, 16UL, 31UL, 32UL, 46UL, 47UL, 61UL, 62UL, 99UL, (5UL << 32) + 3}) {
        const kernel::cut parts = kernel::cut_for(to, from, length);
        sound =
            sound && parts.head + 16 * parts.chunks + parts.tail == length && parts.head + parts.tail < 62;
        if (parts.chunks == 0) continue;
        const std::size_t loads = parts.chunks + (parts.skew != 0 ? 1 : 0);
        sound = sound && (to + parts.head) % 16 == 0 && (from + parts.head) % 16 == parts.skew &&
                parts.head >= parts.skew && parts.head - parts.skew + 16 * loads <= length;
      }
      CAPTURE(to, from);
      REQUIRE(sound);
    }
  }
}

TEST_CASE("one thread copies any length between any alignments") {
  for (std::size_t to = 0; to < 16; ++to) {
    for (std::size_t from = 0; from < 16; ++from) {
      bool right = true;
      for (std::size_t length = 1; length < 100; length += 1 + length / 20) {
        const std::vector<std::byte> source = numbered(from + length);
        std::vector<std::byte> target(to + length + 16);
        std::vector<std::byte> wanted = target;
        std::copy_n(&source[from], length, &wanted[to]);
        kernel::copier({}).copy(&target[to], &source[from], length);
        right = right && target == wanted;
      }
      CAPTURE(to, from);
      REQUIRE(right);
    }
  }
}

TEST_CASE("the threads of a level write each byte once") {
  const std::vector<std::size_t> lengths{1, 2048, 7, 4096, 60, 9001, 16};
  for (const std::size_t skew : {0U, 5U, 8U, 12U}) {
    CAPTURE(skew);
    check_sharing<level::warp>({.threads = 32}, lengths, skew);
    check_sharing<level::warp>({.threads = 5}, lengths, skew);
    check_sharing<level::block>({.threads = 70}, lengths, skew);
    check_sharing<level::grid>({.blocks = 3, .threads = 33}, lengths, skew);
  }
}

TEST_CASE("short rows spread over a grid's warps as evenly as one long copy") {
  const device_test::shape grid{.blocks = 2, .threads = 64};
  CHECK(check_sharing<level::grid>(grid, std::vector<std::size_t>(32, 512), 0) == 4096);
  CHECK(check_sharing<level::grid>(grid, {16'384}, 0) == 4096);
}
