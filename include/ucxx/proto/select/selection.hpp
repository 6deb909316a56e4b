// The question that protocols bid on: how to carry out this kind of operation over this link.
#pragma once

#include <concepts>
#include <cstdint>
#include <span>
#include <string_view>

#include <ucxx/base/slice.hpp>
#include <ucxx/proto/select/table.hpp>
#include <ucxx/proto/settings.hpp>
#include <ucxx/transport/offload.hpp>
#include <ucxx/transport/types.hpp>

namespace ucxx::inline v1 {

/// The operations whose protocol depends on their size.
enum class op : std::uint8_t { tag_send, tag_send_sync, am_send, rendezvous_receive };

/// How a buffer can be reached from the other side of a link.
enum class buffer_kind : std::uint8_t {
  packed,      ///< Not contiguous: only through its packer or unpacker.
  contiguous,  ///< By its address.
  shared,      ///< Also by mapping it: it lies in a region from worker::allocate.
  registered,  ///< By the link's adapter, with no registration to pay for: it lies in a region.
};

enum class memory_type : std::uint8_t { host, device };

struct selection_key {
  op operation = op::tag_send;
  bool fast_completion = false;
  bool multi_send = false;
  buffer_kind local = buffer_kind::contiguous;
  buffer_kind remote = buffer_kind::packed;  ///< For a rendezvous receive, the sender's buffer.
  memory_type memory = memory_type::host;    ///< Of the local buffer.
  bool both_ways = false;  ///< This worker is sending too, so its processor has no time to spare.

  [[nodiscard]] constexpr std::uint64_t packed() const noexcept {
    return static_cast<std::uint64_t>(operation) | (fast_completion ? 0x200U : 0U) |
           (multi_send ? 0x800U : 0U) | (both_ways ? 0x1000U : 0U) | static_cast<std::uint64_t>(local) << 16 |
           static_cast<std::uint64_t>(remote) << 24 | static_cast<std::uint64_t>(memory) << 32;
  }
};

/// What a connection can do, and how fast. Peers for which this is equal share their tables.
struct link_attributes {
  interface_attributes frames{};
  std::size_t max_short = 0;
  std::size_t max_frame = 0;
  copy_attributes copy{};
  bool can_copy = false;
  bool can_claim = false;
  bool can_map = false;
  bool same_host = false;
  bool stock = false;           ///< The peer is stock UCX, which knows only the built-in protocols.
  bool long_frames = false;     ///< A fragment that needs no staging may be as long as a frame.
  bool growing_frames = false;  ///< It may grow with the length of its message.
  bool can_offload = false;
  registration_cost registering{};

  friend constexpr bool operator==(const link_attributes&, const link_attributes&) = default;
};

class selection {
 public:
  /// One protocol's bid: it calls `add` for each way in which it can serve `key`.
  using bidder = void (*)(selection&);

  constexpr selection(std::span<const bidder> bidders, const link_attributes& over,
                      const protocol_settings& chosen, selection_key wanted) noexcept
      : selection(wanted, over, chosen, impl::slice(bidders)) {}

  /// The same without a span, which is slow to compile.
  template <std::same_as<impl::slice<bidder>> Bidders>
  constexpr selection(selection_key wanted, const link_attributes& over, const protocol_settings& chosen,
                      Bidders bidders) noexcept
      : key(wanted), link(over), settings(chosen), bidders_(bidders) {}

  selection_key key;
  link_attributes link;
  protocol_settings settings;

  constexpr void add(candidate bid) {
    bid.protocol = bidding_;
    if (!bid.cost.empty()) bids_.push_back(bid);
  }

  /// Every bid for another operation over the same link, winning or not. This is how a protocol prices the
  /// work that it leaves to its peer.
  [[nodiscard]] constexpr impl::candidate_list candidates(selection_key wanted) const {
    selection inner(wanted, link, settings, bidders_);
    for (const bidder bid : bidders_) {
      bid(inner);
      ++inner.bidding_;
    }
    return std::move(inner.bids_);
  }

  [[nodiscard]] constexpr threshold_table table() const {
    return impl::build_table(candidates(key), key.multi_send);
  }

 private:
  impl::slice<bidder> bidders_;  ///< With a std::span here, nvcc would not take this for a literal type.
  impl::candidate_list bids_;
  std::uint8_t bidding_ = 0;
};

}  // namespace ucxx::inline v1
