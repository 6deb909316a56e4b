// Decodes the address on the command line and, when that fails, works out what the user might try.
#include "decode.hpp"

#include <istream>
#include <iterator>
#include <ostream>
#include <span>
#include <stdexcept>

#include <ucxx/address/trailer.hpp>
#include <ucxx/base/text.hpp>

#include "decode_input.hpp"
#include "decode_json.hpp"
#include "decode_text.hpp"

namespace ucxx::info {
namespace {

std::string gather_hex(const std::vector<std::string>& words, std::istream& in) {
  if (words.size() == 1 && words.front() == "-") return {std::istreambuf_iterator<char>(in), {}};
  std::string all;
  for (const std::string& word : words) all += word + ' ';
  return all;
}

/// The first of the usual sets of pack flags, then of their variants, under which `bytes` is an address.
std::optional<unsigned> working_pack_flags(std::span<const std::byte> bytes, impl::reading_options options) {
  constexpr unsigned connection_manager = pack_flag::interface_address | pack_flag::endpoint_address;
  for (const unsigned base :
       {pack_flag::worker_address, connection_manager, pack_flag::worker_address & ~pack_flag::worker_name,
        connection_manager | pack_flag::worker_name}) {
    for (const unsigned flags : {base, base | pack_flag::resource_index}) {
      options.pack_flags = flags;
      if (impl::open_address(bytes, options)) return flags;
    }
  }
  return std::nullopt;
}

std::string hint(std::span<const std::byte> bytes, const impl::reading_options& options) {
  if (const auto flags = working_pack_flags(bytes, options)) {
    return impl::text("\nhint: it decodes with --pack-flags 0x%x", *flags);
  }
  if (const std::size_t size = impl::trailer_size(bytes); size != 0) {
    const auto trailer = impl::read_trailer(bytes, bytes.size() - size);
    if (!trailer || !trailer.value().unified) return {};
    return "\nhint: this address is unified; describe each of the reader's interfaces with --local";
  }
  if (!decode_address_header(bytes) || impl::find_marker(bytes) != bytes.size()) return {};
  if (options.unified)
    return "\nhint: --local is for unified addresses only, and must give the sender's lengths";
  return "\nhint: it may be cut short. Or, if the sender ran with UCX_UNIFIED_MODE=y, describe each of the "
         "reader's interfaces with "
         "--local";
}

}  // namespace

void print_address(const decode_request& request, std::istream& in, std::ostream& out) {
  const std::vector<std::byte> bytes = parse_hex(gather_hex(request.hex, in));
  std::vector<local_interface> local;
  local.reserve(request.local.size());
  for (const std::string& description : request.local) local.push_back(parse_local(description));
  impl::reading_options options{.unified = !local.empty(), .local = local};
  if (request.pack_flags)
    options.pack_flags = parse_integer("--pack-flags", *request.pack_flags, pack_flag::all);

  const auto opened = impl::open_address(bytes, options);
  if (!opened) {
    throw std::runtime_error(
        impl::text("invalid address: at offset %zu, %s", opened.error().offset, opened.error().reason) +
        hint(bytes, options));
  }
  if (request.json) {
    out << to_json(opened.value()) << '\n';
  } else {
    print_text(out, opened.value(), bytes.size());
  }
}

}  // namespace ucxx::info
