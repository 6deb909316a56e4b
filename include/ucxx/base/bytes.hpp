// Little-endian reading and writing of byte strings, usable in constant evaluation.
#pragma once

#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>

#include <ucxx/base/inlining.hpp>
#include <ucxx/base/slice.hpp>
#include <ucxx/base/vector.hpp>

namespace ucxx::impl {

/// Never reads past the end: a read that does not fit takes nothing, yields zero or an empty span, and
/// so does every later one. A caller can therefore read a whole record and check ok() once.
class byte_reader {
 public:
  constexpr explicit byte_reader(std::span<const std::byte> bytes) noexcept : bytes_(bytes) {}

  constexpr std::span<const std::byte> take(std::size_t size) noexcept {
    ok_ = ok_ && size <= remaining();
    if (!ok_) return {};
    offset_ += size;
    return bytes_.subspan(offset_ - size, size);
  }

  template <std::unsigned_integral T>
  constexpr T read() noexcept {
    std::uint64_t value = 0;
    const auto bytes = take(sizeof(T));
    for (std::size_t i = 0; i < bytes.size(); ++i) value |= static_cast<std::uint64_t>(bytes[i]) << (8 * i);
    return static_cast<T>(value);
  }
  UCXX_TRIVIAL constexpr float read_float() noexcept { return std::bit_cast<float>(read<std::uint32_t>()); }

  [[nodiscard]] UCXX_TRIVIAL constexpr bool ok() const noexcept { return ok_; }
  /// Where the next read starts; after a failure, where the read that failed started.
  [[nodiscard]] UCXX_TRIVIAL constexpr std::size_t offset() const noexcept { return offset_; }
  [[nodiscard]] constexpr std::size_t remaining() const noexcept { return bytes_.size() - offset_; }

 private:
  std::span<const std::byte> bytes_;
  std::size_t offset_ = 0;
  bool ok_ = true;
};

/// Appends to a vector, which must outlive it.
class byte_writer {
 public:
  constexpr explicit byte_writer(vector<std::byte>& bytes) noexcept : bytes_(&bytes) {}

  constexpr void append(slice<std::byte> bytes) {
    for (const std::byte byte : bytes) write(static_cast<std::uint8_t>(byte));
  }

  template <std::unsigned_integral T>
  constexpr void write(T value) {
    for (std::size_t i = 0; i < sizeof(T); ++i) bytes_->push_back(static_cast<std::byte>(value >> (8 * i)));
  }
  constexpr void write_float(float value) { write(std::bit_cast<std::uint32_t>(value)); }

 private:
  vector<std::byte>* bytes_;
};

}  // namespace ucxx::impl
