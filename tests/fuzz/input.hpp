// The fuzzer's bytes, read as a series of choices.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>
#include <vector>

#include <ucxx/address/checksum.hpp>
#include <ucxx/transport/types.hpp>

namespace fuzz {

using bytes = std::vector<std::byte>;

/// Past its end it gives zeros.
class input {
 public:
  explicit input(ucxx::const_bytes all) noexcept : rest_(all) {}

  [[nodiscard]] bool empty() const noexcept { return rest_.empty(); }

  /// A copy of the exact size, so that the sanitizer sees a read past its end.
  bytes take(std::size_t most) {
    const ucxx::const_bytes taken = rest_.first(std::min(most, rest_.size()));
    rest_ = rest_.subspan(taken.size());
    return {taken.begin(), taken.end()};
  }
  bytes rest() { return take(rest_.size()); }

  template <class T = std::uint8_t>
  T number() {
    std::array<std::byte, sizeof(T)> value{};
    std::ranges::copy(take(sizeof(T)), value.begin());
    return std::bit_cast<T>(value);
  }

  bool flag() { return number() % 2 != 0; }

  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[number() % choices.size()];
  }

 private:
  ucxx::const_bytes rest_;
};

/// Builds an input, for a seed.
struct seed : bytes {
  template <class... Choices>
  seed& add(Choices... choices) {
    (push_back(static_cast<std::byte>(choices)), ...);
    return *this;
  }
  seed& append(ucxx::const_bytes more) {
    insert(end(), more.begin(), more.end());
    return *this;
  }
};

inline void require(bool condition, const char* what) {
  if (condition) return;
  std::printf("wrong: %s\n", what);
  std::fflush(stdout);
  std::abort();
}

/// Has the sanitizer check every byte.
inline void touch(ucxx::const_bytes data) { static_cast<void>(bytes(data.begin(), data.end())); }

/// Changes one field to a value near what it was, or to one at which arithmetic tends to go wrong.
inline void damage(ucxx::mutable_bytes data, input& in) {
  const std::size_t place = in.number();
  const auto change = static_cast<std::uint64_t>(std::int64_t{in.number<std::int8_t>()});
  const unsigned how = in.number();
  if (data.empty()) return;
  // Trailers are at the end.
  const std::size_t offset = how % 2 == 0 ? place % data.size() : data.size() - 1 - place % data.size();
  const std::size_t width = std::min<std::size_t>(8, data.size() - offset);
  std::uint64_t field = 0;
  std::memcpy(&field, &data[offset], width);
  const std::array<std::uint64_t, 4> values{field + change, field ^ (change & 0xff), change,
                                            (std::uint64_t{1} << (how / 8 * 2 + 1)) + change};
  std::memcpy(&data[offset], &values[how / 2 % 4], width);
}

/// Makes right the CRC that lies `from_end` bytes before the end, as a peer with a bug would.
inline void reseal(ucxx::mutable_bytes sealed, std::size_t from_end) {
  if (sealed.size() < from_end) return;
  const std::size_t covered = sealed.size() - from_end;
  const std::uint16_t crc = ucxx::impl::crc16<std::byte>(sealed.first(covered));
  std::memcpy(&sealed[covered], &crc, sizeof crc);
}

/// The state of the program's own getentropy, from which workers take their ids and tokens.
inline std::uint64_t entropy = 0;

}  // namespace fuzz
