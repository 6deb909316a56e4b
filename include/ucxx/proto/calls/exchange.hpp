// Turning a call between a client and a server into a pair of endpoints.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include <ucxx/base/concepts.hpp>
#include <ucxx/base/random.hpp>
#include <ucxx/proto/calls/handshake.hpp>
#include <ucxx/proto/calls/reunion.hpp>
#include <ucxx/proto/core/drive.hpp>
#include <ucxx/proto/stream.hpp>

namespace ucxx::impl {

template <calling_transport T>
class exchange {
 public:
  using call = T::call;
  using heard = decltype(std::declval<call&>().hear());  ///< An optional call_message.

  /// Throws if the worker is closed.
  explicit exchange(engine& worker) : engine_(worker) {
    if (worker.closed) raise(errc::closed, "connecting a client and a server");
    while (member().checksum != checksum) ++position_;
  }

  /// Nothing else may be called unless it is.
  [[nodiscard]] bool is_open() const noexcept { return member().open != nullptr; }
  [[nodiscard]] std::string why_absent() const {
    return std::string(member().name) + ": " + member().why_absent;
  }

  [[nodiscard]] T& transport() const noexcept {
    return static_cast<transport_holder<T>*>(member().open)->typed();
  }

  /// Whether a client's first message is one that `accept` can answer. If not, the client is turned away.
  bool screen(call& from, const_bytes request) const {
    bool is_ucxx = false;
    try {
      const handshake theirs = handshake::unpack(request);
      is_ucxx = !theirs.worker_address.empty();
      if (is_ucxx) {
        return endpoint_id::kind_of(theirs.endpoint) == endpoint_id::crossed &&
               endpoint_id::is_introduced(theirs.endpoint) &&
               engine_.transports.unpack(theirs.worker_address).token;
      }
      if (!listening_transport<T>) return false;
      if (engine_.peers.stock != nullptr) return true;
      warn(("a stock UCX client at " + from.origin() + " was rejected").c_str(), no_stock);
    } catch (const std::system_error& error) {
      if (!is_ucxx) return false;
      warn(("a client at " + from.origin() + " was rejected").c_str(), error.what());
    }
    reject(from);
    return false;
  }

  static void reject(call& from) noexcept { from.say(static_cast<std::int8_t>(wire::status::rejected), {}); }

  endpoint_state& accept(call& from, const_bytes request) {
    const handshake theirs = handshake::unpack(request);
    handshake ours{.brief = theirs.brief, .handles_errors = theirs.handles_errors};
    if constexpr (listening_transport<T>) {
      if (theirs.worker_address.empty()) {
        ours.endpoint = introduced_id(random_value<std::uint64_t>());
        say(from, ours);
        return meet_stock(from, ours, theirs, true);
      }
    }
    const worker_address remote = engine_.transports.unpack(theirs.worker_address);
    ours.endpoint = endpoint_id::counterpart(theirs.endpoint);
    const auto [client, is_afresh] = reunion::client_of(engine_, remote.id, theirs, ours.endpoint);

    transport_set::offers offers = engine_.transports.towards(remote);
    const transport_set::offer& best = transport_set::best_of(offers);
    if (client.connected()) {
      ours.flags = theirs.flags & handshake::continued;
    } else if (listening_transport<T> && (best.score.speed == 0 || best.position == position_)) {
      ours.flags = handshake::promoted | (is_afresh ? handshake::afresh : 0);
    }
    ours.worker_address = engine_.transports.address();
    // Known now, so that the client's next call does not join a connection that is dead.
    const bool is_dead = ours.has(handshake::promoted) && from.hung_up();
    say(from, ours);
    endpoint_state& endpoint = conclude(from, client, ours.endpoint, ours.has(handshake::promoted));
    if (is_dead) engine_.peers.doom(client, "it had given up its call");
    return endpoint;
  }

  /// Makes progress until a server has answered. Without a deadline, it calls once and waits for the linger.
  endpoint_state& connect(std::string_view host, std::uint16_t port, std::optional<std::uint64_t> client_id,
                          time_point deadline) {
    constexpr duration longest_pause = std::chrono::milliseconds(250);
    const std::string where =
        text("connecting to %.*s port %u: ", static_cast<int>(host.size()), host.data(), port);
    handshake ours{.handles_errors = engine_.peers.stock != nullptr && engine_.peers.stock->handles_errors(),
                   .client_id = client_id,
                   .worker_address = engine_.transports.address(),
                   .flags = handshake::continued};
    for (duration pause = std::chrono::milliseconds(1);; pause = std::min(2 * pause, longest_pause)) {
      try {
        const time_point limit = deadline != never ? deadline : after(engine_.linger);
        if (endpoint_state* made = ask(transport().dial(host, port), ours, limit, where)) return *made;
      } catch (const call_failed& failure) {
        if (deadline == never) raise(errc::unreachable, where + failure.what());
        wait([] { return false; }, std::min(deadline, after(pause)));
        if (clock::now() >= deadline) raise(errc::timed_out, where + failure.what());
      }
    }
  }

 private:
  static constexpr std::uint16_t checksum = name_checksum(T::name);
  static constexpr const char* no_stock = "UCXX_UCX_PEERS (config::ucx_peers) is off";

  [[nodiscard]] const transport_set::member& member() const noexcept {
    return engine_.transports.members()[position_];
  }

  /// The numbers start at random, as the client chooses one before it knows the server, which may be its
  /// client too.
  static std::uint64_t introduced_id(std::uint64_t number) noexcept {
    constexpr std::uint64_t mark = endpoint_id::introduced_bit;
    return endpoint_id::make(endpoint_id::crossed, number % mark | mark);
  }

  void say(call& to, const handshake& ours) const {
    if constexpr (listening_transport<T>) {
      to.say(0, ours.pack(device_for(checksum, transport().meeting_for(to))));
    } else {
      to.say(0, ours.pack());
    }
  }

  template <condition Done>
  bool wait(Done done, time_point limit) {
    const bool reached = drive<callbacks::run>(engine_, [&] { return engine_.closed || done(); }, limit);
    if (engine_.closed) raise(errc::closed, "a callback destroyed the worker while it was connecting");
    return reached;
  }

  /// One call. Null if the server must be told of a loss in another, for which it marks `ours`.
  endpoint_state* ask(call&& out, handshake& ours, time_point limit, const std::string& where) {
    constexpr const char* silence = "the server has not answered";
    while (!out.connected() && !wait([&] { return out.connected(); }, std::min(limit, out.due()))) {
      if (clock::now() >= limit) raise(errc::timed_out, where + silence);
    }
    // A server may have accepted the previous call after all.
    ours.endpoint = introduced_id(engine_.peers.begin_call());
    say(out, ours);
    const reunion::call_scope calling(engine_, ours.endpoint);
    heard answer;
    wait([&] { return (answer = out.hear()).has_value(); }, limit);
    if (!answer) raise(errc::timed_out, where + silence);
    if (answer->status != 0) raise(errc::rejected, where.substr(0, where.size() - 2));
    const handshake theirs = handshake::unpack(answer->data);
    if (!ours.has(handshake::again) && reunion::counts_on_old_loss(engine_, theirs)) {
      ours.flags |= handshake::again;
      return nullptr;
    }
    return &take_answer(out, ours, theirs, where);
  }

  endpoint_state& take_answer(call& out, const handshake& ours, const handshake& theirs,
                              const std::string& where) {
    if (!theirs.worker_address.empty()) {
      peer& server = reunion::server_of(engine_, theirs);
      // No connection comes with such a call, so its server may be out of reach.
      if (!listening_transport<T> && !server.connected() && !server.is_lost())
        static_cast<void>(engine_.peers.learn(theirs.worker_address));
      return conclude(out, server, ours.endpoint, theirs.has(handshake::promoted));
    }
    if constexpr (listening_transport<T>) {
      if (engine_.peers.stock == nullptr)
        raise(errc::unreachable, where + "the server is stock UCX, and " + no_stock);
      out.say(0, {});
      return meet_stock(out, ours, theirs, false);
    } else {
      raise(errc::unreachable, where + "the server has not said which worker it is");
    }
  }

  endpoint_state& conclude(call& line, peer& other, std::uint64_t endpoint, bool promoted) {
    if constexpr (listening_transport<T>) {
      if (promoted) adopt(other, transport().promote(line, other.id));
    }
    endpoint_state& made = endpoint_service::introduce(other, endpoint);
    // Only a promoted line makes sure that the two ends are on records which live and die together.
    if (!promoted) engine_.use<stream_service>().announce(made);
    return made;
  }

  /// Stock UCX does not say here which worker it is, so each session counts as a peer of its own.
  endpoint_state& meet_stock(call& line, const handshake& ours, const handshake& theirs, bool as_server) {
    const stock_meeting meeting = transport().meeting_for(line);
    const auto id = random_value<worker_id>();
    peer& other = engine_.peers.find_or_add(id, true);
    adopt(other, transport().meet_stock(line, theirs.stock_record, id));
    endpoint_state& endpoint = endpoint_service::introduce(other, ours.endpoint);
    endpoint.remote_id = theirs.endpoint;
    engine_.peers.stock->begin_session(endpoint, device_for(checksum, meeting), ours.handles_errors,
                                       as_server);
    return endpoint;
  }

  void adopt(peer& other, connection_base& connection) {
    engine_.peers.adopt(other, position_, connection, engine_.transports.own_attributes(position_));
    engine_.out.enlist(other);
  }

  engine& engine_;
  std::size_t position_ = 0;
};

template <class Use, class T>
concept exchange_user = !calling_transport<T> || callable<Use, exchange<T>&>;

/// Calls `use` with the exchange of the first open transport that can, preferring one that stock UCX can
/// call. Throws errc::unsupported if there is none.
template <transport... Transports, class Use>
  requires(exchange_user<Use, Transports> && ...)
void with_exchange(engine& worker, Use use) {
  std::string absences;
  const auto attempt = [&]<class T>(std::type_identity<T>, bool listening) {
    if constexpr (calling_transport<T>) {
      if (listening != listening_transport<T>) return false;
      exchange<T> candidate(worker);
      if (candidate.is_open()) {
        use(candidate);
        return true;
      }
      absences.append(absences.empty() ? "" : "; ").append(candidate.why_absent());
    }
    return false;
  };
  for (const bool listening : {true, false}) {
    if ((attempt(std::type_identity<Transports>{}, listening) || ...)) return;
  }
  raise(errc::unsupported, absences);
}

}  // namespace ucxx::impl
