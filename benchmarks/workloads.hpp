// The two-process workloads, written once over a thin wrapper of each library.
//
// usage, twice at once: PROGRAM MEETING_FILE 'KIND BYTES [touch] [allocated]'...
// The first process prints a line for each batch: the workload's index, the core distance and the time per
// operation, both in seconds. If the library counts its calls, each process also prints "counts", the index
// and its counts per operation.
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
            "a workload is 'KIND BYTES [touch] [allocated] [both]'");
    for (std::string word; in >> word;) {
      touch = touch || word == "touch";
      allocated = allocated || word == "allocated";
      both = both || word == "both";
      require(word == "touch" || word == "allocated" || word == "both",
              "a workload's flags are touch, allocated and both");
    }
  }

  [[nodiscard]] bool streams() const { return kind.ends_with("_bw"); }

  std::string kind;
  std::size_t size = 0;
  bool touch = false;  ///< Write each payload before sending it and read it after, as an application does.
  bool allocated = false;  ///< Take the buffers from the library.
  bool both = false;       ///< Both processes send at once.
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
        in_(buffers(own_in_)) {}

  void run(int index) {
    const std::function<void()> round = make_round();
    if (!round) return;
    const bool two_way = !wanted_.both && (wanted_.kind == "tag_lat" || wanted_.kind == "am_lat");
    const double operations = static_cast<double>(window_) * (two_way ? 2 : 1);
    const double start = now();
    std::vector<std::uint64_t> before;
    double all_operations = 0;
    for (std::uint64_t rounds = 1, samples = 0; rounds != 0; rounds = peers_.agree(rounds)) {
      if (samples == 0) {  // The warm-up, and with it the wire-up, is not counted.
        before = counts();
        all_operations = 0;
      }
      const double distance = peers_.core_distance();
      const double begin = now();
      for (std::uint64_t i = 0; i < rounds; ++i) round();
      const double took = now() - begin;
      peers_.barrier([&] { side_.progress(); });
      if (begin - start > warm_up && ++samples > 0 && peers_.first()) {
        std::printf("%d %g %g\n", index, distance, took / static_cast<double>(rounds) / operations);
      }
      all_operations += static_cast<double>(rounds) * operations;
      if (took < batch_time / 2) rounds *= 2;
      if (now() - start > warm_up + measuring_time && samples >= 3) rounds = 0;
    }
    if constexpr (counting_side<Side>) print_counts(index, before, all_operations);
    const bool received = two_way || peers_.first() == wanted_.kind.starts_with("get");
    if (received && !wanted_.kind.starts_with("atomic")) check(slot(in_, window_ - 1));
  }

 private:
  static constexpr double warm_up = 0.04;
  static constexpr double measuring_time = 0.1;
  static constexpr double batch_time = 0.004;
  static constexpr std::size_t page = 4096;

  static std::vector<std::uint64_t> counts() {
    if constexpr (counting_side<Side>) return Side::counts();
    return {};
  }

  static void print_counts(int index, const std::vector<std::uint64_t>& before, double operations) {
    std::printf("counts %d", index);
    for (std::size_t at = 0; const std::uint64_t total : counts())
      std::printf(" %g", static_cast<double>(total - before[at++]) / operations);
    std::printf("\n");
  }

  bytes buffers(std::vector<std::byte>& own) {
    const std::size_t size = stride_ * window_;
    if (wanted_.allocated) return side_.allocate(size);
    own.resize(size + page);
    return bytes(own).subspan(-reinterpret_cast<std::uintptr_t>(own.data()) % page, size);
  }

  [[nodiscard]] bytes slot(bytes all, std::size_t index) const {
    return all.subspan(index * stride_, wanted_.size);
  }

  void check(bytes payload) const {
    for (std::size_t at = 0; at < payload.size(); at += 64)
      require(payload[at] == std::byte{stamp_}, "wrong data");
  }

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
        return accesses(in_, [this](std::size_t i) { side_.put(i * stride_, slot(out_, i)); });
      if (family == "get")
        return accesses(out_, [this](std::size_t i) { side_.get(i * stride_, slot(in_, i)); });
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
  std::vector<std::byte> own_out_;
  std::vector<std::byte> own_in_;
  bytes out_;
  bytes in_;
  std::uint8_t stamp_ = 1;
  std::uint64_t word_ = 0;
};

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
  require(arguments.size() >= 3,
          "usage, twice at once: PROGRAM MEETING_FILE 'KIND BYTES [touch] [allocated]'...");
  ::alarm(static_cast<unsigned>(10 * arguments.size()));  // If the other process dies, this one spins.
  meeting peers(arguments[1]);
  Side side(peers);
  for (std::size_t index = 2; index < arguments.size(); ++index) {
    if (arguments[index] == std::string("counted")) {
      ::alarm(300);
      count_instructions(side, peers);
      continue;
    }
    const workload wanted(arguments[index]);
    trial<Side> current(side, peers, wanted);
    current.run(static_cast<int>(index - 2));
    side.release();
  }
  return EXIT_SUCCESS;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return EXIT_FAILURE;
}

}  // namespace bench
