// What the protocols ask of a device's library: asynchronous copies, and mappings between processes.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include <ucxx/base/clock.hpp>
#include <ucxx/base/error.hpp>
#include <ucxx/transport/device_memory.hpp>

namespace ucxx::impl {

/// Lets a driver be listed in a stack. It has no interface, so it is in no address and is never a lane.
class frameless_driver : public device_driver {
 public:
  static constexpr std::size_t max_device_address = 0;
  static constexpr std::size_t max_interface_address = 0;
  static constexpr std::size_t max_short = 0;
  static constexpr std::size_t max_frame = least_max_frame;

  struct connection : connection_base {
    static send_result send(const frame& /*out*/) noexcept { return send_result::failed; }
  };

  frameless_driver() = default;
  frameless_driver(const frameless_driver&) = delete;
  frameless_driver& operator=(const frameless_driver&) = delete;

  [[nodiscard]] static std::span<const interface_address> interfaces() noexcept { return {}; }
  [[nodiscard]] static std::string_view why_unreachable(const remote_interface& /*remote*/) noexcept {
    return no_frames;
  }
  static connection& connect(const remote_interface& /*remote*/) { raise(errc::unreachable, no_frames); }
  static void close(connection& /*unused*/) noexcept {}

  /// Whoever has copies under way. It is polled, and asked about sleep, as a transport would be.
  class client {
   public:
    virtual unsigned progress() noexcept = 0;
    virtual void housekeep() noexcept = 0;
    virtual duration prepare_sleep() noexcept = 0;

   protected:
    ~client() = default;
  };

  void serve(client* user) noexcept { client_ = user; }

  unsigned progress(transport_events& /*events*/) noexcept { return client_ ? client_->progress() : 0; }
  unsigned service(transport_events& /*events*/) noexcept {
    if (client_ != nullptr) client_->housekeep();
    return 0;
  }
  duration prepare_sleep() noexcept { return client_ ? client_->prepare_sleep() : forever; }
  static int descriptor() noexcept { return -1; }

 protected:
  ~frameless_driver() = default;

 private:
  static constexpr const char* no_frames = "it moves device memory, and carries no frames";

  client* client_ = nullptr;
};

/// The allocation that a pointer lies in.
struct device_allocation {
  int device = -1;       ///< Negative if the device's library knows nothing of the pointer.
  std::uint64_t id = 0;  ///< Never given to another allocation of this process.
  std::uint64_t base = 0;
  std::uint64_t size = 0;
  bool exportable = false;
};

/// A point in a stream's work.
struct device_event {
  void* handle = nullptr;
  int device = 0;

  explicit operator bool() const noexcept { return handle != nullptr; }
};

/// Each device has these, and they run side by side. Direct copies take turns at two, so that the gap after
/// one copy is hidden behind the next.
enum class copy_queue : std::uint8_t { from_device, to_device, direct_even, direct_odd, count };

/// Its calls throw std::system_error, with the library's own code.
class device_copier : public frameless_driver {
 public:
  virtual device_allocation locate(const void* pointer) noexcept = 0;

  /// The end of the work that is on a stream of the user's now. Empty if there is none.
  virtual device_event mark(int device, void* stream) = 0;
  virtual device_event mark(int device, copy_queue queue) = 0;
  virtual bool has_passed(device_event event) = 0;
  virtual void recycle(device_event event) noexcept = 0;

  /// A queue is otherwise made at its first use, which may wait for running kernels.
  virtual void open_queues(int device) = 0;
  /// Starts a copy. Each end is device memory or pinned.
  virtual void copy(int device, copy_queue queue, void* to, const void* from, std::size_t size) = 0;
  /// Blocks until the queue is empty. It never waits for a stream of the user's.
  virtual void drain(int device, copy_queue queue) = 0;

  /// Host memory that every device can copy to and from. It lasts as long as the copier.
  virtual std::byte* pin(int device, std::size_t size) = 0;

 protected:
  ~device_copier() = default;
};

using device_handle = std::array<std::byte, 64>;

/// Its failures are not errors, since the bytes can still be staged.
class device_sharer : public frameless_driver {
 public:
  /// Null if the allocation cannot be exported after all. The result is good until the next call.
  virtual const device_handle* handle_of(const device_allocation& exportable) noexcept = 0;
  /// Another process's allocation as a pointer for that device, or null.
  virtual std::byte* map(int device, const device_handle& handle) noexcept = 0;
  virtual void unmap(int device, std::byte* mapped) noexcept = 0;
  /// The calling thread's. Negative if it has none that can be used.
  virtual int current_device() noexcept = 0;

 protected:
  ~device_sharer() = default;
};

}  // namespace ucxx::impl
