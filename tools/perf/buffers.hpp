// The memory of a test: one buffer for each operation in flight.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <stdexcept>
#include <vector>

#include "../stack.hpp"
#include "plan.hpp"
#ifdef UCXX_TOOLS_CUDA
#include "gpu_memory.hpp"
#endif

namespace ucxx::perf {

class buffers {
 public:
  buffers() = default;

  /// All zeros.
  buffers(tools::stack& worker, const plan& wanted, storage kind, bool allocated)
      : size_(wanted.shape.size),
        count_(wanted.shape.window),
        scattered_(kind.scattered),
        plain_(!kind.scattered && !kind.on_gpu) {
    const std::vector<std::uint64_t> sizes = scattered_ ? wanted.pieces : std::vector{wanted.shape.size};
    const std::size_t piece_stride = scattered_ ? wanted.shape.piece_stride : 0;
    stride_ = stride_for(piece_stride != 0 ? piece_stride * sizes.size() : size_);
    take_memory(worker, allocated && !kind.on_gpu);
#ifdef UCXX_TOOLS_CUDA
    if (kind.on_gpu) gpu_.emplace(memory_);
#else
    if (kind.on_gpu) throw std::runtime_error("-m cuda: this build was made without CUDA (-Dcuda)");
#endif
    for (std::size_t index = 0; index < count_; ++index) {
      std::size_t offset = index * stride_;
      for (const std::size_t size : sizes) {
        pieces_.push_back(memory_.subspan(offset, size));
        offset += std::max(piece_stride, size);
      }
    }
  }

  /// From one contiguous buffer to the next, so that no two share a cache line.
  static std::size_t stride_for(std::size_t size) { return (std::max<std::size_t>(size, 1) + 63) / 64 * 64; }

  /// Calls `use(data, index)` for `count` buffers, with the type of data that an operation takes.
  template <std::invocable<std::span<std::byte>, std::size_t> Use>
  void for_each(std::size_t first, std::size_t count, Use use) const {
    if (!plain_) [[unlikely]]
      return for_each_special(first, count, use);
    for (std::size_t index = first; index < first + count; ++index) use(pieces_[index], index);
  }

  [[nodiscard]] bool is_plain() const { return plain_; }
  [[nodiscard]] std::byte* data(std::size_t index) const { return memory_.data() + index * stride_; }
  [[nodiscard]] std::byte& last_byte() const { return pieces_of(0).back().back(); }

  /// Lets the peer access them, and returns the key.
  const_bytes share(tools::stack& worker) {
#ifdef UCXX_TOOLS_CUDA
    if (gpu_) return gpu_->share(worker, memory_.size());
#endif
    if (region_.size() == 0) region_ = worker.expose(memory_);
    return region_.key();
  }

  void fill() const {
    for (std::size_t index = 0; index < count_; ++index) {
      for_each_run(index, size_, [](mutable_bytes run, const std::byte* wanted) {
        std::memcpy(run.data(), wanted, run.size());
      });
    }
#ifdef UCXX_TOOLS_CUDA
    if (gpu_) gpu_->upload(memory_);
#endif
  }

  /// Whether the first `size` bytes of the first buffer are as `fill` makes them.
  [[nodiscard]] bool is_filled(std::size_t size) const {
#ifdef UCXX_TOOLS_CUDA
    if (gpu_) gpu_->download(memory_);
#endif
    bool same = true;
    for_each_run(0, size, [&](mutable_bytes run, const std::byte* wanted) {
      same = same && std::memcmp(run.data(), wanted, run.size()) == 0;
    });
    return same;
  }

 private:
  /// The pattern has no zero, and its period divides no fragment.
  static constexpr std::size_t period = 4093;

  /// Cuts the first `size` bytes of a buffer into runs, and gives each with the pattern for its place.
  template <std::invocable<mutable_bytes, const std::byte*> Visit>
  void for_each_run(std::size_t index, std::size_t size, Visit visit) const {
    static const std::vector<std::byte> pattern = [] {
      std::vector<std::byte> bytes(period);
      for (std::size_t i = 0; i < period; ++i) bytes[i] = static_cast<std::byte>(i % 251 + 1);
      return bytes;
    }();
    std::size_t position = 0;
    for (mutable_bytes rest : pieces_of(index)) {
      while (const std::size_t length =
                 std::min({rest.size(), size - position, period - position % period})) {
        visit(rest.first(length), &pattern[position % period]);
        rest = rest.subspan(length);
        position += length;
      }
    }
  }

  template <std::invocable<std::span<std::byte>, std::size_t> Use>
  [[gnu::noinline]] void for_each_special(std::size_t first, std::size_t count, Use use) const {
    for (std::size_t index = first; index < first + count; ++index) {
      if (scattered_) use(iov{pieces_of(index)}, index);
#ifdef UCXX_TOOLS_CUDA
      if (gpu_) use(gpu_->span(index * stride_, size_), index);
#endif
    }
  }

  [[nodiscard]] std::span<const mutable_bytes> pieces_of(std::size_t index) const {
    const std::size_t each = pieces_.size() / count_;
    return std::span(pieces_).subspan(index * each, each);
  }

  void take_memory(tools::stack& worker, bool allocated) {
    const auto page = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
    const std::size_t total = stride_ * count_;
    // The kernel would grant it, and then kill whoever touched it. Two sides here need up to four of these.
    if (total / page > static_cast<std::size_t>(::sysconf(_SC_PHYS_PAGES)) / 4)
      throw std::runtime_error(
          impl::text("%zu buffers of %zu bytes need over a quarter of the memory", count_, stride_));
    if (allocated) {
      region_ = worker.allocate(total);
      memory_ = region_.bytes();
      std::ranges::fill(memory_, std::byte{});  // No page fault is left for the measurement.
    } else {
      heap_.resize(total + page);
      memory_ = mutable_bytes(heap_).subspan(-reinterpret_cast<std::uintptr_t>(heap_.data()) % page, total);
    }
  }

  std::size_t size_ = 0;
  std::size_t count_ = 0;
  std::size_t stride_ = 0;
  bool scattered_ = false;
  bool plain_ = true;
  std::vector<std::byte> heap_;
  region region_;
  mutable_bytes memory_;
  std::vector<mutable_bytes> pieces_;
#ifdef UCXX_TOOLS_CUDA
  std::optional<gpu_memory> gpu_;  ///< If it is there, `memory_` serves only to fill and check it.
#endif
};

}  // namespace ucxx::perf
