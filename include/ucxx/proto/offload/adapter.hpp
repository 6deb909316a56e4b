// The remote-memory half of a transport with its type erased, as `any_transport` is the other half.
#pragma once

#include <utility>

#include <ucxx/base/owned.hpp>
#include <ucxx/base/vector.hpp>
#include <ucxx/proto/core/any_transport.hpp>
#include <ucxx/transport/offload.hpp>

namespace ucxx::impl {

/// Memory registered at one interface, for as long as this lives.
struct pin {
  pin(std::uint32_t local, std::uint32_t remote) noexcept : local_key(local), remote_key(remote) {}
  pin(const pin&) = delete;
  pin& operator=(const pin&) = delete;
  virtual ~pin() = default;

  std::uint32_t local_key;
  std::uint32_t remote_key;
};

class adapter {
 public:
  adapter(any_transport& of, std::size_t staged) noexcept : transport(of), max_staged(staged) {}
  adapter(const adapter&) = delete;
  adapter& operator=(const adapter&) = delete;
  virtual ~adapter() = default;

  any_transport& transport;
  std::size_t max_staged;

  virtual pin* register_memory(std::size_t interface, mutable_bytes memory, memory_rights rights,
                               std::uint64_t address) = 0;
  virtual send_result post(connection_base& connection, const remote_access& access) noexcept = 0;
  virtual std::size_t max_access(connection_base& connection) noexcept = 0;
};

/// One stretch of memory, at each interface where it has been needed.
class pin_set {
 public:
  [[nodiscard]] const pin* find(std::size_t interface) const noexcept {
    return interface < pins_.size() ? pins_[interface].get() : nullptr;
  }

  /// Registers it there on first use, and throws what that does.
  const pin& at(adapter& device, std::size_t interface, mutable_bytes memory, memory_rights rights,
                std::uint64_t address) {
    while (pins_.size() <= interface) pins_.push_back({});
    if (find(interface) == nullptr)
      pins_[interface] = owned<pin>(device.register_memory(interface, memory, rights, address));
    return *find(interface);
  }

 private:
  vector<owned<pin>> pins_;
};

template <offloading_transport T>
class adapter_of final : public adapter {
 public:
  explicit adapter_of(any_transport& opened) noexcept : adapter(opened, T::max_staged) {}

  pin* register_memory(std::size_t interface, mutable_bytes memory, memory_rights rights,
                       std::uint64_t address) override {
    T& typed = static_cast<transport_holder<T>&>(transport).typed();
    return new held_pin(typed.register_memory(interface, memory, rights, address));
  }
  [[gnu::flatten]] send_result post(connection_base& connection,
                                    const remote_access& access) noexcept override {
    return static_cast<typename T::connection&>(connection).post(access);
  }
  std::size_t max_access(connection_base& connection) noexcept override {
    return static_cast<typename T::connection&>(connection).max_access();
  }

 private:
  struct held_pin final : pin {
    explicit held_pin(typename T::registration made) noexcept
        : pin(made.local_key(), made.remote_key()), registration(std::move(made)) {}

    typename T::registration registration;
  };
};

}  // namespace ucxx::impl
