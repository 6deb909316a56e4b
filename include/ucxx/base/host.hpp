// Which kernel and which network namespace this process runs in.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdint>
#include <cstdlib>

#include <ucxx/base/array.hpp>
#include <ucxx/base/descriptor.hpp>

namespace ucxx::impl {

/// The boot id, folded as UCX folds it, so that loopback addresses compare equal between the two.
inline std::uint64_t host_id() {
  const descriptor file(::open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC),
                        "open /proc/sys/kernel/random/boot_id");
  array<char, 40> id{};  // 8-4-4-4-12 hex digits
  if (::read(file.get(), id.data(), id.size() - 1) < 0) raise_errno("read boot_id");
  const auto field = [&](std::size_t at) -> std::uint64_t { return std::strtoull(&id[at], nullptr, 16); };
  return (field(0) | field(9) << 32 | field(14) << 48) ^ (field(19) | __builtin_bswap64(field(24)));
}

inline std::uint64_t network_namespace() {
  struct stat status{};
  if (::stat("/proc/thread-self/ns/net", &status) != 0) raise_errno("stat /proc/thread-self/ns/net");
  return status.st_ino;
}

}  // namespace ucxx::impl
