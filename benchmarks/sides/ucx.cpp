// Stock UCX through UCP's public API, single-threaded. UCX_* variables tune it.
#include <ucp/api/ucp.h>

#include <utility>

#include "../workloads.hpp"

namespace {

void check(ucs_status_t status) { bench::require(status == UCS_OK, ucs_status_string(status)); }

class side {
 public:
  explicit side(bench::meeting& peers) : peers_(peers) {
    ucp_params_t features{};
    features.field_mask = UCP_PARAM_FIELD_FEATURES;
    features.features = UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_RMA | UCP_FEATURE_AMO64;
    check(ucp_init(&features, nullptr, &context_));
    ucp_worker_params_t threading{};
    threading.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    threading.thread_mode = UCS_THREAD_MODE_SINGLE;
    check(ucp_worker_create(context_, &threading, &worker_));

    ucp_am_handler_param_t handler{};
    handler.field_mask =
        UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG;
    handler.cb = on_active_message;
    handler.arg = this;
    check(ucp_worker_set_am_recv_handler(worker_, &handler));

    ucp_address_t* address = nullptr;
    std::size_t size = 0;
    check(ucp_worker_get_address(worker_, &address, &size));
    const std::vector<std::byte> theirs = peers.exchange({reinterpret_cast<std::byte*>(address), size});
    ucp_ep_params_t remote{};
    remote.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    remote.address = reinterpret_cast<const ucp_address_t*>(theirs.data());
    check(ucp_ep_create(worker_, &remote, &peer_));
    flush();
    peers.barrier([this] { progress(); });

    atomic_.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE;
    atomic_.datatype = ucp_dt_make_contig(sizeof(std::uint64_t));
  }

  bench::bytes allocate(std::size_t size) { return {map(nullptr, size).start, size}; }
  void send(bench::bytes data) { keep(ucp_tag_send_nbx(peer_, data.data(), data.size(), 7, &plain_)); }
  void recv(bench::bytes to) {
    keep(ucp_tag_recv_nbx(worker_, to.data(), to.size(), 7, UINT64_MAX, &plain_));
  }
  void progress() { ucp_worker_progress(worker_); }

  void wait_all() {
    while (arrived_ < expected_.size()) progress();
    expected_.clear();
    arrived_ = 0;
    for (void* request : pending_) {
      while (ucp_request_check_status(request) == UCS_INPROGRESS) progress();
      ucp_request_free(request);
    }
    pending_.clear();
  }

  void am_send(bench::bytes data) {
    keep(ucp_am_send_nbx(peer_, 0, nullptr, 0, data.data(), data.size(), &plain_));
  }
  void am_expect(bench::bytes buffer) { expected_.push_back(buffer); }

  void share(bench::bytes memory) {
    const auto found = std::ranges::find(mappings_, memory.data(), &mapping::start);
    const mapping own = found != mappings_.end() ? *found : map(memory.data(), memory.size());
    void* key = nullptr;
    std::size_t size = 0;
    check(ucp_rkey_pack(context_, own.handle, &key, &size));
    check(ucp_ep_rkey_unpack(peer_, peers_.exchange({static_cast<std::byte*>(key), size}).data(), &key_));
    ucp_rkey_buffer_release(key);
    std::memcpy(&base_, peers_.exchange(std::as_bytes(std::span(&own.start, 1))).data(), sizeof base_);
  }

  void put(std::size_t at, bench::bytes data) {
    drop(ucp_put_nbx(peer_, data.data(), data.size(), base_ + at, key_, &plain_));
  }
  void get(std::size_t at, bench::bytes to) {
    drop(ucp_get_nbx(peer_, to.data(), to.size(), base_ + at, key_, &plain_));
  }
  void add() { drop(ucp_atomic_op_nbx(peer_, UCP_ATOMIC_OP_ADD, &one_, 1, base_, key_, &atomic_)); }
  void fetch_add(std::uint64_t& old) { fetch(UCP_ATOMIC_OP_ADD, one_, old); }
  void compare_swap(std::uint64_t& old) { fetch(UCP_ATOMIC_OP_CSWAP, zero_, old); }

  void flush() {
    keep(ucp_ep_flush_nbx(peer_, &plain_));
    wait_all();
  }

  void release() {
    if (key_ != nullptr) ucp_rkey_destroy(std::exchange(key_, nullptr));
    for (const mapping& each : mappings_) check(ucp_mem_unmap(context_, each.handle));
    mappings_.clear();
  }

 private:
  struct mapping {
    ucp_mem_h handle;
    std::byte* start;
  };

  mapping map(std::byte* start, std::size_t size) {
    ucp_mem_map_params_t wanted{};
    wanted.field_mask =
        UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS;
    wanted.address = start;
    wanted.length = size;
    wanted.flags = start == nullptr ? unsigned{UCP_MEM_MAP_ALLOCATE} : 0;
    ucp_mem_h handle = nullptr;
    check(ucp_mem_map(context_, &wanted, &handle));
    ucp_mem_attr_t found{};
    found.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS;
    check(ucp_mem_query(handle, &found));
    return mappings_.emplace_back(
        mapping{handle, start != nullptr ? start : static_cast<std::byte*>(found.address)});
  }

  static bool is_pending(void* request) {
    bench::require(!UCS_PTR_IS_ERR(request), "a UCX operation failed");
    return request != nullptr;
  }
  void keep(void* request) {
    if (is_pending(request)) pending_.push_back(request);
  }
  static void drop(void* request) {
    if (is_pending(request)) ucp_request_free(request);
  }

  void fetch(ucp_atomic_op_t op, const std::uint64_t& operand, std::uint64_t& old) {
    ucp_request_param_t fetching = atomic_;
    fetching.op_attr_mask |= UCP_OP_ATTR_FIELD_REPLY_BUFFER;
    fetching.reply_buffer = &old;
    keep(ucp_atomic_op_nbx(peer_, op, &operand, 1, base_, key_, &fetching));
    wait_all();
  }

  static ucs_status_t on_active_message(void* self, const void* /*header*/, std::size_t /*header_size*/,
                                        void* data, std::size_t size, const ucp_am_recv_param_t* details) {
    auto& receiver = *static_cast<side*>(self);
    const bench::bytes buffer = receiver.expected_[receiver.arrived_++];
    if ((details->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) == 0) {
      std::memcpy(buffer.data(), data, size);
      return UCS_OK;
    }
    receiver.keep(ucp_am_recv_data_nbx(receiver.worker_, data, buffer.data(), size, &receiver.plain_));
    return UCS_INPROGRESS;
  }

  bench::meeting& peers_;
  ucp_context_h context_ = nullptr;
  ucp_worker_h worker_ = nullptr;
  ucp_ep_h peer_ = nullptr;
  ucp_rkey_h key_ = nullptr;
  std::uint64_t base_ = 0;
  std::uint64_t zero_ = 0;
  std::uint64_t one_ = 1;
  ucp_request_param_t plain_{};
  ucp_request_param_t atomic_{};
  std::vector<mapping> mappings_;
  std::vector<void*> pending_;
  std::vector<bench::bytes> expected_;
  std::size_t arrived_ = 0;
};

}  // namespace

int main(int argc, char** argv) { return bench::run_all<side>({argv, static_cast<std::size_t>(argc)}); }
