// Opens a worker on each transport and connects it to itself, so what is shown is what a program gets.
#include "survey.hpp"

#include <cstdlib>
#include <ostream>
#include <stdexcept>

#include "../stack.hpp"

namespace ucxx::info {
namespace {

using tools::stack;

stack worker_with(const std::string& transports) {
  config chosen = tools::settings_in_force();
  chosen.transports = transports;
  return stack(chosen);
}

const impl::transport_set::member& member_of(stack& worker, std::string_view name) {
  const auto members = impl::worker_access::engine_of(worker).transports.members();
  return *std::ranges::find(members, name, &impl::transport_set::member::name);
}

/// Empty if a worker can open it.
std::string why_absent(const std::string& name) {
  const config chosen = tools::settings_in_force();
  if (!impl::transport_enabled(chosen.transports, name)) return "UCXX_TLS leaves it out";
  stack worker = worker_with("self," + name);  // A worker with no transport at all would only throw.
  return member_of(worker, name).why_absent;
}

/// Sends a message to itself over that transport alone. Throws if that fails.
std::string prove(const std::string& name) {
  stack alone = worker_with(name);
  const stack::endpoint itself = alone.connect(alone.address());
  const options soon{.deadline = impl::after(std::chrono::seconds(5))};
  const std::array<std::byte, 8> message{};
  std::array<std::byte, 8> buffer{};
  const request sent = itself.send(tag{1}, message, soon);
  itself.recv(tag{1}, buffer, soon).wait();
  const std::size_t count = member_of(alone, name).open->interfaces().size();
  return impl::text("it opened %zu interface%s, and carried a message from a worker to itself", count,
                    count == 1 ? "" : "s");
}

constexpr const char* for_devices = "a GPU was found, whose memory it moves for the other transports";

std::string verdict_on(const tools::stack_entry& entry) {
  const std::string name = entry.name();
  if (const std::string why = why_absent(name); !why.empty()) return "not usable: " + why;
  try {
    return "usable: " + (entry.carries_frames ? prove(name) : for_devices);
  } catch (const std::system_error& error) {
    return std::string("not usable: it opens, but a message from a worker to itself failed: ") + error.what();
  }
}

std::string tables_of(const tools::stack_entry& entry) {
  const std::string name = entry.name();
  if (const std::string why = why_absent(name); !why.empty()) return "  " + why + '\n';
  if (!entry.carries_frames) return impl::text("  %s\n", for_devices);
  stack alone = worker_with(name);
  const stack::endpoint itself = alone.connect(alone.address());
  impl::engine& engine = impl::worker_access::engine_of(alone);
  impl::peer& remote = tools::peer_of(alone, itself);
  if (remote.failure != impl::success) return itself.describe();
  return impl::describe_lane(engine, remote) + impl::describe_protocols(engine, remote);
}

selection_key key_for(const picture_request& request) {
  selection_key key{.fast_completion = request.fast_completion, .multi_send = request.burst};
  if (request.operation == "sync") key.operation = op::tag_send_sync;
  if (request.operation == "am") key.operation = op::am_send;
  if (request.buffer == "packed") key.local = buffer_kind::packed;
  if (request.buffer == "allocated") key.local = buffer_kind::shared;
  if (request.buffer == "registered") key.local = buffer_kind::registered;
  if (request.operation == "receive") {
    key.operation = op::rendezvous_receive;
    key.remote = key.local;
  }
  return key;
}

std::string title_for(const picture_request& request) {
  std::string title = "Tagged send";
  if (request.operation == "sync") title = "Synchronous send";
  if (request.operation == "am") title = "Active message";
  if (request.operation == "receive") title = "Rendezvous receive";
  return title + " over " + request.transport + ": " + request.buffer + " buffers, " +
         (request.burst ? "in a burst" : "alone") +
         (request.fast_completion ? ", with the fast-completion hint" : "");
}

}  // namespace

void print_tables(std::ostream& out) {
  out << stack().describe();
  for (const tools::omission& each : tools::left_out())
    out << "  " << each.name << ": absent, " << each.why << '\n';
  for (const tools::stack_entry& each : tools::built::entries) {
    out << impl::text("\ntransport %s: \"%s\" in addresses, checksum 0x%04x\n", each.name().c_str(),
                      std::string(each.wire_name).c_str(), unsigned{impl::name_checksum(each.wire_name)});
    out << tables_of(each);
  }
}

void print_transports(std::ostream& out) {
  for (const tools::stack_entry& each : tools::built::entries)
    out << impl::text("%-10s %s\n", each.name().c_str(), verdict_on(each).c_str());
  for (const tools::omission& each : tools::left_out())
    out << impl::text("%-10s not usable: %s\n", each.name, each.why);
}

void print_settings(std::ostream& out) {
  for (const impl::setting& each : impl::setting_table) {
    const std::string_view value = impl::environment_value(each.variable);
    out << each.variable << '=' << each.default_value;
    if (!value.empty()) out << "  (set here to " << value << ')';
    out << "\n    " << each.meaning << ".\n    Takes " << each.accepted << ".\n";
  }
  out.flush();
  static_cast<void>(tools::settings_in_force());
}

contest contest_for(const picture_request& request) {
  std::string names;
  for (const tools::stack_entry& each : tools::for_frames::entries)
    names += (names.empty() ? "" : ", ") + each.name();
  const auto is_wanted = [&](const tools::stack_entry& each) { return each.name() == request.transport; };
  if (std::ranges::none_of(tools::for_frames::entries, is_wanted))
    throw std::invalid_argument("--transport is \"" + request.transport + "\": expected one of " + names);
  if (const std::string why = why_absent(request.transport); !why.empty())
    throw std::runtime_error(request.transport + " is not usable: " + why);

  stack alone = worker_with(request.transport);
  const stack::endpoint itself = alone.connect(alone.address());
  impl::route& route = tools::lane_of(alone, itself).route;
  const impl::selector& protocols = impl::worker_access::engine_of(alone).protocols;
  const selection_key key = key_for(request);
  return {title_for(request), protocols.bids(route, key), protocols.table(route, key), request.burst};
}

}  // namespace ucxx::info
