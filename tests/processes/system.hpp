// What the calling process holds, and ways to deny it something.
#pragma once

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <filesystem>
#include <fstream>

#include "processes/ranks.hpp"

namespace processes {

inline std::ptrdiff_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

inline std::string mappings() {
  std::string text;
  std::getline(std::ifstream("/proc/self/maps"), text, '\0');
  return text;
}

/// Makes the calling process's own cross-process copies fail, as a container's profile may.
inline bool deny_own_copies() {
  std::array<sock_filter, 5> rules{{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 2, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
  }};
  const sock_fprog filter{rules.size(), rules.data()};
  return ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
}

/// Holds every descriptor that the process may open, but for `spare`.
inline std::vector<ucxx::impl::descriptor> hoard_descriptors(std::size_t spare) {
  const rlimit limit{128, 128};
  expect(::setrlimit(RLIMIT_NOFILE, &limit) == 0);
  std::vector<ucxx::impl::descriptor> hoard;
  for (int fd = 0; (fd = ::dup(STDERR_FILENO)) >= 0;) hoard.emplace_back(fd);
  hoard.resize(hoard.size() - spare);
  return hoard;
}

inline constexpr const char* sanitizer_descriptors = "the sanitizer needs descriptors of its own";

}  // namespace processes
