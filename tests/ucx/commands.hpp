// The commands that both libraries obey, so that a scenario is written once, and their way over a socket.
#pragma once

#include <poll.h>
#include <sys/socket.h>

#include <concepts>
#include <cstdint>
#include <deque>
#include <stdexcept>
#include <string>
#include <tuple>

namespace interop {

/// None waits for the peer, except ucxx's `dial`. Endpoints, regions and operations are numbered from 0.
enum class verb : std::uint8_t {
  // These are answered at once.
  address,   ///< Gives `data`.
  connect,   ///< To the address in `data`. Gives the endpoint.
  listen,    ///< On the host in `data`, rejecting everyone if `flag` is set. Gives the port in `word`.
  dial,      ///< The host in `data`, at the port `subject`, with `client_id` if `flag` is set.
  accepted,  ///< Gives the next client's endpoint, and its id in `word`.
  health,    ///< Of the endpoint `subject`.
  peek,      ///< For the tag `word`. Gives the size.
  arrival,   ///< Gives the operation that receives the next active message.
  expose,    ///< A copy of `data`. Gives the region, its key in `data` and its base in `word`.
  contents,  ///< Of the region `subject`.
  attach,    ///< The key in `data`, with base `word` and `size` bytes, on the endpoint `subject`.
  outcome,   ///< Of the operation `subject`.

  // These give an operation, on the endpoint `subject` unless they say otherwise.
  send,     ///< `data` with the tag `word`; synchronously if `flag` is set.
  receive,  ///< `size` bytes from anyone, with the tag `word` under `mask`.
  write,
  read,
  call,    ///< The handler `word`, with `header` and `data`; `flag` asks for a reply endpoint.
  put,     ///< `data` at the offset `word` of the attached region `subject`.
  get,     ///< `size` bytes from there.
  atomic,  ///< `how`, there, with the operand in `data` and the expected value in `header`; `flag` fetches.
  flush,
  close,  ///< By force if `flag` is set, which only stock UCX can do.
};

enum class atomic_kind : std::uint8_t { add, bit_and, bit_or, bit_xor, swap, compare_swap };

inline constexpr std::uint64_t client_id = 0xc11e'0000'0000'0007;

inline constexpr std::uint16_t keeping_handler = 5;
inline constexpr std::uint16_t dropping_handler = 6;

/// What a buffer holds before a receive.
inline constexpr char unwritten = '#';

struct command {
  verb what = verb::address;
  std::size_t subject = 0;
  std::uint64_t word = 0;
  std::uint64_t mask = UINT64_MAX;
  std::size_t size = 0;
  bool flag = false;
  bool scattered = false;  ///< Stock UCX is to keep the data in separate pieces.
  atomic_kind how = atomic_kind::add;
  std::string header{};
  std::string data{};

  auto fields() { return std::tie(what, subject, word, mask, size, flag, scattered, how, header, data); }
};

struct answer {
  /// "ok", "pending", "truncated", "rejected", "lost", "ended", or the library's own words.
  std::string status = "ok";
  std::size_t number = 0;  ///< Of what the command made; for an active message, of its reply endpoint.
  std::uint64_t word = 0;  ///< For a receive, the sender's tag.
  std::size_t size = 0;
  std::string header{};
  std::string data{};

  auto fields() { return std::tie(status, number, word, size, header, data); }
};

inline answer next_of(std::deque<answer>& queue) {
  if (queue.empty()) return {"pending"};
  answer first = queue.front();
  queue.pop_front();
  return first;
}

class hung_up : public std::runtime_error {
 public:
  hung_up() : std::runtime_error("the other process has gone, or does not answer") {}
};

/// One end of a blocking socket pair.
class channel {
 public:
  explicit channel(int socket) : socket_(socket) {}

  void send(auto record) const {
    std::string bytes;
    std::apply([&](const auto&... each) { (append(bytes, each), ...); }, record.fields());
    if (::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL) != std::ssize(bytes)) throw hung_up();
  }

  template <class Record>
  [[nodiscard]] Record receive() const {
    Record record;
    std::apply([&](auto&... each) { (take(each), ...); }, record.fields());
    return record;
  }

  [[nodiscard]] bool readable_within(long nanoseconds) const {
    pollfd wanted{socket_, POLLIN, 0};
    const timespec limit{0, nanoseconds};
    return ::ppoll(&wanted, 1, &limit, nullptr) > 0;
  }

 private:
  static void append(std::string& bytes, const auto& value) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  static void append(std::string& bytes, const std::string& text) {
    append(bytes, text.size());
    bytes += text;
  }

  void take(void* into, std::size_t size) const {
    if (size != 0 && ::recv(socket_, into, size, MSG_WAITALL) != static_cast<ssize_t>(size)) throw hung_up();
  }
  void take(auto& value) const { take(&value, sizeof value); }
  void take(std::string& text) const {
    std::size_t size = 0;
    take(size);
    text.resize(size);
    take(text.data(), size);
  }

  int socket_;
};

template <class T>
concept side = requires(T& library, const command& order) {
  { library.obey(order) } -> std::same_as<answer>;
  { library.progress() } -> std::same_as<unsigned>;
};

/// Makes progress and obeys the commands on standard input, until that ends.
void serve(side auto& library) {
  constexpr long nap = 200'000;
  const channel conductor(0);
  try {
    while (true) {
      if (conductor.readable_within(library.progress() == 0 ? nap : 0))
        conductor.send(library.obey(conductor.receive<command>()));
    }
  } catch (const hung_up&) {
    return;
  }
}

}  // namespace interop
