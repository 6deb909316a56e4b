// Opens a worker on each transport and connects it to itself, so the tables shown are those a program gets.
#include "stack.hpp"

#include <ostream>

#include <ucxx/transport/tcp.hpp>
#include <ucxx/ucxx.hpp>

namespace ucxx::info {
namespace {

template <transport T>
void print_transport(std::ostream& out) {
  out << "\ntransport " << impl::short_name(T::name)
      << impl::text(": \"%s\" in addresses, checksum 0x%04x\n", std::string(T::name).c_str(),
                    unsigned{impl::name_checksum(T::name)});
  try {
    worker<T> alone;
    const std::string report = alone.connect(alone.address()).describe();
    out << report.substr(report.find('\n') + 1);  // The first line names a worker that nobody will meet.
  } catch (const std::system_error& error) {
    if (error.code() != errc::unsupported) throw;
    out << "  " << error.what() << '\n';
  }
}

}  // namespace

int print_stack(std::ostream& out) {
  out << worker<self, shm, tcp>().describe();
  print_transport<self>(out);
  print_transport<shm>(out);
  print_transport<tcp>(out);
  return 0;
}

}  // namespace ucxx::info
