// The decode subcommand of ucxx-info.
#pragma once

#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

namespace ucxx::info {

/// The command line, as typed.
struct decode_request {
  std::vector<std::string> hex{};
  std::optional<std::string> pack_flags{};
  std::vector<std::string> local{};
  bool json = false;
};

/// Throws, having printed nothing, if the arguments or the address are wrong.
void print_address(const decode_request& request, std::istream& in, std::ostream& out);

}  // namespace ucxx::info
