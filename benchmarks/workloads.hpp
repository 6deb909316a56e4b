// The two-process workloads, written once over a thin wrapper of each library.
//
// usage, twice at once: PROGRAM FOLDER 'KIND BYTES [touch] [allocated] [both] [cold]'...
// turns.py makes the folder, with an empty file `meeting` and a FIFO `orders`. For each workload, it orders
// each process to set it up (s), to time a batch (t) several times, and to end it (e). They answer "done".
// Before that the first prints "batch", the core distance and the time per operation, both in seconds. If the
// library counts its calls, each process ends a workload with "counts" and its counts per operation.
#pragma once

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <sstream>
#include <string>

#include "meeting.hpp"

namespace bench {

using bytes = std::span<std::byte>;

template <class Side>
concept tagged_side = requires(Side& side, bytes buffer, std::size_t size) {
  { side.allocate(size) } -> std::same_as<bytes>;
  side.send(buffer);
  side.recv(buffer);
  side.wait_all();
  side.progress();
  side.release();  // What it has allocated and shared.
};

template <class Side>
concept full_side = tagged_side<Side> && requires(Side& side, bytes buffer, std::uint64_t& old) {
  side.am_send(buffer);
  side.am_expect(buffer);  // The next active message's data goes there, and `wait_all` waits for it.
  side.share(buffer);      // Both call it. Accesses then go to the other's buffer.
  side.put(std::size_t{}, buffer);
  side.get(std::size_t{}, buffer);
  side.add();
  side.fetch_add(old);
  side.compare_swap(old);
  side.flush();
};

template <class Side>
concept counting_side = requires {
  { Side::counts() } -> std::same_as<std::vector<std::uint64_t>>;
};

struct workload {
  explicit workload(const char* words) {
    std::istringstream in(words);
    require(static_cast<bool>(in >> kind >> size) && size > 0,
            "a workload is 'KIND BYTES [touch] [allocated] [both] [cold]'");
    for (std::string word; in >> word;) {
      touch = touch || word == "touch";
      allocated = allocated || word == "allocated";
      both = both || word == "both";
      cold = cold || word == "cold";
      require(word == "touch" || word == "allocated" || word == "both" || word == "cold",
              "a workload's flags are touch, allocated, both and cold");
    }
    require(!both || kind.starts_with("tag_"), "only tagged messages go both ways");
  }

  [[nodiscard]] bool streams() const { return kind.ends_with("_bw"); }

  std::string kind;
  std::size_t size = 0;
  bool touch = false;  ///< Write each payload before sending it and read it after, as an application does.
  bool allocated = false;  ///< Take the buffers from the library.
  bool both = false;       ///< Both processes send at once.
  bool cold = false;       ///< Each round takes the next buffers of a pool that overflows the caches.
};

template <tagged_side Side>
class trial {
 public:
  trial(Side& side, meeting& peers, const workload& wanted)
      : side_(side),
        peers_(peers),
        wanted_(wanted),
        window_(wanted.streams() ? std::clamp<std::size_t>((std::size_t{16} << 20) / wanted.size, 2, 64) : 1),
        stride_((wanted.size + 63) / 64 * 64),
        out_(buffers(own_out_)),
        in_(buffers(own_in_)),
        round_(make_round()) {
    if (!round_) return;
    // The wire-up, page faults and registrations are not timed or counted.
    run_batch();
    for (const double start = now(); peers_.agree(now() - start < warm_up) != 0;) run_batch();
    counts_before_ = counts();
    rounds_done_ = 0;
  }

  void take_turn() {
    if (!round_) return;
    run_batch();  // Another library has had the caches.
    const double distance = peers_.core_distance();
    const double time = run_batch() / static_cast<double>(operations_per_round());
    if (peers_.first()) std::printf("batch %g %g\n", distance, time);
  }

  void end() const {
    if (!round_) return;
    if constexpr (counting_side<Side>) print_counts();
    const bool received = ping_pongs() || wanted_.both || peers_.first() == wanted_.kind.starts_with("get");
    if (received && !wanted_.kind.starts_with("atomic")) check(slot(in_, window_ - 1));
  }

 private:
  static constexpr double warm_up = 0.02;
  static constexpr double batch_time = 0.003;
  static constexpr std::size_t page = 4096;
  static constexpr std::size_t cold_pool = std::size_t{64} << 20;

  [[nodiscard]] bool ping_pongs() const {
    return !wanted_.both && (wanted_.kind == "tag_lat" || wanted_.kind == "am_lat");
  }
  [[nodiscard]] std::uint64_t operations_per_round() const { return window_ * (ping_pongs() ? 2 : 1); }

  /// Returns the seconds per round.
  double run_batch() {
    const std::uint64_t rounds = rounds_;
    const double begin = now();
    for (std::uint64_t i = 0; i < rounds; ++i) round_();
    const double took = now() - begin;
    peers_.barrier([&] { side_.progress(); });
    rounds_done_ += rounds;
    const double fitting = batch_time / took * static_cast<double>(rounds);
    rounds_ = peers_.agree(std::clamp(static_cast<std::uint64_t>(fitting), (rounds + 1) / 2, 4 * rounds));
    return took / static_cast<double>(rounds);
  }

  static std::vector<std::uint64_t> counts() {
    if constexpr (counting_side<Side>) return Side::counts();
    return {};
  }

  void print_counts() const {
    const auto operations = static_cast<double>(rounds_done_ * operations_per_round());
    std::printf("counts");
    for (std::size_t at = 0; const std::uint64_t total : counts())
      std::printf(" %g", static_cast<double>(total - counts_before_[at++]) / operations);
    std::printf("\n");
  }

  bytes buffers(std::vector<std::byte>& own) {
    const std::size_t round = stride_ * window_;
    const std::size_t size = wanted_.cold ? (cold_pool / round + 1) * round : round;
    if (wanted_.allocated) return side_.allocate(size).first(size);
    own.resize(size + page);
    return bytes(own).subspan(-reinterpret_cast<std::uintptr_t>(own.data()) % page, size);
  }

  void begin_round() {
    start_ = next_start_;
    next_start_ = offset(window_) == in_.size() ? 0 : offset(window_);
  }

  [[nodiscard]] std::size_t offset(std::size_t index) const { return start_ + index * stride_; }

  [[nodiscard]] bytes slot(bytes all, std::size_t index) const {
    return all.subspan(offset(index), wanted_.size);
  }

  void check(bytes payload) const { require(is_stamped(payload, std::byte{stamp_}), "wrong data"); }

  /// Each message in flight has a buffer of its own. A stream's receiver answers each window with one word.
  template <std::invocable<bytes> Send, std::invocable<bytes> Receive>
  std::function<void()> messages(Send send, Receive receive) {
    const auto give = [=, this] {
      for (std::size_t i = 0; i < window_; ++i) {
        if (wanted_.touch) std::memset(slot(out_, i).data(), stamp_, wanted_.size);
        send(slot(out_, i));
      }
      side_.wait_all();
    };
    const auto take = [=, this] {
      for (std::size_t i = 0; i < window_; ++i) receive(slot(in_, i));
      wanted_.both ? give() : side_.wait_all();
      for (std::size_t i = 0; wanted_.touch && i < window_; ++i) check(slot(in_, i));
    };
    return [=, this] {
      begin_round();
      if (wanted_.touch) ++stamp_;
      if (wanted_.both) return take();
      peers_.first() ? give() : take();
      if (!wanted_.streams()) return peers_.first() ? take() : give();
      const bytes word = std::as_writable_bytes(std::span(&word_, 1));
      peers_.first() ? side_.recv(word) : side_.send(word);
      side_.wait_all();
    };
  }

  /// The first process accesses the second's memory, while that one makes progress in the barrier.
  template <std::invocable<std::size_t> Access>
  std::function<void()> accesses(bytes shared, Access access) {
    side_.share(shared);
    if (!peers_.first()) return [] {};
    return [=, this] {
      begin_round();
      for (std::size_t i = 0; i < window_; ++i) access(i);
      side_.flush();
    };
  }

  /// Empty if this library's wrapper lacks the operation.
  std::function<void()> make_round() {
    std::ranges::fill(out_, std::byte{stamp_});
    const std::string family = wanted_.kind.substr(0, wanted_.kind.rfind('_'));
    if (family == "tag")
      return messages([this](bytes b) { side_.send(b); }, [this](bytes b) { side_.recv(b); });
    if constexpr (full_side<Side>) {
      if (family == "am") {
        return messages([this](bytes b) { side_.am_send(b); }, [this](bytes b) { side_.am_expect(b); });
      }
      if (family == "put")
        return accesses(in_, [this](std::size_t i) { side_.put(offset(i), slot(out_, i)); });
      if (family == "get")
        return accesses(out_, [this](std::size_t i) { side_.get(offset(i), slot(in_, i)); });
      if (family == "atomic_add") return accesses(in_, [this](std::size_t) { side_.add(); });
      if (family == "atomic_fetch") return accesses(in_, [this](std::size_t) { side_.fetch_add(word_); });
      require(family == "atomic_cswap", "there is no such kind of workload");
      return accesses(in_, [this](std::size_t) { side_.compare_swap(word_); });
    }
    return {};
  }

  Side& side_;
  meeting& peers_;
  const workload& wanted_;
  std::size_t window_;
  std::size_t stride_;
  std::size_t start_ = 0;  ///< Of this round's buffers.
  std::size_t next_start_ = 0;
  std::vector<std::byte> own_out_;
  std::vector<std::byte> own_in_;
  bytes out_;
  bytes in_;
  std::uint8_t stamp_ = 1;
  std::uint64_t word_ = 0;
  std::function<void()> round_;
  std::uint64_t rounds_ = 1;  ///< In the next batch.
  std::uint64_t rounds_done_ = 0;
  std::vector<std::uint64_t> counts_before_;
};

template <tagged_side Side>
void follow_orders(Side& side, meeting& peers, const workload& wanted) {
  require(peers.next_order() == 's', "a workload must be set up first");
  trial<Side> current(side, peers, wanted);
  for (meeting::answer(); peers.next_order() == 't'; meeting::answer()) current.take_turn();
  current.end();
  side.release();
  meeting::answer();
}

/// instructions.py has callgrind count what runs inside this.
template <std::invocable Part>
[[gnu::noinline]] void counted_part(Part part) {
  part();
}

/// Moves 16,000 counted messages of 8 bytes. No counted part waits for the other process, so none has idle
/// polls.
template <tagged_side Side>
void count_instructions(Side& side, meeting& peers) {
  std::array<std::uint64_t, 16> words{};  // Few enough for any library's ring.
  const bytes all = std::as_writable_bytes(std::span(words));
  for (int round = -100; round < 1000; ++round) {
    const auto turn = [&](bool mine, auto part) {
      if (mine) round < 0 ? part() : counted_part(part);
      peers.barrier([&] { round < 0 ? side.progress() : static_cast<void>(::sched_yield()); });
    };
    turn(!peers.first(), [&] {
      for (std::size_t at = 0; at < all.size(); at += 8) side.recv(all.subspan(at, 8));
    });
    turn(peers.first(), [&] {
      for (std::size_t at = 0; at < all.size(); at += 8) side.send(all.subspan(at, 8));
      side.wait_all();
    });
    turn(!peers.first(), [&] { side.wait_all(); });
  }
  std::printf("%s %d\n", peers.first() ? "send" : "receive", ::getpid());
}

template <tagged_side Side>
int run_all(std::span<char*> arguments) try {
  require(arguments.size() >= 3, "usage, twice at once: PROGRAM FOLDER WORKLOAD...");
  meeting peers(arguments[1]);
  Side side(peers);
  for (const char* words : arguments.subspan(2)) {
    if (words == std::string("counted")) {
      ::alarm(300);
      count_instructions(side, peers);
    } else {
      follow_orders(side, peers, workload(words));
    }
  }
  return EXIT_SUCCESS;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return EXIT_FAILURE;
}

}  // namespace bench
