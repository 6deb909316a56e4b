// Threshold tables by key, each built when it is first needed.
#pragma once

#include <cstdint>
#include <utility>

#include <ucxx/base/concepts.hpp>
#include <ucxx/base/pointer_map.hpp>
#include <ucxx/proto/select/table.hpp>

namespace ucxx::impl {

class selection_cache {
 public:
  selection_cache() = default;
  selection_cache(const selection_cache&) = delete;
  selection_cache& operator=(const selection_cache&) = delete;
  ~selection_cache() = default;

  /// The table for `key`, valid as long as the cache. If there is none, `build()` makes it, and may itself
  /// call find with any key. Nothing is stored if it throws.
  template <callable Build>
  const threshold_table& find(std::uint64_t key, Build&& build) {
    if (key == last_key_ && last_ != nullptr) [[likely]] {
      return *last_;
    }
    const threshold_table* known = look_up(key);
    return known != nullptr ? *known : build_and_store(key, std::forward<Build>(build));
  }

 private:
  [[gnu::noinline]] const threshold_table* look_up(std::uint64_t key) noexcept {
    threshold_table* found = tables_.find(key);
    return found == nullptr ? nullptr : &remember(key, *found);
  }

  /// If `build` stored this key meanwhile, that table stays, since someone may hold a reference to it.
  template <callable Build>
  [[gnu::noinline]] const threshold_table& build_and_store(std::uint64_t key, Build&& build) {
    const threshold_table built = std::forward<Build>(build)();
    threshold_table* stored = tables_.find(key);
    return remember(key, stored != nullptr ? *stored : tables_.emplace(key, built));
  }

  const threshold_table& remember(std::uint64_t key, threshold_table& table) noexcept {
    last_key_ = key;
    last_ = &table;
    return table;
  }

  std::uint64_t last_key_ = 0;
  const threshold_table* last_ = nullptr;
  pointer_map<threshold_table> tables_;
};

}  // namespace ucxx::impl
