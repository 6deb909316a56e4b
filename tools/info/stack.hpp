// What ucxx-info prints without a subcommand.
#pragma once

#include <iosfwd>

namespace ucxx::info {

/// Lists the transports, and the threshold tables that each gets under the current UCXX_* variables. Returns
/// the exit status.
int print_stack(std::ostream& out);

}  // namespace ucxx::info
