// A client that waits at a listener, whichever transport carries its call.
#pragma once

#include <string>
#include <utility>

#include <ucxx/base/owned.hpp>
#include <ucxx/proto/calls/exchange.hpp>

namespace ucxx::impl {

/// Destroying it hangs up.
class caller {
 public:
  caller() = default;
  template <calling_transport T>
  caller(std::type_identity<T> /*over*/, T::call&& from) : line_(new line_on<T>(std::move(from))) {}

  explicit operator bool() const noexcept { return line_.get() != nullptr; }

  [[nodiscard]] bool hung_up() const { return line_->hung_up(); }
  [[nodiscard]] std::string origin() const { return line_->origin(); }
  endpoint_state& accept(engine& worker, const_bytes request) { return line_->accept(worker, request); }
  void reject() noexcept { line_->reject(); }

 private:
  struct line {
    virtual ~line() = default;
    virtual bool hung_up() = 0;
    virtual std::string origin() = 0;
    virtual endpoint_state& accept(engine& worker, const_bytes request) = 0;
    virtual void reject() noexcept = 0;
  };

  template <calling_transport T>
  struct line_on final : line {
    explicit line_on(T::call&& from) : call(std::move(from)) {}
    bool hung_up() override { return call.hung_up(); }
    std::string origin() override { return call.origin(); }
    endpoint_state& accept(engine& worker, const_bytes request) override {
      return exchange<T>(worker).accept(call, request);
    }
    void reject() noexcept override { exchange<T>::reject(call); }
    T::call call;
  };

  owned<line> line_;
};

}  // namespace ucxx::impl
