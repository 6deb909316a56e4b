// A worker's protocols, and the threshold tables that choose among them at run time.
#pragma once

#include <algorithm>

#include <ucxx/base/slice.hpp>
#include <ucxx/proto/core/peer.hpp>
#include <ucxx/proto/select/selection.hpp>

namespace ucxx::impl {

/// A protocol list with its types erased. A table entry's `protocol` indexes both.
struct protocol_set {
  slice<selection::bidder> bidders;
  slice<advance_function> starters;
};

class selector {
 public:
  selector(protocol_set protocols, const protocol_settings& settings) noexcept
      : protocols_(protocols), settings_(settings) {}

  [[nodiscard]] const protocol_settings& settings() const noexcept { return settings_; }

  [[gnu::noinline]] route& route_for(const link_attributes& link, double declared_bandwidth) {
    for (route& known : routes_) {
      if (known.link == link && known.declared_bandwidth == declared_bandwidth) return known;
    }
    route& fresh = routes_.emplace(routes_.size(), link, declared_bandwidth);
    fresh.short_tagged = short_limit(fresh, op::tag_send);
    fresh.short_active = short_limit(fresh, op::am_send);
    return fresh;
  }

  const threshold_table& table(route& over, const selection_key& key) const {
    return over.tables.find(key.packed(), [&] { return build(over.link, key); });
  }

  /// Every bid that `table` chooses among, in the order that its entries number them.
  [[nodiscard]] candidate_list bids(const route& over, selection_key key) const {
    return selection(key, over.link, settings_, protocols_.bidders).candidates(key);
  }

  /// The first step of the protocol that wins at this size, or null if none can carry it.
  advance_function choose(route& over, const selection_key& key, std::uint64_t size) const {
    const threshold_table::entry& winner = table(over, key).find(size);
    return winner.valid ? protocols_.starters[winner.protocol] : nullptr;
  }

 private:
  [[nodiscard, gnu::noinline]] threshold_table build(const link_attributes& link,
                                                     const selection_key& key) const {
    return selection(key, link, settings_, protocols_.bidders).table();
  }

  /// The short path looks at neither the hints nor the kind of buffer, so all their tables must agree.
  std::size_t short_limit(route& over, op operation) const {
    std::uint64_t limit = max_message_size;
    for (const selection_key key : {selection_key{.operation = operation},
                                    selection_key{.operation = operation, .fast_completion = true},
                                    selection_key{.operation = operation, .multi_send = true},
                                    selection_key{.operation = operation, .local = buffer_kind::shared}}) {
      const threshold_table::entry first = build(over.link, key).find(0);
      limit =
          std::min(limit, first.is_short ? std::min<std::uint64_t>(first.last, over.link.max_short) + 1 : 0);
    }
    return limit;
  }

  protocol_set protocols_;
  protocol_settings settings_;
  pointer_map<route> routes_;
};

}  // namespace ucxx::impl
