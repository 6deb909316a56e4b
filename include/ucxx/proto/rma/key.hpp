// The bytes that let a peer reach a region. docs/formats.md has the layout.
#pragma once

#include <array>
#include <cstddef>
#include <cstring>

#include <ucxx/address/checksum.hpp>
#include <ucxx/base/bytes.hpp>
#include <ucxx/base/error.hpp>
#include <ucxx/base/vector.hpp>
#include <ucxx/proto/wire.hpp>

namespace ucxx::impl {

#pragma pack(push, 1)

/// Stock UCX reads only `stock`. Later versions may add fields before the checksum, which always comes last.
struct region_key {
  static constexpr std::uint32_t expected_marker = 0x6b786375;  // "ucxk"

  wire::empty_key stock{};
  std::uint32_t marker = expected_marker;
  std::uint8_t version = 1;
  std::uint64_t owner = 0;
  std::uint64_t base = 0;
  std::uint64_t size = 0;
  std::uint64_t nonce = 0;  ///< Of its shared block; 0 if it has none.
  std::int64_t file = 0;
  std::uint16_t checksum = 0;

  void seal() noexcept { checksum = checksum_of(wire::bytes_of(*this)); }

  /// Throws errc::invalid_key.
  static region_key unpack(const_bytes bytes) {
    region_key key;
    std::uint16_t stored = 0;
    if (bytes.size() < sizeof key) raise(errc::invalid_key, "the key is too short");
    std::memcpy(static_cast<void*>(&key), bytes.data(), sizeof key);
    std::memcpy(&stored, bytes.last(sizeof stored).data(), sizeof stored);
    if (key.marker != expected_marker) raise(errc::invalid_key, "the bytes are not those of a ucxx key");
    if (stored != checksum_of(bytes))
      raise(errc::invalid_key, "the key is corrupt, or has been cut or padded");
    return key;
  }

 private:
  static std::uint16_t checksum_of(const_bytes whole) noexcept {
    return crc16(whole.first(whole.size() - sizeof checksum));
  }
};

#pragma pack(pop)

static_assert(sizeof(region_key) == 56);

/// What a key has before its checksum if an adapter has registered the region.
struct adapter_key {
  static constexpr std::uint8_t no_atomics = 0xff;

  std::uint16_t transport = 0;                 ///< The checksum of its name.
  std::uint8_t atomic_interface = no_atomics;  ///< If there is one, no processor may do 64-bit atomics there.
  vector<std::uint32_t> keys{};                ///< By interface.

  /// The whole key. Its block's file moves here, out of sight of releases that would map it and ignore the
  /// rule on atomics.
  [[nodiscard]] vector<std::byte> added_to(region_key base) const {
    const std::int64_t file = base.file;
    if (atomic_interface != no_atomics) base.file = -1;
    vector<std::byte> bytes;
    byte_writer out(bytes);
    out.append(wire::bytes_of(base).first(start));
    out.write(marker);
    out.write(static_cast<std::uint64_t>(file));
    out.write(transport);
    out.write(atomic_interface);
    out.write(static_cast<std::uint8_t>(keys.size()));
    for (const std::uint32_t key : keys) out.write(key);
    out.write(crc16(bytes));
    return bytes;
  }

  /// From the bytes that `base` was unpacked from. It has no keys if they have no such part.
  static adapter_key take(const_bytes bytes, region_key& base) {
    byte_reader in(bytes.first(bytes.size() - sizeof base.checksum).subspan(start));
    if (in.read<std::uint8_t>() != marker) return {};
    const auto file = static_cast<std::int64_t>(in.read<std::uint64_t>());
    adapter_key found{in.read<std::uint16_t>(), in.read<std::uint8_t>()};
    for (unsigned count = in.read<std::uint8_t>(); count != 0; --count)
      found.keys.push_back(in.read<std::uint32_t>());
    if (!in.ok()) raise(errc::invalid_key, "the key's part for an adapter is cut short");
    base.file = file;
    return found;
  }

 private:
  static constexpr std::size_t start = sizeof(region_key) - sizeof(region_key::checksum);
  static constexpr std::uint8_t marker = 0xad;
};

/// No key travels with an access over TCP, so all that matters of a stock one is the kind of its memory.
inline void check_stock_key(const_bytes bytes) {
  if (bytes.size() < sizeof(wire::empty_key)) raise(errc::invalid_key, "the key is too short");
  if (wire::reader(bytes).take<wire::empty_key>().memory_type != 0)
    raise(errc::unsupported, "the key is not one of host memory");
}

}  // namespace ucxx::impl
