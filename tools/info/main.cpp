// ucxx-info: shows this machine's transports, settings and protocol tables, or explains an address.
#include "../commands.hpp"

int main(int argc, char** argv) { return ucxx::tools::run_info(argc, argv); }
