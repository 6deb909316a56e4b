// A set of integers kept as runs, so that any number of consecutive ones takes the room of one.
#pragma once

#include <cstddef>
#include <cstdint>

#include <ucxx/base/vector.hpp>

namespace ucxx::impl {

class range_set {
 public:
  [[nodiscard]] bool contains(std::uint64_t value) const noexcept {
    const std::size_t next = first_above(value);
    return next > 0 && value < runs_[next - 1].end;
  }

  /// `value` is below UINT64_MAX.
  void insert(std::uint64_t value) {
    if (contains(value)) return;
    std::size_t at = first_above(value);
    if (at > 0 && runs_[at - 1].end == value) {
      ++runs_[--at].end;
    } else {
      runs_.insert(at, {value, value + 1});
    }
    if (at + 1 < runs_.size() && runs_[at].end == runs_[at + 1].first) {
      runs_[at].end = runs_[at + 1].end;
      runs_.erase(at + 1);
    }
  }

 private:
  struct run {
    std::uint64_t first;
    std::uint64_t end;
  };

  /// From the back, because values mostly come in rising order.
  [[nodiscard]] std::size_t first_above(std::uint64_t value) const noexcept {
    std::size_t index = runs_.size();
    while (index > 0 && runs_[index - 1].first > value) --index;
    return index;
  }

  vector<run> runs_;
};

}  // namespace ucxx::impl
