// Collects what this process and its children write to a descriptor.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <string>

#include <ucxx/base/descriptor.hpp>

namespace support {

/// Catch2 reports to stdout, so `action` must not assert while that is captured.
template <class Action>
std::string capture(int fd, Action action) {
  struct redirection {
    int fd;
    ucxx::impl::descriptor saved;
    ~redirection() {
      std::fflush(nullptr);
      ::dup2(saved.get(), fd);
    }
  };
  const ucxx::impl::descriptor file(::memfd_create("capture", MFD_CLOEXEC), "memfd_create");
  ::fcntl(file.get(), F_SETFL, O_APPEND);  // Or two processes could write at one offset.
  {
    std::fflush(nullptr);
    const redirection guard{fd, {::dup(fd), "dup"}};
    ::dup2(file.get(), fd);
    action();
  }
  std::string text(static_cast<std::size_t>(::lseek(file.get(), 0, SEEK_END)), '\0');
  if (::pread(file.get(), text.data(), text.size(), 0) < 0) ucxx::impl::raise_errno("pread");
  return text;
}

}  // namespace support
