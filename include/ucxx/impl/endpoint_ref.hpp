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
  endpoint_ref() = default;  ///< Only for the spare places of a vector.
  endpoint_ref(engine& worker, endpoint_state& state) noexcept : engine_(worker), state_(&state) {
    state.was_held = true;
    hold();
  }
  endpoint_ref(const endpoint_ref& other) noexcept : engine_(other.engine_), state_(other.state_) {
    if (state_ != nullptr) hold();
  }
  endpoint_ref& operator=(endpoint_ref other) noexcept {
    impl::swap_values(engine_, other.engine_);
    impl::swap_values(state_, other.state_);
    return *this;
  }
  ~endpoint_ref() {
    if (state_ == nullptr) return;
    if (--state_->handles == 0 && state_->adopted) engine_->use<stream_service>().shut(*state_, false);
    engine_->ops.note_reader_gone(*state_);
    engine_->ops.drop_user(*state_);
  }

  [[nodiscard]] UCXX_TRIVIAL engine& worker() const noexcept { return *engine_; }
  [[nodiscard]] UCXX_TRIVIAL endpoint_state& state() const noexcept { return *state_; }

 private:
  void hold() const noexcept {
    ++state_->users;
    ++state_->handles;
  }

  engine_ref engine_;
  endpoint_state* state_ = nullptr;
};

}  // namespace ucxx::impl
