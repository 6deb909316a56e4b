// The operations of one test, as one side performs them.
#pragma once

#include <sched.h>

#include <atomic>
#include <cstring>
#include <optional>
#include <vector>

#include "buffers.hpp"
#include "session.hpp"

namespace ucxx::perf {

class traffic {
 public:
  /// Both sides make theirs at once. `vet` may throw to turn the plan down. Throws `refusal`.
  traffic(session& with, const plan& wanted, const std::function<void()>& vet)
      : session_(with),
        worker_(with.worker()),
        peer_(with.peer()),
        shape_(wanted.shape),
        test_(shape_.test()) {
    const std::string key = together(with.exchange, [&] {
      vet();
      return prepare(wanted);
    });
    peer_maps_us_ = together(with.exchange, [&] { return attach(key); }) == "mapped";
  }
  traffic(const traffic&) = delete;
  traffic& operator=(const traffic&) = delete;
  ~traffic() = default;

  /// One turn of a ping-pong.
  void answer() {
    take();
    give();
  }

  void give() {
    post(1);
    finish();
  }

  void take() {
    expect(1);
    finish();
  }

  /// Returns once `count` operations have arrived.
  void give_window(std::size_t count) {
    post(count);
    if (test_.is_one_sided()) return;
    finish();
    peer_.recv(receipt, mutable_bytes()).wait();
  }

  void take_window(std::size_t count) {
    expect(count);
    finish();
    peer_.send(receipt, const_bytes()).wait();
  }

  /// Both halves, for a loopback.
  void give_and_take(std::size_t count) {
    post(count);
    if (!test_.is_one_sided() || test_.pattern == pattern::ping_pong) expect(count);
    finish();
  }

  /// Throws unless the data here is what `total` operations leave.
  void verify(std::uint64_t total) const {
    if (!is_target_) return;
    // The last byte of a put's ping-pong counts the turns.
    const std::size_t fixed =
        shape_.size - (test_.operation == operation::put && test_.pattern == pattern::ping_pong ? 1 : 0);
    const bool right =
        test_.is_atomic() ? std::memcmp(in_.data(0), &total, shape_.size) == 0 : in_.is_filled(fixed);
    if (!right) throw std::runtime_error("the data that arrived is not the data that was sent");
  }

 private:
  static constexpr tag label{1};
  static constexpr tag receipt{2};
  static constexpr am_id handler{1};

  /// Returns the key of the memory that the other side accesses, if there is any.
  std::string prepare(const plan& wanted) {
    const bool getting = test_.operation == operation::get;
    const bool two_way = test_.pattern == pattern::ping_pong || session_.role == role::both;
    const bool is_source = two_way || (session_.role == role::leader) != getting;
    is_target_ = two_way || !is_source;

    // What the other side accesses is contiguous, whatever the layout of the initiator's own buffer.
    const auto make = [&](storage kind, bool accessed) {
      kind.scattered = kind.scattered && !accessed;
      return buffers(worker_, wanted, kind, shape_.allocated || (accessed && !shape_.exposed));
    };
    if (is_source) out_ = make(shape_.source, getting);
    if (is_target_) in_ = make(shape_.target, test_.is_one_sided() && !getting);
    if (is_source) out_.fill();
    if (shape_.echo && session_.role != role::both) source_ = &in_;
    if (source_ == &in_ && session_.role == role::leader) in_.fill();

    header_.resize(shape_.header_size);
    pending_.reserve(2 * shape_.window);
    if (test_.operation == operation::active)
      worker_.on(handler, [this](stack::active_message& message) { accept(message); });
    if (!test_.is_one_sided() || !(getting ? is_source : is_target_)) return {};
    return to_text((getting ? out_ : in_).share(worker_));
  }

  std::string attach(const std::string& key) {
    if (key.empty()) return {};
    if (remote_.emplace(peer_.attach(to_bytes(key))).is_mapped()) return "mapped";
    if (shape_.passive_target && !tools::lane_of(worker_, peer_).route.link.can_offload)
      throw std::runtime_error(
          "-o needs mapped memory or an RDMA adapter: here the target must make progress");
    return {};
  }

  /// Messages are left pending for `finish`.
  void post(std::size_t count) {
    const auto send = [&](auto start) {
      source_->for_each(0, count, [&](auto&& data, std::size_t) { pending_.push_back(start(data)); });
    };
    switch (test_.operation) {
      case operation::tag: return send([&](auto& data) { return peer_.send(label, data); });
      case operation::tag_sync: return send([&](auto& data) { return peer_.send_sync(label, data); });
      case operation::active: return send([&](auto& data) { return peer_.send(handler, header_, data); });
      case operation::stream: return send([&](auto& data) { return peer_.write(data); });
      case operation::put: return put(count);
      case operation::get: return get(count);
      default: return shape_.size == 4 ? update(count, old_narrow_) : update(count, old_wide_);
    }
  }

  void put(std::size_t count) {
    const std::size_t stride = buffers::stride_for(shape_.size);
    if (test_.pattern == pattern::ping_pong) out_.last_byte() = static_cast<std::byte>(++posted_);
    out_.for_each(0, count,
                  [&](auto&& data, std::size_t index) { remote_->put(index * stride, data).detach(); });
    if (test_.pattern != pattern::ping_pong) peer_.flush().wait();
  }

  void get(std::size_t count) {
    const std::size_t stride = buffers::stride_for(shape_.size);
    in_.for_each(0, count,
                 [&](auto&& buffer, std::size_t index) { remote_->get(index * stride, buffer).detach(); });
    peer_.flush().wait();
  }

  /// Every kind leaves the number of operations so far in the word.
  template <atomic_word Word>
  void update(std::size_t count, Word& old) {
    const auto repeat = [&](auto start) {
      for (std::size_t i = 1; i < count; ++i) start(static_cast<Word>(++posted_)).detach();
      start(static_cast<Word>(++posted_)).wait();
    };
    switch (test_.operation) {
      case operation::add: repeat([&](Word) { return remote_->add(0, Word{1}); }); break;
      case operation::fetch_add: repeat([&](Word) { return remote_->fetch_add(0, 1, old); }); break;
      case operation::swap: repeat([&](Word next) { return remote_->swap(0, next, old); }); break;
      default: repeat([&](Word next) { return remote_->compare_swap(0, next - 1, next, old); }); break;
    }
    const bool has_arrived = count == 1 && test_.operation != operation::add;
    if (!has_arrived && test_.pattern != pattern::ping_pong) peer_.flush().wait();
  }

  void expect(std::size_t count) {
    switch (test_.operation) {
      case operation::tag:
      case operation::tag_sync: {
        const tag_match wanted = shape_.any_tag ? any_tag : tag_match(label);
        return in_.for_each(0, count, [&](auto&& buffer, std::size_t) {
          if (shape_.unexpected) [[unlikely]]
            await_message();
          pending_.push_back(peer_.recv(wanted, buffer));
        });
      }
      case operation::stream:
        return in_.for_each(0, count,
                            [&](auto&& buffer, std::size_t) { pending_.push_back(peer_.read(buffer)); });
      case operation::active:
        expected_ += count;
        return session_.await([&] { return arrived_ >= expected_; });
      default: return await_turn(test_.is_atomic() ? *in_.data(0) : in_.last_byte());
    }
  }

  void finish() {
    // The handler has a list of its own, as it may run inside the wait.
    for (request& each : fetching_) pending_.push_back(std::move(each));
    fetching_.clear();
    wait_all(pending_);
    pending_.clear();
  }

  void accept(const stack::active_message& message) {
    if (message.size() != shape_.size) throw std::runtime_error("an active message has the wrong size");
    if (message.has_data() && in_.is_plain()) {
      impl::copy_bytes(in_.data(next_buffer_), message.data().data(), message.size());
    } else {
      in_.for_each(next_buffer_, 1,
                   [&](auto&& buffer, std::size_t) { fetching_.push_back(message.receive(buffer)); });
    }
    ++arrived_;
    if (++next_buffer_ == shape_.window) next_buffer_ = 0;
  }

  [[gnu::noinline]] void await_message() {
    session_.await([&] { return worker_.peek(label).has_value(); });
  }

  /// A store into mapped memory wakes nobody, so this cannot be one of the worker's own waits.
  void await_turn(std::byte& counter) {
    constexpr unsigned spins_before_yield = 4096;
    const auto turn = static_cast<std::byte>(++expected_);
    // Relaxed: no other data is read on the strength of it.
    for (unsigned spins = 1; std::atomic_ref(counter).load(std::memory_order_relaxed) != turn; ++spins) {
      const bool long_wait = spins % (peer_maps_us_ ? spins_before_yield : spins_before_yield / 16) == 0;
      if (!peer_maps_us_ || !remote_->is_mapped() || long_wait) worker_.progress();
      if (!long_wait) continue;
      session_.check_peer();
      ::sched_yield();
    }
  }

  session& session_;
  stack& worker_;
  const stack::endpoint peer_;
  const shape shape_;
  const test test_;
  bool is_target_ = false;
  bool peer_maps_us_ = false;

  buffers out_;
  buffers in_;
  const buffers* source_ = &out_;
  std::vector<std::byte> header_;
  std::uint32_t old_narrow_ = 0;
  std::uint64_t old_wide_ = 0;
  std::optional<remote_region> remote_;

  std::uint64_t posted_ = 0;
  std::uint64_t expected_ = 0;
  std::uint64_t arrived_ = 0;
  std::size_t next_buffer_ = 0;
  std::vector<request> pending_;
  std::vector<request> fetching_;
};

}  // namespace ucxx::perf
