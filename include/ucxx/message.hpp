// A tagged message that a probe has taken out of matching.
#pragma once

#include <utility>

#include <ucxx/base/replace.hpp>
#include <ucxx/impl/payload.hpp>
#include <ucxx/proto/tagged/service.hpp>
#include <ucxx/request.hpp>

namespace ucxx::inline v1 {

/// Its tag, size and source are those that receiving it would report. Only `worker.recv(message, buffer)` can
/// get it now. Dropping it discards it, and its send then ends as for a truncated one.
class message : public completion {
 public:
  message(impl::engine& worker, impl::unexpected_message& taken) noexcept
      : completion(impl::unexpected_store::summary_of(taken)), engine_(worker), taken_(&taken) {}
  message(message&& other) noexcept
      : completion(other), engine_(other.engine_), taken_(impl::replace(other.taken_, nullptr)) {}
  message& operator=(message other) noexcept {
    impl::swap_values<completion>(*this, other);
    impl::swap_values(engine_, other.engine_);
    impl::swap_values(taken_, other.taken_);
    return *this;
  }
  ~message() {
    if (taken_ != nullptr) store().discard(*taken_, errc::truncated);
  }

  /// What `worker.recv(message, buffer)` does. A second time it is errc::invalid_argument.
  template <receivable Buffer = mutable_bytes>
  request receive(Buffer&& buffer, const options& chosen = {}) noexcept {
    return receive_into(impl::to_payload<impl::direction::in>(std::forward<Buffer>(buffer)), chosen);
  }

 private:
  [[nodiscard]] impl::unexpected_store& store() const noexcept {
    return engine_->use<impl::tag_service>().unexpected();
  }

  request receive_into(const impl::payload& buffer, const options& chosen) noexcept {
    auto* op =
        impl::make_operation<impl::receive_operation>(*engine_, impl::op_kind::receive, buffer, chosen);
    if (op != nullptr && !op->ended()) {
      if (taken_ != nullptr) {
        store().deliver(*impl::replace(taken_, nullptr), *op);
      } else {
        engine_->ops.end(*op, errc::invalid_argument);
      }
    }
    return impl::request_access::of(*engine_, op);
  }

  impl::engine_ref engine_;
  impl::unexpected_message* taken_;
};

}  // namespace ucxx::inline v1
