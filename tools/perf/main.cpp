// ucxx-perf: measures latency, bandwidth and rate between two processes.
#include "../commands.hpp"

int main(int argc, char** argv) { return ucxx::tools::run_perf(argc, argv); }
