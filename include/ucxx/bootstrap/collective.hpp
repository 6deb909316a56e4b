// One call of barrier, broadcast or allgather: rounds of messages on streams that the application never sees.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <system_error>
#include <vector>

#include <ucxx/base/array.hpp>
#include <ucxx/base/clock.hpp>
#include <ucxx/base/text.hpp>
#include <ucxx/base/vector.hpp>
#include <ucxx/endpoint.hpp>

namespace ucxx::impl {

/// An endpoint with the empty state that a vector needs of its elements.
template <transport... Transports>
struct listed_endpoint : basic_endpoint<Transports...> {
  listed_endpoint() noexcept : basic_endpoint<Transports...>(endpoint_ref()) {}
  listed_endpoint(const basic_endpoint<Transports...>& other) noexcept
      : basic_endpoint<Transports...>(other) {}

  void reserve_for_collectives() const noexcept { this->state().stream.is_for_collectives = true; }
};

/// Which broadcast a message belongs to. Ranks that name different roots leave messages unread, which a later
/// broadcast would else take for its own.
struct broadcast_stamp {
  /// Ranks of an earlier one neither send nor expect it.
  static constexpr std::uint8_t wire_version = 3;

  int root;
  std::uint32_t number;  ///< Among the job's broadcasts.
};

/// In round k a rank writes to the one 2^k ahead and reads from the one 2^k behind. Each message starts with
/// a `step`, so ranks that disagree about the call find out.
template <transport... Transports>
class collective {
 public:
  /// For each round, the endpoint to the rank ahead and that to the rank behind.
  using signals = vector<listed_endpoint<Transports...>>;

  collective(int rank, int size, const signals& streams, duration timeout) noexcept
      : rank_(rank), size_(size), streams_(streams), chosen_{.deadline = after(timeout)} {}
  collective(const collective&) = delete;
  collective& operator=(const collective&) = delete;
  /// Whatever exception ends a call, no rank may go on waiting for this one.
  ~collective() {
    for (std::size_t at = 0; !concluded_ && at < streams_.size(); at += 2) {
      streams_[at + 1].read(drain{}).detach();
      try {
        // The callback takes the stream's error, which the application's next flush would report again.
        streams_[at].close().then([](std::error_code, completion) {});
      } catch (const std::bad_alloc&) {
        continue;  // The request has waited for the close instead.
      }
    }
  }

  /// After log2(size) rounds each rank has heard of all.
  void barrier() {
    for (; distance() < size_; ++round_) {
      writing_ = to_ahead().write(array<std::byte, 1>{static_cast<std::byte>(kind_)}, chosen_);
      read_step();
      finish_write();
    }
    conclude();
  }

  /// Each round doubles the ranks that have the data.
  void broadcast(broadcast_stamp stamp, bool all_take_stamps, mutable_bytes data) {
    kind_ = step::broadcast;
    const int place = (rank_ - stamp.root + size_) % size_;
    for (; distance() < size_; ++round_) {
      if (place < distance() && place + distance() < size_) {
        std::vector<std::byte> head{static_cast<std::byte>(kind_)};
        if (all_take_stamps) append(head, stamp);
        append(head, std::uint64_t{data.size()});
        writing_ = to_ahead().write(std::move(head), chosen_);
        if (!finish_write()) continue;
        writing_ = to_ahead().write(data, chosen_);
        finish_write();
      } else if (place >= distance() && place < 2 * distance()) {
        read_step();
        if (all_take_stamps) read_stamp(stamp);
        if (const auto size = read_value<std::uint64_t>(); size != data.size()) {
          fail({errc::invalid_argument, rank_},
               text("the root sends %lu bytes, and rank %d expects %zu", size, rank_, data.size()));
        }
        read(data);
      }
    }
    conclude();
  }

  /// A rank has its own bytes and those of the 2^k - 1 behind it. It passes them on, and gets as many more.
  std::vector<std::vector<std::byte>> allgather(const_bytes mine) {
    kind_ = step::allgather;
    std::vector<std::vector<std::byte>> all(static_cast<std::size_t>(size_));
    const auto blob_behind = [&](int places) -> std::vector<std::byte>& {
      return all[static_cast<std::size_t>((rank_ - places + size_) % size_)];
    };
    blob_behind(0).assign(mine.begin(), mine.end());
    for (; distance() < size_; ++round_) {
      const int count = std::min(distance(), size_ - distance());
      std::vector<std::byte> message{static_cast<std::byte>(kind_)};
      for (int places = 0; places < count; ++places) {
        const std::vector<std::byte>& blob = blob_behind(places);
        append(message, std::uint64_t{blob.size()});
        message.insert(message.end(), blob.begin(), blob.end());
      }
      writing_ = to_ahead().write(std::move(message), chosen_);
      read_step();
      for (int places = 0; places < count; ++places) {
        std::vector<std::byte>& blob = blob_behind(distance() + places);
        blob.resize(read_value<std::uint64_t>());
        read(blob);
      }
      finish_write();
    }
    conclude();
    return all;
  }

 private:
  enum class step : std::uint8_t { barrier, broadcast, allgather, failure };

  /// It follows step::failure, so that every rank can name the first cause and not just its own neighbour.
  struct fault {
    errc code = success;
    int culprit = 0;
  };

  /// Takes the rest of a stream after a failure. Else the worker would warn that it was never received.
  struct drain {
    static std::size_t size() noexcept { return max_message_size; }
    static void unpack(std::size_t /*offset*/, const_bytes /*bytes*/) noexcept {}
  };

  static const char* name_of(step kind) noexcept {
    if (kind == step::barrier) return "barrier";
    return kind == step::broadcast ? "broadcast" : "allgather";
  }

  template <plain_value T>
  static void append(std::vector<std::byte>& message, const T& value) {
    for (const std::byte byte : wire::bytes_of(value)) message.push_back(byte);
  }

  [[nodiscard]] int distance() const noexcept { return 1 << round_; }
  [[nodiscard]] int behind() const noexcept { return (rank_ - distance() + size_) % size_; }
  [[nodiscard]] const basic_endpoint<Transports...>& to_ahead() const noexcept {
    return streams_[2 * round_];
  }
  [[nodiscard]] const basic_endpoint<Transports...>& from_behind() const noexcept {
    return streams_[2 * round_ + 1];
  }

  void read(mutable_bytes data) {
    std::error_code outcome;
    request reading = from_behind().read(data, chosen_);
    reading.wait(outcome);
    if (outcome) blame(fault_of(outcome, behind()), request_access::cause_of(reading));
  }

  template <plain_value T>
  T read_value() {
    T value{};
    read({reinterpret_cast<std::byte*>(&value), sizeof value});
    return value;
  }

  void read_step() {
    const auto theirs = read_value<step>();
    if (theirs == kind_) return;
    if (theirs != step::failure)
      fail({errc::invalid_argument, behind()}, text("rank %d called %s instead", behind(), name_of(theirs)));
    const auto code = read_value<errc>();
    blame({code, read_value<int>()});
  }

  void read_stamp(broadcast_stamp ours) {
    const auto theirs = read_value<broadcast_stamp>();
    const fault mismatch{errc::invalid_argument, behind()};
    if (theirs.number != ours.number) {
      fail(mismatch, text("the roots have differed, so rank %d has sent its broadcast %u in place of %u",
                          behind(), theirs.number, ours.number));
    }
    if (theirs.root != ours.root) {
      fail(mismatch, text("rank %d names the root %d, and rank %d the root %d", behind(), theirs.root, rank_,
                          ours.root));
    }
  }

  /// A failure is kept for the end: the rank ahead may have left because of another, which a read will tell.
  bool finish_write() {
    std::error_code outcome;
    writing_.wait(outcome);
    if (!outcome) return true;
    if (unwritten_.code == success) {
      unwritten_ = fault_of(outcome, (rank_ + distance()) % size_);
      why_unwritten_ = request_access::cause_of(writing_);
    }
    writing_ = {};  // In a callback it may not have ended, and it may borrow the caller's data.
    torn_rounds_ |= 1U << round_;
    return false;
  }

  void conclude() {
    if (unwritten_.code != success) blame(unwritten_, why_unwritten_);
    concluded_ = true;
  }

  [[nodiscard]] fault fault_of(const std::error_code& outcome, int neighbour) const noexcept {
    const auto code = static_cast<errc>(outcome.value());
    if (code == errc::out_of_resources || code == errc::wait_in_callback) return {code, rank_};
    return {code == errc::end_of_stream ? errc::peer_lost : code, neighbour};
  }

  [[noreturn, gnu::cold]] void blame(fault cause, const std::string& why = {}) {
    fail(cause, cause.code == errc::timed_out
                    ? text("rank %d, or one that it waits for, did not arrive", cause.culprit)
                    : text("it failed at rank %d%s%s", cause.culprit, why.empty() ? "" : ": ", why.c_str()));
  }

  /// Tells the ranks that read from this one why.
  [[noreturn, gnu::cold]] void fail(fault cause, const std::string& why) {
    std::move(writing_).detach();
    array<std::byte, 2 + sizeof(int)> notice{static_cast<std::byte>(step::failure),
                                             static_cast<std::byte>(cause.code)};
    copy_bytes(&notice[2], wire::bytes_of(cause.culprit).data(), sizeof(int));
    for (std::size_t round = 0; 2 * round < streams_.size(); ++round) {
      // After half a message, the reader would take the notice for data.
      if ((torn_rounds_ >> round & 1) == 0) streams_[2 * round].write(decltype(notice)(notice)).detach();
    }
    raise(cause.code, text("%s: %s", name_of(kind_), why.c_str()));
  }

  step kind_ = step::barrier;
  int rank_;
  int size_;
  const signals& streams_;
  options chosen_;
  std::size_t round_ = 0;
  request writing_;
  fault unwritten_;
  std::string why_unwritten_;
  std::uint32_t torn_rounds_ = 0;  ///< A bit for each round whose write failed.
  bool concluded_ = false;
};

}  // namespace ucxx::impl
