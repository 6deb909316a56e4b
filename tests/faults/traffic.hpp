// Seeded rounds of every protocol, which two sides run in step until one of them is lost.
#pragma once

#include <memory>
#include <random>

#include "faults/harness.hpp"

namespace faults {

/// A message: so many bytes of the noise that every process has, from some offset.
struct excerpt {
  static constexpr std::size_t max_size = 3 * mib;
  static constexpr std::size_t max_offset = 4096;

  std::size_t offset = 0;
  std::size_t size = 0;

  static const bytes& noise() {
    static const bytes all = pattern(max_offset + max_size, 1);
    return all;
  }
  [[nodiscard]] std::span<const char> data() const { return std::span(noise()).subspan(offset, size); }
};

/// Sees that each operation ends once, with the right bytes or with peer_lost.
class ledger {
 public:
  /// When an operation first ended with peer_lost.
  std::optional<clock::time_point> loss;

  explicit ledger(stack& worker) : worker_(worker) {
    worker.on(ucxx::am_id{1}, [this](stack::active_message& message) {
      excerpt sent;
      std::memcpy(static_cast<void*>(&sent), message.header().data(), sizeof sent);
      fill(sent, [&](bytes& in) { return message.receive(in); });
    });
  }

  void track(ucxx::request started, std::function<bool()> is_right = [] { return true; }) {
    ++pending_;
    std::move(started).then([this, check = std::move(is_right)](std::error_code error, ucxx::completion) {
      expect(pending_-- > 0);
      if (!error) return expect(check());
      if (error != errc::peer_lost) throw std::system_error(error, "an operation ended with");
      if (!loss) loss = clock::now();
    });
  }

  /// `post` starts an operation that must bring `wanted` into the buffer.
  void fill(excerpt wanted, const std::function<ucxx::request(bytes&)>& post) {
    const auto in = std::make_shared<bytes>(wanted.size);
    track(post(*in), [=] { return std::memcmp(in->data(), wanted.data().data(), wanted.size) == 0; });
  }

  /// Returns whether the peer is still there.
  bool settle() {
    worker_.progress_until([&] { return pending_ == 0; });
    return !loss;
  }

 private:
  stack& worker_;
  int pending_ = 0;
};

/// Both sides have the same seed, so each posts the receive for what the other sends.
class traffic {
 public:
  traffic(stack& worker, ledger& book, const endpoint& peer, std::uint64_t seed)
      : worker_(worker), book_(book), peer_(peer), random_(seed) {}

  /// Calls `before_step` ahead of the first contact, and ahead of each later step.
  void run_until_lost(const std::function<void()>& before_step) {
    region_ = random_() % 2 == 0 ? worker_.allocate(region_size) : worker_.expose(exposed_);
    std::vector<std::byte> key(region_.key().size());
    before_step();
    book_.track(peer_.send(tag{0}, region_.key()));
    book_.track(peer_.recv(tag{0}, key));
    if (!book_.settle()) return;
    const ucxx::remote_region remote = peer_.attach(key);
    do {
      for (std::uint64_t steps = 1 + random_() % 3; steps != 0; --steps) {
        before_step();
        step();
      }
      if (random_() % 2 == 0) access(remote);
      // A send can end without the peer, but this cannot.
      book_.track(peer_.send(tag{1}, {}));
      book_.track(peer_.recv(tag{1}, {}));
    } while (book_.settle());
  }

 private:
  static constexpr std::size_t region_size = 256 * kib;

  /// Short, eager in one frame or in several, and rendezvous. The longest, which are split, take most time.
  excerpt choose(std::size_t largest = excerpt::max_size) {
    constexpr std::array bounds{std::size_t{40}, 8 * kib, 64 * kib, 400 * kib};
    const std::size_t bound =
        random_() % 12 == 0 ? largest : std::min(largest, bounds[random_() % bounds.size()]);
    return {random_() % excerpt::max_offset, 1 + random_() % bound};
  }

  void step() {
    const std::uint64_t kind = random_() % 6;
    const excerpt part = choose(kind < 4 ? excerpt::max_size : region_size);
    switch (kind) {
      case 0:
        book_.track(peer_.write(part.data()));
        return book_.fill(part, [&](bytes& in) { return peer_.read(in); });
      case 1: return book_.track(peer_.send(ucxx::am_id{1}, std::array{part.offset, part.size}, part.data()));
      case 2: book_.track(peer_.send(tag{2}, part.data())); break;
      case 3: book_.track(peer_.send_sync(tag{2}, part.data())); break;
      case 4:
        book_.track(peer_.send(tag{2}, ucxx::iov{std::vector{part.data().first(1), part.data().subspan(1)}}));
        break;
      default: {
        const auto source = std::make_shared<ucxx::region>(worker_.allocate(part.size));
        std::memcpy(source->data(), part.data().data(), part.size);
        book_.track(peer_.send(tag{2}, *source), [source] { return source->size() != 0; });
      }
    }
    book_.fill(part, [&](bytes& in) { return peer_.recv(tag{2}, in); });
  }

  void access(const ucxx::remote_region& remote) {
    const excerpt part = choose(region_size - sizeof old_);
    book_.track(remote.put(sizeof old_, part.data()));
    peer_.fence();
    book_.fill(part, [&](bytes& in) { return remote.get(sizeof old_, in); });
    book_.track(remote.fetch_add(0, 1, old_), [this] { return old_ == additions_++; });
    book_.track(peer_.flush());
  }

  stack& worker_;
  ledger& book_;
  const endpoint& peer_;
  std::mt19937_64 random_;
  bytes exposed_ = bytes(region_size);
  ucxx::region region_;
  std::uint64_t old_ = 0;
  std::uint64_t additions_ = 0;
};

}  // namespace faults
