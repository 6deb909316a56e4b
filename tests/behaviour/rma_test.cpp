// Puts, gets and atomics, on memory that is exposed and on memory that is allocated.
#include "support/buffers.hpp"

using namespace support;
using ucxx::errc;
using ucxx::request;

namespace {

constexpr std::size_t region_size = 100'000;

/// A region of zeros at `b`, which `a` has attached.
struct target {
  target(linked& t, bool allocated)
      : region(allocated ? t.b.allocate(region_size) : t.b.expose(memory)),
        remote(t.ab.attach(region.key())) {}

  [[nodiscard]] std::string content() const { return text_of(region.bytes()); }

  std::string memory = blank(region_size);
  ucxx::region region;
  ucxx::remote_region remote;
};

void each_region(const std::function<void(linked&, target&)>& test) {
  each_setup([&](linked& t) {
    for (const bool allocated : {false, true}) {
      CAPTURE(allocated);
      target r(t, allocated);
      CHECK((r.remote.size() == region_size && r.remote.is_mapped() == (allocated && t.how.maps)));
      test(t, r);
    }
  });
}

template <class T>
void check_atomics(linked& t, target& r) {
  constexpr auto start = static_cast<T>(0xf0f0'a5a5'ffff'fff0);  // Adding carries out of the low 32 bits.
  constexpr auto value = static_cast<T>(0x3c3c'0ff0'1234'5678);
  constexpr std::size_t at = sizeof(T);
  const std::span<T> words = r.region.as<T>();
  T old = 0;
  const auto gives = [&](T result, bool fetches, const std::function<request()>& post) {
    words[1] = start;
    old = 0;
    t.succeed(post());
    CHECK(old == (fetches ? start : 0));
    t.succeed(t.ab.flush());
    CHECK(words[1] == result);
    CHECK((words[0] == 0 && words[2] == 0));
  };
  const ucxx::remote_region& remote = r.remote;
  gives(start + value, false, [&] { return remote.add(at, value); });
  gives(start & value, false, [&] { return remote.bit_and(at, value); });
  gives(start | value, false, [&] { return remote.bit_or(at, value); });
  gives(start ^ value, false, [&] { return remote.bit_xor(at, value); });
  gives(value, false, [&] { return remote.swap(at, value); });
  gives(value, false, [&] { return remote.compare_swap(at, start, value); });
  gives(start, false, [&] { return remote.compare_swap(at, value, value); });
  gives(start + value, true, [&] { return remote.fetch_add(at, value, old); });
  gives(start & value, true, [&] { return remote.fetch_and(at, value, old); });
  gives(start | value, true, [&] { return remote.fetch_or(at, value, old); });
  gives(start ^ value, true, [&] { return remote.fetch_xor(at, value, old); });
  gives(value, true, [&] { return remote.swap(at, value, old); });
  gives(value, true, [&] { return remote.compare_swap(at, start, value, old); });
  gives(start, true, [&] { return remote.compare_swap(at, value, value, old); });
  words[1] = 0;
}

thrown attaching(const endpoint& peer, std::string_view key) {
  return thrown_by([&] { static_cast<void>(peer.attach(bytes_of(key))); });
}

}  // namespace

TEST_CASE("put and get move any datatype, and touch only their range") {
  each_region([](linked& t, target& r) {
    std::string model = blank(region_size);
    std::size_t round = 0;
    for (const std::size_t size : {1UL, 8UL, 3000UL, 40'000UL, region_size}) {
      for (const datatype type : datatypes) {
        CAPTURE(size, type);
        const std::string data = pattern(size, ++round);
        const std::size_t offset = (region_size - size) / (round % 3 + 1);
        buffer source(t.a, type, data);
        CHECK(t.succeed(source.use([&](auto&& from) { return r.remote.put(offset, from); })).size == size);
        t.succeed(t.ab.flush());
        CHECK(same(r.content(), model.replace(offset, size, data)));

        buffer copy(t.a, type, blank(size), 7);
        CHECK(t.succeed(copy.use([&](auto&& into) { return r.remote.get(offset, into); })).size == size);
        CHECK((same(copy.content(), data) && source.intact() && copy.intact()));
      }
    }
  });
}

TEST_CASE("a failing packer or unpacker fails its access alone, and raises no counter") {
  each_region([](linked& t, target& r) {
    std::string data = pattern(40'000);
    for (const std::size_t fails_at : {0UL, 30'000UL}) {
      generic source{.bytes = data, .fails_at = fails_at};
      generic sink = source;
      CHECK(t.finish(r.remote.put_signal(8, source, {})) == generic::failure());
      CHECK(t.finish(r.remote.get(8, sink)) == generic::failure());
      t.succeed(t.ab.flush());
      CHECK((source.used_properly() && sink.used_properly() && r.region.as<std::uint64_t>()[0] == 0));
    }
  });
}

TEST_CASE("whoever sees the counter of a put_signal sees its data") {
  each_region([](linked& t, target& r) {
    for (std::uint64_t round = 1; round <= 3; ++round) {
      request put = r.remote.put_signal(16, pattern(region_size - 16, round), {.offset = 8, .value = 5});
      t.until([&] { return r.region.as<std::uint64_t>()[1] == 5 * round; });
      CHECK(same(r.content().substr(16), pattern(region_size - 16, round)));
      t.succeed(put);
    }
  });
}

TEST_CASE("every atomic, on 32 and 64 bits, posted and fetching") {
  each_region([](linked& t, target& r) {
    check_atomics<std::uint32_t>(t, r);
    check_atomics<std::uint64_t>(t, r);
    std::int32_t old = 0;
    t.succeed(r.remote.add(0, -5));
    t.ab.fence();
    t.succeed(r.remote.fetch_add(0, 1, old));
    CHECK(old == -5);
  });
}

TEST_CASE("a fence orders accesses, also between a mapped region and another") {
  each_region([](linked& t, target& r) {
    const target flag(t, true);
    std::string before = blank(region_size);
    std::vector<request> all;
    all.push_back(r.remote.put(0, pattern(region_size, 1)));
    t.ab.fence();
    all.push_back(r.remote.get(0, before));
    t.ab.fence();
    all.push_back(r.remote.put(0, pattern(region_size, 2)));
    t.ab.fence();
    all.push_back(flag.remote.add(0, 1));
    t.until([&] { return flag.region.as<int>()[0] == 1; });
    CHECK(same(r.content(), pattern(region_size, 2)));
    t.succeed(all);
    CHECK(same(before, pattern(region_size, 1)));
  });
}

TEST_CASE("mapped accesses that have waited behind a fence need neither their owner nor their handle") {
  each_setup([](linked& t) {
    if (!t.how.maps || t.how.alone) return;
    const target exposed(t, false);
    const ucxx::region mapped = t.b.allocate(64);
    std::string first = blank(8);
    std::string second = blank(8);
    std::uint64_t old = 0;
    std::vector<request> all;
    {
      const ucxx::remote_region remote = t.ab.attach(mapped.key());
      t.succeed(remote.fetch_add(8, 0, old));  // An adapter's first access needs the owner.
      all.push_back(exposed.remote.get(0, first));
      t.ab.fence();
      all.push_back(remote.put_signal(24, pattern(8), {.offset = 8, .value = 5}));
      t.ab.fence();
      all.push_back(remote.fetch_add(8, 2, old));
      all.push_back(remote.get(24, second));
    }
    all.push_back(t.ab.flush());
    CHECK(text_of(mapped.bytes()) == blank(64));
    t.until([&] { return all.front().ended(); });
    REQUIRE(all.back().wait_for(patience));
    t.succeed(all);
    CHECK((second == pattern(8) && old == 5 && mapped.as<std::uint64_t>()[1] == 7));
  });
}

TEST_CASE("a worker's flush covers every endpoint, also those that have been dropped") {
  each_region([](linked& t, target& r) {
    constexpr std::size_t half = region_size / 2;
    r.remote.put(0, pattern(half, 1)).detach();
    t.a_to_b().attach(r.region.key()).put(half, pattern(half, 2)).detach();
    t.succeed(t.a.flush());
    CHECK(same(r.content(), pattern(half, 1) + pattern(half, 2)));
  });
}

TEST_CASE("bursts of short stores through two endpoints all land, and each flush waits for its own") {
  each_setup([](linked& t) {
    target r(t, false);
    const endpoint other = t.a_to_b();
    const std::array remotes{t.ab.attach(r.region.key()), other.attach(r.region.key())};
    // More than a ring holds, so that some are queued between others that are not.
    const std::uint64_t count = t.how.rdma ? 60 : 1500;
    for (std::uint64_t step = 1; step <= count; ++step) {
      const std::size_t which = step / 5 % 2;
      remotes[which].add(0, std::uint64_t{1}).detach();
      remotes[which].put(8 * step, std::array{step}).detach();
      if (step % 700 == 0) t.spin();
    }
    t.succeed(other.flush());
    const std::span<std::uint64_t> words = r.region.as<std::uint64_t>();
    for (std::uint64_t step = 1; step <= count; ++step) {
      if (step / 5 % 2 == 1) REQUIRE(words[step] == step);
    }
    t.succeed(t.ab.flush());
    for (std::uint64_t step = 1; step <= count; ++step) REQUIRE(words[step] == step);
    CHECK(words[0] == count);
  });
}

TEST_CASE("more gets than the way to the owner holds all arrive, before a put behind their fence") {
  each_region([](linked& t, target& r) {
    const std::string data = pattern(sized(3000UL, 300) * 10);
    std::ranges::copy(bytes_of(data), r.region.data());
    std::string got = blank(data.size());
    for (std::size_t at = 0; at < got.size(); at += 10) r.remote.get(at, std::span(&got[at], 10)).detach();
    t.ab.fence();
    const std::string zeros = blank(data.size());
    r.remote.put(0, zeros).detach();
    t.succeed(t.ab.flush());
    CHECK(same(got, data));
    CHECK(same(r.content().substr(0, zeros.size()), zeros));
  });
}

TEST_CASE("an access out of range or misaligned fails at the caller and touches nothing") {
  each_region([](linked& t, target& r) {
    const std::string data = pattern(16);
    std::string got = data;
    std::uint64_t old = 77;
    for (const std::size_t offset : {region_size - 4, region_size, region_size + 8, SIZE_MAX - 7}) {
      for (const request& each :
           {r.remote.put(offset, data), r.remote.get(offset, got), r.remote.add(offset, 1UL),
            r.remote.fetch_add(offset, 1, old), r.remote.put_signal(offset, data, {}),
            r.remote.put_signal(0, data, {.offset = offset})}) {
        CHECK(each.error() == errc::out_of_range);
      }
    }
    for (const request& each : {r.remote.add(2, 1U), r.remote.add(4, 1UL), r.remote.swap(1, 1, old),
                                r.remote.put_signal(16, data, {.offset = 4})}) {
      CHECK(each.error() == errc::misaligned);
    }
    t.succeed(t.ab.flush());
    CHECK((same(r.content(), blank(region_size)) && got == data && old == 77));
  });
}

TEST_CASE("the key of a released region reaches nothing, not even a later region in the same memory") {
  each_region([](linked& t, target& r) {
    const std::string key = text_of(r.region.key());
    r.region = {};
    const ucxx::region later = t.b.expose(r.memory);
    const ucxx::region later_block = t.b.allocate(region_size);
    const ucxx::remote_region attached_late = t.ab.attach(bytes_of(key));
    for (const ucxx::remote_region& remote : {std::cref(r.remote), std::cref(attached_late)}) {
      std::string got = pattern(8);
      std::uint64_t old = 77;
      CHECK(t.finish(remote.get(0, got)) == errc::invalid_key);
      CHECK(t.finish(remote.fetch_add(0, 1, old)) == errc::invalid_key);
      CHECK((got == pattern(8) && old == 77));
      // A store that has left is reported by the flush.
      for (const bool put : {true, false}) {
        const std::error_code own = t.finish(put ? remote.put(0, got) : remote.add(0, 1));
        CHECK((own ? own : t.finish(t.ab.flush())) == errc::invalid_key);
        t.succeed(t.ab.flush());
      }
    }
    CHECK((same(r.memory, blank(region_size)) && same(text_of(later_block.bytes()), r.memory)));
  });
}

TEST_CASE("a table of regions finds those that are left, in whatever order the others go") {
  constexpr std::size_t count = 41;
  std::array<std::byte, count> memory{};
  for (const std::size_t stride : {std::size_t{1}, std::size_t{17}, count - 1}) {
    ucxx::impl::region_table<ucxx::impl::exposed_range> table(0, UINT32_MAX, 64);
    std::array<std::uint64_t, count> bases{};
    // Every other one is empty.
    for (std::size_t at = 0; at < count; ++at) bases[at] = table.add({&memory[at], at % 2});
    std::array<bool, count> gone{};
    for (std::size_t step = 0; step < count; ++step) {
      table.remove(bases[step * stride % count]);
      gone[step * stride % count] = true;
      for (std::size_t at = 0; at < count; ++at) {
        const auto* found = table.find(bases[at], 0);
        REQUIRE((gone[at] ? found == nullptr : found != nullptr && found->data == &memory[at]));
      }
    }
  }
}

TEST_CASE("a key that is corrupt, cut, padded or another worker's is refused") {
  each_region([](linked& t, target& r) {
    const std::string key = text_of(r.region.key());
    for (std::size_t at = 0; at < key.size(); ++at) {
      std::string corrupt = key;
      corrupt[at] = static_cast<char>(corrupt[at] ^ 1 << at % 8);
      CHECK(attaching(t.ab, corrupt).code == errc::invalid_key);
      CHECK(attaching(t.ab, key.substr(0, at)).code == errc::invalid_key);
    }
    CHECK(attaching(t.ab, key + '\1').code == errc::invalid_key);
    worker other(over(t.how));
    CHECK(attaching(t.ab, text_of(other.allocate(8).key())).code == errc::invalid_key);
  });
}

TEST_CASE("a key of the first release still parses") {
  // Never change these bytes.
  const std::string hex =
      "0000000000000000007563786b01efcdab89674523014010000000000000"
      "00200000000000001032547698badcfe07000000000000003baf";
  std::string golden;
  for (std::size_t at = 0; at < hex.size(); at += 2)
    golden += static_cast<char>(std::stoi(hex.substr(at, 2), nullptr, 16));
  linked t(scripted_setup);
  CHECK(contains(attaching(t.ab, golden).what, "another worker's"));

  // With a living owner's id in it, and the checksum to match, it opens.
  const auto owner = t.b.id();
  std::memcpy(&golden[14], &owner, sizeof owner);
  const std::uint16_t checksum = ucxx::impl::crc16(bytes_of(golden).first(54));
  std::memcpy(&golden[54], &checksum, sizeof checksum);
  const ucxx::remote_region remote = t.ab.attach(bytes_of(golden));
  CHECK(remote.size() == 0x2000);
  scripted::of(t.a.id()).records = true;
  t.succeed(remote.put(2, pattern(1)));
  CHECK(scripted::of(t.a.id()).sent.at(0).body.starts_with(std::string("\x42\x10") + blank(6)));
}

TEST_CASE("W16: a key and its region may be released in the completion of the flush after an atomic") {
  each_setup([](linked& t) {
    for (const bool allocated : {false, true}) {
      std::optional<target> r(std::in_place, t, allocated);
      r->remote.add(0, 7).detach();
      t.ab.flush().then([&](std::error_code error, ucxx::completion) {
        CHECK((!error && r->region.as<int>()[0] == 7));
        r.reset();
      });
      t.until([&] { return !r; });
      t.succeed(t.a.flush());
    }
  });
}

TEST_CASE("only a sweep longer than the cache counts as cold") {
  constexpr std::size_t mib = std::size_t{1} << 20;
  ucxx::impl::sweep accesses;
  for (int again = 0; again < 5; ++again) CHECK_FALSE(accesses.is_cold(0, mib));
  CHECK_FALSE(accesses.is_cold(mib, mib));
  CHECK(accesses.is_cold(2 * mib, mib));
  CHECK(accesses.is_cold(0, mib));  // The same sweep begins again.
  CHECK_FALSE(accesses.is_cold(0, mib));
}

TEST_CASE("the copy for cold bytes moves exactly those it is given") {
  for (const std::size_t size : {0U, 1U, 2048U, 2049U, 2112U, 2113U, 70'001U}) {
    const std::string from = pattern(size + 3);
    std::string to = blank(size + 10);
    ucxx::impl::copy_with_prefetch(reinterpret_cast<std::byte*>(to.data()) + 5, bytes_of(from).data() + 3,
                                   size);
    CHECK(to == blank(5) + from.substr(3) + blank(5));
  }
}
