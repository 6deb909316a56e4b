// CPU threads and host memory in the place of a GPU.
#pragma once

#include <array>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include <ucxx/device/host_mem_list.hpp>

#include "device/script.hpp"

namespace device_test {

class barrier final : public ucxx::impl::kernel::meeting_point {
 public:
  explicit barrier(unsigned members) : members_(members) {}

  std::uint64_t meet(bool leads, std::uint64_t value) noexcept override {
    std::unique_lock held(mutex_);
    const std::size_t round = arrivals_++ / members_;
    if (leads) values_[round % 2] = value;
    if (arrivals_ % members_ == 0) all_here_.notify_all();
    all_here_.wait(held, [&] { return arrivals_ / members_ > round; });
    return values_[round % 2];
  }

 private:
  unsigned members_;
  std::size_t arrivals_ = 0;
  std::array<std::uint64_t, 2>
      values_{};  ///< The leader can be a round ahead of a thread that has yet to wake.
  std::mutex mutex_;
  std::condition_variable all_here_;
};

/// Runs `body` on a thread for each thread of the grid, and waits for them.
template <std::invocable Body>
void run_grid(const shape& grid, Body body) {
  std::deque<barrier> barriers;
  std::vector<std::jthread> running;
  // Backwards, so that nothing can count on block 0 being first.
  for (unsigned block = grid.blocks; block-- != 0;) {
    if (!grid.all_at_once) running.clear();
    ucxx::impl::kernel::host_thread member{.block = &barriers.emplace_back(grid.threads)};
    for (unsigned thread = 0; thread < grid.threads; ++thread) {
      if (thread % grid.warp_size == 0)
        member.warp = &barriers.emplace_back(std::min(grid.warp_size, grid.threads - thread));
      member.place = {thread, grid.threads, grid.warp_size, block, grid.blocks};
      running.emplace_back([member, body] {
        ucxx::impl::kernel::this_host_thread = member;
        body();
      });
    }
  }
}

template <class Worker>
struct cpu {
  using worker = Worker;
  using list = ucxx::device::host_mem_list;

  /// Each block ends in a short warp.
  static constexpr shape usual{.blocks = 2, .threads = 3, .warp_size = 2};
  static constexpr shape crowded{.blocks = 5, .threads = 2, .warp_size = 2, .all_at_once = false};

  /// A region of zeros, which a peer on this host can map if it is `mappable`.
  class memory {
   public:
    memory(worker& owner, std::size_t size, bool mappable)
        : plain_(size), region_(mappable ? owner.allocate(size) : owner.expose(plain_)) {}

    [[nodiscard]] ucxx::const_bytes key() const { return region_.key(); }
    [[nodiscard]] std::byte* data() const { return region_.data(); }
    [[nodiscard]] std::string read() const { return {reinterpret_cast<const char*>(data()), region_.size()}; }
    void write(const std::string& bytes) { bytes.copy(reinterpret_cast<char*>(data()), bytes.size()); }

   private:
    std::vector<std::byte> plain_;
    ucxx::region region_;
  };

  /// TSan tells memory by its address, so a reader must use the writer's mapping for a race to show.
  static const std::byte* as_read(const list& through, unsigned entry, const std::byte* owners) {
    return through.is_direct(entry) ? static_cast<const std::byte*>(through.view().remote_pointer(entry))
                                    : owners;
  }

  static void lose(std::optional<worker>& peer, ucxx::worker_id /*by*/) { peer.reset(); }

  class launch {
   public:
    launch(const ucxx::device::list_view& view, level at, const std::vector<command>& commands,
           const shape& grid)
        : results_(commands.size() * grid.teams(level::thread)) {
      constexpr std::array players{play<level::thread>, play<level::warp>, play<level::block>,
                                   play<level::grid>};
      const script work{view, commands.data(), commands.size(), results_.data()};
      thread_ = std::jthread([this, grid, work, player = players.at(static_cast<std::size_t>(at))] {
        run_grid(grid, [&] { player(work); });
        ended_ = true;
      });
    }

    [[nodiscard]] bool has_ended() const {
      std::this_thread::yield();
      return ended_;
    }
    [[nodiscard]] std::vector<status> results() const { return results_; }

   private:
    std::vector<status> results_;
    std::atomic<bool> ended_ = false;
    std::jthread thread_;
  };
};

}  // namespace device_test
