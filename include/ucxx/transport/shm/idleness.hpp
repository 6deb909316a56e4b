// How long a connection has been quiet, from counts of its traffic that are looked at now and then.
#pragma once

#include <cstdint>

#include <ucxx/base/replace.hpp>

namespace ucxx::impl::shm {

struct idleness {
  bool has_received = false;         ///< Since the previous review.
  std::uint32_t silent_reviews = 0;  ///< For how many in a row nothing has gone either way.
};

class idleness_gauge {
 public:
  /// Each count changes with every frame.
  idleness review(std::uint64_t received, std::uint32_t sent) noexcept {
    const bool has_received = impl::replace(received_, received) != received;
    const bool has_sent = impl::replace(sent_, sent) != sent;
    silent_reviews_ = has_received || has_sent ? 0 : silent_reviews_ + 1;
    return {has_received, silent_reviews_};
  }

 private:
  std::uint64_t received_ = 0;
  std::uint32_t sent_ = 0;
  std::uint32_t silent_reviews_ = 0;
};

}  // namespace ucxx::impl::shm
