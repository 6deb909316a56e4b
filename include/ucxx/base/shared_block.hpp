// Memory that another process on this host can map, given its owner's process id and a small handle.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <span>
#include <string>

#include <ucxx/base/array.hpp>
#include <ucxx/base/mapping.hpp>
#include <ucxx/base/random.hpp>
#include <ucxx/base/text.hpp>

namespace ucxx::inline v1 {

class shared_block {
 public:
  struct handle {
    std::uint64_t nonce = 0;  ///< Tells this block from whatever reuses its descriptor. 0: no block.
    std::int64_t file = -1;   ///< The descriptor, in the owner's process.
  };

  shared_block() = default;

  /// Creates a block of zeros.
  explicit shared_block(std::size_t size) : nonce_(impl::random_value<std::uint64_t>() | 1) {
    if (size > max_size) impl::raise(errc::out_of_resources, impl::text("a region of %zu bytes", size));
    file_ = impl::create_sealed_file(label(nonce_).c_str(), header_size + size);
    memory_ = impl::mapping(file_, header_size + size);
    // Relaxed: a peer learns the handle through a frame or a system call, and either orders this store.
    stamp().store(nonce_, std::memory_order_relaxed);
  }

  /// Maps another process's block. The result is empty if that is not permitted or the block is gone.
  shared_block(pid_t owner, handle name) : nonce_(name.nonce) {
    const std::string path = impl::text("/proc/%d/fd/%d", owner, static_cast<int>(name.file));
    // Opening has side effects on some files, so first see that the descriptor still is this block.
    impl::array<char, 64> target{};
    if (::readlink(path.c_str(), target.data(), target.size() - 1) < 0) return;
    if (!std::string_view(target.data()).starts_with(impl::text("/memfd:%s", label(nonce_).c_str()))) return;
    const impl::descriptor file(::open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK));
    if (const std::size_t size = impl::sealed_size(file); size >= header_size) {
      memory_ = impl::mapping(file, size);
    }
  }

  /// Tells everyone who maps the block that it is gone, and frees its pages although they still map it.
  void revoke() noexcept {
    // Sequentially consistent: a reader that finds the stamp after copying has not copied the hole.
    stamp().store(0);
    ::fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
                static_cast<off_t>(memory_.size()));
  }

  /// Whether the block is mapped and not revoked.
  [[nodiscard]] bool alive() const noexcept {
    // Relaxed: it guards no data, as a revoked block stays mapped and reads as zeros.
    return memory_.data() != nullptr && stamp().load(std::memory_order_relaxed) == nonce_;
  }

  [[nodiscard]] handle name() const noexcept { return {nonce_, file_.get()}; }
  [[nodiscard]] std::span<std::byte> bytes() const noexcept {
    if (memory_.data() == nullptr) return {};
    return {memory_.data() + header_size, memory_.size() - header_size};
  }

 private:
  static constexpr std::size_t header_size = 4096;
  static constexpr std::size_t max_size = std::size_t{1} << 46;

  static std::string label(std::uint64_t nonce) { return impl::text("ucxx-%016lx", nonce); }

  [[nodiscard]] std::atomic_ref<std::uint64_t> stamp() const noexcept {
    return std::atomic_ref(*reinterpret_cast<std::uint64_t*>(memory_.data()));
  }

  std::uint64_t nonce_ = 0;
  impl::descriptor file_;
  impl::mapping memory_;
};

}  // namespace ucxx::inline v1
