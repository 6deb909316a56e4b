// Every kind of traffic with stock UCX, in both directions.
#pragma once

#include "scenarios.hpp"

namespace interop {

TEST_CASE("tagged messages of every size, with each side's own thresholds") {
  const setting how = each_setting();
  INFO(name_of(how));
  pairing(how).each_way([](party& from, party& to) {
    for (const std::size_t size : sizes) {
      move_tagged(from, to, {.size = size});
      move_tagged(from, to, {.size = size, .synchronous = true, .expected = false});
    }
    const burst mixed(from, {10, 400'000, 0, 20'000, mib, 8, 70'000, 1});
    mixed.receive_at(to);
    mixed.finish_at(from);
  });
}

TEST_CASE("tagged messages under each protocol: synchronous, unexpected, truncated and scattered") {
  const bool rendezvous = GENERATE(false, true);
  CAPTURE(rendezvous);
  setting how{.environment = {rendezvous ? "UCX_RNDV_THRESH=1" : "UCX_RNDV_THRESH=inf"}};
  how.ours.rendezvous_threshold = rendezvous ? ucxx::threshold(1) : ucxx::threshold::infinite;
  pairing both(how);
  both.each_way([](party& from, party& to) {
    move_tagged(from, to, {.size = 0});
    move_tagged(from, to, {.size = 2 * mib, .expected = false});
    for (const std::size_t size : {std::size_t{40}, std::size_t{200'000}}) {
      for (unsigned bits = 0; bits < 16; ++bits)
        move_tagged(from, to, {size, (bits & 1) != 0, (bits & 2) != 0, (bits & 4) != 0, (bits & 8) != 0});
    }
  });
  const ucxx::counters seen = both.local->worker().counters();
  CHECK((seen.sent_rendezvous != 0) == rendezvous);
  CHECK((seen.unexpected_rendezvous != 0) == rendezvous);
}

TEST_CASE("frames as large as stock can be told to make them") {
  pairing({.environment = {"UCX_TCP_TX_SEG_SIZE=1M", "UCX_TCP_RX_SEG_SIZE=1M"}})
      .each_way([](party& from, party& to) {
        move_everything(from, to);
        move_stream(from, to, 3 * mib);
      });
}

TEST_CASE("streams") {
  const setting how = each_setting();
  INFO(name_of(how));
  pairing(how).each_way([](party& from, party& to) {
    for (const std::size_t size : sizes) move_stream(from, to, size + 4);
  });
}

TEST_CASE("the n-th endpoints of the two sides share a stream") {
  const setting how{meeting::none, GENERATE(ucx_error_mode::none, ucx_error_mode::peer)};
  const bool stock_writes_first = GENERATE(false, true);
  CAPTURE(name_of(how), stock_writes_first);
  pairing both(how);
  party& writer = stock_writes_first ? both.stock : both.ours;
  party& reader = stock_writes_first ? both.ours : both.stock;

  // Written last to first, and before the reader has any endpoint.
  constexpr std::size_t count = 5;
  for (std::size_t i = 0; i < count; ++i) writer.connect(reader);
  for (std::size_t i = count; i-- > 0;)
    writer.perform({.what = verb::write, .subject = i, .data = pattern(3000, i)});
  for (std::size_t i = 0; i < count; ++i) {
    reader.connect(writer);
    CHECK(same(reader.perform({.what = verb::read, .subject = i, .size = 3000}).data, pattern(3000, i)));
    writer.endpoint = i;
    move_stream(reader, writer);
  }
}

TEST_CASE("active messages") {
  const setting how = each_setting();
  INFO(name_of(how));
  pairing(how).each_way([](party& from, party& to) {
    for (const std::size_t size : sizes) {
      move_active(from, to, 0, size);
      const party replier = move_active(from, to, 2000, size, true);
      move_active(replier, from, 1, 10);
      move_stream(replier, from);
    }
    for (const std::size_t size : {std::size_t{10}, mib})
      from.perform(
          {.what = verb::call, .subject = from.endpoint, .word = dropping_handler, .data = pattern(size, 0)});
    move_active(from, to, 0, 1);
  });
}

TEST_CASE("active messages under each protocol") {
  const bool rendezvous = GENERATE(false, true);
  CAPTURE(rendezvous);
  setting how{.environment = {rendezvous ? "UCX_RNDV_THRESH=1" : "UCX_RNDV_THRESH=inf"}};
  how.ours.rendezvous_threshold = rendezvous ? ucxx::threshold(1) : ucxx::threshold::infinite;
  pairing(how).each_way([](party& from, party& to) {
    for (const std::size_t size : sizes) move_active(from, to, 100, size, size % 2 == 0);
    // The largest header that ucxx sends, beside a full fragment.
    if (!from.is_stock()) move_active(from, to, 8 * kib, 200'000);
  });
}

TEST_CASE("put, get, atomics and flush") {
  const setting how = each_setting();
  INFO(name_of(how));
  pairing(how).each_way([](party& from, party& to) {
    window large(from, to, sizes.back() + 7);
    large.put(7, sizes.back());
    large.get(3, sizes.back());

    window small(from, to, 70'000);
    for (const std::size_t size : std::span(sizes).first(7)) {
      small.put(size % 11, size);
      small.get(size % 13, size);
    }

    if (!from.starts_atomics) return;
    window words(from, to, 64);
    for (const std::size_t width : {sizeof(std::uint32_t), sizeof(std::uint64_t)}) {
      for (const bool fetch : {true, false}) {
        for (const auto kind :
             {atomic_kind::add, atomic_kind::bit_and, atomic_kind::bit_or, atomic_kind::bit_xor})
          words.atomic(kind, width, fetch);
        if (!fetch && from.is_stock()) continue;  // Its swaps always fetch.
        words.atomic(atomic_kind::swap, width, fetch);
        words.atomic(atomic_kind::compare_swap, width, fetch, true);
        words.atomic(atomic_kind::compare_swap, width, fetch, false);
      }
    }
  });
}

TEST_CASE("a put with a signal, and a fence, towards stock") {
  pairing both({});
  window memory(both.ours, both.stock, 200'008);
  const ucxx::remote_region& remote = both.local->attachment(memory.remote);
  const std::string data = pattern(200'000, 1);
  remote.put(8, pattern(200'000, 2)).detach();
  both.local->endpoint(both.ours.endpoint).fence();
  remote.put_signal(8, data, {.offset = 0, .value = 5}).detach();

  const std::uint64_t counter = window::number_in(memory.model.substr(0, 8)) + 5;
  std::memcpy(memory.model.data(), &counter, sizeof counter);
  memory.model.replace(8, data.size(), data);
  memory.flush_and_check();
}

TEST_CASE("a stock sender that outruns the unexpected limit is held back and loses nothing") {
  setting how{.way = GENERATE(meeting::by_address, meeting::ucxx_listens),
              .environment = {"UCX_RNDV_THRESH=inf"}};
  INFO(name_of(how));
  how.ours.unexpected_limit = 256 * kib;
  pairing both(how);
  constexpr std::size_t size = 100'000;
  constexpr std::size_t count = 160;
  const auto check_bounded = [&] {
    both.ours.idle(std::chrono::milliseconds(200));
    CHECK(both.local->worker().counters().unexpected_bytes < 2 * mib);
  };

  SECTION("tagged messages") {
    const burst flood(both.stock, std::vector(count, size));
    check_bounded();
    flood.receive_at(both.ours);
    flood.finish_at(both.stock);
    move_tagged(both.stock, both.ours, {.size = mib, .expected = false});
  }
  SECTION("a stream") {
    const std::string data = pattern(count * size, 0);
    const std::size_t writing = both.stock.post({.what = verb::write, .data = data});
    check_bounded();
    CHECK(same(both.ours.perform({.what = verb::read, .size = data.size()}).data, data));
    both.stock.succeed(writing);
  }
  CHECK(both.local->worker().counters().unexpected_bytes == 0);
}

}  // namespace interop
