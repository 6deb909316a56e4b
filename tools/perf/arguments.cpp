// Declares the flags. Where ucx_perftest has the same, the letter is its letter.
#include "arguments.hpp"

#include <sched.h>

#include <CLI/CLI.hpp>
#include <fstream>
#include <iostream>

#include <ucxx/bootstrap/options.hpp>

#include "test_flags.hpp"

namespace ucxx::perf {
namespace {

/// The other flags, as typed.
struct run_flags {
  std::string server{};
  std::string listen{};
  std::string port = "13337";
  std::string cpus{};
  std::string timeout = "30s";
  std::string batch{};
  std::string format{};
  std::string percentiles = "50,99,99.9";
};

struct foreign_flag {
  const char* name;
  const char* why;
  std::string_view usual{};  ///< The value that asks for what happens here anyway.
};

constexpr std::array<foreign_flag, 14> foreign_flags{{
    {"-T", "each side has one thread", "1"},
    {"-M", "each side has one thread", "single"},
    {"-A", "ucxx has no progress in the background"},
    {"-E", "a wait spins, then yields, then sleeps"},
    {"-W", "-O sets the window"},
    {"-r", "a stream is read into the receiver's buffer", "recv"},
    {"-a", "no test runs in a kernel"},
    {"-L", "no test runs in a kernel"},
    {"-F", "no test runs in a kernel"},
    {"-Y", "no test runs in a kernel"},
    {"-K", "the sides meet over TCP or through a launcher"},
    {"-P", "--listen makes it a server even under a launcher"},
    {"-g", "ucxx has no daemon"},
    {"-G", "ucxx has no daemon"},
}};

CLI::Option* add_value(CLI::App& app, const char* name, const char* type, std::string& value,
                       const char* meaning) {
  return app.add_option(name, value, meaning)
      ->type_name(type)
      ->default_str(value)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
}

void add_test_flags(CLI::App& app, test_flags& flags) {
  app.option_defaults()->group("What to measure");
  add_value(app, "-t,--test", "LIST", flags.tests, "Tests from the list below, or all (default: tag_lat)");
  add_value(app, "-s,--size", "LIST", flags.sizes, "Sizes to sweep, as in 8,100,4K..1M; a range doubles");
  CLI::Option* count = add_value(app, "-n,--iterations", "N", flags.iterations, "Operations for each size");
  add_value(app, "--time", "TIME", flags.time, "Instead of -n: the time for each size (default: 300ms)")
      ->excludes(count);
  add_value(app, "-w,--warm-up", "N", flags.warm_up, "Operations before those; they stop after 100 ms");
  add_value(app, "-O,--window", "N", flags.window,
            "Operations in flight; 0 chooses by the test and the size");
  add_value(app, "-H,--header", "SIZE", flags.header_size, "An active message's header, on top of its size");
  add_value(app, "-D,--layout", "SEND[,RECV]", flags.layouts,
            "contig or iov. With iov, -s lists the pieces: 16,48,1K:4");
  add_value(app, "-i,--stride", "SIZE", flags.piece_stride, "From the start of one piece to the next");
  add_value(app, "-m,--memory", "SEND[,RECV]", flags.memory, "host or cuda");
  shape& on = flags.switches;
  app.add_flag("-C,--any-tag", on.any_tag, "Receive with a wildcard");
  app.add_flag("-U,--unexpected", on.unexpected, "Post a tagged receive only once its message has come");
  CLI::Option* allocated =
      app.add_flag("-z,--allocated", on.allocated, "Take every buffer from worker.allocate");
  app.add_flag("--exposed", on.exposed, "Aim one-sided tests at heap memory, not at worker.allocate's")
      ->excludes(allocated);
  app.add_flag("-o,--passive", on.passive_target,
               "Insist that one-sided tests need no progress at the target");
  app.add_flag("--echo", on.echo, "Answer each message from the buffer that it came into");

  // An empty group hides them from the help.
  app.option_defaults()->group("");
  app.add_flag("-e,-I,-B,-y,-6");  // They ask ucx_perftest for what always happens here.
  for (const foreign_flag& flag : foreign_flags) {
    // Without a default, one that has no value would not be looked at.
    app.add_option(flag.name)->expected(0, 1)->default_str("given")->each([flag](const std::string& value) {
      if (!flag.usual.empty() && value == flag.usual) return;
      throw std::invalid_argument(impl::text("ucx_perftest's %s is not supported: %s", flag.name, flag.why));
    });
  }
}

void add_venue_flags(CLI::App& app, run_flags& flags, arguments& into) {
  app.option_defaults()->group("Where");
  const std::array<CLI::Option*, 4> venues{
      app.add_option("SERVER", flags.server, "The host that runs ucxx-perf as a server"),
      app.add_flag("--local")->description("Run both sides here, as two processes"),
      app.add_flag("-l,--loopback")->description("Run both sides in one worker"),
      app.add_option("--listen", flags.listen, "Be the server, on this address if one is given")
          ->expected(0, 1)
          ->type_name("[HOST]")};
  for (std::size_t i = 0; i < venues.size(); ++i) {
    for (std::size_t j = 0; j < i; ++j) venues[i]->excludes(venues[j]);
  }
  add_value(app, "-p,--port", "N", flags.port, "The server's port; with 0 it picks one");
  add_value(app, "-c,--cpus", "LIST", flags.cpus,
            "Run on these processors, as in 0,2-3. Two local sides take one each");
  app.add_option("-x,--transports", into.transports, "In place of UCXX_TLS")->type_name("LIST");
  app.add_option("-d,--devices", into.devices, "In place of UCXX_NET_DEVICES")->type_name("LIST");
  add_value(app, "--timeout", "TIME", flags.timeout,
            "Give up on a side that is silent for this long; or inf");
}

void add_output_flags(CLI::App& app, run_flags& flags, arguments& into) {
  app.option_defaults()->group("Output");
  CLI::Option* format = add_value(app, "--format", "NAME", flags.format, "table (the default), csv or json");
  app.add_flag_callback(
         "-v,--csv", [&] { flags.format = "csv"; }, "The same as --format csv")
      ->excludes(format);
  add_value(app, "--output", "FILE", into.output, "Write the results there");
  add_value(app, "-R,--percentiles", "LIST", flags.percentiles, "The percentiles of the latency");
  app.add_flag("-N,--separators", into.separators, "Separate thousands in the table");
  app.add_flag_callback("-f,--final", [&] { into.show_progress = false; }, "Show no progress");
  app.add_flag("-X,--describe", into.describe, "Show the lane and its protocols, on the standard error");
  app.add_flag("-q,--quiet", into.quiet, "Print no error message");
}

std::string list_of_tests() {
  std::string list = "Tests:\n";
  for (const test& each : tests) {
    const std::string names =
        std::string(each.name) + (each.alias.empty() ? "" : ", ") + std::string(each.alias);
    list += impl::text("  %-28s%s\n", names.c_str(), std::string(each.meaning).c_str());
  }
  return list;
}

/// Each line is a label and flags, which are laid over those of the command line.
std::vector<plan> read_batch(const std::string& path, const test_flags& base) {
  std::ifstream file(path);
  std::vector<plan> plans;
  unsigned line_number = 0;
  for (std::string line; std::getline(file, line);) {
    ++line_number;
    const std::string_view words = impl::trim(std::string_view(line).substr(0, line.find('#')));
    if (words.empty()) continue;
    const std::string label(words.substr(0, words.find_first_of(" \t")));
    try {
      if (label.starts_with('-')) throw std::invalid_argument("a line begins with a name for its rows");
      test_flags flags = base;
      CLI::App app;
      app.set_help_flag();
      add_test_flags(app, flags);
      app.parse(std::string(words.substr(label.size())));
      if (app.count("--time") != 0) flags.iterations.clear();
      for (const plan& each : plans_of(flags, label)) plans.push_back(each);
    } catch (const std::exception& error) {
      throw std::invalid_argument(impl::text("%s:%u: %s", path.c_str(), line_number, error.what()));
    }
  }
  if (plans.empty()) refuse("-b", path, "a readable file with a test in it");
  return plans;
}

bool is_set(const char* variable) { return !impl::environment_value(variable).empty(); }

/// Each rank would take itself for a server, and wait for ever.
void refuse_other_launchers() {
  for (const char* variable : {"PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (!is_set(variable) || impl::environment_value(variable) == "1") continue;
    throw std::invalid_argument(impl::text(
        "%s shows a launcher that does not serve PMIx. Use srun --mpi=pmix or Open MPI's mpirun, or "
        "give one side --listen and the other its host",
        variable));
  }
}

venue venue_of(const CLI::App& app, bool calibrate) {
  if (app.count("SERVER") != 0) return venue::client;
  if (app.count("--local") != 0) return venue::local;
  if (app.count("--loopback") != 0) return venue::loopback;
  if (app.count("--listen") != 0) return venue::server;
  // torchrun comes first, since it may itself run under srun.
  if (is_set("RANK") && is_set("WORLD_SIZE")) return venue::torchrun;
  if (is_set("PMIX_RANK")) return venue::pmix;
  refuse_other_launchers();
  return calibrate ? venue::local : venue::server;
}

format format_of(const std::string& name) {
  if (name.empty() || name == "table") return format::table;
  if (name != "csv" && name != "json") refuse("--format", name, "table, csv or json");
  return name == "csv" ? format::csv : format::json;
}

/// As taskset takes them: "0,2-3".
std::vector<unsigned> cpus_of(std::string_view list) {
  std::vector<unsigned> cpus;
  for (const std::string_view item : items_of(list)) {
    const std::size_t dash = item.find('-', 1);
    const std::uint64_t first = number("-c", item.substr(0, dash), 0, CPU_SETSIZE - 1);
    const std::uint64_t last =
        dash == std::string_view::npos ? first : number("-c", item.substr(dash + 1), first, CPU_SETSIZE - 1);
    for (std::uint64_t cpu = first; cpu <= last; ++cpu) cpus.push_back(static_cast<unsigned>(cpu));
  }
  return cpus;
}

std::vector<double> percentiles_of(std::string_view list) {
  std::vector<double> ranks;
  for (const std::string_view item : items_of(list)) {
    double rank = 0;
    if (!impl::parse_percentage(item, rank) || rank > 100) refuse("-R", item, "a percentage from 0 to 100");
    if (std::ranges::find(ranks, rank) == ranks.end()) ranks.push_back(rank);
  }
  return ranks;
}

}  // namespace

bool parse_arguments(int argc, const char* const* argv, arguments& into) {
  CLI::App app(
      "Measures the latency, bandwidth and rate of ucxx between two processes.\n"
      "Without SERVER, --local or -l it is a server, or one of a launcher's two ranks.",
      "ucxx-perf");
  app.set_version_flag("--version", UCXX_TOOLS_VERSION);
  test_flags wanted;
  run_flags flags;
  add_venue_flags(app, flags, into);
  add_test_flags(app, wanted);
  app.option_defaults()->group("What to measure");
  add_value(app, "-b,--batch", "FILE", flags.batch,
            "Run the tests in a file: on each line, a name and these flags");
  app.add_flag("--calibrate", into.calibrate, "Measure this machine, and print settings for the cost model")
      ->excludes("-t", "-s", "-b", "-l");
  add_output_flags(app, flags, into);
  app.footer(list_of_tests());
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return false;
  }

  into.venue = venue_of(app, into.calibrate);
  into.host = into.venue == venue::client ? flags.server : flags.listen;
  if (into.venue == venue::client && into.host.empty()) refuse("SERVER", "", "a host's name or address");
  into.port =
      static_cast<std::uint16_t>(number("-p", flags.port, into.venue == venue::client ? 1 : 0, 65535));
  if (app.count("-c") != 0) into.cpus = cpus_of(flags.cpus);
  into.timeout = time_span("--timeout", flags.timeout, true);
  into.plans = app.count("-b") != 0 ? read_batch(flags.batch, wanted) : plans_of(wanted, "");
  into.names_tests = app.count("-b") != 0 || (app.count("-t") != 0 && !impl::same_word(wanted.tests, "all"));
  into.format = format_of(flags.format);
  into.percentiles = percentiles_of(flags.percentiles);
  return true;
}

}  // namespace ucxx::perf
