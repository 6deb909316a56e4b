// Memory that an adapter may touch: the caller's, or a transport's own buffers.
#pragma once

#include <sys/mman.h>

#include <ucxx/transport/offload.hpp>
#include <ucxx/transport/verbs/handles.hpp>

namespace ucxx::impl::verbs {

/// Writing remotely, atomics included, needs the local right too: ibv_reg_mr(3).
constexpr unsigned access_for(memory_rights rights, bool atomics) noexcept {
  constexpr unsigned writable = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
  switch (rights) {
    case memory_rights::source: return 0;
    case memory_rights::destination: return IBV_ACCESS_LOCAL_WRITE;
    case memory_rights::remote_read: return IBV_ACCESS_REMOTE_READ;
    case memory_rights::remote_write: return writable;
    case memory_rights::all: break;
  }
  return writable | IBV_ACCESS_REMOTE_READ | (atomics ? unsigned{IBV_ACCESS_REMOTE_ATOMIC} : 0U);
}

class registration {
 public:
  registration() = default;
  /// Both keys name the first byte by `address`. Throws errc::out_of_resources.
  registration(ibv_pd* domain, mutable_bytes memory, unsigned access, std::uint64_t address)
      : region_(::ibv_reg_mr_iova2(domain, memory.data(), memory.size(), address, access)) {
    ++counts.registrations;
    if (region_) return;
    const int cause = errno;
    const std::string call = text("ibv_reg_mr of %zu bytes", memory.size());
    errno = cause;
    if (cause == ENOMEM || cause == EPERM) raise_verb(call.c_str());
    raise(errc::out_of_resources, call + ": " + std::generic_category().message(cause));
  }

  [[nodiscard]] std::uint32_t local_key() const noexcept { return region_->lkey; }
  [[nodiscard]] std::uint32_t remote_key() const noexcept { return region_->rkey; }

 private:
  handle<ibv_mr> region_;
};

/// Registered pages, zero at first. They hold nothing else, so a forked child misses nothing without them.
class pinned_buffer {
 public:
  pinned_buffer(ibv_pd* domain, std::size_t size, unsigned access = IBV_ACCESS_LOCAL_WRITE)
      : pages_(map(size), unmapper{size}), keys_(domain, {data(), size}, access, address()) {}

  [[nodiscard]] std::byte* data() const noexcept { return pages_.get(); }
  [[nodiscard]] std::uint64_t address() const noexcept { return reinterpret_cast<std::uintptr_t>(data()); }
  [[nodiscard]] const registration& keys() const noexcept { return keys_; }

  [[nodiscard]] ibv_sge piece(std::size_t offset, std::size_t size) const noexcept {
    return {address() + offset, static_cast<std::uint32_t>(size), keys_.local_key()};
  }

 private:
  struct unmapper {
    std::size_t size;
    void operator()(std::byte* start) const noexcept { ::munmap(start, size); }
  };

  static std::byte* map(std::size_t size) {
    void* start = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) raise_errno("mmap");
    // Otherwise fork would copy every pinned page at once.
    ::madvise(start, size, MADV_DONTFORK);
    return static_cast<std::byte*>(start);
  }

  std::unique_ptr<std::byte, unmapper> pages_;
  registration keys_;
};

}  // namespace ucxx::impl::verbs
