// A worker's TCP connections: who owns them, and which callers are let in to become one.
#pragma once

#include <memory>
#include <unordered_map>

#include <ucxx/transport/tcp/connection.hpp>

namespace ucxx::impl::tcp {

class switchboard {
 public:
  switchboard(const transport_context& context, poll_state& shared, const interfaces& own) noexcept
      : id_(context.id),
        token_(context.token),
        admits_stock_(context.ucx_peers),
        poll_state_(shared),
        own_(own) {}

  [[nodiscard]] const auto& connections() const noexcept { return connections_; }

  template <std::invocable<connection&> Start>
  connection& add(worker_id remote, bool stock, Start start) {
    auto made = std::make_unique<connection>(poll_state_, remote, stock);
    connection& link = *made;
    connections_.emplace(&link, std::move(made));
    try {
      start(link);
    } catch (...) {
      close(link);
      throw;
    }
    return link;
  }

  void close(connection& link) noexcept {
    std::erase_if(expected_, [&](const auto& entry) { return entry.second == &link; });
    if (const auto found = dialed_.find(link.remote()); found != dialed_.end() && found->second == &link)
      dialed_.erase(found);
    connections_.erase(&link);
  }

  /// If its peer dials too, the two are merged.
  void note_dialed(connection& link) { dialed_[link.remote()] = &link; }
  /// Stock UCX will call, and quote that key.
  void expect(std::uint64_t key, connection& link) { expected_.emplace(key, &link); }

  /// Lets a caller in if it quotes this worker's token, or is stock UCX and that is allowed.
  bool hear(socket& caller, transport_events& events) {
    std::array<std::byte, greeting::max_size> space{};
    const heard_greeting heard = read_greeting({space.data(), caller.peek(space).size});
    if (heard.found != heard_greeting::verdict::whole) return heard.found == heard_greeting::verdict::junk;
    const auto& [request, listens_at, introduction] = heard.content;
    if (introduction ? introduction->to != id_ || !same_token(introduction->token, token_)
                     : !welcomes_stock(caller))
      return true;
    if (request.keyed != 0) return hear_expected(caller, request.number, heard.size);
    const worker_id from = introduction ? worker_id{introduction->from} : name_of(listens_at);
    add(from, !introduction, [&](connection& link) {
      link.auxiliary = introduction && (introduction->flags & hello::auxiliary) != 0;
      link.own_interface = own_.card_at(caller.local().address());
      link.welcome(!introduction || (introduction->flags & hello::wants_answer) != 0);
      link.prepare_for(caller);
      events.accepted(link, from);
      if (link.unserved) {
        caller.watch(0, nullptr);
        raise(errc::out_of_resources, "the worker has no memory for it");
      }
      link.take_over(caller, heard.size);
      if (const auto own = dialed_.find(from); own != dialed_.end() && !link.auxiliary)
        own->second->meet_twin(link, id_ < from);
    });
    return true;
  }

 private:
  bool welcomes_stock(const socket& caller) {
    if (!admits_stock_ && !std::exchange(has_refused_stock_, true)) {
      warn(("stock UCX at " + text_of(caller.remote()) + " was turned away").c_str(),
           "UCXX_UCX_PEERS (config::ucx_peers) is off");
    }
    return admits_stock_;
  }

  /// The caller may be ahead of the handshake that makes its key known.
  bool hear_expected(socket& caller, std::uint64_t key, std::size_t greeting_size) {
    const auto found = expected_.find(key);
    if (found == expected_.end()) return false;
    found->second->prepare_for(caller);
    found->second->take_over(caller, greeting_size);
    expected_.erase(found);
    return true;
  }

  worker_id id_;
  admission_token token_;
  bool admits_stock_;
  bool has_refused_stock_ = false;
  poll_state& poll_state_;
  const interfaces& own_;
  std::unordered_map<const connection*, std::unique_ptr<connection>> connections_;
  std::unordered_map<worker_id, connection*> dialed_;
  std::unordered_map<std::uint64_t, connection*> expected_;
};

}  // namespace ucxx::impl::tcp
