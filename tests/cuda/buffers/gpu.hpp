// Device buffers, held streams and pairs of workers, through the CUDA runtime alone.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <optional>
#include <source_location>
#include <string>
#include <thread>
#include <vector>

#include <ucxx/transport/cuda.hpp>
#include <ucxx/transport/tcp.hpp>
#include <ucxx/ucxx.hpp>

#include "cuda/buffers/stand_in.hpp"
#include "processes/ranks.hpp"
#include "support/skip.hpp"

namespace gpu {

using processes::bytes;
using processes::expect;
using processes::kib;
using processes::mib;
using processes::pattern;

using stack = ucxx::worker<ucxx::self, ucxx::shm, ucxx::tcp, ucxx::cuda_copy, ucxx::cuda_ipc>;

inline constexpr std::chrono::seconds patience{30};
inline constexpr ucxx::tag label{7};

inline void must(cudaError_t outcome, const std::source_location& where = std::source_location::current()) {
  expect(outcome == cudaSuccess, where);
}

inline int device_count() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

inline bool is_stand_in() { return stand_in::fail_copy_after != nullptr; }

inline ucxx::config over(const char* transports) {
  return {.transports = transports, .net_devices = "lo", .linger = patience, .read_environment = false};
}

enum class source : std::uint8_t { plain, pool, managed };

/// An allocation. Its contents start `margin` bytes in, so that every test uses an inner, unaligned pointer.
class buffer {
 public:
  static constexpr std::size_t margin = 24;

  explicit buffer(const bytes& contents, source from = source::plain) : size_(contents.size()) {
    const std::size_t whole = size_ + 2 * margin;
    if (from == source::plain) must(cudaMalloc(&base_, whole));
    if (from == source::pool) must(cudaMallocAsync(&base_, whole, nullptr));
    if (from == source::managed) must(cudaMallocManaged(&base_, whole, cudaMemAttachGlobal));
    must(cudaStreamSynchronize(nullptr));
    fill(contents);
  }
  explicit buffer(std::size_t size, source from = source::plain) : buffer(bytes(size), from) {}
  buffer(const buffer&) = delete;
  buffer& operator=(const buffer&) = delete;
  ~buffer() { cudaFree(base_); }

  [[nodiscard]] char* data() const { return static_cast<char*>(base_) + margin; }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] ucxx::cuda_span<char> span(cudaStream_t stream = nullptr) const {
    return {data(), size_, stream};
  }

  void fill(const bytes& contents) const {
    bytes whole(margin, '#');
    whole.insert(whole.end(), contents.begin(), contents.end());
    whole.resize(size_ + 2 * margin, '#');
    must(cudaMemcpy(base_, whole.data(), whole.size(), cudaMemcpyHostToDevice));
    must(cudaStreamSynchronize(nullptr));  // A copy from pageable memory may return before it has landed.
  }

  /// Also checks that nothing was written on either side.
  [[nodiscard]] bool holds(const bytes& contents) const {
    bytes whole(size_ + 2 * margin);
    must(cudaMemcpy(whole.data(), base_, whole.size(), cudaMemcpyDeviceToHost));
    const std::string_view all(whole.data(), whole.size());
    return all == std::string(margin, '#').append(contents.data(), contents.size()).append(margin, '#');
  }

 private:
  void* base_ = nullptr;
  std::size_t size_;
};

/// A stream whose work does not begin until `release`. Declare it after the buffers, as freeing waits for it.
class held_stream {
 public:
  held_stream() {
    must(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    must(cudaLaunchHostFunc(stream_, hold, this));
  }
  held_stream(const held_stream&) = delete;
  held_stream& operator=(const held_stream&) = delete;
  ~held_stream() {
    release();
    cudaStreamSynchronize(stream_);
    cudaStreamDestroy(stream_);
  }

  [[nodiscard]] cudaStream_t get() const { return stream_; }
  void release() { released_ = true; }

  void copy(const buffer& to, const buffer& from) const {
    must(cudaMemcpyAsync(to.data(), from.data(), from.size(), cudaMemcpyDeviceToDevice, stream_));
  }

 private:
  static void hold(void* self) {
    const auto limit = std::chrono::steady_clock::now() + 2 * patience;
    while (!static_cast<held_stream*>(self)->released_ && std::chrono::steady_clock::now() < limit)
      std::this_thread::sleep_for(std::chrono::microseconds(200));
  }

  cudaStream_t stream_ = nullptr;
  std::atomic<bool> released_ = false;
};

/// Holds the stand-in's copies for a moment, to show that a call waits for them.
class slow_copies {
 public:
  slow_copies() { stand_in::hold_copies(true); }
  slow_copies(const slow_copies&) = delete;
  slow_copies& operator=(const slow_copies&) = delete;
  ~slow_copies() { stand_in::hold_copies(false); }

  void release_soon() {
    later_ = std::jthread([this] {
      std::this_thread::sleep_for(std::chrono::milliseconds(30));
      released_ = true;
      stand_in::hold_copies(false);
    });
  }

  [[nodiscard]] bool are_released() const { return released_; }

 private:
  std::atomic<bool> released_ = false;
  std::jthread later_;
};

struct route {
  const char* transports;
  bool direct;
};

inline constexpr route direct_route{"shm,cuda", true};
inline constexpr route staged_route{"shm,cuda_copy", false};
inline constexpr std::array routes{direct_route, staged_route, route{"tcp,cuda", false}};

/// Two workers of this process, which one thread drives.
struct pair {
  pair(const ucxx::config& for_a, const ucxx::config& for_b) : a(for_a), b(for_b) {}
  explicit pair(const route& how) : pair(over(how.transports), over(how.transports)) {}
  pair(const pair&) = delete;
  pair& operator=(const pair&) = delete;
  /// Each destructor would wait for the other worker.
  ~pair() {
    const ucxx::request first = ab.close();
    const ucxx::request second = ba.close();
    static_cast<void>(reaches([&] { return first.ended() && second.ended(); }));
    spin();
  }

  [[nodiscard]] bool reaches(const std::function<bool()>& done) {
    for (const auto limit = std::chrono::steady_clock::now() + patience; !done();) {
      if (std::chrono::steady_clock::now() > limit) return false;
      if (a.progress() + b.progress() == 0) std::this_thread::yield();
    }
    return true;
  }

  /// Gives things a fair chance to happen, before a check that they have not.
  void spin() {
    int rounds = 0;
    static_cast<void>(reaches([&] {
      std::this_thread::sleep_for(std::chrono::microseconds(50));
      return ++rounds == 20;
    }));
  }

  [[nodiscard]] std::error_code finish(const ucxx::request& pending) {
    REQUIRE(reaches([&] { return pending.ended(); }));
    return pending.error();
  }

  ucxx::completion succeed(ucxx::request& pending) {
    REQUIRE(finish(pending).message() == std::error_code().message());
    return pending.wait();
  }
  ucxx::completion succeed(ucxx::request&& pending) { return succeed(pending); }

  [[nodiscard]] std::uint64_t direct_copies() const {
    return a.counters().device_copies_direct + b.counters().device_copies_direct;
  }

  stack a;
  stack b;
  stack::endpoint ab = a.connect(b.address());
  stack::endpoint ba = b.connect(a.address());
};

inline void on_route(const route& how, const std::function<void(pair&)>& test) {
  if (device_count() == 0) return support::skip("there is no GPU");
  INFO("over " << how.transports);
  pair both(how);
  test(both);
  CHECK(cudaGetLastError() == cudaSuccess);
}

inline void each_route(const std::function<void(pair&, const route&)>& test) {
  for (const route& how : routes) on_route(how, [&](pair& both) { test(both, how); });
}

/// False also if the worker slept on until the deadline woke it.
inline bool comes_about(stack& worker, const std::function<bool()>& done) {
  const auto limit = std::chrono::steady_clock::now() + patience;
  return worker.progress_until(done, limit) && std::chrono::steady_clock::now() < limit;
}

inline std::error_code cuda_error(cudaError_t code) { return {code, ucxx::cuda_category()}; }

}  // namespace gpu
