// The knocks by which a transport tells a peer that computes from one that has died.
#pragma once

#include <map>
#include <memory>
#include <tuple>

#include <ucxx/transport/verbs/cm/beacon.hpp>
#include <ucxx/transport/verbs/cm/verdict.hpp>
#include <ucxx/transport/verbs/port_set.hpp>

namespace ucxx::impl::verbs::cm {

/// Whatever fails here leaves only the keepalive timeout to judge by.
class inquiries {
 public:
  explicit inquiries(const port_set& ports) noexcept : ports_(ports) {}

  /// Earlier ones under that id go on, since a busy host may take several checks to answer.
  void start(std::uint64_t id, const place& own, const place& theirs, const port_address& their_port,
             std::uint32_t queue_pair) noexcept {
    if (theirs.port == 0) return;
    if (knocks_.count(id) == max_open) knocks_.erase(knocks_.lower_bound(id));
    try {
      const auto added =
          knocks_.emplace(std::piecewise_construct, std::tuple(id),
                          std::tie(ports_.need(manager_), own, theirs, their_port, queue_pair));
      if (added->second.result() != answer::none) knocks_.erase(added);
    } catch (const std::exception&) {
      return;  // The next check asks again.
    }
  }

  template <std::invocable<std::uint64_t, verdict> Judged>
  void service(Judged judged) noexcept {
    if (knocks_.empty() || manager_->dispatch() == 0) return;
    std::erase_if(knocks_, [&](const auto& entry) {
      const answer found = entry.second.result();
      if (found == answer::alive) judged(entry.first, verdict::alive);
      if (found == answer::gone) judged(entry.first, verdict::gone);
      return found != answer::none;
    });
  }

 private:
  using answer = knock::answer;

  static constexpr std::size_t max_open = 4;

  const port_set& ports_;
  std::unique_ptr<manager> manager_;
  std::multimap<std::uint64_t, knock> knocks_;
};

}  // namespace ucxx::impl::verbs::cm
