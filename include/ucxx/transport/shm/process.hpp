// The process at the other end of a connection: whether it lives, and copies to and from its memory.
#pragma once

#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <string_view>

#include <ucxx/base/descriptor.hpp>
#include <ucxx/base/inlining.hpp>
#include <ucxx/transport/types.hpp>

namespace ucxx::impl::shm {

class process {
 public:
  process() = default;
  process(pid_t pid, bool may_copy)
      : pid_(pid),
        exit_notice_(static_cast<int>(::syscall(SYS_pidfd_open, pid, 0))),
        why_no_copy_(probe(may_copy)) {}

  [[nodiscard]] UCXX_TRIVIAL pid_t pid() const noexcept { return pid_; }

  /// Readable once the process has exited, even if a child that it forked keeps its sockets open. It may be
  /// absent, and the socket's hang-up is then the only notice.
  [[nodiscard]] UCXX_TRIVIAL const descriptor& exit_notice() const noexcept { return exit_notice_; }

  [[nodiscard]] UCXX_TRIVIAL std::string_view why_no_copy() const noexcept { return why_no_copy_; }

  bool read(mutable_bytes to, std::uint64_t address) noexcept {
    return check(transfer(::process_vm_readv, to.data(), address, to.size()));
  }
  bool write(const_bytes from, std::uint64_t address) noexcept {
    return check(transfer(::process_vm_writev, from.data(), address, from.size()));
  }

 private:
  static constexpr std::string_view denied =
      "the kernel denies process_vm_readv or process_vm_writev (Yama ptrace_scope, or seccomp)";

  /// Returns 0 or an errno.
  int transfer(decltype(::process_vm_readv)* call, const std::byte* local, std::uint64_t remote,
               std::size_t size) const noexcept {
    const iovec here{const_cast<std::byte*>(local), size};
    const iovec there{reinterpret_cast<void*>(remote), size};  // NOLINT(performance-no-int-to-ptr)
    const ssize_t moved = call(pid_, &here, 1, &there, 1, 0);
    if (moved < 0) return errno;
    return static_cast<std::size_t>(moved) == size ? 0 : EFAULT;
  }

  bool check(int error) noexcept {
    // Permission can be withdrawn after the probe, whereas a fault concerns one buffer only.
    if (error == EPERM || error == ENOSYS) why_no_copy_ = denied;
    return error == 0;
  }

  [[nodiscard]] std::string_view probe(bool may_copy) const noexcept {
    if (!may_copy) return "it is turned off (UCXX_SHM_CMA)";
    if (pid_ == 0) return "the peer is outside this PID namespace";
    // The kernel checks permission before the address, so a fault at address 0 means yes.
    std::byte scratch{};
    const bool allowed = transfer(::process_vm_readv, &scratch, 0, 1) == EFAULT &&
                         transfer(::process_vm_writev, &scratch, 0, 1) == EFAULT;
    return allowed ? std::string_view() : denied;
  }

  pid_t pid_ = 0;
  descriptor exit_notice_;
  std::string_view why_no_copy_ = "the connection is not established";
};

}  // namespace ucxx::impl::shm
