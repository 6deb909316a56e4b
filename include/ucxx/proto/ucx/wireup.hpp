// Pairing endpoints with stock UCX. It is lazy: whoever first has to name the other's endpoint asks for its
// id.
#pragma once

#include <algorithm>
#include <cstdint>

#include <ucxx/base/address_ranges.hpp>
#include <ucxx/base/replace.hpp>
#include <ucxx/proto/endpoints.hpp>
#include <ucxx/proto/ucx/roster.hpp>
#include <ucxx/proto/ucx/wireup_message.hpp>

namespace ucxx::impl::ucx {

inline std::uint64_t key_of(const link& each) noexcept { return number_of(each.connection); }

inline constexpr const char* modes_differ =
    "UCXX_UCX_ERROR_MODE (config::ucx_error_mode) is not the error mode of its endpoint";

class wireup {
 public:
  /// `patience` is the number of rounds that a question may stay unanswered.
  wireup(engine& owner, roster& known, std::uint16_t checksum, bool handles_errors,
         std::uint64_t patience) noexcept
      : engine_(owner),
        roster_(known),
        checksum_(checksum),
        error_mode_(handles_errors ? 1 : 0),
        patience_(patience) {}

  [[nodiscard]] bool handles_errors() const noexcept { return error_mode_ != 0; }

  /// Does nothing if the question is open already.
  void ask(stock_worker& other, endpoint_state& endpoint) {
    if (other.questions.find(endpoint.id) != nullptr) return;
    await(other, endpoint);
    const std::uint64_t number = endpoint_id::kind_of(endpoint.id) == endpoint_id::paired
                                     ? endpoint_id::number_of(endpoint.id)
                                     : wireup_header::unpaired;
    send(other,
         {wireup_type::request, error_mode_,
          static_cast<std::uint16_t>(std::min<std::uint64_t>(number, wireup_header::unpaired)), endpoint.id},
         own_address());
  }

  /// The handshake has told both ids, but stock UCX uses the endpoint only after a round of four messages.
  void begin_session(stock_worker& other, endpoint_state& endpoint, const device_entry& own,
                     bool handles_errors, bool as_server) {
    other.session = {endpoint.id, impl::replace(endpoint.remote_id, 0), std::uint8_t{handles_errors},
                     pack_wireup_address({.header = {.id = engine_.id}, .devices = {own}})};
    other.in_session = true;
    await(other, endpoint);
    if (as_server) send_in_session(other, wireup_type::pre_request);
  }

  void hear(const link& from, wire::reader body) {
    stock_worker& other = roster_.of(*from.remote);
    const auto header = body.take<wireup_header>();
    wire::require(header.source != 0, "a wire-up names no endpoint");
    if (header.type == wireup_type::check) return hear_check(other, header);
    if (other.in_session) return hear_in_session(other, header);

    const worker_id sender = sender_of(body.rest());
    if (other.uuid.value_or(sender) != sender)
      return engine_.peers.fail(other.remote, "another worker has its port");
    roster_.identify(other, sender);
    endpoint_state& endpoint =
        header.type == wireup_type::request ? hear_request(other, header) : hear_reply(other, header);
    if (other.counterparts.find(key_of(from)) == nullptr)
      other.counterparts.emplace(key_of(from), endpoint.id);
    conclude(other, endpoint, header.source);
  }

 private:
  slice<std::byte> own_address() {
    if (own_address_.empty()) own_address_ = pack_wireup_address(engine_.transports, checksum_);
    return own_address_;
  }

  void send(const stock_worker& to, const wireup_header& header, slice<std::byte> address) {
    engine_.out.notify(to.remote, wire::wireup, wire::bytes_of(header), {address.data(), address.size()});
  }

  void answer(const stock_worker& to, const wireup_header& heard, wireup_type type, std::uint64_t own_id) {
    send(to, {type, heard.error_mode, heard.number, own_id, heard.source},
         pack_wireup_address({.header = {.id = engine_.id}}));
  }

  void send_in_session(const stock_worker& to, wireup_type type) {
    const session& with = to.session;
    send(to, {type, with.error_mode, wireup_header::unpaired, with.own_id, with.remote_id}, with.address);
  }

  void await(stock_worker& other, endpoint_state& endpoint) const {
    other.questions.emplace(endpoint.id, question{&endpoint, patience_});
    ++endpoint.users;
  }

  void conclude(stock_worker& other, endpoint_state& endpoint, std::uint64_t remote_id) noexcept {
    endpoint.remote_id = remote_id;
    if (other.questions.find(endpoint.id) == nullptr) return;
    other.questions.erase(endpoint.id);
    engine_.ops.flag(endpoint);
    engine_.ops.drop_user(endpoint);
  }

  static endpoint_state& destination_of(const stock_worker& other, const wireup_header& header) {
    endpoint_state* found = endpoint_service::find(other.remote, header.destination);
    wire::require(found != nullptr, "a wire-up names an endpoint that does not exist");
    return *found;
  }

  static endpoint_state& counterpart_for(stock_worker& other, const wireup_header& request) {
    if (request.destination != 0) return destination_of(other, request);
    const std::uint64_t id = request.number == wireup_header::unpaired
                                 ? endpoint_id::make(endpoint_id::for_replies, other.unpaired_count++)
                                 : endpoint_id::make(endpoint_id::paired, request.number);
    if (endpoint_state* found = endpoint_service::named(other.remote, id)) return *found;
    // The application has dropped it, but closing is half-close: the peer may still send.
    endpoint_state& dropped = other.remote.endpoints.emplace(id, other.remote, id);
    dropped.adopted = true;
    dropped.open = false;
    return dropped;
  }

  endpoint_state& hear_request(stock_worker& other, const wireup_header& header) {
    endpoint_state& endpoint = counterpart_for(other, header);
    const bool crossed = other.questions.find(endpoint.id) != nullptr;
    if (crossed && header.error_mode != error_mode_) engine_.peers.fail(other.remote, modes_differ);
    // Of two requests that cross, only the worker with the higher id answers.
    if (!crossed || engine_.id > *other.uuid) answer(other, header, wireup_type::reply, endpoint.id);
    return endpoint;
  }

  endpoint_state& hear_reply(const stock_worker& other, const wireup_header& header) {
    wire::require(header.type == wireup_type::reply || header.type == wireup_type::reply_wanting_ack,
                  "a wire-up is of an unknown type");
    endpoint_state& endpoint = destination_of(other, header);
    if (header.type == wireup_type::reply_wanting_ack) answer(other, header, wireup_type::ack, endpoint.id);
    return endpoint;
  }

  void hear_in_session(stock_worker& other, const wireup_header& header) {
    endpoint_state& endpoint = destination_of(other, header);
    switch (header.type) {
      case wireup_type::pre_request: return send_in_session(other, wireup_type::request);
      case wireup_type::request: send_in_session(other, wireup_type::reply); break;
      case wireup_type::reply:
      case wireup_type::reply_wanting_ack: answer(other, header, wireup_type::ack, endpoint.id); break;
      case wireup_type::ack: return;
      default: wire::reject("a wire-up is of an unknown type");
    }
    conclude(other, endpoint, other.session.remote_id);
  }

  /// Stock's keepalive. Silence says that the endpoint is still there.
  void hear_check(const stock_worker& other, const wireup_header& header) {
    if (endpoint_service::find(other.remote, header.destination) == nullptr)
      answer(other, header, wireup_type::removed, header.destination);
  }

  engine& engine_;
  roster& roster_;
  std::uint16_t checksum_;
  std::uint8_t error_mode_;
  std::uint64_t patience_;
  vector<std::byte> own_address_;
};

}  // namespace ucxx::impl::ucx
