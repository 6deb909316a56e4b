// ucxx, obeying the same commands as the stock program.
#pragma once

#include <cstring>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <ucxx/transport/tcp.hpp>
#include <ucxx/ucxx.hpp>

#include "commands.hpp"

namespace interop {

using stack = ucxx::worker<ucxx::self, ucxx::shm, ucxx::tcp>;

/// Longer than anything takes on any machine. Only a failing test waits this long.
inline constexpr std::chrono::seconds patience{20};

inline std::chrono::steady_clock::time_point now() { return std::chrono::steady_clock::now(); }

class ucxx_side {
 public:
  explicit ucxx_side(const ucxx::config& chosen) : worker_(chosen) {
    worker_.on(ucxx::am_id{keeping_handler}, [this](stack::active_message& message) { keep(message); });
    worker_.on(ucxx::am_id{dropping_handler}, [](stack::active_message&) {});
  }
  ucxx_side(const ucxx_side&) = delete;
  ucxx_side& operator=(const ucxx_side&) = delete;
  ~ucxx_side() = default;

  stack& worker() { return worker_; }
  stack::endpoint& endpoint(std::size_t number) { return endpoints_.at(number); }
  ucxx::remote_region& attachment(std::size_t number) { return attachments_.at(number); }

  unsigned progress() { return worker_.progress(); }

  answer obey(const command& order) {
    try {
      return order.what < verb::send ? reply_to(order) : post(order);
    } catch (const std::system_error& error) {
      return {error.code() == ucxx::errc::rejected ? "rejected" : error.what()};
    }
  }

 private:
  /// Memory between two margins that nothing may touch.
  class guarded {
   public:
    explicit guarded(const std::string& content) : bytes_(margin() + content + margin()) {}

    std::span<char> inside() { return std::span(bytes_).subspan(width, bytes_.size() - 2 * width); }

    [[nodiscard]] answer content() const {
      const bool intact = bytes_.starts_with(margin()) && bytes_.ends_with(margin());
      return {.status = intact ? "ok" : "overrun", .data = bytes_.substr(width, bytes_.size() - 2 * width)};
    }

   private:
    static constexpr std::size_t width = 64;
    static std::string margin() { return {std::string(width, '!')}; }

    std::string bytes_;
  };

  struct operation {
    guarded buffer;
    bool incoming = false;
    std::string header{};
    std::size_t reply = 0;
    ucxx::request request{};
  };

  struct exposure {
    guarded memory;
    ucxx::region region{};
  };

  static ucxx::const_bytes bytes_of(const std::string& text) { return std::as_bytes(std::span(text)); }
  static std::string text_of(ucxx::const_bytes bytes) {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }

  static std::string words_for(std::error_code error) {
    if (error == ucxx::errc::truncated) return "truncated";
    if (error == ucxx::errc::peer_lost) return "lost";
    if (error == ucxx::errc::end_of_stream) return "ended";
    return error ? error.message() : "ok";
  }

  answer reply_to(const command& order) {
    switch (order.what) {
      case verb::address: return {.data = text_of(worker_.address())};
      case verb::connect: return add(worker_.connect(bytes_of(order.data)));
      case verb::listen: return listen(order);
      case verb::dial: return dial(order);
      case verb::accepted: return next_of(clients_);
      case verb::health: return health(endpoint(order.subject));
      case verb::peek: return peek(order);
      case verb::arrival: return next_of(arrivals_);
      case verb::expose: return expose(order);
      case verb::contents: return regions_.at(order.subject).memory.content();
      case verb::attach:
        attachments_.push_back(endpoint(order.subject).attach(bytes_of(order.data), order.word, order.size));
        return {.number = attachments_.size() - 1};
      default: return outcome(operations_.at(order.subject));
    }
  }

  answer post(const command& order) {
    const bool incoming = order.what == verb::receive || order.what == verb::read || order.what == verb::get;
    operations_.push_back({guarded(incoming ? std::string(order.size, unwritten) : order.data),
                           incoming || order.what == verb::atomic});
    operation& op = operations_.back();
    op.request = start(order, op.buffer.inside());
    return {.number = operations_.size() - 1};
  }

  ucxx::request start(const command& order, std::span<char> buffer) {
    const ucxx::tag label{order.word};
    switch (order.what) {
      case verb::send:
        return order.flag ? endpoint(order.subject).send_sync(label, buffer)
                          : endpoint(order.subject).send(label, buffer);
      case verb::receive: return worker_.recv({label, order.mask}, buffer);
      case verb::write: return endpoint(order.subject).write(buffer);
      case verb::read: return endpoint(order.subject).read(buffer);
      case verb::call:
        return endpoint(order.subject)
            .send(static_cast<ucxx::am_id>(order.word), order.header, buffer, {.reply = order.flag});
      case verb::put: return attachment(order.subject).put(order.word, buffer);
      case verb::get: return attachment(order.subject).get(order.word, buffer);
      case verb::atomic:
        return buffer.size() == 4 ? atomic(order, *reinterpret_cast<std::uint32_t*>(buffer.data()))
                                  : atomic(order, *reinterpret_cast<std::uint64_t*>(buffer.data()));
      case verb::flush: return endpoint(order.subject).flush();
      default: return endpoint(order.subject).close({.deadline = now() + patience});
    }
  }

  /// `value` holds the operand, and gets what is fetched.
  template <ucxx::atomic_word Word>
  ucxx::request atomic(const command& order, Word& value) {
    const ucxx::remote_region& remote = attachment(order.subject);
    const std::size_t at = order.word;
    const bool fetch = order.flag;
    Word expected = 0;
    std::memcpy(&expected, order.header.data(), order.header.size());
    switch (order.how) {
      case atomic_kind::add: return fetch ? remote.fetch_add(at, value, value) : remote.add(at, value);
      case atomic_kind::bit_and:
        return fetch ? remote.fetch_and(at, value, value) : remote.bit_and(at, value);
      case atomic_kind::bit_or: return fetch ? remote.fetch_or(at, value, value) : remote.bit_or(at, value);
      case atomic_kind::bit_xor:
        return fetch ? remote.fetch_xor(at, value, value) : remote.bit_xor(at, value);
      case atomic_kind::swap: return fetch ? remote.swap(at, value, value) : remote.swap(at, value);
      default:
        return fetch ? remote.compare_swap(at, expected, value, value)
                     : remote.compare_swap(at, expected, value);
    }
  }

  static answer outcome(operation& op) {
    if (!op.request.ended()) return {"pending"};
    std::error_code error;
    const ucxx::completion done = op.request.wait(error);
    const answer buffer = op.incoming ? op.buffer.content() : answer{};
    return {buffer.status == "ok" ? words_for(error) : buffer.status,
            op.reply,
            done.tag.value,
            done.size,
            op.header,
            buffer.data};
  }

  /// A receive from a lost peer fails at once.
  static answer health(const stack::endpoint& to) {
    constexpr ucxx::tag never_sent{UINT64_MAX};
    return {words_for(to.recv(never_sent, ucxx::mutable_bytes{}).error())};
  }

  answer add(const stack::endpoint& made) {
    endpoints_.push_back(made);
    return {.number = endpoints_.size() - 1};
  }

  answer listen(const command& order) {
    listener_.emplace(worker_.listen(order.data, 0));
    listener_->on_request([this, rejecting = order.flag](stack::connection_request& request) {
      if (rejecting) return request.reject();
      const std::uint64_t id = request.client_id().value_or(0);
      clients_.emplace_back(add(request.accept())).word = id;
    });
    return {.word = listener_->port()};
  }

  answer dial(const command& order) {
    const auto id = order.flag ? std::optional(client_id) : std::nullopt;
    return add(worker_.connect(order.data, static_cast<std::uint16_t>(order.subject),
                               {.client_id = id, .deadline = now() + patience}));
  }

  answer peek(const command& order) {
    const std::optional<ucxx::completion> found = worker_.peek({order.word, order.mask});
    return found ? answer{.size = found->size} : answer{"pending"};
  }

  answer expose(const command& order) {
    regions_.push_back({guarded(order.data)});
    exposure& added = regions_.back();
    added.region = worker_.expose(added.memory.inside());
    return {.number = regions_.size() - 1, .word = added.region.base(), .data = text_of(added.region.key())};
  }

  void keep(stack::active_message& message) {
    arrivals_.push_back({.number = operations_.size()});
    operations_.push_back({guarded(std::string(message.size(), unwritten)), true, text_of(message.header()),
                           add(message.reply()).number});
    operations_.back().request = message.receive(operations_.back().buffer.inside());
  }

  std::deque<operation> operations_;
  std::deque<exposure> regions_;
  std::deque<answer> clients_;
  std::deque<answer> arrivals_;
  std::vector<stack::endpoint> endpoints_;
  std::vector<ucxx::remote_region> attachments_;
  std::optional<stack::listener> listener_;
  stack worker_;  ///< Last, so that it ends its operations before their requests would wait for them.
};

}  // namespace interop
