// The command line of ucxx-perf, checked and turned into plans.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "plan.hpp"

namespace ucxx::perf {

/// Where the other side is.
enum class venue : std::uint8_t { server, client, local, loopback, pmix, torchrun };

enum class format : std::uint8_t { table, csv, json };

struct arguments {
  perf::venue venue = venue::server;
  std::string host{};  ///< The server's; for the server itself, empty means every address.
  std::uint16_t port = 13337;
  std::vector<unsigned> cpus{};
  std::optional<std::string> transports{};
  std::optional<std::string> devices{};
  std::chrono::nanoseconds timeout{};

  bool calibrate = false;
  std::vector<plan> plans{};
  bool names_tests = false;  ///< Then a server runs no others.

  perf::format format = format::table;
  std::string output{};  ///< Empty for the standard output.
  std::vector<double> percentiles{};
  bool separators = false;
  bool show_progress = true;
  bool describe = false;
  bool quiet = false;
};

/// Returns false if it has printed the help or the version instead. Throws std::exception, with words for the
/// user.
bool parse_arguments(int argc, const char* const* argv, arguments& into);

}  // namespace ucxx::perf
