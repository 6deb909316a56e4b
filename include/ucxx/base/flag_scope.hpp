// Keeping a flag up until a scope ends, even by an exception.
#pragma once

namespace ucxx::impl {

struct flag_scope {
  explicit flag_scope(bool& flag) noexcept : raised(flag) { raised = true; }
  flag_scope(const flag_scope&) = delete;
  flag_scope& operator=(const flag_scope&) = delete;
  ~flag_scope() { raised = false; }
  bool& raised;
};

}  // namespace ucxx::impl
