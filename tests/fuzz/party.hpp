// A worker whose application does what the fuzzer says, so that a peer's bytes meet operations in every
// state.
#pragma once

#include <list>
#include <optional>

#include <ucxx/layouts.hpp>
#include <ucxx/transport/tcp.hpp>
#include <ucxx/worker.hpp>

#include "fuzz/input.hpp"
#include "fuzz/tapped.hpp"

namespace fuzz {

using worker = ucxx::worker<tapped, ucxx::tcp>;

/// Takes three choices. Nothing may wait: the same thread has to drive the peer.
inline ucxx::config choose_config(input& in, const char* transport) {
  using scheme = ucxx::rendezvous_scheme;
  return {.transports = transport,
          .net_devices = "lo",
          .rendezvous_threshold =
              in.one_of<ucxx::threshold>({ucxx::threshold::infinite, 100, ucxx::threshold::automatic}),
          .rendezvous_scheme = in.one_of(
              {scheme::automatic, scheme::messages, scheme::get, scheme::put, scheme::split, scheme::mapped}),
          .unexpected_limit = in.one_of<std::size_t>({std::size_t{1} << 20, 1000}),
          .linger = std::chrono::nanoseconds(0),
          .read_environment = false,
          .tcp_segment_size = 16384};
}

enum class action : std::uint8_t {
  send,
  send_sync,
  send_active,
  send_active_for_reply,
  write,
  receive,
  receive_from_anyone,
  receive_probed,
  receive_active,
  read,
  read_some,
  put,
  put_signal,
  get,
  add,
  compare_swap,
  fence,
  flush,
  close,
  cancel,
  withdraw_region,
  count,
};

enum class memory : std::uint8_t { plain, strided, allocated };

class party {
 public:
  static constexpr std::array<std::size_t, 6> sizes{8, 0, 300, 1600, 12000, 20000};

  explicit party(const ucxx::config& chosen) : self(chosen) {
    self.on(handler, [this](worker::active_message& message) {
      touch(message.header());
      if (message.has_data()) touch(message.data());
      kept_.push_back(message.keep());
    });
  }

  void link(worker::endpoint to_peer) { peer_ = std::move(to_peer); }
  void attach(ucxx::const_bytes key) { remote_.emplace(peer_->attach(key)); }

  [[nodiscard]] ucxx::const_bytes key(memory kind) {
    return kind == memory::allocated ? block().key() : exposed_.key();
  }

  /// Takes three choices: the action, the size and the kind of memory.
  void act(input& in) {
    const auto what = static_cast<action>(in.number() % static_cast<unsigned>(action::count));
    const std::size_t size = sizes[in.number() % sizes.size()];
    const memory kind = in.one_of({memory::plain, memory::strided, memory::allocated});
    if (!peer_ || steer(what)) return;
    posted& added = posted_.emplace_back();
    added.tied = what != action::receive_from_anyone;
    added.buffer.resize(kind == memory::strided ? 2 * size : size);
    if (kind == memory::strided) {
      added.request = start(what, ucxx::strided{added.buffer.data(), size / 4, 8, 4}, added.fetched);
    } else {
      const ucxx::mutable_bytes data = kind == memory::plain ? added.buffer : block().bytes().first(size);
      added.request = start(what, data, added.fetched);
    }
  }

  /// Frees the buffers of what has ended, so that the sanitizer sees any later use of them.
  void progress() {
    ucxx::impl::worker_access::engine_of(self).service_soon();  // Or the clock would decide.
    self.progress();
    posted_.remove_if([](const posted& each) { return each.request.ended(); });
  }

  /// Whether an operation still depends on the peer.
  [[nodiscard]] bool waits() const { return std::ranges::any_of(posted_, &posted::tied); }

  worker self;

 private:
  static constexpr ucxx::tag label{7};
  static constexpr ucxx::am_id handler{3};

  struct posted {
    bytes buffer;
    std::uint64_t fetched = 0;
    bool tied = true;
    ucxx::request request;
  };

  ucxx::region& block() {
    if (block_.size() == 0) block_ = self.allocate(sizes.back());
    return block_;
  }

  /// Carries out the action if it is one that has no request.
  bool steer(action what) {
    switch (what) {
      case action::fence: peer_->fence(); return true;
      case action::cancel:
        if (!posted_.empty()) posted_.back().request.cancel();
        return true;
      case action::withdraw_region:
        exposed_ = {};
        exposed_memory_ = bytes();
        return true;
      default: return false;
    }
  }

  template <class Data>
  ucxx::request start(action what, Data data, std::uint64_t& fetched) {
    switch (what) {
      case action::send: return peer_->send(label, data);
      case action::send_sync: return peer_->send_sync(label, data);
      case action::send_active: return peer_->send(handler, sizes, data);
      case action::send_active_for_reply: return peer_->send(handler, sizes, data, {.reply = true});
      case action::write: return peer_->write(data);
      case action::receive: return peer_->recv(label, data);
      case action::receive_from_anyone: return self.recv(ucxx::tag_match{0, 0}, data);
      case action::receive_probed: {
        std::optional<ucxx::message> found = self.probe(label);
        return found ? self.recv(*found, data) : ucxx::request();
      }
      case action::receive_active: {
        ucxx::request receive = kept_.empty() ? ucxx::request() : kept_.front().receive(data);
        if (!kept_.empty()) kept_.pop_front();
        return receive;
      }
      case action::read: return peer_->read(data);
      case action::read_some: return peer_->read_some(data);
      case action::flush: return peer_->flush();
      case action::close: return peer_->close({.deadline = ucxx::impl::after(std::chrono::hours(1))});
      default: return remote_ ? access(what, data, fetched) : ucxx::request();
    }
  }

  template <class Data>
  ucxx::request access(action what, Data data, std::uint64_t& fetched) {
    // The end is where a wrong size would show.
    const std::size_t last = (remote_->size() - 1) / 8 * 8;
    const std::size_t offset = remote_->size() - data.size();
    switch (what) {
      case action::put: return remote_->put(offset, data);
      case action::put_signal: return remote_->put_signal(offset, data, {.offset = last});
      case action::get: return remote_->get(offset, data);
      case action::add: return remote_->add(last, std::uint32_t{1});
      default: return remote_->compare_swap(last, 0, 1, fetched);
    }
  }

  bytes exposed_memory_ = bytes(sizes.back());
  ucxx::region exposed_ = self.expose(exposed_memory_);
  ucxx::region block_;
  std::optional<worker::endpoint> peer_;
  std::optional<ucxx::remote_region> remote_;
  std::list<worker::active_message> kept_;
  std::list<posted> posted_;
};

}  // namespace fuzz
