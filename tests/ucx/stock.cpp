// Stock UCX, through its public API alone, obeying the commands on standard input.
// Usage: stock none|peer, the error mode of its endpoints.
#include <arpa/inet.h>
#include <ucp/api/ucp.h>

#include <array>
#include <cstdlib>
#include <deque>
#include <string_view>
#include <vector>

#include "commands.hpp"

namespace {

using namespace interop;

std::string words_for(ucs_status_t status) {
  switch (status) {
    case UCS_OK: return "ok";
    case UCS_INPROGRESS: return "pending";
    case UCS_ERR_MESSAGE_TRUNCATED: return "truncated";
    case UCS_ERR_REJECTED: return "rejected";
    case UCS_ERR_CONNECTION_RESET:
    case UCS_ERR_ENDPOINT_TIMEOUT: return "lost";
    default: return ucs_status_string(status);
  }
}

void check(ucs_status_t status) {
  if (status != UCS_OK) throw std::runtime_error(words_for(status));
}

sockaddr_in socket_address(const std::string& host, std::size_t port) {
  return {AF_INET, htons(static_cast<std::uint16_t>(port)), {::inet_addr(host.c_str())}, {}};
}

struct endpoint {
  ucp_ep_h handle = nullptr;
  ucs_status_t health = UCS_OK;
};

struct attachment {
  ucp_ep_h over;
  ucp_rkey_h key;
  std::uint64_t base;
};

/// A request and its buffer.
struct operation {
  operation(const std::string& bytes, bool scattered) {
    const std::size_t step = scattered ? bytes.size() / 3 + 1 : bytes.size();
    for (std::size_t i = 0; i < (scattered ? 3 : 1); ++i)
      pieces.push_back(bytes.substr(std::min(i * step, bytes.size()), step));
    for (std::string& each : pieces) list.push_back({each.data(), each.size()});
    start = scattered ? list.data() : list[0].buffer;
    count = scattered ? list.size() : list[0].length;
    options.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE;
    options.datatype = scattered ? ucp_dt_make_iov() : ucp_dt_make_contig(1);
  }

  void set_flags(std::uint32_t flags) {
    options.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    options.flags = flags;
  }

  answer outcome() {
    ucp_tag_recv_info_t info{};
    ucs_status_t status = UCS_PTR_STATUS(request);
    if (UCS_PTR_IS_PTR(request))
      status = tagged ? ucp_tag_recv_request_test(request, &info) : ucp_request_check_status(request);
    answer result{words_for(status), reply, info.sender_tag, info.length, header};
    if (status == UCS_INPROGRESS || !incoming) return result;
    for (const std::string& each : pieces) result.data += each;
    return result;
  }

  std::vector<std::string> pieces;
  std::vector<ucp_dt_iov_t> list;
  void* start;
  std::size_t count;
  ucp_request_param_t options{};
  ucs_status_ptr_t request = nullptr;
  std::string header;
  std::string operand;
  std::size_t reply = 0;
  bool incoming = false;
  bool tagged = false;
};

class stock {
 public:
  explicit stock(ucp_err_handling_mode_t mode) : mode_(mode) {
    ucp_params_t wanted{};
    wanted.field_mask = UCP_PARAM_FIELD_FEATURES;
    wanted.features = UCP_FEATURE_TAG | UCP_FEATURE_STREAM | UCP_FEATURE_AM | UCP_FEATURE_RMA |
                      UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64;
    check(ucp_init(&wanted, nullptr, &context_));
    ucp_worker_params_t identity{};
    identity.field_mask = UCP_WORKER_PARAM_FIELD_CLIENT_ID;
    identity.client_id = client_id;
    check(ucp_worker_create(context_, &identity, &worker_));
    handle(keeping_handler, keep);
    handle(dropping_handler, [](void*, const void*, std::size_t, void*, std::size_t,
                                const ucp_am_recv_param_t*) { return UCS_OK; });
  }

  unsigned progress() { return ucp_worker_progress(worker_); }

  answer obey(const command& order) {
    try {
      return order.what < verb::send ? reply_to(order) : post(order);
    } catch (const std::runtime_error& error) {
      return {error.what()};
    }
  }

 private:
  answer reply_to(const command& order) {
    switch (order.what) {
      case verb::address: return address();
      case verb::connect: return connect(order);
      case verb::listen: return listen(order);
      case verb::dial: return dial(order);
      case verb::accepted: return next_of(clients_);
      case verb::health: return {words_for(endpoints_.at(order.subject).health)};
      case verb::peek: return peek(order);
      case verb::arrival: return next_of(arrivals_);
      case verb::expose: return expose(order);
      case verb::contents: return {.data = regions_.at(order.subject)};
      case verb::attach: return attach(order);
      default: return operations_.at(order.subject).outcome();
    }
  }

  answer post(const command& order) {
    const bool incoming = order.what == verb::receive || order.what == verb::read || order.what == verb::get;
    operation& op =
        operations_.emplace_back(incoming ? std::string(order.size, unwritten) : order.data, order.scattered);
    op.incoming = incoming;
    const std::size_t number = operations_.size() - 1;
    op.request = start(order, op);
    return {.number = number};
  }

  ucs_status_ptr_t start(const command& order, operation& op) {
    if (order.what == verb::receive) {
      op.tagged = true;
      op.options.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
      return ucp_tag_recv_nbx(worker_, op.start, op.count, order.word, order.mask, &op.options);
    }
    if (order.what == verb::put || order.what == verb::get || order.what == verb::atomic)
      return access(order, op);

    ucp_ep_h to = endpoints_.at(order.subject).handle;
    switch (order.what) {
      case verb::send:
        return (order.flag ? ucp_tag_send_sync_nbx : ucp_tag_send_nbx)(to, op.start, op.count, order.word,
                                                                       &op.options);
      case verb::write: return ucp_stream_send_nbx(to, op.start, op.count, &op.options);
      case verb::read:
        op.set_flags(UCP_STREAM_RECV_FLAG_WAITALL);
        return ucp_stream_recv_nbx(to, op.start, op.count, &op.count, &op.options);
      case verb::call:
        op.header = order.header;
        if (order.flag) op.set_flags(UCP_AM_SEND_FLAG_REPLY);
        return ucp_am_send_nbx(to, static_cast<unsigned>(order.word), op.header.data(), op.header.size(),
                               op.start, op.count, &op.options);
      case verb::flush: return ucp_ep_flush_nbx(to, &op.options);
      default:
        if (order.flag) op.set_flags(UCP_EP_CLOSE_FLAG_FORCE);
        return ucp_ep_close_nbx(to, &op.options);
    }
  }

  ucs_status_ptr_t access(const command& order, operation& op) {
    const attachment& remote = attachments_.at(order.subject);
    const std::uint64_t place = remote.base + order.word;
    if (order.what == verb::put)
      return ucp_put_nbx(remote.over, op.start, op.count, place, remote.key, &op.options);
    if (order.what == verb::get)
      return ucp_get_nbx(remote.over, op.start, op.count, place, remote.key, &op.options);

    static constexpr std::array codes{UCP_ATOMIC_OP_ADD, UCP_ATOMIC_OP_AND,  UCP_ATOMIC_OP_OR,
                                      UCP_ATOMIC_OP_XOR, UCP_ATOMIC_OP_SWAP, UCP_ATOMIC_OP_CSWAP};
    // Compare-and-swap takes its new value from the reply buffer, which holds `data`.
    op.operand = order.how == atomic_kind::compare_swap ? order.header : order.data;
    op.incoming = order.flag;
    op.options.datatype = ucp_dt_make_contig(op.count);
    op.options.reply_buffer = op.start;
    if (order.flag) op.options.op_attr_mask |= UCP_OP_ATTR_FIELD_REPLY_BUFFER;
    return ucp_atomic_op_nbx(remote.over, codes.at(static_cast<std::size_t>(order.how)), op.operand.data(), 1,
                             place, remote.key, &op.options);
  }

  answer address() {
    ucp_address_t* bytes = nullptr;
    std::size_t size = 0;
    check(ucp_worker_get_address(worker_, &bytes, &size));
    return {.data = {reinterpret_cast<const char*>(bytes), size}};
  }

  answer create(ucp_ep_params_t how) {
    const std::size_t number = endpoints_.size();
    endpoint& made = endpoints_.emplace_back();
    how.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
    how.err_mode = mode_;
    how.err_handler = {
        [](void* failed, ucp_ep_h, ucs_status_t status) { static_cast<endpoint*>(failed)->health = status; },
        &made};
    return {words_for(ucp_ep_create(worker_, &how, &made.handle)), number};
  }

  answer connect(const command& order) {
    ucp_ep_params_t how{};
    how.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    how.address = reinterpret_cast<const ucp_address_t*>(order.data.data());
    return create(how);
  }

  answer dial(const command& order) {
    const sockaddr_in server = socket_address(order.data, order.subject);
    ucp_ep_params_t how{};
    how.field_mask = UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS;
    how.sockaddr = {reinterpret_cast<const sockaddr*>(&server), sizeof server};
    how.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
    if (order.flag) how.flags |= UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID;
    return create(how);
  }

  answer listen(const command& order) {
    const sockaddr_in place = socket_address(order.data, 0);
    rejecting_ = order.flag;
    ucp_listener_params_t how{};
    how.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER;
    how.sockaddr = {reinterpret_cast<const sockaddr*>(&place), sizeof place};
    how.conn_handler = {
        [](ucp_conn_request_h request, void* self) { static_cast<stock*>(self)->admit(request); }, this};
    check(ucp_listener_create(worker_, &how, &listener_));
    ucp_listener_attr_t bound{};
    bound.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR;
    check(ucp_listener_query(listener_, &bound));
    return {.word = ntohs(reinterpret_cast<const sockaddr_in*>(&bound.sockaddr)->sin_port)};
  }

  void admit(ucp_conn_request_h request) {
    if (rejecting_) return check(ucp_listener_reject(listener_, request));
    ucp_conn_request_attr_t client{};
    client.field_mask = UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID;
    check(ucp_conn_request_query(request, &client));
    ucp_ep_params_t how{};
    how.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST;
    how.conn_request = request;
    clients_.emplace_back(create(how)).word = client.client_id;
  }

  answer peek(const command& order) {
    ucp_tag_recv_info_t info{};
    if (ucp_tag_probe_nb(worker_, order.word, order.mask, 0, &info) == nullptr) return {"pending"};
    return {.size = info.length};
  }

  answer expose(const command& order) {
    std::string& memory = regions_.emplace_back(order.data);
    ucp_mem_map_params_t range{};
    range.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
    range.address = memory.data();
    range.length = memory.size();
    ucp_mem_h mapped = nullptr;
    check(ucp_mem_map(context_, &range, &mapped));
    void* key = nullptr;
    std::size_t size = 0;
    check(ucp_rkey_pack(context_, mapped, &key, &size));
    return {.number = regions_.size() - 1,
            .word = reinterpret_cast<std::uintptr_t>(memory.data()),
            .data = {static_cast<const char*>(key), size}};
  }

  answer attach(const command& order) {
    attachment opened{endpoints_.at(order.subject).handle, nullptr, order.word};
    check(ucp_ep_rkey_unpack(opened.over, order.data.data(), &opened.key));
    attachments_.push_back(opened);
    return {.number = attachments_.size() - 1};
  }

  void handle(unsigned id, ucp_am_recv_callback_t function) {
    ucp_am_handler_param_t handler{};
    handler.field_mask =
        UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG;
    handler.id = id;
    handler.cb = function;
    handler.arg = this;
    check(ucp_worker_set_am_recv_handler(worker_, &handler));
  }

  static ucs_status_t keep(void* argument, const void* header, std::size_t header_size, void* data,
                           std::size_t size, const ucp_am_recv_param_t* about) {
    auto& self = *static_cast<stock*>(argument);
    const bool rendezvous = (about->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0;
    self.arrivals_.push_back({.number = self.operations_.size()});
    operation& op = self.operations_.emplace_back(
        rendezvous ? std::string(size, unwritten) : std::string(static_cast<const char*>(data), size), false);
    op.incoming = true;
    op.header.assign(static_cast<const char*>(header), header_size);
    if ((about->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP) != 0) {
      op.reply = self.endpoints_.size();
      self.endpoints_.push_back({about->reply_ep});
    }
    if (!rendezvous) return UCS_OK;
    op.request = ucp_am_recv_data_nbx(self.worker_, data, op.start, op.count, &op.options);
    return UCS_INPROGRESS;
  }

  ucp_err_handling_mode_t mode_;
  ucp_context_h context_ = nullptr;
  ucp_worker_h worker_ = nullptr;
  ucp_listener_h listener_ = nullptr;
  bool rejecting_ = false;
  // UCX holds pointers into these, and a deque does not move its elements.
  std::deque<endpoint> endpoints_;
  std::deque<operation> operations_;
  std::deque<std::string> regions_;
  std::vector<attachment> attachments_;
  std::deque<answer> clients_;
  std::deque<answer> arrivals_;
};

}  // namespace

int main(int argc, char** argv) {
  stock library(argc > 1 && std::string_view(argv[1]) == "peer" ? UCP_ERR_HANDLING_MODE_PEER
                                                                : UCP_ERR_HANDLING_MODE_NONE);
  serve(library);
  // An orderly end would need the peer, which may have been killed.
  std::_Exit(0);
}
