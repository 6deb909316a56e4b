// What the connections of one transport share.
#pragma once

#include <ucxx/base/list.hpp>
#include <ucxx/base/pool.hpp>
#include <ucxx/transport/verbs/ud/network.hpp>

namespace ucxx::impl::ud {

template <datagram_network Network>
class connection;

template <datagram_network Network>
struct timer : list_node {
  connection<Network>& owner;
};

template <datagram_network Network>
struct hub {
  explicit hub(const transport_context& context) : network(context), id(context.id), token(context.token) {}

  Network network;
  worker_id id;
  admission_token token;
  pool memory;
  list<connection<Network>> due;  ///< With something to send or report by the end of the next `progress`.
  list<timer<Network>> waiting;   ///< For an answer.
};

}  // namespace ucxx::impl::ud
