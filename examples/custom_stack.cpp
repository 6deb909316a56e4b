// A transport and a protocol of one's own, composed into a stack. docs/extending.md explains them.
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <list>
#include <numeric>
#include <stdexcept>
#include <vector>

#include <ucxx/ucxx.hpp>

namespace {

/// Owns the descriptor that a system call returned.
struct file {
  explicit file(int result) : fd(result) {
    if (fd < 0) throw std::system_error(errno, std::generic_category());
  }
  file(const file&) = delete;
  file& operator=(const file&) = delete;
  ~file() { ::close(fd); }

  int fd;
};

/// One packet of a Unix seqpacket socket for each frame.
class seqpacket {
 public:
  static constexpr std::string_view name = "seqpacket";
  static constexpr ucxx::interface_attributes attributes{
      .overhead = 2e-6, .bandwidth = 3e9, .latency = 5e-6, .segment_size = 16384};
  static constexpr std::size_t max_device_address = 0;
  static constexpr std::size_t max_interface_address = 0;
  static constexpr std::size_t max_short = 1024;
  static constexpr std::size_t max_frame = 32768;

  struct connection : ucxx::connection_base {
    explicit connection(int fd) : socket(fd) {}

    [[nodiscard]] ucxx::send_result send(const ucxx::frame& out) const noexcept {
      const auto piece = [](ucxx::const_bytes part) {
        return iovec{const_cast<std::byte*>(part.data()), part.size()};
      };
      const std::byte id{out.id};
      std::array pieces{piece({&id, 1}), piece(out.header), piece(out.payload), piece(out.trailer)};
      msghdr packet{};
      packet.msg_iov = pieces.data();
      packet.msg_iovlen = pieces.size();
      if (::sendmsg(socket.fd, &packet, MSG_NOSIGNAL) >= 0) return ucxx::send_result::done;
      return errno == EAGAIN ? ucxx::send_result::retry : ucxx::send_result::failed;
    }

    file socket;
    bool admitted = false;
    bool lost = false;
  };

  explicit seqpacket(const ucxx::transport_context& context) : own_{context.id, context.token} {
    if (!call_with_name(::bind, listener_, context.id) || ::listen(listener_.fd, SOMAXCONN) != 0)
      throw std::system_error(errno, std::generic_category(), "listen");
    watch(listener_);
  }

  [[nodiscard]] std::span<const ucxx::interface_address> interfaces() const { return {&interface_, 1}; }

  /// A transport that spans hosts would compare device addresses here.
  static std::string_view why_unreachable(const ucxx::remote_interface& /*remote*/) { return {}; }

  connection& connect(const ucxx::remote_interface& remote) {
    connection& link = add(open_socket());
    link.admitted = true;
    const hello greeting{own_.from, remote.token};
    // If either call fails, the next `progress` finds the socket broken and reports the loss.
    if (!call_with_name(::connect, link.socket, remote.id) ||
        link.send({.payload = std::as_bytes(std::span(&greeting, 1))}) != ucxx::send_result::done) {
      ::shutdown(link.socket.fd, SHUT_RDWR);
    }
    return link;
  }

  void close(connection& link) {
    connections_.remove_if([&](const connection& each) { return &each == &link; });
  }

  unsigned progress(ucxx::transport_events& events) {
    unsigned count = 0;
    for (connection& link : connections_) {
      const ssize_t size = ::recv(link.socket.fd, packet_.data(), packet_.size(), 0);
      if ((size < 0 && errno == EAGAIN) || (size <= 0 && link.lost)) continue;
      ++count;
      const ucxx::const_bytes body(&packet_[1], size > 0 ? static_cast<std::size_t>(size - 1) : 0);
      if (!link.admitted) {
        admit(link, body, events);
      } else if (size > 0) {
        events.received(link, static_cast<std::uint8_t>(packet_[0]), body);
      } else {
        link.lost = true;
        events.lost(link, "its socket was closed");
      }
    }
    connections_.remove_if([](const connection& each) { return each.lost && !each.admitted; });
    return count;
  }

  [[nodiscard]] int descriptor() const { return epoll_.fd; }

  unsigned service(ucxx::transport_events& /*events*/) {
    std::array<epoll_event, 64> ready{};
    const int count = ::epoll_wait(epoll_.fd, ready.data(), ready.size(), 0);
    for (int fd = 0; (fd = ::accept4(listener_.fd, nullptr, nullptr, socket_flags)) >= 0;) add(fd);
    return count > 0 ? static_cast<unsigned>(count) : 0;
  }

  static std::chrono::nanoseconds prepare_sleep() { return std::chrono::nanoseconds::max(); }

 private:
  /// The dialer's first packet: who it is, and the token of the worker that it wants.
  struct hello {
    ucxx::worker_id from;
    ucxx::admission_token token;
  };

  static constexpr int socket_flags = SOCK_NONBLOCK | SOCK_CLOEXEC;

  static int open_socket() { return ::socket(AF_UNIX, SOCK_SEQPACKET | socket_flags, 0); }

  /// A worker's socket has an abstract name made from its id, so its address need hold nothing more.
  static bool call_with_name(decltype(::connect)* call, const file& socket, ucxx::worker_id worker) {
    sockaddr_un place{.sun_family = AF_UNIX, .sun_path = {}};
    std::snprintf(&place.sun_path[1], sizeof place.sun_path - 1, "seqpacket-%016lx",
                  static_cast<std::uint64_t>(worker));
    return call(socket.fd, reinterpret_cast<const sockaddr*>(&place), sizeof place) == 0;
  }

  /// Edge-triggered, so that both a new packet and new room end a sleep, but lasting room does not.
  void watch(const file& socket) const {
    epoll_event wanted{.events = EPOLLIN | EPOLLOUT | EPOLLET, .data = {}};
    if (::epoll_ctl(epoll_.fd, EPOLL_CTL_ADD, socket.fd, &wanted) != 0)
      throw std::system_error(errno, std::generic_category(), "epoll_ctl");
  }

  connection& add(int fd) {
    connection& link = connections_.emplace_back(fd);
    watch(link.socket);
    return link;
  }

  void admit(connection& link, ucxx::const_bytes body, ucxx::transport_events& events) const {
    hello greeting{};
    if (body.size() == sizeof greeting) std::memcpy(&greeting, body.data(), sizeof greeting);
    link.admitted = greeting.token == own_.token;
    link.lost = !link.admitted;
    if (link.admitted) events.accepted(link, greeting.from);
  }

  hello own_;
  ucxx::interface_address interface_{.attributes = attributes};
  file epoll_{::epoll_create1(EPOLL_CLOEXEC)};
  file listener_{open_socket()};
  std::list<connection> connections_;
  std::array<std::byte, 1 + max_frame> packet_{};
};

static_assert(ucxx::waking_transport<seqpacket>);

/// Sends a message in one frame with a checksum, which the receiver verifies.
struct checksummed {
  static constexpr std::uint8_t frame_id = 128;
  static inline int verified = 0;

  struct header {
    std::uint64_t tag;
    std::uint64_t sum;
  };

  static constexpr void bid(ucxx::selection& request) {
    const ucxx::interface_attributes& link = request.link.frames;
    const ucxx::line each_end{.constant = link.overhead, .per_byte = 1 / link.bandwidth + 1e-9};
    request.add({.name = "checksummed",
                 .cost = {0,
                          request.link.max_frame - sizeof(header),
                          {.local_cpu = each_end, .remote_cpu = each_end, .latency = {link.latency}}},
                 .threshold = 256,
                 .priority = 100});
  }

  static bool send(ucxx::outgoing& message) {
    const header head{message.tag().value, checksum(message.data())};
    return message.send(std::as_bytes(std::span(&head, 1)), message.data());
  }

  static void receive(ucxx::incoming& frame) {
    header head{};
    if (frame.body().size() < sizeof head) ucxx::incoming::reject("a checksummed frame has no header");
    std::memcpy(&head, frame.body().data(), sizeof head);
    const ucxx::const_bytes data = frame.body().subspan(sizeof head);
    if (checksum(data) != head.sum) ucxx::incoming::reject("a checksum does not match");
    ++verified;
    frame.deliver(ucxx::tag{head.tag}, data);
  }

  /// FNV-1a.
  static std::uint64_t checksum(ucxx::const_bytes data) {
    std::uint64_t sum = 0xcbf29ce484222325;
    for (const std::byte each : data) sum = (sum ^ static_cast<std::uint64_t>(each)) * 0x100000001b3;
    return sum;
  }
};

struct traits {
  using protocols = ucxx::protocol_list<checksummed>;
};
using stack = ucxx::basic_worker<traits, ucxx::self, seqpacket>;

constexpr const auto& table = ucxx::thresholds<ucxx::op::tag_send, seqpacket, traits>;
static_assert(table.find(255).name == "short" && table.find(256).name == "checksummed");

}  // namespace

int main() {
  return ucxx::spawn(2, [](auto& bootstrap) {
    stack worker;
    const auto job = ucxx::join(worker, bootstrap);
    const stack::endpoint& peer = job[1 - job.rank()];
    if (job.rank() == 0) std::printf("%s", peer.describe().c_str());

    // The two in the middle are checksummed. The last is more than a socket holds.
    for (const std::size_t count : {2U, 64U, 8000U, 1000000U}) {
      std::vector<int> out(count);
      std::vector<int> in(count);
      std::iota(out.begin(), out.end(), 1);
      std::array requests{peer.recv(ucxx::tag{count}, in), peer.send(ucxx::tag{count}, out)};
      ucxx::wait_all(requests);
      if (in != out) throw std::runtime_error("a message changed on its way");
    }
    if (checksummed::verified != 2) throw std::runtime_error("the protocol was not chosen as it bid");
  });
}
