// A transport's listeners and calls on librdmacm.
#pragma once

#include <sched.h>

#include <ucxx/transport/dialing.hpp>
#include <ucxx/transport/verbs/cm/doorman.hpp>

namespace ucxx::impl::verbs::cm {

/// The routing table chooses the port of a call, so this has them all open, whichever carry the traffic.
class switchboard {
 public:
  switchboard() : ports_(transport_context{}) { ports_.watch(manager_.descriptor()); }
  switchboard(const switchboard&) = delete;
  switchboard& operator=(const switchboard&) = delete;

  /// A client that is still waiting for its answer is rejected, and each answer gets a moment to arrive.
  ~switchboard() {
    for (const std::weak_ptr<doorman>& each : doors_) {
      if (const std::shared_ptr<doorman> door = each.lock()) door->shut();
    }
    for (const std::shared_ptr<line>& each : lines_) each->say(-1, {});
    const time_point limit = after(std::chrono::seconds(1));
    for (const std::shared_ptr<line>& each : lines_) {
      for (each->poll(); each->is_sending() && clock::now() < limit; each->poll()) ::sched_yield();
      each->shut();
    }
  }

  /// Readable when `service` has something to do.
  [[nodiscard]] int descriptor() const noexcept { return ports_.descriptor(); }

  [[nodiscard]] std::shared_ptr<doorman> listen(std::string_view host, std::uint16_t port,
                                                doorman::listener called) {
    auto opened = std::make_shared<doorman>(
        manager_, resolve(host, port), [this](id_handle caller) { return add(std::move(caller)); },
        std::move(called));
    std::erase_if(doors_, [](const std::weak_ptr<doorman>& each) { return each.expired(); });
    doors_.push_back(opened);
    return opened;
  }

  [[nodiscard]] call dial(std::string_view host, std::uint16_t port) {
    return dial_retryably([&] { return call(add(resolve(host, port))); });
  }

  /// Returns how many things happened.
  unsigned service() noexcept {
    // A line hears of a device's trouble through its completions, or from the connection manager.
    unsigned count = ports_.service([](std::size_t, adapter_event) {}) ? manager_.dispatch() : 0;
    for (const std::shared_ptr<line>& each : lines_) each->poll();
    for (const std::weak_ptr<doorman>& each : doors_) {
      if (const std::shared_ptr<doorman> door = each.lock()) count += door->serve();
    }
    std::erase_if(lines_, [](const std::shared_ptr<line>& each) { return each->is_shut(); });
    return count;
  }

 private:
  template <class Start>
    requires std::constructible_from<line, manager&, port_set&, Start>
  std::shared_ptr<line> add(Start start) {
    return lines_.emplace_back(std::make_shared<line>(manager_, ports_, std::move(start)));
  }

  port_set ports_;
  manager manager_;
  std::vector<std::shared_ptr<line>> lines_;
  std::vector<std::weak_ptr<doorman>> doors_;
};

}  // namespace ucxx::impl::verbs::cm
