// A transport with its type erased, so that every protocol is compiled once, whatever the stack.
#pragma once

#include <algorithm>
#include <atomic>
#include <span>
#include <string>
#include <string_view>

#include <ucxx/base/clock.hpp>
#include <ucxx/base/inlining.hpp>
#include <ucxx/proto/select/measured.hpp>
#include <ucxx/proto/select/selection.hpp>
#include <ucxx/transport/concepts.hpp>

namespace ucxx::impl {

class any_transport {
 public:
  any_transport(const link_attributes& nominal, bool buffers, bool has_rails) noexcept
      : nominal_(nominal), buffers_(buffers), has_rails_(has_rails) {}
  any_transport(const any_transport&) = delete;
  any_transport& operator=(const any_transport&) = delete;
  virtual ~any_transport() = default;

  measured_costs measured;

  [[nodiscard]] UCXX_TRIVIAL const link_attributes& nominal() const noexcept { return nominal_; }
  [[nodiscard]] UCXX_TRIVIAL bool buffers() const noexcept { return buffers_; }
  [[nodiscard]] UCXX_TRIVIAL bool has_rails() const noexcept { return has_rails_; }

  [[nodiscard]] virtual std::span<const interface_address> interfaces() const = 0;
  [[nodiscard]] virtual std::string_view why_unreachable(const remote_interface& remote) const = 0;
  virtual connection_base& connect(const remote_interface& remote) = 0;
  virtual void close(connection_base& connection) noexcept = 0;
  virtual send_result send(connection_base& connection, const frame& out) noexcept = 0;
  virtual void expect_send(connection_base& connection) noexcept = 0;
  virtual void rouse(connection_base& connection) noexcept = 0;
  virtual unsigned progress(transport_events& events) noexcept = 0;

  virtual int descriptor() noexcept = 0;
  virtual unsigned service(transport_events& events) noexcept = 0;
  virtual duration prepare_sleep() noexcept = 0;

  virtual std::string_view why_no_copy(connection_base& connection) noexcept = 0;
  virtual bool read(connection_base& connection, mutable_bytes to, std::uint64_t address) noexcept = 0;
  virtual bool write(connection_base& connection, const_bytes from, std::uint64_t address) noexcept = 0;
  virtual std::span<std::atomic<std::uint64_t>> claims(connection_base& connection,
                                                       claim_set set) noexcept = 0;
  virtual shared_block map(connection_base& connection, shared_block::handle block) = 0;
  virtual bool closed_by_peer(connection_base& connection) noexcept = 0;
  virtual bool confirm(connection_base& connection) noexcept = 0;
  virtual std::string path(connection_base& connection) = 0;

 private:
  link_attributes nominal_;
  bool buffers_;
  bool has_rails_;
};

/// The most that a protocol puts around a fragment, the user header of an active message aside.
inline constexpr std::size_t max_protocol_header = 128;

constexpr std::uint32_t fit_segment(std::size_t wanted, std::size_t max_frame) noexcept {
  return static_cast<std::uint32_t>(
      std::min(std::max<std::size_t>(wanted, 1), max_frame - max_protocol_header));
}

/// It cuts a long frame into packets, and must copy those together again.
template <class T>
concept cuts_frames = T::cuts_frames;

/// A link over `T` at its best.
template <transport T>
constexpr link_attributes nominal_link() noexcept {
  link_attributes link{.frames = T::attributes,
                       .max_short = std::min(T::max_short, T::max_frame - max_protocol_header),
                       .max_frame = T::max_frame,
                       .can_copy = copying_transport<T>,
                       .can_claim = claiming_transport<T>,
                       .can_map = mapping_transport<T>,
                       .same_host = mapping_transport<T>};
  link.frames.segment_size = fit_segment(link.frames.segment_size, link.max_frame);
  if constexpr (copying_transport<T>) link.copy = T::copy;
  link.can_offload = offloading_transport<T>;
  link.long_frames = buffering_transport<T> && !offloading_transport<T> && !cuts_frames<T>;
  if constexpr (offloading_transport<T>) link.registering = T::registering;
  return link;
}

template <transport T>
class transport_holder final : public any_transport {
 public:
  explicit transport_holder(const transport_context& context)
      : any_transport(nominal_link<T>(), buffering_transport<T>, multirail_transport<T>),
        transport_(context) {}

  [[nodiscard]] T& typed() noexcept { return transport_; }

  [[nodiscard]] std::span<const interface_address> interfaces() const override {
    return transport_.interfaces();
  }
  [[nodiscard]] std::string_view why_unreachable(const remote_interface& remote) const override {
    return transport_.why_unreachable(remote);
  }
  connection_base& connect(const remote_interface& remote) override { return transport_.connect(remote); }
  void close(connection_base& connection) noexcept override { transport_.close(typed(connection)); }
  [[gnu::flatten]] send_result send(connection_base& connection, const frame& out) noexcept override {
    return typed(connection).send(out);
  }
  void expect_send(connection_base& connection) noexcept override {
    if constexpr (anticipating_transport<T>) typed(connection).expect_send();
  }
  void rouse(connection_base& connection) noexcept override {
    if constexpr (rousing_transport<T>) typed(connection).rouse();
  }
  [[gnu::flatten]] unsigned progress(transport_events& events) noexcept override {
    return transport_.progress(events);
  }

  int descriptor() noexcept override {
    if constexpr (waking_transport<T>) return transport_.descriptor();
    return -1;
  }
  unsigned service(transport_events& events) noexcept override {
    if constexpr (waking_transport<T>) return transport_.service(events);
    return 0;
  }
  duration prepare_sleep() noexcept override {
    if constexpr (waking_transport<T>) return transport_.prepare_sleep();
    return std::chrono::milliseconds(1);
  }

  std::string_view why_no_copy(connection_base& connection) noexcept override {
    if constexpr (copying_transport<T>) return typed(connection).why_no_copy();
    return "the transport has none";
  }
  bool read(connection_base& connection, mutable_bytes to, std::uint64_t address) noexcept override {
    if constexpr (copying_transport<T>) return typed(connection).read(to, address);
    return false;
  }
  bool write(connection_base& connection, const_bytes from, std::uint64_t address) noexcept override {
    if constexpr (copying_transport<T>) return typed(connection).write(from, address);
    return false;
  }
  std::span<std::atomic<std::uint64_t>> claims(connection_base& connection, claim_set set) noexcept override {
    if constexpr (claiming_transport<T>) return typed(connection).claims(set);
    return {};
  }
  shared_block map(connection_base& connection, shared_block::handle block) override {
    if constexpr (mapping_transport<T>) return typed(connection).map(block);
    return {};
  }
  bool closed_by_peer(connection_base& connection) noexcept override {
    if constexpr (mapping_transport<T>) return typed(connection).closed_by_peer();
    return false;
  }
  bool confirm(connection_base& connection) noexcept override {
    if constexpr (buffering_transport<T>) return typed(connection).confirm();
    return true;
  }
  std::string path(connection_base& connection) override {
    if constexpr (buffering_transport<T>) return typed(connection).path();
    return {};
  }

 private:
  static typename T::connection& typed(connection_base& connection) noexcept {
    return static_cast<typename T::connection&>(connection);
  }

  T transport_;
};

}  // namespace ucxx::impl
