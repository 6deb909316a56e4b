// Anonymous shared files and their mappings. They have no name, so nothing is left behind by a crash.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <cstddef>
#include <cstdint>

#include <ucxx/base/descriptor.hpp>
#include <ucxx/base/inlining.hpp>
#include <ucxx/base/replace.hpp>

namespace ucxx::impl {

/// The seals mean that no holder can shrink the file and fault the others.
inline descriptor create_sealed_file(const char* label, std::size_t size) {
  // Past this limit, ftruncate would kill the process.
  if (rlimit limit{}; ::getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur)
    raise(errc::out_of_resources, "shared memory counts as a file, and this much is past `ulimit -f`");
  descriptor file(::memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING), "memfd_create");
  if (::ftruncate(file.get(), static_cast<off_t>(size)) != 0) raise_errno("ftruncate");
  if (::fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) raise_errno("fcntl");
  return file;
}

/// The size of a file that a peer supplied, or 0 if it could still shrink.
inline std::size_t sealed_size(const descriptor& file) noexcept {
  const int seals = ::fcntl(file.get(), F_GET_SEALS);
  struct stat status{};
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || ::fstat(file.get(), &status) != 0) return 0;
  return static_cast<std::size_t>(status.st_size);
}

/// The same in every process that has the file, and never 0 unless it cannot be had.
inline std::uint64_t inode_of(const descriptor& file) noexcept {
  struct stat status{};
  return ::fstat(file.get(), &status) == 0 ? status.st_ino : 0;
}

class mapping {
 public:
  mapping() = default;
  mapping(const descriptor& file, std::size_t size) : mapping(size, MAP_SHARED, file.get()) {}
  /// Of no file.
  explicit mapping(std::size_t size) : mapping(size, MAP_SHARED | MAP_ANONYMOUS, -1) {}
  mapping(mapping&& other) noexcept : data_(impl::replace(other.data_, nullptr)), size_(other.size_) {}
  mapping& operator=(mapping other) noexcept {
    impl::swap_values(data_, other.data_);
    impl::swap_values(size_, other.size_);
    return *this;
  }
  ~mapping() {
    if (data_ != nullptr) ::munmap(data_, size_);
  }

  [[nodiscard]] UCXX_TRIVIAL std::byte* data() const noexcept { return data_; }
  [[nodiscard]] UCXX_TRIVIAL std::size_t size() const noexcept { return size_; }

 private:
  mapping(std::size_t size, int flags, int file) : size_(size) {
    void* start = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, file, 0);
    if (start == MAP_FAILED) raise_errno("mmap");
    data_ = static_cast<std::byte*>(start);
  }

  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace ucxx::impl
