// The transport from a worker to itself: a queue of frames, and memcpy for everything large.
#pragma once

#include <unistd.h>

#include <cstring>

#include <ucxx/base/replace.hpp>
#include <ucxx/base/vector.hpp>
#include <ucxx/transport/concepts.hpp>

namespace ucxx::inline v1 {

class self {
 public:
  static constexpr std::string_view name = "ucxx_self";
  static constexpr interface_attributes attributes{.overhead = 8e-9,
                                                   .bandwidth = 16e9,
                                                   .latency = 16e-9,
                                                   .flags = capability::connect_to_interface |
                                                            capability::messages | capability::put |
                                                            capability::get | capability::wake_up,
                                                   .segment_size = 8192};
  static constexpr copy_attributes copy{.overhead = 10e-9, .bandwidth = 20e9};
  static constexpr std::size_t max_device_address = 0;
  static constexpr std::size_t max_interface_address = 0;
  static constexpr std::size_t max_short = 1024;
  static constexpr std::size_t max_frame = std::size_t{64} << 10;

  class connection : public connection_base {
   public:
    send_result send(const frame& out) noexcept {
      const prefix head{static_cast<std::uint32_t>(out.size()), out.id};
      if (capacity - filled_ < head.stride()) return send_result::retry;
      std::memcpy(filling_ + filled_, &head, sizeof head);
      out.copy_to(filling_ + filled_ + sizeof head);
      filled_ += head.stride();
      return send_result::done;
    }

    [[nodiscard]] static std::string_view why_no_copy() noexcept { return {}; }
    static bool read(mutable_bytes to, std::uint64_t address) noexcept {
      std::memmove(to.data(), pointer(address), to.size());
      return true;
    }
    static bool write(const_bytes from, std::uint64_t address) noexcept {
      std::memmove(pointer(address), from.data(), from.size());
      return true;
    }
    static shared_block map(shared_block::handle block) { return {::getpid(), block}; }
    static bool closed_by_peer() noexcept { return false; }

   private:
    friend self;

    struct prefix {
      std::uint32_t size;
      std::uint32_t id;
      [[nodiscard]] std::size_t stride() const noexcept {
        return sizeof(prefix) + ((size + 7) & ~std::size_t{7});
      }
    };

    static constexpr std::size_t capacity = 2 * max_frame;

    static void* pointer(std::uint64_t address) noexcept {
      return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
    }

    // Handlers send while a batch is being delivered, so there are two halves that trade places.
    std::byte* filling_ = nullptr;
    std::byte* draining_ = nullptr;
    std::size_t filled_ = 0;
  };

  explicit self(const transport_context& context) : id_(context.id) {
    if (context.segment_size != 0) interface_.attributes.segment_size = context.segment_size;
  }

  [[nodiscard]] std::span<const interface_address> interfaces() const noexcept { return {&interface_, 1}; }

  [[nodiscard]] std::string_view why_unreachable(const remote_interface& remote) const noexcept {
    return remote.id == id_ ? "" : "the peer is another worker";
  }

  connection& connect(const remote_interface& /*remote*/) {
    buffer_.resize(2 * connection::capacity);
    loop_.filling_ = buffer_.data();
    loop_.draining_ = buffer_.data() + connection::capacity;
    return loop_;
  }

  static void close(connection& loop) noexcept { loop.filled_ = 0; }

  unsigned progress(transport_events& events) noexcept {
    if (loop_.filled_ == 0) return 0;
    impl::swap_values(loop_.filling_, loop_.draining_);
    const std::size_t end = impl::replace(loop_.filled_, 0);
    unsigned count = 0;
    for (std::size_t at = 0; at < end; ++count) {
      connection::prefix head{};
      std::memcpy(&head, loop_.draining_ + at, sizeof head);
      events.received(loop_, static_cast<std::uint8_t>(head.id),
                      {loop_.draining_ + at + sizeof head, head.size});
      at += head.stride();
    }
    return count;
  }

  static int descriptor() noexcept { return -1; }
  static unsigned service(transport_events& /*events*/) noexcept { return 0; }
  [[nodiscard]] std::chrono::nanoseconds prepare_sleep() const noexcept {
    return loop_.filled_ == 0 ? std::chrono::nanoseconds::max() : std::chrono::nanoseconds::zero();
  }

 private:
  worker_id id_;
  interface_address interface_{.attributes = attributes};
  impl::vector<std::byte> buffer_;
  connection loop_;
};

}  // namespace ucxx::inline v1
