// Traffic from one party to another, with every byte checked. Either of them may be the stock one.
#pragma once

#include "parties.hpp"

namespace interop {

inline constexpr std::size_t kib = 1024;
inline constexpr std::size_t mib = 1024 * kib;

/// On both sides of stock's frames of 8 and 64 KiB, and past every threshold.
inline constexpr std::array<std::size_t, 9> sizes{0, 1, 1000, 8184, 8193, 65528, 65537, 300'001, 3 * mib + 5};

struct tagged_case {
  std::size_t size = 100;
  bool synchronous = false;
  bool expected = true;
  bool truncated = false;
  bool scattered = false;
};

inline void move_tagged(const party& from, const party& to, const tagged_case& how = {}) {
  CAPTURE(how.size, how.synchronous, how.expected, how.truncated, how.scattered);
  constexpr std::uint64_t tag = 0xfeed'0000'0011'1337;
  const std::string data = pattern(how.size, how.size);
  const command receive{.what = verb::receive,
                        .word = 0x1337,
                        .mask = 0xffff,
                        .size = how.truncated ? how.size / 2 : how.size + 3,
                        .scattered = how.scattered};

  std::size_t receiving = how.expected ? to.post(receive) : 0;
  const std::size_t sending = from.post({.what = verb::send,
                                         .subject = from.endpoint,
                                         .word = tag,
                                         .flag = how.synchronous,
                                         .scattered = how.scattered,
                                         .data = data});
  if (!how.expected) {
    CHECK(to.await({.what = verb::peek, .word = tag}).size == how.size);
    if (how.synchronous) CHECK(from.is_pending(sending));
    receiving = to.post(receive);
  }
  const answer got = to.finish(receiving);
  from.succeed(sending);
  REQUIRE(got.status == (how.truncated ? "truncated" : "ok"));
  if (how.truncated) return;
  CHECK(got.word == tag);
  CHECK(got.size == how.size);
  CHECK(same(got.data, data + std::string(3, unwritten)));
}

/// Sends that are all posted before any receive, with one tag, so that only their order tells them apart.
class burst {
 public:
  burst(const party& from, std::vector<std::size_t> lengths) : lengths_(std::move(lengths)) {
    for (std::size_t i = 0; i < lengths_.size(); ++i) {
      sends_.push_back(
          from.post({.what = verb::send, .subject = from.endpoint, .word = tag, .data = content(i)}));
    }
  }

  void receive_at(const party& to) const {
    for (std::size_t i = 0; i < lengths_.size(); ++i) {
      CAPTURE(i);
      REQUIRE(same(to.perform({.what = verb::receive, .word = tag, .size = lengths_[i]}).data, content(i)));
    }
  }

  void finish_at(const party& from) const {
    for (const std::size_t each : sends_) from.succeed(each);
  }

 private:
  static constexpr std::uint64_t tag = 0xb0;

  [[nodiscard]] std::string content(std::size_t index) const { return pattern(lengths_[index], index); }

  std::vector<std::size_t> lengths_;
  std::vector<std::size_t> sends_;
};

/// The reads cut the bytes differently from the writes.
inline void move_stream(const party& from, const party& to, std::size_t size = 100) {
  CAPTURE(size);
  const std::string data = pattern(size, size + from.endpoint);
  const std::size_t early = to.post({.what = verb::read, .subject = to.endpoint, .size = size / 4 + 1});
  const std::size_t first =
      from.post({.what = verb::write, .subject = from.endpoint, .data = data.substr(0, size / 2)});
  const std::size_t second = from.post(
      {.what = verb::write, .subject = from.endpoint, .scattered = true, .data = data.substr(size / 2)});
  std::string got = to.succeed(early).data;
  got += to.perform({.what = verb::read, .subject = to.endpoint, .size = size - got.size()}).data;
  from.succeed(first);
  from.succeed(second);
  CHECK(same(got, data));
}

/// Returns the receiver as one who replies, if `reply` is set.
inline party move_active(const party& from, const party& to, std::size_t header_size, std::size_t size,
                         bool reply = false) {
  CAPTURE(header_size, size, reply);
  const command call{.what = verb::call,
                     .subject = from.endpoint,
                     .word = keeping_handler,
                     .flag = reply,
                     .header = pattern(header_size, 1),
                     .data = pattern(size, size)};
  const std::size_t sending = from.post(call);
  const answer got = to.succeed(to.await({verb::arrival}).number);
  from.succeed(sending);
  CHECK(same(got.header, call.header));
  CHECK(same(got.data, call.data));
  party replier = to;
  replier.endpoint = got.number;
  return replier;
}

/// A region of one party that the other has attached, and what it ought to hold.
struct window {
  window(const party& from, const party& to, std::size_t size)
      : initiator(from), owner(to), model(pattern(size, 9)) {
    const answer exposed = owner.ask({.what = verb::expose, .data = model});
    region = exposed.number;
    // A key that stock 1.22 unpacks while a listener's endpoint is still wiring up crashes it later.
    if (initiator.is_stock()) initiator.perform({verb::flush, initiator.endpoint});
    remote = initiator.post({.what = verb::attach,
                             .subject = initiator.endpoint,
                             .word = exposed.word,
                             .size = size,
                             .data = exposed.data});
  }

  [[nodiscard]] bool is_as_modelled() const { return same(owner.ask({verb::contents, region}).data, model); }

  void flush_and_check() const {
    initiator.perform({verb::flush, initiator.endpoint});
    CHECK(is_as_modelled());
  }

  void put(std::size_t offset, std::size_t size) {
    CAPTURE(offset, size);
    const std::string data = pattern(size, offset + size);
    initiator.perform({.what = verb::put, .subject = remote, .word = offset, .data = data});
    model.replace(offset, size, data);
    flush_and_check();
  }

  void get(std::size_t offset, std::size_t size) const {
    CAPTURE(offset, size);
    const answer got =
        initiator.perform({.what = verb::get, .subject = remote, .word = offset, .size = size});
    CHECK(same(got.data, model.substr(offset, size)));
  }

  /// A compare-and-swap expects the right value if `matches`.
  void atomic(atomic_kind how, std::size_t width, bool fetch, bool matches = true) {
    CAPTURE(static_cast<int>(how), width, fetch, matches);
    const std::size_t offset = 3 * width;
    const std::string old = model.substr(offset, width);
    const std::string operand = pattern(width, ++operands);
    const answer got = initiator.perform({.what = verb::atomic,
                                          .subject = remote,
                                          .word = offset,
                                          .flag = fetch,
                                          .how = how,
                                          .header = matches ? old : operand,
                                          .data = operand});
    if (fetch) CHECK(number_in(got.data) == number_in(old));
    const std::uint64_t result = matches ? apply(how, number_in(old), number_in(operand)) : number_in(old);
    std::memcpy(&model[offset], &result, width);
    flush_and_check();
  }

  static std::uint64_t number_in(const std::string& bytes) {
    std::uint64_t value = 0;
    std::memcpy(&value, bytes.data(), bytes.size());
    return value;
  }

  static std::uint64_t apply(atomic_kind how, std::uint64_t old, std::uint64_t operand) {
    switch (how) {
      case atomic_kind::add: return old + operand;
      case atomic_kind::bit_and: return old & operand;
      case atomic_kind::bit_or: return old | operand;
      case atomic_kind::bit_xor: return old ^ operand;
      default: return operand;
    }
  }

  const party& initiator;
  const party& owner;
  std::string model;
  std::size_t region = 0;
  std::size_t remote = 0;
  std::size_t operands = 0;
};

inline void move_messages(const party& from, const party& to) {
  move_tagged(from, to);
  move_tagged(from, to, {.synchronous = true, .expected = false});
  move_tagged(from, to, {.size = mib});
  move_active(from, to, 8, 100'000);
}

/// One of everything that needs no endpoint at the receiver.
inline void move_one_sided(const party& from, const party& to) {
  move_messages(from, to);
  window memory(from, to, 1000);
  memory.put(10, 500);
  memory.get(0, 1000);
  if (from.starts_atomics) memory.atomic(atomic_kind::add, 8, true);
}

inline void move_everything(const party& from, const party& to) {
  move_one_sided(from, to);
  move_stream(from, to);
}

}  // namespace interop
