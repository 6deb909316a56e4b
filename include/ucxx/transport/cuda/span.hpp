// How a call names GPU memory.
#pragma once

#include <cstddef>
#include <optional>
#include <type_traits>

#include <ucxx/transport/cuda/runtime.hpp>

namespace ucxx::impl::cuda {

inline bool is_on_host(const void* pointer) noexcept {
  static const std::optional<driver> calls = []() -> std::optional<driver> {
    try {
      return driver();
    } catch (const std::exception&) {
      return std::nullopt;
    }
  }();
  return !calls || calls->ask_about(pointer).on_host;
}

}  // namespace ucxx::impl::cuda

namespace ucxx::inline v1 {

/// In place of a stream: the buffer is ready now, whatever work any stream has.
struct cuda_ready_t {};
inline constexpr cuda_ready_t cuda_ready{};

/// `count` values in device, managed or pinned memory. An operation on them comes after the work that is on
/// `stream` when it is called. The stream is one of the memory's own device, and need not outlive the call.
template <class T>
  requires std::is_trivially_copyable_v<T> && (!std::is_pointer_v<T>)
class cuda_span {
 public:
  using element_type = T;

  template <bool PerThread = impl::cuda::per_thread_default>
  cuda_span(T* values, std::size_t count, cudaStream_t stream = nullptr) noexcept
      : extent_{reinterpret_cast<std::byte*>(const_cast<std::remove_const_t<T>*>(values)), count * sizeof(T),
                impl::cuda::named(stream, PerThread)} {}
  cuda_span(T* values, std::size_t count, cuda_ready_t /*unordered*/) noexcept : cuda_span(values, count) {
    extent_.ordered = false;
  }

  [[nodiscard]] impl::device_extent extent() const noexcept { return extent_; }

 private:
  impl::device_extent extent_;
};

/// For a pointer of unknown kind: it asks the driver. Device and managed memory is treated as by cuda_span.
/// Host memory, which is all there is without a driver, is treated as by std::span, and `stream` is ignored.
template <class T>
  requires std::is_trivially_copyable_v<T> && (!std::is_pointer_v<T>)
class any_span {
 public:
  using element_type = T;

  template <bool PerThread = impl::cuda::per_thread_default>
  any_span(T* values, std::size_t count, cudaStream_t stream = nullptr) noexcept
      : extent_(cuda_span<T>(values, count, impl::cuda::named(stream, PerThread)).extent()) {
    extent_.on_host = impl::cuda::is_on_host(values);
  }

  [[nodiscard]] bool on_device() const noexcept { return !extent_.on_host; }
  [[nodiscard]] impl::device_extent extent() const noexcept { return extent_; }

 private:
  impl::device_extent extent_;
};

}  // namespace ucxx::inline v1
