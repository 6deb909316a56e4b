// Which protocols a stack has. The type lists decide that at compile time, and the tables choose among them.
#pragma once

#include <concepts>
#include <type_traits>

#include <ucxx/base/array.hpp>
#include <ucxx/base/inlining.hpp>
#include <ucxx/proto/custom.hpp>
#include <ucxx/proto/eager.hpp>
#include <ucxx/proto/offload/schemes.hpp>
#include <ucxx/proto/rendezvous/schemes.hpp>
#include <ucxx/proto/rendezvous/sender.hpp>

namespace ucxx::inline v1 {

/// A stack's own protocols, which compete with the built-in ones.
template <protocol... Protocols>
struct protocol_list {
 private:
  template <protocol P>
  static constexpr int uses_of_id = (0 + ... + (+Protocols::frame_id == +P::frame_id ? 1 : 0));
  static_assert(((uses_of_id<Protocols> == 1) && ...), "each protocol needs a frame_id of its own");
};

struct default_traits {
  using protocols = protocol_list<>;
};

template <class T>
concept worker_traits = requires(typename T::protocols list) { protocol_list(list); };

}  // namespace ucxx::inline v1

namespace ucxx::impl {

template <class P>
concept built_in_protocol = requires(selection& request, engine& worker, operation& op) {
  P::bid(request);
  { P::advance(worker, op) } -> std::same_as<step>;
};

/// Takes the place of a protocol that no transport of the stack could run, whose code is thus never emitted.
struct absent_protocol {
  static constexpr void bid(selection& /*request*/) {}
  static constexpr advance_function advance = nullptr;
};

template <built_in_protocol P, transport... Transports>
using if_suited = std::conditional_t<(P::suits(nominal_link<Transports>()) || ...), P, absent_protocol>;

/// On a tie in cost the earlier protocol wins.
template <built_in_protocol... Protocols>
struct protocol_table {
  static constexpr array<selection::bidder, sizeof...(Protocols)> bidders{Protocols::bid...};
  static constexpr array<advance_function, sizeof...(Protocols)> starters{Protocols::advance...};

  static void install(engine& worker) noexcept { (install_one<Protocols>(worker), ...); }

 private:
  template <built_in_protocol P>
  UCXX_TRIVIAL static void install_one([[maybe_unused]] engine& worker) noexcept {
    if constexpr (requires { P::install(worker); }) P::install(worker);
  }
};

template <transport... Transports, protocol... Custom>
auto protocols_of(protocol_list<Custom...>)
    -> protocol_table<short_protocol, eager_single_protocol<false>, eager_single_protocol<true>,
                      eager_multi_protocol<false>, eager_multi_protocol<true>, rendezvous_protocol,
                      if_suited<messages_or_get_scheme, Transports...>, messages_scheme,
                      if_suited<get_scheme, Transports...>, if_suited<put_scheme, Transports...>,
                      if_suited<mapped_scheme, Transports...>, if_suited<split_scheme, Transports...>,
                      if_suited<adapter_get_scheme, Transports...>,
                      if_suited<adapter_put_scheme, Transports...>, custom_protocol<Custom>...>;

template <worker_traits Traits, transport... Transports>
using stack_protocols = decltype(protocols_of<Transports...>(typename Traits::protocols{}));

}  // namespace ucxx::impl

namespace ucxx::inline v1 {

/// The table for `Transport`'s nominal attributes and the default `protocol_settings`. A worker also knows
/// its processor and its real link, so its own may differ: `endpoint.describe()` has that.
template <op Operation, impl::checked_transport Transport, worker_traits Traits = default_traits>
inline constexpr threshold_table thresholds =
    selection({.operation = Operation, .remote = buffer_kind::contiguous}, impl::nominal_link<Transport>(),
              protocol_settings{}, impl::slice(impl::stack_protocols<Traits, Transport>::bidders))
        .table();

}  // namespace ucxx::inline v1
