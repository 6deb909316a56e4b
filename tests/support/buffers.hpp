// A message in any datatype, chosen at run time, with guard bytes around its pieces.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <span>
#include <string>
#include <vector>

#include "support/harness.hpp"

namespace support {

/// A packer and unpacker that notes how it is used, and fails when it comes to the byte at `fails_at`.
struct generic {
  static std::error_code failure() { return std::make_error_code(std::errc::illegal_byte_sequence); }

  std::span<char> bytes{};
  std::size_t fails_at = SIZE_MAX;
  std::size_t next = 0;
  int starts = 0;
  int finishes = 0;
  bool misused = false;

  void start() { ++starts; }
  void finish() { ++finishes; }
  [[nodiscard]] std::size_t size() const { return bytes.size(); }

  std::error_code pack(std::size_t offset, ucxx::mutable_bytes out) {
    if (!admits(offset, out.size())) return failure();
    if (!out.empty()) std::memcpy(out.data(), bytes.data() + offset, out.size());
    return {};
  }

  std::error_code unpack(std::size_t offset, ucxx::const_bytes in) {
    if (!admits(offset, in.size())) return failure();
    if (!in.empty()) std::memcpy(bytes.data() + offset, in.data(), in.size());
    return {};
  }

  /// Started once, asked for bytes in order, and finished once.
  [[nodiscard]] bool used_properly() const { return starts == 1 && finishes == 1 && !misused; }

 private:
  bool admits(std::size_t offset, std::size_t count) {
    misused = misused || starts != 1 || finishes != 0 || offset != next || offset + count > size();
    next = offset + count;
    return !misused && next <= fails_at;
  }
};

enum class datatype : std::uint8_t { contiguous, allocated, iov, strided, generic };

inline constexpr std::array datatypes{datatype::contiguous, datatype::allocated, datatype::iov,
                                      datatype::strided, datatype::generic};

class buffer {
 public:
  /// `cuts` is the number of pieces of an iov.
  buffer(worker& owner, datatype type, std::string_view content, std::size_t cuts = 3)
      : type_(type), size_(content.size()), piece_(piece_size(cuts)) {
    const std::size_t total = gap + count() * (piece_ + gap);
    if (type == datatype::allocated) {
      region_ = owner.allocate(total);
      memory_ = region_.as<char>();
    } else {
      heap_.resize(total);
      memory_ = heap_;
    }
    std::memset(memory_.data(), guard, total);
    for (std::size_t i = 0; i < count(); ++i) content.copy(piece(i).data(), piece(i).size(), i * piece_);
    generic_.bytes = piece(0);
  }
  buffer(const buffer&) = delete;
  buffer& operator=(const buffer&) = delete;
  ~buffer() = default;

  /// Hands the data to `post` in its own type.
  template <class Post>
  ucxx::request use(Post post) {
    if (type_ == datatype::generic) return post(generic_);
    if (type_ == datatype::strided)
      return post(ucxx::strided{piece(0).data(), size_ / piece_, piece_ + gap, piece_});
    if (type_ != datatype::iov) return post(piece(0));
    std::vector<std::span<char>> pieces(count());
    for (std::size_t i = 0; i < count(); ++i) pieces[i] = piece(i);
    return post(ucxx::iov{std::move(pieces)});
  }

  [[nodiscard]] std::string content() const {
    std::string all;
    for (std::size_t i = 0; i < count(); ++i) all.append(piece(i).data(), piece(i).size());
    return all;
  }

  /// After one operation: it touched nothing but the pieces, and kept to the rules for packers.
  [[nodiscard]] bool intact() const {
    static const std::string guards(gap, guard);
    bool kept = same({memory_.data(), gap}, guards);
    for (std::size_t i = 0; i < count(); ++i)
      kept = kept && same({piece(i).data() + piece(i).size(), gap}, guards);
    return kept && (type_ != datatype::generic || generic_.used_properly());
  }

 private:
  static constexpr std::size_t gap = 8;
  static constexpr char guard = '#';

  [[nodiscard]] std::size_t piece_size(std::size_t cuts) const {
    if (type_ == datatype::iov) return size_ / cuts + 1;
    std::size_t block = std::max<std::size_t>(size_, 1);
    if (type_ != datatype::strided) return block;
    for (block = block / cuts + 1; size_ % block != 0;) --block;
    return block;
  }

  [[nodiscard]] std::size_t count() const { return std::max<std::size_t>((size_ + piece_ - 1) / piece_, 1); }

  [[nodiscard]] std::span<char> piece(std::size_t index) const {
    return {memory_.data() + gap + index * (piece_ + gap), std::min(piece_, size_ - index * piece_)};
  }

  datatype type_;
  std::size_t size_;
  std::size_t piece_;
  std::string heap_;
  ucxx::region region_;
  std::span<char> memory_;
  generic generic_;
};

}  // namespace support
