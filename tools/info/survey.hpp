// What ucxx-info says of this machine, under the current UCXX_* variables.
#pragma once

#include <iosfwd>
#include <string>

#include "contest.hpp"

namespace ucxx::info {

/// The transports, and the threshold tables that each gets.
void print_tables(std::ostream& out);

/// Why each transport is or is not usable.
void print_transports(std::ostream& out);

/// Every variable, with its default and its value here. Throws, having listed them, if one is wrong.
void print_settings(std::ostream& out);

/// The command line, as typed and checked.
struct picture_request {
  std::string transport = "shm";
  std::string operation = "tag";
  std::string buffer = "contiguous";
  bool burst = false;
  bool fast_completion = false;
};

/// The cost lines of the protocols, and the thresholds between them.
contest contest_for(const picture_request& request);

}  // namespace ucxx::info
