// The tools as functions, so that the two can be compiled together. Each returns its exit status.
#pragma once

namespace ucxx::tools {

int run_info(int argc, const char* const* argv);
int run_perf(int argc, const char* const* argv);

}  // namespace ucxx::tools
