// The counted reference behind every handle to an endpoint.
#pragma once

#include <ucxx/base/inlining.hpp>
#include <ucxx/base/replace.hpp>
#include <ucxx/proto/core/engine_ref.hpp>
#include <ucxx/proto/stream.hpp>

namespace ucxx::impl {

/// Moving copies, so that no handle is ever without an endpoint.
class endpoint_ref {
 public:
  endpoint_ref() = default;  ///< For the spare places of a vector, which can only be assigned to.
  endpoint_ref(engine& worker, endpoint_state& state) noexcept : engine_(worker), state_(&state) {
    ++state.users;
    ++state.handles;
  }
  endpoint_ref(const endpoint_ref& other) noexcept : endpoint_ref(*other.engine_, *other.state_) {}
  endpoint_ref& operator=(endpoint_ref other) noexcept {
    impl::swap_values(engine_, other.engine_);
    impl::swap_values(state_, other.state_);
    return *this;
  }
  ~endpoint_ref() {
    if (state_ == nullptr) return;
    if (--state_->handles == 0 && state_->adopted) engine_->use<stream_service>().shut(*state_, false);
    engine_->ops.drop_user(*state_);
  }

  [[nodiscard]] UCXX_TRIVIAL engine& worker() const noexcept { return *engine_; }
  [[nodiscard]] UCXX_TRIVIAL endpoint_state& state() const noexcept { return *state_; }

 private:
  engine_ref engine_;
  endpoint_state* state_ = nullptr;
};

}  // namespace ucxx::impl
