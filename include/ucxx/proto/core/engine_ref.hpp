// How handles keep an engine's memory alive after its worker has gone.
#pragma once

#include <ucxx/base/inlining.hpp>
#include <ucxx/base/replace.hpp>
#include <ucxx/proto/core/engine.hpp>

namespace ucxx::impl {

/// The count is not atomic: a worker and its handles belong to one thread at a time.
class engine_ref {
 public:
  engine_ref() = default;
  explicit engine_ref(engine& target) noexcept : target_(&target) { ++target.references; }
  engine_ref(const engine_ref& other) noexcept : target_(other.target_) {
    if (target_ != nullptr) ++target_->references;
  }
  engine_ref(engine_ref&& other) noexcept : target_(impl::replace(other.target_, nullptr)) {}
  engine_ref& operator=(engine_ref other) noexcept {
    impl::swap_values(target_, other.target_);
    return *this;
  }
  UCXX_FAST_PATH ~engine_ref() {
    if (target_ != nullptr && --target_->references == 0) [[unlikely]]
      destroy(target_);
  }

  [[nodiscard]] engine* get() const noexcept { return target_; }
  UCXX_TRIVIAL engine& operator*() const noexcept { return *target_; }
  UCXX_TRIVIAL engine* operator->() const noexcept { return target_; }
  UCXX_TRIVIAL explicit operator bool() const noexcept { return target_ != nullptr; }

 private:
  [[gnu::noinline]] static void destroy(engine* last) noexcept { delete last; }

  engine* target_ = nullptr;
};

}  // namespace ucxx::impl
