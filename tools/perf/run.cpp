// Brings the two sides of ucxx-perf together, wherever they are, and has them measure.
#include <sched.h>

#include <exception>
#include <iostream>

#include <ucxx/bootstrap/tcp.hpp>
#ifdef UCXX_TOOLS_PMIX
#include <ucxx/bootstrap/pmix.hpp>
#endif

#include "../commands.hpp"
#include "calibrate.hpp"

namespace ucxx::perf {
namespace {

void pin(std::span<const unsigned> cpus) {
  if (cpus.empty()) return;
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const unsigned cpu : cpus) CPU_SET(cpu, &set);
  if (::sched_setaffinity(0, sizeof set, &set) != 0)
    throw std::runtime_error(impl::text("-c: this process may not run on processor %u", cpus.front()));
}

/// Returns whether a side had to share its processor.
bool measure_all(side& leader, std::span<const plan> plans, progress& shown, report& out) {
  bool crowded = false;
  for (const plan& each : plans) {
    const result found = leader.measure(each, shown);
    watchdog::pause();  // The output may block.
    shown.clear();
    out.add(each, found);
    leader.main().watchdog.rewind();
    crowded = crowded || found.crowded;
  }
  return crowded;
}

void lead(const arguments& given, side& leader) {
  std::optional<report> out;
  together(leader.main().exchange, [&] {
    out.emplace(given);
    return std::string();
  });
#ifndef __OPTIMIZE__
  std::cerr << "ucxx-perf: warning: it was compiled without optimisation, so its figures say little\n";
#endif
  if (given.describe) std::cerr << leader.main().peer().describe();
  progress shown(given.show_progress, given.calibrate ? 0 : given.plans.size());
  const bool crowded = given.calibrate ? calibration(leader, given.plans.front(), shown).run(*out)
                                       : measure_all(leader, given.plans, shown, *out);
  if (crowded && !given.quiet)
    std::cerr
        << "ucxx-perf: warning: a side had to share its processor. Measure on an idle machine, with -c\n";
}

void play(const arguments& given, role own_role, const exchanger& introduce) {
  const watchdog patience(given.timeout, given.quiet);
  if (introduce(std::string(greeting)) != greeting)
    throw std::runtime_error(
        "the other side is not ucxx-perf, or is a version that this one cannot work with");
  side own(given, own_role, patience, introduce);
  if (own_role == role::follower) {
    together(own.main().exchange, [] { return std::string(); });  // The leader opens its output.
    own.follow();
  } else {
    lead(given, own);
    own.dismiss();
  }
}

/// Rank 0 leads.
template <bootstrap Bootstrap>
void play_as_rank(const arguments& given, Bootstrap& ranks) {
  if (ranks.size() != 2)
    throw std::runtime_error(impl::text(
        "it takes 2 ranks, and the launcher started %d. --listen makes it a server", ranks.size()));
  const auto rank = static_cast<std::size_t>(ranks.rank());
  if (!given.cpus.empty()) pin(std::span(given.cpus).subspan(rank % given.cpus.size(), 1));
  try {
    play(given, rank == 0 ? role::leader : role::follower,
         [&](const std::string& mine) { return to_text(ranks.allgather(to_bytes(mine))[1 - rank]); });
  } catch (const refusal&) {
    if (rank == 0 || given.venue != venue::local) throw;  // Local ranks both have it, and share a terminal.
  }
}

void play_under_launcher(const arguments& given) {
  const bootstrap_options chosen{.timeout = given.timeout};
  if (given.venue == venue::torchrun) {
    tcp_bootstrap ranks = tcp_bootstrap::from_environment(chosen);
    return play_as_rank(given, ranks);
  }
#ifdef UCXX_TOOLS_PMIX
  pmix_bootstrap ranks(chosen);
  play_as_rank(given, ranks);
#else
  throw std::runtime_error("a PMIx launcher started it, but this build was made without PMIx (-Dpmix)");
#endif
}

/// For the meeting alone, so that the measured worker is free to leave TCP out.
stack tcp_worker(const arguments& given) {
  config chosen = tools::settings_in_force();
  chosen.transports = "tcp";
  chosen.net_devices = given.devices.value_or(chosen.net_devices);
  chosen.ucx_peers = false;
  try {
    return stack(chosen);
  } catch (const std::system_error& error) {
    if (error.code() != errc::unsupported) throw;
    chosen.net_devices = "all";  // Those named are another transport's.
    return stack(chosen);
  }
}

void serve(const arguments& given) {
  pin(given.cpus);
  stack doorway = tcp_worker(given);
  const stack::endpoint client = [&] {
    stack::listener port = doorway.listen(given.host, given.port);
    std::cerr << impl::text("ucxx-perf: waiting on port %u for a client (--local runs both sides here)\n",
                            port.port());
    return port.accept();
  }();
  play(given, role::follower, exchanger_over(client));
}

void call(const arguments& given) {
  // Enough for a server that was started at the same moment, yet a wrong port is soon reported.
  constexpr std::chrono::nanoseconds longest_wait = std::chrono::seconds(10);
  pin(given.cpus);
  stack doorway = tcp_worker(given);
  const client_options chosen{.deadline = impl::after(std::min(given.timeout, longest_wait))};
  play(given, role::leader, exchanger_over(doorway.connect(given.host, given.port, chosen)));
}

/// Returns the exit status.
int reporting_failure(const arguments& given, const std::function<int()>& body) {
  std::string words;
  try {
    return body();
  } catch (const std::system_error& error) {
    const std::error_code code = error.code();
    const bool gone = code == errc::peer_lost || code == errc::end_of_stream || code == errc::closed;
    words = std::string(gone ? "the other side has gone: " : "") + error.what();
  } catch (const std::exception& error) {
    words = error.what();
  }
  if (!given.quiet) std::cerr << "ucxx-perf: " + words + '\n';
  return EXIT_FAILURE;
}

int run(const arguments& given) {
  static_cast<void>(tools::settings_in_force());  // A bad variable is reported once, and before any waiting.
  switch (given.venue) {
    case venue::server: serve(given); break;
    case venue::client: call(given); break;
    case venue::loopback:
      pin(given.cpus);
      play(given, role::both, [](const std::string& mine) { return mine; });
      break;
    case venue::pmix:
    case venue::torchrun: play_under_launcher(given); break;
    case venue::local:
      return spawn(2, [&](forked_bootstrap& ranks) {
        return reporting_failure(given, [&] {
          play_as_rank(given, ranks);
          return EXIT_SUCCESS;
        });
      });
  }
  return EXIT_SUCCESS;
}

}  // namespace
}  // namespace ucxx::perf

namespace ucxx::tools {

int run_perf(int argc, const char* const* argv) {
  perf::arguments given;
  return perf::reporting_failure(
      given, [&] { return parse_arguments(argc, argv, given) ? perf::run(given) : EXIT_SUCCESS; });
}

}  // namespace ucxx::tools
