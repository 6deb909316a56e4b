// Reads a UCX address of any version, checking every field against the length and the format's limits.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include <ucxx/address/decoded.hpp>
#include <ucxx/address/records.hpp>
#include <ucxx/base/bytes.hpp>
#include <ucxx/base/slice.hpp>

namespace ucxx::inline v1 {

/// One of the reader's own interfaces, which supplies what a unified address leaves out.
struct local_interface {
  std::uint8_t index = 0;
  std::uint16_t checksum = 0;
  std::size_t address_size = 0;
  std::size_t endpoint_address_size = 0;
  interface_attributes attributes{};
};

/// What a reader must be told, because the bytes do not say.
struct decode_options {
  unsigned pack_flags = pack_flag::worker_address;
  bool unified = false;
  std::span<const local_interface> local{};
};

}  // namespace ucxx::inline v1

namespace ucxx::impl {

/// The decode_options, with a view that is quicker to compile.
struct reading_options {
  unsigned pack_flags = pack_flag::worker_address;
  bool unified = false;
  slice<local_interface> local{};
};

/// Keeps the first error. Past it nothing read is trusted: every loop stops and the records are dropped.
class address_decoder {
 public:
  constexpr address_decoder(std::span<const std::byte> bytes, const reading_options& options) noexcept
      : in_(bytes), options_(options) {}

  constexpr decoded<address_header> header() {
    read_header();
    if (failed_) return error_;
    return records_.header;
  }

  constexpr decoded<address_records> records() {
    records_.unified = options_.unified;
    read_header();
    read_devices();
    check(in_.remaining() == 0, in_.offset(), "more bytes follow the end of the address");
    if (failed_) return error_;
    if (address_layout::has_legacy_domains(records_.header)) split_legacy_bits();
    return std::move(records_);
  }

 private:
  /// A byte with flags above a number.
  struct flagged {
    unsigned flags;
    std::uint8_t value;
  };

  constexpr void check(bool holds, std::size_t offset, const char* reason) noexcept {
    if (holds || failed_) return;
    failed_ = true;
    error_ = {.offset = offset, .reason = reason};
  }

  constexpr std::span<const std::byte> take(std::size_t size, const char* if_cut) noexcept {
    const auto bytes = in_.take(size);
    check(in_.ok(), in_.offset(), if_cut);
    return bytes;
  }

  template <std::unsigned_integral T = std::uint8_t>
  constexpr T read(const char* if_cut) noexcept {
    return byte_reader(take(sizeof(T), if_cut)).read<T>();
  }

  /// In v2, a number with all its bits set says that the next byte holds the real one.
  constexpr flagged read_flagged(unsigned mask, const char* if_cut) noexcept {
    const unsigned byte = read(if_cut);
    flagged field{byte & ~mask, static_cast<std::uint8_t>(byte & mask)};
    if (records_.header.version == address_v2 && field.value == mask) {
      field.value = read(if_cut);
      check(field.value >= mask, in_.offset() - 1, "an extension byte holds a number that needs none");
    }
    return field;
  }

  constexpr void read_header() noexcept {
    address_header& header = records_.header;
    const std::uint8_t first = read("the address is empty");
    const auto high_nibble = static_cast<std::uint8_t>(first >> 4);
    const unsigned version = first & address_layout::nibble;
    check(version <= 1, 0, "the address version is neither v1 nor v2");
    if (version == 0) {
      header.flags = high_nibble;
    } else {
      header.version = address_v2;
      header.release_nibble = some(high_nibble);
      header.flags = read("the header flags are missing");
      check(header.flags <= address_layout::nibble, 1, "the header has unknown flags");
    }
    // UCX before 1.12 writes the id without announcing it.
    const bool implied_id = version == 0 && (options_.pack_flags & pack_flag::worker_id) != 0;
    if ((header.flags & header_flag::worker_id) != 0 || implied_id) {
      header.id = some(worker_id{read<std::uint64_t>("the worker id is cut short")});
    }
    if ((header.flags & header_flag::client_id) != 0) {
      header.client_id = some(read<std::uint64_t>("the client id is cut short"));
    }
    if ((header.flags & header_flag::debug_info) != 0 &&
        (options_.pack_flags & pack_flag::worker_name) != 0) {
      header.name = some(take(read("the name's length is missing"), "the name is cut short"));
    }
  }

  constexpr void read_devices() {
    if (byte_reader ahead = in_; ahead.read<std::uint8_t>() == address_layout::no_devices) {
      in_ = ahead;
      return;
    }
    for (bool last = false; !last && !failed_;) last = read_device();
  }

  // This and the like below return whether the record was the last of its list.
  constexpr bool read_device() {
    using namespace address_layout;
    const flagged domain = read_flagged(domain_mask, "a device record is missing");
    const flagged size = read_flagged(device_size_mask, "a device address's length is missing");
    device_entry device{.memory_domain = domain.value};
    if ((size.flags & has_paths) != 0) {
      device.paths = read("a device's path count is missing");
      check(device.paths != 0, in_.offset() - 1, "a device has no paths");
    }
    if ((size.flags & has_system_device) != 0) device.system_device = read("a system device is missing");
    device.address = take(size.value, "a device address is cut short");

    const bool empty = (domain.flags & empty_device) != 0;
    const bool last_device = (size.flags & last) != 0;
    if (empty && last_device) {
      // Not a device: this is how v1 tells its release without upsetting older readers.
      records_.header.release_nibble = some(static_cast<std::uint8_t>(domain.value & nibble));
      return true;
    }
    for (bool done = empty; !done && !failed_;) done = read_interface(device.interfaces.push_back({}));
    records_.devices.push_back(std::move(device));
    return last_device;
  }

  constexpr bool read_interface(interface_entry& entry) {
    entry.offset = in_.offset();
    entry.checksum = read<std::uint16_t>("an interface record is missing");
    check(++interfaces_ <= address_layout::max_interfaces, entry.offset,
          "there are more than 128 interfaces");
    const unsigned flags = options_.unified ? read_unified_body(entry) : read_body(entry);
    return (flags & address_layout::last) != 0;
  }

  constexpr unsigned read_body(interface_entry& entry) {
    read_attributes(entry);
    if ((options_.pack_flags & pack_flag::resource_index) != 0) {
      entry.resource_index = some(read("a resource index is missing"));
    }
    const flagged size =
        read_flagged(address_layout::interface_size_mask, "an interface address's length is missing");
    entry.address = take(size.value, "an interface address is cut short");
    if ((size.flags & address_layout::has_endpoints) != 0) read_endpoints(entry, nullptr);
    return size.flags;
  }

  constexpr void read_attributes(interface_entry& entry) noexcept {
    const bool is_v1 = records_.header.version == address_v1;
    const std::size_t bandwidth_offset = in_.offset() + (is_v1 ? 4 : 1);
    byte_reader in(take(is_v1 ? 16 : 8, "an interface's attributes are cut short"));
    if (is_v1) {
      entry.packed.as_v1 = {in.read_float(), in.read_float(), in.read_float(), in.read<std::uint32_t>()};
      entry.attributes = unpack_attributes(entry.packed.as_v1);
    } else {
      entry.packed.as_v2 = {in.read<std::uint8_t>(), in.read<std::uint8_t>(),  in.read<std::uint8_t>(),
                            in.read<std::uint8_t>(), in.read<std::uint16_t>(), in.read<std::uint16_t>()};
      entry.attributes = unpack_attributes(entry.packed.as_v2);
    }
    check(entry.attributes.bandwidth != 0, bandwidth_offset, "an interface has no bandwidth");
  }

  constexpr unsigned read_unified_body(interface_entry& entry) {
    const unsigned byte = read("a resource index is missing");
    entry.resource_index = some(static_cast<std::uint8_t>(byte & address_layout::resource_mask));
    const local_interface* own = find_local(*entry.resource_index);
    check(own != nullptr, in_.offset() - 1,
          "the reader has no transport at this index, and unified mode needs the same transports on both "
          "sides");
    if (own == nullptr) return byte;
    check(own->checksum == entry.checksum, entry.offset,
          "the reader has another transport at this index, and unified mode needs the same transports on "
          "both sides");

    const auto latency = read<std::uint32_t>("an interface's latency is cut short");
    entry.packed.as_unified = {std::bit_cast<float>(latency & ~float_sign), (latency & float_sign) != 0};
    entry.attributes = unpack_attributes(entry.packed.as_unified, own->attributes);
    entry.address = take(own->address_size, "an interface address is cut short");
    if ((byte & address_layout::has_endpoints) != 0) read_endpoints(entry, own);
    return byte;
  }

  /// `own` is null unless the address is unified.
  constexpr void read_endpoints(interface_entry& entry, const local_interface* own) {
    for (unsigned lane = 0; (lane & address_layout::last) == 0 && !failed_;) {
      check(entry.endpoints.size() < address_layout::max_endpoints, in_.offset(),
            "an interface has more than 64 endpoint records");
      const std::size_t size =
          own != nullptr ? own->endpoint_address_size : read("an endpoint record is missing");
      const auto address = take(size, "an endpoint address is cut short");
      lane = read("an endpoint's lane is missing");
      entry.endpoints.push_back({static_cast<std::uint8_t>(lane & address_layout::lane_mask), address});
    }
  }

  [[nodiscard]] constexpr const local_interface* find_local(std::uint8_t index) const noexcept {
    for (const local_interface& own : options_.local) {
      if (own.index == index) return &own;
    }
    return nullptr;
  }

  // The release comes last, so only then is it known how wide the memory domain indices were.
  constexpr void split_legacy_bits() noexcept {
    for (device_entry& device : records_.devices) {
      device.legacy_bits = device.memory_domain & address_layout::legacy_domain_bits;
      device.memory_domain ^= device.legacy_bits;
    }
  }

  byte_reader in_;
  reading_options options_;
  address_records records_{};
  std::size_t interfaces_ = 0;
  address_error error_{};
  bool failed_ = false;
};

}  // namespace ucxx::impl

namespace ucxx::inline v1 {

/// `bytes` must be exactly one UCX address, and must outlive the records.
constexpr decoded<address_records> decode_address(std::span<const std::byte> bytes,
                                                  const decode_options& options = {}) {
  return impl::address_decoder(bytes, {options.pack_flags, options.unified, options.local}).records();
}

/// The ids and flags of a UCX or ucxx address, whatever follows them and without knowing how it was packed.
/// The name is read only if `pack_flags` asks for it.
constexpr decoded<address_header> decode_address_header(std::span<const std::byte> bytes,
                                                        unsigned pack_flags = 0) {
  return impl::address_decoder(bytes, {.pack_flags = pack_flags}).header();
}

}  // namespace ucxx::inline v1
