// ucxx-info: shows this machine's transports and protocol tables, or explains an address.
#include <CLI/CLI.hpp>
#include <exception>
#include <iostream>

#include "decode.hpp"
#include "stack.hpp"

namespace {

CLI::App* add_decode(CLI::App& app, ucxx::info::decode_request& request) {
  CLI::App* command = app.add_subcommand("decode", "Explain a UCX or ucxx address");
  command->add_flag("--json", request.json, "Print one JSON object instead of text");
  command
      ->add_option(
          "--pack-flags", request.pack_flags,
          "The flags that the sender packed with, in decimal or 0x hex (default: a worker address's)")
      ->type_name("N");
  command
      ->add_option("--local", request.local,
                   "Read a unified address. Give one for each of the reader's interfaces, as in "
                   "rsc_index=0,transport=tcp,iface_addr_len=2; further keys are ep_addr_len, overhead, "
                   "bandwidth, priority, flags and seg_size")
      ->type_name("KEY=VALUE,...")
      ->allow_extra_args(false);
  command->add_option("HEX", request.hex, "The address in hex, or - to read it from standard input")
      ->required();
  return command;
}

}  // namespace

int main(int argc, char** argv) try {
  CLI::App app("Lists ucxx's transports and the protocols that it picks for each message size.", "ucxx-info");
  ucxx::info::decode_request request;
  const CLI::App* decode = add_decode(app, request);
  CLI11_PARSE(app, argc, argv);

  if (!decode->parsed()) return ucxx::info::print_stack(std::cout);
  ucxx::info::print_address(request, std::cin, std::cout);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "ucxx-info: " << error.what() << '\n';
  return 1;
}
