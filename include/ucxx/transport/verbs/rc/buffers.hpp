// Registered buffers of one frame each, in a pool that can grow.
#pragma once

#include <vector>

#include <ucxx/base/clock.hpp>
#include <ucxx/transport/verbs/rc/wire.hpp>

namespace ucxx::impl::verbs::rc {

class buffer_pool {
 public:
  using index = std::uint32_t;

  buffer_pool(ibv_pd* domain, index step) : domain_(domain), step_(step) { grow(); }

  [[nodiscard]] std::size_t size() const noexcept { return buffers_.size(); }
  [[nodiscard]] std::size_t available() const noexcept { return available_; }

  /// The one that was given back last, and so is likeliest to be in the cache.
  [[nodiscard]] index take() noexcept { return free_[--available_]; }
  void give_back(index buffer) noexcept { free_[available_++] = buffer; }

  [[nodiscard]] std::byte* data(index buffer) const noexcept { return buffers_[buffer].data; }

  [[nodiscard]] ibv_sge piece(index buffer, std::size_t size) const noexcept {
    return {reinterpret_cast<std::uintptr_t>(data(buffer)), static_cast<std::uint32_t>(size),
            buffers_[buffer].key};
  }

  /// Traffic goes on with the buffers that there are, so a failure just puts off the next attempt.
  [[gnu::noinline]] bool try_to_grow() noexcept {
    if (clock::now() < next_attempt_) return false;
    try {
      grow();
      return true;
    } catch (const std::exception& error) {
      if (next_attempt_ == time_point()) warn("RDMA traffic may wait for buffers", error.what());
      next_attempt_ = after(std::chrono::seconds(1));
      return false;
    }
  }

 private:
  struct entry {
    std::byte* data;
    std::uint32_t key;
  };

  void grow() {
    buffers_.reserve(size() + step_);
    free_.resize(size() + step_);
    const pinned_buffer& chunk = chunks_.emplace_back(domain_, step_ * max_frame);
    for (index at = 0; at < step_; ++at) {
      give_back(static_cast<index>(size()));
      buffers_.push_back({chunk.data() + at * max_frame, chunk.keys().local_key()});
    }
  }

  ibv_pd* domain_;
  index step_;
  time_point next_attempt_;
  std::vector<pinned_buffer> chunks_;
  std::vector<entry> buffers_;
  std::vector<index> free_;  ///< A stack with room for them all.
  std::size_t available_ = 0;
};

}  // namespace ucxx::impl::verbs::rc
